"""Label maps, masks and memberships, as this and other tools save them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from fuzzyseg.errors import InputError
from fuzzyseg.formats.alignment import Like, lined_up
from fuzzyseg.formats.faults import reading
from fuzzyseg.formats.image import Image
from fuzzyseg.formats.intensities import alpha_of, equals_nodata, is_grey, without_alpha
from fuzzyseg.formats.raster import Raster, Source
from fuzzyseg.formats.reading import Admit, chunked, open_raster
from fuzzyseg.formats.stored import EVERYWHERE, Block, StoredImage, scan

_MOST_CODES = 4096
_WHOLE_NUMBER_TOLERANCE = 0.05  # NIfTI's scaled integers give 1.996 for 2


def read_labels(source: Source, *, like: Like | None = None, admit: Admit | None = None) -> Image:
    """A label map with one channel of integers. `valid` leaves out NaN and declared nodata other than 0."""
    with reading():
        raster = _open(source, like)
    if admit is not None:
        admit(raster.sizes, raster.dtype)
    with reading():
        labels = _as_labels(raster.loaded()).whole()
    if like is not None and labels.shape[0] != like.shape[0]:
        labels.pixels = labels.pixels.repeat(like.shape[0], axis=0)
        labels.valid = None if labels.valid is None else labels.valid.repeat(like.shape[0], axis=0)
    return labels


def open_labels(path: Path, *, like: Like | None = None) -> StoredImage:
    """`read_labels` in chunks. A map with one frame keeps one frame, whatever `like` has."""
    with reading():
        return _as_labels(chunked(_open(path, like)))


def read_mask(source: Source, like: Like, per_slice: bool = False) -> np.ndarray:
    """Where a mask is not zero, black, transparent or nodata: (T or 1, Z, Y, X); `per_slice`, Z may be 1."""
    with reading():
        return _as_mask(_open(source, like, per_slice).loaded()).whole().pixels[:, 0]


def open_mask(path: Path, like: Like, per_slice: bool = False) -> StoredImage:
    """`read_mask` in chunks: one channel of booleans."""
    with reading():
        return _as_mask(chunked(_open(path, like, per_slice)))


def read_memberships(source: Source, like: Like) -> np.ndarray:
    """Memberships as (T, classes, Z, Y, X) float32."""
    with reading():
        raster = lined_up(open_raster(source), like, classes=True)
        if raster.dtype.kind != "f" and raster.coding.rescale is None:
            raise InputError(f"memberships must be floating-point, not {raster.dtype}; check the file")
        return StoredImage.of(raster, _memberships).whole().pixels


def _open(source: Source, like: Like | None, per_slice: bool = False) -> Raster:
    # A footprint, like nodata 0, marks the unsegmented pixels, and 0 is an ordinary label.
    raster = replace(open_raster(source), footprint=None)
    return raster if like is None else lined_up(raster, like, per_slice=per_slice)


def _values(raster: Raster, block: np.ndarray) -> Block:
    """Stored values, not displayed ones (a palette or min-is-white is only a way to show labels)."""
    values = without_alpha(raster, block)
    if raster.coding.lossy:
        values = values.max(axis=1, keepdims=True) > 127
    if values.dtype == bool:
        values = values.astype(np.uint8)
    if raster.coding.palette is not None and _is_reordered(raster.coding.palette[:, :3]):
        values = raster.coding.palette[:, :3].max(axis=1)[values]
    valid: Any = None
    if raster.coding.nodata:
        valid = ~equals_nodata(values, raster.coding.nodata).all(axis=1)
    if raster.coding.rescale is not None:
        values = values * np.float32(raster.coding.rescale[0]) + np.float32(raster.coding.rescale[1])
    if values.dtype.kind == "f":
        finite = np.isfinite(values).all(axis=1)
        valid = finite if valid is None else valid & finite
        values = np.where(valid[:, None], values, 0)
    return values, valid


def _is_reordered(palette: np.ndarray) -> bool:
    """Whether a palette is one that an optimiser makes of a grey or two-tone picture, with black not first.

    The whole grey scale backwards is not: that is ImageJ's inverted look-up table over ordinary labels.
    """
    if np.array_equal(palette[:, 0], np.arange(256)[::-1]):
        return False
    return bool(palette[0].any() and (is_grey(palette) or not palette[1:].any()))


def _memberships(raster: Raster, block: np.ndarray) -> Block:
    return _values(raster.recoded(alpha=None), block)[0].astype(np.float32, copy=False), None


def _inside(raster: Raster, block: np.ndarray) -> Block:
    values, valid = _values(raster, block)
    inside = np.logical_or.reduce(values != 0, axis=1, keepdims=True)
    for also in (valid, alpha_of(raster, block)):
        if also is not None:
            inside &= also[:, None] != 0
    return inside, None


def _painted(raster: Raster, block: np.ndarray) -> Block:
    return np.expand_dims(alpha_of(raster, block) != 0, 1), None


def _painted_labels(raster: Raster, block: np.ndarray) -> Block:
    return _painted(raster, block)[0].view(np.uint8), None


def _anywhere(raster: Raster, test: Callable[[np.ndarray], Any]) -> bool:
    return any(np.any(test(raster.read(times, region))) for times, region in scan(raster))


def _is_black_on_clear(raster: Raster) -> bool:
    """Whether it is a layer painted in black, so that only its transparency says anything."""
    has_alpha = raster.coding.alpha is not None or (
        raster.coding.palette is not None and raster.coding.palette.shape[1] == 4
    )
    return (
        has_alpha
        and not _anywhere(raster, lambda block: _inside(raster, block)[0])
        and _anywhere(raster, lambda block: alpha_of(raster, block) == 0)
    )


def _as_mask(raster: Raster) -> StoredImage:
    if _is_black_on_clear(raster):
        return StoredImage.of(raster, _painted)
    if raster.coding.colour == "rgb" and raster.sizes[1] >= 3:
        first = raster.read(slice(0, 1), (slice(0, 1),) * 3)
        if (
            not _anywhere(raster, lambda block: ~_inside(raster, block)[0])
            and _anywhere(raster, lambda block: block != first)
            and _anywhere(raster, lambda block: not is_grey(block))
        ):
            raise InputError(
                "it has several colours and no black, so its outside is unknown; "
                "save it in black and white (in matplotlib, with cmap='gray')"
            )
    return StoredImage.of(raster, _inside)


def _codes(raster: Raster, block: np.ndarray) -> Block:
    """One number for each pixel: its value, or its packed colour. Transparent pixels count as black."""
    values, valid = _values(raster, block)
    if values.shape[1] > 1:
        wide = values.astype(np.int64)
        values = wide[:, :1] << 32 | wide[:, 1:2] << 16 | wide[:, 2:]
    if raster.coding.alpha is not None:
        values = np.where(block[:, raster.coding.alpha, None] == 0, 0, values)
    return values, valid


@dataclass(frozen=True)
class _Labels:
    """Gives each pixel the label of its code; without a table, the codes are the labels."""

    codes: np.ndarray | None = None
    labels: np.ndarray | None = None

    def __call__(self, raster: Raster, block: np.ndarray) -> Block:
        values, valid = _codes(raster, block)
        if self.codes is not None and self.labels is not None:
            values = self.labels.take(self.codes.searchsorted(values), mode="clip")
        return values, valid


@dataclass(frozen=True)
class _RoundedLabels:
    dtype: np.dtype

    def __call__(self, raster: Raster, block: np.ndarray) -> Block:
        values, valid = _codes(raster, block)
        return values.round().astype(self.dtype), valid


def _as_labels(raster: Raster) -> StoredImage:
    channels = raster.sizes[1] - (raster.coding.alpha is not None)
    if channels > 1 and (channels != 3 or raster.dtype.kind != "u" or raster.dtype.itemsize > 2):
        raise InputError(
            f"{channels} channels of {raster.dtype} are not a label map; save one channel of whole numbers"
        )
    if _is_black_on_clear(raster):
        return StoredImage.of(raster, _painted_labels)
    if raster.coding.lossy:
        _require_two_tones(raster)
    if raster.coding.lossy or (channels == 1 and raster.dtype.kind != "f" and raster.coding.rescale is None):
        return StoredImage.of(raster, _Labels())
    codes = _distinct_codes(raster, are_colours=channels == 3)
    if channels == 3:
        grey = codes & 0xFFFF
        if np.array_equal(codes, grey << 32 | grey << 16 | grey):
            return StoredImage.of(raster, _Labels(codes, grey.astype(raster.dtype.newbyteorder("="))))
    elif _are_whole(codes):
        dtype = np.result_type(*(np.min_scalar_type(round(float(code))) for code in codes[[0, -1]]))
        return StoredImage.of(raster, _RoundedLabels(dtype))
    ranks = np.arange(len(codes)) + (codes[0] > 0)
    return StoredImage.of(raster, _Labels(codes, ranks.astype(np.min_scalar_type(ranks[-1]))))


def _are_whole(codes: np.ndarray) -> bool:
    whole = codes.round()
    return bool(abs(codes - whole).max() < _WHOLE_NUMBER_TOLERANCE and np.diff(whole).all())


def _distinct_codes(raster: Raster, are_colours: bool) -> np.ndarray:
    codes = None
    for times, region in scan(raster):
        values = _codes(raster, raster.read(times, region))[0].ravel()
        changes = np.append(values[:1], values[1:][values[1:] != values[:-1]])
        codes = np.unique(changes) if codes is None else np.union1d(codes, changes)
        if len(codes) > _MOST_CODES and (are_colours or not _are_whole(codes)):
            raise InputError(
                f"it has over {_MOST_CODES} different {'colours' if are_colours else 'fractional values'}, "
                "so it is not a label map; save one channel of whole numbers"
            )
    assert codes is not None
    return codes


def _require_two_tones(raster: Raster) -> None:
    """A black and white mask survives JPEG; other label maps do not."""
    block = without_alpha(raster, raster.read(slice(None), EVERYWHERE))
    is_grey_level = (block > 48) & (block < 207)
    is_tinted = np.ptp(block, axis=1) > 48
    if is_grey_level.mean() > 0.02 or is_tinted.mean() > 0.02:
        raise InputError("lossy compression has changed its labels; save the label map as PNG or TIFF")
