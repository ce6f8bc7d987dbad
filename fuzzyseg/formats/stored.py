"""A file's pixels, read a region at a time. Reading a whole image is the case of one region."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import reduce
from typing import Any, Protocol

import numpy as np

from fuzzyseg.formats.faults import reading
from fuzzyseg.formats.image import Image, Metadata
from fuzzyseg.formats.raster import Raster, Region

EVERYWHERE = (slice(None),) * 3
_SCAN_PIXELS = 1 << 20

Block = tuple[np.ndarray, np.ndarray | None]


class Meaning(Protocol):
    """Turns a (T, C, Z, Y, X) block of stored values into pixels and their validity."""

    def __call__(self, raster: Raster, block: np.ndarray, /) -> Block: ...


@dataclass(kw_only=True, eq=False)
class StoredImage(Metadata):
    """An image left on disk. It holds no open file, and can be pickled and shared between threads."""

    raster: Raster
    meaning: Meaning
    shape: tuple[int, ...]  # (T, C, Z, Y, X)
    dtype: np.dtype
    joined: tuple[tuple[str, StoredImage], ...] = ()  # files whose channels follow its own, with their names

    @classmethod
    def of(cls, raster: Raster, meaning: Meaning, **metadata: Any) -> StoredImage:
        frames, channels, depth, height, width = raster.sizes
        sample, _ = meaning(raster, np.zeros((1, channels, 1, 1, 1), raster.dtype.newbyteorder("=")))
        return cls(
            raster=raster,
            meaning=meaning,
            shape=(frames, sample.shape[1], depth, height, width),
            dtype=sample.dtype,
            spacing=raster.spacing,
            unit=raster.unit if raster.spacing else None,
            kind=raster.kind,
            label_suffix=label_suffix(raster),
            geometry=raster.geometry,
            **metadata,
        )

    @property
    def chunks(self) -> tuple[int, ...]:
        """The (z, y, x) shape of the parts that the file is stored in."""
        return self.raster.by_axis(self.raster.chunks or self.raster.shape)[2:]

    @property
    def may_have_gaps(self) -> bool:
        """Whether any pixel could be invalid, judged from the header."""
        is_marked = (
            self.raster.coding.has_alpha or self.raster.coding.nodata is not None or self.nodata is not None
        )
        is_marked = is_marked or self.raster.footprint is not None or self.dtype.kind == "f"
        return is_marked or any(other.may_have_gaps for _, other in self.joined)

    def with_channels_of(self, other: StoredImage, name: str) -> StoredImage:
        """`other` is on the same grid, and may have one frame for all."""
        frames, channels, *space = self.shape
        return replace(
            self,
            shape=(frames, channels + other.shape[1], *space),
            dtype=np.result_type(self.dtype, other.dtype),
            joined=(*self.joined, (name, other)),
            own_channels=self.own_channels or channels,
            is_colour=False,
        )

    def read(self, t: int, region: Region = EVERYWHERE) -> Block:
        """The pixels (C, Z, Y, X) in a (z, y, x) region of frame `t`, and which are valid (None for all)."""
        t = range(self.shape[0])[t]
        with reading():
            pixels, valid = self.read_frames(slice(t, t + 1), bounded(region, self.shape[2:]))
        return pixels[0], None if valid is None else valid[0]

    def read_frames(self, times: slice, region: Region) -> Block:
        pixels, valid = self.meaning(self.raster, self.raster.read(times, region))
        parts, checks = [pixels], [valid]
        if self.raster.footprint is not None:
            checks.append(self.raster.footprint.read(times, region)[:, 0] != 0)
        for name, other in self.joined:
            with reading(name):
                more, known = other.read_frames(times if other.shape[0] > 1 else slice(None), region)
            parts.append(np.broadcast_to(more, (len(pixels), *more.shape[1:])))
            checks.append(known)
        masks = [check for check in checks if check is not None]
        pixels = np.concatenate(parts, axis=1, dtype=self.dtype) if self.joined else pixels
        valid = reduce(np.logical_and, masks, np.ones(pixels[:, 0].shape, bool)) if masks else None
        return pixels, None if valid is None or valid.all() else valid

    def whole(self) -> Image:
        pixels, valid = self.read_frames(slice(None), EVERYWHERE)
        return Image(pixels, valid, **{field.name: getattr(self, field.name) for field in fields(Metadata)})


def bounded(region: Region, shape: tuple[int, ...]) -> Region:
    """A region with explicit bounds inside `shape`."""
    spans = [range(length)[part] for part, length in zip(region, shape, strict=True)]
    if any(span.step != 1 or not span for span in spans):
        raise IndexError(f"{region} is not a solid, non-empty region of {shape}")
    return tuple(slice(span.start, span.stop) for span in spans)


def scan(raster: Raster) -> Iterator[tuple[slice, Region]]:
    """Frames and regions that cover a raster, in small groups of whole chunks."""
    frames, _, *shape = raster.sizes
    in_memory = isinstance(raster.samples, np.ndarray) or raster.chunks is None
    block = [1, 1, 1] if in_memory else list(raster.by_axis(raster.chunks or ())[2:])
    for axis in (2, 1, 0):
        block[axis] = min(shape[axis], block[axis] * max(1, _SCAN_PIXELS // math.prod(block)))
    parts = [[slice(i, i + step) for i in range(0, n, step)] for n, step in zip(shape, block, strict=True)]
    for t, region in itertools.product(range(frames), itertools.product(*parts)):
        yield slice(t, t + 1), region


def label_suffix(raster: Raster) -> str:
    frames, _, depth, _, _ = raster.sizes
    if raster.kind == "nifti" or (raster.kind == "dicom" and depth > 1):
        return ".nii.gz"
    if raster.kind == "zarr":
        return ".ome.zarr" if raster.geometry.is_ome else ".zarr"
    return ".tif" if raster.kind in ("tiff", "gdal", "stack") or frames * depth > 1 else ".png"
