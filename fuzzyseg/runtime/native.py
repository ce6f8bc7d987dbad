"""Keeps compiled kernels as object files, and runs them without importing numba.

Importing numba takes several times as long as segmenting an ordinary image.
"""

from __future__ import annotations

import ctypes
import functools
import hashlib
import importlib.util
import os
from collections.abc import Callable
from pathlib import Path

import llvmlite.binding as llvm

from fuzzyseg.runtime.loading import announce_compile

_DIGEST_SIZE = 32


def load(function: Callable, driver: str, signature: tuple, digest: str) -> int:
    """The address of the kernel's entry. `digest` tells its source and its signature from all others."""
    identity = repr((digest, _environment()))
    name = f"{function.__name__.lstrip('_')}-{hashlib.sha256(identity.encode()).hexdigest()[:32]}"
    code = _read(name)
    if code is None:
        code = _compile(function, driver, signature, name)
        _write(name, code)
    engine = _engine()
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine.get_function_address(name)


def _compile(function: Callable, driver: str, signature: tuple, name: str) -> bytes:
    announce_compile()
    from fuzzyseg.runtime import jit

    machine = _machine()
    module = jit.optimised_module(function, driver, signature, name, machine)
    # An unresolved symbol would crash the process that loads the file.
    process = ctypes.CDLL(None)
    symbols = (*module.functions, *module.global_variables)
    needed = [each.name for each in symbols if each.is_declaration and not each.name.startswith("llvm.")]
    if foreign := [
        need for need in needed if need.lstrip("_").startswith("Py") or not hasattr(process, need)
    ]:
        raise TypeError(f"{function.__name__} needs numba's runtime: {', '.join(foreign)}")
    return machine.emit_object(module)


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
    return numba_version, llvm.llvm_version_info, _processor()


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
