"""Compiles the CPU's kernels for CUDA. A thread takes one pixel at a time, so pixel values are plain float32."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cuda

from fuzzyseg.runtime.lanes import EXP_FLOOR
from fuzzyseg.runtime.sources import rebuild

_LONGEST_UNROLLED = 32
_device_function = functools.partial(cuda.jit, device=True, fastmath=True)
_single = np.float32

_PRIMITIVES = {
    "where": _device_function(lambda condition, a, b: _single(a) if condition else _single(b)),
    "anywhere": _device_function(lambda condition: condition),
    "differ": _device_function(lambda labels, at, other: labels[0, at] != labels[0, other]),
    "minimum": _device_function(lambda a, b: min(_single(a), _single(b))),
    "maximum": _device_function(lambda a, b: max(_single(a), _single(b))),
    "sqrt": _device_function(lambda x: _single(math.sqrt(x))),
    "rint": _device_function(lambda x: _single(round(x))),
    "exp": _device_function(
        lambda x: _single(0) if x < _single(EXP_FLOOR) else _single(math.exp(min(x, _single(88))))
    ),
    "log": _device_function(lambda x: _single(math.log(x))),
    "across": _device_function(lambda count: range(cuda.threadIdx.x, count, cuda.blockDim.x)),
}


def _narrowed(constant: Any) -> Any:
    if type(constant) is tuple:
        return tuple(map(_narrowed, constant))
    return _single(constant) if type(constant) is float else constant


@functools.cache
def _pixel_helper(function: Callable) -> Any:
    """One float64 constant would turn all the arithmetic after it into float64, so each becomes float32."""
    floats = {name: _single(value) for name, value in function.__globals__.items() if type(value) is float}
    copy = rebuild(function, _pixel_helper, floats | _PRIMITIVES)
    copy.__code__ = copy.__code__.replace(co_consts=_narrowed(copy.__code__.co_consts))
    return cuda.jit(copy, device=True, fastmath=True)


@functools.cache
def _row_helper(function: Callable) -> Any:
    return cuda.jit(rebuild(function, _row_helper, _PRIMITIVES), device=True)


class Call:
    """A kernel's arguments taken apart into arrays and numbers, with the source that puts them together again."""

    def __init__(self, args: tuple) -> None:
        self.values: list[Any] = []
        self.tuple_types: dict[str, type] = {}
        self.source = self._source_of(args)

    @property
    def narrowed(self) -> list[Any]:
        return [_single(value) if isinstance(value, float) else value for value in self.values]

    def _source_of(self, argument: Any) -> str:
        if argument is None:
            return "None"
        if isinstance(argument, float) and argument == 2.0:
            return "float32(2)"  # the usual fuzziness: as a constant, it takes every power out of the kernel
        if not isinstance(argument, tuple):
            self.values.append(argument)
            return f"a{len(self.values) - 1}"
        parts = "".join(f"{self._source_of(part)}, " for part in argument)
        if type(argument) is tuple:
            return f"({parts})"
        self.tuple_types[type(argument).__name__] = type(argument)
        return f"{type(argument).__name__}({parts})"

    def entry(self, template: str, body: Any, fastmath: bool, **fields: object) -> Any:
        names = ", ".join(f"a{index}" for index in range(len(self.values)))
        source = template.format(names=names, arguments=self.source[1:-1], **fields)
        return _compile(source, body, fastmath, tuple(self.tuple_types.items()))


@functools.cache
def _compile(source: str, body: Any, fastmath: bool, tuple_types: tuple) -> Any:
    scope = {"cuda": cuda, "float32": _single, "body": body, "__name__": __name__, **dict(tuple_types)}
    exec(source, scope)
    return cuda.jit(scope["entry"], fastmath=fastmath)


# The test of the short axes never fails. It tells the compiler the numbers of classes, channels and
# neighbours, so that it unrolls those loops and keeps `work` and `sums` in registers.
_PIXEL_ENTRY = """
def entry(first, stop, totals, {names}):
    if {sizes_differ}:
        return
    work, sums = cuda.local.array({work}, float32), cuda.local.array({sum_slots}, float32)
    for slot in range({sums}):
        sums[slot] = 0
    for at in range(first + cuda.grid(1), stop, cuda.gridsize(1)):
        body(at, work, sums, {arguments})
    for slot in range({sums}):
        totals[slot, cuda.grid(1)] = sums[slot]
"""

_ROW_ENTRY = """
def entry(rows, {names}):
    for row in range(cuda.blockIdx.x, rows, cuda.gridDim.x):
        body(row, {arguments})
"""


def pixel_entry(function: Callable, call: Call, work: int, sums: int) -> Any:
    """A CUDA kernel of (first, stop, totals, *call.values) that leaves each thread's sums in a column of totals."""
    tests = [
        f"a{index}.shape[{axis}] != {size}"
        for index, value in enumerate(call.values)
        for axis, size in enumerate(getattr(value, "shape", ()))
        if size <= _LONGEST_UNROLLED
    ]
    fields = {
        "sizes_differ": " or ".join(tests) or "False",
        "work": work or 1,
        "sums": sums,
        "sum_slots": sums or 1,
    }
    return call.entry(_PIXEL_ENTRY, _pixel_helper(function), True, **fields)


def row_entry(function: Callable, call: Call) -> Any:
    """A CUDA kernel of (rows, *call.values) that gives each row to one block."""
    return call.entry(_ROW_ENTRY, _row_helper(function), False)
