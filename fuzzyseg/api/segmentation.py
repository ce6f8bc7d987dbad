"""The result of segmenting one image."""

from __future__ import annotations

import functools
from collections.abc import Collection
from typing import Any

import numpy as np

from fuzzyseg.api.arrays import ImageAxes
from fuzzyseg.api.model import Model
from fuzzyseg.engine import driver
from fuzzyseg.engine.blocks import Sums, block_shape
from fuzzyseg.engine.driver import Maps
from fuzzyseg.engine.frame import Source
from fuzzyseg.engine.memory import blocks_at_once
from fuzzyseg.engine.options import Options
from fuzzyseg.engine.solvers.base import Solver
from fuzzyseg.metrics.validity import PartitionSums
from fuzzyseg.runtime.devices import on_host
from fuzzyseg.runtime.threads import thread_count


class Segmentation:
    """Made by `fuzzyseg.segment`. Results other than the labels are made on first use."""

    seconds: float
    """Prefilter, fit and labelling, without loading kernels."""

    def __init__(
        self,
        source: Source,
        axes: ImageAxes,
        model: Model,
        device: str,
        solver: Solver | None,
        outputs: Collection[str],
    ) -> None:
        """`solver` is the one that made the fit, if it saw the whole image."""
        self.model = model
        self._source, self._axes, self._device, self._solver = source, axes, device, solver
        self._maps: Maps = {}
        self._sums = Sums()
        self._make(outputs)

    def __repr__(self) -> str:
        return f"Segmentation(method={self.method!r}, shape={self.labels.shape}, centers={self.centers.tolist()})"

    def _repr_png_(self) -> bytes | None:
        from fuzzyseg.api.notebook import picture

        sizes = dict(zip(self.model.labels, self.sizes.tolist(), strict=True))
        frame = self._source.whole().with_arrays(on_host)
        return picture(frame, on_host(self._map("labels"))[0], sizes, self.method)

    @functools.cached_property
    def labels(self) -> Any:
        """uint8, 1..c in order of centre brightness, and 0 where not segmented."""
        return self._axes.spatial(self._map("labels"))[0]

    @property
    def sizes(self) -> Any:
        """The pixels in each class."""
        return self._sums["sizes"]

    @property
    def centers(self) -> np.ndarray:
        """In the image's own units. A class that the image does not support repeats the brightest centre."""
        return self.model.centers

    @property
    def memberships(self) -> Any:
        """float32, class axis first, 0 where not segmented."""
        return self._axes.spatial(self._map("memberships"))

    @property
    def partial_volumes(self) -> Any:
        """Each class's share of each pixel, laid out like `memberships`."""
        return self._axes.spatial(self._map("partial_volumes"))

    @property
    def validity(self) -> PartitionSums:
        """Has `vpc()`, `vpe()` and `vxb()`, in the space that was really clustered."""
        if "validity" not in self._sums:
            self._make(["validity"])
        return self._sums["validity"]

    @property
    def method(self) -> str:
        return self.model.method.name

    @property
    def window(self) -> int | None:
        return self.model.settings.window if self.model.method.window else None

    @property
    def iterations(self) -> int:
        return self.model.fit.iterations

    @property
    def converged(self) -> bool:
        return self.model.fit.converged

    @property
    def estimates(self) -> dict[str, Any]:
        return self.model.estimates

    @functools.cached_property
    def objective(self) -> np.ndarray | None:
        """The objective function at each iteration; None for a method that has none."""
        return self._whole_solver().objective(self.model.fit)

    @property
    def empty_classes(self) -> list[int]:
        return [
            label for label, size in zip(self.model.labels, np.asarray(self.sizes), strict=True) if not size
        ]

    @property
    def field(self) -> Any:
        """The multiplicative bias field, if one was fitted or `outputs` named it."""
        return self._of_field("field")

    @property
    def corrected(self) -> Any:
        """The image without that field; 0 where not segmented."""
        return self._of_field("corrected")

    @property
    def clustered(self) -> tuple[np.ndarray, np.ndarray]:
        """The (channel, ...) samples and (class, channel) centres in the space that was really clustered."""
        solver = self._whole_solver()
        samples = self._axes.spatial(on_host(solver.grid.unload(solver.image)))
        return samples, self.model.fit.centers[self.model.order_with_empty]

    def render(self) -> Any:
        """Each pixel painted with its class's centre, as float32; 0 where not segmented."""
        return self._axes.like_image(self._painted())

    def _of_field(self, name: str) -> Any:
        return self._axes.like_image(self._map(name)) if self.model.has_field or name in self._maps else None

    def _painted(self) -> Any:
        return self.model.painted(on_host(self._map("labels")))

    def _map(self, name: str) -> Any:
        if name not in self._maps:
            self._make([name])
        return self._maps[name]

    def _make(self, outputs: Collection[str]) -> None:
        """Label the image, and keep these outputs too."""
        frame = self._source.whole()
        applying = Options(method=self.model.method, model=self.model, device=self._device)
        if applying.labels_by_blocks(frame.shape):
            at_once = blocks_at_once(frame.pixels.shape, applying, outputs, thread_count())
            maps, sums = driver.apply_in_memory(self.model, frame, outputs, block_shape(frame.shape), at_once)
        else:
            maps, sums = driver.results_of(self.model, frame, outputs, self._whole_solver())
        if not frame.is_on_gpu:
            maps = {name: on_host(planes) for name, planes in maps.items()}
        self._maps, self._sums = maps | self._maps, Sums(sums | self._sums)

    def _whole_solver(self) -> Solver:
        if self._solver is None:
            frame = self._source.whole()
            self._solver = self.model.solver(frame, frame.device(self._device))
        return self._solver

    def __getstate__(self) -> dict[str, Any]:
        """A solver stays behind. A result from a GPU arrives on the host, since there may be no GPU there."""
        state = vars(self) | {"_solver": None, "_device": "cpu"}
        if self._source.is_on_gpu:
            state.pop("labels", None)
            state["_source"] = self._source.whole().with_arrays(on_host)
            state["_maps"] = {name: on_host(planes) for name, planes in self._maps.items()}
        return state
