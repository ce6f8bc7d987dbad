"""Opening an image of any format, whole or for reading in chunks."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

import numpy as np

from fuzzyseg.errors import InputError
from fuzzyseg.formats import kinds, units
from fuzzyseg.formats.alignment import Like, lined_up
from fuzzyseg.formats.faults import reading
from fuzzyseg.formats.image import Image, describe_shape
from fuzzyseg.formats.intensities import Intensities, alpha_of, is_grey
from fuzzyseg.formats.raster import Raster, Source, open_binary
from fuzzyseg.formats.reading.spacing import PixelSize, with_spacing
from fuzzyseg.formats.reading.stack import is_stack, open_stack, slice_files
from fuzzyseg.formats.stored import EVERYWHERE, StoredImage, label_suffix, scan

Admit = Callable[[tuple[int, ...], np.dtype], object]
Named = list[tuple[str, StoredImage]]

_ALWAYS_PLAUSIBLE = 1_000_000_000
_MOST_SAMPLES_A_BYTE = 100_000  # a blank image in large Zstandard tiles reaches about 20,000


def read_image(
    source: Source,
    *,
    axes: str | None = None,
    channels: Sequence[int] = (),
    nodata: float | None = None,
    spacing: PixelSize | None = None,
    joined: Sequence[Path] = (),
    admit: Admit | None = None,
    like: Like | None = None,
    keep_rgb: bool = False,
) -> Image:
    """Read a file, a file's bytes, a DICOM series or Zarr folder, or a folder or glob of numbered slices.

    `axes` names the stored array's axes, `channels` count from 1, `nodata` is a value to mask, and `spacing`
    replaces the file's. The channels of the `joined` files follow its own.
    `admit(shape, dtype)` is called before any pixel is decoded, and may raise to refuse the image.
    With `like`, the image is lined up with that one, as a mask is. Grey saved as RGB becomes one channel,
    unless `keep_rgb`.
    """
    with reading():
        raster = open_raster(source, axes)
        raster = raster if like is None else replace(lined_up(raster, like), doubt=None)
        own = _as_image(raster, channels, nodata)
    others = _open_joined(joined, own, nodata, spacing is None)
    if admit is not None:
        header = _joined(own, others, lambda other: other)
        admit(header.shape, header.dtype)

    def load(stored: StoredImage, keep_rgb: bool = False) -> StoredImage:
        return _collapse_grey(replace(stored, raster=stored.raster.loaded()), nodata, keep_rgb)

    with reading():
        own = load(own, keep_rgb and not joined)
        image = _joined(own, others, load).whole()
        if own.raster.coding.has_alpha:
            image.alpha = alpha_of(own.raster, own.raster.read(slice(None), EVERYWHERE))
        return with_spacing(image, spacing)


def open_image(
    path: Path,
    *,
    axes: str | None = None,
    channels: Sequence[int] = (),
    nodata: float | None = None,
    spacing: PixelSize | None = None,
    joined: Sequence[Path] = (),
    keep_rgb: bool = False,
) -> StoredImage:
    """Open an image for reading in chunks, with the options and results of `read_image`."""

    def prepare(stored: StoredImage, keep_rgb: bool = False) -> StoredImage:
        chunked(stored.raster)
        return _collapse_grey(stored, nodata, keep_rgb)

    with reading():
        own = prepare(_as_image(open_raster(path, axes), channels, nodata), keep_rgb and not joined)
    return with_spacing(_joined(own, _open_joined(joined, own, nodata, spacing is None), prepare), spacing)


def files_of(path: Path) -> Iterator[Path]:
    """Every file that reading this input may touch."""
    if is_stack(path):
        yield from slice_files(path)
    elif path.is_dir():
        yield from filter(Path.is_file, path.rglob("*"))
    elif path.is_file() and (kind := kinds.kind_of_file(path)) in ("vrt", "envi"):
        yield from kinds.module_for(kind).linked_files(path.absolute())
    else:
        yield from (path, *kinds.side_cars(path))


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
    slices = slice_files(source) if isinstance(source, Path) and is_stack(source) else None
    raster = open_stack(slices, _open_single) if slices else _open_single(source)
    if raster.chunks is not None:
        _require_plausible_size(source, raster)
    return raster.with_axes(axes) if axes else raster


def _open_single(source: Source) -> Raster:
    raster: Raster = kinds.module_for(_kind_of(source)).open_raster(source)
    if raster.kind in ("png", "jpeg") and not (raster.flips or raster.turned) and kinds.side_cars(source):
        from fuzzyseg.formats import geo

        raster = geo.completed(raster, source, samples=False)
    if raster.dtype.kind not in "biuf":
        raise InputError(f"its samples are {raster.dtype}; save it with integer or real samples")
    if min(raster.shape) < 1:
        raise InputError(f"it has no pixels (its shape is {raster.shape}); export it again")
    return raster


def _require_plausible_size(source: Source, raster: Raster) -> None:
    """What can be read in chunks is not stopped by memory, so a false header could keep a run busy for days."""
    samples = math.prod(raster.shape)
    sizes = [len(source)] if isinstance(source, bytes) else (file.stat().st_size for file in files_of(source))
    if samples > _ALWAYS_PLAUSIBLE and all(n * _MOST_SAMPLES_A_BYTE < samples for n in accumulate(sizes)):
        raise InputError(
            f"it declares {describe_shape(raster.sizes)} but holds almost no data; over {_ALWAYS_PLAUSIBLE:,} "
            f"samples need a stored byte for each {_MOST_SAMPLES_A_BYTE:,}; copy or export it again"
        )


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
    kind = kinds.kind_of(head) if isinstance(source, bytes) else kinds.kind_of_file(source)
    if kind is None:
        raise kinds.unknown_content(head)
    return kind


def _as_image(raster: Raster, channels: Sequence[int], nodata: float | None) -> StoredImage:
    if raster.doubt:
        raise InputError(raster.doubt)
    if raster.coding.alpha == raster.sizes[1] - 1 and raster.sizes[1] in channels:  # asked for, so it is data
        raster = raster.recoded(alpha=None, premultiplied=False)
    meaning = Intensities(tuple(channel - 1 for channel in channels), nodata)
    fill = raster.coding.nodata if raster.coding.palette is None and not raster.coding.inverted else None
    stored = StoredImage.of(raster, meaning, nodata=nodata if fill is None else fill)
    stored.is_colour = (
        raster.coding.colour is not None and stored.shape[1] == 3 and meaning.channels in ((), (0, 1, 2))
    )
    return stored


def _open_joined(paths: Sequence[Path], own: StoredImage, nodata: float | None, check_spacing: bool) -> Named:
    others = []
    for path in paths:
        with reading(path):
            other = _as_image(lined_up(open_raster(path), own), (), nodata)
            if check_spacing and (other.geometry.affine is None or own.geometry.affine is None):
                _require_same_spacing(other, own)
        others.append((str(path), other))
    return others


def _require_same_spacing(other: StoredImage, own: StoredImage) -> None:
    if own.spacing and other.spacing and own.unit and other.unit:
        steps = [units.converted(step, other.unit, own.unit) for step in other.spacing[1:]]
        if not np.allclose(steps, own.spacing[1:], rtol=0.01, atol=0):
            raise InputError(
                f"its pixels are {steps[0]:g} x {steps[1]:g} {own.unit} but the image's are "
                f"{own.spacing[1]:g} x {own.spacing[2]:g}; give a file on the same pixel grid"
            )


def _joined(own: StoredImage, others: Named, prepare: Callable[[StoredImage], StoredImage]) -> StoredImage:
    for name, other in others:
        with reading(name):
            own = own.with_channels_of(prepare(other), name)
    return own


def _collapse_grey(stored: StoredImage, nodata: float | None, keep_rgb: bool) -> StoredImage:
    """Grey saved as RGB becomes one channel. The search ends at the first block with colour in it."""
    if keep_rgb or not stored.is_colour:
        return stored
    if stored.raster.coding.palette is None or not is_grey(stored.raster.coding.palette):
        for times, region in scan(stored.raster):
            pixels, valid = stored.read_frames(times, region)
            if not is_grey(pixels if valid is None else np.where(valid[:, None], pixels, 0)):
                return stored
    return StoredImage.of(stored.raster, Intensities((0,), nodata), nodata=stored.nodata)
