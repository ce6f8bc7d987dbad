"""FLICM (Krinidis and Chatzis 2010), KWFLICM (Gong et al. 2013) and Liu and Wu's centre updates."""

import numpy as np

from tests.reference.notation import (
    bandwidth,
    distances,
    divide,
    falling_weights,
    kernel,
    mean_over,
    memberships,
    on_images,
    shares,
    squared_norm,
    weighted_means,
)


def spatial_weights(grid):
    """(i, j): 1 / (1 + distance between the positions), 0 for the centre and for masked positions."""
    return grid.neighbours / (1 + np.linalg.norm(grid.offsets, axis=1))


def trade_off_weights(x, grid):
    """(i, j): the spatial weights, raised for neighbours whose own windows vary little."""
    mean = grid.box(x)
    variance = mean_over(squared_norm(grid.around(x) - mean[..., None]), grid.members)
    variation = variance / (squared_norm(mean) + 1e-9)
    eta = falling_weights(grid.around(variation), grid.members)
    calm = grid.around(variation) < grid.box(variation)[:, None]
    return spatial_weights(grid) * np.where(calm, 2 + eta, 2 - eta)


def local_memberships(delta, previous_u, grid, w, m):
    """Memberships from the distances delta plus the fuzzy factor of the previous memberships."""
    fuzzy_factor = (w * grid.around((1 - previous_u) ** m * delta)).sum(axis=-1)
    return memberships(delta + fuzzy_factor, m)


def published_centres(x, grid, u, v, m, w, pull):
    return weighted_means(v, (u**m * pull, x))


def liu_wu_centres(x, grid, u, v, m, w, pull):
    """The stationary point of the whole objective, neighbour term included."""
    neighbour_pull = w * grid.around((1 - u) ** m * pull)
    own = np.einsum("ki,fi->kfi", pull, x)
    neighbours = np.einsum("kij,fij->kfi", neighbour_pull, grid.around(x))
    numerator = np.einsum("ki,kfi->kf", u**m, own + neighbours)
    denominator = (u**m * (pull + neighbour_pull.sum(axis=-1))).sum(axis=1, keepdims=True)
    return divide(numerator, denominator, otherwise=v)


def iterate(x, grid, v, m, iterations, w, update_v, h=None):
    """The family's loop: Euclidean distance, or the kernel distance when a bandwidth h is given."""

    def delta(v):
        return distances(x, v) if h is None else 1 - kernel(x, v, h)

    u = shares(delta(v), m)
    for _ in range(iterations):
        u = local_memberships(delta(v), u, grid, w, m)
        pull = np.ones_like(u) if h is None else kernel(x, v, h)
        v = update_v(x, grid, u, v, m, w, pull)
    return v, local_memberships(delta(v), u, grid, w, m)


@on_images
def flicm(x, grid, v, m, iterations):
    return iterate(x, grid, v, m, iterations, spatial_weights(grid), published_centres)


@on_images
def kflicm(x, grid, v, m, iterations):
    return iterate(x, grid, v, m, iterations, spatial_weights(grid), published_centres, bandwidth(x))


@on_images
def kwflicm(x, grid, v, m, iterations):
    return iterate(x, grid, v, m, iterations, trade_off_weights(x, grid), published_centres, bandwidth(x))


@on_images
def flicm_lw(x, grid, v, m, iterations):
    return iterate(x, grid, v, m, iterations, spatial_weights(grid), liu_wu_centres)


@on_images
def kwflicm_lw(x, grid, v, m, iterations):
    return iterate(x, grid, v, m, iterations, trade_off_weights(x, grid), liu_wu_centres, bandwidth(x))
