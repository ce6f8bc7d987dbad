"""Measures noise, and makes the cleaned and smoothed copies of an image that the start is found on."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from fuzzyseg.core.compiler import kernel
from fuzzyseg.core.filters import Blur, median
from fuzzyseg.core.grid import Window
from fuzzyseg.core.lanes import At, Planes, Slots, Value, maximum, minimum, where
from fuzzyseg.methods.adaptive.probe import Probe, closeness, directions
from fuzzyseg.methods.scale import SPREAD
from fuzzyseg.methods.scene import Scene

NEVER = 1e30
"""A limit or distance that no pixel reaches."""
REPAIR_HALO = 3
_COMMON = 0.001  # the share of lone outliers from which clumps of them are to be expected too
_WIDEST_PASS = 1.5  # the variance of the widest bell that five taps can hold


class Noise(NamedTuple):
    sigma: float
    """Of the part that is independent from pixel to pixel, as the root mean square over channels."""
    limits: tuple[float, float]
    """The lowest and highest values, where clipping, impulses and a flat background pile up."""
    pepper: float = 0.0
    salt: float = 0.0
    strays: float = 0.0
    """The shares of samples far from all their neighbours: at each limit, and anywhere else."""

    @property
    def far(self) -> float:
        return 3 * self.sigma + SPREAD / 10

    @property
    def has_impulses(self) -> bool:
        return self.pepper + self.salt + self.strays > _COMMON


def is_at(value: Value, limit: float) -> Value:
    return abs(value - limit) < 0.01


def noise_levels(scene: Scene, probe: Probe, lag: int = 1) -> np.ndarray:
    """Each channel's robust deviation, from mixed differences, which cancel slopes and straight edges."""
    across, down = lag * probe.axes[0], lag * (probe.axes + [2 * probe.axes[0]])[1]
    corners = np.stack([probe.read(scene.image, offset) for offset in (0, across + down, across, down)])
    corners = corners[..., probe.even]
    differences = abs(corners[0] + corners[1] - corners[2] - corners[3])
    is_free = ~(is_at(corners, scene.scale.lowest) | is_at(corners, scene.scale.highest)).any(0)
    # A flat background says nothing about the noise beside it, unless nearly all of the image is flat.
    is_varied = (corners[0] != corners[1]) & (corners[2] != corners[3]) & (differences > 0)
    levels = np.zeros(scene.channels)
    for channel, free in enumerate(is_free):
        flat = free & (np.ptp(corners[:, channel], axis=0) == 0)
        if np.count_nonzero(free & is_varied[channel]) > 0.02 * np.count_nonzero(free):
            usable = np.sort(differences[channel, free & ~flat])
            levels[channel] = usable[len(usable) // 2] / 1.349
    return levels


@kernel
def _clamp(at: At, work: Slots, sums: Slots, image: Planes, near: Window, rule: tuple, out: Planes) -> None:
    """Bring lone outliers into their neighbours' range, and count them."""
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
def _replace(at: At, work: Slots, sums: Slots, image: Planes, rule: tuple, medians: Planes) -> None:
    """Keep the median only in place of a suspect value."""
    low, high, far = rule
    for channel in range(image.shape[0]):
        value, middle = image[channel, at], medians[channel, at]
        is_suspect = is_at(value, low) | is_at(value, high) | (abs(value - middle) > far)
        medians[channel, at] = where(is_suspect, middle, value)


def clamped(scene: Scene, noise: Noise) -> tuple[Planes, Noise]:
    """The image without its lone outliers, and `noise` with their shares filled in."""
    grid, offsets = scene.grid, directions(scene) @ scene.grid.strides
    near, out = Window(np.concatenate([offsets, -offsets]), grid.valid), grid.planes(scene.channels)
    counts = grid.run(_clamp, scene.image, near, (grid.counted, *noise.limits, noise.far), out, sums=3)
    # A handful is no evidence of impulse noise, however small the image.
    pepper, salt, total = (np.maximum(counts - 4, 0) / (max(grid.count, 1) * scene.channels)).tolist()
    return grid.mirror(out), noise._replace(pepper=pepper, salt=salt, strays=max(total - pepper - salt, 0))


def cleaned(scene: Scene, noise: Noise) -> Planes:
    if not noise.has_impulses:
        return clamped(scene, noise)[0]
    image, rule = scene.image, (*noise.limits, noise.far if noise.strays > _COMMON else NEVER)
    for _ in range(REPAIR_HALO):
        medians = median(scene.grid, image, 3)
        scene.grid.run(_replace, image, rule, medians)
        image = medians
    return scene.grid.mirror(image)


class Smoothing:
    """A near-Gaussian blur of deviation `width` finest pixels, as repeated passes of five taps."""

    def __init__(self, scene: Scene, width: float) -> None:
        self.grid, self.passes = scene.grid, math.ceil(width**2 / _WIDEST_PASS)
        self.taps = []
        for axis in scene.grid.axes:
            half = (width * closeness(scene)[axis]) ** 2 / max(self.passes, 1) / 4
            outer = half**2
            inner = 2 * half - 4 * outer
            self.taps.append(np.array([outer, inner, 1 - 2 * inner - 2 * outer, inner, outer]))

    @property
    def noise_gain(self) -> float:
        """What it multiplies the deviation of independent noise by."""
        responses = abs(np.cos(np.outer(np.arange(0.5, 32) * np.pi / 32, range(-2, 3))) @ np.transpose(self.taps))
        return math.sqrt((responses ** (2 * self.passes)).mean(0).prod())

    def __call__(self, planes: Planes) -> Planes:
        if not self.passes:
            return planes
        blur, buffers = Blur(self.grid, np.array(self.taps)), [None, None]
        for turn in range(self.passes):
            planes = buffers[turn % 2] = blur(planes, buffers[turn % 2])
        return self.grid.mirror(planes)
