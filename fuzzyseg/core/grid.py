"""The one layout that kernels work on: flat planes of a (z, y, x) image with a mirrored border.

A neighbour is then a fixed offset away, in 2-D and 3-D alike. Planes are zero at masked pixels.
"""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fuzzyseg.runtime.compiler import kernel, row_kernel
from fuzzyseg.runtime.devices import HOST, Device, on_host
from fuzzyseg.runtime.lanes import LANES, Planes, across

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

LARGEST_VALUE = 1e7
"""Working values are clipped here, so that their fourth powers stay finite in float32."""

_MIRRORED_ROWS = 128


class Window(NamedTuple):
    offsets: np.ndarray
    valid: Planes


class Layout(NamedTuple):
    first: int
    slice_stride: int
    row_stride: int
    height: int
    width: int


def spread_out(size: int, count: int) -> np.ndarray:
    """About `count` indices below `size`, one from each stretch, at places that no periodic pattern follows."""
    stride = max(1, size // count)
    stretch = np.arange(size // stride)
    return stretch * stride + ((stretch * 40503 & 0xFFFF) * stride >> 16)


def restored(value: Any) -> Any:
    """Undo the float32 rounding of k/255 and k/65535, so that a picture gets the same labels in any sample type."""
    exact = (value * 65535.0 + 0.5) // 1.0 / 65535.0
    return exact + (value - exact) * (abs(value - exact) > 1.2e-7 * abs(exact))


def _row_start(layout: Layout, row: int) -> int:
    return layout.first + row // layout.height * layout.slice_stride + row % layout.height * layout.row_stride


def row_of(layout: Layout, row: int) -> slice:
    """Where a row lies in a plane. Rows are counted through all slices."""
    start = _row_start(layout, row)
    return slice(start, start + layout.width)


def _flag(flags: Planes | None, z: int, y: int, x: int) -> bool:
    return True if flags is None else flags[z, y, x] != 0


def _exact(value: Any, is_float32: int | None) -> Any:
    return value if is_float32 is None else restored(value)


@row_kernel
def _load(row: int, layout: Layout, source: tuple, scaling: tuple, planes: Planes, flags: Planes) -> None:
    pixels, valid, counted = source
    offsets_and_gains, (floor, ceiling), is_float32 = scaling
    z, y, start = row // layout.height, row % layout.height, _row_start(layout, row)
    for x in across(layout.width):
        at = np.uint64(start + x)  # numba would test a signed index for being negative
        flags[0, at], flags[1, at] = _flag(valid, z, y, x), _flag(counted, z, y, x)
    for channel in range(pixels.shape[0]):
        offset, gain = offsets_and_gains[0, channel], offsets_and_gains[1, channel]
        for x in across(layout.width):
            value = (_exact(np.float64(pixels[channel, z, y, x]), is_float32) - offset) * gain
            # In this order a NaN is clipped too, and no branch keeps the loop from being vectorised.
            planes[channel, np.uint64(start + x)] = min(max(floor, value), ceiling) * _flag(valid, z, y, x)


@row_kernel
def _unload(row: int, layout: Layout, planes: Planes, order: np.ndarray, pixels: Planes) -> None:
    for channel in range(len(order)):
        source = planes[order[channel], row_of(layout, row)]
        target = pixels[channel, row // layout.height, row % layout.height]
        for x in across(layout.width):
            target[x] = source[x]


@row_kernel
def _mirror(batch: int, planes: Planes, starts: Planes, columns: Planes, reach: int) -> None:
    """`starts` has each padded row's start and that of the row it mirrors; `columns` likewise for x."""
    rows, width = starts[batch * _MIRRORED_ROWS : (batch + 1) * _MIRRORED_ROWS], len(columns)
    for index in range(planes.shape[0]):
        plane = planes[index]
        # Every row's ends miss the cache. A loop this short has many of them under way at once.
        for border in range(2 * reach):
            x = border if border < reach else width - 2 * reach + border
            shown = columns[x]
            for row in across(len(rows)):
                plane[np.uint64(rows[row, 0] + x)] = plane[np.uint64(rows[row, 1] + shown)]
        for row in range(len(rows)):
            if rows[row, 0] != rows[row, 1]:
                target, source = plane[rows[row, 0] + reach :], plane[rows[row, 1] + reach :]
                for x in across(width - 2 * reach):
                    target[x] = source[x]


@row_kernel
def _gather(row: int, planes: Planes, counted: Planes, places: Planes, values: Planes) -> None:
    for column in across(len(places)):
        if row < planes.shape[0]:
            values[row, column] = planes[row, places[column]]
        else:
            values[row, column] = counted[places[column]]


def _mirrored(length: int, reach: int) -> np.ndarray:
    """For each padded index, the padded index of the pixel it shows."""
    folded = np.arange(-reach, length + reach) % (2 * length)
    return np.minimum(folded, 2 * length - 1 - folded) + reach


@functools.cache
def _steps(radii: tuple[int, int, int], center: bool) -> np.ndarray:
    steps = np.indices([2 * radius + 1 for radius in radii]).reshape(3, -1).T - radii
    return steps if center else steps[steps.any(1)]


class Grid:
    """Planes for an image of `shape`, in which a kernel may look `reach` pixels away.

    `valid` is 1 at pixels that may serve as neighbours, mirrored ones included. `counted` is each
    pixel's weight in sums: 0 when masked, in the border, or in the halo of a block.
    """

    valid: Planes
    counted: Planes
    count: float
    is_masked: bool

    def __init__(self, shape: tuple[int, ...], reach: int, device: Device = HOST) -> None:
        depth, height, width = self.shape = tuple(map(int, shape))
        self.device, self.reach = device, reach
        self.axes = (0, 1, 2) if depth > 1 else (1, 2)
        self.border = (reach * (depth > 1), reach, reach)
        self.padded = tuple(size + 2 * border for size, border in zip(self.shape, self.border, strict=True))
        self.strides = np.array([self.padded[1] * self.padded[2], self.padded[2], 1])
        # Kernels also run on the border between rows and slices, so that a separable filter needs no
        # mirroring between its passes. The margin keeps what they read there inside the plane.
        outer_stride = int(self.strides[self.axes[0]])
        margin = reach * (self.padded[2] + 1)
        start = -(-(margin + reach * outer_stride) // LANES) * LANES
        self.span = range(start, start + self.shape[self.axes[0]] * outer_stride)
        self.origin = start - reach * outer_stride
        self.length = ((self.origin + math.prod(self.padded) + margin) // LANES + 2) * LANES
        first = self.origin + int(self.strides @ self.border)
        self.layout = Layout(first, int(self.strides[0]), int(self.strides[1]), height, width)

    @classmethod
    def of_samples(cls, values: np.ndarray, weights: np.ndarray) -> tuple[Grid, Planes]:
        """Weighted (channel, sample) values, such as histogram levels, laid out as a row of pixels."""
        grid = cls((1, 1, len(weights)), 0)
        planes, grid.valid, grid.counted = grid.planes(len(values)), grid.plane(np.uint8), grid.plane()
        grid.view(planes)[:, 0, 0], grid.view(grid.valid)[:], grid.view(grid.counted)[:] = values, 1, weights
        grid.count, grid.is_masked = float(weights.sum()), False
        return grid, planes

    def load(
        self,
        pixels: Any,
        valid: Any,
        counted: Any,
        offset: ArrayLike = 0.0,
        gain: ArrayLike = 1.0,
        limits: tuple[float, float] | None = None,
    ) -> Planes:
        """Planes of (pixels - offset) * gain, clipped to `limits`. Each channel may have its own offset and gain.

        The boolean `valid` and `counted` become the grid's; None is every pixel.
        """
        planes, flags = self.planes(pixels.shape[0]), self.planes(2, np.uint8)
        source = [None if array is None else self.device.upload(array) for array in (pixels, valid, counted)]
        if counted is None:
            source[2] = source[1]
        offsets_and_gains = np.empty((2, pixels.shape[0]))
        offsets_and_gains[0], offsets_and_gains[1] = offset, gain
        scaling = (
            offsets_and_gains,
            limits or (-LARGEST_VALUE, LARGEST_VALUE),
            1 if pixels.dtype == np.float32 else None,
        )
        self.run_rows(_load, tuple(source), scaling, planes, flags)
        self.valid, self.counted, self.is_masked = flags[0], flags[1], valid is not None
        self.count = float(math.prod(self.shape)) if source[2] is None else self.run(_count, flags, sums=1)[0]
        self.mirror(flags[:1])
        return self.mirror(planes)

    def on_host(self) -> Grid:
        grid = Grid(self.shape, self.reach)
        grid.valid, grid.counted = on_host(self.valid), on_host(self.counted)
        grid.count, grid.is_masked = self.count, self.is_masked
        return grid

    def planes(self, count: int, dtype: Any = np.float32) -> Planes:
        return self.device.zeros((count, self.length), dtype)

    def plane(self, dtype: Any = np.float32) -> Planes:
        return self.planes(1, dtype)[0]

    def view(self, planes: np.ndarray) -> np.ndarray:
        """Host planes as a writable (..., z, y, x) array."""
        padded = planes[..., self.origin : self.origin + math.prod(self.padded)]
        inside: Any = (
            slice(border, border + size) for border, size in zip(self.border, self.shape, strict=True)
        )
        return padded.reshape(*planes.shape[:-1], *self.padded)[(..., *inside)]

    def unload(self, planes: Planes, order: np.ndarray | None = None, count: int = 0) -> Planes:
        """A (plane, z, y, x) copy on the same device, in `order`, filled up with zeros to `count` planes."""
        order = np.arange(planes.shape[0]) if order is None else order
        pixels = self.device.zeros((max(count, len(order)), *self.shape), planes.dtype)
        self.run_rows(_unload, planes, order, pixels)
        return pixels

    def sample(self, planes: Planes, count: int) -> np.ndarray:
        """About `count` counted pixels from all over the image, as (plane, pixel) on the host."""
        tries = int(count * len(self.span) / max(self.count, 1))
        places = self.span.start + spread_out(len(self.span), tries)
        values = self.device.zeros((planes.shape[0] + 1, len(places)), np.float32)
        self.device.run_rows(_gather, values.shape[0], 1, planes, self.counted, places, values)
        found = on_host(values)
        return found[:-1].compress(found[-1] > 0, 1)

    def run(self, function: kernel, *args: Any, work: int = 0, sums: int = 0) -> np.ndarray:
        """Call `function(at, work, sums, *args)` for every pixel, and return the float64 totals of `sums`.

        `work` and `sums` say how many slots each needs. The kernel also meets masked and border pixels:
        it must stay finite there, and multiply what it sums by `counted[at]`.
        """
        return self.device.run_pixels(function, self.span, args, work, sums)

    def run_rows(self, function: row_kernel, *args: Any) -> None:
        """Call `function(row, layout, *args)` for every row of every slice."""
        self.device.run_rows(function, self.shape[0] * self.shape[1], self.shape[2], self.layout, *args)

    def mirror(self, planes: Planes) -> Planes:
        """Refresh the border of planes that were written and whose neighbours are about to be read."""
        if self.reach:
            starts, columns = self._mirror_tables
            batches = -(-starts.shape[0] // _MIRRORED_ROWS)
            self.device.run_rows(_mirror, batches, 32 * _MIRRORED_ROWS, planes, starts, columns, self.reach)
        return planes

    @functools.cached_property
    def _mirror_tables(self) -> tuple[Planes, Planes]:
        z, y, x = (_mirrored(size, border) for size, border in zip(self.shape, self.border, strict=True))
        sources = (z[:, None] * self.padded[1] + y).ravel()
        starts = self.origin + np.stack([np.arange(len(sources)), sources], 1) * self.padded[2]
        return self.device.upload(starts), self.device.upload(x)

    def steps(self, size: int, center: bool = True) -> np.ndarray:
        """The (z, y, x) steps to the members of a square or cubic window."""
        radius = size // 2
        assert radius <= self.reach, "the window reaches past the border"
        return _steps((radius * (0 in self.axes), radius, radius), center)

    def window(self, size: int, center: bool = True) -> Window:
        return Window(self.steps(size, center) @ self.strides, self.valid)


@kernel
def _count(at: Any, work: Any, sums: Any, flags: Planes) -> None:
    sums[0] += flags[1, at]
