"""Which existing files are fuzzyseg's own, and so may be replaced."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path
from typing import Any

from fuzzyseg.formats import kinds
from fuzzyseg.formats.faults import silence_warnings
from fuzzyseg.formats.staging import is_device_or_pipe

_WITHOUT_ROOM = (".npy", ".bmp", ".csv", ".md", ".tex", ".txt")
_SIGNATURE = re.compile(r"fuzzyseg (\w+)(?: (\{.*\}))?")
# Where HTML, JSON, SVG and PDF name the program that made them, and how a saved model names itself.
_MAKER = re.compile(
    rb'(?:"generator"(?: content=|: ?)"|<dc:title>|/Creator \(|"format": ?")fuzzyseg[ -](\w+)'
)
_DOCUMENT_END = 1 << 16


def may_replace(path: Path) -> bool:
    """Whether nothing of the user's is lost by writing to this path."""
    try:
        if not os.path.lexists(path) or is_device_or_pipe(path):
            return True
        if path.is_dir():
            return not any(path.iterdir()) or signed_content(path) is not None
        is_unsignable = kinds.suffix_of(path) in _WITHOUT_ROOM
        return is_unsignable or path.stat().st_size == 0 or signed_content(path) is not None
    except OSError:
        return False


def signed_content(path: Path) -> str | None:
    """What fuzzyseg wrote there ("labels", "image", ...), or None if it did not."""
    match = _signature(path)
    return match and match[1]


def provenance_of(path: Path) -> dict[str, Any] | None:
    """The version and options that an image output was written with."""
    match = _signature(path)
    return json.loads(match[2]) if match and match[2] else None


def _signature(path: Path) -> re.Match[str] | None:
    silence_warnings()
    try:
        kind = "zarr" if path.is_dir() else kinds.kind_of_file(path)
        text = kinds.module_for(kind).read_signature(path) if kind else _document_signature(path)
    except Exception:  # what cannot be read, or has no place for a signature, is not known to be ours
        return None
    return _SIGNATURE.fullmatch(text or "")


def _document_signature(path: Path) -> str | None:
    with path.open("rb") as file:
        start = file.read(_DOCUMENT_END)
        file.seek(max(len(start), path.stat().st_size - _DOCUMENT_END))
        maker = _MAKER.search(start + file.read())
    return maker and f"fuzzyseg {maker[1].decode()}"
