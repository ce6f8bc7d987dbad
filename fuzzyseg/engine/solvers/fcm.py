"""The solvers that most methods are composed from: fuzzy c-means on pixels, and on histogram levels."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fuzzyseg.core import histogram
from fuzzyseg.core.fuzzy import pull, squared_distance, weighted_means
from fuzzyseg.core.grid import Grid
from fuzzyseg.core.steps import Data, Terms, objective, partition
from fuzzyseg.engine.scene import Scene
from fuzzyseg.engine.settings import Settings
from fuzzyseg.engine.solvers.base import Fit, Iterative
from fuzzyseg.engine.solvers.start import start_from_levels
from fuzzyseg.runtime.compiler import kernel
from fuzzyseg.runtime.devices import HOST
from fuzzyseg.runtime.lanes import At, Planes, Slots

Prefilter = Callable[[Scene, Settings], Planes]
SpatialTerm = Callable[[Scene, Settings], tuple[Planes, Terms]]
"""The image to cluster, and what is added to its costs."""
MembershipFilter = Callable[[Planes, Planes], Planes]
"""Filters memberships into the second planes, and returns those."""
Bandwidth = Callable[[Grid, Planes, Scene], float]
"""The h of the Gaussian kernel, for some planes of samples."""


@kernel
def _sum(at: At, work: Slots, sums: Slots, image: Planes, mean: np.ndarray, counted: Planes) -> None:
    pull(sums, 0, counted[at], image, at, mean)


@kernel
def _sum_deviations(
    at: At, work: Slots, sums: Slots, image: Planes, mean: np.ndarray, counted: Planes
) -> None:
    squared = squared_distance(image, at, mean, 0)
    sums[0] += counted[at] * squared
    sums[1] += counted[at] * squared * squared


def _deviation_moments(grid: Grid, image: Planes) -> np.ndarray:
    """The mean of e and of e**2, where e is a sample's squared distance from the mean."""
    origin = np.zeros((1, image.shape[0]), np.float32)
    mean = weighted_means(grid.run(_sum, image, origin, grid.counted, sums=origin.size + 1), origin)
    return grid.run(_sum_deviations, image, mean.astype(np.float32), grid.counted, sums=2) / grid.count


def variance_bandwidth(grid: Grid, image: Planes, scene: Scene) -> float:
    return max(_deviation_moments(grid, image)[0], 1e-12)


def deviation_bandwidth(grid: Grid, image: Planes, scene: Scene) -> float:
    """Gong's rule: the standard deviation of e. The floor serves two equal, noiseless classes."""
    mean, mean_square = _deviation_moments(grid, image)
    variance = max(mean_square - mean**2, 0) * grid.count / max(grid.count - 1, 1)
    return max(math.sqrt(variance), 0.1 * mean, 1e-12)


class Fcm(Iterative):
    """Fuzzy c-means on pixels, with a Gaussian kernel if given a bandwidth."""

    membership_filter: MembershipFilter | None = None

    def __init__(
        self,
        scene: Scene,
        settings: Settings,
        spatial: SpatialTerm | None = None,
        bandwidth: Bandwidth | None = None,
    ) -> None:
        super().__init__(scene, settings)
        self.image, self.terms = spatial(scene, settings) if spatial else (scene.image, Terms())
        self.bandwidth = bandwidth

    @property
    def samples(self) -> tuple[Grid, Planes]:
        """What the centres are fitted to."""
        return self.grid, self.image

    def data(self, centers: np.ndarray, image: Planes | None = None) -> Data:
        sharpness = 1 / self.statistics["bandwidth"] if self.bandwidth else None
        image = self.image if image is None else image
        return Data(image, np.ascontiguousarray(centers, np.float32), self.settings.fuzziness, sharpness)

    def measure(self) -> dict[str, Any]:
        return {"bandwidth": float(self.bandwidth(*self.samples, self.scene))} if self.bandwidth else {}

    def step(self, centers: np.ndarray) -> np.ndarray:
        grid, image = self.samples
        return partition(grid, self.data(centers, image), self.terms, counted=grid.counted)

    def objective_at(self, centers: np.ndarray) -> float | None:
        grid, image = self.samples
        total = objective(grid, self.data(centers, image), self.terms, grid.counted)
        return total if self.bandwidth else total / self.scene.scale.gain**2

    def memberships(self, fit: Fit) -> Planes:
        memberships = self.grid.planes(len(fit.centers))
        partition(self.grid, self.data(fit.centers), self.terms, memberships=memberships)
        if self.membership_filter:
            return self.membership_filter(memberships, self.grid.planes(len(fit.centers)))
        return memberships

    def labels(self, fit: Fit) -> Planes:
        if self.membership_filter:
            return super().labels(fit)
        labels = self.grid.planes(1, np.uint8)  # straight from the costs, with no plane for each class
        partition(self.grid, self.data(fit.centers), self.terms, labels=labels)
        return labels


class Levels(Fcm):
    """Clusters one filtered image. If that is grey, its histogram stands in for its pixels."""

    def __init__(
        self,
        scene: Scene,
        settings: Settings,
        prefilter: Prefilter | None = None,
        bandwidth: Bandwidth | None = None,
    ) -> None:
        super().__init__(scene, settings, bandwidth=bandwidth)
        self.image = prefilter(scene, settings) if prefilter else scene.image
        self.table: np.ndarray | None = None

    def tally(self) -> np.ndarray | None:
        if self.table is None and self.scene.channels == 1 and self.grid.device is HOST:
            self.table = histogram.tally_plane(self.grid, self.image[0])
        return self.table

    def use_tally(self, table: np.ndarray) -> None:
        self.table = table

    @functools.cached_property
    def samples(self) -> tuple[Grid, Planes]:
        if (table := self.tally()) is None:
            return self.grid, self.image
        levels, counts = histogram.levels(table)
        return Grid.of_samples(levels[None], counts)

    def start(self, classes: int) -> np.ndarray:
        table = self.tally()
        return (
            super().start(classes) if table is None else start_from_levels(*histogram.levels(table), classes)
        )
