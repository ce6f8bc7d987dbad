"""Outputs appear under their names complete or not at all."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fuzzyseg.formats.faults import cannot_write
from fuzzyseg.formats.kinds import is_zarr

_unfinished: set[Path] = set()


@contextmanager
def atomic(path: Path | str) -> Iterator[Path]:
    """Give a temporary path to write, which replaces `path` on success and is removed otherwise."""
    target = Path(path)
    try:
        temporary = temporary_for(target)
        try:
            yield temporary
            publish(temporary, target)
        finally:
            discard(temporary)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise cannot_write(target, error) from error


def temporary_for(target: Path) -> Path:
    """An unused name beside the target: short, hidden and without an image suffix, so no glob takes it."""
    folder = target.parent
    if is_device_or_pipe(target):
        import tempfile

        folder = Path(tempfile.gettempdir())
    folder.mkdir(parents=True, exist_ok=True)
    temporary = folder / f".fuzzyseg-{os.urandom(8).hex()}.part"
    _unfinished.add(temporary)
    return temporary


def publish(temporary: Path, target: Path) -> None:
    if is_device_or_pipe(target):
        target.write_bytes(temporary.read_bytes())
    elif temporary.is_dir() and os.path.lexists(target):
        _replace_store(temporary, target)
    else:
        temporary.replace(target)


def discard(temporary: Path) -> None:
    with suppress(OSError):
        if temporary.is_dir() and not temporary.is_symlink():
            import shutil

            shutil.rmtree(temporary)
        else:
            temporary.unlink()
    _unfinished.discard(temporary)


def discard_unfinished() -> None:
    """Remove every thread's temporary files, before a process leaves without unwinding them."""
    while _unfinished:
        for temporary in _unfinished.copy():
            discard(temporary)


def is_device_or_pipe(path: Path) -> bool:
    """Such as /dev/null, which is written to and never replaced."""
    is_descriptor = str(path.parent) in ("/dev", "/dev/fd")  # /dev/stdout may lead to an ordinary file
    return path.exists() and not path.is_dir() and (is_descriptor or not path.is_file())


def _replace_store(temporary: Path, target: Path) -> None:
    """A folder cannot be renamed over another, so the old one steps aside first."""
    if target.is_dir() and not is_zarr(target) and any(target.iterdir()):
        raise OSError(errno.ENOTEMPTY, "a folder of that name holds other files")
    stale = temporary_for(target)
    try:
        target.rename(stale)
        temporary.rename(target)
    finally:
        if not os.path.lexists(target):
            stale.rename(target)
        discard(stale)
