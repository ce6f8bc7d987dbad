"""Compiles kernels for the CPU with numba. Imported only when the object cache lacks one."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import event
from numba.extending import intrinsic

from fuzzyseg.runtime import simd
from fuzzyseg.runtime.lanes import LANES
from fuzzyseg.runtime.loading import announce_compile, loading
from fuzzyseg.runtime.sources import fingerprint, rebuild, toolchain_fingerprint

# Without numba's runtime there is no reference counting in the loops, and no way to allocate by mistake.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "fastmath": {"contract"}}
_INTERNAL = _OPTIONS | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_SPINS = 200_000
_FINISHED, _JOINED = range(2)

# Stand-ins for the globals that `rebuild` supplies.
body: Any = None
argument_types: Any = None


@intrinsic
def _add_atomically(_: Any, counters: types.Array, index: types.Type, amount: types.Type) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: tuple) -> ir.Value:
        data = context.make_array(counters)(context, builder, args[0]).data
        return builder.atomic_rmw("add", builder.gep(data, [args[1]]), args[2], "seq_cst")

    return types.int64(counters, types.int64, types.int64), emit


@intrinsic
def _read_struct(_: Any, address: types.Type, kind: types.TypeRef) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: tuple) -> ir.Value:
        pointer = builder.inttoptr(args[0], context.get_data_type(kind.instance_type).as_pointer())
        return context.unpack_value(builder, kind.instance_type, pointer)

    return kind.instance_type(types.int64, kind), emit


def _join(progress: np.ndarray) -> int:
    """This thread's number. `progress` has a cache line of common counters, then one for each thread."""
    return _add_atomically(progress, _JOINED, 1)


def _claim(progress: np.ndarray, thread: int, bands: int) -> int:
    """The next band of the thread's own stretch, which its cache may still hold; then of another's; then -1."""
    threads = len(progress) - 1
    for turn in range(threads):
        owner = (thread + turn) % threads
        band = owner * bands // threads + _add_atomically(progress[owner + 1], 0, 1)
        if band < (owner + 1) * bands // threads:
            return band
    return -1


def _linger(progress: np.ndarray, bands: int) -> None:
    """The last bands are nearly done: spinning for them is far quicker than being woken."""
    for _ in range(_SPINS):
        if _add_atomically(progress, _FINISHED, 0) == bands:
            return


def _run_pixels(
    progress: np.ndarray, span: tuple, scratch: np.ndarray, totals: np.ndarray, args: tuple
) -> None:
    (first, stop, band_size), thread = span, _join(progress)
    sums, work = simd.slots_in(scratch[thread], 0), simd.slots_in(scratch[thread], totals.shape[1])
    band = _claim(progress, thread, len(totals))
    while band >= 0:
        for slot in range(totals.shape[1]):
            sums[slot] = 0.0
        start = first + band * band_size
        for index in range(start, min(stop, start + band_size), LANES):
            body(simd.position_of(index), work, sums, *args)
        for slot in range(totals.shape[1]):
            totals[band, slot] = simd.lane_total(sums[slot])
        _add_atomically(progress, _FINISHED, 1)
        band = _claim(progress, thread, len(totals))
    _linger(progress, len(totals))


def _run_rows(progress: np.ndarray, rows: int, band_size: int, args: tuple) -> None:
    bands, thread = (rows + band_size - 1) // band_size, _join(progress)
    band = _claim(progress, thread, bands)
    while band >= 0:
        for row in range(band * band_size, min(rows, (band + 1) * band_size)):
            body(row, *args)
        _add_atomically(progress, _FINISHED, 1)
        band = _claim(progress, thread, bands)
    _linger(progress, bands)


def _run_once(args: tuple) -> None:
    body(*args)


def _run_from_struct(address: int) -> None:
    body(*_read_struct(address, argument_types))


_DRIVERS: dict[str, Callable] = {"pixels": _run_pixels, "rows": _run_rows, "once": _run_once}


@functools.cache
def _helper(function: Callable) -> Any:
    return numba.njit(rebuild(function, _helper, {"across": range}), forceinline=True, **_INTERNAL)


def _driver(function: Callable, driver: str) -> Any:
    return rebuild(_DRIVERS[driver], _helper, {"body": _helper(function)})


@functools.cache
def _dispatcher(function: Callable, driver: str) -> Any:
    entry = _driver(function, driver)
    # numba names its cache files after this, and would not notice a change in a helper.
    entry.__qualname__ = f"{function.__name__}_{fingerprint(function)[:16]}{toolchain_fingerprint()[:16]}"
    try:
        return numba.njit(entry, cache=True, nogil=True, **_OPTIONS)
    except RuntimeError:  # numba found no writable folder
        return numba.njit(entry, nogil=True, **_OPTIONS)


def bind(function: Callable, driver: str, args: tuple) -> Callable[[], None]:
    """As `native.bind`, under numba's ordinary cache, for platforms where that is not known to work."""
    dispatcher, signature = _dispatcher(function, driver), tuple(map(numba.typeof, args))
    if signature not in dispatcher.overloads:
        with loading(), event.install_timer("numba:compile", lambda seconds: announce_compile()):
            dispatcher.compile(signature)
    return functools.partial(dispatcher, *args)


def _type_of(argument: object) -> types.Type:
    if isinstance(argument, np.ndarray):
        return types.Array(numba.from_dtype(argument.dtype), argument.ndim, "C")
    if isinstance(argument, tuple):
        return types.BaseTuple.from_types([_type_of(part) for part in argument], type(argument))
    return numba.typeof(argument)


def object_code(
    function: Callable, driver: str, args: tuple, machine: llvm.TargetMachine, name: str
) -> bytes:
    """An object file whose one symbol, `name`, runs the kernel on arguments like `args` laid out in a struct."""
    inner = numba.njit(_driver(function, driver), forceinline=True, **_INTERNAL)
    scope = {"body": inner, "argument_types": _type_of(args)}
    entry = numba.njit((types.int64,), **_INTERNAL)(rebuild(_run_from_struct, _helper, scope))
    (compiled,) = entry.overloads.values()
    module = llvm.parse_assembly(compiled.library.get_llvm_str())
    module.get_function(compiled.fndesc.mangled_name).name = name
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and symbol.name != name:
            symbol.linkage = "internal"
    passes = llvm.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))

    # An unresolved symbol would crash the process that loads the file.
    process = ctypes.CDLL(None)
    needed = [
        symbol.name for symbol in (*module.functions, *module.global_variables) if symbol.is_declaration
    ]
    foreign = [need for need in needed if not need.startswith("llvm.") and not hasattr(process, need)]
    if foreign := foreign + [need for need in needed if need.lstrip("_").startswith("Py")]:
        raise TypeError(f"{function.__name__} needs numba's runtime: {', '.join(foreign)}")
    return machine.emit_object(module)
