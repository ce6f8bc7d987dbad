"""Array handling that the metrics share."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from fuzzyseg.errors import InputError

_BLOCK_PIXELS = 1 << 16


def channels_first(image: np.ndarray, channel_axis: int | None) -> np.ndarray:
    return np.asarray(image)[np.newaxis] if channel_axis is None else np.moveaxis(image, channel_axis, 0)


def blocks(shape: tuple[int, ...]) -> Iterator[tuple[int | slice, ...]]:
    """Indices that cut an array of this shape into pieces that fit the processor's cache."""
    axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= _BLOCK_PIXELS)
    step = _BLOCK_PIXELS // max(math.prod(shape[axis + 1 :]), 1)
    for outer in np.ndindex(shape[:axis]):
        for start in range(0, shape[axis], step):
            yield (*outer, slice(start, start + step))


def check_shapes(**arrays: np.ndarray | None) -> None:
    shapes = {name: np.shape(array) for name, array in arrays.items() if array is not None}
    if len(set(shapes.values())) > 1:
        raise InputError(
            "the shapes differ: " + ", ".join(f"{name} {shape}" for name, shape in shapes.items())
        )
