"""Tells hot pixels from a small object, for the methods whose formulas would give either a class.

Both lie far outside the spread of the other pixels, but only an object's pixels lie side by side.
"""

from __future__ import annotations

import numpy as np

from fuzzyseg.engine.frame import Frame
from fuzzyseg.intensity import Range

_SMALLEST_OBJECT = 32  # pixels


def _beyond(spread: Range) -> Range:
    low, high = spread
    return 2 * low - high, 2 * high - low


def _exceed(extremes: Range, spread: Range) -> bool:
    floor, ceiling = _beyond(spread)
    return extremes[0] < floor or extremes[1] > ceiling


def _clustered(flags: np.ndarray) -> np.ndarray:
    """The flagged pixels that have at least two flagged neighbours in their plane."""
    padded, (height, width) = np.pad(flags, ((0, 0), (1, 1), (1, 1))).view(np.uint8), flags.shape[1:]
    return flags & (sum(padded[:, y : y + height, x : x + width] for y, x in np.ndindex(3, 3)) > 2)


def spread_with_objects(sample: Frame, spread: Range, extremes: Range) -> tuple[Range, bool]:
    """The spread, widened to hold any small object, and whether there are hot pixels beyond it."""
    if not _exceed(extremes, spread):
        return spread, False
    floor, ceiling = np.array(_beyond(spread))
    valid = True if sample.valid is None else sample.valid
    darkest, brightest = sample.pixels.min(0), sample.pixels.max(0)
    dark = np.sort(darkest[_clustered((darkest < floor) & valid)])
    bright = np.sort(brightest[_clustered((brightest > ceiling) & valid)])
    low = float(dark[len(dark) // 10]) if len(dark) >= _SMALLEST_OBJECT else spread[0]
    high = float(bright[-len(bright) // 10]) if len(bright) >= _SMALLEST_OBJECT else spread[1]
    return (low, high), _exceed(extremes, (low, high))
