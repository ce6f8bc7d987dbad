"""A PNG without its text and colour profile. The decoders call a file damaged if those are long."""

from __future__ import annotations

import io
from collections.abc import Iterator

from fuzzyseg.formats.raster import Source, open_binary

MAGIC = b"\x89PNG\r\n\x1a\n"
_NOTES = (b"tEXt", b"zTXt", b"iTXt", b"iCCP")


def _chunks(source: Source, with_pixels: bool) -> Iterator[bytes]:
    """Each with its length, name and checksum."""
    with open_binary(source) as file:
        size = file.seek(0, io.SEEK_END)
        file.seek(len(MAGIC))
        while start := file.read(8):
            if start[4:] == b"IDAT" and not with_pixels:
                yield start
                return
            yield start + file.read(min(int.from_bytes(start[:4]) + 4, size))
            if start[4:] == b"IEND":
                return


def without_notes(source: Source, with_pixels: bool = True) -> bytes:
    return b"".join([MAGIC, *(chunk for chunk in _chunks(source, with_pixels) if chunk[4:8] not in _NOTES)])


def text(source: Source, key: bytes) -> str | None:
    start = b"tEXt" + key + b"\0"
    found = (chunk[4 + len(start) : -4] for chunk in _chunks(source, False) if chunk.startswith(start, 4))
    return next(found, b"").decode("latin-1") or None
