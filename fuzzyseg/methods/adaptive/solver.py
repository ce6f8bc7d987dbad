"""Fits the mixture and the prior in turn with sweeps, and labels by a fixed run of sweeps."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fuzzyseg.core.filters import mix
from fuzzyseg.engine.options import DEFAULT_TOL
from fuzzyseg.engine.scale import SPREAD
from fuzzyseg.engine.scene import Scene
from fuzzyseg.engine.solvers.base import Fit, Solver
from fuzzyseg.errors import InputError
from fuzzyseg.methods.adaptive import constants, edges
from fuzzyseg.methods.adaptive.division import MOST_SEARCHED
from fuzzyseg.methods.adaptive.edges import Edges
from fuzzyseg.methods.adaptive.noise import REPAIR_PASSES, Impurities, Smoothing, cleaned
from fuzzyseg.methods.adaptive.prior import first_prior, learned, log_priors, nearness, schedule, size_favours
from fuzzyseg.methods.adaptive.probe import directions
from fuzzyseg.methods.adaptive.start import Start, from_centers, from_priors, from_search
from fuzzyseg.methods.adaptive.study import Study
from fuzzyseg.methods.adaptive.sweeps import Mixture, Prior, Sweeper
from fuzzyseg.methods.adaptive.tone import toned_scene
from fuzzyseg.runtime.devices import on_host
from fuzzyseg.runtime.lanes import Planes

_LEARNING_ITERATIONS = 3


class _Attempt(NamedTuple):
    fit: Fit
    is_whole: bool
    """Whether no class has emptied or run into another."""
    prepared: tuple[Planes, Planes] | None = None
    """The cleaned and smoothed copies that labelling begins with."""


class Adaptive(Solver):
    """The statistics of a noise-free image hold only its halo: its pixels go to the nearest centre."""

    _prepared: tuple[Planes, Planes] | None = None

    @functools.cached_property
    def _evidence(self) -> Planes | None:
        return None if self.scene.priors is None else log_priors(self.scene)

    def fit(self, classes: int, start: np.ndarray | None) -> Fit:
        study = Study(self.scene.on_host(), is_linear=self.settings.as_is)
        if self._evidence is not None:
            evidence = on_host(self._evidence)
            attempt = self._fit_from(study, from_priors(study, evidence), evidence=evidence)
            return replace(attempt.fit, labels=tuple(range(1, classes + 1)))
        levels = study.exact_levels(classes)
        if levels is not None and (start is None or len(levels) == classes):
            return _by_nearest_centre(levels)
        attempt = (
            self._search(study, classes)
            if start is None
            else self._fit_from(study, from_centers(study, start))
        )
        # Given centres that lose a class were only a rough guess, if the image has that many after all.
        if start is not None and not attempt.is_whole and study.search.supports(classes):
            attempt = self._search(study, classes)
        self._prepared = attempt.prepared if study.scene is self.scene else None
        return attempt.fit

    def _search(self, study: Study, classes: int) -> _Attempt:
        """With as many of the classes as the image supports."""
        corrects, noise, linear, tone = not self.settings.as_is, study.noise, study.scene, None
        start = from_search(study, classes, corrects)
        is_bare = len(start.seeds) == 1 < classes or start.shares.min() < noise.strays
        if is_bare and noise.strays > constants.COMMON and not noise.pepper:
            study = Study(
                linear, is_linear=True, keeps_outliers=True
            )  # there is nothing to see but lone pixels
            start = from_search(study, classes, False)
        elif (plain := study.untoned_for(classes)) is not study:
            study, start = plain, from_search(plain, classes, corrects)
        elif study.tone and start.width > constants.WIDTHS[1]:
            # Where noise and not blur makes the doubt, the sweeps need the curve that evens it out too.
            tone, study = study.tone, Study(toned_scene(linear, study.tone), is_linear=True)
            start = from_search(study, classes, corrects)
        while True:
            attempt = self._fit_from(study, start, linear, tone)
            if start.specks and not (attempt.is_whole and len(start.seeds) == classes):
                start = from_search(study, classes, False)  # they were the class after all
            elif attempt.is_whole or classes > MOST_SEARCHED:
                return attempt
            else:
                start = from_search(study, len(start.seeds) - 1, False)

    def _fit_from(
        self,
        study: Study,
        start: Start,
        linear: Scene | None = None,
        tone: float | None = None,
        evidence: Planes | None = None,
    ) -> _Attempt:
        """If the study is of the `linear` scene under a `tone` curve, the centres are still the former's."""
        scene, noise, settings = study.scene, study.noise, self.settings
        if not (noise.sigma or noise.lone) and evidence is None:
            return _Attempt(_by_nearest_centre(start.seeds), bool(start.shares.all()))
        prepared = study.cleaned, study.smoothed(start.width)
        sweeper, image = _begun(scene, start, *prepared, evidence)
        # At first, everything within reach of a seed counts towards its class.
        mixture = Mixture.of_bells(start.seeds @ start.metric.T, (start.reach / 2) ** 2)
        mixture = mixture._replace(floor=mixture.peaks[0] - 2)
        if scene.channels == 1:
            mixture = mixture._replace(low=noise.low, high=noise.high)
        outliers, soft = min(3 * noise.strays + start.specks + 1e-7, 0.5), _soft_limits(study)
        mixture, sizes = sweeper.refit(image, mixture, outliers, soft)
        # Without impulses, a class's long tail is its own. Cut off, it would let the centre creep away.
        tail = 0.0 if noise.has_impulses or start.specks else SPREAD
        given, near = settings.params["prior"], nearness(scene)
        prior = first_prior(start, len(near), given)
        for iteration in range(1, settings.max_iter + 1):
            sweeper.sweep(
                image, mixture, prior._replace(weights=prior.weights * near), iteration == 1, evidence
            )
            previous, (mixture, sizes) = mixture, sweeper.refit(image, mixture, outliers, soft, tail)
            if given is None and iteration <= _LEARNING_ITERATIONS:
                prior = learned(prior, start, study.probe, sweeper)
            if iteration < min(_LEARNING_ITERATIONS, settings.max_iter):
                continue
            # Unless the user says otherwise, a move that is nothing beside the noise counts as none.
            share = np.maximum(constants.SETTLED, 2 / np.sqrt(sizes + 1)) * (settings.tol == DEFAULT_TOL)
            limit = np.maximum(share * np.sqrt(0.5 / mixture.sharpness), settings.tol * SPREAD)
            if converged := bool((abs(mixture.centers() - previous.centers()).max(1) < limit).all()):
                break
        centers, gap = mixture.centers(), mixture.least_gap()
        if scene.channels > 1:
            centers = sweeper.means(study.cleaned, start.seeds, start.reach)
        parts = {"noise": noise, "start": start, "mixture": mixture, "prior": prior}
        found = Edges.measure(study, sweeper.labels[0], centers, gap)
        parts["edges"] = found if start.width < 1 else found._replace(rims=found.rims[:0])
        statistics: dict[str, Any] = {name: _stored(part) for name, part in parts.items()}
        statistics |= {"tone": tone, "schedule": schedule(prior, start, gap), "priors": evidence is not None}
        passes = Smoothing(scene.grid, scene.spacing, start.width).passes
        statistics["halo"] = REPAIR_PASSES + 2 * passes + len(statistics["schedule"]) + edges.HALO
        estimates = _estimates(study, start, prior)
        if tone and linear:
            centers, estimates["noise"] = sweeper.means(linear.image, start.seeds), Study(linear).noise.sigma
            estimates["tone"] = tone / scene.scale.gain - scene.scale.offset
        estimates["noise"] /= scene.scale.gain
        is_whole = len(sizes) == 1 or (
            bool((sizes > start.shares * scene.grid.count / 10 + 0.5).all()) and gap > constants.SAME_CLASS
        )
        return _Attempt(Fit(centers, statistics, iteration, converged, estimates), is_whole, prepared)

    def adopt(self, fit: Fit) -> None:
        if fit.statistics.get("priors") and self.scene.priors is None:
            raise InputError("the model was fitted with `priors`: give them for this image too")

    def labels(self, fit: Fit) -> Planes:
        return self._swept(fit).labels

    def memberships(self, fit: Fit) -> Planes:
        return self.labels_and_memberships(fit)[1]

    def labels_and_memberships(self, fit: Fit) -> tuple[Planes, Planes]:
        sweeper, stored = self._swept(fit), fit.statistics
        if "edges" not in stored:
            return sweeper.labels, sweeper.memberships
        return sweeper.labels, edges.tempered(sweeper, stored["edges"]["temperature"], self._prior(fit))

    def partial_volumes(self, fit: Fit) -> Planes:
        stored, memberships = fit.statistics, self._swept(fit).memberships
        if len(fit.centers) > MOST_SEARCHED:
            return memberships
        if "edges" not in stored:
            return edges.partial_volumes(
                self.scene, self.image, memberships, Edges(1, fit.centers, 1, np.zeros(0))
            )
        scene = toned_scene(self.scene, stored["tone"])
        clean = cleaned(scene, Impurities(**stored["noise"]))
        return edges.partial_volumes(scene, clean, memberships, Edges(**_restored(stored["edges"])))

    def _prior(self, fit: Fit) -> Prior:
        """A model may meet an image with other axes than its own, and so with other directions."""
        prior, near = Prior(**_restored(fit.statistics["prior"])), nearness(self.scene)
        weights = near * (prior.weights if len(prior.weights) == len(near) else prior.strength)
        kinship = prior.kinship.reshape(2 * [len(prior.kinship)])  # even if empty
        return prior._replace(weights=weights, kinship=kinship)

    def _swept(self, fit: Fit) -> Sweeper:
        stored, evidence = fit.statistics, self._evidence
        if "start" not in stored:
            sweeper = Sweeper(self.grid, directions(self.scene)[0], len(fit.centers))
            sweeper.sweep(self.image, Mixture.of_bells(fit.centers, 1e-9), Prior.none(len(fit.centers)))
            return sweeper
        if evidence is not None and not stored["priors"]:
            raise InputError("the model was fitted without `priors`: leave them out, or save it with them")
        scene = toned_scene(self.scene, stored["tone"])
        start, mixture = Start(**_restored(stored["start"])), Mixture(**_restored(stored["mixture"]))
        clean, smoothed = self._prepared or _prepare(scene, Impurities(**stored["noise"]), start.width)
        self._prepared = None
        if rims := stored["edges"]["rims"]:
            image, smoothed = edges.without_rims(scene, scene.image, smoothed, np.array(rims))
            scene = replace(scene, image=image)
        sweeper, image = _begun(scene, start, clean, smoothed, evidence)
        del clean, smoothed
        prior = self._prior(fit)
        for number, share in enumerate(stored["schedule"]):
            everywhere = number in (0, len(stored["schedule"]) - 1)
            sweeper.sweep(image, mixture, prior._replace(weights=share * prior.weights), everywhere, evidence)
        return sweeper


def _by_nearest_centre(centers: np.ndarray) -> Fit:
    estimates = dict.fromkeys(("noise", "outliers", "smoothing", "prior"), 0.0)
    return Fit(centers, {"halo": edges.HALO}, 0, True, estimates)


def _prepare(scene: Scene, noise: Impurities, width: float) -> tuple[Planes, Planes]:
    clean = cleaned(scene, noise)
    return clean, Smoothing(scene.grid, scene.spacing, width)(clean)


def _begun(
    scene: Scene, start: Start, clean: Planes, smoothed: Planes, evidence: Planes | None
) -> tuple[Sweeper, Planes]:
    """Memberships from the smoothed image, and the features that the sweeps go on with."""
    grid, image, classes = scene.grid, scene.image, len(start.seeds)
    if scene.channels > 1:
        image, smoothed = mix(grid, clean, start.metric), mix(grid, smoothed, start.metric)
    sweeper, bells = Sweeper(grid, directions(scene)[0], classes), start.seeds @ start.metric.T
    prior = Prior.none(classes)._replace(favours=size_favours(start))
    sweeper.sweep(smoothed, Mixture.of_bells(bells, start.variances), prior, evidence=evidence)
    return sweeper, image


def _soft_limits(study: Study) -> tuple[bool, ...]:
    """For each limit, whether values crowd towards it. Towards a cut-out background they thin out."""
    here, weights = study.probe.read(study.scene.image)[0], study.probe.weights
    distances = abs(here - [[study.noise.low], [study.noise.high]])
    near, further = ((distances > first + 0.01) & (distances < first + 20) for first in (0, 20))
    return tuple(near @ weights > 0.9 * (further @ weights))


def _stored(part: Any) -> dict[str, Any]:
    return {name: np.asarray(value).tolist() for name, value in part._asdict().items()}


def _restored(stored: dict[str, Any]) -> dict[str, Any]:
    return {name: np.array(value) if isinstance(value, list) else value for name, value in stored.items()}


def _estimates(study: Study, start: Start, prior: Prior) -> dict[str, Any]:
    noise, scale = study.noise, study.scene.scale
    estimates: dict[str, Any] = {"noise": noise.sigma, "outliers": noise.lone, "smoothing": start.width}
    estimates["prior"] = prior.strength
    if study.tone:
        estimates["tone"] = study.tone / scale.gain - scale.offset
    if start.specks:
        estimates["specks"] = start.specks
    # A few specks beside clear classes would not have taken one.
    if start.specks and (
        start.specks > constants.SPECK or not study.search.leader(len(start.seeds)).has_peaks
    ):
        estimates["notes"] = [
            "specks far from every class joined the nearest; `as_is` or one more class keeps them apart"
        ]
    return estimates
