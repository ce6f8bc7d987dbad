"""Which existing files are fuzzyseg's own, and so may be replaced."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path
from typing import Any

from fuzzyseg.formats import kinds
from fuzzyseg.formats.faults import silence_warnings
from fuzzyseg.formats.raster import Source, open_binary
from fuzzyseg.formats.staging import is_device_or_pipe

_WITHOUT_ROOM = (".npy", ".bmp")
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


def signed_content(source: Source) -> str | None:
    """What fuzzyseg wrote there ("labels", "image", ...), or None if it did not."""
    match = _signature(source)
    return match and match[1]


def provenance_of(source: Source | str) -> dict[str, Any] | None:
    """The version and options that an image output was written with."""
    match = _signature(Path(source) if isinstance(source, str) else source)
    return json.loads(match[2]) if match and match[2] else None


def _signature(source: Source) -> re.Match[str] | None:
    silence_warnings()
    try:
        if isinstance(source, Path) and is_device_or_pipe(source):  # looking would use up its bytes
            return None
        kind = kinds.kind_of(source) if isinstance(source, bytes) else kinds.kind_of_file(source)
        kind = "zarr" if isinstance(source, Path) and source.is_dir() else kind
        text = kinds.module_for(kind).read_signature(source) if kind else _document_signature(source)
    except Exception:  # what cannot be read, or has no place for a signature, is not known to be ours
        return None
    return _SIGNATURE.fullmatch(text or "")


def _document_signature(source: Source) -> str | None:
    with open_binary(source) as file:
        start = file.read(_DOCUMENT_END)
        file.seek(max(len(start), file.seek(0, os.SEEK_END) - _DOCUMENT_END))
        maker = _MAKER.search(start + file.read())
    return maker and f"fuzzyseg {maker[1].decode()}"
