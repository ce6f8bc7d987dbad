"""What is measured around each pixel of a slice: its colour and texture at scales from 1 to 32 pixels."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Sequence

import numpy as np

from fuzzyseg.core.grid import Grid
from fuzzyseg.engine.scene import Scene
from fuzzyseg.methods.taught.exposure import Exposure
from fuzzyseg.runtime.compiler import kernel
from fuzzyseg.runtime.host import HOST
from fuzzyseg.runtime.lanes import At, Planes, Slots, Value, maximum, sqrt

LEVELS = 6
"""The image, and copies of it each blurred twice as widely as the last."""
REACH = 43
"""How far from a pixel its features look."""

_MOST_HUES = 4
_PRICE_PER_LEVEL = 1.2  # a wide feature has fewer independent values under a stroke
_TEXTURE_PRICE, _DIRECTION_PRICE = 2.0, 6.0  # a few strokes may share a direction by chance
# For the texture of each of the first levels: the levels of the blurs that average it, and its planes of direction.
_SCALES = ((range(4), 2), (range(4), 0), (range(1, 4), 2), (range(2, 5), 0))
_TEXTURES = sum(2 + directions for _, directions in _SCALES)
# How much pictures of one kind still differ once evened out: deviations of two logarithms, and a share of the spread.
_GAIN_DRIFT, _TEXTURE_DRIFT, _OFFSET_DRIFT = 0.3, 0.4, 0.35


def components_of(values: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """For marked (pixel, channel) values: a row for brightness, and rows for the hues that tell classes apart."""
    channels, spreads = values.shape[1], values.std(0)
    spreads = np.maximum(spreads, 0.1 * spreads.max() + 1e-6)
    colours = (values - values.mean(0)) / spreads
    colours -= colours.mean(1, keepdims=True)
    means = np.array([colours[classes == k].mean(0) for k in range(classes.max() + 1)])
    scatter = means.T @ means / len(means) + 0.1 * colours.T @ colours / len(colours)
    brightness = np.full(channels, channels**-0.5)
    hues = np.linalg.eigh(scatter - np.outer(brightness, brightness))[1].T[:0:-1][:_MOST_HUES]
    return np.vstack([brightness, hues]) * spreads.mean() / spreads


@kernel
def _smooth(
    at: At, work: Slots, sums: Slots, planes: Planes, steps: tuple, valid: Planes | None, out: Planes
) -> None:
    share = 0.0625 if valid is None else valid[at] / maximum(_tent(valid, at, steps), 1.0)
    for plane in range(planes.shape[0]):
        out[plane, at] = share * _tent(planes[plane], at, steps)


def _tent(plane: Planes, at: At, steps: tuple) -> Value:
    down, right = steps
    corners = plane[at - down - right] + plane[at - down + right] + plane[at + down - right]
    sides = plane[at - down] + plane[at + down] + plane[at - right] + plane[at + right]
    return corners + plane[at + down + right] + 2.0 * sides + 4.0 * plane[at]


def _rise(plane: Planes, at: At, offset: int, valid: Planes | None) -> Value:
    rise = plane[at + offset] - plane[at]
    return rise if valid is None else rise * valid[at + offset]


def _change(plane: Planes, at: At, offset: int, valid: Planes | None) -> Value:
    return abs(_rise(plane, at, offset, valid)) + abs(_rise(plane, at, -offset, valid))


@kernel
def _measure(
    at: At, work: Slots, sums: Slots, levels: tuple, steps: tuple, valid: Planes | None, out: tuple
) -> None:
    (fine, coarse), (down, right), (local, slope) = levels, steps, out
    kept = 1.0 if valid is None else valid[at]
    band, gradient = 0.0, 0.0
    for component in range(fine.shape[0]):
        plane = coarse[component]
        detail = fine[component, at] - plane[at]
        dy = _rise(plane, at, down, valid) - _rise(plane, at, -down, valid)
        dx = _rise(plane, at, right, valid) - _rise(plane, at, -right, valid)
        band, gradient = band + detail * detail, gradient + dy * dy + dx * dx
    local[0, at] = sqrt(band)
    if local.shape[0] > 1:
        local[1, at] = kept * (_change(fine[0], at, right, valid) - _change(fine[0], at, down, valid))
        local[2, at] = kept * (
            _change(fine[0], at, down + right, valid) - _change(fine[0], at, down - right, valid)
        )
    slope[at] = kept * sqrt(sqrt(gradient))


@kernel
def _take_root(at: At, work: Slots, sums: Slots, plane: Planes) -> None:
    plane[at] = sqrt(plane[at])


@kernel
def _project(
    at: At, work: Slots, sums: Slots, channels: Planes, weights: np.ndarray, valid: Planes, out: Planes
) -> None:
    for component in range(len(weights)):
        total = 0.0
        for channel in range(channels.shape[0]):
            total += weights[component, channel] * channels[channel, at]
        out[component, at] = (total + weights[component, channels.shape[0]]) * valid[at]


class _Workspace(threading.local):
    """A thread's planes, kept from one sheet to the next: fresh memory would cost a third of the time."""

    def __init__(self) -> None:
        self.buffers: list[Planes] = []

    def planes(self, number: int, count: int, length: int) -> Planes:
        """In the buffer of that number, with whatever it held before."""
        if number == len(self.buffers) or len(self.buffers[number]) < count * length:
            del self.buffers[number:]
            self.buffers.append(HOST.zeros((count * length,), np.float32))
        return self.buffers[number][: count * length].reshape(count, length)


_WORKSPACE = _Workspace()


class Sheet:
    """One slice of a scene, on a grid whose border is wide enough for the features.

    Its planes last until the same thread makes another sheet.
    """

    def __init__(self, scene: Scene, z: int, components: np.ndarray, exposure: Exposure) -> None:
        whole, count = scene.grid, len(components)
        self.grid = grid = Grid((1, *whole.shape[1:]), 1 << LEVELS - 2)
        valid = whole.view(whole.valid)[z, None] if whole.is_masked else None
        channels = grid.load(whole.view(scene.image)[:, z, None], valid, None)
        self.valid = grid.valid if grid.is_masked else None
        self._numbers = itertools.count()
        self._spare = self.planes(2 * max(count + 1, 3)).reshape(2, -1, grid.length)
        self.features = self.planes(LEVELS * count + _TEXTURES)
        """The levels, each with a plane for every component, and each scale's roughness, directions and slope."""
        self.levels = self.features[: LEVELS * count].reshape(LEVELS, count, -1)
        weights = np.column_stack([exposure.gain * components, components @ exposure.offsets])
        grid.run(_project, channels, weights.astype(np.float32, order="C"), grid.valid, self.levels[0])
        for level in range(LEVELS - 1):
            self.blur(self.levels[level], [level], self.levels[level + 1])
        rest = self.features[LEVELS * count :]
        for scale, (blurs, directions) in enumerate(_SCALES):
            textures, rest = np.split(rest, [2 + directions])
            levels, local = (self.levels[scale], self.levels[scale + 1]), self.scratch(1 + directions)
            grid.run(_measure, levels, self._steps(blurs[0]), self.valid, (local, textures[-1]))
            self.blur(local, blurs, textures[:-1])
            grid.run(_take_root, textures[0])

    def planes(self, count: int) -> Planes:
        """New planes, which are not cleared."""
        return _WORKSPACE.planes(next(self._numbers), count, self.grid.length)

    def scratch(self, count: int) -> Planes:
        """Planes to fill and then blur, which overwrites them."""
        return self._spare[1, :count]

    def blur(self, planes: Planes, levels: Sequence[int], out: Planes) -> Planes:
        """A mean over valid pixels with weights (1 2 1) along both axes, 2**level apart, for each level in turn."""
        for number, level in enumerate(levels):
            target = out if level == levels[-1] else self._spare[number % 2, : len(planes)]
            self.grid.run(_smooth, self.grid.mirror(planes), self._steps(level), self.valid, target)
            planes = target
        return out

    def _steps(self, level: int) -> tuple[int, int]:
        return int(self.grid.strides[1]) << level, 1 << level


def terms(components: int) -> tuple[np.ndarray, np.ndarray]:
    """The (feature, term) sums that the classes are learnt from, and the price of a weight on each.

    They are the features and the differences between levels. Those add nothing new, but they make it as cheap
    to use a contrast as a brightness.
    """
    features = np.eye(LEVELS * components + _TEXTURES)
    contrasts = features[:, : (LEVELS - 1) * components] - features[:, components : LEVELS * components]
    prices = np.repeat(_PRICE_PER_LEVEL ** np.arange(LEVELS), components)
    textures = [
        price * _PRICE_PER_LEVEL**scale
        for scale, (_, directions) in enumerate(_SCALES)
        for price in (_TEXTURE_PRICE, *directions * [_DIRECTION_PRICE], _TEXTURE_PRICE)
    ]
    return np.hstack([features, contrasts]), np.concatenate([prices, textures, prices[:-components]])


def drifted(features: np.ndarray, memberships: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """(pixel, feature) values as other pictures might show them, each with an exposure and a grain of its own.

    They drift as far as the likest two classes differ in colour, for a faint cue may be all that parts them.
    """
    count = len(features)
    levels, textures = features[:, :-_TEXTURES].reshape(count, LEVELS, -1), features[:, -_TEXTURES:]
    middle = levels[:, 0].mean(0)
    means = memberships.T @ levels[:, 0] / (memberships.sum(0)[:, None] + 1e-6)
    gaps = np.linalg.norm(means[:, None] - means, axis=-1)[np.triu_indices(len(means), 1)]
    extent = min(0.5 * gaps.min() / np.sqrt(levels[:, 0].var(0).sum() + 1e-6), 1)
    gain, grain = random.lognormal(0, [_GAIN_DRIFT, _TEXTURE_DRIFT], (count, 2)).T[..., None] ** extent
    offsets = random.normal(middle, _OFFSET_DRIFT * extent * levels[:, 2].std(0), (count, 1, len(middle)))
    levels = gain[..., None] * (levels - middle) + offsets
    powers = [power for _, directions in _SCALES for power in (0.5, *directions * [1], 0.5)]
    return np.hstack([levels.reshape(count, -1), textures * (gain * grain) ** powers])
