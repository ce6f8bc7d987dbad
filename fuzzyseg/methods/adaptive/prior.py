"""Sets the prior from how the classes lie: broad regions get a strong one, intricate ones a weak one."""

from __future__ import annotations

import math

import numpy as np

from fuzzyseg.engine.scene import Scene
from fuzzyseg.methods.adaptive.probe import Probe, directions
from fuzzyseg.methods.adaptive.start import Start
from fuzzyseg.methods.adaptive.sweeps import Prior, Sweeper

GENTLE = 0.7
"""A strength at which boundaries still move freely. Every run of sweeps begins with it."""
_WEAKEST, _STRONGEST = 0.6, 3.0
_PLANE_TOTAL = 2 + math.sqrt(2)  # of the nearness of the four directions among square pixels
_MOST_KIN = 16  # classes; beyond that, the table costs more than it brings


def nearness(scene: Scene) -> np.ndarray:
    """Each direction's weight at strength 1. A voxel's add up to no more than a pixel's."""
    weights = directions(scene)[1]
    return weights * _PLANE_TOTAL / max(weights.sum(), _PLANE_TOTAL)


def size_favours(start: Start) -> np.ndarray:
    """Correlated noise makes neighbours agree by itself, so their votes no longer tell how rare a class is."""
    return start.correlation * np.log(start.shares + 1e-4)


def first_prior(start: Start, directions: int, strength: float) -> Prior:
    """With strengths in place of weights: they are yet to be multiplied by `nearness`."""
    return Prior(np.full(directions, strength), size_favours(start) / 2, np.zeros((0, 0)))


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
    strengths = (1.25 * (by_direction / 3) ** 1.5).clip(_WEAKEST, _STRONGEST) / (1 - start.correlation)
    kinship = 1 - is_crossing * (odds.mean(0) / by_direction.mean()).clip(0.5, 1.5) ** 0.8
    return Prior(strengths, prior.favours, kinship if 2 < classes <= _MOST_KIN else prior.kinship)
