"""Small synthetic images with their truth."""

import numpy as np
from scipy import ndimage


def quadrants(shape):
    """Classes 0..3 over the last two axes."""
    y, x = np.indices(shape)[-2:]
    return (2 * (y >= shape[-2] // 2) + (x >= shape[-1] // 2)).astype(np.uint8)


def noisy(clean, sigma, seed=0):
    noise = np.random.default_rng(seed).normal(0, sigma, np.shape(clean))
    return np.clip(clean + noise, 0, 255).round().astype(np.uint8)


def accuracy(result, truth):
    """For truth whose classes rise in brightness from 0."""
    return np.mean(result.labels == truth + 1)


def blobs(shape, classes, size, seed=0):
    """Classes from 0 in random, smooth regions that are some `size` pixels in radius."""
    fields = np.random.default_rng(seed).normal(size=(classes, *shape))
    return ndimage.gaussian_filter(fields, (0, *[size] * len(shape))).argmax(0)


def with_impulses(image, share, seed=0):
    draws = np.random.default_rng(seed + 100).random(np.shape(image))
    return np.where(draws < share / 2, 0, np.where(draws > 1 - share / 2, 255, image))
