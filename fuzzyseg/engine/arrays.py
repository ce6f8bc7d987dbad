"""Turns the arrays that a caller gives, whether NumPy, Dask or CUDA, into frames."""

from __future__ import annotations

import math
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np

from fuzzyseg.engine.frame import Frame
from fuzzyseg.engine.options import Options
from fuzzyseg.errors import InputError, UsageError
from fuzzyseg.runtime.devices import find_device


def is_on_gpu(array: Any) -> bool:
    # The arrays of numba's CUDA simulator have only the second.
    return hasattr(array, "__cuda_array_interface__") or hasattr(array, "copy_to_host")


def is_lazy(array: Any) -> bool:
    # An xarray has the method whatever it holds.
    return hasattr(array, "__dask_graph__") and array.__dask_graph__() is not None


def _inside(mask: Any) -> Any:
    return abs(mask) > 0 if mask.dtype.kind == "f" else mask != 0  # NaN is outside


def as_frame(
    image: Any, mask: Any, channel_axis: int | None, spacing: Sequence[float] | None, options: Options
) -> tuple[Frame, bool]:
    """The image in the methods' layout, and whether it came with only two spatial axes."""
    if is_on_gpu(image):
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
    if is_on_gpu(image):
        from fuzzyseg.runtime.cuda import as_planes

        valid = None if mask is None else as_planes(mask, None)[0]
        return Frame(as_planes(image, channel_axis), valid, spacing), len(shape) == 2

    arrays: Any = import_module("dask.array") if is_lazy(image) else np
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
