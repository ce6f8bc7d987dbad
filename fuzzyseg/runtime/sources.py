"""Kernels are plain functions that call plain helpers. This module follows those calls."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable
from enum import Enum
from numbers import Number
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from fuzzyseg.runtime.arguments import DATA_OFFSET
from fuzzyseg.runtime.lanes import LANES, PRIMITIVES

_TOOLCHAIN = ("jit", "lanes", "simd", "sources")


def _named(function: Callable, scope: dict[str, Any]) -> dict[str, Any]:
    return {name: scope[name] for name in function.__code__.co_names if name in scope}


def _is_helper(value: object) -> bool:
    return isinstance(value, FunctionType) and value not in PRIMITIVES


def rebuild(function: Callable, compile_helper: Callable, replacements: dict[str, Any]) -> FunctionType:
    """A copy of `function` that calls compiled helpers, and sees `replacements` in place of those globals."""
    if function.__closure__:
        raise TypeError(f"{function.__qualname__} is a closure: pass a kernel what it needs as arguments")
    used = _named(function, function.__globals__)
    helpers = {name: compile_helper(value) for name, value in used.items() if _is_helper(value)}
    scope = function.__globals__ | helpers | replacements
    return FunctionType(function.__code__, scope, function.__name__, function.__defaults__)


def _described(value: Any) -> object:
    """All that numba could freeze into machine code, in a form whose `repr` is the same in every process."""
    if _is_helper(value := getattr(value, "py_func", value)):
        return _fingerprint(value)
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, _described(value.co_consts)
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, tuple):
        return getattr(value, "_fields", None), [_described(part) for part in value]
    if callable(value) or isinstance(value, ModuleType):
        return [
            getattr(value, name, None) for name in ("__name__", "_fields", "_field_defaults", "__members__")
        ]
    # numba cannot read the other kinds. They only share a name with an attribute, and may print an address.
    return value if isinstance(value, Number | str | bytes | Enum | np.dtype | slice) else type(value)


@functools.cache
def _fingerprint(function: Callable) -> str:
    """Changes whenever the function, a helper that it reaches, or a constant that they read does."""
    used = list(_named(function, function.__globals__).values())
    modules = [value for value in used if isinstance(value, ModuleType) and value is not np]
    for module in modules:  # it grows, for `package.module.CONSTANT`
        members = _named(function, vars(module)).values()
        used += members
        modules += [each for each in members if isinstance(each, ModuleType) and each not in modules]
    others = (value for value in used if value is not function)
    parts = _described((function.__code__, function.__defaults__, *others))
    return hashlib.sha256(repr(parts).encode()).hexdigest()


@functools.cache
def _toolchain_fingerprint() -> str:
    sources = (Path(__file__).with_name(f"{name}.py").read_bytes() for name in _TOOLCHAIN)
    return hashlib.sha256(b"".join(sources) + bytes([LANES, DATA_OFFSET])).hexdigest()


def kernel_digest(function: Callable, driver: str, signature: tuple) -> str:
    """Differs between any two kernels whose machine code could, under one numba on one processor."""
    parts = _fingerprint(function), driver, _described(signature), _toolchain_fingerprint()
    return hashlib.sha256(repr(parts).encode()).hexdigest()
