"""Fits a model: to a whole frame, to a sample of a large image, or to many images."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fuzzyseg.engine.blocks import Shape, is_large
from fuzzyseg.engine.color import colors_to_features, effective_space
from fuzzyseg.engine.correction import Correction
from fuzzyseg.engine.frame import Frame, Source
from fuzzyseg.engine.method import Method
from fuzzyseg.engine.model import FittedModel
from fuzzyseg.engine.options import Options
from fuzzyseg.engine.sampling import TileSample, tile_shape
from fuzzyseg.engine.scale import Scale, extremes, scale_of
from fuzzyseg.engine.scene import Scene
from fuzzyseg.engine.solvers.base import Fit, Solver
from fuzzyseg.errors import InputError, UsageError
from fuzzyseg.intensity import Range, check_same_scale, nominal_range
from fuzzyseg.runtime.devices import HOST, Device, on_host

_PROBE_REACH = 2
_LARGEST_VOLUME_WINDOW = 13


@dataclass(frozen=True)
class Fitter:
    """Makes the models that `options` ask for. Its functions come from the default method, and serve all."""

    options: Options
    count_classes: Callable[[Scene], tuple[int, Any]]
    """Also gives the candidates' scores."""
    choose_window: Callable[[Scene, int, Method], int]
    examine: Callable[[Source, Options], Correction]
    pool_corrections: Callable[[list[dict[str, Any]]], tuple[dict[str, Any], Any]]
    """From what each image's correction shares: what the model keeps, and any gain and offset for each image."""

    def model_for(self, source: Source) -> tuple[FittedModel, Solver | None]:
        """The given model or a new one, suited to this image. A fit of every pixel also gives its solver."""
        options, solver = self.options, None
        if options.model:
            corner = source.corner()
            _check_channels(options.model, corner.pixels.shape[0])
            model = replace(options.model, correction=self.examine(source, options))
            if not options.takes_any_range:
                _check_range(model, source, corner.pixels.dtype)
        else:
            model, solver = self._fit_one(source)
        if adapt := model.method.adapt:
            model = replace(model, fit=adapt(model.fit, None if options.as_is else source, model.scale))
        return model, solver

    def fit_many(self, sources: Iterable[Source]) -> FittedModel:
        """They are taken one at a time, and none is kept."""
        if self.options.method.learn:
            return self._learn(sources)
        sources = iter(sources)
        leading = list(itertools.islice(sources, 2))
        if not leading:
            raise InputError("there is no image to fit")
        if len(leading) == 1:
            return replace(self._fit_one(leading[0])[0], correction=Correction())
        if not (method := self.options.method).chunkable:
            raise UsageError(
                f"method {method.name} fits one image at a time: save the model from one, and apply it to the rest"
            )
        tiles, shared = self._pooled_sample(itertools.chain((leading.pop(0) for _ in range(2)), sources))
        return replace(self._fit_sample(tiles), shared=shared)

    def _fit_one(self, source: Source) -> tuple[FittedModel, Solver | None]:
        if self.options.method.learn:
            return self._learn([source]), None
        correction, solver = self.examine(source, self.options), None
        if self.options.fits_on_sample(source.shape):
            tiles = TileSample.of(source, tile_shape(source.shape), 0, correction)
            over_blocks = functools.partial(_over_blocks, source, correction)
            model = self._fit_sample(tiles, None if source.is_on_gpu else over_blocks)
        else:
            frame = source.whole()
            model, solver = self._fit_whole(correction.apply(frame).checked(), frame.pixels.dtype)
        return replace(model, shared=correction.shared, correction=correction), solver

    def _pooled_sample(self, sources: Iterable[Source]) -> tuple[TileSample, dict[str, Any]]:
        """Each image is sampled under its own correction, and then all are brought to one exposure."""
        tile: Shape = ()
        shares: list[dict[str, Any]] = []

        def sample_of(source: Source) -> TileSample:
            nonlocal tile
            tile, correction = tile or tile_shape(source.shape), self.examine(source, self.options)
            shares.append(correction.shared)
            return TileSample.of(source, tile, len(shares) - 1, correction)

        tiles = functools.reduce(operator.add, map(sample_of, sources))
        shared, exposures = self.pool_corrections(shares)
        tiles = tiles.without(
            shared.get("fills", ())
        )  # or the few images that kept one would make it a class
        tiles = tiles.exposed(exposures) if exposures else tiles
        for limits in () if self.options.takes_any_range else tiles.ranges.values():
            check_same_scale(tiles.dtype, limits, tiles.extremes, "the others are")
        return tiles, shared

    def _fit_whole(self, frame: Frame, dtype: np.dtype) -> tuple[FittedModel, Solver]:
        """For a checked frame that had samples of `dtype`."""
        if is_large(frame.shape):
            tiles = TileSample.of(frame, tile_shape(frame.shape))
            sample, limits = tiles.mosaic(_PROBE_REACH), tiles.extremes
        else:
            sample = frame.with_arrays(on_host).checked() if frame.is_on_gpu else frame
            limits = extremes(sample)
        return self._carry_out(self._plan(sample, limits, dtype), frame, frame.device(self.options.device))

    def _fit_sample(self, tiles: TileSample, over_blocks: Callable | None = None) -> FittedModel:
        """With `over_blocks`, the fit also draws on one pass over the whole image, if it can."""
        sample = tiles.mosaic(_PROBE_REACH)
        plan = self._plan(sample, tiles.extremes, tiles.dtype)
        sample = sample if plan.reach <= _PROBE_REACH else tiles.mosaic(plan.reach)
        return self._carry_out(plan, sample, HOST, over_blocks)[0]

    def _learn(self, sources: Iterable[Source]) -> FittedModel:
        options = self.options
        marked = [source for source in sources if source.corner().scribbles is not None]
        if not marked or not options.method.learn:
            raise InputError(f"method {options.method.name} needs `scribbles` for at least one image")
        tiles = self._pooled_sample(marked)[0]
        sample = tiles.mosaic(_PROBE_REACH)
        scale, settings = self._scale(sample, tiles.extremes, tiles.dtype), options.settings()
        fit = options.method.learn(marked, scale, settings)
        classes, channels = len(fit.centers), len(sample.pixels)
        if options.class_count not in (None, classes):
            raise InputError(
                f"the scribbles mark {classes} classes, not {options.classes}: leave `classes` out"
            )
        return FittedModel(
            options.method, classes, channels, tiles.dtype.name, "rgb", False, settings, scale, fit
        )

    def _scale(self, sample: Frame, limits: Range, dtype: np.dtype) -> Scale:
        options, method = self.options, self.options.method
        arguments = sample, limits, dtype, options.value_range, method.handles_outliers or options.as_is
        if not method.fits_field and options.color_space in (None, "rgb"):
            return scale_of(*arguments, by_width=method.handles_outliers)
        if sample.own_channels:
            which = f"method {method.name}" if method.fits_field else "`color_space`"
            raise InputError(f"{which} needs all channels on one scale: leave it out, or the added channels")
        return Scale.measure(*arguments)

    def _plan(self, sample: Frame, limits: Range, dtype: np.dtype) -> FittedModel:
        """A model with every choice made, but nothing fitted yet."""
        options, method, channels = self.options, self.options.method, len(sample.pixels)
        scale = self._scale(sample, limits, dtype)
        space = (
            "rgb"
            if scale.channel_maps
            else effective_space(options.color_space, method.color_space, channels)
        )
        settings, classes = options.settings(), options.class_count
        if sample.priors is not None:
            if classes not in (None, len(sample.priors)):
                raise InputError(
                    f"`priors` has {len(sample.priors)} classes, not {classes}: leave `classes` out"
                )
            classes = len(sample.priors)
        elif classes is None and options.classes is None:
            raise InputError("there are no `priors` to take the classes from: give `classes`")
        estimates: dict[str, Any] = {}
        if classes is None or options.window == "auto":
            probe = Scene.of(sample, scale, max(_PROBE_REACH, method.reach), space)
            if classes is None and scale.is_blank:
                classes = 1
            elif classes is None and method.count_classes:
                classes = method.count_classes(probe, settings)
            elif classes is None:
                classes, estimates["class_scores"] = self.count_classes(probe)
            if options.window == "auto" and not scale.is_blank:
                settings = options.settings(self.choose_window(probe, classes, method))
        if sample.shape[0] > 1 and settings.window > _LARGEST_VOLUME_WINDOW:
            raise InputError(
                f"a volume takes a `window` of at most {_LARGEST_VOLUME_WINDOW}: "
                "lower it, or segment the slices one by one"
            )
        unfitted = Fit(np.empty((0, 0)), {}, 0, False, estimates)
        return FittedModel(
            method, classes, channels, dtype.name, space, options.flatten, settings, scale, unfitted
        )

    def _carry_out(
        self, plan: FittedModel, frame: Frame, device: Device, over_blocks: Callable | None = None
    ) -> tuple[FittedModel, Solver]:
        start = _given_start(plan, self.options.centers)
        if plan.scale.is_blank:
            level = colors_to_features(np.zeros((1, plan.channels)), plan.color_space, plan.scale)
            model = replace(plan, fit=Fit(level if start is None else start, {"blank": True}, 0, True))
            return model, model.solver(frame, device)
        solver = plan.fresh_solver(frame, device)
        if over_blocks and solver.tally() is not None:
            solver.use_tally(over_blocks(plan, operator.methodcaller("tally")))
        fit = solver.fit(plan.classes, start)
        if over_blocks and not plan.method.fits_on_sample:
            fit = solver.refined(fit, functools.partial(over_blocks, plan))
        return replace(plan, fit=replace(fit, estimates=plan.fit.estimates | fit.estimates)), solver


def _over_blocks(
    source: Source, correction: Correction, plan: FittedModel, function: Callable[[Solver], Any]
) -> Any:
    """The sum of `function` for a new solver of each block."""
    plan = replace(plan, correction=correction)
    return source.total(functools.partial(_of_fresh_solver, plan, function), plan.halo)


def _of_fresh_solver(plan: FittedModel, function: Callable[[Solver], Any], block: Frame) -> Any:
    return function(plan.fresh_solver(block))


def _given_start(plan: FittedModel, given: Sequence[Any] | None) -> np.ndarray | None:
    if given is None:
        return None
    centers = np.array(given, float).reshape(plan.classes, -1)
    if centers.shape[1] not in (1, plan.channels):
        raise InputError(f"the `centers` have {centers.shape[1]} channels, but the image has {plan.channels}")
    centers = plan.scale.to_working(np.broadcast_to(centers, (plan.classes, plan.channels)))
    return colors_to_features(centers, plan.color_space, plan.scale)


def _check_channels(model: FittedModel, channels: int) -> None:
    if channels != model.channels:
        raise InputError(
            f"the image has {channels} channel{'s' * (channels > 1)}, but the model was fitted on {model.channels}"
        )


def _check_range(model: FittedModel, source: Source, dtype: np.dtype) -> None:
    """Refuse an image whose corrected numbers do not mean what those of the model's image did."""
    if source.is_on_gpu or (dtype.kind != "f" and dtype.name == model.sample_type):
        return
    if is_large(source.shape):
        frame = TileSample.of(source, tile_shape(source.shape), 0, model.correction).mosaic(0)
    else:
        frame = model.correction.apply(source.whole())
    frame = frame.channels(*model.scale.main_channels)
    if dtype.name == model.sample_type:
        check_same_scale(dtype, extremes(frame.checked()), model.scale.extremes, "the model's was")
        return
    (low, high), (model_low, model_high) = nominal_range(frame.pixels, frame.valid), model.scale.nominal
    if not 0.25 < (high - low) / ((model_high - model_low) or 1) < 4:
        raise InputError(
            f"the image is {dtype.name} on {low:g}..{high:g}, but the model was fitted on {model.sample_type} "
            f"on {model_low:g}..{model_high:g}: save a model from images of this type"
        )
