"""Fuzzy c-means and its spatial forms with a Euclidean distance."""

import numpy as np

from tests.reference.notation import (
    FLOOR,
    alternate,
    cluster,
    distances,
    divide,
    falling_weights,
    mean_over,
    memberships,
    on_images,
    weighted_means,
)


@on_images
def fcm(x, grid, v, m, iterations):
    """Bezdek 1981."""
    return cluster(x, v, m, iterations)


def neighbour_blend(x, grid, alpha):
    return (x + alpha * grid.neighbour_mean(x)) / (1 + alpha)


def fcm_s_memberships(x, grid, v, m, alpha):
    d = distances(x, v)
    return memberships(d + alpha * grid.neighbour_mean(d), m)


@on_images
def fcm_s(x, grid, v, m, iterations, alpha=0.85):
    """Ahmed et al. 2002."""
    return alternate(
        lambda v: fcm_s_memberships(x, grid, v, m, alpha),
        lambda u, v: weighted_means(v, (u**m, neighbour_blend(x, grid, alpha))),
        v,
        iterations,
    )


def with_second_image(x, y, v, m, iterations, alpha):
    return alternate(
        lambda v: memberships(distances(x, v) + alpha * distances(y, v), m),
        lambda u, v: weighted_means(v, (u**m, (x + alpha * y) / (1 + alpha))),
        v,
        iterations,
    )


@on_images
def fcm_s1(x, grid, v, m, iterations, alpha=3.8):
    """Chen and Zhang 2004, with the mean image."""
    return with_second_image(x, grid.box(x), v, m, iterations, alpha)


@on_images
def fcm_s2(x, grid, v, m, iterations, alpha=3.8):
    """Chen and Zhang 2004, with the median image."""
    return with_second_image(x, grid.median(x), v, m, iterations, alpha)


def round_grey(x):
    return np.rint(x) if len(x) == 1 else x


@on_images
def enfcm(x, grid, v, m, iterations, alpha=3.8):
    """Szilagyi et al. 2003."""
    return cluster(round_grey(neighbour_blend(x, grid, alpha)), v, m, iterations)


def fgfcm_image(x, grid, lambda_s, lambda_g):
    q = grid.differences(x)
    g = np.maximum(mean_over(q, grid.neighbours), FLOOR)
    chebyshev = np.abs(grid.offsets).max(axis=1)
    similarity = grid.neighbours * np.exp(-chebyshev / lambda_s - q / (lambda_g * g[:, None]))
    return divide((similarity * grid.around(x)).sum(axis=-1), similarity.sum(axis=-1), otherwise=x)


@on_images
def fgfcm(x, grid, v, m, iterations, lambda_s=3.0, lambda_g=6.0):
    """Cai, Chen and Zhang 2007."""
    return cluster(round_grey(fgfcm_image(x, grid, lambda_s, lambda_g)), v, m, iterations)


@on_images
def wfcm(x, grid, v, m, iterations):
    """After Sha, He and Wang 2008."""
    w = falling_weights(np.sqrt(grid.differences(x)) / 255, grid.members)
    y = (w * grid.around(x)).sum(axis=-1)
    return alternate(
        lambda v: memberships((w * grid.around(distances(x, v))).sum(axis=-1), m),
        lambda u, v: weighted_means(v, (u**m, y)),
        v,
        iterations,
    )


@on_images
def ndfcm(x, grid, v, m, iterations, lambda_alpha=1.0, lambda_s=3.0, lambda_g=3.0):
    """After Guo, Wang and Shen 2016."""
    xi = fgfcm_image(x, grid, lambda_s, lambda_g)
    y = grid.box(x)
    q = grid.neighbours * grid.differences(x)
    likeness = np.exp(-divide(q, lambda_alpha * q.max(axis=1, keepdims=True)))
    alpha = np.where(grid.isolated, 0.0, 1 - mean_over(likeness, grid.neighbours))
    return alternate(
        lambda v: memberships((1 - alpha) * distances(xi, v) + alpha * distances(y, v), m),
        lambda u, v: weighted_means(v, (u**m, (1 - alpha) * xi + alpha * y)),
        v,
        iterations,
    )


@on_images
def sfcm(x, grid, v, m, iterations, p=1.0, q=1.0):
    """Chuang et al. 2006."""

    def update_u(v):
        u = memberships(distances(x, v), m)
        support = grid.around(u).sum(axis=-1)
        product = u**p * support**q
        return product / product.sum(axis=0)

    return alternate(update_u, lambda u, v: weighted_means(v, (u**m, x)), v, iterations)
