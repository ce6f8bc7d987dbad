"""Opening an image of any format, whole or for reading in chunks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from fuzzyseg.errors import InputError
from fuzzyseg.formats import kinds
from fuzzyseg.formats.alignment import Like, lined_up
from fuzzyseg.formats.faults import reading
from fuzzyseg.formats.image import Image
from fuzzyseg.formats.intensities import Intensities, alpha_of, is_grey
from fuzzyseg.formats.raster import Raster, Source, open_binary
from fuzzyseg.formats.stored import EVERYWHERE, StoredImage, label_suffix, scan

Admit = Callable[[tuple[int, ...], np.dtype], object]


def read_image(
    source: Source,
    *,
    axes: str | None = None,
    channels: Sequence[int] = (),
    nodata: float | None = None,
    admit: Admit | None = None,
    like: Like | None = None,
    keep_rgb: bool = False,
) -> Image:
    """Read a file, a DICOM series or Zarr folder, or a file's bytes.

    `axes` names the stored array's axes, `channels` count from 1, and `nodata` is a value to mask.
    `admit(shape, dtype)` is called before any pixel is decoded, and may raise to refuse the image.
    With `like`, the image is lined up with that one, as a mask is. Grey saved as RGB becomes one channel,
    unless `keep_rgb`.
    """
    with reading():
        raster = open_raster(source, axes)
        stored = _as_image(
            raster if like is None else replace(lined_up(raster, like), doubt=None), channels, nodata
        )
    if admit is not None:
        admit(stored.shape, stored.dtype)
    with reading():
        raster = stored.raster.loaded()
        image = _collapse_grey(replace(stored, raster=raster), nodata, keep_rgb).whole()
        if raster.coding.alpha is not None or raster.coding.palette is not None:
            alpha = alpha_of(raster, raster.read(slice(None), EVERYWHERE))
            image.geometry = replace(image.geometry, alpha=alpha)
        return image


def open_image(
    path: Path,
    *,
    axes: str | None = None,
    channels: Sequence[int] = (),
    nodata: float | None = None,
    keep_rgb: bool = False,
) -> StoredImage:
    """Open an image for reading in chunks, with the options and results of `read_image`."""
    with reading():
        return _collapse_grey(_as_image(chunked(open_raster(path, axes)), channels, nodata), nodata, keep_rgb)


def default_label_suffix(path: Source) -> str:
    """The suffix of this input's label map when no output is named, from its header."""
    with reading():
        return label_suffix(open_raster(path))


def default_copy_suffix(path: Source) -> str:
    """The suffix of a lossless format that holds a changed copy of this input, from its header."""
    with reading():
        raster = open_raster(path)
        suffix = label_suffix(raster)
    if raster.kind == "npy" or (raster.kind == "nifti" and raster.chunks):
        return ".npy" if raster.kind == "npy" else ".nii"
    return ".tif" if suffix == ".png" and raster.dtype.kind not in "ub" else suffix


def open_raster(source: Source, axes: str | None = None) -> Raster:
    if not isinstance(source, bytes):
        source = Path(source).absolute()  # workers may run in another folder
        if source.is_fifo():
            source = source.read_bytes()
    raster: Raster = kinds.module_for(_kind_of(source)).open_raster(source)
    if raster.dtype.kind not in "biuf":
        raise InputError(f"its samples are {raster.dtype}; save it with integer or real samples")
    if min(raster.shape) < 1:
        raise InputError(f"it has no pixels (its shape is {raster.shape}); export it again")
    return raster.with_axes(axes) if axes else raster


def chunked(raster: Raster) -> Raster:
    if raster.chunks is None:
        raise InputError(
            "this format cannot be read in chunks; convert it to TIFF, Zarr, .npy or uncompressed NIfTI"
        )
    return raster


def _kind_of(source: Source) -> str:
    if isinstance(source, Path) and source.is_dir():
        return "zarr" if kinds.is_zarr(source) else "dicom"
    with open_binary(source) as file:
        head = file.read(kinds.HEAD_LENGTH)
    kind = kinds.kind_of(head)
    if kind is None:
        raise kinds.unknown_content(head)
    return kind


def _as_image(raster: Raster, channels: Sequence[int], nodata: float | None) -> StoredImage:
    if raster.doubt:
        raise InputError(raster.doubt)
    meaning = Intensities(tuple(channel - 1 for channel in channels), nodata)
    fill = raster.coding.nodata if raster.coding.palette is None and not raster.coding.inverted else None
    geometry = replace(raster.geometry, nodata=nodata if fill is None else fill)
    stored = StoredImage.of(raster, meaning, geometry=geometry)
    stored.is_colour = (
        raster.coding.colour is not None and stored.shape[1] == 3 and meaning.channels in ((), (0, 1, 2))
    )
    return stored


def _collapse_grey(stored: StoredImage, nodata: float | None, keep_rgb: bool) -> StoredImage:
    """Grey saved as RGB becomes one channel. The search ends at the first block with colour in it."""
    if keep_rgb or not stored.is_colour:
        return stored
    if stored.raster.coding.palette is None or not is_grey(stored.raster.coding.palette):
        for times, region in scan(stored.raster):
            pixels, valid = stored.read_frames(times, region)
            if not is_grey(pixels if valid is None else np.where(valid[:, None], pixels, 0)):
                return stored
    return StoredImage.of(stored.raster, Intensities((0,), nodata), geometry=stored.geometry)
