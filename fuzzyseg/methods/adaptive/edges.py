"""What follows from pixels on an outline being mixtures: doubt, partial volumes, and rims of a third class."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from fuzzyseg.core.fuzzy import squared_distance
from fuzzyseg.core.grid import Window
from fuzzyseg.engine.scene import Scene
from fuzzyseg.methods.adaptive import constants
from fuzzyseg.methods.adaptive.division import class_means
from fuzzyseg.methods.adaptive.noise import NEVER, Smoothing
from fuzzyseg.methods.adaptive.picture import fine_axes, tamed
from fuzzyseg.methods.adaptive.probe import median_of
from fuzzyseg.methods.adaptive.study import Study
from fuzzyseg.methods.adaptive.sweeps import Prior, Sweeper, normalise, or_on_outline
from fuzzyseg.runtime.compiler import kernel
from fuzzyseg.runtime.lanes import At, Planes, Slots, exp, log, maximum, minimum, sqrt, where

HALO = 2
"""How much further rims and partial volumes look than the sweeps do."""
_DEPTH = 3
_PRESENCE_BLUR, _VALUE_BLUR = 1.2, 0.5


class Edges(NamedTuple):
    temperature: float
    """Memberships are the sweeps' to the power of one over this, so that they claim as many errors as there are."""
    pure: np.ndarray
    """(class, channel): the classes away from their outlines. Mixed pixels pull the centres inwards."""
    deviation: float
    """Of the noise that is left when partial volumes are worked out."""
    rims: np.ndarray
    """The lower and upper threshold of each class that is never as thin as a blurred edge."""

    @classmethod
    def measure(cls, study: Study, labels: Planes, centers: np.ndarray, gap: float) -> Edges:
        """`gap` is the deviations between the closest classes."""
        probe, classes = study.probe, len(centers)
        own, values = probe.read(labels).astype(int) - 1, tamed(probe.read(study.cleaned)).astype(float)
        steps = [sign * step for step in probe.axes for sign in (1, -1)]
        around = np.array(
            [
                [
                    np.where(probe.spans(step, depth), probe.read(labels, depth * step), own + 1)
                    for step in steps
                ]
                for depth in range(1, _DEPTH + 1)
            ]
        )
        is_same = around == own + 1
        # How far pixels beside an outline lie towards the class across it: 0 if edges are sharp.
        side, beside = np.nonzero(~is_same[0] & probe.is_even)
        across = centers[around[0, side, beside] - 1] - centers[own[beside]]
        shifts = ((values.T[beside] - centers[own[beside]]) * across).sum(1) / ((across**2).sum(1) + 1e-9)
        temperature = np.dot(constants.DOUBT, [1, 1 / max(gap, 1), median_of(shifts)])
        inwardness = probe.weights * np.exp(4 * _DEPTH * (is_same.mean((0, 1)) - 1))
        pure = np.where(
            np.bincount(own, None, classes)[:, None], class_means(values, inwardness, own, classes), centers
        )
        gain = Smoothing(study.scene.grid, study.scene.spacing, _VALUE_BLUR).noise_gain
        rims = np.zeros((0, 2))
        if study.scene.channels == 1:
            order = centers[:, 0].argsort()
            cuts = (centers[order[1:], 0] + centers[order[:-1], 0]) / 2
            inner = class_means(is_same.all((0, 1))[None], probe.weights, own, classes)[order[1:-1], 0]
            rims = np.c_[cuts[:-1], cuts[1:]][inner > constants.BROAD]
        return cls(float(np.clip(temperature, 1, 3)), pure, study.noise.sigma * gain + 1, rims)


@kernel
def _sharpen(
    at: At, work: Slots, sums: Slots, given: tuple, axes: Window, rims: np.ndarray, out: tuple
) -> None:
    image, smoothed = given
    here, steepest = smoothed[0, at], 0.0
    sharp = here
    for step in axes.offsets:
        first, last = smoothed[0, at - 2 * step], smoothed[0, at + 2 * step]
        low, high = minimum(first, last), maximum(first, last)
        rise, fall = smoothed[0, at + step] - here, here - smoothed[0, at - step]
        # With no ledge on either side, the pixel lies on one slope from a darker class to a brighter.
        is_slope = (rise * fall > 0.0) & (minimum(abs(rise), abs(fall)) > 0.12 * (high - low))
        is_slope = is_slope & (axes.valid[at - 2 * step] * axes.valid[at + 2 * step] * axes.valid[at] > 0.0)
        for rim in range(len(rims)):
            is_between = (
                (low < rims[rim, 0]) & (rims[rim, 0] < here) & (here < rims[rim, 1]) & (rims[rim, 1] < high)
            )
            is_rim = is_slope & is_between & (high - low > steepest)
            sharp = where(is_rim, where(here - low < high - here, low, high), sharp)
            steepest = where(is_rim, high - low, steepest)
    out[0][0, at], out[1][0, at] = where(steepest > 0.0, sharp, image[0, at]), sharp


def without_rims(scene: Scene, image: Planes, smoothed: Planes, rims: np.ndarray) -> tuple[Planes, Planes]:
    """Where a blurred edge passes through the values of a class, its pixels take those of the nearer side."""
    grid, out = scene.grid, (scene.grid.planes(1), scene.grid.planes(1))
    axes = Window(grid.strides[fine_axes(grid.shape, scene.spacing)], grid.valid)
    grid.run(_sharpen, (image, grid.mirror(smoothed)), axes, rims.astype(np.float32), out)
    return out


@kernel
def _temper(at: At, work: Slots, sums: Slots, memberships: Planes, given: tuple, exponents: tuple) -> None:
    labels, offsets, valid = given
    is_edge = or_on_outline(valid[at] == 0.0, at, labels, offsets)
    best, exponent = -NEVER, where(is_edge, exponents[0], exponents[1])
    for k in range(memberships.shape[0]):
        work[k] = exponent * log(maximum(memberships[k, at], 1e-37))
        best = maximum(best, work[k])
    normalise(work, memberships.shape[0], best)
    for k in range(memberships.shape[0]):
        memberships[k, at] = work[k] * valid[at]


def tempered(sweeper: Sweeper, temperature: float, prior: Prior) -> Planes:
    """In place. Within a region, the cap on the neighbours' votes has already made some of the doubt."""
    grid, memberships = sweeper.grid, sweeper.memberships
    if temperature != 1:
        inner = max(temperature * min(prior.most / (2 * prior.weights.sum() + 1e-9), 1), 1.0)
        given, exponents = (sweeper.labels, sweeper.offsets, grid.valid), (1 / temperature, 1 / float(inner))
        grid.run(_temper, memberships, given, exponents, work=memberships.shape[0])
    return memberships


@kernel
def _share_out(
    at: At, work: Slots, sums: Slots, given: tuple, pure: np.ndarray, rule: tuple, valid: Planes, out: Planes
) -> None:
    """The mean over each pure class and each mixture of two, weighed by its presence nearby and by its fit."""
    (image, presence), (deviation, absent), classes = given, rule, len(pure)
    for k in range(classes):
        work[k] = squared_distance(image, at, pure, k)
    total = 1e-30
    for k in range(classes):
        weight = exp(3.0 * log(presence[k, at] + 1e-6)) * _fit(work[k], deviation)
        work[classes + k], total = weight, total + weight
    for a in range(classes):
        for b in range(a):
            length = 1e-6
            for channel in range(pure.shape[1]):
                length += (pure[a, channel] - pure[b, channel]) * (pure[a, channel] - pure[b, channel])
            along = (work[a] - work[b] + length) / (2.0 * length)
            share = minimum(maximum(along, 0.0), 1.0)
            misfit = maximum(work[a] - length * share * (2.0 * along - share), 0.0)
            weight = 4.0 * (presence[a, at] + absent) * (presence[b, at] + absent) * _fit(misfit, deviation)
            weight *= (
                2.5 * deviation / (sqrt(length) + 2.5 * deviation)
            )  # its density is spread along the line
            work[classes + a] += weight * (1.0 - share)
            work[classes + b] += weight * share
            total += weight
    for k in range(classes):
        out[k, at] = work[classes + k] / total * valid[at]


def _fit(square: float, deviation: float) -> float:
    """A bell with long tails, so that every pixel has some explanation."""
    fit = 1.0 / (1.0 + minimum(square / (6.0 * deviation * deviation), 1e6))
    return fit * fit * fit


def partial_volumes(scene: Scene, cleaned: Planes, memberships: Planes, edges: Edges) -> Planes:
    grid, classes = scene.grid, len(edges.pure)
    image = Smoothing(grid, scene.spacing, _VALUE_BLUR * (edges.deviation > 1))(cleaned)
    given, out = (image, Smoothing(grid, scene.spacing, _PRESENCE_BLUR)(memberships)), grid.planes(classes)
    rule = edges.deviation * math.sqrt(scene.channels), constants.ABSENT
    grid.run(
        _share_out,
        given,
        np.array(edges.pure, np.float32, order="C"),
        rule,
        grid.valid,
        out,
        work=2 * classes,
    )
    return out
