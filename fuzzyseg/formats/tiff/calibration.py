"""Pixel sizes, value scales and data bars, as each TIFF dialect and instrument states them."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
import tifffile

from fuzzyseg.errors import InputError
from fuzzyseg.formats import units
from fuzzyseg.formats.raster import Raster, Region, Samples, checked_spacing
from fuzzyseg.formats.tiff import ome

_NO_CURVE = 20
_CURVES: dict[int, Callable[..., np.ndarray]] = {  # by ImageJ's numbers
    **dict.fromkeys(range(4), lambda x, *terms: np.polyval(terms[::-1], x)),
    4: lambda x, a, b: a * np.exp(b * x),
    5: lambda x, a, b: a * x**b,
    6: lambda x, a, b: a * np.log(b * np.maximum(x, 0.5)),
    7: lambda x, a, b, c, d: d + (a - d) / (1 + (x / c) ** b),
    10: lambda x, a, b, c, d: c * np.maximum((x - a) / (d - x), 0) ** (1 / b),
    21: lambda x: np.log10(255 / np.maximum(x, 0.5)),  # optical density
}


class Size(NamedTuple):
    z: float | None
    y: float
    x: float
    unit: str | None


def with_spacing(raster: Raster, page: tifffile.TiffPage) -> Raster:
    tiff, is_volume, resolution = page.parent, raster.sizes[2] > 1, _resolution(page)
    notes = tiff.imagej_metadata or (tiff.shaped_metadata or [{}])[0]
    if not isinstance(notes.get("spacing", 1), int | float):  # a user's own note, not ImageJ's z step
        notes = {}
    unit: str | None
    size = instrument_size(page)
    if size is None and resolution and ("unit" in notes or "spacing" in notes):
        size = _imagej_size(notes, resolution)
    if size is None:
        spacing, unit = None if is_volume else units.print_spacing(resolution), "mm"
    else:
        spacing, unit = checked_spacing(size.z or (size.x if is_volume else 1), size.y, size.x), size.unit
    interval = notes.get("finterval") if notes.get("tunit", "sec") in ("s", "sec") else None
    if (pixels := _ome_pixels(page)).get("TimeIncrementUnit", "s") == "s":
        interval = pixels.get("TimeIncrement", interval)
    geometry = replace(
        raster.geometry,
        z_step_unknown=size is not None and size.z is None,
        resolution=resolution if size is None else units.resolution_of(spacing, unit),
        frame_interval=float(interval) if interval else None,
        is_ome=tiff.is_ome,
    )
    return replace(raster, spacing=spacing, unit=unit, geometry=geometry)


def _resolution(page: tifffile.TiffPage) -> tuple[float, float, int] | None:
    x, y = (page.tags.valueof(name, (0, 0)) for name in ("XResolution", "YResolution"))
    if not (isinstance(x, tuple) and isinstance(y, tuple) and all(x) and all(y)):
        return None
    return x[0] / x[1], y[0] / y[1], int(page.resolutionunit)


def _imagej_size(notes: dict[str, Any], resolution: tuple[float, float, int]) -> Size:
    unit, z_unit, y_unit = (units.short_name(notes.get(key)) for key in ("unit", "zunit", "yunit"))
    z = units.converted(abs(float(notes.get("spacing", 1))) or 1, z_unit, unit)
    return Size(z, units.converted(1 / resolution[1], y_unit, unit), 1 / resolution[0], unit)


def instrument_size(page: tifffile.TiffPage) -> Size | None:
    """From a header of the instrument's own. The resolution tag of such a file is for printing."""
    sizes = (read(page) for read in (_ome_size, _aperio_size, _leica_size, _lsm_size, _fei_size, _zeiss_size))
    return next((size for size in sizes if size and size.x > 0), None)


def _ome_pixels(page: tifffile.TiffPage) -> dict[str, str]:
    xml = page.parent.ome_metadata
    return ome.pixels_of(xml, page.imagelength, page.imagewidth, page.index) if xml else {}


def _ome_size(page: tifffile.TiffPage) -> Size:
    pixels = _ome_pixels(page)
    unit = units.short_name(pixels.get("PhysicalSizeXUnit", "um"))
    z, y, x = (
        units.converted(float(pixels.get(name, 0)), units.short_name(pixels.get(name + "Unit", "um")), unit)
        for name in ("PhysicalSizeZ", "PhysicalSizeY", "PhysicalSizeX")
    )
    return Size(z or None, y or x, x, unit)


def _aperio_size(page: tifffile.TiffPage) -> Size:
    first = page.parent.pages.first
    stated = re.search(r"\|\s*MPP *= *([\d.,]+)", first.description) if first.is_svs else None
    step = float(stated[1].replace(",", ".")) * (first.imagewidth / page.imagewidth) if stated else 0
    return Size(None, step, step, "um")


def _leica_size(page: tifffile.TiffPage) -> Size | None:
    tiff = page.parent
    for image in (
        ElementTree.fromstring(tiff.pages.first.description).iterfind(".//{*}image") if tiff.is_scn else ()
    ):
        view = image.find("{*}view")  # in nanometres
        if view is not None and image.find(f"{{*}}pixels/{{*}}dimension[@ifd='{page.index}']") is not None:
            y, x = (
                float(view.attrib["sizeY"]) / page.imagelength,
                float(view.attrib["sizeX"]) / page.imagewidth,
            )
            return Size(None, y / 1000, x / 1000, "um")
    return None


def _lsm_size(page: tifffile.TiffPage) -> Size:
    header = page.parent.lsm_metadata or {}
    z, y, x = (header.get(f"VoxelSize{axis}", 0) * 1e6 for axis in "ZYX")
    return Size(z or None, y, x, "um")


def _fei_size(page: tifffile.TiffPage) -> Size:
    scan = (page.parent.fei_metadata or {}).get("Scan", {})
    y, x = (float(scan.get(name) or 0) * 1e6 for name in ("PixelHeight", "PixelWidth"))
    return Size(None, y or x, x, "um")


def _zeiss_size(page: tifffile.TiffPage) -> Size | None:
    """Its plain "pixel size" is that of a picture 1024 wide, so it comes last."""
    header = page.parent.sem_metadata or {}
    for key, pixels in (("ap_image_pixel_size", 1), ("ap_width", page.imagewidth), ("ap_pixel_size", 1)):
        if len(entry := header.get(key, ())) == 3 and (unit := units.short_name(entry[2])):
            step = units.converted(entry[1] / pixels, unit, "um")
            return Size(None, step, step, "um")
    return None


def without_data_bar(raster: Raster, page: tifffile.TiffPage) -> Raster:
    """Masks the bar of text that FEI's microscopes add below the scanned rows."""
    header, shape = page.parent.fei_metadata or {}, (page.imagelength, page.imagewidth)
    image, bar = header.get("Image", {}), header.get("PrivateFei", {}).get("DatabarHeight") or 0
    rows = image.get("ResolutionY") or shape[0] - bar
    if rows >= shape[0] or image.get("ResolutionX", shape[1]) != shape[1]:  # there is none, or it was edited
        return raster
    return replace(
        raster, footprint=Raster("tiff", _RowsAbove(rows), shape, np.dtype(bool), "YX", (1, shape[1]))
    )


@dataclass(frozen=True)
class _RowsAbove:
    end: int

    def __getitem__(self, region: Region) -> np.ndarray:
        rows, columns = np.ogrid[region]
        return (rows < self.end).repeat(columns.size, axis=1)


def with_imagej_values(raster: Raster, page: tifffile.TiffPage) -> Raster:
    """Through ImageJ's calibration function, which is also how it stores signed 16-bit values."""
    notes = page.parent.imagej_metadata or {}
    number = notes.get("cf", _NO_CURVE)
    if number == _NO_CURVE or raster.dtype.name not in ("uint8", "uint16") or raster.coding.colour:
        return raster
    if number not in _CURVES:
        raise InputError(f"ImageJ's calibration function {number} is not supported; save it as 32-bit there")
    terms = [notes[key] for i in range(5) if (key := f"c{i}") in notes]
    with np.errstate(all="ignore"):
        table = _CURVES[number](np.arange(256.0**raster.dtype.itemsize), *terms).astype(np.float32)
    return replace(raster, samples=_LookedUp(raster.samples, table), dtype=table.dtype).recoded(white=None)


@dataclass(frozen=True)
class _LookedUp:
    samples: Samples
    table: np.ndarray

    def __getitem__(self, region: Region) -> np.ndarray:
        return self.table[self.samples[region]]
