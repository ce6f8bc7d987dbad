"""The nominal range of an image's samples: the values of salt and pepper, clipping limits and PSNR peak."""

from __future__ import annotations

import numpy as np

from fuzzyseg.errors import InputError

Range = tuple[float, float]

_USUAL_PEAKS = (255, 1023, 4095, 16383, 65535)


def range_holding(dtype: np.dtype, lowest: float, highest: float) -> Range:
    """The smallest usual range that holds samples of this type between `lowest` and `highest`."""
    if dtype == np.uint8:
        return 0.0, 255.0
    peaks = _USUAL_PEAKS if dtype.kind in "iu" else (1, *_USUAL_PEAKS)
    for peak in peaks:
        if lowest >= 0 and highest <= peak:
            return 0.0, float(peak)
    return float(lowest), float(highest)


def check_same_scale(dtype: np.dtype, extremes: Range, others: Range, whose: str) -> None:
    """Refuse floats on 0..1 beside floats in grey levels, which their sample type does not tell apart."""
    narrow, wide = sorted([extremes, others], key=lambda limits: limits[1])
    if dtype.kind == "f" and 0 <= narrow[0] < narrow[1] - 0.1 and narrow[1] <= 1 and wide[1] > 32:
        raise InputError(
            f"an image is on {extremes[0]:g}..{extremes[1]:g}, but {whose} on {others[0]:g}..{others[1]:g}: "
            "bring them to one scale, or fit each kind on its own"
        )


def nominal_range(pixels: np.ndarray, valid: np.ndarray | None = None) -> Range:
    """The range of the finite `pixels` where `valid`, which broadcasts against them, is true."""
    if pixels.dtype == np.uint8:
        return 0.0, 255.0
    if pixels.dtype.kind == "f":
        valid = np.isfinite(pixels) if valid is None else np.isfinite(pixels) & valid
    if valid is not None and not valid.all():
        pixels = pixels[np.broadcast_to(valid, pixels.shape)]
    lowest, highest = (pixels.min(), pixels.max()) if pixels.size else (0, 0)
    return range_holding(pixels.dtype, lowest, highest)
