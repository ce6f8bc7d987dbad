"""What a file's header says about its array, in terms common to all formats."""

from __future__ import annotations

import io
import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, BinaryIO, Protocol

import numpy as np

from fuzzyseg.errors import InputError
from fuzzyseg.formats.image import AXES, Geometry, Spacing, rearranged

Source = Path | bytes
Region = tuple[slice, ...]

_MOST_GUESSED_CHANNELS = 4


class Samples(Protocol):
    """An array that is decoded when indexed with one slice for each axis."""

    def __getitem__(self, region: Region, /) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class Coding:
    """What stored values stand for."""

    colour: str | None = None  # "rgb" or "cmyk"
    palette: np.ndarray | None = None  # (entries, 3), or (entries, 4) with alpha
    alpha: int | None = None  # the channel that holds it, after the palette is applied
    premultiplied: bool = False
    white: int | None = None  # the value of full intensity, where it is below the type's
    inverted: bool = False  # low values are bright
    rescale: tuple[float, float] | None = None  # slope and intercept
    nodata: float | None = None
    lossy: bool = False

    @property
    def has_alpha(self) -> bool:
        return self.alpha is not None or (self.palette is not None and self.palette.shape[1] == 4)


@dataclass(frozen=True, eq=False)
class Raster:
    """A stored array and the meaning of its axes and values. Making one decodes no pixel."""

    kind: str
    samples: Samples
    shape: tuple[int, ...]
    dtype: np.dtype
    axes: str  # a letter of TCZYX for each stored axis, or "1" for an unused one
    chunks: tuple[int, ...] | None = None  # the smallest part that can be read alone; None for all or nothing
    flips: str = ""  # the axes that are stored backwards
    turned: bool = False  # stored rows are displayed as columns; `axes` already says so
    coding: Coding = field(default_factory=Coding)
    footprint: Raster | None = None  # a separate plane that is zero where there is no data
    doubt: str | None = None  # why an image with these axes is refused until the user names them
    spacing: Spacing | None = None
    unit: str | None = None
    geometry: Geometry = field(default_factory=Geometry)

    @property
    def sizes(self) -> tuple[int, ...]:
        """The shape as (T, C, Z, Y, X)."""
        return self.by_axis(self.shape)

    def by_axis(self, lengths: tuple[int, ...]) -> tuple[int, ...]:
        named = dict(zip(self.axes, lengths, strict=True))
        return tuple(named.get(axis, 1) for axis in AXES)

    def read(self, times: slice, region: Region) -> np.ndarray:
        """The stored values in a (z, y, x) region, as (T, C, Z, Y, X) in native byte order."""
        wanted = dict(zip("TZYX", (times, *region), strict=True))
        index = []
        for axis, length in zip(self.axes, self.shape, strict=True):
            start, stop, _ = wanted.get(axis, slice(None)).indices(length)
            index.append(slice(length - stop, length - start) if axis in self.flips else slice(start, stop))
        block = self.samples[tuple(index)]
        block = rearranged(block.astype(block.dtype.newbyteorder("="), copy=False), self.axes, AXES)
        return np.flip(block, tuple(map(AXES.index, self.flips)))

    def recoded(self, **changes: Any) -> Raster:
        """The same raster with these fields of its `coding` changed."""
        return replace(self, coding=replace(self.coding, **changes))

    def loaded(self) -> Raster:
        """The same raster, decoded into memory."""
        return replace(self, samples=self.samples[tuple(slice(0, n) for n in self.shape)], chunks=self.shape)

    def with_axes(self, axes: str) -> Raster:
        """The same raster with the user's names for its stored axes."""
        axes = axes.upper()
        if not {"X", "Y"} <= set(axes) <= set(AXES) or len(set(axes)) != len(axes):
            raise InputError(f"--axes {axes} must name Y and X, and may add T, C and Z, each once")
        if len(axes) != len(self.shape):
            raise InputError(
                f"--axes {axes} names {len(axes)} axes, but the stored array has shape {self.shape}; "
                "give one letter for each axis"
            )
        order = "" if self.turned else axes
        axes = _swap_rows_and_columns(axes) if self.turned else axes
        geometry = replace(self.geometry, axes=order, axes_guessed=False)
        named = replace(self, axes=axes, doubt=None, geometry=geometry)
        if axes.find("C") == self.axes.find("C") and not self.doubt:
            return named
        is_rgb = self.geometry.axes_guessed and named.sizes[1] == 3 and self.coding.palette is None
        return named.recoded(colour="rgb" if is_rgb else None, alpha=None, premultiplied=False)

    def upright(self, orientation: int) -> Raster:
        """The raster as it is displayed under an EXIF or TIFF orientation."""
        flips = {2: "X", 3: "YX", 4: "Y", 6: "X", 7: "YX", 8: "Y"}.get(orientation, "")
        footprint = self.footprint and self.footprint.upright(orientation)
        if orientation not in (5, 6, 7, 8):
            return replace(self, flips=flips, footprint=footprint)
        spacing, resolution = self.spacing, self.geometry.resolution
        return replace(
            self,
            axes=_swap_rows_and_columns(self.axes),
            flips=flips,
            turned=True,
            footprint=footprint,
            spacing=spacing and (spacing[0], spacing[2], spacing[1]),
            geometry=replace(
                self.geometry, resolution=resolution and (resolution[1], resolution[0], resolution[2])
            ),
        )


def _swap_rows_and_columns(axes: str) -> str:
    return axes.translate(str.maketrans("XY", "YX"))


def guess_axes(shape: tuple[int, ...]) -> str:
    """The axes of an array that names none: a short last axis is channels, the rest are (T, Z,) Y, X."""
    if not 2 <= len(shape) <= len(AXES):
        raise InputError(f"an array of shape {shape} is not an image; it must have 2 to 5 axes")
    if len(shape) > 2 and shape[-1] <= _MOST_GUESSED_CHANNELS:
        return "TZYXC"[-len(shape) :]
    return AXES if len(shape) == len(AXES) else "TZYX"[-len(shape) :]


def bare_array(
    kind: str, samples: Samples, shape: tuple[int, ...], dtype: np.dtype, chunks: tuple[int, ...]
) -> Raster:
    """The raster of an array that comes without metadata."""
    axes = guess_axes(shape)
    colour = "rgb" if axes[-1] == "C" and shape[-1] == 3 else None
    geometry = Geometry(axes=axes, axes_guessed=True)
    return Raster(kind, samples, shape, dtype, axes, chunks, coding=Coding(colour), geometry=geometry)


def checked_spacing(z: float, y: float, x: float) -> Spacing | None:
    steps = float(z), float(y), float(x)
    return steps if all(0 < step < math.inf for step in steps) else None


def open_binary(source: Source) -> BinaryIO:
    return io.BytesIO(source) if isinstance(source, bytes) else source.open("rb")


def all_bytes(source: Source) -> bytes:
    return source if isinstance(source, bytes) else source.read_bytes()


def require_size(source: Source, needed: int) -> None:
    size = len(source) if isinstance(source, bytes) else source.stat().st_size
    if size < needed:
        raise truncated(f"{size:,} of {needed:,} bytes")


def truncated(detail: str) -> InputError:
    return InputError(f"the file is truncated ({detail}); copy or export it again")
