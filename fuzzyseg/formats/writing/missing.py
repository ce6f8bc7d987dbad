"""Marking an input's missing pixels in a copy of it, in the input's own way where the format allows."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from fuzzyseg.errors import InputError
from fuzzyseg.formats import kinds
from fuzzyseg.formats.image import Image
from fuzzyseg.formats.intensities import full_scale
from fuzzyseg.formats.output import Output
from fuzzyseg.formats.stored import StoredImage

_KINDS_WITH_ALPHA = ("png", "tiff", "webp")


def holds(dtype: np.dtype, value: float) -> bool:
    if dtype.kind == "f":
        return not math.isfinite(value) or abs(value) <= float(np.finfo(dtype).max) * 1.0001
    return float(value).is_integer() and np.iinfo(dtype).min <= value <= np.iinfo(dtype).max


def with_marking(output: Output, like: Image | StoredImage) -> Output:
    """The output with a nodata value, an alpha channel or room for NaN."""
    if isinstance(like, Image):
        has_alpha, has_gaps = like.alpha is not None, like.valid is not None
    else:
        has_alpha, has_gaps = like.raster.coding.has_alpha, like.may_have_gaps
    kind, is_float = kinds.KIND_OF_SUFFIX[output.suffix], output.dtype.kind == "f"
    nodata = like.nodata if like.nodata is not None and holds(output.dtype, like.nodata) else None
    frames, channels, *space = output.shape
    takes_alpha = kind in _KINDS_WITH_ALPHA and (output.is_colour or channels == 1)
    if nodata is not None and kind == "tiff" and not has_alpha:
        return replace(output, fill=nodata, nodata=nodata)
    if takes_alpha and (has_alpha or (has_gaps and not is_float)):
        return replace(output, fill=nodata, shape=(frames, channels + 1, *space), has_alpha=True)
    if not has_gaps:
        return output
    if kind not in kinds.ARRAY_KINDS:
        raise InputError(f"{output.suffix} cannot mark transparent or nodata pixels; write .png or .tif")
    if nodata is not None and not is_float and like.kind == kind:  # the user's --nodata marks the copy too
        return replace(output, fill=nodata)
    return replace(output, fill=math.nan, dtype=np.result_type(output.dtype, np.float32))


def marked(
    data: np.ndarray, output: Output, valid: np.ndarray | None, alpha: np.ndarray | None
) -> np.ndarray:
    """(T, C, Z, Y, X) `data` as `with_marking` planned it."""
    if output.fill is not None:
        data = _filled(data.astype(output.dtype, copy=False), valid, output.fill)
    if not output.has_alpha:
        return data
    opacity = np.ones(data[:, 0].shape) if alpha is None else alpha / np.float32(full_scale(alpha.dtype))
    opacity = opacity * (True if valid is None else valid) * full_scale(data.dtype)
    opacity = (opacity if data.dtype.kind == "f" else opacity.round()).astype(data.dtype)
    return np.concatenate([data, opacity[:, None]], axis=1)


def _filled(data: np.ndarray, valid: np.ndarray | None, nodata: float) -> np.ndarray:
    """`nodata` where not valid, and nowhere else: a valid pixel that noise moved onto it steps aside."""
    if data.dtype.kind == "f":
        largest = float(np.finfo(data.dtype).max)
        fill = data.dtype.type(min(max(nodata, -largest), largest) if math.isfinite(nodata) else nodata)
        beside = np.nextafter(fill, data.dtype.type(0 if nodata else 1))
    else:
        fill = data.dtype.type(nodata)
        beside = fill - 1 if nodata == full_scale(data.dtype) else fill + 1
    data = np.where(data == fill, beside, data)
    return data if valid is None else np.where(valid[:, None], data, fill)
