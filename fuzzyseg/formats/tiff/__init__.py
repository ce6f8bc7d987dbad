"""TIFF in its dialects: plain, BigTIFF, ImageJ, OME and GeoTIFF."""

from __future__ import annotations

import logging
import math
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from fuzzyseg.errors import InputError
from fuzzyseg.formats.intensities import is_grey
from fuzzyseg.formats.output import Output
from fuzzyseg.formats.raster import Coding, Raster, Source, guess_axes, open_binary, require_size, truncated
from fuzzyseg.formats.raw import RawArray
from fuzzyseg.formats.tiff import geometry as tiff_geometry
from fuzzyseg.formats.tiff.samples import as_shown_by_pixels
from fuzzyseg.formats.tiff.segments import Segments

_GDAL_NODATA = 42113
_LARGEST_CLASSIC_TIFF = 2**32 - 2**26
_STRIP_BYTES = 1 << 18
_JPEG = (COMPRESSION.JPEG, COMPRESSION.OJPEG)
_COLOURS: dict[int, str] = {PHOTOMETRIC.RGB: "rgb", PHOTOMETRIC.YCBCR: "rgb", PHOTOMETRIC.SEPARATED: "cmyk"}
_GREYS = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.PALETTE, PHOTOMETRIC.MASK)


class _DamageLog(logging.Handler):
    """tifffile logs a broken chain of pages and goes on with those it has; here that is an error."""

    signs = re.compile(r"invalid (page |value )?offset|corrupted|invalid circular|contains no pages")
    current = threading.local()

    def emit(self, record: logging.LogRecord) -> None:
        if self.signs.search(record.getMessage()):
            self.current.is_damaged = True


logging.getLogger("tifffile").addHandler(_DamageLog())


@contextmanager
def _opened(source: Source, **dialects: Any) -> Iterator[tifffile.TiffFile]:
    _DamageLog.current.is_damaged = False
    with open_binary(source) as file, tifffile.TiffFile(file, _multifile=False, **dialects) as tiff:
        if not tiff.series or _DamageLog.current.is_damaged:
            raise truncated("the TIFF's directory of pages is incomplete or damaged")
        yield tiff


def open_raster(source: Source) -> Raster:
    with _opened(source, is_mmstack=False) as tiff:
        if tiff.series[0].dataoffset is not None or all(page is not None for page in tiff.series[0]):
            return _raster(source, tiff)
        if "FileName=" not in (tiff.ome_metadata or ""):
            raise truncated("the TIFF has fewer pages than its metadata lists")
    with _opened(source, is_mmstack=False, is_ome=False) as tiff:  # one file of an OME set stands alone
        return _raster(source, tiff)


def _raster(source: Source, tiff: tifffile.TiffFile) -> Raster:
    stack = _main_series(tiff)
    raster = _layout(source, stack)
    page = stack[0].keyframe
    if page.photometric not in (*_GREYS, *_COLOURS) or (
        page.photometric == PHOTOMETRIC.YCBCR and page.compression not in _JPEG
    ):
        name = getattr(page.photometric, "name", page.photometric)
        raise InputError(f"TIFF with {name} colours is not supported; save it as RGB or grey")
    if page.compression not in tifffile.TIFF.DECOMPRESSORS:
        raise InputError("its TIFF compression is not supported; save it with LZW or Deflate")
    palette = _palette(tiff, page) if raster.sizes[1] == 1 else None
    alphas = [i for i, kind in enumerate(page.extrasamples) if kind != EXTRASAMPLE.UNSPECIFIED]
    alpha = page.samplesperpixel - len(page.extrasamples) + alphas[0] if alphas else None
    bits = page.bitspersample
    nodata = page.tags.valueof(_GDAL_NODATA)
    masks = [series for series in tiff.series if series.keyframe.is_mask and series.shape == page.shaped[2:4]]
    spacing, unit, geometry = tiff_geometry.read(tiff, page, is_volume=raster.sizes[2] > 1)
    raster = replace(
        raster,
        coding=Coding(
            colour="rgb" if palette is not None else _COLOURS.get(page.photometric, raster.coding.colour),
            palette=palette,
            alpha=alpha,
            premultiplied=bool(alphas) and page.extrasamples[alphas[0]] == EXTRASAMPLE.ASSOCALPHA,
            white=2**bits - 1 if raster.dtype.kind == "u" and isinstance(bits, int) else None,
            inverted=page.photometric == PHOTOMETRIC.MINISWHITE,
            nodata=float(nodata.replace(",", ".")) if nodata else None,
            lossy=page.compression in _JPEG,
        ),
        footprint=_layout(source, masks[:1]) if masks and not page.is_mask else None,
        spacing=spacing,
        unit=unit,
        geometry=replace(geometry, axes=raster.geometry.axes, axes_guessed=raster.geometry.axes_guessed),
    )
    described = (tiff.shaped_metadata or [{}])[0]
    is_array = "shape" in described and "axes" not in described
    is_tagged_by_default = is_array or (geometry.geotiff_tags and not described) or not page.extrasamples
    if (
        page.photometric == PHOTOMETRIC.RGB
        and page.extrasamples in ((), (EXTRASAMPLE.UNASSALPHA,))
        and is_tagged_by_default
    ):
        raster = as_shown_by_pixels(
            raster, may_be_stack=is_array and raster.axes == "CYX" and not geometry.geotiff_tags
        )
    return raster.upright(page.tags.valueof("Orientation", 1))


def _main_series(tiff: tifffile.TiffFile) -> list[tifffile.TiffPageSeries]:
    """The image without its previews and masks: one series, or equal pages that were saved one by one."""
    images = [series for series in tiff.series if not series.keyframe.is_mask] or tiff.series
    first = max(images, key=lambda series: series.keyframe.size)
    if first.kind not in ("generic", "shaped", "ome"):
        return [images[0]]
    images = [s for s in images if s is first or not _is_preview(s.keyframe, first.keyframe)]
    if len(images) > 1 and (
        first.kind == "ome" or any(s.keyframe.hash != first.keyframe.hash or len(s) > 1 for s in images)
    ):
        raise InputError(f"it holds {len(images)} separate images; save each in a file of its own")
    return images


def _is_preview(page: tifffile.TiffPage, main: tifffile.TiffPage) -> bool:
    return page.is_reduced or page.imagewidth * page.imagelength * 4 <= main.imagewidth * main.imagelength


def _layout(source: Source, stack: list[tifffile.TiffPageSeries]) -> Raster:
    """Where the samples are and what their axes mean."""
    series, page = stack[0], stack[0].keyframe
    shape, letters = series.shape, series.axes
    if len(stack) > 1:
        shape, letters = (len(stack), *page.shape), "I" + page.axes
    if page.dtype is None:
        raise InputError("its TIFF sample type is not supported; save it with 8, 16 or 32 bits a sample")
    samples: RawArray | Segments
    if len(stack) == 1 and series.dataoffset:
        dtype = page.dtype.newbyteorder(page.parent.byteorder)
        samples = RawArray(source, series.dataoffset, shape, dtype)
    else:
        samples = Segments.of(source, page, [frame for series in stack for frame in series], shape)
    require_size(source, samples.end)
    is_guessed = "Q" in letters or "I" in letters
    # tifffile saves an array of (y, x, 2) as y narrow pages.
    axes = guess_axes(shape) if set(letters) == set("QYX") else _named_axes(letters, shape)
    raster = Raster("tiff", samples, shape, samples.dtype, axes, samples.chunks)
    order = axes if series.kind == "shaped" or is_guessed else ""
    colour = "rgb" if letters[-1] == "X" and axes[-1] == "C" and shape[-1] == 3 else None
    return replace(
        raster, coding=Coding(colour), geometry=replace(raster.geometry, axes=order, axes_guessed=is_guessed)
    )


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


def _palette(tiff: tifffile.TiffFile, page: tifffile.TiffPage) -> np.ndarray | None:
    if page.photometric != PHOTOMETRIC.PALETTE or page.colormap is None:
        return None
    palette = page.colormap.T
    if page.bitspersample <= 8:
        palette = (palette >> 8 if palette.max() > 255 else palette).astype(np.uint8)
    # ImageJ shows intensities through a smooth look-up table, such as green or "fire".
    is_smooth = abs(np.diff(palette.astype(int), axis=0)).max() <= 32
    return None if tiff.is_imagej and is_smooth and not is_grey(palette) else palette


def read_signature(path: Path) -> str:
    with tifffile.TiffFile(path, _multifile=False) as tiff:
        return tiff.pages.first.software


def axes_for(output: Output) -> str:
    like = output.like
    if like.geometry.geotiff_tags and output.size("T") * output.size("Z") == 1:
        return output.needed("CYX" if output.content == "memberships" else "YXC")
    if like.kind == "tiff" and like.geometry.axes and not (output.is_colour or output.has_alpha):
        return output.array_axes()
    if output.is_colour or output.has_alpha:
        return output.needed("TZYXC")
    return output.needed("CTZYX" if output.content == "memberships" else "TZCYX")


def save(file: BinaryIO, array: np.ndarray, output: Output) -> None:
    # Level 1 of Deflate shrinks a label map a hundredfold; noise is not worth compressing.
    compression = {"compression": "zlib", "compressionargs": {"level": 1}} if output.is_label_map else {}
    _write(file, output, data=array, maxworkers=1, **compression)


def create(path: Path, output: Output, block: tuple[int, ...]) -> RawArray:
    shape = output.shape_as(axes_for(output))
    with path.open("xb") as file:
        offset, _ = _write(file, output, shape=shape, dtype=output.dtype, returnoffset=True)
    return RawArray(path, offset, shape, output.dtype)


def _write(file: BinaryIO, output: Output, **options: Any) -> Any:
    axes = axes_for(output)
    is_geotiff = bool(output.like.geometry.geotiff_tags) and set(axes) <= set("CYX")
    has_samples = output.size("C") > 1 and (is_geotiff or axes[-1] == "C")
    if has_samples:
        options["planarconfig"] = "contig" if axes[-1] == "C" else "separate"
        extra = output.size("C") - (3 if output.is_colour else 1)
        options["extrasamples"] = ["unassalpha" if output.has_alpha else "unspecified"] * extra
        axes = axes.replace("C", "S")
    is_big = math.prod(output.shape) * output.dtype.itemsize > _LARGEST_CLASSIC_TIFF
    dialect, metadata = tiff_geometry.for_writing(output, axes, is_big)
    if output.nodata is not None:
        metadata["extratags"].append((_GDAL_NODATA, "s", 0, f"{output.nodata:.17g}", True))
    row_bytes = output.size("X") * output.dtype.itemsize
    with tifffile.TiffWriter(file, bigtiff=is_big, imagej=dialect == "imagej", ome=dialect == "ome") as tiff:
        place = tiff.write(
            photometric="rgb" if output.is_colour else "minisblack",
            rowsperstrip=max(1, _STRIP_BYTES // row_bytes),
            software=output.signature,
            **metadata,
            **options,
        )
        if output.footprint is not None and is_geotiff:  # GDAL's mask band
            tiff.write(output.footprint[0, 0], photometric="mask", subfiletype=4, compression="zlib")
    return place
