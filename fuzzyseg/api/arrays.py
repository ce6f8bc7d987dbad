"""Turns the arrays that a caller gives, whether NumPy, Dask or CUDA, into frames, and results back."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any

import numpy as np

from fuzzyseg.engine.frame import Frame
from fuzzyseg.errors import InputError, UsageError
from fuzzyseg.runtime.devices import device_of, is_on_gpu, on_host

_LARGEST_LABEL = 255


def is_lazy(array: Any) -> bool:
    # An xarray has the method whatever it holds.
    return hasattr(array, "__dask_graph__") and array.__dask_graph__() is not None


@dataclass(frozen=True)
class ImageAxes:
    """The axes of the caller's image. The engine's are always (channel, z, y, x)."""

    is_plane: bool = False
    channel_axis: int | None = 0

    def spatial(self, planes: Any) -> Any:
        """(plane, z, y, x) without z, if the image had none."""
        return planes.reshape((planes.shape[0], *planes.shape[2:])) if self.is_plane else planes

    def like_image(self, planes: Any) -> Any:
        planes = self.spatial(planes)
        return planes[0] if self.channel_axis is None else np.moveaxis(planes, 0, self.channel_axis)


def as_frame(
    image: Any,
    channel_axis: int | None,
    own_channels: int | None,
    spacing: Sequence[float] | None,
    mask: Any = None,
    scribbles: Any = None,
    priors: Any = None,
) -> tuple[Frame, ImageAxes]:
    """The frame's arrays are of the image's own kind: NumPy, Dask or CUDA."""
    if is_on_gpu(image):
        image = device_of(image).upload(image)
    shape = _spatial_shape(image, channel_axis, spacing)
    if spacing is not None:
        if np.shape(spacing) != (len(shape),) or not all(0 < step < math.inf for step in spacing):
            raise UsageError(f"`spacing` must be {len(shape)} positive numbers, not {spacing!r}")
        spacing = (1.0, *map(float, spacing))[-3:]
    arrays: Any = import_module("dask.array") if is_lazy(image) else np

    def beside_image(name: str, side: Any, leading: int = 0) -> Any:
        side = device_of(side).upload(side) if is_on_gpu(side) else arrays.asarray(side)
        if tuple(side.shape[leading:]) != shape:
            first = ", after an axis of classes" * leading
            raise InputError(f"`{name}` has shape {tuple(side.shape)}, but the image has {shape}{first}")
        return (
            side
            if (name == "mask" and is_on_gpu(image)) or not is_on_gpu(side)
            else arrays.asarray(on_host(side))
        )

    mask = None if mask is None else beside_image("mask", mask)
    sides = {}
    if scribbles is not None:
        sides["scribbles"] = _as_labels(beside_image("scribbles", scribbles))[None]
    if priors is not None:
        sides["priors"] = _as_probabilities(beside_image("priors", priors, 1))
    sides = {name: side.reshape((len(side), *(1, *shape)[-3:])) for name, side in sides.items()}
    frame = (
        _on_gpu(image, mask, channel_axis)
        if is_on_gpu(image)
        else _on_host(arrays, image, mask, channel_axis)
    )
    frame.check_samples()
    if own_channels is not None and own_channels not in range(1, frame.pixels.shape[0]):
        raise UsageError(
            f"`own_channels` must be 1 or more, and fewer than the image's channels, not {own_channels!r}"
        )
    return replace(frame, spacing=spacing, sides=sides, own_channels=own_channels), ImageAxes(
        len(shape) == 2, channel_axis
    )


def _spatial_shape(image: Any, channel_axis: int | None, spacing: Any) -> tuple[int, ...]:
    shape = list(np.shape(image))
    if np.isnan(shape).any():
        raise InputError("the array's shape is unknown: call its compute_chunk_sizes() first")
    if channel_axis is not None:
        if not -len(shape) <= channel_axis < len(shape):
            raise UsageError(f"`channel_axis` is {channel_axis}, but the image has {len(shape)} axes")
        shape.pop(channel_axis)
    if len(shape) not in (2, 3):
        raise InputError(
            f"the image has {len(shape)} spatial axes, not 2 or 3: name any channel axis with `channel_axis`"
        )
    if (
        channel_axis is None
        and spacing is None
        and len(shape) == 3
        and shape[-1] in (3, 4)
        and min(shape[:2]) > 4
    ):
        raise InputError(
            f"shape {tuple(shape)} is ambiguous: give `channel_axis=-1` for colour, or `spacing` for a volume"
        )
    return tuple(shape)


def _inside(mask: Any) -> Any:
    return abs(mask) > 0 if mask.dtype.kind == "f" else mask != 0  # NaN is outside


def _on_gpu(image: Any, mask: Any, channel_axis: int | None) -> Frame:
    from fuzzyseg.runtime.cuda import as_planes

    if mask is not None:
        mask = as_planes(device_of(image).upload(mask if is_on_gpu(mask) else _inside(mask)), None)[0]
    return Frame(as_planes(image, channel_axis), mask)


def _on_host(arrays: Any, image: Any, mask: Any, channel_axis: int | None) -> Frame:
    pixels, valid = arrays.asanyarray(image), None if mask is None else _inside(mask)
    if np.ma.isMaskedArray(getattr(pixels, "_meta", pixels)):
        hidden = arrays.ma.getmaskarray(pixels)
        shown = ~(hidden if channel_axis is None else hidden.any(channel_axis))
        pixels, valid = arrays.ma.getdata(pixels), shown if valid is None else shown & valid
    pixels = arrays.asarray(pixels)
    pixels = pixels[None] if channel_axis is None else np.moveaxis(pixels, channel_axis, 0)
    if pixels.ndim == 3:
        pixels, valid = pixels[:, None], None if valid is None else valid[None]
    return Frame(pixels, valid)


def _as_labels(scribbles: Any) -> Any:
    if scribbles.dtype in (np.uint8, np.bool_):
        return scribbles.astype(np.uint8)
    is_real = scribbles.dtype.kind in "iuf"
    if not (is_real and ((scribbles >= 0) & (scribbles <= _LARGEST_LABEL) & (scribbles % 1 == 0)).all()):
        raise InputError(f"`scribbles` must hold whole numbers from 0 (unmarked) to {_LARGEST_LABEL}")
    return scribbles.astype(np.uint8)


def _as_probabilities(priors: Any) -> Any:
    if not 2 <= len(priors) <= _LARGEST_LABEL or priors.dtype.kind not in "buif":
        raise InputError(f"`priors` must hold a map of numbers for each of 2 to {_LARGEST_LABEL} classes")
    priors = np.nan_to_num(priors.astype(np.float32))
    if -priors.min() > priors.max():  # resampling may leave small negative values
        raise InputError("`priors` must hold probabilities, and these are negative: undo any logarithm")
    return priors.clip(0)
