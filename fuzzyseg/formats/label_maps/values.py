"""What the stored values of a label map or mask stand for, decided from one look at the whole file."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fuzzyseg.errors import InputError
from fuzzyseg.formats.intensities import alpha_of, equals_nodata, full_scale, is_grey, without_alpha
from fuzzyseg.formats.label_maps.tones import Tones
from fuzzyseg.formats.raster import Raster
from fuzzyseg.formats.stored import Block, Meaning, scan

_MOST_COLOURS, _MOST_FRACTIONS = 4096, 256
_WHOLE_NUMBER_TOLERANCE = 0.05  # NIfTI's scaled integers give 1.996 for 2
_ROUNDING_ERROR = 1e-3  # of the largest value, up to _LARGE_LABEL
_LARGE_LABEL = 32
_LEAST_BLENDED_RANGE = 64  # smaller whole numbers are labels, however they lie
_LEAST_LOSSY_RANGE = 16  # JPEG's own errors are about this large
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def stored_values(raster: Raster, block: np.ndarray) -> Block:
    """Stored values, not displayed ones (a palette or min-is-white is only a way to show labels)."""
    coding, values = raster.coding, without_alpha(raster, block)
    if values.dtype == bool:
        values = values.astype(np.uint8)
    if coding.palette is not None and _is_reordered(coding.palette[:, :3]):
        values = coding.palette[:, :3].max(axis=1)[values]
    valid: Any = ~equals_nodata(values, coding.nodata).all(axis=1) if coding.nodata else None
    if coding.rescale is not None:
        values = values * np.float32(coding.rescale[0]) + np.float32(coding.rescale[1])
    if values.dtype.kind == "f":
        finite = np.isfinite(values).all(axis=1)
        valid = finite if valid is None else valid & finite
        values = np.where(valid[:, None], values, 0)
    return values, valid


def _is_reordered(palette: np.ndarray) -> bool:
    """Whether a palette is one that an optimiser makes of a grey or two-tone picture, with black not first."""
    return bool(palette[0].any() and (_shows_greys(palette) or not palette[1:].any()))


def _shows_greys(palette: np.ndarray) -> bool:
    """The whole grey scale backwards does not count: that is ImageJ's inverted table over ordinary labels."""
    return is_grey(palette) and not np.array_equal(palette[:, 0], np.arange(256)[::-1])


def _shade(raster: Raster, block: np.ndarray) -> np.ndarray:
    """The (T, Z, Y, X) brightness of the map laid on black."""
    values, valid = stored_values(raster, block)
    palette, alpha = raster.coding.palette, alpha_of(raster, block)
    if palette is not None and _shows_greys(palette) and not _is_reordered(palette[:, :3]):
        values = palette[:, 0][values]
    shade = np.einsum("tczyx,c->tzyx", values, _LUMA) if values.shape[1] == 3 else values.max(axis=1)
    if alpha is not None:
        shade = shade * (alpha / np.float32(full_scale(alpha.dtype)))
    return shade if valid is None else shade * valid


def _blocks(raster: Raster) -> Iterator[np.ndarray]:
    return (raster.read(times, region) for times, region in scan(raster))


@dataclass(frozen=True)
class _Codes:
    """One number for each pixel: its value or its packed colour, or for a drawing whether it is over `cut`."""

    shade: Callable[[Raster, np.ndarray], Any] = _shade
    cut: float | None = None
    precision: float = 0  # of floats; a power of two, so that whole numbers stay whole

    def __call__(self, raster: Raster, block: np.ndarray) -> Block:
        values, valid = stored_values(raster, block)
        if self.cut is not None:
            return (self.shade(raster, block) > self.cut).view(np.uint8)[:, None], valid
        if self.precision:
            values = (values / np.float64(self.precision)).round() * self.precision
        if _are_colours(values.shape[1], values.dtype):
            wide = values.astype(np.int64)
            values = wide[:, :1] << 32 | wide[:, 1:2] << 16 | wide[:, 2:]
        if raster.coding.alpha is not None:
            values = np.where(block[:, raster.coding.alpha, None] == 0, 0, values)
        return values, valid


def _are_colours(channels: int, dtype: np.dtype) -> bool:
    return channels == 3 and dtype.kind == "u" and dtype.itemsize <= 2


def _examine(raster: Raster) -> tuple[_Codes, Tones, bool]:
    """How to read the map, its tones, and whether they are blends of more than two."""
    codes, tones = _Codes(), Tones.of(lambda: (_shade(raster, block) for block in _blocks(raster)))
    first = raster.read(slice(0, 1), (slice(0, 1),) * 3)
    if tones.low == tones.high == 0 and alpha_of(raster, first) is not None:
        opacity = Tones.of(lambda: (np.asarray(alpha_of(raster, block)) for block in _blocks(raster)))
        if opacity.low == 0:  # a layer painted in black: only its transparency says anything
            codes, tones = _Codes(alpha_of, cut=0), opacity
    span, is_lossy = tones.high - tones.low, raster.coding.lossy
    is_real = raster.dtype.kind == "f" or raster.coding.rescale is not None
    if is_real and (largest := max(-tones.low, tones.high)):
        error = _ROUNDING_ERROR * min(largest, _LARGE_LABEL)
        codes = replace(codes, precision=2.0 ** math.floor(math.log2(error)))
    if is_lossy and span < _LEAST_LOSSY_RANGE:
        if span and tones.high < 128:
            raise InputError(
                f"its values reach only {tones.high:.0f}, and lossy compression has changed them by about as "
                "much; save it as PNG or TIFF"
            )
        return replace(codes, cut=_LEAST_LOSSY_RANGE if span else 0), tones, False
    are_numbers = first.shape[1] == 1 and span < _LEAST_BLENDED_RANGE
    if are_numbers and is_real and tones.has_others:
        are_numbers = all(abs(shade - shade.round()).max() <= codes.precision / 2 for shade in tones.blocks())
    if not is_lossy and (are_numbers or not tones.has_others or not tones.are_blended()):
        return codes, tones, False
    if tones.are_two():
        return replace(codes, cut=tones.low + span / 2), tones, False
    if is_lossy:
        raise InputError("lossy compression has changed its labels; save it as PNG or TIFF")
    return codes, tones, True


@dataclass(frozen=True)
class _Inside:
    codes: _Codes

    def __call__(self, raster: Raster, block: np.ndarray) -> Block:
        values, valid = self.codes(raster, block)
        inside = np.logical_or.reduce(values != 0, axis=1, keepdims=True)
        for also in (valid, alpha_of(raster, block)):
            if also is not None:
                inside &= also[:, None] != 0
        return inside, None


def mask_meaning(raster: Raster) -> Meaning:
    codes, tones, is_picture = _examine(raster)
    inside = _Inside(codes)
    # A picture that was cut out on black, such as a stripped brain, is a mask too.
    if is_picture and tones.have_haze():
        raise InputError(
            "it fades into its ground, so its outline is unknown; threshold it, and save it as PNG or TIFF"
        )
    has_black = 8 * tones.low <= tones.high
    if codes.cut is None:
        has_black = not all(np.all(inside(raster, block)[0]) for block in _blocks(raster))
    if not has_black and tones.high - tones.low > (
        _LEAST_LOSSY_RANGE if raster.coding.lossy else codes.precision
    ):
        raise InputError(
            "it has several values or colours, no 0 and no black, so its outside is unknown; save it in black "
            "and white (with segment --binary; in matplotlib, with cmap='gray')"
        )
    return inside


@dataclass(frozen=True)
class _Labels:
    """Gives each pixel the label of its code."""

    codes: _Codes
    known: np.ndarray
    labels: np.ndarray

    def __call__(self, raster: Raster, block: np.ndarray) -> Block:
        values, valid = self.codes(raster, block)
        return self.labels.take(self.known.searchsorted(values), mode="clip"), valid


def label_meaning(raster: Raster) -> Meaning:
    channels = raster.sizes[1] - (raster.coding.alpha is not None)
    if channels > 1 and not _are_colours(channels, raster.dtype):
        raise InputError(
            f"{channels} channels of {raster.dtype} are not a label map; save one channel of whole numbers"
        )
    codes, _, is_picture = _examine(raster)
    if is_picture:
        raise InputError(
            "it blends more than two tones, or two over a wide edge, so its labels are unknown; save one "
            "value for each class, without smoothing or JPEG"
        )
    if codes.cut is not None or (
        channels == 1 and raster.dtype.kind != "f" and raster.coding.rescale is None
    ):
        return codes
    known = _distinct(raster, codes, are_colours=channels == 3)
    labels = np.arange(len(known)) + (known[0] > 0)
    if channels == 1 and _are_whole(known):
        labels = known.round()
    elif channels == 3 and np.array_equal(known, (known & 0xFFFF) * (1 << 32 | 1 << 16 | 1)):
        labels = known & 0xFFFF  # grey saved as RGB
    dtype = np.result_type(*(np.min_scalar_type(int(label)) for label in labels[[0, -1]]))
    return _Labels(codes, known, labels.astype(dtype))


def _are_whole(codes: np.ndarray) -> bool:
    whole = codes.round()
    return bool(abs(codes - whole).max() < _WHOLE_NUMBER_TOLERANCE and np.diff(whole).all())


def _distinct(raster: Raster, codes: _Codes, are_colours: bool) -> np.ndarray:
    known = None
    most, kind = (_MOST_COLOURS, "colours") if are_colours else (_MOST_FRACTIONS, "fractional values")
    for block in _blocks(raster):
        values = codes(raster, block)[0].ravel()
        changes = np.append(values[:1], values[1:][values[1:] != values[:-1]])
        known = np.unique(changes) if known is None else np.union1d(known, changes)
        if len(known) > most and (are_colours or not _are_whole(known)):
            raise InputError(
                f"it has over {most} different {kind}, so it is not a label map; save one channel of whole numbers"
            )
    assert known is not None
    return known
