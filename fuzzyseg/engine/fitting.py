"""Fits a model: to a whole frame, to a sample of a large image, or to many images."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fuzzyseg.engine.blocks import is_large
from fuzzyseg.engine.color import colors_to_features, effective_space
from fuzzyseg.engine.frame import Frame, Source
from fuzzyseg.engine.method import Method
from fuzzyseg.engine.model import FittedModel
from fuzzyseg.engine.options import Options
from fuzzyseg.engine.sampling import TileSample, tile_shape
from fuzzyseg.engine.scale import Scale, extremes
from fuzzyseg.engine.scene import Scene
from fuzzyseg.engine.solvers.base import Fit, Solver
from fuzzyseg.errors import InputError, UsageError
from fuzzyseg.intensity import Range, check_same_scale, nominal_range
from fuzzyseg.runtime.devices import HOST, Device, on_host

_PROBE_REACH = 2
_LARGEST_VOLUME_WINDOW = 13


@dataclass(frozen=True)
class Fitter:
    """Makes the models that `options` ask for. Its two functions settle what those leave as "auto"."""

    options: Options
    count_classes: Callable[[Scene], tuple[int, Any]]
    """Also gives the candidates' scores."""
    choose_window: Callable[[Scene, int, Method], int]

    def fit_one(self, source: Source) -> tuple[FittedModel, Solver | None]:
        """The model and, if it was fitted on the whole image, the solver that did it, ready to label."""
        if self.options.method.learn:
            return self._learn([source]), None
        if self.options.fits_on_sample(source.shape):
            sample = TileSample.of(source, tile_shape(source.shape))
            return self._fit_sample(sample, None if source.is_on_gpu else source), None
        return self._fit_whole(source.whole())

    def fit_many(self, sources: Iterable[Source]) -> FittedModel:
        """They are taken one at a time, and none is kept."""
        if self.options.method.learn:
            return self._learn(sources)
        sources = iter(sources)
        leading = list(itertools.islice(sources, 2))
        if not leading:
            raise InputError("there is no image to fit")
        if len(leading) == 1:
            return self.fit_one(leading[0])[0]
        if reason := self.options.whole_image_reason:
            raise UsageError(
                f"{reason} fits one image at a time: save the model from one, and apply it to the rest"
            )
        return self._fit_sample(
            _pooled_sample(itertools.chain((leading.pop(0) for _ in range(2)), sources), self.options)
        )

    def _fit_whole(self, frame: Frame) -> tuple[FittedModel, Solver]:
        dtype, frame = frame.pixels.dtype, frame.checked()
        if is_large(frame.shape):
            tiles = TileSample.of(frame, tile_shape(frame.shape))
            sample, limits = replace(tiles.mosaic(_PROBE_REACH), correction=frame.correction), tiles.extremes
        else:
            sample = frame.with_arrays(on_host).checked() if frame.is_on_gpu else frame
            limits = extremes(sample)
        return self._carry_out(self._plan(sample, limits, dtype), frame, frame.device(self.options.device))

    def _fit_sample(self, tiles: TileSample, source: Source | None = None) -> FittedModel:
        """Given the `source` of the tiles, the fit also draws on one pass over all its pixels, if it can."""
        sample = tiles.mosaic(_PROBE_REACH)
        plan = self._plan(sample, tiles.extremes, tiles.dtype)
        sample = sample if plan.reach <= _PROBE_REACH else tiles.mosaic(plan.reach)
        return self._carry_out(plan, sample, HOST, source)[0]

    def _learn(self, sources: Iterable[Source]) -> FittedModel:
        options = self.options
        marked = [source for source in sources if source.corner().scribbles is not None]
        if not marked or not options.method.learn:
            raise InputError(f"method {options.method.name} needs `scribbles` for at least one image")
        tiles = _pooled_sample(marked, options)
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
        options = self.options
        keeps_outliers = options.method.handles_outliers or options.as_is
        return Scale.measure(sample, limits, dtype, options.value_range, keeps_outliers)

    def _plan(self, sample: Frame, limits: Range, dtype: np.dtype) -> FittedModel:
        """A model with every choice made, but nothing fitted yet."""
        options, method, channels = self.options, self.options.method, len(sample.pixels)
        scale = self._scale(sample, limits, dtype)
        if scale.added and (method.fits_field or options.color_space not in (None, "rgb")):
            which = f"method {method.name}" if method.fits_field else "`color_space`"
            raise InputError(f"{which} needs all channels on one scale: leave it out, or the added channels")
        space = "rgb" if scale.added else effective_space(options.color_space, method.color_space, channels)
        settings, classes = options.settings(), options.class_count
        if sample.priors is not None:
            if classes not in (None, len(sample.priors)):
                raise InputError(
                    f"`priors` has {len(sample.priors)} classes, not {classes}: leave `classes` out"
                )
            classes = len(sample.priors)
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
        self, plan: FittedModel, frame: Frame, device: Device, source: Source | None = None
    ) -> tuple[FittedModel, Solver]:
        start = _given_start(plan, self.options.centers)
        if plan.scale.is_blank:
            level = colors_to_features(np.zeros((1, plan.channels)), plan.color_space, plan.scale)
            model = replace(plan, fit=Fit(level if start is None else start, {"blank": True}, 0, True))
            return model, model.solver(frame, device)

        def total(function: Callable[[Solver], Any]) -> Any:
            assert source
            return source.total(functools.partial(_of_fresh_solver, plan, function), plan.halo)

        solver = plan.fresh_solver(frame, device)
        if source and solver.tally() is not None:
            solver.use_tally(total(_tally))
        fit = solver.fit(plan.classes, start)
        if source and not plan.method.fits_on_sample:
            fit = solver.refined(fit, total)
        return replace(plan, fit=replace(fit, estimates=plan.fit.estimates | fit.estimates)), solver


def _pooled_sample(sources: Iterable[Source], options: Options) -> TileSample:
    tile: tuple[int, ...] = ()

    def sample_of(source: Source, number: int) -> TileSample:
        nonlocal tile
        tile = tile or tile_shape(source.shape)
        return TileSample.of(source, tile, number)

    def joined(pool: TileSample, sample: TileSample) -> TileSample:
        if not options.takes_any_range:
            check_same_scale(sample.dtype, sample.extremes, pool.extremes, "the images before it are")
        return pool + sample

    return functools.reduce(joined, map(sample_of, sources, itertools.count()))


def _of_fresh_solver(plan: FittedModel, function: Callable[[Solver], Any], block: Frame) -> Any:
    return function(plan.fresh_solver(block))


def _tally(solver: Solver) -> Any:
    return solver.tally()


def _given_start(plan: FittedModel, given: Sequence[Any] | None) -> np.ndarray | None:
    if given is None:
        return None
    centers = np.array(given, float).reshape(plan.classes, -1)
    if centers.shape[1] not in (1, plan.channels):
        raise InputError(f"the `centers` have {centers.shape[1]} channels, but the image has {plan.channels}")
    centers = plan.scale.to_working(np.broadcast_to(centers, (plan.classes, plan.channels)))
    return colors_to_features(centers, plan.color_space, plan.scale)


def check_model_suits(model: FittedModel, source: Source, options: Options) -> None:
    """Refuse an image whose numbers do not mean what those of the model's image did."""
    frame = source if isinstance(source, Frame) else source.corner()
    channels, dtype = frame.pixels.shape[0], frame.pixels.dtype
    if channels != model.channels:
        raise InputError(
            f"the image has {channels} channel{'s' * (channels > 1)}, but the model was fitted on {model.channels}"
        )
    if options.takes_any_range or frame.is_on_gpu or (dtype.kind != "f" and dtype.name == model.sample_type):
        return
    if frame is not source:
        frame = TileSample.of(source, tile_shape(source.shape)).mosaic(0)
    frame = replace(frame, own_channels=model.scale.own_channels).only_own_channels()
    if dtype.name == model.sample_type:
        check_same_scale(dtype, extremes(frame.checked()), model.scale.extremes, "the model's was")
        return
    (low, high), (model_low, model_high) = nominal_range(frame.pixels, frame.valid), model.scale.nominal
    if not 0.25 < (high - low) / ((model_high - model_low) or 1) < 4:
        raise InputError(
            f"the image is {dtype.name} on {low:g}..{high:g}, but the model was fitted on {model.sample_type} "
            f"on {model_low:g}..{model_high:g}: save a model from images of this type"
        )
