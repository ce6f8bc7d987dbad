"""The methods that cluster watershed regions, in the parts before and after the watershed.

Watersheds break ties in their own ways, so the clustering takes `regions` (an integer map, 0 = masked)
ready-made. The centres are in the method's feature space: Ohta for aco-watershed, CIELAB for sffcm.
x is in Ohta features for aco-watershed, and in RGB for sffcm.
Every part accepts all of its method's parameters, though it uses only some.
"""

import numpy as np
from scipy import ndimage
from skimage.color import rgb2lab

from tests.reference.morphology import open_and_close
from tests.reference.notation import Grid, alternate, cluster, memberships, on_images, weighted_means

OHTA_OFFSETS = np.array([1.0, 128.5, 128.5])


def derivatives(channel, grid):
    """(*spatial) -> (axis, i)."""
    return grid.from_image([ndimage.sobel(channel, axis, mode="reflect") for axis in range(channel.ndim)])


def summarise_regions(x, grid, regions, statistic):
    """Each region's feature (f, region) and size, and each pixel's region."""
    _, region_of, sizes = np.unique(regions[grid.valid], return_inverse=True, return_counts=True)
    features = [statistic(x[:, region_of == region], axis=1) for region in range(len(sizes))]
    return np.stack(features, axis=1), sizes, region_of


def aco_relief(x, valid, radius=25.0, min_share=0.01):
    """Di Zenzo's gradient of the blurred features; zero where masked."""
    grid = Grid(valid)
    blurred = grid.blur(grid.from_image(x), sigma=1.0, radius=4)
    slopes = np.array([derivatives(channel, grid) for channel in blurred])
    tensor = np.einsum("fai,fbi->iab", slopes, slopes)
    return grid.to_image(np.sqrt(np.linalg.eigvalsh(tensor)[:, -1]))


def feature_distances(z, v):
    """(k, region): the norm over the features of their symmetric Kullback-Leibler divergences."""
    offsets = OHTA_OFFSETS[: len(z), None]
    a, b = z + offsets, v[..., None] + offsets
    return np.sqrt((((a - b) * np.log(a / b)) ** 2).sum(axis=1))


@on_images
def aco_watershed(x, grid, v, m, iterations, regions, radius=25.0, min_share=0.01):
    """After Chen, Yu, Yin and Teng 2010."""
    z, sizes, region_of = summarise_regions(x, grid, regions, np.mean)
    v, u = alternate(
        lambda v: memberships(feature_distances(z, v), m, lambda u: sizes * u**m * feature_distances(z, v)),
        lambda u, v: weighted_means(v, (sizes * u**m, z)),
        v,
        iterations,
    )
    return v, u[:, region_of]


def rescale(image, valid_values):
    """Map the valid values to 0..1. A constant gives 0, also when blurring has left rounding error in it."""
    low, high = valid_values.min(), valid_values.max()
    if high - low <= 1e-9 * max(abs(low), abs(high), 1.0):
        return np.zeros_like(image)
    return (image - low) / (high - low)


def to_lab(rgb):
    """(channel, ...) on 0..255. A grey image stays as it is."""
    return rgb2lab(rgb / 255, channel_axis=0) if len(rgb) == 3 else rgb


def sffcm_gradient(x, grid):
    squares = []
    for channel in to_lab(grid.blur(x, sigma=1.0, radius=2)):
        magnitude = np.linalg.norm(derivatives(rescale(channel, channel[grid.valid]), grid), axis=0)
        squares.append(rescale(magnitude, magnitude) ** 2)
    return np.sqrt(sum(squares))


def sffcm_relief(x, valid, radius=3):
    """The gradient's reconstructions with growing discs, at their pointwise maximum; zero where masked."""
    grid = Grid(valid)
    gradient = sffcm_gradient(grid.from_image(x), grid)

    def reconstructed(r):
        square = Grid(valid, 2 * r + 1)
        return open_and_close(gradient, square, footprint=(square.offsets**2).sum(axis=1) <= r**2)

    relief = reconstructed(radius)
    for r in range(radius + 1, radius + 50):
        previous, relief = relief, np.maximum(relief, reconstructed(r))
        if (relief - previous).mean() < 1e-4:
            break
    return grid.to_image(relief)


@on_images
def sffcm(x, grid, v, m, iterations, regions, radius=3):
    """Lei et al. 2019."""
    z, sizes, region_of = summarise_regions(x, grid, regions, np.median)
    v, u = cluster(to_lab(z), v, m, iterations, weights=sizes)
    return v, u[:, region_of]
