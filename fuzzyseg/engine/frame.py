"""An image, or a block of one, as the methods receive it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeVar

import numpy as np

from fuzzyseg.errors import InputError

Box = tuple[slice, slice, slice]
Summand = TypeVar("Summand")

# Kernels are compiled for these; other sample types become the float type that holds them.
_KERNEL_TYPES = tuple(map(np.dtype, (np.uint8, np.uint16, np.int16, np.float32, np.float64)))


@dataclass(frozen=True)
class Frame:
    pixels: Any
    """(channel, z, y, x), on the host or a GPU."""
    valid: Any = None
    """Boolean (z, y, x); None if every pixel is."""
    spacing: Sequence[float] | None = None
    origin: tuple[int, ...] = (0, 0, 0)
    """Where a block starts in its image."""
    counted: np.ndarray | None = None
    """The valid pixels that join a fit, where the others are only there as neighbours."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.pixels.shape[1:])

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def checked(self) -> Frame:
        """In a sample type that kernels take, with NaN and infinity masked, and no mask if it hides nothing."""
        pixels, valid = self.pixels, self.valid
        if pixels.dtype.kind not in "buif":
            raise InputError(f"samples of type {pixels.dtype} cannot be segmented: give real numbers")
        if not pixels.size:
            raise InputError("the image has no pixels")
        if not isinstance(pixels, np.ndarray):
            from fuzzyseg.runtime.cuda import finite_mask

            is_whole = valid is None and pixels.dtype.kind != "f"
            return self if is_whole else replace(self, valid=finite_mask(pixels, valid))
        if pixels.dtype not in _KERNEL_TYPES:
            native = pixels.dtype.newbyteorder("=")
            pixels = pixels.astype(
                native if native in _KERNEL_TYPES else "f4" if pixels.itemsize <= 2 else "f8"
            )
        if pixels.dtype.kind == "f" and not np.isfinite([pixels.min(), pixels.max()]).all():
            finite = np.isfinite(pixels).all(0)
            valid = finite if valid is None else finite & valid
        return replace(self, pixels=pixels, valid=None if valid is None or valid.all() else valid)

    def block(self, box: Box) -> Frame:
        valid = None if self.valid is None else self.valid[box]
        origin = tuple(start + side.start for start, side in zip(self.origin, box, strict=True))
        return Frame(self.pixels[(slice(None), *box)], valid, self.spacing, origin)

    def counting_only(self, box: Box) -> Frame:
        counted = np.zeros(self.shape, bool)
        counted[box] = True if self.valid is None else self.valid[box]
        return replace(self, counted=counted)


class Blocks(Protocol):
    """An image that is visited block by block. Blocks start at multiples of `survey.tile_shape(shape)`."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def read(self, box: Box) -> Frame:
        """A part of it, in memory."""
        ...

    def total(self, function: Callable[[Frame, Box], Summand], halo: int) -> Summand:
        """The sum over blocks of `function(block with its halo, the block's own box within that)`."""
        ...


def boxes(shape: Sequence[int], block: Sequence[int]) -> list[Box]:
    sides = [
        [slice(start, min(start + step, size)) for start in range(0, size, step)]
        for size, step in zip(shape, block, strict=True)
    ]
    return list(itertools.product(*sides))


def all_of(shape: Sequence[int]) -> Box:
    return slice(0, shape[0]), slice(0, shape[1]), slice(0, shape[2])


def with_halo(box: Box, halo: int, shape: Sequence[int]) -> tuple[Box, Box]:
    """The box grown by `halo` within an image of `shape`, and where the box lies in the grown one."""
    outer = [
        slice(max(0, s.start - halo), min(size, s.stop + halo)) for s, size in zip(box, shape, strict=True)
    ]
    inner = [slice(s.start - grown.start, s.stop - grown.start) for s, grown in zip(box, outer, strict=True)]
    return (outer[0], outer[1], outer[2]), (inner[0], inner[1], inner[2])
