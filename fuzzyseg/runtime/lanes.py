"""The vocabulary of kernels.

A pixel kernel is written for one pixel. The CPU runs it on LANES neighbouring pixels at once, so a
pixel value cannot steer an `if`: choose between values with `where`. The definitions here serve
uncompiled runs; `simd` and `cuda_jit` give each name its compiled meaning.
"""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from numpy._core._multiarray_umath import __cpu_features__

LANES = 64 if __cpu_features__.get("AVX512F") else 32 if __cpu_features__.get("AVX2") else 16
"""Four registers' worth, to spread the cost of a kernel's loops; more would spill."""

EXP_FLOOR = -40.0
"""`exp` is 0 below this. Products of smaller values would be subnormal, which is slow on some processors."""

At: TypeAlias = Any
"""A pixel's position in a plane. Adding a window offset gives a neighbour's."""
Value: TypeAlias = Any
"""A float32 that differs from pixel to pixel."""
Slots: TypeAlias = Any
"""A pixel's private array of values."""
Planes: TypeAlias = Any
"""An array on the host or the device, indexed `[at]` or `[plane, at]`."""


def where(condition: Value, chosen: Value, otherwise: Value) -> Value:
    return np.where(condition, chosen, otherwise)


def anywhere(condition: Value) -> bool:
    """Whether any of the pixels run together meets `condition`: only for skipping work that changes nothing."""
    return bool(np.any(condition))


def differ(labels: Planes, at: At, other: At) -> Value:
    """`labels[0, at] != labels[0, other]` for a uint8 plane, without making floats of them first."""
    return labels[0, at] != labels[0, other]


def minimum(a: Value, b: Value) -> Value:
    return np.minimum(a, b)


def maximum(a: Value, b: Value) -> Value:
    return np.maximum(a, b)


def sqrt(x: Value) -> Value:
    return np.sqrt(x)


def rint(x: Value) -> Value:
    return np.rint(x)


def exp(x: Value) -> Value:
    return where(x < EXP_FLOOR, 0.0, np.exp(x))


def log(x: Value) -> Value:
    """The natural logarithm of a positive value."""
    return np.log(x)


def across(count: int) -> range:
    """The columns of a row kernel's row. On a GPU they are shared out among the threads of a block."""
    return range(count)


PRIMITIVES = (where, anywhere, differ, minimum, maximum, sqrt, rint, exp, log, across)
