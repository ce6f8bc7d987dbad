"""The CPU as a device: where planes live and kernels run. A GPU overrides each method."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fuzzyseg.runtime.compiler import kernel, row_kernel
from fuzzyseg.runtime.lanes import Planes

_CACHE_LINE = 64

# glibc hands freed memory back to the system until it has seen a block this large come and go. Each image
# of a batch would then fault its planes in anew, which costs a quarter of the time.
np.empty(31 << 20, np.uint8)


def is_on_gpu(array: Any) -> bool:
    # The arrays of numba's CUDA simulator have only the second.
    return hasattr(array, "__cuda_array_interface__") or hasattr(array, "copy_to_host")


class Device:
    prefers_arithmetic = False
    """Whether working a value out again at each neighbour beats storing it and reading it back."""

    def zeros(self, shape: tuple[int, ...], dtype: Any) -> Planes:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        memory = np.zeros(size + _CACHE_LINE, np.uint8)
        start = -memory.ctypes.data % _CACHE_LINE
        return memory[start : start + size].view(dtype).reshape(shape)

    def upload(self, array: Any) -> Planes:
        """`array` in a form that kernels on this device can read."""
        return np.require(array, requirements=["C", "A"])

    def download(self, array: Planes) -> np.ndarray:
        return array

    def run_pixels(self, function: kernel, span: range, args: tuple, work: int, sums: int) -> np.ndarray:
        return function.run(span, args, work, sums)

    def run_rows(self, function: row_kernel, rows: int, width: int, *args: Any) -> None:
        function.run(rows, width, *args)


HOST = Device()
