"""What rasterio reads: georeferencing, GeoTIFF's samples and masks, VRT, ENVI and JPEG 2000."""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import RasterioError
from rasterio.windows import Window

from fuzzyseg.errors import InputError
from fuzzyseg.formats import kinds
from fuzzyseg.formats.geo.links import linked_files
from fuzzyseg.formats.geo.pixel_size import ground_size
from fuzzyseg.formats.image import Geometry, rearranged
from fuzzyseg.formats.raster import Coding, Raster, Region, Source, all_bytes, require_size

_DRIVERS = {
    "tiff": "GTiff",
    "png": "PNG",
    "jpeg": "JPEG",
    "jpeg2000": "JP2OpenJPEG",
    "vrt": "VRT",
    "envi": "ENVI",
}
_SETTINGS = {
    # A second guard behind `linked_files`: no remote file is allowed, and no request can find its proxy.
    "CPL_VSIL_CURL_ALLOWED_FILENAME": "none",
    "GDAL_HTTP_PROXY": "none://offline",
    "GDAL_HTTPS_PROXY": "none://offline",
    "GDAL_VRT_ENABLE_PYTHON": "NO",
    "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE",  # a batch would list its folder for each file
    "GDAL_CACHEMAX": 32 << 20,  # the default, a share of the machine's memory, would pass --max-memory
}
_GEOTIFF_TAGS = (33550, 33922, 34264, 34735, 34736, 34737, 50844)


@contextmanager
def _opened(source: Source, kind: str) -> Iterator[Any]:
    with ExitStack() as held:
        held.enter_context(rasterio.Env(**_SETTINGS))
        if isinstance(source, bytes) or str(source).encode(errors="ignore") != bytes(
            source
        ):  # GDAL needs UTF-8
            source = held.enter_context(rasterio.MemoryFile(all_bytes(source))).name
        try:
            yield held.enter_context(rasterio.open(source, driver=_DRIVERS[kind]))
        except (RasterioError, rasterio.RasterioIOError) as error:
            raise ValueError(str(error.__cause__ or error).replace(str(source), "it")) from error


def open_raster(source: Source) -> Raster:
    """A format that only GDAL reads."""
    if isinstance(source, Path):
        kind = str(kinds.kind_of_file(source))
        source = kinds.envi_pair(source)[0] if kind == "envi" else source
        linked_files(source)
    elif (kind := str(kinds.kind_of(source))) == "vrt":
        raise InputError("a VRT refers to other files, so it cannot be piped; give its path")
    with _opened(source, kind) as dataset:
        shape = (dataset.count,) * (dataset.count > 1) + dataset.shape
        raster = Raster(
            "gdal", np.empty(0), shape, np.dtype(np.uint8), "CYX"[-len(shape) :], coding=_colours(dataset)
        )
        raster = _placed(_with_bands(raster, _Bands(source, kind, raster.axes), dataset), dataset)
        header = dataset.tags(ns="ENVI")
        if kind == "envi" and header.get("file_compression", "0") == "0":  # GDAL reads zeros past the end
            data_bytes = int(np.prod(shape)) * np.dtype(dataset.dtypes[0]).itemsize
            require_size(source, int(header.get("header_offset", 0)) + data_bytes)
        return raster


def completed(raster: Raster, source: Source, *, samples: bool) -> Raster:
    """A TIFF, PNG or JPEG with its georeferencing and missing pixels; if `samples`, with GDAL's values too."""
    if isinstance(source, Path):
        linked_files(source)
    with _opened(source, raster.kind) as dataset:
        bands = _Bands(source, raster.kind, raster.axes)
        if samples:
            raster = _with_bands(raster, bands, dataset)
        elif raster.kind != "tiff" and not raster.coding.has_alpha:
            raster = replace(raster.recoded(nodata=dataset.nodata), footprint=_footprint(bands, dataset))
        return _placed(raster, dataset)


def _colours(dataset: Any) -> Coding:
    meanings, palette = dataset.colorinterp, None
    if meanings == (ColorInterp.palette,):
        entries = np.array(list(dataset.colormap(1).values()), np.uint8)[:, :3]
        palette = np.pad(entries, ((0, max(0, np.iinfo(dataset.dtypes[0]).max + 1 - len(entries))), (0, 0)))
    is_rgb = palette is not None or meanings[:3] == (ColorInterp.red, ColorInterp.green, ColorInterp.blue)
    alpha = meanings.index(ColorInterp.alpha) if ColorInterp.alpha in meanings[1:] else None
    return Coding("rgb" if is_rgb else None, palette, alpha)


def _with_bands(raster: Raster, bands: _Bands, dataset: Any) -> Raster:
    if "complex" in str(dataset.dtypes):
        raise InputError("its samples are complex; save it with integer or real samples")
    codings = list(zip(dataset.dtypes, dataset.nodatavals, dataset.scales, dataset.offsets, strict=True))
    dtype, nodata, *rescale = codings[0]
    if len(set(map(str, codings))) > 1:
        bands = replace(bands, unpacked=np.result_type(np.float32, *dataset.dtypes))
        dtype, nodata, rescale = bands.unpacked, None, [1, 0]
    if raster.dtype == bool:  # GDAL gives 0 and 1 as bytes
        raster = raster.recoded(white=1)
    tile = dict(zip("YX", _tile(dataset), strict=True))
    return replace(
        raster.recoded(nodata=nodata, rescale=None if rescale == [1, 0] else tuple(rescale)),
        samples=bands,
        dtype=np.dtype(dtype),
        chunks=tuple(tile.get(axis, length) for axis, length in zip(raster.axes, raster.shape, strict=True)),
        footprint=_footprint(bands, dataset),
    )


def _footprint(bands: _Bands, dataset: Any) -> Raster | None:
    flags = dataset.mask_flag_enums[0]
    if MaskFlags.per_dataset not in flags or MaskFlags.alpha in flags:
        return None
    mask = replace(bands, axes="YX", is_mask=True)
    return Raster(bands.kind, mask, dataset.shape, np.dtype(np.uint8), "YX", _tile(dataset))


def _tile(dataset: Any) -> tuple[int, ...]:
    return tuple(np.minimum(dataset.block_shapes[0], dataset.shape).tolist())


@dataclass(frozen=True)
class _Bands:
    source: Source
    kind: str
    axes: str
    unpacked: np.dtype | None = None  # for bands that differ in type, nodata or scale: real values, and NaN
    is_mask: bool = False

    def __getitem__(self, region: Region) -> np.ndarray:
        parts = dict(zip(self.axes, region, strict=True))
        window = Window.from_slices(parts["Y"], parts["X"])
        with _opened(self.source, self.kind) as dataset:
            numbers = dataset.indexes[parts.get("C", slice(None))]
            if self.is_mask:
                block = dataset.read_masks([1], window=window)
            elif self.unpacked is None:
                block = dataset.read(numbers, window=window)
            else:
                block = np.stack([self._real_values(dataset, number, window) for number in numbers])
        return rearranged(block, "CYX", self.axes)

    def _real_values(self, dataset: Any, number: int, window: Window) -> np.ndarray:
        values = dataset.read(number, window=window, masked=True).astype(self.unpacked).filled(np.nan)
        return values * dataset.scales[number - 1] + dataset.offsets[number - 1]


def _placed(raster: Raster, dataset: Any) -> Raster:
    points, points_crs = dataset.gcps
    control = {"gcps": points, "crs": points_crs} if points else {}
    control |= {"rpcs": dataset.rpcs} if dataset.rpcs else {}
    affine, spacing, unit, area_scale = None, None, None, None
    if not dataset.transform.is_identity or dataset.crs:
        affine = np.eye(4)
        affine[:2, [0, 1, 3]] = np.reshape(dataset.transform, (3, 3))[:2]
        if dataset.crs and not dataset.transform.is_identity:
            spacing, unit, area_scale = ground_size(dataset.crs, dataset.transform, dataset.shape)
    elif not control:
        return raster
    geometry = replace(
        raster.geometry,
        map_affine=affine,
        crs=dataset.crs.to_wkt() if dataset.crs else None,
        map_control=control,
        area_scale=area_scale,
        z_step_unknown=True,
    )
    return replace(raster, spacing=spacing, unit=unit, geometry=geometry)


def geotiff_tags(geometry: Geometry) -> list[tuple[Any, ...]]:
    """GDAL's tags for this georeferencing, taken from a file of one pixel.

    The file itself is laid out by tifffile, so that several processes can write its blocks.
    """
    import tifffile

    profile = {"crs": geometry.crs, **geometry.map_control}
    if geometry.map_affine is not None:
        profile["transform"] = rasterio.Affine(*geometry.map_affine[:2, [0, 1, 3]].ravel())
    file = io.BytesIO()
    rasterio.open(file, "w", "GTiff", 1, 1, 1, dtype="uint8", **profile).close()
    file.seek(0)
    with tifffile.TiffFile(file) as tiff:
        return [tag.astuple() for tag in tiff.pages.first.tags if tag.code in _GEOTIFF_TAGS]
