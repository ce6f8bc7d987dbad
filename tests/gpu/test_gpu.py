import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import fuzzyseg
from benchmarks.gpu import flicm_step
from fuzzyseg.runtime import devices


def has_gpu():
    if not find_spec("numba_cuda"):
        return False
    from numba import cuda

    return cuda.is_available()


def run_apart(name, is_simulated):
    # The simulator has to be chosen before numba is imported, so it needs a process of its own.
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": str(int(is_simulated))}
    command = [sys.executable, "-m", "pytest", "-q", str(Path(__file__).with_name(name))]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-5000:]


def test_gpu_path_agrees_with_the_cpu():
    run_apart("agreement.py", is_simulated=not has_gpu())


def test_cards_are_chosen_and_synchronised():
    run_apart("two_cards.py", is_simulated=True)


def test_benchmarks_peer_makes_the_same_step():
    image = np.random.default_rng(0).normal(np.repeat([50, 150], 8), 20, (12, 16))
    start = np.array([60.0, 140.0])
    plain = 1 / (image - start[:, None, None]) ** 2
    expected = fuzzyseg.segment(image, centers=start, method="flicm", max_iter=1).centers
    np.testing.assert_allclose(flicm_step(np, image, plain / plain.sum(0), start)[1], expected, atol=1e-3)


def test_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(devices, "find_spec", lambda name: None)
    with pytest.raises(fuzzyseg.DeviceError, match=r"\[gpu\]"):
        fuzzyseg.segment(np.eye(8), 2, device="cuda")


def test_missing_gpu_is_named():
    if not find_spec("numba_cuda") or has_gpu():
        pytest.skip("needs the gpu extra and no GPU")
    with pytest.raises(fuzzyseg.DeviceError, match="no CUDA GPU"):
        fuzzyseg.segment(np.eye(8), 2, device="cuda")


@pytest.mark.parametrize("options", [{"method": "sffcm"}, {"method": "mico"}])
def test_work_with_no_gpu_path_is_refused(options):
    with pytest.raises(fuzzyseg.UsageError, match="does not run on a GPU"):
        fuzzyseg.segment(np.eye(8), 2, device="cuda", **options)
