"""A frame laid out for kernels, in working units: what a solver sees."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fuzzyseg.core.grid import Grid
from fuzzyseg.engine.color import to_features
from fuzzyseg.engine.frame import Frame
from fuzzyseg.engine.scale import SPREAD, Scale
from fuzzyseg.runtime.devices import HOST, Device, on_host
from fuzzyseg.runtime.lanes import Planes


@dataclass(frozen=True)
class Scene:
    grid: Grid
    image: Planes
    """The features to cluster, mirrored."""
    source: Planes
    """The channels before any change of colour space."""
    scale: Scale
    color_space: str
    spacing: Sequence[float] | None
    origin: tuple[int, ...]
    scribbles: Planes | None = None
    """One uint8 plane: the label of each marked pixel, else 0."""
    priors: Planes | None = None
    """Each class's probability before the image is seen."""

    @classmethod
    def of(
        cls,
        frame: Frame,
        scale: Scale,
        reach: int,
        color_space: str = "rgb",
        device: Device = HOST,
    ) -> Scene:
        grid = Grid(frame.shape, reach, device)
        limits = (-SPREAD, 2 * SPREAD) if scale.has_hot_pixels else None
        masks = frame.valid, frame.counted_pixels()
        priors = None if frame.priors is None else grid.load(frame.priors, *masks)
        offsets, gains = scale.by_channel
        source = grid.load(frame.pixels, *masks, offsets, gains, limits)
        scribbles = None
        if frame.scribbles is not None:
            scribbles = grid.plane(np.uint8)
            np.multiply(frame.scribbles, grid.view(grid.valid), out=grid.view(scribbles))
        image = to_features(grid, source, color_space, scale)
        return cls(grid, image, source, scale, color_space, frame.spacing, frame.origin, scribbles, priors)

    def on_host(self) -> Scene:
        if self.grid.device is HOST:
            return self
        grid = self.grid.on_host()
        priors = None if self.priors is None else on_host(self.priors)
        return replace(self, grid=grid, image=on_host(self.image), source=on_host(self.source), priors=priors)

    @property
    def channels(self) -> int:
        return self.image.shape[0]
