"""Finds the device that a name or an array stands for."""

from __future__ import annotations

import os
from importlib.util import find_spec
from typing import Any

import numpy as np

from fuzzyseg.errors import DeviceError
from fuzzyseg.runtime.host import HOST, Device

__all__ = ["HOST", "Device", "device_of", "find_device", "on_host"]

CUDA_IS_SIMULATED = os.environ.get("NUMBA_ENABLE_CUDASIM") == "1"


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
