"""Kernels are plain functions that call plain helpers. This module follows those calls."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any

from fuzzyseg.runtime.lanes import LANES, PRIMITIVES


def _globals_used(function: Callable) -> dict[str, Any]:
    return {
        name: function.__globals__[name]
        for name in function.__code__.co_names
        if name in function.__globals__
    }


def _is_helper(value: object) -> bool:
    return isinstance(value, FunctionType) and value.__module__ != "math" and value not in PRIMITIVES


def rebuild(function: Callable, compile_helper: Callable, replacements: dict[str, Any]) -> FunctionType:
    """A copy of `function` that calls compiled helpers, and sees `replacements` in place of those globals."""
    helpers = {
        name: compile_helper(used) for name, used in _globals_used(function).items() if _is_helper(used)
    }
    scope = function.__globals__ | helpers | replacements
    return FunctionType(function.__code__, scope, function.__name__, function.__defaults__)


@functools.cache
def fingerprint(function: Callable) -> str:
    """Changes whenever the function, a helper that it reaches, or a constant that they read does."""
    code = function.__code__
    parts: list[object] = [code.co_code, code.co_consts, code.co_names, function.__defaults__]
    for used in _globals_used(function).values():
        if _is_helper(used):
            parts.append(fingerprint(used))
        else:
            parts.append(used if isinstance(used, int | float | tuple) else getattr(used, "__name__", None))
    return hashlib.sha256(repr(parts).encode()).hexdigest()


@functools.cache
def toolchain_fingerprint() -> str:
    """Changes whenever the modules that turn a kernel into machine code do."""
    sources = (Path(__file__).with_name(f"{name}.py") for name in ("jit", "lanes", "simd", "sources"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources) + bytes([LANES])).hexdigest()
