"""A CUDA GPU as a device. Planes stay on it; small tables go in with each launch, and only sums come back."""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numba import config, cuda
from numba.cuda.cudadrv import driver

from fuzzyseg.errors import DeviceError, InputError
from fuzzyseg.runtime import cuda_jit
from fuzzyseg.runtime.compiler import kernel, row_kernel
from fuzzyseg.runtime.host import Device, is_on_gpu
from fuzzyseg.runtime.lanes import Planes, across
from fuzzyseg.runtime.loading import announce_compile, loading

# Fixed, so that sums are added in the same order on every run and card. Simulated threads are Python threads.
_THREADS, _MOST_BLOCKS = (2, 2) if config.ENABLE_CUDASIM else (256, 1024)
_MOST_ROW_BLOCKS = 2 if config.ENABLE_CUDASIM else 1 << 16
_STRIP = 2 if config.ENABLE_CUDASIM else 256
_ROW = 1 << 14
# Allocations and launches go through different libraries, whose exceptions share only the driver's name.
_OUT_OF_MEMORY = "CUDA_ERROR_OUT_OF_MEMORY"


@row_kernel
def _fold(row: int, totals: Planes, out: Planes) -> None:
    """Add up columns a whole width of `out` apart, in float64. Each row is one strip of one slot."""
    strips = out.shape[1] // _STRIP
    slot, first = row // strips, row % strips * _STRIP
    for column in across(_STRIP):
        total = 0.0
        for source in range(first + column, totals.shape[1], out.shape[1]):
            total += totals[slot, source]
        out[slot, first + column] = total


@row_kernel
def _clear(row: int, values: Planes, width: int) -> None:
    part = values[row * width : (row + 1) * width]
    for x in across(len(part)):
        part[x] = 0


@row_kernel
def _mark_finite(row: int, pixels: Planes, valid: Planes | None, out: Planes) -> None:
    z, y = row // out.shape[1], row % out.shape[1]
    for x in across(out.shape[2]):
        is_valid = True if valid is None else valid[z, y, x] != 0
        for channel in range(pixels.shape[0]):
            is_valid = is_valid and math.isfinite(np.float64(pixels[channel, z, y, x]))
        out[z, y, x] = is_valid


@row_kernel
def _move_channels_first(row: int, pixels: Planes, width: int, out: Planes) -> None:
    inner = pixels.shape[2]
    for x in across(min(width, out.shape[1] - row * width)):
        at = row * width + x
        for channel in range(out.shape[0]):
            out[channel, at] = pixels[at // inner, channel, at % inner]


class Gpu(Device):
    prefers_arithmetic = True

    def __init__(self, number: int) -> None:
        self.number = number
        self.compiled: set[tuple] = set()

    @contextmanager
    def selected(self) -> Iterator[None]:
        """Make this card the current one for a while, whichever the caller's libraries have chosen."""
        try:
            with cuda.gpus[self.number]:
                yield
        except Exception as error:
            if _OUT_OF_MEMORY not in str(error):
                raise
            raise DeviceError(
                "the GPU has too little free memory for this image: use the cpu device"
            ) from error

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Planes:
        with self.selected():
            return cuda.device_array(shape, np.dtype(dtype))

    def zeros(self, shape: tuple[int, ...], dtype: Any) -> Planes:
        values = self.empty((math.prod(shape),), dtype)
        self.run_rows(_clear, -(-values.size // _ROW), _ROW, values, _ROW)
        return values.reshape(shape)

    def upload(self, array: Any) -> Planes:
        if is_on_gpu(array) and (holder := gpu_of(array)) is not self:
            array = holder.download(array)
        with self.selected():
            if not is_on_gpu(array):
                return cuda.to_device(super().upload(array))
            cuda.synchronize()  # it may still be being written, and PyTorch does not say on which stream
            return array if hasattr(array, "copy_to_host") else cuda.as_cuda_array(array)

    def download(self, array: Any) -> np.ndarray:
        with self.selected():
            return self.upload(array).copy_to_host()

    def run_pixels(self, function: kernel, span: range, args: tuple, work: int, sums: int) -> np.ndarray:
        call, blocks = cuda_jit.Call(args), min(_MOST_BLOCKS, -(-len(span) // _THREADS))
        totals = self.empty((sums, blocks * _THREADS) if sums else (1, 1), np.float32)
        self.launch(
            cuda_jit.pixel_entry(function.function, call, work, sums),
            blocks,
            span.start,
            span.stop,
            totals,
            *call.narrowed,
        )
        if not sums:
            return np.empty(0)
        for strips in (32, 1):
            if totals.shape[1] > strips * _STRIP:
                totals, wide = self.empty((sums, strips * _STRIP), np.float64), totals
                self.run_rows(_fold, sums * strips, _STRIP, wide, totals)
        return self.download(totals).sum(1, dtype=float)

    def run_rows(self, function: row_kernel, rows: int, width: int, *args: Any) -> None:
        if rows:
            call = cuda_jit.Call(args)
            self.launch(
                cuda_jit.row_entry(function.function, call), min(rows, _MOST_ROW_BLOCKS), rows, *call.values
            )

    def launch(self, entry: Any, blocks: int, *values: Any) -> None:
        values = tuple(self.upload(value) if isinstance(value, np.ndarray) else value for value in values)
        key = (entry, *(getattr(value, "dtype", None) for value in values))
        with self.selected():
            if key in self.compiled:
                entry[blocks, _THREADS](*values)
            else:
                announce_compile()
                with loading():
                    entry[blocks, _THREADS](*values)
                self.compiled.add(key)
            cuda.synchronize()  # what it wrote may go to a library that reads it on a stream of its own


@functools.cache
def _numbered_gpu(number: int) -> Gpu:
    warnings.filterwarnings("ignore", ".*Grid size .* will likely result in GPU under-utilization")
    return Gpu(number)


def current_gpu() -> Gpu:
    """The card that the caller's libraries have chosen, or else the first."""
    if not cuda.is_available():
        raise DeviceError("no CUDA GPU was found: check that nvidia-smi shows one, or use the cpu device")
    return _numbered_gpu((cuda.gpus.current or cuda.gpus[0]).id)


def gpu_of(array: Any) -> Gpu:
    """The card that holds `array`."""
    current = current_gpu()
    if len(cuda.gpus) == 1 or not (address := array.__cuda_array_interface__["data"][0]):
        return current
    ordinal = driver.binding.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    return _numbered_gpu(int(driver.driver.cuPointerGetAttribute(ordinal, address)))


def finite_mask(pixels: Planes, valid: Planes | None) -> Planes:
    """The boolean mask of the (channel, z, y, x) pixels that are valid and finite."""
    gpu, (depth, height, width) = gpu_of(pixels), pixels.shape[1:]
    out = gpu.empty((depth, height, width), np.bool_)
    gpu.run_rows(_mark_finite, depth * height, width, pixels, valid, out)
    return out


def as_planes(array: Planes, channel_axis: int | None) -> Planes:
    """A 2-D or 3-D device array as (channel, z, y, x)."""
    if not array.is_c_contiguous():
        raise InputError("an array on the GPU must be C-contiguous: pass a contiguous copy")
    shape = list(array.shape)
    axis = 0 if channel_axis is None else channel_axis % len(shape)
    channels = 1 if channel_axis is None else shape.pop(axis)
    if axis and channels > 1:
        gpu = gpu_of(array)
        interleaved = array.reshape(math.prod(shape[:axis]), channels, math.prod(shape[axis:]))
        array = gpu.empty((channels, math.prod(shape)), array.dtype)
        gpu.run_rows(_move_channels_first, -(-math.prod(shape) // _ROW), _ROW, interleaved, _ROW, array)
    return array.reshape(channels, *[1, *shape][-3:])
