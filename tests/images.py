"""Small synthetic images with their truth."""

import numpy as np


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
