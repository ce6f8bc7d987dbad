"""Morphological reconstruction and FRFCM. Masked pixels neither contribute nor carry propagation."""

import numpy as np

from tests.reference.notation import Grid, cluster, median_memberships, on_images


def dilate(values, grid, footprint=True):
    return np.where(grid.members & footprint, grid.around(values), -np.inf).max(axis=-1)


def erode(values, grid, footprint=True):
    return -dilate(-values, grid, footprint)


def reconstruct_under(marker, ceiling, adjacent):
    """Reconstruction by dilation: grow the marker a step at a time until nothing changes."""
    while True:
        grown = np.minimum(dilate(marker, adjacent), ceiling)
        if np.array_equal(grown, marker):
            return marker
        marker = grown


def open_and_close(values, grid, footprint=True):
    """Opening, then closing, by fully connected reconstruction. `footprint` picks window positions."""
    adjacent = Grid(grid.valid, 3)
    opened = reconstruct_under(erode(values, grid, footprint), values, adjacent)
    return -reconstruct_under(-dilate(opened, grid, footprint), -opened, adjacent)


@on_images
def frfcm(x, grid, v, m, iterations):
    """Lei et al. 2018."""
    v, u = cluster(open_and_close(x, Grid(grid.valid, 3)), v, m, iterations)
    return v, median_memberships(u, grid)
