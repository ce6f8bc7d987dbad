"""The GPU path against the CPU's. test_gpu.py runs this file on a real GPU, or else under the simulator."""

import pickle

import numpy as np
import pytest
from numba import cuda

import fuzzyseg
from fuzzyseg.engine import blocks
from fuzzyseg.methods.registry import METHODS
from fuzzyseg.runtime.devices import CUDA_IS_SIMULATED
from tests.images import noisy, quadrants

PLANE, VOLUME = ((8, 10), (3, 6, 6)) if CUDA_IS_SIMULATED else ((600, 700), (40, 80, 90))
FEW = {"max_iter": 2, "tol": 0} if CUDA_IS_SIMULATED else {}


def example(shape):
    return noisy(40 + 60 * quadrants(shape), 15)


def assert_agree(on_gpu, on_cpu, labels=None):
    assert np.mean((on_gpu.labels if labels is None else labels) == on_cpu.labels) >= 0.9999
    np.testing.assert_allclose(on_gpu.centers, on_cpu.centers, atol=0.03)
    assert abs(on_gpu.sizes - on_cpu.sizes).sum() <= 2e-4 * on_cpu.labels.size


@pytest.mark.parametrize("name", [name for name, method in METHODS.items() if method.gpu])
def test_method_agrees_with_the_cpu(name):
    image = example(PLANE)
    on_gpu, on_cpu = (
        fuzzyseg.segment(image, 4, method=name, device=device, **FEW) for device in ("cuda", "cpu")
    )
    assert_agree(on_gpu, on_cpu)
    assert np.quantile(abs(on_gpu.memberships - on_cpu.memberships), 0.999) < 0.01


@pytest.mark.parametrize("name", ["adaptive", "flicm"])
def test_device_arrays_in_and_out(name):
    image = np.stack([example(VOLUME)] * 2, -1).astype(np.float32)
    image[0, 0, 0, 1] = np.nan
    mask = np.random.default_rng(0).random(VOLUME) > 0.1
    options = {"method": name, "channel_axis": -1, **FEW}
    on_gpu = fuzzyseg.segment(cuda.to_device(image), 4, mask=cuda.to_device(mask), **options)
    assert_agree(on_gpu, fuzzyseg.segment(image, 4, mask=mask, **options), on_gpu.labels.copy_to_host())
    np.testing.assert_allclose(
        on_gpu.memberships.copy_to_host().sum(0), on_gpu.labels.copy_to_host() > 0, atol=1e-5
    )


def test_large_image_is_sampled_on_the_device(monkeypatch):
    monkeypatch.setattr(blocks, "SAMPLE_PIXELS", 10)
    image = example(PLANE)
    on_gpu = fuzzyseg.segment(cuda.to_device(image), 4, **FEW)
    assert_agree(on_gpu, fuzzyseg.segment(image, 4, **FEW), on_gpu.labels.copy_to_host())


def test_spatial_method_fits_every_pixel_of_a_large_image(monkeypatch):
    on_every_pixel = fuzzyseg.segment(example(PLANE), 4, method="flicm", **FEW)
    monkeypatch.setattr(blocks, "SAMPLE_PIXELS", 10)
    assert_agree(fuzzyseg.segment(example(PLANE), 4, method="flicm", device="cuda", **FEW), on_every_pixel)


def test_mask_on_the_device_with_an_image_on_the_host():
    image = example(PLANE)
    options = {"method": "flicm", **FEW}
    on_gpu = fuzzyseg.segment(image, 4, mask=cuda.to_device(image > 50), device="cuda", **options)
    assert_agree(on_gpu, fuzzyseg.segment(image, 4, mask=image > 50, **options))


def test_result_is_pickled_with_arrays_on_the_host():
    result = fuzzyseg.segment(cuda.to_device(example(PLANE)), 4, method="flicm", **FEW)
    copy = pickle.loads(pickle.dumps(result))
    assert type(copy.labels) is type(copy.memberships) is np.ndarray
    assert (copy.labels == result.labels.copy_to_host()).all()
    np.testing.assert_allclose(copy.memberships, result.memberships.copy_to_host(), atol=1e-4)


def test_runs_repeat_exactly():
    first, second = (
        fuzzyseg.segment(example(PLANE), 4, method="flicm", device="cuda", **FEW) for _ in range(2)
    )
    assert first.centers.tobytes() == second.centers.tobytes()
    assert first.memberships.tobytes() == second.memberships.tobytes()
