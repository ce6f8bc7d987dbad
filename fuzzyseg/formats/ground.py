"""How the ground size of a pixel varies over a map."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


class AreaScale(NamedTuple):
    """Ground sizes at the nodes of a grid of pixels, interpolated between them."""

    rows: np.ndarray
    columns: np.ndarray
    scales: np.ndarray  # the pixel's area over that of the image's spacing
    heights: np.ndarray  # in metres
    widths: np.ndarray

    def __call__(self, y: ArrayLike, x: ArrayLike) -> np.ndarray:
        """The factor on the area of the pixels at these indices, which broadcast."""
        return self._at(self.scales, y, x)

    def steps(self, y: ArrayLike, x: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """The ground length of a step down and a step across, at these indices."""
        return self._at(self.heights, y, x), self._at(self.widths, y, x)

    def _at(self, table: np.ndarray, y: ArrayLike, x: ArrayLike) -> np.ndarray:
        (row, down), (column, across) = _cell(self.rows, y), _cell(self.columns, x)
        upper, lower = (
            table[i, column] * (1 - across) + table[i, column + 1] * across for i in (row, row + 1)
        )
        return upper + (lower - upper) * down


def _cell(nodes: np.ndarray, positions: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The node before each position, and how far it is on the way to the next."""
    place = np.interp(np.asarray(positions, float), nodes, np.arange(len(nodes)))
    before = np.minimum(place.astype(int), len(nodes) - 2)
    return before, place - before
