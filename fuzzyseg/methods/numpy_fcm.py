"""The base of a method written in NumPy alone. See docs/adding-a-method.md."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fuzzyseg.engine.method import Method
from fuzzyseg.engine.scene import Scene
from fuzzyseg.engine.settings import Settings
from fuzzyseg.engine.solvers.base import Fit, Iterative
from fuzzyseg.errors import InputError
from fuzzyseg.runtime.lanes import Planes

_LEAST_COST = 1e-12


class NumpyFcm(Iterative):
    """Plain fuzzy c-means, until a subclass replaces `filtered`, `costs` or `pulls`.

    An image is (channel, y, x) or (channel, z, y, x), and centres are (class, channel). Both are float64
    grey levels, 0 to 255 over the nominal range, so that a paper's constants carry over.
    """

    has_memory = True  # any subclass may read `u`

    u: np.ndarray
    """The latest memberships, as (class, ...). They start as plain fuzzy c-means would have them."""

    @classmethod
    def as_method(cls, name: str, **fields: Any) -> Method:
        """With any fields of `Method`. It sees whole images, unless `halo` says how far it looks."""
        defaults: dict[str, Any] = {"halo": None, "plane_count": (8, 16, 8)}
        return Method(name, cls, **defaults | fields)

    def filtered(self, pixels: np.ndarray) -> np.ndarray:
        """The image to cluster, which becomes `self.pixels`."""
        return pixels

    def costs(self, centers: np.ndarray) -> np.ndarray:
        """D, as (class, ...), in the objective J = sum of u**m D."""
        return self.distances(centers)

    def pulls(self, centers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Weights, as (class, ...), and an image or one for each class. Each new centre is a weighted mean."""
        return self.u**self.m, self.pixels

    def distances(self, centers: np.ndarray, image: np.ndarray | None = None) -> np.ndarray:
        """Each pixel's squared distance from each centre, as (class, ...)."""
        channels_last = np.moveaxis(self.pixels if image is None else image, 0, -1)
        return np.stack([((channels_last - center) ** 2).sum(-1) for center in centers])

    def windows(self, array: np.ndarray) -> np.ndarray:
        """`array` with one more axis, last, for the members of each pixel's window. Borders are mirrored."""
        axes, side = self.valid.ndim, self.settings.window
        padded = np.pad(array, [(0, 0)] * (array.ndim - axes) + [(side // 2,) * 2] * axes, "symmetric")
        return sliding_window_view(padded, (side,) * axes, tuple(range(-axes, 0))).reshape(*array.shape, -1)

    def __init__(self, scene: Scene, settings: Settings) -> None:
        super().__init__(scene, settings)
        self.m, self.params = settings.fuzziness, settings.params
        self.valid = self._array(self.grid.valid) > 0
        self._counted = self._array(self.grid.counted)
        pixels = self._in_grey(self._array(scene.image).astype(float))
        if self.valid.any() and not self.valid.all():
            from scipy.ndimage import distance_transform_edt

            # Masked pixels copy the nearest valid one, so that no filter needs to know of masks.
            pixels = pixels[:, *distance_transform_edt(~self.valid, return_indices=True)[1]]
        self.pixels = self._checked("filtered", self.filtered(pixels), scene.channels)
        self.image = self.grid.mirror(self._planes(self.pixels * scene.scale.grey + scene.scale.black))

    def begin(self, centers: np.ndarray) -> None:
        self.u = self._memberships(self.distances(self._in_grey(centers)))

    def step(self, centers: np.ndarray) -> np.ndarray:
        self.u, scale = self._memberships(self._costs(centers)), self.scene.scale
        weights, samples = self.pulls(self._in_grey(centers))
        weights = self._checked("pulls", weights, len(centers)) * self._counted
        samples = np.broadcast_to(samples, (len(centers), *self.pixels.shape))
        self._checked("pulls", samples, len(centers), len(self.pixels))
        moments = [np.tensordot(*pair, self.valid.ndim) for pair in zip(samples, weights, strict=True)]
        totals = weights.reshape(len(centers), -1).sum(1, keepdims=True)
        return np.hstack([np.array(moments) * scale.grey + totals * scale.black, totals])

    def objective_at(self, centers: np.ndarray) -> float:
        costs = self._costs(centers)
        return float((self._memberships(costs) ** self.m * costs * self._counted).sum())

    def memberships(self, fit: Fit) -> Planes:
        return self._planes(self._memberships(self._costs(fit.centers)))

    def _costs(self, centers: np.ndarray) -> np.ndarray:
        return self._checked("costs", self.costs(self._in_grey(centers)), len(centers))

    def _memberships(self, costs: np.ndarray) -> np.ndarray:
        costs = np.maximum(costs, _LEAST_COST)
        shares = (costs.min(0) / costs) ** (1 / (self.m - 1))
        return shares / shares.sum(0)

    def _checked(self, hook: str, array: np.ndarray, *leading: int) -> np.ndarray:
        source, shape = f"{type(self).__name__}.{hook}", (*leading, *self.valid.shape)
        if np.shape(array) != shape:
            raise InputError(f"{source} gave the shape {np.shape(array)}; it must give {shape}")
        if not np.isfinite(array).all():
            raise InputError(f"{source} gave NaN or infinity")
        return array

    def _in_grey(self, working: np.ndarray) -> np.ndarray:
        return (working - self.scene.scale.black) / self.scene.scale.grey

    def _array(self, planes: Planes) -> np.ndarray:
        view = self.grid.view(planes)
        return view if self.grid.shape[0] > 1 else view[..., 0, :, :]

    def _planes(self, array: np.ndarray) -> Planes:
        planes = self.grid.planes(len(array))
        self._array(planes)[:] = array * self.valid
        return planes
