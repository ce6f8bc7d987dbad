"""Measures noise, and makes the cleaned and smoothed copies of an image on which its classes are found."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fuzzyseg.core.filters import Blur, median
from fuzzyseg.core.grid import Grid, Window
from fuzzyseg.engine.scene import Scene
from fuzzyseg.methods.adaptive import constants
from fuzzyseg.methods.adaptive.probe import Probe, closeness, directions, median_of
from fuzzyseg.runtime.compiler import kernel
from fuzzyseg.runtime.lanes import At, Planes, Slots, Value, maximum, minimum, where

NEVER = 1e30
"""A limit or distance that no pixel reaches."""
REPAIR_PASSES = 3
_WIDEST_PASS = 1.5  # the variance of the widest bell that five taps can hold


class Impurities(NamedTuple):
    sigma: float
    """Of the part that is independent from pixel to pixel, as the root mean square over channels."""
    far: float
    """How far outside its neighbours' range an outlier lies."""
    low: float
    high: float
    """The limits: the lowest and highest values, where clipping, impulses and a flat background pile up."""
    pepper: float = 0.0
    salt: float = 0.0
    strays: float = 0.0
    """The shares of samples that are `far` from all their neighbours: at each limit, and anywhere else."""
    takes_medians: bool = False
    """Whether outliers are so common that medians must stand in for them."""

    @property
    def lone(self) -> float:
        return self.pepper + self.salt + self.strays

    @property
    def has_impulses(self) -> bool:
        return self.lone > constants.COMMON


def is_at(value: Value, limit: float) -> Value:
    return abs(value - limit) < 0.01


def noise_levels(scene: Scene, probe: Probe, lag: int = 1, among: np.ndarray | bool = True) -> np.ndarray:
    """Each channel's robust deviation, from mixed differences, which cancel slopes and straight edges."""
    across, down = [*probe.axes, 2 * probe.axes[0]][:2]
    chosen = np.flatnonzero(probe.is_even & among)
    whole = chosen[probe.spans(across, lag, chosen) & probe.spans(down, lag, chosen)]
    steps = 0, across + down, across, down
    corners = np.stack([scene.image.take(probe.moved(lag * step)[whole], 1) for step in steps])
    is_free = ~(is_at(corners, scene.scale.lowest) | is_at(corners, scene.scale.highest)).any(0)
    differences = abs(corners[0] + corners[1] - corners[2] - corners[3])
    # Flat areas say nothing about the noise beside them, and noise-free edges have equal pixels along them.
    is_rough = is_free & (corners != corners[0]).any(0)
    is_noisy = is_free & (corners[0] != corners[1]) & (corners[2] != corners[3]) & (differences > 1e-3)
    medians = [median_of(channel[rough]) for channel, rough in zip(differences, is_rough, strict=True)]
    levels = np.where(is_noisy.sum(1) > 0.02 * is_free.sum(1), medians, 0) / 1.349
    # Noise of many grey levels seldom repeats a value. Impulses and soft edges on a flat ground often do.
    gaps = abs(corners[[0, 0, 0, 1, 1, 2]] - corners[[1, 2, 3, 2, 3, 3]])
    ties = (gaps == 0).sum(0, np.uint8)
    untied, edged, flat = (test.sum(1) for test in (ties == 0, (ties > 1) & (ties < 6), ties == 6))
    is_flat = (edged > 0.4 * untied) & (flat > 0.2 * len(whole))
    if is_flat.any():
        is_flat &= levels > 3 * gaps.min((0, 2), where=gaps > 0, initial=NEVER)
    return np.where(is_flat, 0.0, levels)


@kernel
def _clamp(at: At, work: Slots, sums: Slots, image: Planes, near: Window, rule: tuple, out: Planes) -> None:
    counted, low, high, far = rule
    for channel in range(image.shape[0]):
        value, least, most = image[channel, at], NEVER, -NEVER
        for member in range(len(near.offsets)):
            other = at + near.offsets[member]
            is_valid = near.valid[other] > 0.0
            least = minimum(least, where(is_valid, image[channel, other], NEVER))
            most = maximum(most, where(is_valid, image[channel, other], -NEVER))
        is_lone = (maximum(value - most, least - value) > far) & (least <= most)
        out[channel, at] = where(is_lone, minimum(maximum(value, least), most), value) * near.valid[at]
        lone = where(is_lone, counted[at], 0.0)
        sums[0] += where(is_at(value, low), lone, 0.0)
        sums[1] += where(is_at(value, high), lone, 0.0)
        sums[2] += lone


@kernel
def _keep_unsuspected(at: At, work: Slots, sums: Slots, image: Planes, rule: tuple, medians: Planes) -> None:
    low, high, far = rule
    for channel in range(image.shape[0]):
        value, middle = image[channel, at], medians[channel, at]
        is_suspect = is_at(value, low) | is_at(value, high) | (abs(value - middle) > far)
        medians[channel, at] = where(is_suspect, middle, value)


def clamped(scene: Scene, noise: Impurities) -> tuple[Planes, Impurities]:
    """The image with lone outliers brought into their neighbours' range, and `noise` with their shares."""
    grid, offsets = scene.grid, directions(scene)[0]
    near, out = Window(np.concatenate([offsets, -offsets]), grid.valid), grid.planes(scene.channels)
    counts = grid.run(
        _clamp, scene.image, near, (grid.counted, noise.low, noise.high, noise.far), out, sums=3
    )
    counts[2] -= counts[0] + counts[1]
    # A handful is no evidence of impulse noise, however small the image.
    pepper, salt, strays = (np.maximum(counts - 4, 0) / (max(grid.count, 1) * scene.channels)).tolist()
    return grid.mirror(out), noise._replace(pepper=pepper, salt=salt, strays=strays)


def cleaned(scene: Scene, noise: Impurities) -> Planes:
    """The image without its outliers. Where they are common, medians stand in for all suspect values."""
    if not noise.takes_medians:
        return clamped(scene, noise)[0]
    image, rule = (
        scene.image,
        (noise.low, noise.high, noise.far if noise.strays > constants.COMMON else NEVER),
    )
    for _ in range(REPAIR_PASSES):
        medians = median(scene.grid, image, 3)
        scene.grid.run(_keep_unsuspected, image, rule, medians)
        image = medians
    return scene.grid.mirror(image)


def measured_and_cleaned(scene: Scene, probe: Probe, sigma: float) -> tuple[Impurities, Planes]:
    far = 3 * sigma + constants.FAR
    image, noise = clamped(scene, Impurities(sigma, far, scene.scale.lowest, scene.scale.highest))
    if not noise.has_impulses:
        return noise, image
    repaired = cleaned(scene, noise._replace(takes_medians=True))
    changes = abs(probe.read(repaired) - probe.read(scene.image))
    rate = (changes > noise.far + 2 * sigma).mean(0) @ probe.weights
    # Impulses at that rate would often be alone. If these seldom are, the medians have erased thin strokes.
    # Speckle clumps too, so with noise it takes more evidence.
    expected = rate * (1 - rate) ** (2 * len(directions(scene)[0]))
    if noise.lone < expected * (0.25 if sigma else 0.85):
        return noise, image
    return noise._replace(takes_medians=True), repaired


@functools.lru_cache(64)
def _taps(passes: int, *widths: float) -> tuple[np.ndarray, float]:
    """A row for each axis, and what all the passes multiply the deviation of independent noise by."""
    sides = np.square(widths) / max(passes, 1) / 4
    taps = np.array([np.convolve(row, row) for row in np.c_[sides, 1 - 2 * sides, sides]])
    responses = (functools.reduce(np.convolve, [row] * passes, np.ones(1)) for row in taps)
    return taps, math.prod(math.sqrt(response @ response) for response in responses)


class Smoothing:
    """A near-Gaussian blur with a deviation of `width` finest pixels, as repeated passes of five taps."""

    def __init__(self, grid: Grid, spacing: Sequence[float] | None, width: float) -> None:
        self.grid, self.passes = grid, math.ceil(width**2 / _WIDEST_PASS)
        widths = width * closeness(grid.shape, spacing)[list(self.grid.axes)]
        self.taps, self.noise_gain = _taps(self.passes, *widths)

    def __call__(self, planes: Planes) -> Planes:
        if not self.passes:
            return planes
        blur, buffers = Blur(self.grid, self.taps), [None, None]
        for turn in range(self.passes):
            planes = buffers[turn % 2] = blur(planes, buffers[turn % 2])
        return self.grid.mirror(planes)
