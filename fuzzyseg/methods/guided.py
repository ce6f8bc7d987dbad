"""Methods that pass the memberships through He's guided filter, with the image as the guide."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fuzzyseg.core import filters
from fuzzyseg.core.filters import correlated
from fuzzyseg.core.steps import partition
from fuzzyseg.engine.method import Method, Parameter
from fuzzyseg.engine.scene import Scene
from fuzzyseg.engine.settings import Settings
from fuzzyseg.engine.solvers.fcm import SpatialTerm, deviation_bandwidth
from fuzzyseg.engine.solvers.neighbourhood import NeighbourhoodFcm, NeighbourWeights
from fuzzyseg.methods.classical import alpha
from fuzzyseg.methods.kernel_distance import with_mean, with_median
from fuzzyseg.methods.local_information import by_distance, by_distance_and_variation
from fuzzyseg.methods.smoothed_memberships import renormalise
from fuzzyseg.runtime.compiler import kernel
from fuzzyseg.runtime.lanes import At, Planes, Slots, Value, maximum, minimum


class Guide(NamedTuple):
    plane: Planes
    mean: Planes
    mean_square: Planes
    epsilon: float


class Means(NamedTuple):
    """Window means that lack the box filter's last pass. The kernel that reads them makes it."""

    planes: Planes
    taps: tuple
    factor: Planes | None


def _mean(at: At, means: Means, plane: int) -> Value:
    return correlated(at, means.planes, plane, means.taps, means.factor)


@kernel
def _square(at: At, work: Slots, sums: Slots, plane: Planes, out: Planes) -> None:
    out[0, at] = plane[0, at] * plane[0, at]


@kernel
def _begin_moments(
    at: At, work: Slots, sums: Slots, memberships: Planes, image: Planes, taps: tuple, out: Planes
) -> None:
    """The box filter's first pass: of each membership, of each times the image, and of the sum of their squares."""
    (offsets, weights), classes, squares = taps, memberships.shape[0], 0.0
    for k in range(classes):
        total, product = 0.0, 0.0
        for tap in range(len(offsets)):
            membership = memberships[k, at + offsets[tap]]
            share = weights[tap] * membership
            total += share
            product += share * image[0, at + offsets[tap]]
            squares += share * membership
        out[k, at], out[classes + k, at] = total, product
    out[2 * classes, at] = squares


@kernel
def _fit_to_guide(at: At, work: Slots, sums: Slots, guide: Guide, moments: Means, lines: Planes) -> None:
    """For each class, the slope and the intercept of its membership on the guide."""
    classes, level = lines.shape[0] // 2, guide.mean[0, at]
    inverse = 1.0 / (maximum(guide.mean_square[0, at] - level * level, 0.0) + guide.epsilon)
    for k in range(classes):
        mean = _mean(at, moments, k)
        slope = (_mean(at, moments, classes + k) - level * mean) * inverse
        lines[k, at], lines[classes + k, at] = slope, mean - slope * level


@kernel
def _follow_guide(
    at: At,
    work: Slots,
    sums: Slots,
    guide: Planes,
    lines: Means,
    valid: Planes,
    memberships: Planes,
    out: Planes,
) -> None:
    classes = out.shape[0]
    for k in range(classes):
        value = _mean(at, lines, k) * guide[0, at] + _mean(at, lines, classes + k)
        work[k] = minimum(maximum(value, 0.0), valid[at])
    renormalise(at, work, memberships, out)


@kernel
def _fit_to_memberships(
    at: At, work: Slots, sums: Slots, moments: Means, image_mean: Planes, epsilon: float, lines: Planes
) -> None:
    """One slope for each class, over their pooled variance, and then the intercept."""
    classes, level = lines.shape[0] - 1, image_mean[0, at]
    variance, intercept = _mean(at, moments, 2 * classes), level
    for k in range(classes):
        work[k] = _mean(at, moments, k)
        variance -= work[k] * work[k]
    inverse = 1.0 / (maximum(variance, 0.0) + epsilon)
    for k in range(classes):
        slope = (_mean(at, moments, classes + k) - work[k] * level) * inverse
        lines[k, at] = slope
        intercept -= slope * work[k]
    lines[classes, at] = intercept


@kernel
def _follow_memberships(
    at: At, work: Slots, sums: Slots, memberships: Planes, lines: Means, out: Planes
) -> None:
    total = _mean(at, lines, memberships.shape[0])
    for k in range(memberships.shape[0]):
        total += _mean(at, lines, k) * memberships[k, at]
    out[0, at] = total


class GuidedFilter:
    """Filters memberships with the image as their guide, and the image with them as its guide."""

    def __init__(self, scene: Scene, settings: Settings) -> None:
        self.grid, self.box = scene.grid, filters.box(scene.grid, settings.window)
        plane, squares = filters.channel_mean(self.grid, scene.image), self.grid.planes(1)
        self.grid.run(_square, plane, squares)
        self.epsilon = settings.params["epsilon"]
        self.guide = Guide(
            plane, self.box(plane), self.box(squares), self.epsilon * (255 * scene.scale.grey) ** 2
        )
        self.buffers: list[Planes] = []

    def __call__(self, memberships: Planes, out: Planes) -> Planes:
        grid, classes = self.grid, out.shape[0]
        self.measure(memberships, self.guide.plane)
        lines = self.buffers[0][: 2 * classes]
        grid.run(_fit_to_guide, self.guide, self.moments, lines)
        grid.run(
            _follow_guide, self.guide.plane, self._means_of(lines), grid.valid, memberships, out, work=classes
        )
        return out

    def measure(self, memberships: Planes, image: Planes) -> None:
        """Take the moments of the memberships with one mirrored plane."""
        grid, box = self.grid, self.box
        self.buffers = self.buffers or [grid.planes(2 * memberships.shape[0] + 1) for _ in range(3)]
        scratch, _, moments = self.buffers
        is_volume = len(box.passes) > 2
        grid.run(
            _begin_moments, grid.mirror(memberships), image, box.passes[0], scratch if is_volume else moments
        )
        if is_volume:
            box(scratch, moments, only=slice(1, 2))
        self.moments = Means(moments, box.passes[-1], box.factor)

    def filter_image(self, memberships: Planes, image_mean: Planes, out: Planes) -> None:
        """The plane that was last measured, whose window mean is `image_mean`."""
        classes = memberships.shape[0]
        lines = self.buffers[0][: classes + 1]
        self.grid.run(_fit_to_memberships, self.moments, image_mean, self.epsilon, lines, work=classes)
        self.grid.run(_follow_memberships, memberships, self._means_of(lines), out)

    def _means_of(self, lines: Planes) -> Means:
        begun = self.box(lines, self.buffers[1][: lines.shape[0]], only=slice(-1))
        return Means(begun, self.box.passes[-1], self.box.factor)


class Alternating(NeighbourhoodFcm):
    """Also filters the image with the memberships as its guide, and clusters that in the next iteration."""

    membership_filter: GuidedFilter

    def __init__(
        self,
        scene: Scene,
        settings: Settings,
        spatial: SpatialTerm | None = None,
        neighbours: NeighbourWeights | None = None,
    ) -> None:
        super().__init__(scene, settings, spatial, deviation_bandwidth, neighbours, GuidedFilter)
        self.spatial, self.has_memory = spatial, True
        self.image_mean = self.membership_filter.box(scene.image)

    def begin(self, centers: np.ndarray) -> None:
        self._cluster(self.scene.image)
        super().begin(centers)
        self.filtered = self.grid.planes(self.scene.channels)

    def step(self, centers: np.ndarray) -> np.ndarray:
        sums = super().step(centers)
        self._filter_image()
        return sums

    def sweep(self, centers: np.ndarray) -> None:
        if self.neighbours:
            self.update(centers)
        else:  # nothing but the centres would read the filtered memberships
            partition(self.grid, self.data(centers), self.terms, memberships=self.raw)
            self.membership_filter.measure(self.raw, self.membership_filter.guide.plane)
        self._filter_image()

    def _filter_image(self) -> None:
        for channel in (slice(index, index + 1) for index in range(self.scene.channels)):
            if self.scene.channels > 1:  # a grey image is the guide, which has just been measured
                self.membership_filter.measure(self.raw, self.scene.image[channel])
            self.membership_filter.filter_image(self.raw, self.image_mean[channel], self.filtered[channel])
        self._cluster(self.filtered)

    def _cluster(self, image: Planes) -> None:
        self.image = image
        if self.spatial:
            second = self.spatial(replace(self.scene, image=image), self.settings)[1].second
            self.terms = self.terms._replace(second=second)


_EPSILON = Parameter("epsilon", 0.01, "variance, on 0..1, below which the guide counts as flat", lowest=1e-6)


def _wrapped(base: str, *parameters: Parameter, **parts: Any) -> Method:
    return Method(
        f"gf-{base}",
        partial(Alternating, **parts),
        f"{base} with image and memberships guiding each other's filter",
        f"Heavy Rician noise, where {base} alone breaks up.",
        "Qiao, Wu, Li and Wang 2022, Computer Engineering 48(8):224-233",
        reading="The paper's one slope for all classes is always 0, so each class has its own here. The slopes "
        "apply to the input, where the paper prints the filtered image. It gives no window or bandwidth.",
        parameters=(_EPSILON, *parameters),
        halo=16,
        plane_count=(12, 12),
        gpu=True,
    )


METHODS = [
    Method(
        "fcm-gf",
        partial(NeighbourhoodFcm, membership_filter=GuidedFilter),
        "fcm with a guided filter of the memberships",
        "Moderate Gaussian noise with sharp edges. A window of 5 often does better.",
        "Guo, Chen, Chen and Zhou 2018, Digital Signal Processing 83",
        reading="The paper was unavailable. The steps follow Qiao et al.'s description of it.",
        parameters=(_EPSILON,),
        halo=2,
        plane_count=(8, 11),
        gpu=True,
    ),
    _wrapped("kfcm"),
    _wrapped("kfcm-s1", alpha(3.8), spatial=with_mean),
    _wrapped("kfcm-s2", alpha(3.8), spatial=with_median),
    _wrapped("kflicm", neighbours=by_distance),
    _wrapped("kwflicm", neighbours=by_distance_and_variation),
]
