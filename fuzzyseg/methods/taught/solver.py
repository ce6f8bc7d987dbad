"""Labels with a taught model: its scores are the likelihood in the default method's sweeps."""

from __future__ import annotations

import numpy as np

from fuzzyseg.engine.solvers.base import Fit, Solver
from fuzzyseg.errors import InputError
from fuzzyseg.methods.adaptive.prior import nearness
from fuzzyseg.methods.adaptive.probe import directions
from fuzzyseg.methods.adaptive.sweeps import Prior, Sweeper
from fuzzyseg.methods.taught import edges, features
from fuzzyseg.methods.taught.exposure import Exposure
from fuzzyseg.methods.taught.network import Network
from fuzzyseg.runtime.lanes import Planes

_ROUNDS = 1  # of placing the edges; the network has learnt most of that
_SWEEPS = 2
_STRENGTH = 0.3  # of the neighbour prior
_CERTAIN = 1e9

HALO = (_SWEEPS, *2 * [features.REACH + _ROUNDS * edges.REACH + _SWEEPS])


class Taught(Solver):
    def fit(self, classes: int, start: np.ndarray | None) -> Fit:
        raise NotImplementedError("the method learns from scribbles instead")

    def adopt(self, fit: Fit) -> None:
        self.components = np.array(fit.statistics["components"])
        self.exposure = Exposure.of(fit, self.scene.scale)
        self.network = Network(**{name: np.array(rows) for name, rows in fit.statistics["network"].items()})

    def memberships(self, fit: Fit) -> Planes:
        return self.labels_and_memberships(fit)[1]

    def labels(self, fit: Fit) -> Planes:
        return self.labels_and_memberships(fit)[0]

    def labels_and_memberships(self, fit: Fit) -> tuple[Planes, Planes]:
        grid, classes = self.grid, len(fit.centers)
        evidence = grid.planes(classes)
        for z in range(grid.shape[0]):
            grid.view(evidence)[:, z] = self._scores(z)
        if self.scene.scribbles is not None:
            self._keep_marks(evidence, self.scene.scribbles, fit.labels or ())
        sweeper = Sweeper(grid, directions(self.scene)[0], classes)
        prior = Prior.none(classes)._replace(weights=_STRENGTH * nearness(self.scene))
        sweeper.sweep(self.image, None, Prior.none(classes), evidence=evidence)
        for _ in range(_SWEEPS):
            sweeper.sweep(self.image, None, prior, everywhere=False, evidence=evidence)
        return sweeper.labels, sweeper.memberships

    def _scores(self, z: int) -> np.ndarray:
        sheet = features.Sheet(self.scene, z, self.components, self.exposure)
        scores = edges.with_edges(sheet, self.network, _ROUNDS)
        return sheet.grid.view(scores)[:, 0]

    @staticmethod
    def _keep_marks(evidence: Planes, scribbles: Planes, labels: tuple[int, ...]) -> None:
        places = np.flatnonzero(scribbles)
        marks = scribbles[places]
        classes = np.searchsorted(labels, marks).clip(max=len(labels) - 1)
        if len(unknown := marks[np.take(labels, classes) != marks]):
            raise InputError(
                f"the scribbles mark class {unknown[0]}, but the model has {', '.join(map(str, labels))}: "
                "learn a new model from them"
            )
        evidence[classes, places] = _CERTAIN
