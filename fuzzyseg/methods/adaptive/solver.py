"""Fits the mixture and the prior by alternating with sweeps, and labels by a fixed number of sweeps."""

from __future__ import annotations

import functools
import math
from dataclasses import replace

import numpy as np

from fuzzyseg.core.filters import mix
from fuzzyseg.core.fuzzy import harden
from fuzzyseg.core.lanes import Planes
from fuzzyseg.methods.adaptive.field import FieldFitter, corrected, zero_of
from fuzzyseg.methods.adaptive.noise import NEVER, REPAIR_HALO, Noise, Smoothing, cleaned
from fuzzyseg.methods.adaptive.probe import Probe, closeness, directions
from fuzzyseg.methods.adaptive.start import T, Search, Start
from fuzzyseg.methods.adaptive.sweeps import Mixture, Sweeper
from fuzzyseg.methods.scale import SPREAD
from fuzzyseg.methods.scene import Scene
from fuzzyseg.methods.solver import Fit, Solver

_PLANE_TOTAL = 2 + math.sqrt(2)  # of the nearness of the four directions in a plane of square pixels
_GENTLE_SWEEPS = 3


class Adaptive(Solver):
    field: Planes | None = None

    def fit(self, classes: int, start: np.ndarray | None) -> Fit:
        scene = self.scene.on_host() if hasattr(self.scene, "on_host") else self.scene
        if self.settings.bias_field:
            scene = corrected(scene, FieldFitter(scene, classes).field(classes))
        search = Search(scene)
        levels = search.exact_levels(classes)
        if levels is not None and (start is None or len(levels) == classes):
            return Fit(levels, {"halo": 0}, 0, True, {"noise": 0.0})
        fit = self._fit_mixture(search, search.find(classes, start), start is None)
        self.adopt(fit)
        return fit

    def _fit_mixture(self, search: Search, start: Start, may_drop: bool) -> Fit:
        scene, noise, settings = search.scene, search.noise, self.settings
        sweeper = _begun(scene, start, noise, search.cleaned, search.smooth(start.width))
        limits = noise.limits if scene.channels == 1 else (-NEVER, NEVER)
        mixture = Mixture.around(start.seeds @ start.metric.T, SPREAD**2)._replace(low=limits[0], high=limits[1], floor=-2.0 * scene.channels)
        outliers = min(3 * noise.strays + 1e-7, 0.5)
        mixture, sizes = sweeper.refit(mixture, outliers)
        given = settings.params["prior"]
        strengths = np.full(len(sweeper.offsets), T["b0"] if given is None else given)
        for iteration in range(1, settings.max_iter + 1):
            sweeper.sweep(mixture, strengths * _nearness(scene))
            previous, (mixture, sizes) = mixture, sweeper.refit(mixture, outliers)
            if given is None and iteration == min(_GENTLE_SWEEPS, settings.max_iter):
                strengths = _strengths(search.probe, sweeper) / (1 - min(start.correlation, T["rmax"])) ** T["rho"]
            errors = np.sqrt(0.5 / mixture.sharpness / np.maximum(sizes * np.exp(mixture.peaks) * np.sqrt(np.pi / mixture.sharpness) ** scene.channels, 1))
            moves = abs(mixture.means - previous.means).max(1)
            converged = bool((moves < np.maximum(errors, settings.tol * SPREAD)).all())
            if converged and iteration >= _GENTLE_SWEEPS:
                break
        kept = (sizes >= min(2, sizes.max())) | (not may_drop)
        mixture = Mixture._make([*(array[kept] for array in mixture[:5]), *mixture[5:]])
        sweeps = round(T["sw0"] + T["sw1"] * start.width)
        statistics = {
            "noise": list(noise),
            "width": start.width,
            "seeds": start.seeds[kept].tolist(),
            "metric": start.metric.tolist(),
            "mixture": [np.asarray(part).tolist() for part in mixture],
            "prior": float(strengths.mean()),
            "strengths": strengths.tolist(),
            "sweeps": sweeps,
            "halo": REPAIR_HALO + 2 * Smoothing(scene, start.width).passes + sweeps,
        }
        estimates = {"noise": noise.sigma / scene.scale.gain, "w": start.width, "prior": statistics["prior"], "rho": start.correlation}
        centers = np.linalg.solve(start.metric, _unclipped(mixture).T).T
        return Fit(centers, statistics, iteration, converged, estimates)

    def adopt(self, fit: Fit) -> None:
        if self.settings.bias_field and "seeds" in fit.statistics and self.grid.count:
            seeds = np.array(fit.statistics["seeds"])
            self.field = FieldFitter(self.scene, len(seeds)).field(seeds)
            self.image = corrected(self.scene, self.field).image

    def bias(self) -> tuple[Planes, float] | None:
        return None if self.field is None else (self.field, zero_of(self.scene))

    def memberships(self, fit: Fit) -> Planes:
        scene, stored = replace(self.scene, image=self.image), fit.statistics
        if "mixture" not in stored:
            sweeper = Sweeper(self.grid, scene.image, np.zeros(0, int), len(fit.centers))
            sweeper.begin(scene.image, Mixture.around(fit.centers, 1e-6))
            return sweeper.memberships
        noise = Noise(*stored["noise"])
        start = Start(stored["width"], np.array(stored["seeds"]), np.array(stored["metric"]))
        clean = cleaned(scene, noise)
        sweeper = _begun(scene, start, noise, clean, Smoothing(scene, start.width)(clean))
        mixture, strengths = Mixture(*stored["mixture"]).in_float32(), np.array(stored["strengths"])
        gentle, nearness = min(1, T["b0"] / max(stored["prior"], 1e-9)), _nearness(scene)
        for share in np.interp(np.linspace(0, 1, stored["sweeps"]), [T.get("r0",0.3), T.get("r1",0.8)], [gentle, 1]):
            sweeper.sweep(mixture, share * strengths * nearness)
        return sweeper.memberships


def _begun(scene: Scene, start: Start, noise: Noise, clean: Planes, smoothed: Planes) -> Sweeper:
    grid, image = scene.grid, scene.image
    if scene.channels > 1:
        image, smoothed = mix(grid, clean, start.metric), mix(grid, smoothed, start.metric)
    sweeper = Sweeper(grid, image, directions(scene) @ grid.strides, len(start.seeds))
    deviation = noise.sigma * Smoothing(scene, start.width).noise_gain * T["soft"]
    sweeper.begin(smoothed, Mixture.around(start.seeds @ start.metric.T, deviation**2 + 0.25))
    return sweeper


def _nearness(scene: Scene) -> np.ndarray:
    """Each direction's weight: one over its length, scaled so that a volume is held as firmly as a plane."""
    lengths = np.sqrt(((directions(scene) / np.maximum(closeness(scene), 1e-9)) ** 2).sum(1))
    return 1 / lengths * min(1, _PLANE_TOTAL * T["v3"] / max((1 / lengths).sum(), 1e-9))


def _strengths(probe: Probe, sweeper: Sweeper) -> np.ndarray:
    """For each direction, a prior strength that grows with the log odds against crossing a boundary."""
    classes, labels = sweeper.memberships.shape[0], sweeper.grid.mirror(harden(sweeper.grid, sweeper.memberships))[0]
    here, odds = probe.read(labels).astype(int) - 1, []
    for offset in sweeper.offsets:
        pairs = np.bincount(here * classes + probe.read(labels, offset) - 1, probe.weights, classes**2)
        pairs = pairs.reshape(classes, classes)
        pairs = pairs + pairs.T + 0.1 / len(here)
        same, crossing = pairs.diagonal(), pairs * ~np.eye(classes, dtype=bool)
        odds.append((crossing * np.log(np.sqrt(np.outer(same, same)) / pairs)).sum() / max(crossing.sum(), 1e-12))
    return np.clip(T["k"] * (np.maximum(odds, 0) / 3) ** T["p"], 0.2, 3)


def _unclipped(mixture: Mixture) -> np.ndarray:
    """The means that the classes would have had without clipping, kept within the limits."""
    if mixture.high == NEVER:
        return mixture.means
    piled = np.exp([mixture.at_low, mixture.at_high])
    impulses = piled.min(1, keepdims=True) * (piled.shape[1] > 1)
    tails = ((piled - impulses) / max(1 - impulses.sum(), 1e-6)).clip(1e-9, 1 - 1e-9)
    cuts = 4.91 * (tails**0.14 - (1 - tails) ** 0.14)  # Tukey's approximation of the normal quantile
    heights = np.exp(-(cuts**2) / 2) / math.sqrt(2 * math.pi) / np.maximum(1 - tails.sum(0), 1e-6)
    shifts = heights[0] - heights[1]
    narrowing = np.maximum(1 + (cuts * heights).sum(0) - shifts**2, 0.1)
    means = mixture.means[:, 0] - shifts * np.sqrt(0.5 / mixture.sharpness / narrowing)
    means = np.select([tails[0] > 0.5, tails[1] > 0.5], [mixture.low, mixture.high], means)
    return means.clip(mixture.low, mixture.high)[:, None]
