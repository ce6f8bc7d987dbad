"""A frame laid out for kernels, in working units: what a solver sees."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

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

    @classmethod
    def of(
        cls,
        frame: Frame,
        scale: Scale,
        reach: int,
        color_space: str = "rgb",
        flatten: bool = False,
        device: Device = HOST,
    ) -> Scene:
        grid = Grid(frame.shape, reach, device)
        limits = (-SPREAD, 2 * SPREAD) if scale.has_hot_pixels else None
        source = grid.load(frame.pixels, frame.valid, frame.counted, scale.offset, scale.gain, limits)
        if flatten:
            from fuzzyseg.methods.flatten import flattened

            source = grid.mirror(flattened(grid, source, scale))
        image = to_features(grid, source, color_space, scale)
        return cls(grid, image, source, scale, color_space, frame.spacing, frame.origin)

    def on_host(self) -> Scene:
        if self.grid.device is HOST:
            return self
        grid = self.grid.on_host()
        return replace(self, grid=grid, image=on_host(self.image), source=on_host(self.source))

    @property
    def channels(self) -> int:
        return self.image.shape[0]
