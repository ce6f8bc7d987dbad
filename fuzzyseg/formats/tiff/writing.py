"""Writing TIFF in the dialect that can describe an output."""

from __future__ import annotations

import math
import re
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import tifffile

from fuzzyseg.formats import units
from fuzzyseg.formats.output import Output, label_palette
from fuzzyseg.formats.raster import Source, open_binary
from fuzzyseg.formats.raw import RawArray

GDAL_NODATA = 42113
_LARGEST_CLASSIC_TIFF = 2**32 - 2**26
_STRIP_BYTES = 1 << 18
_NO_UNIT = 1
_IMAGEJ_TYPES = ("uint8", "uint16", "int16", "float32")
_FIXED_UUID = "urn:uuid:00000000-0000-4000-8000-000000000000"  # tifffile would write the time and MAC address


def read_signature(source: Source) -> str:
    with open_binary(source) as file, tifffile.TiffFile(file, _multifile=False) as tiff:
        return tiff.pages.first.software


def axes_for(output: Output) -> str:
    like = output.like
    if _is_geotiff(output):
        return output.needed("CYX" if output.content == "memberships" else "YXC")
    if like.kind == "tiff" and like.geometry.axes and not (output.is_colour or output.has_alpha):
        return output.array_axes()
    if output.is_colour or output.has_alpha:
        return output.needed("TZYXC")
    return output.needed("CTZYX" if output.content == "memberships" else "TZCYX")


def save(file: BinaryIO, array: np.ndarray, output: Output) -> None:
    import imageio.v3 as iio

    dialect, options = _arguments(output)
    if output.is_label_map:  # level 1 of Deflate shrinks one a hundredfold; noise is not worth compressing
        options.update(compression="zlib", compressionargs={"level": 1}, maxworkers=1)
    with iio.imopen(file, "w", plugin="tifffile", **dialect) as tiff:
        tiff.write(array, **options)
        if output.footprint is not None and _is_geotiff(output):  # GDAL's mask band
            mask = {"photometric": "mask", "planarconfig": None, "subfiletype": 4, "compression": "zlib"}
            tiff.write(output.footprint[0, 0], **mask)


def create(path: Path, output: Output, block: tuple[int, ...]) -> RawArray:
    shape, (dialect, options) = output.shape_as(axes_for(output)), _arguments(output)
    with path.open("xb") as file, tifffile.TiffWriter(file, **dialect) as tiff:
        place: Any = tiff.write(shape=shape, dtype=output.dtype, returnoffset=True, **options)
    return RawArray(path, place[0], shape, output.dtype)


def _is_geotiff(output: Output) -> bool:
    return output.like.geometry.is_georeferenced and output.size("T") * output.size("Z") == 1


def _arguments(output: Output) -> tuple[dict[str, Any], dict[str, Any]]:
    """tifffile's, for the file and for the image."""
    axes, geometry = axes_for(output), output.like.geometry
    options: dict[str, Any] = {
        "photometric": "rgb" if output.is_colour else "minisblack",
        "planarconfig": None,
        "rowsperstrip": max(1, _STRIP_BYTES // (output.size("X") * output.dtype.itemsize)),
        "software": output.signature,
        "extratags": [],
    }
    if geometry.is_georeferenced:
        from fuzzyseg.formats import geo

        options["extratags"] = geo.geotiff_tags(geometry)
    if output.size("C") > 1 and (_is_geotiff(output) or axes[-1] == "C"):
        options["planarconfig"] = "contig" if axes[-1] == "C" else "separate"
        extra = output.size("C") - (3 if output.is_colour else 1)
        options["extrasamples"] = ["unassalpha" if output.has_alpha else "unspecified"] * extra
        axes = axes.replace("C", "S")
    if _is_geotiff(output) and output.content == "labels" and output.dtype == np.uint8:
        colours = np.frombuffer(label_palette(), np.uint8).reshape(-1, 3).T
        options.update(photometric="palette", colormap=colours * np.uint16(257))
    if output.nodata is not None:
        options["extratags"].append((GDAL_NODATA, "s", 0, f"{output.nodata:.17g}", True))
    is_big = math.prod(output.shape) * output.dtype.itemsize > _LARGEST_CLASSIC_TIFF
    dialect, metadata = _described(output, axes, is_big)
    return {"bigtiff": is_big, "imagej": dialect == "imagej", "ome": dialect == "ome"}, options | metadata


def _described(output: Output, axes: str, is_big: bool) -> tuple[str, dict[str, Any]]:
    """The dialect that can describe this output, and tifffile's arguments for its metadata."""
    like, geometry = output.like, output.like.geometry
    metadata: dict[str, Any] = {"axes": axes.replace("1", "Q")}
    options: dict[str, Any] = {"metadata": metadata}
    if geometry.resolution:
        options.update(resolution=geometry.resolution[:2], resolutionunit=geometry.resolution[2])
    printed = (
        units.print_spacing(geometry.resolution) if like.unit == "mm" and output.size("Z") == 1 else None
    )
    is_described = like.spacing in (None, printed)
    wants_ome = output.suffix.startswith(".ome") or (geometry.is_ome and like.kind == "tiff")
    # ImageJ would take a missing z step for 1.
    wants_ome |= like.spacing is not None and geometry.z_step_unknown and "Z" in axes
    if geometry.is_georeferenced or (is_described and not wants_ome and axes in ("YX", "YXS")):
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
