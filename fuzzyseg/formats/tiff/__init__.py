"""TIFF in its dialects. Tags decide what a file is, and never how its pixels look."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from fuzzyseg.errors import InputError
from fuzzyseg.formats import kinds
from fuzzyseg.formats.faults import silence_logger
from fuzzyseg.formats.raster import Coding, Raster, Source
from fuzzyseg.formats.tiff import calibration, structure
from fuzzyseg.formats.tiff.writing import GDAL_NODATA, axes_for, create, read_signature, save

__all__ = ["axes_for", "create", "open_raster", "read_signature", "save"]

_GDAL_TAGS = (33550, 33922, 34264, 34735, 42112, GDAL_NODATA, 50844)
_JPEG = (COMPRESSION.JPEG, COMPRESSION.OJPEG)
_COLOURS: dict[int, str] = {PHOTOMETRIC.RGB: "rgb", PHOTOMETRIC.YCBCR: "rgb", PHOTOMETRIC.SEPARATED: "cmyk"}
_GREYS = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.PALETTE, PHOTOMETRIC.MASK)
_SMOOTH_STEP = 32

silence_logger("tifffile")


def open_raster(source: Source) -> Raster:
    with structure.opened(source) as file:
        stack = structure.main_series(file.tiff)
        raster, page = structure.layout(file, stack), stack[0].keyframe
        raster = calibration.with_spacing(replace(raster, coding=_coding(raster, page)), page)
        masks = [s for s in file.tiff.series if s.keyframe.is_mask and s.shape == page.shaped[2:4]]
        if _needs_gdal(source, page) or (masks and not page.is_mask):
            from fuzzyseg.formats import geo

            is_first_page = page.index == 0 and len(stack) == 1 and stack[0].size == page.size
            is_picture = is_first_page and raster.sizes[0] * raster.sizes[2] == 1
            if page.compression == COMPRESSION.LERC and raster.dtype.kind == "f" and not is_picture:
                raise InputError(
                    "the NaNs of a stack compressed as LERC cannot be read; save it with Deflate"
                )
            raster = geo.completed(raster, source, samples=is_picture and raster.coding.colour != "cmyk")
        if raster.geometry.is_georeferenced:
            return raster  # a geotransform places the rows as they are stored, whatever the orientation
        raster = calibration.with_imagej_values(calibration.without_data_bar(raster, page), page)
        return _with_doubt(raster, stack[0]).upright(page.tags.valueof("Orientation", 1))


def _needs_gdal(source: Source, page: tifffile.TiffPage) -> bool:
    """For GDAL's tags and side-car files, and for two of its encodings that tifffile gets wrong."""
    return (
        any(code in page.tags for code in _GDAL_TAGS)
        or page.compression == COMPRESSION.LERC
        or (page.compression == COMPRESSION.JPEG and page.shaped[0] > 1)
        or bool(kinds.side_cars(source))
    )


def _coding(raster: Raster, page: tifffile.TiffPage) -> Coding:
    if page.photometric not in (*_GREYS, *_COLOURS) or (
        page.photometric == PHOTOMETRIC.YCBCR and page.compression not in _JPEG
    ):
        name = getattr(page.photometric, "name", page.photometric)
        raise InputError(f"TIFF with {name} colours is not supported; save it as RGB or grey")
    if page.compression not in tifffile.TIFF.DECOMPRESSORS:
        raise InputError("its TIFF compression is not supported; save it with LZW or Deflate")
    palette = _palette(page) if raster.sizes[1] == 1 else None
    extras = page.extrasamples
    if page.photometric == PHOTOMETRIC.RGB and page.samplesperpixel == 4 and not extras:
        extras = (EXTRASAMPLE.UNASSALPHA,)  # OpenCV leaves the tag out
    alpha = next((i for i, kind in enumerate(extras) if kind != EXTRASAMPLE.UNSPECIFIED), None)
    bits, nodata = page.bitspersample, page.tags.valueof(GDAL_NODATA)
    return Coding(
        colour="rgb" if palette is not None else _COLOURS.get(page.photometric, raster.coding.colour),
        palette=palette,
        alpha=None if alpha is None else page.samplesperpixel - len(extras) + alpha,
        premultiplied=alpha is not None and extras[alpha] == EXTRASAMPLE.ASSOCALPHA,
        white=2**bits - 1 if raster.dtype.kind == "u" and isinstance(bits, int) else None,
        # To ImageJ, min-is-white is an inverted look-up table, which leaves the values alone.
        inverted=page.photometric == PHOTOMETRIC.MINISWHITE and not page.parent.is_imagej,
        nodata=float(nodata.replace(",", ".")) if nodata else None,
        lossy=page.compression in _JPEG,
    )


def _palette(page: tifffile.TiffPage) -> np.ndarray | None:
    if page.photometric != PHOTOMETRIC.PALETTE or page.colormap is None:
        return None
    palette = page.colormap.T
    if page.bitspersample <= 8:
        palette = (palette >> 8 if palette.max() > 255 else palette).astype(np.uint8)
    # ImageJ shows intensities through a smooth table, such as green or "fire". Its ends may flag saturation.
    is_smooth = abs(np.diff(palette[1:-1].astype(int), axis=0)).max(initial=0) <= _SMOOTH_STEP
    return None if page.parent.is_imagej and is_smooth else palette


def _with_doubt(raster: Raster, series: tifffile.TiffPageSeries) -> Raster:
    """Asks for the axes where the tags do not give them, or were chosen by a library from the array's shape."""
    tiff, page, count = series.keyframe.parent, series.keyframe, raster.sizes[1]
    if tiff.is_ome and series.kind != "ome" and raster.sizes[2] > 1:
        doubt = "its pages are described in another OME file; give --axes ZYX, TYX or CYX"
        return replace(raster, doubt=doubt)
    notes = (tiff.shaped_metadata or [{}])[0]
    if page.photometric != PHOTOMETRIC.RGB or "shape" not in notes or "S" in notes.get("axes", ""):
        return raster
    if "axes" in notes:  # the writer named them, and the colours are only tifffile's default
        samples = raster.axes[-1 if page.axes[-1] == "S" else -3]
        is_picture = samples == "C" and (count == 3 or (raster.dtype == np.uint8 and raster.axes[-1] == "C"))
        return raster if is_picture else replace(raster, coding=Coding())
    if raster.axes == "CYX" and page.extrasamples in ((), (EXTRASAMPLE.UNASSALPHA,)):
        doubt = (
            f"its {count} planes may be slices or colours, which tifffile and imageio save alike; "
            "give --axes ZYX for a stack, or --axes CYX for channels"
        )
        geometry = replace(raster.geometry, axes="ZYX", axes_guessed=True)
        return replace(raster, axes="ZYX", coding=Coding(), doubt=doubt, geometry=geometry)
    if page.extrasamples == (EXTRASAMPLE.UNASSALPHA,) and (
        raster.dtype != np.uint8 or raster.axes[-1] != "C"
    ):
        doubt = (
            "its fourth sample may be a channel or alpha, which tifffile and imageio save alike; "
            f"give --axes {raster.axes} for four channels, and --channel for each of the others to leave it out"
        )
        return replace(raster, doubt=doubt)
    return raster
