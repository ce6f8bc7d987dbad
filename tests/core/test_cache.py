"""The kernel cache and the three routes, each in fresh processes."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ONE_KERNEL = """
import sys, numpy as np
from fuzzyseg.runtime.compiler import routine
from fuzzyseg.runtime.loading import on_first_compile
on_first_compile(lambda: print("compiled", end=" "))
FACTOR = np.float32({factor})
def scaled(x):
    return FACTOR * x
@routine
def scale(values):
    values[0] = scaled(values[0])
scale(values := np.ones(1))
print(int(values[0]), "numba" in sys.modules)
"""
COLD, WARM = "compiled 3 True", "3 False"

SEGMENT = """
import numpy as np, fuzzyseg
image = np.random.default_rng(0).normal(np.repeat([0, 50, 100], 12), 12, (30, 36))
for method in ("adaptive", "flicm"):
    result = fuzzyseg.segment(image, 3, method=method)
    print(*result.sizes, *result.centers)
"""


def start(source, **variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    return subprocess.Popen(
        [sys.executable, "-c", source], env=environment, stdout=subprocess.PIPE, text=True
    )


def finish(process):
    output = process.communicate()[0]
    assert process.returncode == 0, output
    return output.strip()


def run(factor=3, **variables):
    return finish(start(ONE_KERNEL.format(factor=factor), **variables))


@pytest.mark.usefixtures("native_kernels")
class TestObjectFiles:
    def test_parallel_first_runs_leave_one_file_that_needs_no_numba(self, tmp_path):
        processes = [start(ONE_KERNEL.format(factor=3), FUZZYSEG_CACHE=tmp_path) for _ in range(3)]
        assert {finish(process) for process in processes} <= {COLD, WARM}
        assert len(list(tmp_path.iterdir())) == 1
        assert run(FUZZYSEG_CACHE=tmp_path) == WARM

    def test_change_in_a_helper_compiles_again(self, tmp_path):
        assert [run(factor, FUZZYSEG_CACHE=tmp_path) for factor in (3, 4)] == [COLD, "compiled 4 True"]

    @pytest.mark.parametrize(
        "spoil",
        [lambda file: file.write_bytes(file.read_bytes()[:-9]), lambda file: file.chmod(0o666)],
        ids=["truncated", "writable-by-others"],
    )
    def test_untrustworthy_file_is_replaced(self, tmp_path, spoil):
        run(FUZZYSEG_CACHE=tmp_path)
        spoil(next(tmp_path.iterdir()))
        assert [run(FUZZYSEG_CACHE=tmp_path) for _ in range(2)] == [COLD, WARM]

    def test_with_no_writable_home(self, tmp_path):
        homeless = {"HOME": os.devnull, "XDG_CACHE_HOME": "", "FUZZYSEG_CACHE": ""}
        assert [run(TMPDIR=tmp_path, **homeless) for _ in range(2)] == [COLD, WARM]
        assert run(TMPDIR=os.devnull, **homeless) == COLD


FORK_DURING_A_LOAD = """
import os, signal, threading, time
from fuzzyseg.runtime.loading import loading, working_clock
def load():
    with loading():
        begun.set(), time.sleep(0.2)
begun = threading.Event()
threading.Thread(target=load).start(), begun.wait()
if os.fork() == 0:
    signal.alarm(5), working_clock(), os._exit(0)
print(os.wait()[1])
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_child_forked_during_a_load_is_not_stuck():
    assert finish(start(FORK_DURING_A_LOAD)) == "0"


@pytest.mark.parametrize(
    ("route", "preamble"),
    [
        ("numba", ""),
        ("python", ""),
        ("", "from fuzzyseg.runtime import lanes; lanes.LANES = 16 if lanes.LANES == 64 else 64"),
    ],
    ids=["numba", "python", "other-width"],
)
def test_other_routes_give_the_same_result(route, preamble, tmp_path):
    processes = [start(SEGMENT), start(preamble + SEGMENT, FUZZYSEG_KERNELS=route, NUMBA_CACHE_DIR=tmp_path)]
    expected, found = ([float(word) for word in finish(process).split()] for process in processes)
    assert found == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("route", ["numba", "python"])
def test_slips_are_errors_on_the_other_routes(route, tmp_path):
    tests = str(Path(__file__).with_name("test_language.py"))
    source = f"import pytest; raise SystemExit(pytest.main([{tests!r}, '-q', '-p', 'no:cacheprovider']))"
    finish(start(source, FUZZYSEG_KERNELS=route, NUMBA_CACHE_DIR=tmp_path))


def test_numba_route_keeps_its_kernels_until_a_constant_changes(tmp_path):
    outputs = [run(factor, FUZZYSEG_KERNELS="numba", NUMBA_CACHE_DIR=tmp_path) for factor in (3, 3, 4)]
    assert outputs == [COLD, "3 True", "compiled 4 True"]


REHEARSED = """
import os, time, numpy as np, psutil
from fuzzyseg.runtime.compiler import routine
from fuzzyseg.runtime.loading import on_first_compile
from fuzzyseg.runtime.rehearsal import rehearsing
from fuzzyseg.runtime.threads import use_threads
@routine
def first(values):
    values[0] += 1
@routine
def second(values):
    values[0] *= 5
def miniature():
    first(np.ones(1)), second(np.ones(1)), print("heard", flush=True), 1 / 0
def is_ready():
    return any(name.startswith("second") for name in os.listdir(os.environ["FUZZYSEG_CACHE"]))
with use_threads(2), rehearsing(miniature, {spare}):
    first(values := np.ones(1))
    while not is_ready() and any(each.status() != "zombie" for each in psutil.Process().children()):
        time.sleep(0.05)
    on_first_compile(lambda: print("compiled", end=" "))
    second(values)
print(int(values[0]), psutil.Process().children())
"""


@pytest.mark.usefixtures("native_kernels")
@pytest.mark.parametrize(("spare", "expected"), [(1 << 30, "10 []"), (1 << 20, "compiled 10 []")])
def test_understudy_compiles_the_later_kernels_if_there_is_memory(spare, expected, tmp_path):
    assert finish(start(REHEARSED.format(spare=spare), FUZZYSEG_CACHE=tmp_path)) == expected
