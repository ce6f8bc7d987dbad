"""Fits a model: to a whole frame, to a sample of a large or chunked one, or to many frames."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from fuzzyseg.engine.color import colors_to_features, effective_space
from fuzzyseg.engine.frame import Blocks, Box, Frame, all_of
from fuzzyseg.engine.labelling import check_kind, scene_for, solver_for
from fuzzyseg.engine.model import Model
from fuzzyseg.engine.options import Options
from fuzzyseg.engine.sampling import SAMPLE_PIXELS, TileSample, tile_shape
from fuzzyseg.engine.scale import Scale, extremes
from fuzzyseg.engine.scene import Scene
from fuzzyseg.engine.solvers.base import Fit, Solver
from fuzzyseg.errors import InputError, UsageError
from fuzzyseg.intensity import Range, check_same_scale
from fuzzyseg.runtime.devices import HOST, Device, find_device, on_host

_PROBE_REACH = 2
_LARGEST_VOLUME_WINDOW = 13


def fit_whole(frame: Frame, options: Options, dtype: np.dtype) -> tuple[Model, Solver]:
    """Fit every pixel of a checked frame that had samples of `dtype`. The solver is ready to label it."""
    if frame.size > SAMPLE_PIXELS:
        survey = TileSample.of(frame, tile_shape(frame.shape))
        sample, limits = survey.mosaic(_PROBE_REACH), survey.extremes
    else:
        valid = None if frame.valid is None else on_host(frame.valid)
        sample = (
            frame
            if isinstance(frame.pixels, np.ndarray)
            else replace(frame, pixels=on_host(frame.pixels), valid=valid).checked()
        )
        limits = extremes(sample)
    plan = _plan(sample, _scale(sample, limits, dtype, options), dtype, options)
    return _carry_out(plan, frame, options, find_device(options.device))


def fit_blocks(blocks: Blocks, options: Options) -> Model:
    if math.prod(blocks.shape) <= SAMPLE_PIXELS:
        frame = blocks.read(all_of(blocks.shape))
        return fit_whole(frame.checked(), options, frame.pixels.dtype)[0]
    return fit_survey(_survey(blocks, tile_shape(blocks.shape)), options, blocks)


def model_for_blocks(blocks: Blocks, options: Options) -> Model:
    """A new fit, or else the model of `options` once it is known to suit the image."""
    if options.model is None:
        return fit_blocks(blocks, options)
    sample = blocks.read((slice(0, 1),) * 3)
    dtype = sample.pixels.dtype
    if dtype.kind == "f" or dtype.name != options.model.sample_type:  # then the range of its values decides
        sample = _survey(blocks, tile_shape(blocks.shape)).mosaic(0)
    check_kind(options.model, sample)
    return options.model


def fit_pooled(frames: Iterable[Frame | Blocks], options: Options) -> Model:
    if reason := options.whole_image_reason:
        raise UsageError(
            f"{reason} fits one image at a time: save the model from one, and apply it to the rest"
        )
    tile: tuple[int, ...] = ()

    def survey(frame: Frame | Blocks, number: int) -> TileSample:
        nonlocal tile
        tile = tile or tile_shape(frame.shape)
        return _survey(frame, tile, number)

    def joined(pool: TileSample, survey: TileSample) -> TileSample:
        check_same_scale(survey.dtype, survey.extremes, pool.extremes, "the images before it are")
        return pool + survey

    return fit_survey(functools.reduce(joined, map(survey, frames, itertools.count())), options)


def fit_survey(survey: TileSample, options: Options, blocks: Blocks | None = None) -> Model:
    """A method that needs only a histogram takes that of all `blocks`, if they are given."""
    sample = survey.mosaic(_PROBE_REACH)
    scale = _scale(sample, survey.extremes, survey.dtype, options)
    plan = _plan(sample, scale, survey.dtype, options)
    sample = sample if plan.reach <= _PROBE_REACH else survey.mosaic(plan.reach)
    model, solver = _carry_out(plan, sample, options, HOST, blocks)
    if blocks and not options.chosen_method.fits_on_sample and model.fit.iterations:
        from fuzzyseg.engine.refining import refined

        return refined(model, solver, blocks)
    return model


def _survey(image: Frame | Blocks, tile: tuple[int, ...], number: int = 0) -> TileSample:
    if isinstance(image, Frame):
        return TileSample.of(image, tile, number)
    return image.total(functools.partial(_survey_block, tile, number), 0)


def _survey_block(tile: tuple[int, ...], number: int, frame: Frame, box: Box) -> TileSample:
    return TileSample.of(frame, tile, number)


def _tally_block(plan: Model, frame: Frame, box: Box) -> np.ndarray | None:
    scene = scene_for(plan, frame.checked().counting_only(box), HOST)
    return plan.chosen_method.solver(scene, plan.settings).tally()


def _scale(sample: Frame, limits: Range, dtype: np.dtype, options: Options) -> Scale:
    return Scale.measure(
        sample, limits, dtype, options.value_range, options.chosen_method.handles_outliers or options.as_is
    )


def _plan(sample: Frame, scale: Scale, dtype: np.dtype, options: Options) -> Model:
    """A model with every choice made, but nothing fitted yet."""
    method, channels = options.chosen_method, sample.pixels.shape[0]
    space = effective_space(options.color_space, method.color_space, channels)
    settings, classes = options.settings(), options.class_count
    estimates: dict[str, Any] = {}
    if classes is None or options.window == "auto":
        probe = Scene.of(sample, scale, max(_PROBE_REACH, method.reach), space, options.flatten)
        is_blank = scale.lowest == scale.highest
        if classes is None and is_blank:
            classes = 1
        elif classes is None and method.count_classes:
            classes = method.count_classes(probe, settings)
        elif classes is None:
            from fuzzyseg.methods.adaptive import count_classes

            classes, estimates["class_scores"] = count_classes(probe)
        if options.window == "auto" and not is_blank:
            from fuzzyseg.methods.auto_window import choose_window

            settings = options.settings(choose_window(probe, classes, method))
    if sample.shape[0] > 1 and settings.window > _LARGEST_VOLUME_WINDOW:
        raise InputError(
            f"a volume takes a window of at most {_LARGEST_VOLUME_WINDOW}: lower it, or use --per-slice"
        )
    unfitted = Fit(np.empty((0, 0)), {}, 0, False, estimates)
    return Model(
        method.name,
        classes,
        channels,
        dtype.name,
        space,
        options.flatten,
        settings,
        scale,
        unfitted,
    )


def _given_start(plan: Model, options: Options) -> np.ndarray | None:
    if options.centers is None:
        return None
    centers = plan.scale.to_working(np.array(options.centers, float).reshape(plan.classes, -1))
    if centers.shape[1] not in (1, plan.channels):
        raise InputError(f"the centers have {centers.shape[1]} channels, but the image has {plan.channels}")
    return colors_to_features(
        np.broadcast_to(centers, (plan.classes, plan.channels)), plan.color_space, plan.scale
    )


def _carry_out(
    plan: Model, frame: Frame, options: Options, device: Device, blocks: Blocks | None = None
) -> tuple[Model, Solver]:
    scene = scene_for(plan, frame, device)
    start = _given_start(plan, options)
    if plan.scale.lowest == plan.scale.highest:
        level = colors_to_features(np.zeros((1, plan.channels)), plan.color_space, plan.scale)
        model = replace(plan, fit=Fit(level if start is None else start, {"blank": True}, 0, True))
        return model, solver_for(model, scene)
    solver = plan.chosen_method.solver(scene, plan.settings)
    if blocks and solver.tally() is not None:
        table = blocks.total(functools.partial(_tally_block, plan), plan.halo)
        assert table is not None
        solver.use_tally(table)
    fit = solver.fit(plan.classes, start)
    return replace(plan, fit=replace(fit, estimates=plan.fit.estimates | fit.estimates)), solver
