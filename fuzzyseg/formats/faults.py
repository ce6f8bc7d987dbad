"""Turning whatever a decoder raises, warns or logs into one line that names the cause."""

from __future__ import annotations

import errno
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fuzzyseg.errors import FuzzysegError, InputError

_DECODERS = re.compile(
    r"(PIL|pydicom|nibabel|tifffile|imagecodecs|imageio|rasterio|zarr|numcodecs|fuzzyseg\.formats)(\.|$)"
)


def silence_warnings() -> None:
    """Ignore the decoders' warnings for good: `catch_warnings` is not safe in threads."""
    if not any(module == _DECODERS for _, _, _, module, _ in warnings.filters):
        warnings.filterwarnings("ignore", "(?!Image size)", module=_DECODERS.pattern)
        # Last, because an application may have made Pillow's warning about size an error.
        warnings.filterwarnings("ignore", "Image size", module="PIL", append=True)


def silence_logger(name: str) -> None:
    """Keep a library's log off stderr, unless the application has set up logging itself."""
    import logging

    logging.getLogger(name).handlers = [logging.NullHandler()]


@contextmanager
def reading(name: Path | str | None = None) -> Iterator[None]:
    """`name` is for one of an input's several files."""
    silence_warnings()
    try:
        yield
    except Exception as error:  # decoders raise every kind of exception on damaged data
        if isinstance(error, FuzzysegError) and name is None:
            raise
        raise InputError(f"{name}: {_cause(error)}" if name else _cause(error)) from error


@contextmanager
def writing(name: Path | str) -> Iterator[None]:
    silence_warnings()
    try:
        yield
    except FuzzysegError as error:
        raise type(error)(f"cannot write {name}: {error}") from error
    except BrokenPipeError:
        raise
    except OSError as error:
        raise cannot_write(name, error) from error


def cannot_write(name: Path | str, error: OSError) -> InputError:
    # NumPy reports a short write without its cause.
    cause = (
        "its folder is a file"
        if error.errno == errno.EEXIST
        else (error.strerror or "the disk is full, or a size limit is reached").lower()
    )
    remedy = "free some space" if error.errno in (errno.ENOSPC, errno.EDQUOT, None) else "choose another path"
    return InputError(f"cannot write {name}: {cause}; {remedy}")


def _cause(error: Exception) -> str:
    if isinstance(error, FuzzysegError):
        return str(error)
    if isinstance(error, MemoryError):
        return "not enough memory to read it; crop or downsample the image"
    if isinstance(error, FileNotFoundError):
        return "no such file; check the path"
    if isinstance(error, OSError) and error.errno and error.strerror:
        return f"cannot be read ({error.strerror.lower()}); check the path and its permissions"
    detail = "".join(c for c in " ".join(str(error).split()) if c.isprintable())[:120] or type(error).__name__
    return f"the file is damaged or truncated ({detail}); copy or export it again"
