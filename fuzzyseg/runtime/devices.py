"""Where planes live and kernels run: the host here, a GPU in `cuda`."""

from __future__ import annotations

import math
import os
from importlib.util import find_spec
from typing import Any

import numpy as np

from fuzzyseg.errors import DeviceError
from fuzzyseg.runtime.compiler import kernel, row_kernel
from fuzzyseg.runtime.lanes import Planes

CUDA_IS_SIMULATED = os.environ.get("NUMBA_ENABLE_CUDASIM") == "1"
_CACHE_LINE = 64

# glibc hands freed memory back to the system until it has seen a block this large come and go. Each image
# of a batch would then fault its planes in anew, which costs a quarter of the time.
np.empty(31 << 20, np.uint8)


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

    def run_pixels(self, function: kernel, span: range, args: tuple, work: int, sums: int) -> np.ndarray:
        return function.run(span, args, work, sums)

    def run_rows(self, function: row_kernel, rows: int, width: int, *args: Any) -> None:
        function.run(rows, width, *args)


HOST = Device()


def find_device(name: str) -> Device:
    if name == "cpu":
        return HOST
    if not (find_spec("numba_cuda") or CUDA_IS_SIMULATED):
        raise DeviceError(
            "the cuda device needs numba-cuda: install fuzzyseg with its extra, as in pip install '.[gpu]'"
        )
    from fuzzyseg.runtime.cuda import open_gpu

    return open_gpu()


def device_of(array: Any) -> Device:
    return HOST if isinstance(array, np.ndarray) else find_device("cuda")


def on_host(array: Any) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else array.copy_to_host()
