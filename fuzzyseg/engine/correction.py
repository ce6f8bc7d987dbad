"""What is done to one image before it is clustered: fills are set aside, and shading is evened out."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fuzzyseg.engine.blocks import Shape
from fuzzyseg.engine.frame import Frame
from fuzzyseg.intensity import Range
from fuzzyseg.runtime.compiler import row_kernel
from fuzzyseg.runtime.devices import device_of
from fuzzyseg.runtime.lanes import Planes, across


def cell_edges(size: int, cells: int) -> np.ndarray:
    """Where about that many cells begin and end along an axis. They are the same seen from either end."""
    cells = min(size, max(cells, 1) | (size % max(cells, 1) > 0))  # an odd number leaves no tie to round
    return np.rint(np.arange(cells + 1) * size / cells).astype(int)


def _between(size: int, cells: int, start: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """For `count` pixels from `start`: the cell whose middle comes before each, and the next one's weight."""
    edges = cell_edges(size, cells)
    places = np.interp(np.arange(start, start + count) + 0.5, (edges[1:] + edges[:-1]) / 2, np.arange(cells))
    return places.astype(int), (places % 1).astype(np.float32)


@row_kernel
def _shade(row: int, pixels: Planes, lines: Planes, rows: Planes, limits: tuple, out: Planes) -> None:
    """`lines` are the lattice's rows at full width, and `rows` says which four of them each row blends."""
    low, high = limits
    z, y = row // pixels.shape[2], row % pixels.shape[2]
    for channel in range(pixels.shape[0]):
        for x in across(pixels.shape[3]):
            gain, offset = np.float32(0), np.float32(0)
            for corner in range(rows.shape[2]):
                line, weight = int(rows[0, row, corner]), rows[1, row, corner]
                gain += weight * lines[0, channel, line, x]
                offset += weight * lines[1, channel, line, x]
            value = np.float32(pixels[channel, z, y, x])
            is_inside = low < value < high
            out[channel, z, y, x] = min(max(value * gain + offset, low), high) if is_inside else value


@dataclass(frozen=True)
class Correction:
    """Small and picklable. It corrects any block of the image, from where that block lies."""

    shape: Shape = ()
    """Of the whole image."""
    fills: tuple[tuple[float, ...], ...] = ()
    """Values that are set aside wherever they form a run."""
    lattice: np.ndarray | None = None
    """A gain and an offset at the middle of each cell, as float32 (2, channel, z, y, x)."""
    limits: Range = (-np.inf, np.inf)
    """Samples at a limit stay there, so that they still count as clipped, and no other passes it."""
    estimates: dict[str, Any] = dataclasses.field(default_factory=dict)
    """What to tell the user."""
    shared: dict[str, Any] = dataclasses.field(default_factory=dict)
    """What a model of this image keeps, to correct other images alike."""

    @property
    def halo(self) -> int:
        return 0

    def apply(self, frame: Frame) -> Frame:
        """`frame` is the image, or a block with `halo` pixels to spare."""
        if self.lattice is None:
            return frame
        frame = frame.checked()
        return replace(frame, pixels=self._shaded(frame, frame.pixels, self.limits))

    def corrected(self, frame: Frame) -> Any:
        """The float32 pixels without their shading, whatever the limits."""
        return self._shaded(frame, frame.checked().pixels, (-np.inf, np.inf))

    def field(self, frame: Frame) -> Any:
        """One float32 plane: what the pixels are divided by."""
        assert self.lattice is not None
        gains = self.lattice[:1].mean(1, keepdims=True) * np.float32([1, 0]).reshape(2, 1, 1, 1, 1)
        ones = np.ones((1, *frame.shape), np.float32)
        return 1 / replace(self, lattice=gains)._shaded(frame, ones, (-np.inf, np.inf))

    def _shaded(self, frame: Frame, pixels: Any, limits: Range) -> Any:
        assert self.lattice is not None
        cells = self.lattice.shape[2:]
        (z, dz), (y, dy), (x, dx) = map(_between, self.shape, cells, frame.origin, frame.shape)
        near = self.lattice[:, :, z[0] : z[-1] + 2, y[0] : y[-1] + 2]
        lines = near.take(x, -1) * (1 - dx) + near.take(x + 1, -1, mode="clip") * dx
        z, y, corners = z[:, None] - z[0], y - y[0], []
        for step_z, step_y in np.ndindex(min(near.shape[2], 2), 2):
            line = np.minimum(z + step_z, near.shape[2] - 1) * near.shape[3]
            line = line + np.minimum(y + step_y, near.shape[3] - 1)
            corners.append([line.ravel(), np.outer(abs(1 - step_z - dz), abs(1 - step_y - dy)).ravel()])
        device = device_of(pixels)
        out = device.zeros(pixels.shape, np.float32)
        tables = lines.reshape(2, len(pixels), -1, len(x)), np.float32(corners).transpose(1, 2, 0)
        arrays = map(device.upload, (pixels, *tables))
        device.run_rows(_shade, frame.size // len(x), len(x), *arrays, tuple(map(float, limits)), out)
        return out
