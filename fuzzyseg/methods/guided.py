"""Methods that pass the memberships through He's guided filter, with the image as the guide."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fuzzyseg.core import filters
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
from fuzzyseg.runtime.lanes import At, Planes, Slots, maximum, minimum


class Guide(NamedTuple):
    plane: Planes
    mean: Planes
    mean_square: Planes
    epsilon: float


@kernel
def _multiply(at: At, work: Slots, sums: Slots, planes: Planes, factor: Planes, out: Planes) -> None:
    """Each plane times `factor`, and then the sum of their squares."""
    squares = 0.0
    for plane in range(planes.shape[0]):
        value = planes[plane, at]
        out[plane, at], squares = value * factor[0, at], squares + value * value
    out[planes.shape[0], at] = squares


@kernel
def _fit_to_guide(
    at: At, work: Slots, sums: Slots, guide: Guide, means: Planes, products: Planes, lines: Planes
) -> None:
    """For each class, the slope and the intercept of its membership on the guide."""
    classes, mean = means.shape[0], guide.mean[0, at]
    inverse = 1.0 / (maximum(guide.mean_square[0, at] - mean * mean, 0.0) + guide.epsilon)
    for k in range(classes):
        slope = (products[k, at] - mean * means[k, at]) * inverse
        lines[k, at], lines[classes + k, at] = slope, means[k, at] - slope * mean


@kernel
def _follow_guide(
    at: At,
    work: Slots,
    sums: Slots,
    guide: Planes,
    lines: Planes,
    valid: Planes,
    memberships: Planes,
    out: Planes,
) -> None:
    classes = out.shape[0]
    for k in range(classes):
        work[k] = minimum(maximum(lines[k, at] * guide[0, at] + lines[classes + k, at], 0.0), valid[at])
    renormalise(at, work, memberships, out)


class GuidedFilter:
    def __init__(self, scene: Scene, settings: Settings) -> None:
        self.grid, self.box = scene.grid, filters.box(scene.grid, settings.window)
        plane, squares = filters.channel_mean(self.grid, scene.image), self.grid.planes(2)
        self.grid.run(_multiply, plane, plane, squares)
        epsilon = settings.params["epsilon"] * (255 * scene.scale.grey) ** 2
        self.guide = Guide(plane, self.box(plane), self.box(squares[1:]), epsilon)
        self.means: Planes = None

    def __call__(self, memberships: Planes, out: Planes) -> Planes:
        grid, classes = self.grid, out.shape[0]
        self.measure(memberships)
        grid.run(_fit_to_guide, self.guide, self.means, self.products, self.lines)
        self.box(self.lines, self.smooth_lines)
        grid.run(
            _follow_guide, self.guide.plane, self.smooth_lines, grid.valid, memberships, out, work=classes
        )
        return out

    def measure(self, memberships: Planes) -> None:
        """Take the window means of the memberships, and of their products with the guide."""
        grid, classes = self.grid, memberships.shape[0]
        if self.means is None:
            self.means, self.products = grid.planes(classes), grid.planes(classes + 1)
            self.lines, self.smooth_lines = grid.planes(2 * classes), grid.planes(2 * classes)
        self.box(memberships, self.means)
        self.measure_products(memberships, self.guide.plane)

    def measure_products(self, memberships: Planes, factor: Planes) -> None:
        products = self.lines[: self.products.shape[0]]
        self.grid.run(_multiply, memberships, factor, products)
        self.box(products, self.products)


@kernel
def _fit_to_memberships(
    at: At, work: Slots, sums: Slots, moments: tuple, image_mean: Planes, epsilon: float, lines: Planes
) -> None:
    """One slope for each class, over their pooled variance, and then the intercept."""
    means, products = moments
    classes = means.shape[0]
    variance, intercept = products[classes, at], image_mean[0, at]
    for k in range(classes):
        variance -= means[k, at] * means[k, at]
    inverse = 1.0 / (maximum(variance, 0.0) + epsilon)
    for k in range(classes):
        slope = (products[k, at] - means[k, at] * image_mean[0, at]) * inverse
        lines[k, at] = slope
        intercept -= slope * means[k, at]
    lines[classes, at] = intercept


@kernel
def _follow_memberships(
    at: At, work: Slots, sums: Slots, memberships: Planes, lines: Planes, out: Planes
) -> None:
    total = lines[memberships.shape[0], at]
    for k in range(memberships.shape[0]):
        total += lines[k, at] * memberships[k, at]
    out[0, at] = total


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
            self.membership_filter.measure(self.raw)
        self._filter_image()

    def _filter_image(self) -> None:
        grid, guided, epsilon = self.grid, self.membership_filter, self.settings.params["epsilon"]
        lines, smooth_lines = (
            planes[: self.raw.shape[0] + 1] for planes in (guided.lines, guided.smooth_lines)
        )
        for channel in (slice(index, index + 1) for index in range(self.scene.channels)):
            if self.scene.channels > 1:  # a grey image is the guide, whose products are there already
                guided.measure_products(self.raw, self.scene.image[channel])
            grid.run(
                _fit_to_memberships, (guided.means, guided.products), self.image_mean[channel], epsilon, lines
            )
            grid.run(_follow_memberships, self.raw, guided.box(lines, smooth_lines), self.filtered[channel])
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
        plane_count=(10, 13),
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
        plane_count=(5, 12),
        gpu=True,
    ),
    _wrapped("kfcm"),
    _wrapped("kfcm-s1", alpha(3.8), spatial=with_mean),
    _wrapped("kfcm-s2", alpha(3.8), spatial=with_median),
    _wrapped("kflicm", neighbours=by_distance),
    _wrapped("kwflicm", neighbours=by_distance_and_variation),
]
