"""Guided filtering of the memberships. Intensities are on 0..1 inside, which epsilon assumes."""

import numpy as np

from tests.reference.kernels import kernel_centres, kernel_memberships, paired_centres, paired_dissimilarity
from tests.reference.local_information import local_memberships, spatial_weights, trade_off_weights
from tests.reference.notation import (
    alternate,
    bandwidth,
    distances,
    kernel,
    memberships,
    on_images,
    shares,
    weighted_means,
)


def filter_memberships(image, u, grid, epsilon):
    """The guided filter (He, Sun and Tang 2013) on each class, then clipped and renormalised."""
    box = grid.box
    guide = image.mean(axis=0)
    a = (box(guide * u) - box(guide) * box(u)) / (box(guide**2) - box(guide) ** 2 + epsilon)
    b = box(u) - a * box(guide)
    filtered = np.clip(box(a) * guide + box(b), 0, 1)
    return filtered / filtered.sum(axis=0)


def filter_channel(channel, u, grid, epsilon):
    """The guided filter the other way round: the memberships guide, with one slope for each class."""
    box = grid.box
    pooled_variance = (box(u**2) - box(u) ** 2).sum(axis=0)
    p = (box(u * channel) - box(u) * box(channel)) / (pooled_variance + epsilon)
    q = box(channel) - (p * box(u)).sum(axis=0)
    return (box(p) * u).sum(axis=0) + box(q)


@on_images
def fcm_gf(x, grid, v, m, iterations, epsilon=0.01):
    """After Guo et al. 2018."""
    image = x / 255
    v, u = alternate(
        lambda v: filter_memberships(image, memberships(distances(image, v), m), grid, epsilon),
        lambda u, v: weighted_means(v, (u**m, image)),
        v / 255,
        iterations,
    )
    return v * 255, u


def wrap(x, grid, v, m, iterations, epsilon, update_u, update_v):
    """Qiao et al. 2022, around a base method's update_u(z, previous_u, v, h) and update_v(z, u, v, h)."""
    image = x / 255
    h = bandwidth(image)
    z, v = image, v / 255
    filtered = shares(1 - kernel(z, v, h), m)
    for _ in range(iterations):
        u = update_u(z, filtered, v, h)
        filtered = filter_memberships(image, u, grid, epsilon)
        v = update_v(z, filtered, v, h)
        z = np.array([filter_channel(channel, u, grid, epsilon) for channel in image])
    return v * 255, filter_memberships(image, update_u(z, filtered, v, h), grid, epsilon)


def plain_base(m):
    return (
        lambda z, previous_u, v, h: kernel_memberships(z, v, m, h),
        lambda z, u, v, h: kernel_centres(z, u, v, m, h),
    )


def second_image_base(smooth, m, alpha):
    return (
        lambda z, previous_u, v, h: memberships(paired_dissimilarity(z, smooth(z), v, h, alpha), m),
        lambda z, u, v, h: paired_centres(z, smooth(z), u, v, m, h, alpha),
    )


def local_base(grid, w, m):
    return (
        lambda z, previous_u, v, h: local_memberships(1 - kernel(z, v, h), previous_u, grid, w, m),
        lambda z, u, v, h: kernel_centres(z, u, v, m, h),
    )


@on_images
def gf_kfcm(x, grid, v, m, iterations, epsilon=0.01):
    return wrap(x, grid, v, m, iterations, epsilon, *plain_base(m))


@on_images
def gf_kfcm_s1(x, grid, v, m, iterations, epsilon=0.01, alpha=3.8):
    return wrap(x, grid, v, m, iterations, epsilon, *second_image_base(grid.box, m, alpha))


@on_images
def gf_kfcm_s2(x, grid, v, m, iterations, epsilon=0.01, alpha=3.8):
    return wrap(x, grid, v, m, iterations, epsilon, *second_image_base(grid.median, m, alpha))


@on_images
def gf_kflicm(x, grid, v, m, iterations, epsilon=0.01):
    return wrap(x, grid, v, m, iterations, epsilon, *local_base(grid, spatial_weights(grid), m))


@on_images
def gf_kwflicm(x, grid, v, m, iterations, epsilon=0.01):
    return wrap(x, grid, v, m, iterations, epsilon, *local_base(grid, trade_off_weights(x / 255, grid), m))
