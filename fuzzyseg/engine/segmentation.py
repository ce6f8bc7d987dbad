"""The result of segmenting one image."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fuzzyseg.engine.model import Model
from fuzzyseg.engine.solvers.base import Solver
from fuzzyseg.runtime.devices import on_host


@dataclass(eq=False, repr=False)
class Segmentation:
    labels: Any
    """uint8, 1..c in order of centre brightness, and 0 where not segmented."""
    model: Model
    seconds: float
    """Prefilter, fit and labelling, without loading kernels."""
    sizes: Any
    """The pixels in each class."""
    make_memberships: Callable[[], Any]
    make_solver: Callable[[], Solver]
    channel_axis: int | None = 0

    def __repr__(self) -> str:
        return f"Segmentation(method={self.method!r}, shape={self.labels.shape}, centers={self.centers.tolist()})"

    @property
    def centers(self) -> np.ndarray:
        """In the image's own units. A class that the image does not support repeats the brightest centre."""
        return self.model.centers

    @functools.cached_property
    def memberships(self) -> Any:
        """float32, class axis first, 0 where not segmented. Made on first use."""
        return self.make_memberships().reshape((self.model.classes, *self.labels.shape))

    @property
    def method(self) -> str:
        return self.model.method

    @property
    def window(self) -> int | None:
        return self.model.settings.window if self.model.chosen_method.window else None

    @property
    def iterations(self) -> int:
        return self.model.fit.iterations

    @property
    def converged(self) -> bool:
        return self.model.fit.converged

    @property
    def estimates(self) -> dict[str, Any]:
        return self.model.fit.estimates

    @property
    def empty_classes(self) -> list[int]:
        return (np.flatnonzero(np.asarray(self.sizes) == 0) + 1).tolist()

    @property
    def field(self) -> np.ndarray | None:
        """The multiplicative bias field, if one was fitted."""
        if not self.model.fits_field:
            return None
        solver = self.make_solver()
        bias = solver.bias()
        return self._like_image(
            solver.grid.unload(bias[0]) if bias else np.ones((1, *solver.grid.shape), np.float32)
        )

    @property
    def corrected(self) -> np.ndarray | None:
        """The image without its bias field, if one was fitted; 0 where not segmented."""
        if not self.model.fits_field:
            return None
        solver = self.make_solver()
        grid, image = solver.grid, solver.grid.view(solver.scene.source)
        if bias := solver.bias():
            image = (image - bias[1]) / np.where(grid.view(grid.valid), grid.view(bias[0]), 1) + bias[1]
        return self._like_image(self.model.scale.to_own(image) * grid.view(grid.valid))

    @property
    def clustered(self) -> tuple[np.ndarray, np.ndarray]:
        """The (channel, ...) samples and (class, channel) centres in the space that was really clustered."""
        solver = self.make_solver()
        samples = on_host(solver.grid.unload(solver.image)).reshape(-1, *self.labels.shape)
        return samples, self.model.fit.centers[self.model.order_with_empty]

    def render(self) -> np.ndarray:
        """Each pixel painted with its class's centre, as float32; 0 where not segmented."""
        palette = np.pad(self.centers.reshape(self.model.classes, -1).T, ((0, 0), (1, 0))).astype(np.float32)
        return self._like_image(self.painted(palette))

    def painted(self, palette: np.ndarray) -> Any:
        return palette[:, on_host(self.labels)]

    def _like_image(self, planes: np.ndarray) -> np.ndarray:
        planes = planes.reshape(-1, *self.labels.shape)
        return planes[0] if self.channel_axis is None else np.moveaxis(planes, 0, self.channel_axis)
