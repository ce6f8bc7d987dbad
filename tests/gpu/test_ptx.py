"""Compiles every kernel that the GPU methods launch to PTX, which needs the toolkit but no GPU."""

import functools
import re
from types import SimpleNamespace

import numpy as np
import pytest

import fuzzyseg
from fuzzyseg.engine import sampling as survey
from fuzzyseg.engine.frame import Frame
from fuzzyseg.methods.registry import METHODS
from fuzzyseg.runtime.devices import Device
from tests.images import noisy, quadrants

pytest.importorskip("numba_cuda")

from numba import cuda
from numba.cuda.typing.typeof import typeof

from fuzzyseg.runtime import cuda as gpu
from fuzzyseg.runtime import cuda_jit

IMAGE = noisy(40 + 60 * quadrants((40, 48)), 25)


@functools.cache
def ptx_of(entry, signature, fastmath):
    return cuda.compile_ptx(entry.py_func, signature, fastmath=fastmath, cc=(9, 0))[0]


def compile_launch(entry, values, fastmath=False):
    return ptx_of(entry, tuple(map(typeof, values)), fastmath)


class Compiling(Device):
    """Compiles each launch as the GPU would, then runs it on the CPU so that the method can go on."""

    prefers_arithmetic = True

    def __init__(self):
        self.pixel_kernels = []

    def run_pixels(self, function, span, args, work, sums):
        call = cuda_jit.Call(args)
        entry = cuda_jit.pixel_entry(function.function, call, work, sums)
        ptx = compile_launch(entry, (0, 1, np.zeros((1, 1), np.float32), *call.narrowed), fastmath=True)
        self.pixel_kernels.append((function.function.__name__, ptx))
        return super().run_pixels(function, span, args, work, sums)

    def run_rows(self, function, rows, width, *args):
        call = cuda_jit.Call(args)
        compile_launch(cuda_jit.row_entry(function.function, call), (rows, *call.values))
        super().run_rows(function, rows, width, *args)


@pytest.fixture
def device(monkeypatch):
    # numba asks the driver which card to compile a helper for.
    monkeypatch.setattr(
        "numba.cuda.dispatcher.get_current_device", lambda: SimpleNamespace(compute_capability=(9, 0))
    )
    device = Compiling()
    monkeypatch.setattr(Frame, "device", lambda frame, name: device)
    return device


@pytest.mark.parametrize("name", [name for name, method in METHODS.items() if method.gpu])
def test_method_compiles_to_single_precision(name, device):
    fuzzyseg.segment(IMAGE, 4, method=name, device="cuda", max_iter=2)
    assert device.pixel_kernels
    assert not {
        kernel for kernel, ptx in device.pixel_kernels if re.search(r"(add|mul|fma|div)[.\w]*\.f64", ptx)
    }


def test_flicm_iteration_is_one_kernel_that_stays_in_registers(device):
    def launches(iterations):
        device.pixel_kernels.clear()
        fuzzyseg.segment(IMAGE, 4, method="flicm", device="cuda", max_iter=iterations, tol=0)
        return list(device.pixel_kernels)

    assert len(launches(3)) == len(launches(2)) + 1
    assert not any("ld.local" in ptx for kernel, ptx in device.pixel_kernels if kernel == "_partition")


@pytest.mark.parametrize("name", ["adaptive", "flicm"])
def test_further_outputs_compile(name, device):
    fuzzyseg.segment(IMAGE, 4, method=name, device="cuda", max_iter=2, outputs=["validity", "memberships"])
    assert device.pixel_kernels


def test_sampling_and_transfer_kernels_compile(device, monkeypatch):
    monkeypatch.setattr(survey, "device_of", lambda array: device)
    pixels, valid = IMAGE[None, None].astype(np.float32), IMAGE[None] > 9
    assert survey.TileSample.of(Frame(pixels, valid), (1, 32, 32)).valid.sum() == valid.sum()
    for function, *args in [
        (gpu._fold, pixels[0, 0], np.zeros((1, 256))),
        (gpu._clear, pixels.ravel(), 1),
        (gpu._mark_finite, pixels, valid, valid),
        (gpu._move_channels_first, pixels[0], 1, pixels[0, 0]),
    ]:
        call = cuda_jit.Call(tuple(args))
        assert ".entry" in compile_launch(cuda_jit.row_entry(function.function, call), (1, *call.values))
