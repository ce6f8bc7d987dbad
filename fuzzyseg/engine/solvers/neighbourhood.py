"""The solver for methods that work on whole planes of memberships between the two steps."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fuzzyseg.core.steps import Neighbours, Terms, partition, pulls
from fuzzyseg.engine.scene import Scene
from fuzzyseg.engine.settings import Settings
from fuzzyseg.engine.solvers.fcm import Bandwidth, Fcm, MembershipFilter, SpatialTerm
from fuzzyseg.runtime.lanes import Planes

NeighbourWeights = Callable[[Scene, Settings], Neighbours]
"""The fuzzy factor's window and weights, with no memberships yet."""


class NeighbourhoodFcm(Fcm):
    """Adds a fuzzy factor from the neighbours' last memberships, a filter of the memberships, or both."""

    def __init__(
        self,
        scene: Scene,
        settings: Settings,
        spatial: SpatialTerm | None = None,
        bandwidth: Bandwidth | None = None,
        neighbours: NeighbourWeights | None = None,
        membership_filter: Callable[[Scene, Settings], MembershipFilter] | None = None,
        neighbours_pull: bool = False,
    ) -> None:
        super().__init__(scene, settings, spatial, bandwidth)
        self.neighbours = neighbours(scene, settings) if neighbours else None
        self.membership_filter = membership_filter(scene, settings) if membership_filter else None
        self.neighbours_pull = neighbours_pull
        self.has_memory = self.neighbours is not None

    def start(self, classes: int) -> np.ndarray:
        return self.start_from_median(classes)

    def begin(self, centers: np.ndarray) -> None:
        self.raw = self.current = self.grid.planes(len(centers))
        if not self.neighbours:
            self.current = self.grid.planes(len(centers))
            return
        partition(self.grid, self.data(centers), Terms(), memberships=self.current)
        is_cheap = self.settings.fuzziness == 2 and self.scene.channels == 1 and not self.bandwidth
        is_stored = self.neighbours_pull or not (is_cheap and self.grid.device.prefers_arithmetic)
        stored = self.grid.planes(len(centers)) if is_stored else None
        if self.membership_filter or not is_stored:
            self.raw = self.grid.planes(len(centers))
        self.terms = self.terms._replace(
            neighbours=self.neighbours._replace(memberships=self.current, stored=stored)
        )

    def update(self, centers: np.ndarray, counted: Planes | None = None) -> np.ndarray:
        """Renew the memberships: `raw`, and `current` after any filter. With `counted`, return the sums of `raw`."""
        sums = partition(self.grid, self.data(centers), self.terms, counted=counted, memberships=self.raw)
        if self.membership_filter:
            self.membership_filter(self.raw, self.current)
        else:
            self.raw, self.current = self.current, self.raw
        if self.terms.neighbours:
            self.terms = self.terms._replace(
                neighbours=self.terms.neighbours._replace(memberships=self.current)
            )
        return sums

    def sweep(self, centers: np.ndarray) -> None:
        self.update(centers)

    def step(self, centers: np.ndarray) -> np.ndarray:
        if not (self.membership_filter or self.neighbours_pull):
            return self.update(centers, self.grid.counted)
        self.update(centers)
        terms = self.terms if self.neighbours_pull else self.terms._replace(neighbours=None)
        return pulls(self.grid, self.data(centers), terms, self.current)
