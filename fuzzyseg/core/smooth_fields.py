"""Fields so smooth that a few separable basis functions hold them. They run on the host, in linear time."""

from __future__ import annotations

import itertools

import numpy as np

from fuzzyseg.core.filters import gaussian_weights
from fuzzyseg.core.grid import Grid, Layout, row_of
from fuzzyseg.runtime.compiler import row_kernel
from fuzzyseg.runtime.lanes import Planes


@row_kernel
def _project_rows(
    z: int, layout: Layout, plane: Planes, basis: np.ndarray, columns: int, out: np.ndarray
) -> None:
    """Weigh the rows of one slice, for one strip of columns."""
    strips = -(-layout.width // columns)
    left, z = z % strips * columns, z // strips
    for y in range(layout.height):
        source = plane[row_of(layout, z * layout.height + y)][left : left + columns]
        for term in range(len(basis)):
            target, weight = out[z, term, left : left + columns], basis[term, y]
            for x in range(len(source)):
                target[x] += weight * source[x]


@row_kernel
def _expand_rows(row: int, layout: Layout, lines: np.ndarray, basis: np.ndarray, plane: Planes) -> None:
    target = plane[row_of(layout, row)]
    for x in range(len(target)):
        target[x] = 0.0
    for term in range(len(basis)):
        line, weight = lines[row // layout.height, term], basis[term, row % layout.height]
        for x in range(len(target)):
            target[x] += weight * line[x]


def project(grid: Grid, plane: Planes, bases: list[np.ndarray]) -> np.ndarray:
    """Sums of the plane times each product of one (term, position) basis row for z, one for y and one for x."""
    depth, height, width = grid.shape
    lines, columns = np.zeros((depth, len(bases[1]), width)), 128
    strips = depth * -(-width // columns)
    _project_rows.run(strips, height * columns, grid.layout, plane, bases[1], columns, lines)
    return np.einsum("az,zbc->abc", bases[0], np.einsum("zbx,cx->zbc", lines, bases[2]))


def expand(grid: Grid, coefficients: np.ndarray, bases: list[np.ndarray], plane: Planes) -> None:
    """Fill the plane, masked pixels included, with a weighted sum of those products."""
    lines = np.einsum("zbc,cx->zbx", np.einsum("abc,az->zbc", coefficients, bases[0]), bases[2])
    grid.run_rows(_expand_rows, np.ascontiguousarray(lines, np.float32), bases[1].astype(np.float32), plane)


class PolynomialField:
    """The products of Legendre polynomials up to a total degree."""

    def __init__(self, grid: Grid, degree: int) -> None:
        from numpy.polynomial.legendre import legvander

        self.grid = grid
        self.bases = [
            legvander(np.linspace(-1, 1, size), min(degree, size - 1)).T.copy() for size in grid.shape
        ]
        self.products = [(basis[:, None] * basis).reshape(-1, basis.shape[1]) for basis in self.bases]
        self.sizes = [len(basis) for basis in self.bases]
        self.used = np.array([sum(term) <= degree for term in itertools.product(*map(range, self.sizes))])

    def fit(self, weight: Planes, target: Planes, field: Planes) -> None:
        """Fill `field` with the b that minimises the sum of weight * b**2 - 2 * target * b."""
        moments = project(self.grid, weight, self.products).reshape(np.repeat(self.sizes, 2))
        normal = moments.transpose(0, 2, 4, 1, 3, 5).reshape(len(self.used), -1)[np.ix_(self.used, self.used)]
        right = project(self.grid, target, self.bases).ravel()[self.used]
        coefficients = np.zeros(len(self.used))
        coefficients[self.used] = np.linalg.lstsq(normal, right, rcond=1e-12)[0]
        expand(self.grid, coefficients.reshape(self.sizes), self.bases, field)


class WideGaussian:
    """A Gaussian blur with mirrored borders. It scales each cosine, and a wide one leaves few of them."""

    def __init__(self, grid: Grid, sigma: float) -> None:
        radius = int(4 * sigma + 0.5)
        weights = gaussian_weights(sigma, radius)
        self.grid, self.analysis, self.synthesis = grid, [], []
        for size in grid.shape:
            # The response is below 4e-6 from 5 / sigma radians a pixel on.
            frequencies = np.pi / size * np.arange(min(size, int(5 * size / (np.pi * sigma)) + 2))
            cosines = np.cos(np.outer(frequencies, np.arange(size) + 0.5))
            response = np.cos(np.outer(frequencies, np.arange(-radius, radius + 1))) @ weights / weights.sum()
            self.analysis.append(cosines * (response / (cosines**2).sum(1))[:, None])
            self.synthesis.append(cosines)

    def __call__(self, plane: Planes, out: Planes) -> None:
        expand(self.grid, project(self.grid, plane, self.analysis), self.synthesis, out)
