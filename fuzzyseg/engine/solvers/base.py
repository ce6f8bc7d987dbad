"""What a method has to provide, and the loop that most of them share."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from operator import methodcaller
from typing import Any

import numpy as np

from fuzzyseg.core.filters import median
from fuzzyseg.core.fuzzy import harden, weighted_means
from fuzzyseg.engine.scale import SPREAD
from fuzzyseg.engine.scene import Scene
from fuzzyseg.engine.settings import Settings
from fuzzyseg.engine.solvers.start import random_start, start_from_pixels
from fuzzyseg.errors import UsageError
from fuzzyseg.runtime.devices import on_host
from fuzzyseg.runtime.lanes import Planes

START_SAMPLE = 1 << 15
_FEWEST_SWEEPS = 10  # for a fit that has no path
_TRIAL_SWEEPS = 3
_RESOLUTION = SPREAD * 2.0**-19  # kernels work in float32, whose rounding keeps centres moving a little less
_CORRECTION_STEP = 2.0**-10  # far above the rounding of sums, which depends on how an image is cut

OverBlocks = Callable[[Callable[["Solver"], np.ndarray]], np.ndarray]
"""Adds up what a function gives for a new solver of each block of an image."""


@dataclass(frozen=True)
class Fit:
    centers: np.ndarray
    """(class, feature) in working units, in any order. Classes that stay empty may be left out."""
    statistics: dict[str, Any]
    """The image-wide numbers that labelling needs, as JSON can hold them."""
    iterations: int
    converged: bool
    estimates: dict[str, Any] = field(default_factory=dict)
    """What to tell the user, in the image's own units."""
    path: list[Any] = field(default_factory=list)
    """The centres before each iteration, as JSON can hold them."""
    labels: tuple[int, ...] | None = None
    """Each centre's label, where the user has numbered the classes."""


class Solver(ABC):
    """A method at work on one scene. It either fits or adopts a fit made elsewhere, and then labels."""

    def __init__(self, scene: Scene, settings: Settings) -> None:
        self.scene, self.grid, self.settings = scene, scene.grid, settings
        self.image = scene.image
        """What is really clustered."""

    @abstractmethod
    def fit(self, classes: int, start: np.ndarray | None) -> Fit: ...

    @abstractmethod
    def adopt(self, fit: Fit) -> None: ...

    @abstractmethod
    def memberships(self, fit: Fit) -> Planes:
        """One plane for each centre. Calling it again gives the same."""

    def labels(self, fit: Fit) -> Planes:
        """One uint8 plane of centre numbers from 1, which the caller may change."""
        return harden(self.grid, self.memberships(fit))

    def labels_and_memberships(self, fit: Fit) -> tuple[Planes, Planes]:
        """Both from one pass. A solver that overrides `labels` must give the same ones here."""
        memberships = self.memberships(fit)
        return harden(self.grid, memberships), memberships

    def partial_volumes(self, fit: Fit) -> Planes:
        """Each class's share of each pixel."""
        return self.memberships(fit)

    def objective(self, fit: Fit) -> np.ndarray | None:
        """The objective at each iteration of `fit`, if the method has one."""
        return None

    def refined(self, fit: Fit, total: OverBlocks) -> Fit:
        """This solver's fit of a sample, moved to where a fit of the whole image would end."""
        return fit

    def tally(self) -> np.ndarray | None:
        """The histogram that the fit rests on, if it rests on nothing else. See `use_tally`."""
        return None

    def use_tally(self, table: np.ndarray) -> None:
        """Fit on the sum of many blocks' tallies, in place of this scene's."""
        raise NotImplementedError

    def bias(self) -> tuple[Planes, float] | None:
        """The fitted multiplicative field, and the working value that it leaves unchanged."""
        return None


class Iterative(Solver):
    """Repeats `step` and `advance` until what the settings watch changes by less than the tolerance."""

    has_memory = False
    """Whether a step depends on the earlier ones through more than the centres."""

    def measure(self) -> dict[str, Any]:
        """The statistics that the steps need."""
        return {}

    def conclude(self, centers: np.ndarray) -> dict[str, Any]:
        """Those that only labelling needs, once the steps have reached `centers`."""
        return {}

    def start_sample(self) -> np.ndarray:
        return self.grid.sample(self.image, START_SAMPLE)

    def start(self, classes: int) -> np.ndarray:
        return start_from_pixels(self.start_sample(), classes)

    def start_from_median(self, classes: int, passes: int = 1, unequal: bool = False) -> np.ndarray:
        """For methods that cluster raw pixels, where impulses would otherwise claim a class."""
        image = self.image
        for _ in range(passes):
            image = median(self.grid, image, 3)
        centers = start_from_pixels(self.grid.sample(image, START_SAMPLE), classes, unequal)
        return centers if len(centers) == classes else Iterative.start(self, classes)

    def begin(self, centers: np.ndarray) -> None:
        """Make anew whatever the steps carry along."""

    @abstractmethod
    def step(self, centers: np.ndarray) -> np.ndarray:
        """Update the memberships, and return the sums of `fuzzy.pull`. Those of blocks add up to the image's."""

    def advance(self, sums: np.ndarray, centers: np.ndarray) -> np.ndarray:
        """Update the centres, and whatever else follows from a step's sums."""
        return weighted_means(sums, centers)

    def sweep(self, centers: np.ndarray) -> None:
        """An iteration for its memory alone."""
        self.advance(self.step(centers), centers)

    def objective_at(self, centers: np.ndarray) -> float | None:
        """For `centers` and the memberships that the next step would give them, in the image's own units."""
        return None

    def fit(self, classes: int, start: np.ndarray | None) -> Fit:
        settings, self.statistics = self.settings, self.measure()
        if start is None and settings.init != "optimal":
            start = random_start(self.start_sample(), classes, settings)
        centers = self.start(classes) if start is None else start
        self.begin(centers)
        path: list[Any] = []
        watched, converged = self._watched(centers), False
        while len(path) < settings.max_iter and not converged:
            path.append(centers.tolist())
            previous, centers = centers, self.advance(self.step(centers), centers)
            before, watched = watched, self._watched(centers)
            is_stuck = settings.stop != "centers" and abs(centers - previous).max() < _RESOLUTION
            converged = bool((0 if is_stuck else np.abs(watched - before).max()) < settings.tol)
        return Fit(centers, self.statistics | self.conclude(centers), len(path), converged, path=path)

    def _watched(self, centers: np.ndarray) -> Any:
        if self.settings.stop == "centers":
            return centers / SPREAD
        if self.settings.stop == "memberships":
            so_far = Fit(centers, self.statistics | self.conclude(centers), 0, False)
            return on_host(self.grid.unload(self.memberships(so_far)))
        if (objective := self.objective_at(centers)) is None:
            raise UsageError("the method has no objective: set `stop` to centers or memberships")
        return objective

    def adopt(self, fit: Fit) -> None:
        """What a method remembers depends on the path that its centres took, so that path is replayed."""
        if not self.has_memory:
            self._resume(fit, fit.centers)
            return
        path = np.array(fit.path or [fit.centers] * max(fit.iterations, _FEWEST_SWEEPS))
        self._resume(fit, path[0])
        for centers in path:
            self.sweep(centers)

    def _resume(self, fit: Fit, centers: np.ndarray) -> None:
        self.statistics = dict(fit.statistics)
        self.begin(centers)

    def objective(self, fit: Fit) -> np.ndarray | None:
        if not fit.path:
            return None
        twin, path, values = copy.copy(self), np.array(fit.path), []
        twin._resume(fit, path[0])
        for centers in path:
            if (value := twin.objective_at(centers)) is None:
                return None
            values.append(value)
            twin.sweep(centers)
        return np.array(values)

    def trial_step(self, fit: Fit) -> np.ndarray:
        """The sums of a step from the fitted centres, with a short memory."""
        self.adopt(replace(fit, path=[fit.centers] * (_TRIAL_SWEEPS - 1)))
        return self.step(fit.centers)

    def refined(self, fit: Fit, total: OverBlocks) -> Fit:
        """The sample's step differs from the image's by nearly the same amount at all centres close by.

        So one pass over the image measures that, and the sample ends the fit with it added to each step.
        The path shifts with the centres, and keeps its length.
        """
        if not fit.converged:
            return fit
        trial = methodcaller("trial_step", fit)
        shape = (-1, fit.centers.shape[1] + 1)
        whole, own = total(trial), trial(copy.copy(self)).reshape(shape)
        unknown = np.full_like(own[:, :-1], np.nan)
        correction = np.nan_to_num(weighted_means(whole, unknown) - weighted_means(own, unknown))
        correction = np.rint(correction / _CORRECTION_STEP) * _CORRECTION_STEP
        centers = fit.centers
        for _ in range(self.settings.max_iter):
            sums = self.step(centers).reshape(shape)
            sums[:, :-1] += correction * sums[:, -1:]
            previous, centers = centers, self.advance(sums, centers)
            if abs(centers - previous).max() < max(self.settings.tol * SPREAD, _RESOLUTION):
                path = (np.array(fit.path) + centers - fit.centers).tolist()
                statistics = fit.statistics | self.conclude(centers)
                return replace(fit, centers=centers, statistics=statistics, path=path)
        return fit
