"""Sets the prior from how the classes lie: broad regions get a strong one, intricate ones a weak one."""

from __future__ import annotations

import math

import numpy as np

from fuzzyseg.engine.scene import Scene
from fuzzyseg.methods.adaptive import constants
from fuzzyseg.methods.adaptive.probe import Probe, directions
from fuzzyseg.methods.adaptive.start import Start
from fuzzyseg.methods.adaptive.sweeps import Prior, Sweeper
from fuzzyseg.runtime.compiler import kernel
from fuzzyseg.runtime.lanes import At, Planes, Slots, log, maximum

_PLANE_TOTAL = 2 + math.sqrt(2)  # of the nearness of the four directions among square pixels
_FEWEST_SWEEPS, _MOST_SWEEPS = 4, 20
_LEAST_SHARE = 0.32  # of the full strength, in the first sweeps
_MOST_KIN = 16  # classes; beyond that, the table costs more than it brings


def nearness(scene: Scene) -> np.ndarray:
    """Each direction's weight at strength 1. A voxel's add up to no more than a pixel's."""
    weights = directions(scene)[1]
    return weights * _PLANE_TOTAL / max(weights.sum(), _PLANE_TOTAL)


def size_favours(start: Start) -> np.ndarray:
    """Correlated noise makes neighbours agree by itself, so their votes no longer tell how rare a class is."""
    return start.correlation * np.log(start.shares + 1e-4)


def _gentle(start: Start) -> float:
    return constants.GENTLE / (1 - start.correlation)


def first_prior(start: Start, directions: int, given: float | None) -> Prior:
    """With strengths in place of weights: they are yet to be multiplied by `nearness`."""
    strength = _gentle(start) if given is None else given
    return Prior(np.full(directions, strength), size_favours(start), np.zeros((0, 0)), constants.MOST_VOTES)


def learned(prior: Prior, start: Start, probe: Probe, sweeper: Sweeper) -> Prior:
    """The strengths and kinship follow the log odds against crossing from one class into another."""
    labels, classes = sweeper.labels[0], len(start.seeds)
    if classes == 1 or not len(sweeper.offsets):
        return prior
    rows = (probe.read(labels).astype(int) - 1) * classes - 1
    pairs = [
        np.bincount(rows + probe.read(labels, step), probe.weights, classes**2) for step in sweeper.offsets
    ]
    table = np.reshape(pairs, (-1, classes, classes))
    table = table + table.transpose(0, 2, 1) + 0.1 / len(rows)
    same, is_crossing = table.diagonal(0, 1, 2), ~np.eye(classes, dtype=bool)
    odds = np.log(np.sqrt(same[:, :, None] * same[:, None]) / table)
    by_direction = np.average(odds, (1, 2), table * is_crossing).clip(0.1)
    strengths = (constants.PRIOR_SLOPE * by_direction**1.5).clip(constants.WEAKEST, constants.STRONGEST)
    strengths /= 1 - start.correlation
    kinship = 1 - is_crossing * (odds.mean(0) / by_direction.mean()).clip(0.5, 1.5) ** 0.8
    return prior._replace(weights=strengths, kinship=kinship if 2 < classes <= _MOST_KIN else prior.kinship)


def schedule(prior: Prior, start: Start, gap: float) -> list[float]:
    """The share of the prior's strength in each sweep of the labelling, for classes `gap` deviations apart."""
    sweeps = np.clip(constants.SWEEPS / max(gap, 1), _FEWEST_SWEEPS, _MOST_SWEEPS)
    first = max(_gentle(start) / max(prior.strength, _gentle(start)), _LEAST_SHARE)
    return np.interp(np.linspace(0, 1, int(sweeps)), [0.5, 0.9], [first, 1]).tolist()


@kernel
def _log_shares(at: At, work: Slots, sums: Slots, priors: Planes, out: Planes) -> None:
    total = 1e-30
    for k in range(priors.shape[0]):
        total += maximum(priors[k, at], 0.0)
    for k in range(priors.shape[0]):
        out[k, at] = log(maximum(priors[k, at], 0.0) / total + 1e-3)  # no map rules a class out altogether


def log_priors(scene: Scene) -> Planes:
    """The user's probability maps as evidence. Where all are 0, they favour no class."""
    assert scene.priors is not None
    out = scene.grid.planes(scene.priors.shape[0])
    scene.grid.run(_log_shares, scene.priors, out)
    return out
