"""An image as the engine receives it: a source of blocks, or a frame in memory."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fuzzyseg.engine import blocks
from fuzzyseg.engine.blocks import Box, Halo, Shape, Summand, all_of
from fuzzyseg.errors import InputError
from fuzzyseg.runtime.devices import Device, device_of, find_device
from fuzzyseg.runtime.threads import thread_count

# Kernels are compiled for these; other sample types become the float type that holds them.
_KERNEL_TYPES = tuple(map(np.dtype, (np.uint8, np.uint16, np.int16, np.float32, np.float64)))


class Source(ABC):
    """One 2-D or 3-D image, wherever its pixels are: in an array, a file or a Dask array."""

    is_on_gpu: Any = False

    @property
    @abstractmethod
    def shape(self) -> Shape:
        """(z, y, x)"""

    @abstractmethod
    def read(self, box: Box) -> Frame:
        """A part of it, in memory."""

    @abstractmethod
    def total(self, function: Callable[[Frame], Summand], halo: Halo = 0) -> Summand:
        """The sum of `function(block)` over its blocks. Those start at multiples of the sample's tiles."""

    def whole(self) -> Frame:
        return self.read(all_of(self.shape))

    def corner(self) -> Frame:
        """A part that is cheap to get, and shows the channels, the sample type and the side arrays."""
        return self.read(all_of((1, 1, 1)))


@dataclass(frozen=True)
class Frame(Source):
    """An image, or a block of one, in memory."""

    pixels: Any
    """(channel, z, y, x), on the host or a GPU."""
    valid: Any = None
    """Boolean (z, y, x); None if every pixel is."""
    spacing: Sequence[float] | None = None
    sides: Mapping[str, Any] = field(default_factory=dict)
    """(plane, z, y, x) arrays that are cut along with the pixels, such as "scribbles" and "priors"."""
    own_channels: int | None = None
    """How many channels come first, if the others were added from images on scales of their own."""
    origin: Shape = (0, 0, 0)
    """Where a block starts in its image."""
    own: Box | None = None
    """A block's own pixels. The others are its halo."""
    counted: np.ndarray | None = None
    """In a mosaic of tiles, the pixels that join a fit. The others are only there as neighbours."""

    def check_samples(self) -> None:
        if self.pixels.dtype.kind not in "buif":
            raise InputError(f"samples of type {self.pixels.dtype} cannot be segmented: give real numbers")
        if not self.pixels.size:
            raise InputError("the image has no pixels")

    @property
    def shape(self) -> Shape:
        return tuple(self.pixels.shape[1:])

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_on_gpu(self) -> bool:
        return not isinstance(self.pixels, np.ndarray)

    @property
    def scribbles(self) -> np.ndarray | None:
        """uint8 (z, y, x): the label of each marked pixel, else 0."""
        return self.sides["scribbles"][0] if "scribbles" in self.sides else None

    @property
    def priors(self) -> np.ndarray | None:
        """float32 (class, z, y, x)."""
        return self.sides.get("priors")

    @property
    def inner(self) -> Box:
        """Its own pixels."""
        return self.own or all_of(self.shape)

    @property
    def place(self) -> Box:
        """Where its own pixels lie in the image."""
        return blocks.shifted(self.inner, self.origin)

    def device(self, name: str) -> Device:
        """The card that holds it, or else the device of that name."""
        return device_of(self.pixels) if self.is_on_gpu else find_device(name)

    def counted_pixels(self) -> np.ndarray | None:
        """The pixels that join sums; None for all the valid ones."""
        if self.own is None:
            return self.counted
        counted = np.zeros(self.shape, bool)
        counted[self.own] = True if self.valid is None else self.valid[self.own]
        return counted

    def channels(self, start: int | None, stop: int | None) -> Frame:
        return replace(self, pixels=self.pixels[start:stop], own_channels=None)

    def with_arrays(self, change: Callable[[Any], Any]) -> Frame:
        """With `change` applied to the pixels, the mask and each side array."""
        return replace(
            self,
            pixels=change(self.pixels),
            valid=None if self.valid is None else change(self.valid),
            sides={name: change(side) for name, side in self.sides.items()},
        )

    def checked(self) -> Frame:
        """In a sample type that kernels take, with NaN and infinity masked, and no mask if it hides nothing."""
        self.check_samples()
        pixels, valid = self.pixels, self.valid
        if self.is_on_gpu:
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

    def whole(self) -> Frame:
        return self

    def corner(self) -> Frame:
        return self

    def read(self, box: Box) -> Frame:
        origin = tuple(side.start for side in blocks.shifted(box, self.origin))
        return replace(self.with_arrays(lambda array: array[..., *box]), origin=origin, own=None)

    def total(self, function: Callable[[Frame], Summand], halo: Halo = 0) -> Summand:
        return self.total_over(function, halo, blocks.block_shape(self.shape), thread_count())

    def total_over(
        self, function: Callable[[Frame], Summand], halo: Halo, block: Shape, at_once: int
    ) -> Summand:
        """The sum over the blocks of its own pixels, with up to `at_once` of them under way."""

        def visit(box: Box) -> Summand:
            outer, own = blocks.with_halo(box, halo, self.shape)
            return function(replace(self.read(outer), own=own))

        places = blocks.boxes(self.inner, block)
        # With few blocks, threads are better spent inside each.
        return blocks.total_in_threads(visit, places, at_once if len(places) >= 2 * at_once else 1)
