"""The one rule for outputs.

fuzzyseg replaces only empty files and what it wrote itself. Anything else needs --overwrite, and what the
run reads is never replaced.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from fuzzyseg import formats
from fuzzyseg.errors import UsageError
from fuzzyseg.formats.kinds import is_zarr

_LONGEST_HEADER = 1 << 16


class Written(NamedTuple):
    path: Path
    what: str
    is_kept: bool = False
    """Under --skip-existing."""


def check(written: Sequence[Written], read: Iterable[Path], overwrite: bool) -> None:
    """Raise UsageError if making these outputs would lose anything."""
    # Resolved in full: two names may be links to one file, and out/../a.png is a.png once out/ is made.
    resolved: dict[Path, Written] = {}
    for output in written:
        if (other := resolved.setdefault(_resolved(output.path), output)) is not output:
            raise UsageError(
                f"{output.path} would be both {other.what} and {output.what}; "
                "tell them apart with a template, using {parent} or {name}"
            )
    _check_nesting(resolved)
    existing = {path: output for path, output in resolved.items() if path.exists()}
    if existing:
        _check_read(existing, read)
    foreign = [
        output.path
        for path, output in existing.items()
        if not (overwrite or output.is_kept or _is_ours(path))
    ]
    if foreign:
        others = f" (and {len(foreign) - 1} more)" * (len(foreign) > 1)
        raise UsageError(
            f"{foreign[0]}{others} exists and holds what fuzzyseg did not write; "
            "choose another output, or give --overwrite to replace it"
        )


def _resolved(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _check_nesting(outputs: dict[Path, Written]) -> None:
    """A Zarr store is replaced as a whole, with whatever was written into it."""
    for folder, inner in {path.parent: output for path, output in outputs.items()}.items():
        for outer in filter(None, map(outputs.get, (folder, *folder.parents))):
            raise UsageError(f"{inner.path} would lie inside {outer.path}, {outer.what}; write it elsewhere")


def _check_read(existing: dict[Path, Written], read: Iterable[Path]) -> None:
    by_identity = {_identity(path): output for path, output in existing.items()}
    replaces_folders = any(path.is_dir() for path in existing)
    holders = {
        _identity(store): output for path, output in existing.items() for store in _foreign_stores(path)
    }
    by_identity = holders | by_identity
    for source in dict.fromkeys(read):
        around = _resolved(source).parents if replaces_folders else ()
        for path in (source, *around):
            if output := by_identity.get(_identity(path)):
                raise UsageError(
                    f"writing {output.path} would replace {source}, which this run reads; choose another output"
                )


def _foreign_stores(path: Path) -> list[Path]:
    """The Zarr stores that this folder is a part of, unless fuzzyseg put it there."""
    stores = list(filter(is_zarr, path.parents)) if path.is_dir() else []
    return [] if not stores or _is_ours(path) else stores


def _identity(path: Path) -> tuple[int, int] | None:
    """What is the same for every name and link of one file."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _is_ours(path: Path) -> bool:
    """A table has no room for a signature, but its columns tell it from a user's own."""
    if formats.suffix_of(path) != ".csv" or not path.is_file():
        return formats.may_replace(path)
    with path.open("rb") as file:
        columns = file.readline(_LONGEST_HEADER).rstrip().split(b",")
    return not path.stat().st_size or (columns[0] == b"input" and bool({b"object", b"variant"} & {*columns}))
