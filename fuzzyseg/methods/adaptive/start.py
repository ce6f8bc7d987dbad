"""The classes that the sweeps begin with: from the search, from given centres, or from priors."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fuzzyseg.engine.scale import SPREAD
from fuzzyseg.methods.adaptive import constants
from fuzzyseg.methods.adaptive.division import class_means, nearest
from fuzzyseg.methods.adaptive.noise import NEVER, Smoothing, noise_levels
from fuzzyseg.methods.adaptive.picture import tamed
from fuzzyseg.methods.adaptive.study import Study
from fuzzyseg.methods.adaptive.tone import toned, untoned
from fuzzyseg.runtime.lanes import Planes

_ROUNDS = 6
_LEAST_VARIANCE = 0.25


class Start(NamedTuple):
    width: float
    """Of the smoothing."""
    metric: np.ndarray
    """(feature, channel): the features that tell the classes apart, with equal spreads within classes."""
    seeds: np.ndarray
    variances: np.ndarray
    shares: np.ndarray
    """The classes in the smoothed image: their (class, channel) centres, variance a feature, and sizes."""
    correlation: float
    """Between neighbours' differences from their classes' means."""
    reach: float = 2 * SPREAD
    """How far from its seed a pixel may lie and still count towards its class."""
    specks: float = 0.0
    """The share of the pixels that belong to no class."""


def from_search(study: Study, classes: int, finds_specks: bool) -> Start:
    """With at most `classes` classes."""
    study = study.for_classes(classes)
    probe, search = study.probe, study.search.without_specks(classes) if finds_specks else study.search
    found, picture = search.at_most(classes), search.picture
    weights = probe.weights * picture.at_pixels(
        picture.valid | ~study.picture.valid, probe.indices, probe.grid.shape
    )
    start = _from_labels(study, picture.at_pixels(found.labels, probe.indices, probe.grid.shape), weights)
    # A cell mixes its pixels, so the classes are further apart in the image, and small ones are smaller.
    rarity = found.division.rarity if len(found) == 2 or found.least_share < constants.SPECK else 0.0
    if not start.shares.all():
        return start
    return _from_labels(study, _likeliest(study, start, weights, rarity), weights)


def from_centers(study: Study, centers: np.ndarray) -> Start:
    """Every given centre keeps its class, even one that no pixel is near."""
    probe, seeds = study.probe, centers.astype(float)
    values = probe.read(study.smoothed(constants.WIDTHS[3] * bool(study.noise.sigma))).astype(float)
    for _ in range(_ROUNDS):
        labels = nearest(values * study.gains, seeds * study.gains.T)
        is_used = np.bincount(labels, minlength=len(seeds)) > 0
        seeds[is_used] = class_means(values, probe.weights, labels, len(seeds))[is_used]
    start = _from_labels(study, labels, probe.weights)
    return start if is_used.all() else _at(study, start.width, seeds, np.diagflat(study.gains), probe.weights)


def from_priors(study: Study, evidence: Planes) -> Start:
    """The classes in the order of the priors, whose logarithms are the `evidence`."""
    probe, gains = study.probe, study.gains
    scores = priors = probe.read(evidence).astype(float)
    values = tamed(probe.read(study.smoothed(constants.WIDTHS[1] * bool(study.noise.sigma)))).astype(float)
    for _ in range(_ROUNDS):
        shares = np.exp(scores - scores.max(0))
        shares *= probe.weights / shares.sum(0)
        seeds = shares @ values.T / (shares.sum(1, keepdims=True) + 1e-300)
        squares = np.array([(((values - seed[:, None]) * gains) ** 2).sum(0) for seed in seeds])
        variance = (squares * shares).sum() / len(values) + _LEAST_VARIANCE
        scores = priors - squares / (2 * variance)
    start = _from_labels(study, scores.argmax(0), probe.weights)
    variances = np.full(len(seeds), max(variance, start.variances.max()))
    return start._replace(metric=np.diagflat(gains), seeds=seeds, variances=variances, shares=shares.sum(1))


def _likeliest(study: Study, start: Start, weights: np.ndarray, rarity: float) -> np.ndarray:
    values = start.metric @ toned(study.probe.read(study.smoothed(start.width)), study.tone)
    seeds = toned(start.seeds, study.tone) @ start.metric.T
    variance = (tamed(values - seeds.T[:, nearest(values, seeds)]) ** 2).mean(0) @ weights
    return nearest(values, seeds, rarity * variance * np.log(start.shares))


def _from_labels(study: Study, labels: np.ndarray, weights: np.ndarray) -> Start:
    """For a label at each sample of the probe. Samples of no weight are specks."""
    labels = (np.cumsum(np.bincount(labels, weights) > 0) - 1).clip(0)[labels]
    width = _width(study, labels, weights)
    here = study.probe.read(study.smoothed(width)).astype(float)
    # Means under the tone curve, so that a long bright tail does not carry its seed away.
    curved = toned(here, study.tone)
    seeds = untoned(class_means(curved, weights, labels), study.tone)
    # Pixels on slopes are mixtures, and would draw the seeds together. Under heavy noise, a slope says nothing.
    if len(seeds) > 2 and width < 1:
        sides = (
            [study.probe.read(study.smoothed(width), sign * step) for step in study.probe.axes]
            for sign in (1, -1)
        )
        after, before = map(np.array, sides)
        steepness = np.maximum(((after - here) * (here - before)).sum(1), 0).sum(0)
        level = weights / (1 + steepness / (constants.STEEP * steepness @ weights + 1e-9))
        seeds = untoned(class_means(curved, level, labels), study.tone)
    metric = np.eye(1) if len(here) == 1 else _metric(study, tamed(here - seeds.T[:, labels]), weights, seeds)
    return _at(study, width, seeds, metric, weights)


def _metric(study: Study, residuals: np.ndarray, weights: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    gains = study.gains
    # Added channels share no unit, and one with little noise may still vary much.
    if study.scene.scale.own_channels:
        deviations = np.sqrt(np.square(residuals) @ weights + _LEAST_VARIANCE)
        gains = (deviations.min() / deviations)[:, None]
    residuals = residuals * gains
    variances, axes = np.linalg.eigh((residuals * weights) @ residuals.T)
    variances += variances.mean() / 10 + _LEAST_VARIANCE
    whitening = (axes * np.sqrt(np.exp(np.log(variances).mean()) / variances)).T * gains.T
    # Only the directions in which centres differ tell the classes apart. Along others, they would only drift.
    centers = (seeds - seeds.mean(0)) @ whitening.T
    directions = np.linalg.svd(centers, full_matrices=False)[2]
    along = centers @ directions.T
    squares = np.square(along[:, None] - along).cumsum(-1)
    is_enough = (squares >= (1 - constants.SLIGHT) * squares[..., -1:]).all((0, 1))
    return directions[: is_enough.argmax() + 1] @ whitening


def _width(study: Study, labels: np.ndarray, weights: np.ndarray) -> float:
    """The least blur that parts the closest two classes."""
    if not study.noise.sigma or study.noise.far == NEVER:  # lone pixels are objects
        return 0.0
    scene, probe = replace(study.scene, image=study.cleaned), study.probe
    means = class_means(tamed(probe.read(scene.image)) * study.gains, weights, labels)
    squares = ((means[:, None] - means) ** 2).sum(-1) + NEVER * np.eye(len(means))
    # Noise may differ between classes, and what neighbours share of it shows only further apart.
    closest = np.unravel_index(squares.argmin(), squares.shape)
    levels = [noise_levels(scene, probe, max(study.lag, 2), labels == k) for k in closest]
    noise = math.sqrt(np.square(levels * study.gains.T).mean(1).max() * study.lag)
    # Beside a far larger class, a small one needs more room, or the other's tail would swamp it.
    shares = np.bincount(labels, weights)[[*closest]]
    needed = math.sqrt(constants.SMOOTHED_GAP**2 + constants.SWAMPING * abs(math.log(shares[0] / shares[1])))
    for width in constants.WIDTHS:
        left = noise * Smoothing(scene.grid, scene.spacing, width).noise_gain
        if math.sqrt(squares.min()) > needed * left:
            break
    return width


def _at(study: Study, width: float, seeds: np.ndarray, metric: np.ndarray, weights: np.ndarray) -> Start:
    probe, smoothed, count = study.probe, study.smoothed(width), len(seeds)
    specks, weights = float(probe.weights[weights == 0].sum()), weights / weights.sum()
    steps = [0, *(sign * step for step in probe.axes[:2] for sign in (1, -1))]
    labels, *_ = sides = [nearest(metric @ probe.read(smoothed, step), seeds @ metric.T) for step in steps]
    means = class_means(tamed(probe.read(study.cleaned)), weights, labels, count).T
    own, *beside = (
        metric @ (tamed(probe.read(study.cleaned, step)) - means.take(side, 1))
        for step, side in zip(steps, sides, strict=True)
    )
    misfits = (own**2).sum(0)
    correlation = (own * np.mean(beside, 0)).sum(0) @ weights / (misfits @ weights + _LEAST_VARIANCE)
    squares = (metric @ tamed(probe.read(smoothed) - seeds.T.take(labels, 1))) ** 2
    variances = class_means(squares, weights, labels, count).mean(1) + _LEAST_VARIANCE
    shares, correlation = (
        np.bincount(labels, weights, count),
        np.clip(correlation, 0, constants.MOST_CORRELATION),
    )
    start = Start(width, metric, seeds, variances, shares, float(correlation))
    return start._replace(reach=math.sqrt(misfits[weights > 0].max()) + 1, specks=specks) if specks else start
