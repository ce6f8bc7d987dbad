"""Filters that weigh the members of a window by how alike they are."""

from __future__ import annotations

import numpy as np

from fuzzyseg.core.fuzzy import squared_difference
from fuzzyseg.core.grid import Window
from fuzzyseg.engine.method import Settings
from fuzzyseg.engine.scene import Scene
from fuzzyseg.runtime.compiler import kernel
from fuzzyseg.runtime.lanes import At, Planes, Slots, Value, exp, maximum, minimum, sqrt, where


def softmin(at: At, work: Slots, window: Window) -> None:
    """Turn a penalty for each member into weights exp(-penalty) that sum to 1."""
    members, least = len(window.offsets), 1e30
    for j in range(members):
        work[j] = where(window.valid[at + window.offsets[j]] > 0.0, work[j], 2e30)
        least = minimum(least, work[j])
    total = 0.0
    for j in range(members):
        work[j] = exp(least - work[j])
        total += work[j]
    inverse = window.valid[at] / maximum(total, 1.0)
    for j in range(members):
        work[j] *= inverse


def weighted_mean(at: At, work: Slots, image: Planes, channel: int, window: Window) -> Value:
    total = 0.0
    for j in range(len(window.offsets)):
        total += work[j] * image[channel, at + window.offsets[j]]
    return total


def distances_from(at: At, work: Slots, image: Planes, window: Window, origin: Planes) -> tuple[Value, Value]:
    """Put each valid member's squared distance from `origin[:, at]` in its slot. Returns their sum and count."""
    total, count = 0.0, 0.0
    for j in range(len(window.offsets)):
        near = at + window.offsets[j]
        work[j] = squared_difference(image, near, origin, at) * window.valid[near]
        total += work[j]
        count += window.valid[near]
    return total, count


def store_window_mean(at: At, image: Planes, window: Window, out: Planes) -> None:
    count = 0.0
    for j in range(len(window.offsets)):
        count += window.valid[at + window.offsets[j]]
    for channel in range(image.shape[0]):
        total = 0.0
        for j in range(len(window.offsets)):
            total += image[channel, at + window.offsets[j]]
        out[channel, at] = total / maximum(count, 1.0)


def _store_mean_near(
    at: At, work: Slots, image: Planes, window: Window, origin: Planes, rate: float, out: Planes
) -> None:
    """Members weigh less the further they are from `origin[:, at]`. Their weights stay in `work`."""
    distances_from(at, work, image, window, origin)
    for j in range(len(window.offsets)):
        work[j] = sqrt(work[j]) * rate
    softmin(at, work, window)
    for channel in range(image.shape[0]):
        out[channel, at] = weighted_mean(at, work, image, channel, window)


@kernel
def _near_the_mean(
    at: At, work: Slots, sums: Slots, image: Planes, window: Window, rate: float, out: Planes
) -> None:
    store_window_mean(at, image, window, out)
    _store_mean_near(at, work, image, window, out, rate, out)


def grey_weighted(scene: Scene, settings: Settings) -> Planes:
    """Lu and Ge's filter, in which a member weighs less the further it is from the window's mean."""
    window, out = scene.grid.window(settings.window), scene.grid.planes(scene.channels)
    rate = 1 / (scene.scale.grey * settings.params["softness"])
    scene.grid.run(_near_the_mean, scene.image, window, rate, out, work=len(window.offsets))
    return out


@kernel
def _similar_neighbours(
    at: At,
    work: Slots,
    sums: Slots,
    image: Planes,
    window: Window,
    remoteness: np.ndarray,
    tolerance: float,
    out: Planes,
) -> None:
    total, count = distances_from(at, work, image, window, image)
    rate = 1.0 / (tolerance * maximum(total / maximum(count, 1.0), 1e-12))
    for j in range(len(window.offsets)):
        work[j] = remoteness[j] + work[j] * rate
    softmin(at, work, window)
    for channel in range(image.shape[0]):
        out[channel, at] = where(
            count > 0.0, weighted_mean(at, work, image, channel, window), image[channel, at]
        )


def similarity_weighted(scene: Scene, settings: Settings) -> Planes:
    """FGFCM's image: the neighbours, weighed by nearness and by likeness to the pixel."""
    grid, params = scene.grid, settings.params
    window, out = grid.window(settings.window, center=False), grid.planes(scene.channels)
    remoteness = (abs(grid.steps(settings.window, center=False)).max(1) / params["lambda_s"]).astype(
        np.float32
    )
    grid.run(
        _similar_neighbours, scene.image, window, remoteness, params["lambda_g"], out, work=len(remoteness)
    )
    return out


@kernel
def _near_the_pixel(
    at: At,
    work: Slots,
    sums: Slots,
    image: Planes,
    window: Window,
    rate: float,
    means: Planes,
    variances: Planes,
) -> None:
    _store_mean_near(at, work, image, window, image, rate, means)
    variance = 0.0
    for j in range(len(window.offsets)):
        variance += work[j] * squared_difference(image, at + window.offsets[j], means, at)
    variances[0, at] = variance


def difference_weighted(scene: Scene, settings: Settings) -> tuple[Planes, Planes]:
    """WFCM's weighted mean and variance of each window."""
    grid, window = scene.grid, scene.grid.window(settings.window)
    means, variances, rate = grid.planes(scene.channels), grid.planes(1), 1 / (255 * scene.scale.grey)
    grid.run(_near_the_pixel, scene.image, window, rate, means, variances, work=len(window.offsets))
    return means, variances


@kernel
def _noise_chance(
    at: At, work: Slots, sums: Slots, image: Planes, window: Window, tolerance: float, out: Planes
) -> None:
    count = distances_from(at, work, image, window, image)[1]
    largest = 1e-12
    for j in range(len(window.offsets)):
        largest = maximum(largest, work[j])
    rate, unlike = 1.0 / (tolerance * largest), 0.0
    for j in range(len(window.offsets)):
        unlike += 1.0 - exp(-work[j] * rate)
    out[0, at] = unlike / maximum(count, 1.0)


def noise_chance(scene: Scene, settings: Settings) -> Planes:
    """NDFCM's chance that a pixel is noise."""
    window, out = scene.grid.window(settings.window, center=False), scene.grid.planes(1)
    scene.grid.run(
        _noise_chance, scene.image, window, settings.params["lambda_alpha"], out, work=len(window.offsets)
    )
    return out
