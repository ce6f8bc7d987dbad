"""A fine histogram of working values. Clustering its levels stands in for clustering every pixel."""

from __future__ import annotations

import math

import numpy as np

from fuzzyseg.core.grid import LARGEST_VALUE, Grid
from fuzzyseg.runtime.compiler import row_kernel
from fuzzyseg.runtime.lanes import Planes

# Even bins cover the robust spread (0..255) and as much again on each side. Beyond that they widen
# geometrically, so hot pixels cost no resolution.
_MIDDLE, _HALF_WIDTH, _PER_UNIT, _PER_E_FOLD = 128.0, 384.0, 8.0, 32.0
_HALF_BINS = math.ceil(_HALF_WIDTH * _PER_UNIT + _PER_E_FOLD * math.log(4 * LARGEST_VALUE))
_PART_SIZE, _MOST_PARTS = 1 << 17, 64


@row_kernel
def _tally(part: int, values: Planes, counted: Planes, tables: np.ndarray) -> None:
    size = -(-len(values) // len(tables))
    table, own_values, own_counted = tables[part], values[part * size :][:size], counted[part * size :][:size]
    for index in range(len(own_values)):
        if own_counted[index]:
            away = own_values[index] - _MIDDLE
            place = away * _PER_UNIT
            if abs(away) > _HALF_WIDTH:
                beyond = _PER_E_FOLD * math.log(abs(away) - _HALF_WIDTH + 1.0)
                place = math.copysign(min(_HALF_WIDTH * _PER_UNIT + beyond, _HALF_BINS - 1), away)
            slot = np.uint64(np.int64(place + _HALF_BINS))
            table[slot, 0] += 1.0
            table[slot, 1] += own_values[index]


def tally(values: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """Each bin's count and sum, for the float32 `values` where `counted`. Tallies can be added."""
    parts = min(max(1, len(values) // _PART_SIZE), _MOST_PARTS)
    tables = np.zeros((parts, 2 * _HALF_BINS, 2))
    _tally.run(parts, _PART_SIZE, values, counted, tables)
    return tables.sum(0)


def tally_plane(grid: Grid, plane: Planes) -> np.ndarray:
    inside = slice(grid.span.start, grid.span.stop)
    return tally(plane[inside], grid.counted[inside])


def levels(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean value and the count of each occupied bin, in rising order."""
    counts, totals = table.compress(table[:, 0] > 0, 0).T
    return totals / counts, counts
