"""Keeps compiled kernels as object files, and runs them without importing numba.

Importing numba takes several times as long as segmenting an ordinary image.
"""

from __future__ import annotations

import ctypes
import functools
import hashlib
import importlib.util
import os
import struct
from collections.abc import Callable
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np

from fuzzyseg.runtime.loading import announce_compile, loading
from fuzzyseg.runtime.sources import fingerprint, toolchain_fingerprint

_DIGEST_SIZE = 32
_C_AND_ALIGNED = 0x101  # numpy's flag bits
# numba's convention: pointers for the result and the exception, then the arguments; it returns a status.
_ENTRY = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)
_Outcome = ctypes.c_int64 * 1

_loaded: dict[tuple, Callable] = {}


def bind(function: Callable, driver: str, args: tuple) -> Callable[[], None]:
    """A call of the kernel on `args`, which any thread may make."""
    words: list[int] = []
    key = (function, _lay_out(args, words))
    if key not in _loaded:
        with loading():
            if key not in _loaded:
                _loaded[key] = _load(function, driver, key[1], args)
    return functools.partial(_call, _loaded[key], struct.pack(f"{len(words)}q", *words), args)


def _call(entry: Callable, packed: bytes, kept_alive: tuple) -> None:
    if entry(_Outcome(), _Outcome(), packed) > 0:
        raise RuntimeError("a kernel raised an exception")


def _lay_out(args: tuple, words: list[int]) -> tuple:
    """Append the words of numba's struct for `args`, and return what the compiled code depends on."""
    signature: list[object] = [getattr(args, "_fields", None)]
    for argument in args:
        if isinstance(argument, np.ndarray):
            if argument.flags.num & _C_AND_ALIGNED != _C_AND_ALIGNED or not argument.dtype.isnative:
                raise TypeError("kernels take C-contiguous, aligned arrays in native byte order")
            words += (
                0,
                0,
                argument.size,
                argument.itemsize,
                argument.ctypes.data,
                *argument.shape,
                *argument.strides,
            )
            signature += (argument.dtype.char, argument.ndim)
        elif type(argument) is int or type(argument) is np.int64:
            words.append(int(argument))
            signature.append("int")
        elif isinstance(argument, tuple):
            signature.append(_lay_out(argument, words))
        elif isinstance(argument, float):
            words += struct.unpack("q", struct.pack("d", argument))
            signature.append("float")
        elif argument is None:
            words.append(0)
            signature.append(None)
        else:
            raise TypeError(
                f"kernels take arrays, tuples, int, float and None, not {type(argument).__name__}"
            )
    return tuple(signature)


def _load(function: Callable, driver: str, signature: tuple, args: tuple) -> Callable:
    identity = repr((fingerprint(function), driver, signature, _environment()))
    name = f"{function.__name__.lstrip('_')}-{hashlib.sha256(identity.encode()).hexdigest()[:32]}"
    code = _read(name)
    if code is None:
        announce_compile()
        from fuzzyseg.runtime import jit

        code = jit.object_code(function, driver, args, _machine(), name)
        _write(name, code)
    engine = _engine()
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return _ENTRY(engine.get_function_address(name))


@functools.cache
def _engine() -> llvm.ExecutionEngine:
    """It owns the memory that the kernels run from."""
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())


@functools.cache
def _processor() -> tuple[str, str]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def _machine() -> llvm.TargetMachine:
    """A new one each time, because an engine takes ownership."""
    cpu, features = _processor()
    return llvm.Target.from_default_triple().create_target_machine(cpu, features, opt=2, jit=True)


@functools.cache
def _environment() -> tuple:
    numba = importlib.util.find_spec("numba")
    assert numba and numba.origin
    numba_version = Path(numba.origin).with_name("_version.py").read_bytes()
    return toolchain_fingerprint(), numba_version, llvm.llvm_version_info, _processor()


def _folders() -> list[Path]:
    """Where kernels are kept, best first. The last serves users with no writable home."""
    if chosen := os.environ.get("FUZZYSEG_CACHE"):
        return [Path(chosen)]
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    temporary = Path(os.environ.get("TMPDIR") or "/tmp", f"fuzzyseg-{os.getuid()}")
    return [folder for folder in (Path(user_cache, "fuzzyseg"), temporary) if folder.is_absolute()]


def _digest(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


def _read(name: str) -> bytes | None:
    for folder in _folders():
        try:
            with (folder / name).open("rb") as file:
                status, digest, code = os.fstat(file.fileno()), file.read(_DIGEST_SIZE), file.read()
        except OSError:
            continue
        # The file is machine code: run it only if it is whole and nobody else could have written it.
        if status.st_uid == os.getuid() and not status.st_mode & 0o022 and digest == _digest(name, code):
            return code
    return None


def _write(name: str, code: bytes) -> None:
    import tempfile

    for folder in _folders():
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
                file.write(_digest(name, code) + code)
            Path(file.name).replace(folder / name)
        except OSError:
            continue
        return
