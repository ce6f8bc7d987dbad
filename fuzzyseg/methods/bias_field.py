"""The published methods that fit a smooth bias field together with the classes."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fuzzyseg.core.filters import valid_as_planes
from fuzzyseg.core.fuzzy import power, weighted_means
from fuzzyseg.core.grid import Grid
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

_MINIATURE_PIXELS = 1 << 19
_TILE = 8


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
    """fcm-s on the logarithm of the image, less a blurred residual.

    The field takes a hundred iterations to settle, so a large image starts from the fit of a miniature.
    """

    first_bias: np.ndarray | None = None
    """The miniature's, as (channel, z, y, x)."""
    first_sweeps = 0

    def __init__(self, scene: Scene, settings: Settings) -> None:
        super().__init__(scene, settings)
        grid, scale = scene.grid, scene.scale
        self.logs = grid.planes(scene.channels)
        grid.run(_logarithm, scene.image, grid.valid, scale.black, scale.grey, self.logs)
        self.sigma = settings.params["blur"] or max(min(grid.shape[1:]), 1) / 12
        self.blur = WideGaussian(grid, self.sigma)
        coverage = valid_as_planes(grid)[0]
        self.blur(coverage, coverage)
        self.inverse_coverage = grid.counted / np.maximum(coverage, 1e-6)

    def _to_log(self, centers: np.ndarray) -> np.ndarray:
        return np.log1p(np.maximum(centers - self.scene.scale.black, 0) / self.scene.scale.grey)

    def _blend(self) -> None:
        self.blended, self.terms = with_neighbours(replace(self.scene, image=self.unbiased), self.settings)

    def data(self, centers: np.ndarray, image: Planes | None = None) -> Data:
        return super().data(self._to_log(centers), self.blended if image is None else image)

    def _miniature(self) -> LogBias | None:
        """A solver for small tiles from all over a large image, pushed together."""
        grid = self.grid
        shrinking = min(
            round((grid.count / _MINIATURE_PIXELS) ** (1 / len(grid.axes))), int(self.sigma / _TILE)
        )
        if shrinking < 2:
            return None
        kept = np.ix_(*(np.arange(size) // _TILE % shrinking == 0 for size in grid.shape))
        valid = grid.view(grid.valid)[kept] > 0
        if not valid.any():
            return None
        small = Grid(valid.shape, grid.reach)
        image = small.load(grid.view(self.scene.image)[:, *kept], valid if grid.is_masked else None, None)
        settings = replace(self.settings, params={**self.settings.params, "blur": self.sigma / shrinking})
        return LogBias(replace(self.scene, grid=small, image=image, source=image), settings)

    def start(self, classes: int) -> np.ndarray:
        if (miniature := self._miniature()) and len((fit := miniature.fit(classes, None)).centers) == classes:
            self.first_bias, self.first_sweeps = miniature.grid.view(miniature.log_bias), fit.iterations
            return fit.centers
        return super().start(classes)

    def conclude(self, centers: np.ndarray) -> dict[str, Any]:
        return {"first_sweeps": self.first_sweeps}

    def adopt(self, fit: Fit) -> None:
        in_all = replace(
            fit, iterations=fit.iterations + fit.statistics.get("first_sweeps", 0), statistics={}
        )
        if miniature := self._miniature():
            miniature.adopt(in_all)
            self.first_bias = miniature.grid.view(miniature.log_bias)
        super().adopt(fit if miniature else in_all)

    def begin(self, centers: np.ndarray) -> None:
        grid = self.grid
        self.current, self.log_bias = grid.planes(len(centers)), grid.planes(len(self.logs))
        if self.first_bias is not None:
            sizes = zip(grid.shape, self.first_bias.shape[1:], strict=True)
            nearest = np.ix_(*(np.arange(size) * small // size for size, small in sizes))
            grid.view(self.log_bias)[:] = self.first_bias[:, *nearest] * grid.view(grid.valid)
        self.unbiased = self.logs - self.log_bias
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
