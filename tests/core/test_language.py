"""A slip in a kernel, or in its launch, is an error on every route. test_cache.py runs this on the others."""

import enum
import math
import re
import threading
import time
import types
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from fuzzyseg.core.grid import Grid
from fuzzyseg.runtime import arguments, sources, threads
from fuzzyseg.runtime.compiler import kernel, routine, row_kernel
from fuzzyseg.runtime.loading import loading, working_clock


@kernel
def staged(at, work, sums, slot, out):
    work[slot] = 2.0
    out[1, at] = work[slot]
    sums[slot] += work[slot]


@pytest.mark.parametrize(
    ("slot", "slots"),
    [(0, {"sums": 1}), (0, {"work": 1}), (3, {"work": 3, "sums": 4}), (10**9, {"work": 4, "sums": 4})],
)
def test_too_few_slots_is_an_error(slot, slots):
    grid = Grid((1, 300, 300), 0)
    assert grid.run(staged, 3, grid.planes(2), work=4, sums=4)[3] >= 2 * 300 * 300
    with pytest.raises(IndexError):
        grid.run(staged, slot, grid.planes(2), **slots)


def test_write_outside_the_planes_is_an_error():
    grid = Grid((1, 300, 300), 0)
    for planes in (grid.planes(1), Grid((1, 30, 30), 0).planes(2)):
        with pytest.raises(IndexError):
            grid.run(staged, 0, planes, work=1, sums=1)


@routine
def copy_first(source, target):
    target[0] = source[0]


@pytest.mark.parametrize(
    "source",
    [np.arange(8.0)[::2], np.eye(3)[:2].T, np.arange(4.0).astype(">f8"), [1.0], True],
    ids=["strided", "transposed", "big-endian", "list", "bool"],
)
def test_argument_that_machine_code_would_misread_is_refused(source):
    with pytest.raises(TypeError, match="kernels take"):
        copy_first(source, np.zeros(1))


def test_read_only_array_is_read_and_never_written():
    frozen, target = np.frombuffer(np.float64(7).tobytes()), np.zeros(1)
    copy_first(frozen, target)
    assert target[0] == 7
    with pytest.raises(Exception, match=r"read-?only"):
        copy_first(target, frozen)


class Parts(NamedTuple):
    cube: np.ndarray
    nothing: None
    numbers: tuple


def scaled(x, factor=3, offset=0.0):
    return x * factor + offset


@routine
def spell_out(parts, out):
    cube, _, (whole, real) = parts
    out[0], out[1], out[2], out[3] = cube[1, 2, 3], cube.size, cube.strides[0], cube[1].shape[0]
    out[4], out[5], out[6] = scaled(whole), scaled(real, offset=1.0), max(whole, real, -9)


def test_arguments_arrive_as_they_were_given():
    cube = np.arange(30, dtype=np.int16).reshape(2, 3, 5)
    spell_out(Parts(cube, None, (-(2**40), -0.5)), out := np.zeros(7))
    assert out.tolist() == [28, 30, 30, 3, -3 * 2**40, -0.5, -0.5]


@row_kernel
def fail_at(row, bad, out):
    if row == bad:
        raise ValueError("a bad row")
    for turn in range(2000):
        out[row] += math.sqrt(turn)


@pytest.mark.parametrize("bad", [0, 32, 63])
def test_exception_on_any_thread_reaches_the_caller(bad):
    with threads.use_threads(4):
        with pytest.raises(ValueError, match="a bad row"):
            fail_at.run(64, 1 << 20, bad, np.zeros(64))
        fail_at.run(64, 1 << 20, -1, out := np.zeros(64))
    assert out.all()


def test_helper_threads_outlive_a_job_that_fails():
    threads.share(lambda: 1 / 0, 8)
    threads.share((done := threading.Event()).set, 1)
    assert done.wait(60)


def module_with(**members):
    module = types.ModuleType("constants")
    vars(module).update(members)
    return module


@pytest.mark.parametrize(
    ("expression", "constant"),
    [
        ("K", float),
        ("K", np.float32),
        ("K", np.int16),
        ("K[1500]", lambda value: np.where(np.arange(3000) == 1500, value, 0)),
        ("K[0][0]", lambda value: ((np.float32(value),),)),
        ("len(K)", lambda value: "x" * value),
        ("K.inner.GAIN", lambda value: module_with(inner=module_with(GAIN=value))),
        ("K.FAST", lambda value: enum.IntEnum("Mode", {"FAST": value})),
        ("K()", lambda value: eval(f"lambda gain=np.float32({value}): gain")),
    ],
)
def test_cache_key_follows_every_kind_of_constant(expression, constant):
    def key(value):
        return sources.kernel_digest(eval(f"lambda: {expression}", {"K": constant(value)}), "once", ())

    assert key(3) == key(3) != key(4)


def test_arrays_laid_out_otherwise_would_be_noticed(monkeypatch):
    monkeypatch.setattr(arguments, "DATA_OFFSET", arguments.DATA_OFFSET + 8)
    with pytest.raises(ImportError, match="laid out"):
        arguments._check_array_layout()


def test_clock_does_not_run_backwards_after_a_load_within_a_load():
    started = working_clock()
    with loading(), loading():
        time.sleep(0.05)
    assert working_clock() >= started


def test_example_in_the_docs():
    page = (Path(__file__).parents[2] / "docs" / "kernels.md").read_text(encoding="utf-8")
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], scope := {})
    assert scope["total"] == 14
