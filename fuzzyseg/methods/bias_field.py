"""The published methods that fit a smooth bias field together with the classes."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from fuzzyseg.core.filters import valid_as_planes
from fuzzyseg.core.fuzzy import power, weighted_means
from fuzzyseg.core.smooth_fields import PolynomialField, WideGaussian
from fuzzyseg.core.steps import Data, objective, partition
from fuzzyseg.engine.method import Method, Parameter
from fuzzyseg.engine.scene import Scene
from fuzzyseg.engine.settings import Settings
from fuzzyseg.engine.solvers.base import Fit
from fuzzyseg.engine.solvers.fcm import Fcm
from fuzzyseg.methods.classical import AHMED, alpha, with_neighbours
from fuzzyseg.runtime.compiler import kernel
from fuzzyseg.runtime.lanes import At, Planes, Slots, log, maximum, where


@kernel
def _sum(at: At, work: Slots, sums: Slots, plane: Planes, weights: Planes) -> None:
    sums[0] += plane[at] * weights[at]


@kernel
def _logarithm(
    at: At, work: Slots, sums: Slots, image: Planes, valid: Planes, black: float, grey: float, out: Planes
) -> None:
    for channel in range(image.shape[0]):
        out[channel, at] = log(1.0 + maximum(image[channel, at] - black, 0.0) / grey) * valid[at]


@kernel
def _unexplained(
    at: At, work: Slots, sums: Slots, data: Data, memberships: Planes, valid: Planes, out: Planes
) -> None:
    total = 1e-30
    for k in range(len(data.centers)):
        work[k] = power(memberships[k, at], data.fuzziness)
        total += work[k]
    for channel in range(out.shape[0]):
        expected = 0.0
        for k in range(len(data.centers)):
            expected += work[k] * data.centers[k, channel]
        out[channel, at] = (data.image[channel, at] - expected / total) * valid[at]


@kernel
def _subtract_bias(
    at: At,
    work: Slots,
    sums: Slots,
    logs: Planes,
    weights: Planes,
    mean: float,
    valid: Planes,
    bias: Planes,
    out: Planes,
) -> None:
    bias[at] = (bias[at] * weights[at] - mean) * valid[at]
    out[at] = logs[at] - bias[at]


class _WithField(Fcm):
    has_memory = True

    def adopt(self, fit: Fit) -> None:
        """Each image has a field of its own, which settles soonest under the final centres."""
        super().adopt(replace(fit, path=[]))


class LogBias(_WithField):
    """fcm-s on the logarithm of the image, less a blurred residual."""

    def __init__(self, scene: Scene, settings: Settings) -> None:
        super().__init__(scene, settings)
        grid, scale = scene.grid, scene.scale
        self.logs = grid.planes(scene.channels)
        grid.run(_logarithm, scene.image, grid.valid, scale.black, scale.grey, self.logs)
        self.blur = WideGaussian(grid, settings.params["blur"] or max(min(grid.shape[1:]), 1) / 12)
        coverage = valid_as_planes(grid)[0]
        self.blur(coverage, coverage)
        self.inverse_coverage = grid.counted / np.maximum(coverage, 1e-6)

    def _to_log(self, centers: np.ndarray) -> np.ndarray:
        return np.log1p(np.maximum(centers - self.scene.scale.black, 0) / self.scene.scale.grey)

    def _blend(self) -> None:
        self.blended, self.terms = with_neighbours(replace(self.scene, image=self.unbiased), self.settings)

    def data(self, centers: np.ndarray, image: Planes | None = None) -> Data:
        return super().data(self._to_log(centers), self.blended if image is None else image)

    def begin(self, centers: np.ndarray) -> None:
        self.current, self.log_bias = self.grid.planes(len(centers)), self.grid.planes(len(self.logs))
        self.unbiased = self.logs.copy()
        self._blend()

    def step(self, centers: np.ndarray) -> np.ndarray:
        grid = self.grid
        return partition(grid, self.data(centers), self.terms, counted=grid.counted, memberships=self.current)

    def objective_at(self, centers: np.ndarray) -> float:
        return objective(self.grid, self.data(centers), self.terms, self.grid.counted)

    def advance(self, sums: np.ndarray, centers: np.ndarray) -> np.ndarray:
        grid, scale = self.grid, self.scene.scale
        moved = scale.black + np.expm1(weighted_means(sums, self._to_log(centers))) * scale.grey
        grid.run(
            _unexplained,
            self.data(moved, self.logs),
            self.current,
            grid.valid,
            self.log_bias,
            work=len(moved),
        )
        for logs, bias, unbiased in zip(self.logs, self.log_bias, self.unbiased, strict=True):
            self.blur(bias, bias)
            mean = float(grid.run(_sum, bias, self.inverse_coverage, sums=1)[0]) / max(grid.count, 1)
            grid.run(_subtract_bias, logs, self.inverse_coverage, mean, grid.valid, bias, unbiased)
        self._blend()
        return moved

    def bias(self) -> tuple[Planes, float]:
        return np.exp(self.log_bias), self.scene.scale.black - self.scene.scale.grey


@kernel
def _field_equations(
    at: At, work: Slots, sums: Slots, data: Data, zero: float, memberships: Planes, out: Planes
) -> None:
    weight, target = 0.0, 0.0
    for k in range(len(data.centers)):
        share = power(memberships[k, at], data.fuzziness)
        for channel in range(data.centers.shape[1]):
            level = data.centers[k, channel] - zero
            weight += share * level * level
            target += share * level * (data.image[channel, at] - zero)
    out[0, at], out[1, at] = weight, target


@kernel
def _divide_by_field(
    at: At, work: Slots, sums: Slots, source: tuple, gain: float, field: Planes, out: tuple
) -> None:
    """(x - b v)**2 is b**2 (x / b - v)**2: plain clustering of the corrected image, with weights b**2."""
    (image, zero, counted), (corrected, weights) = source, out
    scaled = field[0, at] * gain
    field[0, at] = where(abs(scaled) < 1e-3, 1e-3, scaled)
    weights[at] = field[0, at] * field[0, at] * counted[at]
    for channel in range(image.shape[0]):
        corrected[channel, at] = ((image[channel, at] - zero) / field[0, at] + zero) * counted[at]


class PolynomialBias(_WithField):
    def begin(self, centers: np.ndarray) -> None:
        grid = self.grid
        self.polynomial, self.field = PolynomialField(grid, 3), valid_as_planes(grid)
        self.current, self.equations = grid.planes(len(centers)), grid.planes(2)
        self.image, self.weights = grid.planes(self.scene.channels), grid.plane()
        self._correct(1.0)

    def _correct(self, gain: float) -> None:
        source = (self.scene.image, self.scene.scale.zero, self.grid.counted)
        self.grid.run(_divide_by_field, source, gain, self.field, (self.image, self.weights))

    def step(self, centers: np.ndarray) -> np.ndarray:
        return partition(
            self.grid, self.data(centers), self.terms, counted=self.weights, memberships=self.current
        )

    def objective_at(self, centers: np.ndarray) -> float:
        return objective(self.grid, self.data(centers), self.terms, self.weights) / self.scene.scale.gain**2

    def advance(self, sums: np.ndarray, centers: np.ndarray) -> np.ndarray:
        grid, zero, moved = self.grid, self.scene.scale.zero, weighted_means(sums, centers)
        grid.run(_field_equations, self.data(moved, self.scene.image), zero, self.current, self.equations)
        self.polynomial.fit(self.equations[0], self.equations[1], self.field[0])
        mean = float(grid.run(_sum, self.field[0], grid.counted, sums=1)[0]) / max(grid.count, 1) or 1.0
        self._correct(1 / mean)
        return (moved - zero) * mean + zero

    def bias(self) -> tuple[Planes, float]:
        return self.field, self.scene.scale.zero


_method = partial(Method, halo=None, fits_field=True, plane_count=(7, 1))

METHODS = [
    _method(
        "bcfcm",
        LogBias,
        "fcm-s with an additive bias in the logarithm",
        "MRI with a bias field and mild noise. Mask out a dark background, whose noise the logarithm magnifies.",
        AHMED,
        reading="The field is blurred and its mean removed after each update, or it absorbs the anatomy.",
        parameters=(
            alpha(0.85),
            Parameter(
                "blur", None, "the field's sigma in pixels; by default a twelfth of the shorter side", 1, 1e4
            ),
        ),
    ),
    _method(
        "mico",
        PolynomialBias,
        "Multiplicative intrinsic component optimisation, with a cubic field",
        "A strong bias field with little noise. It has no spatial term.",
        "Li, Gore and Davatzikos 2014, Magnetic Resonance Imaging 32(7):913-923",
        window=None,
    ),
]
