"""What a method has to provide, and the loop that most of them share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fuzzyseg.core.filters import median
from fuzzyseg.core.fuzzy import harden
from fuzzyseg.engine.method import Settings
from fuzzyseg.engine.scale import SPREAD
from fuzzyseg.engine.scene import Scene
from fuzzyseg.engine.solvers.start import start_from_pixels
from fuzzyseg.runtime.lanes import Planes

START_SAMPLE = 1 << 15
_FEWEST_SWEEPS = 10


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
    """Repeats `step` until no centre moves further than the tolerance."""

    has_memory = False
    """Whether a step depends on the earlier ones through more than the centres."""

    def measure(self) -> dict[str, Any]:
        return {}

    def start(self, classes: int) -> np.ndarray:
        return start_from_pixels(self.grid.sample(self.image, START_SAMPLE), classes)

    def start_from_median(self, classes: int, passes: int = 1, unequal: bool = False) -> np.ndarray:
        """For methods that cluster raw pixels, where impulses would otherwise claim a class."""
        image = self.image
        for _ in range(passes):
            image = median(self.grid, image, 3)
        centers = start_from_pixels(self.grid.sample(image, START_SAMPLE), classes, unequal)
        return centers if len(centers) == classes else Iterative.start(self, classes)

    def begin(self, centers: np.ndarray) -> None:
        """Set up whatever the steps carry along."""

    @abstractmethod
    def step(self, centers: np.ndarray) -> np.ndarray:
        """One membership update and one centre update."""

    def fit(self, classes: int, start: np.ndarray | None) -> Fit:
        self.statistics = self.measure()
        centers = self.start(classes) if start is None else start
        self.begin(centers)
        limit = self.settings.tol * SPREAD
        for iteration in range(1, self.settings.max_iter + 1):
            previous, centers = centers, self.step(centers)
            if abs(centers - previous).max() < limit:
                return Fit(centers, self.statistics, iteration, True)
        return Fit(centers, self.statistics, self.settings.max_iter, False)

    def adopt(self, fit: Fit) -> None:
        self.statistics = dict(fit.statistics)
        self.begin(fit.centers)
        for _ in range(max(fit.iterations, _FEWEST_SWEEPS) if self.has_memory else 0):
            self.step(fit.centers)
