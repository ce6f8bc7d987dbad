"""Makes a frame's labels, and later whatever else its segmentation is asked for."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from fuzzyseg.engine.blocks import FrameBlocks
from fuzzyseg.engine.frame import Frame
from fuzzyseg.engine.labelling import labels_of, memberships_of, scene_for, solver_for
from fuzzyseg.engine.model import Model
from fuzzyseg.engine.solvers.base import Solver
from fuzzyseg.runtime.devices import find_device, on_host


@dataclass
class Labeller:
    model: Model
    frame: Frame
    device: str
    by_blocks: bool
    ready: Solver | None
    """The solver that made the fit, if it saw this whole frame."""
    unpickled_memberships: Any = None

    def solver(self) -> Solver:
        if self.ready is None:
            scene = scene_for(self.model, self.frame.checked(), find_device(self.device))
            self.ready = solver_for(self.model, scene)
        return self.ready

    def labels(self) -> tuple[Any, np.ndarray]:
        if self.by_blocks:
            return FrameBlocks(self.frame).labels(self.model)
        labels, sizes = labels_of(self.model, self.solver())
        return self._beside_frame(labels), sizes

    def memberships(self) -> Any:
        if self.unpickled_memberships is not None:
            return self.unpickled_memberships
        if self.by_blocks:
            return FrameBlocks(self.frame).memberships(self.model)
        return self._beside_frame(memberships_of(self.model, self.solver()))

    def _beside_frame(self, array: Any) -> Any:
        return on_host(array) if isinstance(self.frame.pixels, np.ndarray) else array

    def __getstate__(self) -> dict[str, Any]:
        """A solver cannot be pickled, and a new one would not repeat the history of its iterations."""
        return vars(self) | {
            "ready": None,
            "unpickled_memberships": None if self.by_blocks else self.memberships(),
        }
