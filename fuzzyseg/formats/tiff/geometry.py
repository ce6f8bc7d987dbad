"""Spacing and georeferencing in TIFF: where each dialect keeps them, for reading and for writing."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import tifffile

from fuzzyseg.formats import units
from fuzzyseg.formats.image import Geometry, Spacing
from fuzzyseg.formats.output import Output
from fuzzyseg.formats.raster import checked_spacing

_PIXEL_SCALE, _TIE_POINTS, _TRANSFORMATION, _GEO_KEYS = 33550, 33922, 34264, 34735
_GEOTIFF_TAGS = (_PIXEL_SCALE, _TIE_POINTS, _TRANSFORMATION, _GEO_KEYS, 34736, 34737, 50844)
_MODEL_TYPE_KEY, _LINEAR_UNITS_KEY, _PROJECTED = 1024, 3076, 1
_RASTER_TYPE_KEY, _PIXEL_IS_POINT = 1025, 2
_METRE = 9001
_LINEAR_UNITS = {_METRE: "m", 9002: "ft", 9003: "ft"}
_NO_UNIT = 1
_IMAGEJ_TYPES = ("uint8", "uint16", "int16", "float32")
_FIXED_UUID = "urn:uuid:00000000-0000-4000-8000-000000000000"  # tifffile would write the time and MAC address

Calibration = tuple[Spacing | None, str | None]


def read(
    tiff: tifffile.TiffFile, page: tifffile.TiffPage, is_volume: bool
) -> tuple[Spacing | None, str | None, Geometry]:
    resolution = _resolution(page)
    tags = tuple(
        (tag.code, int(tag.dtype), tag.count, _tag_value(tag), True)
        for tag in page.tags
        if tag.code in _GEOTIFF_TAGS
    )
    description = tiff.imagej_metadata or (tiff.shaped_metadata or [{}])[0]
    if not isinstance(description.get("spacing", 1), int | float):  # a user's own note, not ImageJ's z step
        description = {}
    ome = _ome_pixels(tiff.ome_metadata or "")
    if tags:
        spacing, unit = _map_spacing(page)
    elif "PhysicalSizeX" in ome:
        spacing, unit = _ome_spacing(ome, is_volume)
    elif resolution and ("unit" in description or "spacing" in description):
        spacing, unit = _imagej_spacing(description, resolution)
    else:
        spacing, unit = None if is_volume else units.print_spacing(resolution), "mm"
    interval = description.get("finterval") if description.get("tunit", "sec") in ("s", "sec") else None
    if ome.get("TimeIncrementUnit", "s") == "s":
        interval = ome.get("TimeIncrement", interval)
    geometry = Geometry(
        map_affine=_map_affine(page),
        geotiff_tags=tags,
        z_step_unknown="PhysicalSizeX" in ome and "PhysicalSizeZ" not in ome,
        resolution=resolution,
        frame_interval=float(interval) if interval else None,
        is_ome=tiff.is_ome,
    )
    return spacing, unit, geometry


def _tag_value(tag: tifffile.TiffTag) -> Any:
    return tag.value.encode() if isinstance(tag.value, str) else tag.value


def _resolution(page: tifffile.TiffPage) -> tuple[float, float, int] | None:
    x, y = (page.tags.valueof(name, (0, 0)) for name in ("XResolution", "YResolution"))
    if not (isinstance(x, tuple) and isinstance(y, tuple) and all(x) and all(y)):
        return None
    return x[0] / x[1], y[0] / y[1], int(page.resolutionunit)


def _ome_pixels(xml: str) -> dict[str, str]:
    """The attributes of the first image's Pixels element."""
    if not xml:
        return {}
    from xml.etree import ElementTree

    pixels = ElementTree.fromstring(xml).find(".//{*}Pixels")
    return {} if pixels is None else pixels.attrib


def _ome_spacing(pixels: dict[str, str], is_volume: bool) -> Calibration:
    z_unit, y_unit, unit = (units.short_name(pixels.get(f"PhysicalSize{a}Unit", "um")) for a in "ZYX")
    x = float(pixels["PhysicalSizeX"])
    y = units.converted(float(pixels.get("PhysicalSizeY", x)), y_unit, unit)
    z = x if is_volume else 1
    if "PhysicalSizeZ" in pixels:
        z = units.converted(float(pixels["PhysicalSizeZ"]), z_unit, unit)
    return checked_spacing(z, y, x), unit


def _imagej_spacing(description: dict[str, Any], resolution: tuple[float, float, int]) -> Calibration:
    unit = units.short_name(description.get("unit"))
    z_unit, y_unit = (units.short_name(description.get(key)) for key in ("zunit", "yunit"))
    z = units.converted(abs(float(description.get("spacing", 1))) or 1, z_unit, unit)
    return checked_spacing(z, units.converted(1 / resolution[1], y_unit, unit), 1 / resolution[0]), unit


def _geo_keys(page: tifffile.TiffPage) -> dict[int, int]:
    directory = page.tags.valueof(_GEO_KEYS, ())
    return dict(zip(directory[4::4], directory[7::4], strict=False))


def _map_affine(page: tifffile.TiffPage) -> np.ndarray | None:
    """From a pixel's (x, y, 0) to the map coordinates of its corner."""
    scale, tie, matrix = map(page.tags.valueof, (_PIXEL_SCALE, _TIE_POINTS, _TRANSFORMATION))
    affine = np.eye(4)
    if scale and tie:
        affine[:2, :2] = np.diag([scale[0], -scale[1]])
        affine[:2, 3] = tie[3:5] - affine[:2, :2] @ tie[:2]
    elif matrix:
        affine[:2] = np.reshape(matrix, (4, 4))[:2]
    else:
        return None
    if _geo_keys(page).get(_RASTER_TYPE_KEY) == _PIXEL_IS_POINT:
        affine[:2, 3] -= affine[:2, :2].sum(axis=1) / 2
    return affine


def _map_spacing(page: tifffile.TiffPage) -> Calibration:
    """The pixel size in a projected system. Degrees give none, since their length varies."""
    keys, affine = _geo_keys(page), _map_affine(page)
    unit = _LINEAR_UNITS.get(keys.get(_LINEAR_UNITS_KEY, _METRE))
    if keys.get(_MODEL_TYPE_KEY) != _PROJECTED or unit is None or affine is None:
        return None, None
    x, y = np.hypot(*affine[:2, :2])
    return checked_spacing(1, y, x), unit


def for_writing(output: Output, axes: str, is_big: bool) -> tuple[str, dict[str, Any]]:
    """The dialect that can describe this output, and tifffile's arguments for its metadata."""
    like, geometry = output.like, output.like.geometry
    metadata: dict[str, Any] = {"axes": axes.replace("1", "Q")}
    options: dict[str, Any] = {"metadata": metadata, "extratags": list(geometry.geotiff_tags)}
    if geometry.resolution:
        options.update(resolution=geometry.resolution[:2], resolutionunit=geometry.resolution[2])
    is_described = like.spacing in (None, units.print_spacing(geometry.resolution))
    wants_ome = output.suffix.startswith(".ome") or (geometry.is_ome and like.kind == "tiff")
    if geometry.geotiff_tags or (is_described and not wants_ome and axes in ("YX", "YXS")):
        return "plain", options
    dialect = _dialect(output, axes, wants_ome, is_big)
    if dialect == "ome":
        metadata["UUID"] = _FIXED_UUID
    if geometry.frame_interval and "T" in axes:
        metadata["TimeIncrement" if dialect == "ome" else "finterval"] = geometry.frame_interval
    if like.spacing and dialect == "ome":
        for axis, step in list(zip("ZYX", like.spacing, strict=True))[geometry.z_step_unknown :]:
            metadata[f"PhysicalSize{axis}"] = step
            metadata[f"PhysicalSize{axis}Unit"] = units.ome_tiff_name(like.unit) if like.unit else "pixel"
    elif like.spacing and not is_described:
        z, y, x = like.spacing
        options.update(resolution=(1 / x, 1 / y), resolutionunit=_NO_UNIT)
        metadata.update({} if geometry.z_step_unknown else {"spacing": z}, unit=like.unit or "pixel")
    return dialect, options


def _dialect(output: Output, axes: str, wants_ome: bool, is_big: bool) -> str:
    fits_ome = re.fullmatch("[TCZ]*YXS?", axes) and output.dtype.name not in ("int64", "uint64")
    fits_imagej = (
        re.fullmatch("T?Z?C?YXS?", axes)
        and output.dtype.name in _IMAGEJ_TYPES
        and ("S" not in axes or (output.is_colour and not output.has_alpha and output.dtype.name == "uint8"))
    )
    if 1 in output.shape_as(axes.replace("S", "C")):
        return "plain"  # the other two drop axes of length 1
    if fits_imagej and not wants_ome and not is_big:
        return "imagej"
    return "ome" if fits_ome else "plain"
