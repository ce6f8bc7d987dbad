"""Fits the mixture and the prior in turn with sweeps, and labels by a fixed number of sweeps."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from fuzzyseg.core.filters import mix
from fuzzyseg.engine.options import DEFAULT_TOL
from fuzzyseg.engine.scale import SPREAD
from fuzzyseg.engine.scene import Scene
from fuzzyseg.engine.solvers.base import Fit, Solver
from fuzzyseg.methods.adaptive.field import corrected, fit_field, zero_of
from fuzzyseg.methods.adaptive.noise import REPAIR_PASSES, Noise, Smoothing, cleaned
from fuzzyseg.methods.adaptive.prior import GENTLE, first_prior, learned, nearness, size_favours
from fuzzyseg.methods.adaptive.probe import directions
from fuzzyseg.methods.adaptive.start import Search, Start
from fuzzyseg.methods.adaptive.sweeps import Mixture, Prior, Sweeper
from fuzzyseg.runtime.lanes import Planes

_SWEEPS = 22  # when the closest centres are one deviation apart, and fewer in proportion when further
_FEWEST_SWEEPS, _MOST_SWEEPS = 4, 20
_LEAST_SHARE = 0.32  # of the full strength, in the first sweeps
_LEARNING_ITERATIONS = 3
_SETTLED = 0.02  # of a class's deviation
_SAME_CLASS = 0.55  # deviations between two centres
_CLEAR_OBJECT = 4.0  # further apart than the halves of any shading


class Adaptive(Solver):
    """The statistics of a noise-free image hold only its halo: its pixels go to the nearest centre."""

    field: Planes | None = None
    _prepared: tuple[Planes, Planes] | None = None
    """The cleaned and smoothed copies that the fit made, until the first labelling."""

    def fit(self, classes: int, start: np.ndarray | None) -> Fit:
        search = Search(self.scene.on_host())
        levels = search.exact_levels(classes)
        if levels is not None and start is not None and len(levels) != classes:
            levels = None
        if levels is None and search.is_noise_free and not self.settings.bias_field:
            found = search.find(classes) if start is None else search.from_centers(start)
            if not found.shares.all() and len((own := search.find(classes)).seeds) == classes:
                found = own
            levels = found.seeds
        if levels is not None:
            return Fit(levels, {"halo": 0}, 0, True, _estimates(search.scene, Noise(0, 0, 0), 0.0, 0.0))
        if self.settings.bias_field:
            search = Search(corrected(search.scene, fit_field(search, classes)))
        while True:
            found = search.find(classes) if start is None else search.from_centers(start)
            fit, gap = self._fit_from(search, found)
            if gap > _SAME_CLASS or start is not None:
                break
            classes = min(classes - 1, len(fit.centers))
        # Given centres that lose a class were only a rough guess, if the image has that many after all.
        if gap <= _SAME_CLASS and len((own := search.find(classes)).seeds) == classes:
            other, gap = self._fit_from(search, own)
            if gap > (_CLEAR_OBJECT if classes == 2 else _SAME_CLASS):
                fit, found = other, own
        if search.scene is self.scene:
            self._prepared = search.cleaned, search.smooth(found.width)
        del search
        self.adopt(fit)
        return fit

    def _fit_from(self, search: Search, start: Start) -> tuple[Fit, float]:
        """The fit, and the deviations between its closest classes: 0 if one has emptied."""
        search.keep_only(start.width)
        scene, noise, settings = search.scene, search.noise, self.settings
        sweeper, image = _begun(scene, start, search.cleaned, search.smooth(start.width))
        # At first, everything within the spread of a seed counts towards its class.
        mixture = Mixture.of_bells(start.seeds @ start.metric.T, SPREAD**2)
        mixture = mixture._replace(floor=mixture.peaks[0] - 2)
        if scene.channels == 1:
            mixture = mixture._replace(low=noise.low, high=noise.high)
        outliers, soft = min(3 * noise.strays + 1e-7, 0.5), search.soft_limits()
        mixture, sizes = sweeper.refit(image, mixture, outliers, soft)

        given, near = settings.params["prior"], nearness(scene)
        prior = first_prior(start, len(near), _gentle(start) if given is None else given)
        for iteration in range(1, settings.max_iter + 1):
            sweeper.sweep(image, mixture, prior._replace(weights=prior.weights * near), iteration == 1)
            previous, (mixture, sizes) = mixture, sweeper.refit(image, mixture, outliers, soft)
            if given is None and iteration <= _LEARNING_ITERATIONS:
                prior = learned(prior, start, search.probe, sweeper)
            if iteration < min(_LEARNING_ITERATIONS, settings.max_iter):
                continue
            # Unless the user says otherwise, a move that is nothing beside the noise counts as none.
            limit = _SETTLED * np.sqrt(0.5 / mixture.sharpness) * (settings.tol == DEFAULT_TOL)
            moves = abs(mixture.centers() - previous.centers()).max(1)
            if converged := bool((moves < np.maximum(limit, settings.tol * SPREAD)).all()):
                break

        centers, gap = mixture.centers(), mixture.least_gap()
        if scene.channels > 1:
            centers = sweeper.refit(search.cleaned, Mixture.of_bells(start.seeds, 1.0))[0].means
        sweeps = int(np.clip(_SWEEPS / max(gap * (1 - start.correlation), 1), _FEWEST_SWEEPS, _MOST_SWEEPS))
        parts = {"noise": noise, "start": start, "mixture": mixture, "prior": prior}
        statistics: dict[str, Any] = {name: _stored(part) for name, part in parts.items()}
        statistics["sweeps"] = sweeps
        statistics["halo"] = REPAIR_PASSES + 2 * Smoothing(scene, start.width).passes + sweeps
        estimates = _estimates(scene, noise, start.width, _strength(prior))
        return Fit(centers, statistics, iteration, converged, estimates), gap * (
            sizes.min() > 0.5 or len(sizes) == 1
        )

    def adopt(self, fit: Fit) -> None:
        if self.settings.bias_field and "start" in fit.statistics and self.grid.count:
            self.field = fit_field(Search(self.scene), np.array(fit.statistics["start"]["seeds"]))
            self.image = corrected(self.scene, self.field).image

    def bias(self) -> tuple[Planes, float] | None:
        return None if self.field is None else (self.field, zero_of(self.scene))

    def memberships(self, fit: Fit) -> Planes:
        return self._swept(fit).memberships

    def labels(self, fit: Fit) -> Planes:
        return self._swept(fit).labels

    def _swept(self, fit: Fit) -> Sweeper:
        scene, stored = replace(self.scene, image=self.image), fit.statistics
        if "start" not in stored:
            sweeper = Sweeper(self.grid, directions(scene)[0], len(fit.centers))
            sweeper.sweep(scene.image, Mixture.of_bells(fit.centers, 1e-9), Prior.none(len(fit.centers)))
            return sweeper
        start, mixture = Start(**_restored(stored["start"])), Mixture(**_restored(stored["mixture"]))
        prior, near = Prior(**_restored(stored["prior"])), nearness(scene)
        clean, smoothed = self._prepared or _prepare(scene, Noise(**stored["noise"]), start.width)
        self._prepared = None
        sweeper, image = _begun(scene, start, clean, smoothed)
        del clean, smoothed
        # A model may meet an image with other axes than its own, and so with other directions.
        weights = near * (prior.weights if len(prior.weights) == len(near) else _strength(prior))
        prior = prior._replace(kinship=prior.kinship.reshape(2 * [len(prior.kinship)]))  # even if empty
        gentle = max(_gentle(start) / max(_strength(prior), _gentle(start)), _LEAST_SHARE)
        shares = np.interp(np.linspace(0, 1, stored["sweeps"]), [0.5, 0.9], [gentle, 1])
        for number, share in enumerate(shares):
            everywhere = number in (0, len(shares) - 1)
            sweeper.sweep(image, mixture, prior._replace(weights=share * weights), everywhere)
        return sweeper


def _prepare(scene: Scene, noise: Noise, width: float) -> tuple[Planes, Planes]:
    clean = cleaned(scene, noise)
    return clean, Smoothing(scene, width)(clean)


def _begun(scene: Scene, start: Start, clean: Planes, smoothed: Planes) -> tuple[Sweeper, Planes]:
    """Memberships from the smoothed image, and the features that the sweeps go on with."""
    grid, image, classes = scene.grid, scene.image, len(start.seeds)
    if scene.channels > 1:
        image, smoothed = mix(grid, clean, start.metric), mix(grid, smoothed, start.metric)
    sweeper, bells = Sweeper(grid, directions(scene)[0], classes), start.seeds @ start.metric.T
    prior = Prior.none(classes)._replace(favours=size_favours(start))
    sweeper.sweep(smoothed, Mixture.of_bells(bells, start.variances), prior)
    return sweeper, image


def _gentle(start: Start) -> float:
    return GENTLE / (1 - start.correlation)


def _strength(prior: Prior) -> float:
    return float(prior.weights.sum() / max(len(prior.weights), 1))


def _stored(part: Any) -> dict[str, Any]:
    return {name: np.asarray(value).tolist() for name, value in part._asdict().items()}


def _restored(stored: dict[str, Any]) -> dict[str, Any]:
    return {name: np.array(value) if isinstance(value, list) else value for name, value in stored.items()}


def _estimates(scene: Scene, noise: Noise, width: float, strength: float) -> dict[str, float]:
    return {
        "noise": noise.sigma / scene.scale.gain,
        "outliers": noise.lone,
        "smoothing": width,
        "prior": strength,
    }
