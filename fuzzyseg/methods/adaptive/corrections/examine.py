"""Works out an image's correction from its overview: the fills to set aside, and the background to take off."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from fuzzyseg.engine.correction import Correction
from fuzzyseg.engine.frame import Source
from fuzzyseg.engine.options import Options
from fuzzyseg.engine.scale import SPREAD, extremes, scale_of
from fuzzyseg.engine.scene import Scene
from fuzzyseg.methods.adaptive import constants
from fuzzyseg.methods.adaptive.corrections.backgrounds import Backgrounds, Shaded
from fuzzyseg.methods.adaptive.corrections.exposure import exposed, exposure_of, gain_of
from fuzzyseg.methods.adaptive.corrections.fading import unfaded
from fuzzyseg.methods.adaptive.corrections.fills import Fill, find_fill, zone_of
from fuzzyseg.methods.adaptive.corrections.overview import Overview
from fuzzyseg.methods.adaptive.division import MOST_SEARCHED
from fuzzyseg.methods.adaptive.noise import is_at
from fuzzyseg.methods.adaptive.probe import median_of
from fuzzyseg.methods.adaptive.solver import Adaptive
from fuzzyseg.methods.adaptive.study import Study
from fuzzyseg.methods.adaptive.tone import untoned

_FEWEST_CELLS = 64
_MOST_FILLS = 2
_FAR_BELOW = -8 * SPREAD  # a field about so low a zero adds about the same to every class


def examine(source: Source, options: Options) -> Correction:
    model, method = options.model, options.method
    flatten, bias_field = (model or options).flatten, options.settings().bias_field and not method.fits_field
    is_unasked = model.shared.get("unasked", False) if model else method.solver is Adaptive
    is_unasked = is_unasked and not options.as_is
    if not (flatten or bias_field or is_unasked):
        return Correction()
    overview = Overview.of(
        source, constants.CELLS * (8 if flatten or bias_field or source.shape[0] > 1 else 1)
    )
    if (study := _study(overview, bias_field)) is None:
        return Correction()
    priors = source.corner().priors
    classes = options.class_count if priors is None else len(priors)

    aside: list[Fill] = []
    kept = []
    while is_unasked and len(aside) < _MOST_FILLS and (fill := find_fill(overview)):
        rest = _study(remainder := overview.without(fill.cells), bias_field)
        if not (rest and _is_no_class(fill, rest, classes, model.shared if model else None)):
            kept.append(fill.brightness)
            break
        aside.append(fill)
        overview, study = remainder, rest

    study = study.for_classes(classes) if classes else study
    zero = _zero(study, bias_field)
    found = _shaded(study, classes or max(2, study.search.count()), zero, flatten, bias_field)
    correction = Correction(source.shape, tuple(fill.brightness for fill in aside), zone_of(aside))
    is_shaded = found.field is not None or found.background is not None
    is_matched = model and model.shared.get("match")
    has_limits = study.scene.channels == 1 and (is_shaded or is_matched)
    limits = overview.limits() if has_limits else correction.limits
    if is_shaded:
        correction = replace(correction, limits=limits, **_lattice(study, found, zero))
    if is_unasked and len(found.classes) == 2 and found.classes.is_clear and source.shape[0] > 1:
        labels = study.picture.sampled(found.classes.labels[None])[0]
        correction = unfaded(correction, study.picture, _sampled(study, correction)[1], labels)
    match = "levels" if bias_field else "ground" if flatten else None
    shared = _classes(study, found, correction)
    shared |= {"unasked": is_unasked, "fills": list(correction.fills), "kept": kept, "match": match}
    correction = replace(
        correction, shared=shared, estimates=_estimates(study, found, correction, shared, match)
    )
    if not (model and is_matched):
        return correction
    # Impulses stay at the limits where the model knows them.
    limits = np.where(np.equal(limits, model.scale.extremes), limits, Correction.limits).tolist()
    if model.shared["match"] == "gain":
        gains, offsets = gain_of(_on_level_ground(study, correction), np.array(model.shared["levels"]))
    else:
        gains, offsets = exposure_of(shared, model.shared)
    return exposed(correction, model.shared, gains, offsets, limits)


def _study(overview: Overview, bias_field: bool) -> Study | None:
    frame = overview.frame.checked()
    low, high = limits = extremes(frame)
    if np.count_nonzero(overview.frame.valid) < _FEWEST_CELLS or not low < high:
        return None
    scale = scale_of(frame, limits, frame.pixels.dtype)
    return Study(Scene.of(frame, scale, 2), is_linear=bias_field, is_overview=True)


def _is_no_class(fill: Fill, rest: Study, classes: int | None, model: dict[str, Any] | None) -> bool:
    if model:
        levels = np.sum(model["levels"], 1)
        near = np.ptp(levels) / (10 if fill.is_artificial else 3)
        is_class = abs(levels - fill.brightness).min() < near or fill.brightness in model["kept"]
        return fill.brightness in model["fills"] or not is_class
    if fill.is_artificial and fill.cells.mean() < constants.SURROUND:
        return rest.search.leader(2).score > 0
    if classes is None or not rest.search.supports(classes):
        return False
    # A ground that lies close to one of the classes is simply a part of it.
    levels = np.sum(_classes(rest, Shaded(rest.search.leader(classes)), Correction())["levels"], 1)
    return bool(abs(levels - fill.brightness).min() > np.diff(levels).min() / 3)


def _zero(study: Study, bias_field: bool) -> np.ndarray:
    """Each channel's working value that a field leaves unchanged. A mostly negative image has no true zero."""
    zero = study.scene.scale.to_working(np.zeros(study.scene.channels))
    if bias_field:
        return np.where(zero < SPREAD / 2, zero, study.scene.scale.lowest)
    return np.where((zero < SPREAD / 16) & (study.tone is None), zero.clip(_FAR_BELOW), _FAR_BELOW)


def _shaded(study: Study, classes: int, zero: np.ndarray, flatten: bool, bias_field: bool) -> Shaded:
    is_forced = flatten or bias_field
    search = study.search.without_specks(count := min(classes, MOST_SEARCHED) if is_forced else classes)
    even = search.leader(count)
    if not is_forced and (
        classes > MOST_SEARCHED
        or even.is_obvious
        or (_has_even_ground(study) and even.clarity > constants.CLEAR)
    ):
        return Shaded(even)
    # Broad regions bear as much blur as their noise calls for. Small objects do not.
    on = functools.partial(Backgrounds, search, count, study.features @ zero)
    blurred, sharp = even.values, search.picture.smoothed(constants.BLURS[0])
    if bias_field and not flatten:
        return on(blurred).best_field()
    fields = [] if blurred is sharp else [on(blurred).best_field()]
    return on(sharp).best(flatten, [field for field in fields if field.classes.has_peaks])


def _has_even_ground(study: Study) -> bool:
    """Shading would show on it: the flat colours of a drawing, or a floor of one exact value."""
    is_drawing = not study.noise.sigma and study.flatness(1) > 0.5 and study.flatness(8) > 0.25
    on_floor = (
        is_at(study.probe.read(study.scene.image), study.scene.scale.lowest).all(0) @ study.probe.weights
    )
    return is_drawing or bool(on_floor > constants.SURROUND)


def _lattice(study: Study, found: Shaded, zero: np.ndarray) -> dict[str, Any]:
    """The background in the image's own units: what the picture had taken off, less its mean."""
    scale, picture, to_channels = study.scene.scale, study.picture, np.linalg.pinv(study.features)
    black, unit = scale.to_own(0 * zero), scale.to_own(0 * zero + 1) - scale.to_own(0 * zero)

    def per_channel(values: np.ndarray) -> np.ndarray:
        return values.astype(np.float32)[:, None, None, None]

    def dividing(field: np.ndarray, pivots: np.ndarray) -> dict[str, Any]:
        field = np.broadcast_to(field, picture.values.shape)
        return {"lattice": np.array([1 / field, 0 * field], np.float32), "pivots": pivots}

    if found.field is not None:
        is_lit = picture.valid & (picture.values.max(0) > zero.max() + SPREAD / 20)
        field = found.field / found.field[is_lit if is_lit.any() else picture.valid].mean()
        if study.tone is None:
            return dividing(field, scale.to_own(zero))
        background = (field - 1) * per_channel(SPREAD / 2 - zero)
    else:
        background = np.tensordot(to_channels, np.asarray(found.background), 1)
    mean = background[:, picture.valid].mean(1)
    background -= per_channel(mean)
    if study.tone is not None:
        return dividing(untoned(background, study.tone) / study.tone + 1, black - study.tone * unit)
    # Dark objects absorb a share of the light that falls on them. Dividing would magnify the noise of faint ones.
    division = found.classes.division
    levels = scale.to_own(division.centers @ to_channels.T + mean)
    ground = levels[division.shares.argmax()]
    if found.classes.is_clear and ground.sum() > levels.sum(1).min() and black.min() >= 0 < ground.min():
        return dividing((1 + background * per_channel(unit / ground)).clip(0.1), 0 * zero)
    return {"lattice": np.array([1 + 0 * background, -background * per_channel(unit)]), "pivots": black}


def _sampled(
    study: Study, correction: Correction, planes: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The picture's (sample, channel) values in the image's own units, before the correction and after it."""
    picture = study.picture
    values = study.scene.scale.to_own(
        picture.sampled(picture.values if planes is None else planes).T.astype(float)
    )
    if correction.lattice is None:
        return values, values
    gains, offsets = (picture.sampled(part + 0 * picture.values).T for part in correction.lattice)
    return values, (values - correction.pivots) * gains + offsets + correction.pivots


def _on_level_ground(study: Study, correction: Correction) -> np.ndarray:
    """The corrected sample without its noise and the mixed pixels on slopes, which would pass for another exposure."""
    blurred = study.picture.smoothed(constants.BLURS[1])
    steepness = study.picture.steepness(blurred)
    return _sampled(study, correction, blurred)[1][steepness <= median_of(steepness)]


def _classes(study: Study, found: Shaded, correction: Correction) -> dict[str, Any]:
    """What exposures are matched by."""
    labels, weights = study.picture.sampled(found.classes.labels[None])[0], study.picture.weights
    shares = np.bincount(labels, weights)
    values = _sampled(study, correction)[1]
    levels = np.array(
        [[median_of(channel) for channel in values[labels == k].T] for k in np.flatnonzero(shares)]
    )
    order, classes = levels.sum(1).argsort(), found.classes
    # Levels that split one class, where the image lacks another, would pass for a change of exposure.
    is_doubtful = 2 < len(classes) <= MOST_SEARCHED and not classes.is_obvious
    shows_all = not is_doubtful or study.search.count(len(classes)) == len(classes)
    return {
        "levels": levels[order].tolist(),
        "ground": int(shares[shares > 0][order].argmax()),
        "is_clear": bool(classes.is_clear and shows_all),
    }


def _estimates(
    study: Study, found: Shaded, correction: Correction, shared: dict[str, Any], asked: str | None
) -> dict[str, Any]:
    estimates: dict[str, Any] = {}
    notes = []
    if correction.fills:
        estimates["set_aside"] = values = [fill / study.scene.channels for fill in correction.fills]
        listed = " and ".join(f"{value:.10g}" for value in values)
        notes.append(f"a fill of {listed} was set aside as label 0; `as_is` keeps it")
    if correction.lattice is not None:
        before, after = _sampled(study, correction)
        changes, contrast = np.sort((after - before).sum(1)), np.ptp(np.sum(shared["levels"], 1))
        span = changes[-1 - len(changes) // 50] - changes[len(changes) // 50]
        pixels_a_cell = max(np.divide(correction.shape, study.picture.valid.shape))
        width = None if found.background is None else float(found.width * pixels_a_cell)
        estimates["shading"] = {"width": width, "span": float(span / study.scene.channels)}
        if span > contrast and not asked:
            notes.append("shading stronger than the contrast was evened out; `as_is` keeps it")
    return estimates | ({"notes": notes} if notes else {})
