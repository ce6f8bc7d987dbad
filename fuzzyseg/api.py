"""`segment` and `fit` for arrays, and the forms of them that the commands call."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fuzzyseg.engine.arrays import as_frame, is_lazy, is_on_gpu
from fuzzyseg.engine.blocks import FrameBlocks, fits_on_sample, goes_by_blocks
from fuzzyseg.engine.fitting import fit_blocks, fit_pooled, fit_survey, fit_whole
from fuzzyseg.engine.frame import Blocks, Frame
from fuzzyseg.engine.labeller import Labeller
from fuzzyseg.engine.labelling import check_kind
from fuzzyseg.engine.model import Model
from fuzzyseg.engine.options import Options, names_of_methods
from fuzzyseg.engine.sampling import TileSample, tile_shape
from fuzzyseg.engine.segmentation import Segmentation
from fuzzyseg.engine.solvers.base import Solver
from fuzzyseg.errors import InputError, UsageError
from fuzzyseg.runtime.loading import working_clock
from fuzzyseg.runtime.threads import use_threads

__all__ = ["Frame", "fit", "fit_frames", "make_options", "names_of_methods", "segment", "segment_frame"]


def make_options(**keywords: Any) -> Options:
    """The checked form of the keywords of `segment`."""
    return Options(**keywords)


def segment(
    image: Any,
    classes: int | str | None = None,
    *,
    method: str | None = None,
    mask: Any = None,
    channel_axis: int | None = None,
    spacing: Sequence[float] | None = None,
    window: int | str | None = None,
    fuzziness: float | None = None,
    tol: float | None = None,
    max_iter: int | None = None,
    params: Mapping[str, str | float] | None = None,
    centers: Sequence[Any] | None = None,
    init: str | None = None,
    seed: int | None = None,
    stop: str | None = None,
    as_is: bool = False,
    bias_field: bool = False,
    flatten: bool = False,
    color_space: str | None = None,
    value_range: tuple[float, float] | None = None,
    model: Model | None = None,
    device: str | None = None,
    threads: int | None = None,
) -> Segmentation:
    """Divide an image into classes by fuzzy c-means.

    Parameters
    ----------
    image
        A 2-D or 3-D array of real numbers, with one more axis if `channel_axis` is given. NaN and
        infinity are not segmented. A Dask array gives lazy labels, and a CUDA array gives CUDA labels.
    classes
        From 2 to 255, or "auto". Not needed with `centers` or `model`.
    method
        A name that `fuzzyseg methods` lists; by default "adaptive".
    mask
        Nonzero at the pixels to segment. The others join neither the fit nor any neighbourhood.
    spacing
        The pixel size along each spatial axis.
    window, fuzziness, params
        The method's odd window size (or "auto"), its exponent m, and its other parameters.
    tol, max_iter
        Stop when no centre moves by this share of the image's spread, or after this many iterations.
    centers
        Where the centres start, in the image's own units.
    bias_field, flatten
        Fit a smooth multiplicative field; remove an uneven background behind small objects.
    color_space
        "gray", "rgb", "lab" or "ohta".
    value_range
        What counts as black and white for the methods that assume 0..255.
    model
        Apply this earlier fit instead of fitting.
    device, threads
        "cpu" or "cuda", by default where the image is; the most CPU threads to use.

    Raises
    ------
    UsageError, InputError, DeviceError
        For options, an image or a GPU that cannot serve. The first two are ValueErrors.

    Examples
    --------
    >>> segment(np.array([[10, 12, 200, 205]]), 2, method="fcm").labels
    array([[1, 1, 2, 2]], dtype=uint8)
    """
    options = Options(
        classes=classes,
        method=method,
        window=window,
        fuzziness=fuzziness,
        tol=tol,
        max_iter=max_iter,
        params=params,
        centers=centers,
        init=init,
        seed=seed,
        stop=stop,
        as_is=as_is,
        bias_field=bias_field,
        flatten=flatten,
        color_space=color_space,
        value_range=value_range,
        model=model,
        device=device or ("cuda" if is_on_gpu(image) else "cpu"),
    )
    frame, is_plane = as_frame(image, mask, channel_axis, spacing, options)
    with use_threads(threads):
        if is_lazy(frame.pixels):
            from fuzzyseg.engine.lazy import segment_lazily

            result = segment_lazily(frame, options)
        else:
            if isinstance(frame.pixels, np.ndarray):  # memberships are made later, from what the image is now
                frame = replace(frame, pixels=frame.pixels.copy())
            result = segment_frame(frame, options)
    if is_plane:
        result.labels = result.labels[0]
    result.channel_axis = channel_axis
    return result


def fit(
    images: Iterable[Any],
    classes: int | str | None = None,
    *,
    masks: Iterable[Any] | None = None,
    channel_axis: int | None = None,
    spacing: Sequence[float] | None = None,
    threads: int | None = None,
    **keywords: Any,
) -> Model:
    """One fit for all of `images`, which are read one at a time. The other arguments are those of `segment`."""
    options = Options(classes, **keywords)
    pairs = zip(images, itertools.repeat(None), strict=False) if masks is None else _paired(images, masks)
    with use_threads(threads):
        frames = (as_frame(*pair, channel_axis, spacing, options)[0] for pair in pairs)
        return fit_frames((_for_fitting(frame, options) for frame in frames), options)


def _paired(images: Iterable[Any], masks: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
    missing = object()
    for pair in itertools.zip_longest(images, masks, fillvalue=missing):
        if any(part is missing for part in pair):
            raise UsageError("masks must have one entry for each image; None leaves an image unmasked")
        yield pair


def _for_fitting(frame: Frame, options: Options) -> Frame | Blocks:
    if not is_lazy(frame.pixels):
        return frame
    from fuzzyseg.engine.lazy import blocks_of

    return blocks_of(frame, options)


def fit_frames(frames: Iterable[Frame | Blocks], options: Options) -> Model:
    frames = iter(frames)
    leading = list(itertools.islice(frames, 2))
    if not leading:
        raise InputError("there is no image to fit")
    if len(leading) == 2:
        taken = (leading.pop(0) for _ in range(2))  # so that neither stays in memory
        return fit_pooled(itertools.chain(taken, frames), options)
    only = leading[0]
    return _fit_frame(only, options)[0] if isinstance(only, Frame) else fit_blocks(only, options)


def segment_frame(frame: Frame, options: Options) -> Segmentation:
    """Labels are (z, y, x) and images (channel, z, y, x), on the host or the GPU as the frame is."""
    started = working_clock()
    if options.model:
        check_kind(options.model, frame)
    model, solver = (options.model, None) if options.model else _fit_frame(frame, options)
    labeller = Labeller(model, frame, options.device, goes_by_blocks(frame.size, options), solver)
    labels, sizes = labeller.labels()
    return Segmentation(
        labels, model, working_clock() - started, sizes, labeller.memberships, labeller.solver
    )


def _fit_frame(frame: Frame, options: Options) -> tuple[Model, Solver | None]:
    """The model and, if it was fitted on the whole frame, the solver that did it."""
    if fits_on_sample(frame.size, options):
        blocks = FrameBlocks(frame) if isinstance(frame.pixels, np.ndarray) else None
        return fit_survey(TileSample.of(frame, tile_shape(frame.shape)), options, blocks), None
    return fit_whole(frame.checked(), options, frame.pixels.dtype)
