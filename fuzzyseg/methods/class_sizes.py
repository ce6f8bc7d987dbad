"""Fuzzy c-means that stops a large class from drawing a small one's centre towards itself."""

from __future__ import annotations

from typing import Any

import numpy as np

from fuzzyseg.core.fuzzy import (
    pull,
    pull_slots,
    squared_distance,
    store,
    strongest,
    to_memberships,
)
from fuzzyseg.core.steps import Data
from fuzzyseg.engine.method import Method, Parameter
from fuzzyseg.engine.solvers.base import Fit, Solver
from fuzzyseg.engine.solvers.fcm import Levels
from fuzzyseg.runtime.compiler import kernel
from fuzzyseg.runtime.lanes import At, Planes, Slots, Value, where


def _update(at: At, work: Slots, data: Data, cost_factors: np.ndarray) -> Value:
    for k in range(len(data.centers)):
        work[k] = squared_distance(data.image, at, data.centers, k) * cost_factors[k]
    return to_memberships(work, len(data.centers), data.fuzziness)


@kernel
def _sum_sizes(at: At, work: Slots, sums: Slots, data: Data, ones: np.ndarray, counted: Planes) -> None:
    """Each class's sum of memberships, then each one's count of pixels."""
    _update(at, work, data, ones)
    classes = len(data.centers)
    label, number = strongest(work, classes), 0.0
    for k in range(classes):
        number += 1.0
        sums[k] += work[k] * counted[at]
        sums[classes + k] += where(label == number, counted[at], 0.0)


@kernel
def _step(
    at: At,
    work: Slots,
    sums: Slots,
    data: Data,
    cost_factors: np.ndarray,
    label_weights: np.ndarray,
    counted: Planes,
) -> None:
    """The pulls on the centres, and then the objective."""
    objective, classes = _update(at, work, data, cost_factors), len(data.centers)
    label, number, weight = strongest(work, classes), 0.0, 0.0
    for k in range(classes):
        number += 1.0
        weight = where(label == number, label_weights[k] * counted[at], weight)
    for k in range(classes):
        pull(sums, k, weight * work[classes + k], data.image, at, data.centers)
    sums[classes * (data.centers.shape[1] + 1)] += weight * objective


@kernel
def _memberships(
    at: At, work: Slots, sums: Slots, data: Data, cost_factors: np.ndarray, valid: Planes, out: Planes
) -> None:
    _update(at, work, data, cost_factors)
    store(at, work, valid, out)


class SizeInsensitive(Levels):
    labels = Solver.labels

    def _factors(self, centers: np.ndarray) -> np.ndarray:
        """What scales each class's costs, and what weighs the pixels that carry each label."""
        (grid, image), classes = self.samples, len(centers)
        factors = np.ones((2, classes), np.float32)
        totals = grid.run(
            _sum_sizes,
            self.data(centers, image),
            factors[0],
            grid.counted,
            work=2 * classes,
            sums=2 * classes,
        )
        soft, hard = totals.reshape(2, classes) / grid.count
        if self.settings.params["variant"] == "sums":
            factors[0] = 1 / np.maximum(soft, 1e-12)
        else:
            factors[1] = (np.maximum(1 - hard, 0) / max(1 - hard.min(), 1e-12)) ** self.settings.fuzziness
        return factors

    def _totals(self, centers: np.ndarray) -> np.ndarray:
        (grid, image), slots = self.samples, {"work": 2 * len(centers), "sums": pull_slots(centers) + 1}
        return grid.run(_step, self.data(centers, image), *self._factors(centers), grid.counted, **slots)

    def step(self, centers: np.ndarray) -> np.ndarray:
        return self._totals(centers)[:-1]

    def objective_at(self, centers: np.ndarray) -> float:
        pixels = (
            self.samples[0].count if self.settings.params["variant"] == "sums" else 1
        )  # sizes are shares here
        return self._totals(centers)[-1] / pixels / self.scene.scale.gain**2

    def conclude(self, centers: np.ndarray) -> dict[str, Any]:
        return {"cost_factors": self._factors(centers)[0].tolist()}

    def memberships(self, fit: Fit) -> Planes:
        factors, out = (
            np.array(fit.statistics["cost_factors"], np.float32),
            self.grid.planes(len(fit.centers)),
        )
        self.grid.run(
            _memberships, self.data(fit.centers), factors, self.grid.valid, out, work=2 * len(factors)
        )
        return out


METHODS = [
    Method(
        "csifcm",
        SizeInsensitive,
        "Cluster-size-insensitive fuzzy c-means",
        "Classes of very unequal size in a clean image. It ignores where pixels are. "
        "When one class has nearly every pixel, Noordam's weights can draw both centres to the other: use the "
        "variant `sums` then.",
        "Noordam, van den Broek and Buydens 2002, Chemometrics and Intelligent Laboratory Systems 64(1):65-78",
        reading="The variant `sums` is rebuilt from a description, and is probably Liu, Hou and Liu 2015.",
        parameters=(
            Parameter(
                "variant",
                "noordam",
                "weigh pixels by their class's count, or divide costs by the class's sum of memberships",
                choices=("noordam", "sums"),
            ),
        ),
        window=None,
        plane_count=(1, 1),
        fits_on_sample=True,
    )
]
