"""Which pages of a TIFF make its image, whether they are all there, and what their axes mean."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from fuzzyseg.errors import InputError
from fuzzyseg.formats import units
from fuzzyseg.formats.image import Geometry
from fuzzyseg.formats.kinds import SLIDE_ACCESSORY
from fuzzyseg.formats.raster import (
    Coding,
    Raster,
    Region,
    Source,
    guess_axes,
    open_binary,
    require_size,
    truncated,
)
from fuzzyseg.formats.raw import RawArray
from fuzzyseg.formats.tiff import calibration, ome
from fuzzyseg.formats.tiff.segments import Segments

_ONE_FILE: dict[str, Any] = {"_multifile": False, "is_mmstack": False}


@dataclass(frozen=True)
class Opened:
    source: Source
    tiff: tifffile.TiffFile
    options: dict[str, Any]  # tifffile's
    is_part: bool  # of a set of OME files


@contextmanager
def opened(source: Source) -> Iterator[Opened]:
    options, is_part = dict(_ONE_FILE), False
    with open_binary(source) as file:
        with tifffile.TiffFile(file, **options) as tiff:
            _require_whole_chain(tiff)
            if "FileName=" in (xml := tiff.ome_metadata or ""):
                options["omexml"], is_part = ome.own_part(
                    xml, source.name if isinstance(source, Path) else ""
                )
        file.seek(0)
        with tifffile.TiffFile(file, **options) as tiff:
            yield Opened(source, tiff, options, is_part)


def _require_whole_chain(tiff: tifffile.TiffFile) -> None:
    """tifffile only logs a broken chain of pages, and goes on with those it has."""
    end = bytes(tiff.tiff.offsetsize)
    if not tiff.pages or (
        (position := tiff.pages.next_page_offset) and _bytes_at(tiff, position, len(end)) != end
    ):
        raise _damaged()


def _require_all_tags(page: tifffile.TiffPage) -> None:
    """It likewise drops a tag whose value lies past the end of the file."""
    tiff, layout = page.parent, page.parent.tiff
    (count,) = struct.unpack(layout.tagnoformat, _bytes_at(tiff, page.offset, layout.tagnosize))
    for index in range(count) if count > len(page.tags) else ():
        try:
            tifffile.TiffTag.fromfile(tiff, offset=page.offset + layout.tagnosize + index * layout.tagsize)
        except tifffile.TiffFileError as error:
            if "offset" in str(error):  # a private tag of unknown type does no harm
                raise _damaged() from error


def _bytes_at(tiff: tifffile.TiffFile, position: int, length: int) -> bytes:
    tiff.filehandle.seek(position)
    return tiff.filehandle.read(length)


def _damaged() -> InputError:
    return truncated("the TIFF's directory of pages is incomplete or damaged")


def main_series(tiff: tifffile.TiffFile) -> list[tifffile.TiffPageSeries]:
    """The image without its previews and masks: one series, or equal pages that were saved one by one."""
    _require_all_tags(tiff.pages.first)
    if not tiff.series or (tiff.is_imagej and tiff.series[0].kind in ("generic", "uniform")):
        raise truncated("the TIFF has fewer pages than its metadata lists")
    images = [
        s for s in tiff.series if not (s.keyframe.is_mask or SLIDE_ACCESSORY.fullmatch(s.name))
    ] or tiff.series
    main = max(images, key=lambda series: (_area(series.keyframe), -_step(series.keyframe)))
    images = [s for s in images if s is main or not _is_preview(s.keyframe, main.keyframe)]
    if len(images) > 1 and any(
        s.kind not in ("generic", "shaped") or s.keyframe.hash != main.keyframe.hash or len(s) > 1
        for s in images
    ):
        raise InputError(f"it holds {len(images)} separate images; save each in a file of its own")
    _require_all_tags(main.keyframe)
    return images


def _area(page: tifffile.TiffPage) -> int:
    return page.imagewidth * page.imagelength


def _step(page: tifffile.TiffPage) -> float:
    """The width of a pixel in micrometres, or 0."""
    size = calibration.instrument_size(page)
    return units.converted(size.x, size.unit, "um") if size else 0


def _is_preview(page: tifffile.TiffPage, main: tifffile.TiffPage) -> bool:
    """A small image with pixels as fine as the main one's is another place, not an overview."""
    own, theirs = _step(page), _step(main)
    if own and theirs and not page.is_reduced:
        return own > 1.5 * theirs
    return page.is_reduced or _area(page) * 4 <= _area(main)


def layout(file: Opened, stack: list[tifffile.TiffPageSeries]) -> Raster:
    """Where the samples are and what their axes mean."""
    series, page, source = stack[0], stack[0].keyframe, file.source
    if page.dtype is None:
        raise InputError("its TIFF sample type is not supported; save it with 8, 16 or 32 bits a sample")
    shape, letters = series.shape, series.axes
    if len(stack) > 1:
        shape, letters = (len(stack), *page.shape), "I" + page.axes
    parts: RawArray | Segments
    if len(stack) == 1 and series.dataoffset:
        parts = RawArray(source, series.dataoffset, shape, page.dtype.newbyteorder(page.parent.byteorder))
    else:
        pages = [frame for series in stack for frame in series]
        if file.is_part:
            shape = _own_shape(pages, shape, page.ndim)
        pages = [frame for frame in pages if frame is not None]
        if len(pages) * page.size != math.prod(shape):
            raise truncated("the TIFF has fewer pages than its metadata lists")
        parts = Segments.of(source, page, pages, shape)
    require_size(source, parts.end)
    is_one_series = len(stack) == 1 and shape == series.shape
    samples = _Series(source, file.options, file.tiff.series.index(series), parts) if is_one_series else parts
    is_guessed = "Q" in letters or "I" in letters
    # tifffile saves an array of (y, x, 2) as y narrow pages.
    axes = guess_axes(shape) if set(letters) == set("QYX") else _named_axes(letters, shape)
    return Raster(
        "tiff",
        samples,
        shape,
        parts.dtype,
        axes,
        parts.chunks,
        coding=Coding("rgb" if letters[-1] == "X" and axes[-1] == "C" and shape[-1] == 3 else None),
        geometry=Geometry(
            axes=axes if series.kind == "shaped" or is_guessed else "", axes_guessed=is_guessed
        ),
    )


def _own_shape(pages: list[Any], shape: tuple[int, ...], page_axes: int) -> tuple[int, ...]:
    """Of the time points, channels and slices that have a page in this file."""
    places = np.unravel_index(
        [i for i, page in enumerate(pages) if page is not None], shape[:-page_axes] or (1,)
    )
    return (*(len(np.unique(place)) for place in places), *shape[-page_axes:])[-len(shape) :]


@dataclass(frozen=True)
class _Series:
    """imageio reads all of a series, but has no way to read a region."""

    source: Source
    options: dict[str, Any]
    index: int
    parts: RawArray | Segments

    def __getitem__(self, region: Region) -> np.ndarray:
        if tuple(part.stop - part.start for part in region) != self.parts.shape:
            return self.parts[region]
        import imageio.v3 as iio

        with (
            open_binary(self.source) as file,
            iio.imopen(file, "r", plugin="tifffile", **self.options) as tiff,
        ):
            return tiff.read(index=self.index, maxworkers=1).reshape(self.parts.shape)


def _named_axes(letters: str, shape: tuple[int, ...]) -> str:
    """tifffile's axis letters as TCZYX. Samples are channels; unnamed axes become Z, then T, then C."""
    if "S" in letters and shape[letters.index("S")] > 1:
        letters = letters.replace("C", "Q").replace("S", "C")
    free = [axis for axis in "ZTC" if axis not in letters]
    axes = ""
    for letter, length in zip(letters[::-1], shape[::-1], strict=True):
        if letter not in "TCZYX" or letter in axes:
            if length > 1 and not free:
                raise InputError(f"it has too many axes ({letters}); save one position or channel to a file")
            letter = free.pop(0) if length > 1 else "1"
        axes = letter + axes
    return axes
