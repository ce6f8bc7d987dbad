"""`segment` and `fit` for arrays, and the forms of them that the commands call."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np

from fuzzyseg.core.devices import find_device
from fuzzyseg.core.loading import working_clock
from fuzzyseg.core.threads import use_threads
from fuzzyseg.errors import InputError, UsageError
from fuzzyseg.methods.blocks import FrameBlocks, block_shape
from fuzzyseg.methods.fitting import fit_blocks, fit_pooled, fit_survey, fit_whole
from fuzzyseg.methods.frame import Blocks, Frame
from fuzzyseg.methods.labeller import Labeller
from fuzzyseg.methods.labelling import check_kind
from fuzzyseg.methods.model import Model
from fuzzyseg.methods.options import Options
from fuzzyseg.methods.segmentation import Segmentation
from fuzzyseg.methods.solver import Solver
from fuzzyseg.methods.survey import MOSAIC_PIXELS, SAMPLE_PIXELS, Survey, tile_shape

__all__ = [
    "Frame",
    "fit",
    "fit_frames",
    "goes_by_blocks",
    "memory_needed",
    "segment",
    "segment_frame",
    "working_bytes",
]

_USUAL_MOST_CLASSES = 8  # for memory estimates, when the image decides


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
        bias_field=bias_field,
        flatten=flatten,
        color_space=color_space,
        value_range=value_range,
        model=model,
        device=device or ("cuda" if _is_on_gpu(image) else "cpu"),
    )
    frame, is_plane = _as_frame(image, mask, channel_axis, spacing, options)
    with use_threads(threads):
        if _is_lazy(frame.pixels):
            from fuzzyseg.methods.lazy import segment_lazily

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
        frames = (_as_frame(*pair, channel_axis, spacing, options)[0] for pair in pairs)
        return fit_frames((_for_fitting(frame, options) for frame in frames), options)


def _paired(images: Iterable[Any], masks: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
    missing = object()
    for pair in itertools.zip_longest(images, masks, fillvalue=missing):
        if any(part is missing for part in pair):
            raise UsageError("masks must have one entry for each image; None leaves an image unmasked")
        yield pair


def _for_fitting(frame: Frame, options: Options) -> Frame | Blocks:
    if not _is_lazy(frame.pixels):
        return frame
    from fuzzyseg.methods.lazy import blocks_of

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


def memory_needed(
    shape: Sequence[int], dtype: Any, options: Options, memberships: bool = False, threads: int = 1
) -> int:
    """Roughly the most bytes that segmenting a (channel, z, y, x) frame takes, the frame itself included."""
    channels, pixels = shape[0], math.prod(shape[1:])
    classes = options.class_count or _USUAL_MOST_CLASSES
    held = pixels * (2 * channels * np.dtype(dtype).itemsize + 2 + 4 * classes * memberships)
    if options.device != "cpu":
        return held
    method = options.chosen_method
    reach = method.reach_with(options.settings())
    sides = list(shape[1:])
    if goes_by_blocks(pixels, options):
        halo = (method.halo or 0) * reach
        sides = [min(size, side + 2 * halo) for size, side in zip(sides, block_shape(sides), strict=True)]
        worked = max(MOSAIC_PIXELS, min(threads * math.prod(sides), 2 * pixels))
    else:
        worked = math.prod(side + 2 * reach * (side > 1) for side in sides)
    return held + worked * working_bytes(channels, shape[1] > 1, options, memberships)


def working_bytes(channels: int, is_volume: bool, options: Options, memberships: bool) -> int:
    """Roughly the bytes that a method holds for each pixel that it is working on."""
    method, classes = options.chosen_method, options.class_count or _USUAL_MOST_CLASSES
    per_channel, per_class = method.plane_count
    planes = (per_channel + 2 * options.fits_field + options.flatten) * channels
    planes += (per_class + 2 * memberships) * classes + 6 * options.bias_field
    if method.holds_patches:
        planes += options.settings().window ** (2 + is_volume)
    return 4 * planes + 16


def _fits_on_sample(pixels: int, options: Options) -> bool:
    return pixels > SAMPLE_PIXELS and options.chosen_method.fits_on_sample and not options.whole_image_reason


def goes_by_blocks(pixels: int, options: Options) -> bool:
    """Whether a frame of this many pixels is labelled block by block."""
    return _fits_on_sample(pixels, options) and options.device == "cpu"


def _fit_frame(frame: Frame, options: Options) -> tuple[Model, Solver | None]:
    """The model and, if it was fitted on the whole frame, the solver that did it."""
    if _fits_on_sample(frame.size, options):
        blocks = FrameBlocks(frame) if isinstance(frame.pixels, np.ndarray) else None
        return fit_survey(Survey.of(frame, tile_shape(frame.shape)), options, blocks), None
    return fit_whole(frame.checked(), options, frame.pixels.dtype)


def _is_on_gpu(array: Any) -> bool:
    # The arrays of numba's CUDA simulator have only the second.
    return hasattr(array, "__cuda_array_interface__") or hasattr(array, "copy_to_host")


def _is_lazy(array: Any) -> bool:
    # An xarray has the method whatever it holds.
    return hasattr(array, "__dask_graph__") and array.__dask_graph__() is not None


def _inside(mask: Any) -> Any:
    return abs(mask) > 0 if mask.dtype.kind == "f" else mask != 0  # NaN is outside


def _as_frame(
    image: Any, mask: Any, channel_axis: int | None, spacing: Sequence[float] | None, options: Options
) -> tuple[Frame, bool]:
    """The image in the methods' layout, and whether it came with only two spatial axes."""
    if _is_on_gpu(image):
        if options.device != "cuda":
            raise UsageError("the image is on a GPU: use device='cuda', or copy it to the host")
        gpu = find_device("cuda")
        image, mask = gpu.upload(image), None if mask is None else gpu.upload(mask)
    shape = list(np.shape(image))
    if channel_axis is not None:
        if not -len(shape) <= channel_axis < len(shape):
            raise UsageError(f"channel_axis is {channel_axis}, but the image has {len(shape)} axes")
        shape.pop(channel_axis)
    if len(shape) not in (2, 3):
        raise InputError(
            f"the image has {len(shape)} spatial axes, not 2 or 3: name any channel axis with channel_axis"
        )
    if (
        channel_axis is None
        and spacing is None
        and len(shape) == 3
        and shape[-1] in (3, 4)
        and min(shape[:2]) > 4
    ):
        raise InputError(
            f"shape {tuple(shape)} is ambiguous: give channel_axis=-1 for colour, or spacing for a volume"
        )
    if mask is not None and list(np.shape(mask)) != shape:
        raise InputError(f"the mask has shape {np.shape(mask)}, but the image has {tuple(shape)}")
    if spacing is not None:
        if np.shape(spacing) != (len(shape),) or not all(0 < step < math.inf for step in spacing):
            raise UsageError(f"spacing must be {len(shape)} positive numbers, not {spacing!r}")
        spacing = (1.0, *map(float, spacing))[-3:]
    if _is_on_gpu(image):
        from fuzzyseg.core.cuda import as_planes

        valid = None if mask is None else as_planes(mask, None)[0]
        return Frame(as_planes(image, channel_axis), valid, spacing), len(shape) == 2

    arrays: Any = import_module("dask.array") if _is_lazy(image) else np
    pixels, valid = arrays.asanyarray(image), None if mask is None else _inside(arrays.asarray(mask))
    if np.isnan(pixels.shape).any():
        raise InputError("the array's shape is unknown: call its compute_chunk_sizes() first")
    if np.ma.isMaskedArray(getattr(pixels, "_meta", pixels)):
        hidden = arrays.ma.getmaskarray(pixels)
        shown = ~(hidden if channel_axis is None else hidden.any(channel_axis))
        pixels, valid = arrays.ma.getdata(pixels), shown if valid is None else shown & valid
    pixels = arrays.asarray(pixels)
    pixels = pixels[None] if channel_axis is None else np.moveaxis(pixels, channel_axis, 0)
    if len(shape) == 2:
        pixels, valid = pixels[:, None], None if valid is None else valid[None]
    return Frame(pixels, valid, spacing), len(shape) == 2
