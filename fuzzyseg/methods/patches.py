"""Methods that cluster whole windows, with a patch for each centre."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fuzzyseg.core.fuzzy import (
    power,
    pull,
    pull_slots,
    squared_distance,
    store,
    to_memberships,
    weighted_means,
)
from fuzzyseg.core.grid import Window
from fuzzyseg.engine.method import Method, Parameter
from fuzzyseg.engine.scene import Scene
from fuzzyseg.engine.settings import Settings
from fuzzyseg.engine.solvers.base import Fit, Iterative
from fuzzyseg.errors import InputError
from fuzzyseg.methods.smoothed_memberships import median_of_memberships
from fuzzyseg.methods.window_weights import distances_from, softmin, store_window_mean
from fuzzyseg.runtime.compiler import kernel
from fuzzyseg.runtime.lanes import At, Planes, Slots, exp, maximum, sqrt


class Patches(NamedTuple):
    image: Planes
    offsets: np.ndarray
    weights: Planes
    centers: np.ndarray
    """Each class's patch, member by member: (class x member, channel)."""
    fuzziness: float
    b: float


@kernel
def _weigh(
    at: At, work: Slots, sums: Slots, image: Planes, window: Window, rate: float, mean: Planes, out: Planes
) -> None:
    # A member's squared distances from all members add up to this, by way of the window's mean.
    store_window_mean(at, image, window, mean)
    scatter, count = distances_from(at, work, image, window, mean)
    for j in range(len(window.offsets)):
        work[j] = rate * sqrt((scatter + count * work[j]) / maximum(count - 1.0, 1.0))
    softmin(at, work, window)
    for j in range(len(window.offsets)):
        out[j, at] = work[j]


def _update(at: At, work: Slots, patches: Patches, smallness: np.ndarray | None) -> int:
    """Leave memberships in `work` as `to_memberships` does, and return the number of classes."""
    members = len(patches.offsets)
    classes = len(patches.centers) // members
    for k in range(classes):
        cost = 0.0
        for j in range(members):
            distance = squared_distance(
                patches.image, at + patches.offsets[j], patches.centers, k * members + j
            )
            cost += patches.weights[j, at] * distance
        work[k], work[2 * classes + k] = cost, cost
    to_memberships(work, classes, patches.fuzziness)
    if smallness is not None:
        for k in range(classes):
            own = power(work[k], patches.b)
            factor = patches.fuzziness * smallness[k] - patches.b * own * exp(1.0 - own)
            work[k] = maximum(factor, 1e-12) * work[2 * classes + k]
        to_memberships(work, classes, patches.fuzziness)
    return classes


@kernel
def _sum_smallness(at: At, work: Slots, sums: Slots, patches: Patches, counted: Planes) -> None:
    for k in range(_update(at, work, patches, None)):
        sums[k] += counted[at] * (exp(1.0 - power(work[k], patches.b)) - 1.0)


@kernel
def _sum_objectives(
    at: At, work: Slots, sums: Slots, patches: Patches, smallness: np.ndarray | None, counted: Planes
) -> None:
    classes = _update(at, work, patches, smallness)
    for k in range(classes):
        sums[k] += counted[at] * work[classes + k] * work[2 * classes + k]


@kernel
def _step(
    at: At, work: Slots, sums: Slots, patches: Patches, smallness: np.ndarray | None, counted: Planes
) -> None:
    classes, members = _update(at, work, patches, smallness), len(patches.offsets)
    for k in range(classes):
        weight = work[classes + k] * counted[at]
        for j in range(members):
            near = at + patches.offsets[j]
            pull(sums, k * members + j, weight * patches.weights[j, at], patches.image, near, patches.centers)


@kernel
def _memberships(
    at: At,
    work: Slots,
    sums: Slots,
    patches: Patches,
    smallness: np.ndarray | None,
    valid: Planes,
    out: Planes,
) -> None:
    _update(at, work, patches, smallness)
    store(at, work, valid, out)


class PatchFcm(Iterative):
    """With b above 0, a class's costs are scaled by how small it is, so that a small class keeps its pixels."""

    smallness: np.ndarray | None

    def __init__(self, scene: Scene, settings: Settings) -> None:
        super().__init__(scene, settings)
        window, grid = scene.grid.window(settings.window), scene.grid
        self.offsets, self.weights, self.b = (
            window.offsets,
            grid.planes(len(window.offsets)),
            settings.params.get("b", 0.0),
        )
        mean = grid.planes(scene.channels)
        grid.run(
            _weigh, scene.image, window, 1 / scene.scale.grey, mean, self.weights, work=len(self.offsets)
        )

    def _patches(self) -> Patches:
        centers = self.patch_centers.astype(np.float32)
        return Patches(self.image, self.offsets, self.weights, centers, self.settings.fuzziness, self.b)

    def _run(self, function: kernel, *args: Any, sums: int = 0) -> np.ndarray:
        classes = len(self.patch_centers) // len(self.offsets)
        return self.grid.run(function, self._patches(), *args, work=3 * classes, sums=sums)

    def _move_to(self, patch_centers: np.ndarray) -> np.ndarray:
        """Returns each patch's mean."""
        self.patch_centers, self.smallness = patch_centers, None
        centers = patch_centers.reshape(-1, len(self.offsets), self.scene.channels).mean(1)
        if self.b:
            self.smallness = self._run(_sum_smallness, self.grid.counted, sums=len(centers)).astype(
                np.float32
            )
        return centers

    def start(self, classes: int) -> np.ndarray:
        return self.start_from_median(classes, passes=2, unequal=True) if self.b else super().start(classes)

    def begin(self, centers: np.ndarray) -> None:
        self._move_to(centers.repeat(len(self.offsets), 0))

    def step(self, centers: np.ndarray) -> np.ndarray:
        return self._run(_step, self.smallness, self.grid.counted, sums=pull_slots(self.patch_centers))

    def advance(self, sums: np.ndarray, centers: np.ndarray) -> np.ndarray:
        return self._move_to(weighted_means(sums, self.patch_centers))

    def objective_at(self, centers: np.ndarray) -> float:
        parts = self._run(_sum_objectives, self.smallness, self.grid.counted, sums=len(centers))
        return (
            float(parts.sum() if self.smallness is None else parts @ self.smallness)
            / self.scene.scale.gain**2
        )

    def conclude(self, centers: np.ndarray) -> dict[str, Any]:
        smallness = None if self.smallness is None else self.smallness.tolist()
        return {"patches": self.patch_centers.tolist(), "smallness": smallness}

    def adopt(self, fit: Fit) -> None:
        self.patch_centers = np.array(fit.statistics["patches"])
        self.smallness = np.array(fit.statistics["smallness"], np.float32) if self.b else None
        if len(self.patch_centers) != len(fit.centers) * len(self.offsets):
            raise InputError("a model of patches serves only 2-D images or only volumes, as it was fitted")

    def memberships(self, fit: Fit) -> Planes:
        out = self.grid.planes(len(fit.centers))
        self._run(_memberships, self.smallness, self.grid.valid, out)
        if not self.b:
            return out
        return median_of_memberships(self.scene, self.settings)(out, self.grid.planes(len(fit.centers)))


_READING = "Intensities are on 0..255, and a class's grey level is the mean of its patch."
_method = partial(Method, plane_count=(2, 2, 1), gpu=True)

METHODS = [
    _method(
        "wipfcm",
        PatchFcm,
        "Weighted image-patch fuzzy c-means",
        "Impulse noise, with classes of similar size.",
        "Ji, Xia, Chen, Sun, Xia and Feng 2012, Applied Soft Computing 12(6)",
        reading=_READING,
    ),
    _method(
        "icdfcm",
        PatchFcm,
        "wipfcm that is insensitive to class size",
        "Defects that cover about 3 to 10 % of a noisy image.",
        "Journal of Huazhong University of Science and Technology 2022, doi:10.13245/j.hust.220308",
        reading=f"{_READING} The paper does not name its last filter; a median is used.",
        parameters=(
            Parameter("b", 0.6, "sensitivity to class size; 0 is wipfcm, 0.5 to 0.8 is useful", highest=2),
        ),
        halo=2,
    ),
]
