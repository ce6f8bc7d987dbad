"""Finds the device that a name or an array stands for."""

from __future__ import annotations

import os
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import numpy as np

from fuzzyseg.errors import DeviceError
from fuzzyseg.runtime.host import HOST, Device, is_on_gpu

__all__ = ["HOST", "Device", "device_of", "find_device", "is_on_gpu", "on_host"]

CUDA_IS_SIMULATED = os.environ.get("NUMBA_ENABLE_CUDASIM") == "1"


def _cuda() -> ModuleType:
    if not (find_spec("numba_cuda") or CUDA_IS_SIMULATED):
        raise DeviceError(
            "the cuda device needs numba-cuda: install fuzzyseg with its extra, as in pip install '.[gpu]'"
        )
    from fuzzyseg.runtime import cuda

    return cuda


def find_device(name: str) -> Device:
    return HOST if name == "cpu" else _cuda().current_gpu()


def device_of(array: Any) -> Device:
    """The host, or the card that holds `array`."""
    return _cuda().gpu_of(array) if is_on_gpu(array) else HOST


def on_host(array: Any) -> np.ndarray:
    return device_of(array).download(array)
