"""One fit, complete enough to label any image or block of the same kind."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fuzzyseg.engine.blocks import Halo
from fuzzyseg.engine.color import features_to_colors
from fuzzyseg.engine.correction import Correction
from fuzzyseg.engine.frame import Frame
from fuzzyseg.engine.method import Method
from fuzzyseg.engine.scale import Scale
from fuzzyseg.engine.scene import Scene
from fuzzyseg.engine.settings import Settings
from fuzzyseg.engine.solvers.base import Fit, Solver
from fuzzyseg.engine.solvers.fcm import Fcm
from fuzzyseg.runtime.devices import HOST, Device


@dataclass(frozen=True, eq=False)
class FittedModel:
    """`fuzzyseg.Model` adds the stored form."""

    method: Method
    classes: int
    channels: int
    sample_type: str
    color_space: str
    flatten: bool
    settings: Settings
    scale: Scale
    fit: Fit
    shared: dict[str, Any] = field(default_factory=dict)
    """What it takes to correct other images as the fitted ones were."""
    correction: Correction = field(default_factory=Correction)
    """That of the one image which it is about to label. It is not stored."""

    @functools.cached_property
    def _colors(self) -> np.ndarray:
        return self.scale.to_own(features_to_colors(self.fit.centers, self.color_space, self.scale))

    @functools.cached_property
    def order(self) -> np.ndarray:
        """The fit's centres in the order of their labels: darkest first, unless the fit numbers them."""
        brightness = self._colors[:, : self.scale.own_channels].mean(1)
        return np.arange(len(brightness)) if self.fit.labels else brightness.argsort(kind="stable")

    @property
    def order_with_empty(self) -> np.ndarray:
        """Classes that the image did not support come last, and repeat the brightest centre."""
        return np.pad(self.order, (0, self.classes - len(self.order)), "edge")

    @property
    def labels(self) -> list[int]:
        """The label of each class."""
        return list(self.fit.labels or range(1, self.classes + 1))

    @property
    def centers(self) -> np.ndarray:
        """(class,) for grey, else (class, channel), in the image's own units."""
        centers = self._colors[self.order_with_empty]
        return centers[:, 0] if centers.shape[1] == 1 else centers

    @functools.cached_property
    def palette(self) -> np.ndarray:
        """The float32 (channel, label) colours of the centres, and 0 for a label that is not in use."""
        colors = self._colors[self.order_with_empty].T
        palette = np.zeros((len(colors), 256), np.float32)
        palette[:, self.labels] = colors
        return palette

    def painted(self, labels: np.ndarray) -> np.ndarray:
        """(1, z, y, x) labels as (channel, z, y, x) centres."""
        return self.palette[:, labels[0]]

    @property
    def is_blank(self) -> bool:
        """Whether it was fitted on a single value, where no method has anything to measure."""
        return bool(self.fit.statistics.get("blank"))

    @property
    def fits_field(self) -> bool:
        return self.settings.bias_field or self.method.fits_field

    @property
    def has_field(self) -> bool:
        """Whether the image was corrected by a field, asked for or not."""
        return self.fits_field or self.flatten or self.correction.lattice is not None

    @property
    def estimates(self) -> dict[str, Any]:
        parts = self.correction.estimates, self.fit.estimates
        notes = [note for part in parts for note in part.get("notes", ())]
        return parts[1] | parts[0] | ({"notes": notes} if notes else {})

    @property
    def reach(self) -> int:
        return self.method.reach_with(self.settings)

    @property
    def halo(self) -> Halo:
        """How many pixels around a block its labels depend on."""
        return self.fit.statistics.get("halo", self.method.halo_with(self.settings))

    def fresh_solver(self, frame: Frame, device: Device = HOST) -> Solver:
        """A solver for `frame` that has neither made nor adopted a fit."""
        scene = Scene.of(
            self.correction.apply(frame).checked(), self.scale, self.reach, self.color_space, device
        )
        return (Fcm if self.is_blank else self.method.solver)(scene, self.settings)

    def solver(self, frame: Frame, device: Device = HOST) -> Solver:
        """A solver that is ready to label `frame`."""
        solver = self.fresh_solver(frame, device)
        solver.adopt(self.fit)
        return solver
