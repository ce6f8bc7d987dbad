"""A PNG without its text and colour profile. The decoders call a file damaged if those are long."""

from __future__ import annotations

import io
from collections.abc import Iterator
from typing import BinaryIO

from fuzzyseg.formats.raster import Source, open_binary

MAGIC = b"\x89PNG\r\n\x1a\n"
_NOTES = (b"tEXt", b"zTXt", b"iTXt", b"iCCP")


def chunks(file: BinaryIO) -> Iterator[tuple[bytes, bytes]]:
    """Each chunk's name, and all its bytes."""
    end = file.seek(0, io.SEEK_END)
    file.seek(len(MAGIC))
    while start := file.read(8):
        yield start[4:], start + file.read(min(int.from_bytes(start[:4]) + 4, end))


def header(source: Source) -> bytes:
    return _up_to(b"IDAT", source)


def whole(source: Source) -> bytes:
    return _up_to(b"IEND", source)


def _up_to(last: bytes, source: Source) -> bytes:
    kept = [MAGIC]
    with open_binary(source) as file:
        for name, chunk in chunks(file):
            if name not in _NOTES:
                kept.append(chunk)
            if name == last:
                break
    return b"".join(kept)
