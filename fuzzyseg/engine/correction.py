"""What is done to one image before it is clustered: fills are set aside, and shading is evened out."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fuzzyseg.engine.blocks import Shape
from fuzzyseg.engine.frame import Frame
from fuzzyseg.runtime.compiler import row_kernel
from fuzzyseg.runtime.devices import device_of
from fuzzyseg.runtime.lanes import Planes, across

_UNLIMITED = (-np.inf, np.inf)


def cells_of(pixels: np.ndarray, size: int, cells: int) -> np.ndarray:
    """Which of `cells` even stretches of an axis of `size` holds the middle of each of those pixels."""
    return (2 * pixels + 1) * cells // (2 * size)


def _between(size: int, cells: int, start: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """For `count` pixels from `start`: the cell whose middle comes before each, and the next one's weight."""
    places = ((np.arange(start, start + count) + 0.5) * cells / size - 0.5).clip(0, cells - 1)
    return places.astype(int), (places % 1).astype(np.float32)


def is_valid_at(valid: Planes | None, z: int, y: int, x: int) -> bool:
    return True if valid is None else valid[z, y, x] != 0


def brightness_at(pixels: Planes, z: int, y: int, x: int) -> float:
    total = 0.0
    for channel in range(pixels.shape[0]):
        total += np.float64(pixels[channel, z, y, x])
    return total


@row_kernel
def _unfill(row: int, pixels: Planes, valid: Planes | None, fills: tuple, cells: tuple, out: Planes) -> None:
    (values, zone), (along_z, along_y, along_x) = fills, cells
    z, y = row // pixels.shape[2], row % pixels.shape[2]
    for x in across(pixels.shape[3]):
        reach = zone[along_z[z], along_y[y], along_x[x]]
        is_kept = is_valid_at(valid, z, y, x) and reach < 2
        if reach:
            for fill in range(len(values)):
                is_kept = is_kept and brightness_at(pixels, z, y, x) != values[fill]
        out[z, y, x] = is_kept


@row_kernel
def _shade(row: int, pixels: Planes, lines: Planes, rows: Planes, levels: Planes, out: Planes) -> None:
    """`lines` are the lattice's rows at full width, and `rows` says which of them each row blends."""
    z, y = row // pixels.shape[2], row % pixels.shape[2]
    for channel in range(pixels.shape[0]):
        pivot, low, high = levels[0, channel], levels[1, channel], levels[2, channel]
        samples, target = pixels[channel, z, y], out[channel, z, y]
        for x in across(len(target)):
            target[x] = 0
        for corner in range(rows.shape[2]):
            line, weight = int(rows[0, row, corner]), rows[1, row, corner]
            gains, offsets = lines[0, channel, line], lines[1, channel, line]
            for x in across(len(target)):
                target[x] += weight * (np.float32(samples[x] - pivot) * gains[x] + offsets[x])
        for x in across(len(target)):
            is_inside = (low < samples[x]) & (samples[x] < high)
            target[x] = min(max(target[x] + pivot, low), high) if is_inside else samples[x]


@dataclass(frozen=True)
class Correction:
    """Small and picklable. It corrects any block of the image, from where that block lies."""

    shape: Shape = ()
    """Of the whole image."""
    fills: tuple[float, ...] = ()
    """Pixels whose channels add up to one of these are set aside, if they lie in the `zone`."""
    zone: np.ndarray | None = None
    """uint8 (z, y, x) cells: 1 where fills are looked for, and 2 where every pixel is set aside."""
    lattice: np.ndarray | None = None
    """A gain and an offset at the middle of each cell, as float32 (2, channel, z, y, x)."""
    pivots: Any = 0.0
    """For each channel, the value that a gain leaves unchanged."""
    limits: Any = _UNLIMITED
    """A low and a high one for each channel. Samples there stay, so that they still count as clipped."""
    estimates: dict[str, Any] = dataclasses.field(default_factory=dict)
    """What to tell the user."""
    shared: dict[str, Any] = dataclasses.field(default_factory=dict)
    """What a model of this image keeps, to correct other images alike."""

    @property
    def is_empty(self) -> bool:
        return self.zone is None and self.lattice is None

    def apply(self, frame: Frame) -> Frame:
        """`frame` is the image, or any block of it."""
        if self.zone is not None:
            frame = replace(frame := frame.checked(), valid=self._unfilled(frame, self.zone))
        if self.lattice is not None:
            frame = replace(frame := frame.checked(), pixels=self._shaded(frame, frame.pixels, self.limits))
        return frame

    def _unfilled(self, frame: Frame, zone: np.ndarray) -> Any:
        device, (depth, height, width) = device_of(frame.pixels), frame.shape
        sides = zip(frame.origin, frame.shape, self.shape, zone.shape, strict=True)
        cells = tuple(
            device.upload(cells_of(start + np.arange(count), *axis)) for start, count, *axis in sides
        )
        source = [None if array is None else device.upload(array) for array in (frame.pixels, frame.valid)]
        fills, valid = (
            (device.upload(np.array(self.fills)), device.upload(zone)),
            device.zeros(frame.shape, np.bool_),
        )
        device.run_rows(_unfill, depth * height, width, *source, fills, cells, valid)
        return valid

    def corrected(self, frame: Frame) -> Any:
        """The pixels without their shading, whatever the limits."""
        return self._shaded(frame, frame.checked().pixels, _UNLIMITED)

    def field(self, frame: Frame) -> Any:
        """One float32 plane: what the pixels are divided by."""
        assert self.lattice is not None
        gains = self.lattice[:1].mean(1, keepdims=True) * np.array([1, 0], np.float32).reshape(2, 1, 1, 1, 1)
        ones = np.ones((1, *frame.shape), np.float32)
        return 1 / replace(self, lattice=gains, pivots=0.0)._shaded(frame, ones, _UNLIMITED)

    def _shaded(self, frame: Frame, pixels: Any, limits: Any) -> Any:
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
        out = device.zeros(pixels.shape, np.float64 if pixels.dtype == np.float64 else np.float32)
        tables = lines.reshape(2, len(pixels), -1, len(x)), np.array(corners, np.float32).transpose(1, 2, 0)
        levels = np.array([np.broadcast_to(level, len(pixels)) for level in (self.pivots, *limits)], float)
        arrays = map(device.upload, (pixels, *tables, levels))
        device.run_rows(_shade, frame.size // len(x), len(x), *arrays, out)
        return out
