"""Colour methods that cluster the regions of a watershed, each weighted by its size."""

from __future__ import annotations

import functools
from abc import abstractmethod
from functools import partial

import numpy as np

from fuzzyseg.core.fuzzy import harden, pull, pull_slots, store, to_memberships
from fuzzyseg.core.grid import Grid, spread_out
from fuzzyseg.core.morphology import in_float_order, watershed
from fuzzyseg.core.steps import Data, partition
from fuzzyseg.engine.color import colors_to_features
from fuzzyseg.engine.method import Method, Parameter
from fuzzyseg.engine.scene import Scene
from fuzzyseg.engine.settings import Settings
from fuzzyseg.engine.solvers.base import START_SAMPLE, Fit
from fuzzyseg.engine.solvers.fcm import Fcm
from fuzzyseg.methods.colony import ant_colony
from fuzzyseg.methods.gradients import REACH, color_gradient, reconstructed_gradient
from fuzzyseg.runtime.compiler import kernel
from fuzzyseg.runtime.lanes import At, Planes, Slots, log, maximum, sqrt


class Regions(Fcm):
    def __init__(self, scene: Scene, settings: Settings) -> None:
        super().__init__(scene, settings)
        grid = scene.grid
        self.valid = grid.view(grid.valid) > 0
        self.regions = watershed(self.relief() if grid.count else np.zeros(grid.shape), self.valid)
        self.region_of = self.regions[self.valid] - 1
        self.sizes = np.bincount(self.region_of)

    @abstractmethod
    def relief(self) -> np.ndarray: ...

    @abstractmethod
    def describe(self) -> np.ndarray:
        """Each region's features, as (feature, region)."""

    @functools.cached_property
    def features(self) -> np.ndarray:
        return self.describe()

    @functools.cached_property
    def samples(self) -> tuple[Grid, Planes]:
        return Grid.of_samples(self.features, self.sizes)

    def start_sample(self) -> np.ndarray:
        chosen = self.region_of[spread_out(len(self.region_of), START_SAMPLE)]
        return np.ascontiguousarray(self.features[:, chosen], np.float32)

    def update(self, centers: np.ndarray, memberships: Planes | None) -> np.ndarray:
        grid, features = self.samples
        return partition(
            grid, self.data(centers, features), self.terms, counted=grid.counted, memberships=memberships
        )

    def step(self, centers: np.ndarray) -> np.ndarray:
        return self.update(centers, None)

    def _region_memberships(self, fit: Fit) -> Planes:
        memberships = self.samples[0].planes(len(fit.centers))
        self.update(fit.centers, memberships)
        return memberships

    def _painted(self, planes: Planes) -> Planes:
        """Planes of the regions' values, spread over their pixels."""
        out = self.grid.planes(len(planes), planes.dtype)
        self.grid.view(out)[:] = np.pad(self.samples[0].view(planes)[:, 0, 0], ((0, 0), (1, 0))).take(
            self.regions, 1
        )
        return out

    def memberships(self, fit: Fit) -> Planes:
        return self._painted(self._region_memberships(fit))

    def labels(self, fit: Fit) -> Planes:
        return self._painted(harden(self.samples[0], self._region_memberships(fit)))


class Superpixels(Regions):
    def relief(self) -> np.ndarray:
        return reconstructed_gradient(self.scene, self.settings)

    def describe(self) -> np.ndarray:
        starts, medians = self.sizes.cumsum() - self.sizes, []
        middles = starts + np.array([self.sizes // 2, (self.sizes - 1) // 2])
        for channel in self.grid.view(self.scene.source):
            keys = np.left_shift(self.region_of, 32, dtype=np.int64)  # one sort, by region and then by value
            keys += in_float_order(channel[self.valid].view(np.int32))
            keys.sort()
            medians.append(in_float_order(keys[middles].astype(np.int32)).view(np.float32).mean(0))
        return colors_to_features(np.transpose(medians), self.scene.color_space, self.scene.scale).T


@kernel
def _by_feature_distance(
    at: At, work: Slots, sums: Slots, data: Data, shifts: np.ndarray, flags: tuple, memberships: Planes | None
) -> None:
    """`shifts` make the features positive, as the symmetric Kullback-Leibler divergence needs.

    The sums are the pulls on the centres, and then the objective.
    """
    (valid, counted), classes = flags, len(data.centers)
    for k in range(classes):
        total = 0.0
        for feature in range(len(shifts)):
            a = maximum(data.image[feature, at] + shifts[feature], 1e-3)
            b = maximum(data.centers[k, feature] + shifts[feature], 1e-3)
            divergence = (a - b) * log(a / b)
            total += divergence * divergence
        work[k] = sqrt(total)
    sums[classes * (len(shifts) + 1)] += to_memberships(work, classes, data.fuzziness) * counted[at]
    store(at, work, valid, memberships)
    for k in range(classes):
        pull(sums, k, work[classes + k] * counted[at], data.image, at, data.centers)


class Basins(Regions):
    def __init__(self, scene: Scene, settings: Settings) -> None:
        super().__init__(scene, settings)
        is_chroma = (np.arange(scene.channels) > 0) & (scene.color_space == "ohta")
        self.origin = np.where(is_chroma, 0, scene.scale.black)
        self.shifts = (np.where(is_chroma, 128.5, 1) * scene.scale.grey - self.origin).astype(np.float32)

    def relief(self) -> np.ndarray:
        return color_gradient(self.scene, self.settings)

    def describe(self) -> np.ndarray:
        channels = self.grid.view(self.image)[:, self.valid]
        return np.array([np.bincount(self.region_of, channel) for channel in channels]) / self.sizes

    def sources(self) -> np.ndarray:
        grey, params = self.scene.scale.grey, self.settings.params
        ants = (self.features.T - self.origin) / grey
        return ant_colony(ants, self.sizes, params["radius"], params["min_share"]) * grey + self.origin

    def start(self, classes: int) -> np.ndarray:
        sources = self.sources()
        return sources if len(sources) == classes else super().start(classes)

    def _totals(self, centers: np.ndarray, memberships: Planes | None) -> np.ndarray:
        (grid, features), slots = self.samples, {"work": 2 * len(centers), "sums": pull_slots(centers) + 1}
        data, flags = self.data(centers, features), (grid.valid, grid.counted)
        return grid.run(_by_feature_distance, data, self.shifts, flags, memberships, **slots)

    def update(self, centers: np.ndarray, memberships: Planes | None) -> np.ndarray:
        return self._totals(centers, memberships)[:-1]

    def objective_at(self, centers: np.ndarray) -> float:
        return self._totals(centers, None)[-1] / self.scene.scale.gain


def _count_sources(scene: Scene, settings: Settings) -> int:
    return len(Basins(scene, settings).sources())


_method = partial(Method, window=None, reach=REACH, halo=None, plane_count=(20, 1))

METHODS = [
    _method(
        "aco-watershed",
        Basins,
        "Watershed basins, an ant-colony start and a feature distance",
        "Noisy colour images of flat regions. With -c auto, the colony counts the colours.",
        "Chen, Yu, Yin and Teng 2010, Computer Engineering and Applications 46(7):178-180",
        reading="The available text gives no parameter values, picks the sources by eye and stops before the "
        "clustering. The gradient, the distance, the choice of sources and all numbers are reconstructions.",
        parameters=(
            Parameter("radius", 25.0, "how far, in grey levels, an ant sees", 1, 100),
            Parameter("min_share", 0.01, "the least share of the pixels that a colour needs", 0.004, 1),
        ),
        color_space="ohta",
        count_classes=_count_sources,
    ),
    _method(
        "sffcm",
        Superpixels,
        "Superpixels from a multiscale reconstruction of the gradient",
        "Colour photographs with a few large objects.",
        "Lei, Jia, Zhang, Liu, Meng and Nandi 2019, IEEE Transactions on Fuzzy Systems 27(9):1753-1766",
        parameters=(Parameter("radius", 3, "the smallest disc, in pixels", 1, 20),),
        color_space="lab",
    ),
]
