"""Adaptive grey weighting (Lu and Ge 2018): one filter, then three distances."""

import numpy as np

from tests.reference.kernels import kernel_cluster
from tests.reference.notation import FLOOR, cluster, falling_weights, on_images, squared_norm


def grey_weighted(x, grid, softness):
    windows = grid.around(x)
    deviation = np.sqrt(squared_norm(windows - grid.box(x)[..., None]))
    return (falling_weights(deviation / softness, grid.members) * windows).sum(axis=-1)


@on_images
def agwfcm(x, grid, v, m, iterations, softness=16.0):
    return cluster(grey_weighted(x, grid, softness), v, m, iterations)


@on_images
def agwkfcm(x, grid, v, m, iterations, softness=16.0):
    return kernel_cluster(grey_weighted(x, grid, softness), v, m, iterations, h=150.0**2)


@on_images
def agwrfcm(x, grid, v, m, iterations, softness=16.0):
    y = grey_weighted(x, grid, softness)
    variance = squared_norm(x - x.mean(axis=1, keepdims=True)).mean()
    return kernel_cluster(y, v, m, iterations, h=max(variance, FLOOR))
