"""PNG at its real bit depth. The container is handled here, so that only the codec has to be loaded."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

import imagecodecs
import numpy as np

from fuzzyseg.errors import InputError
from fuzzyseg.formats.faults import silence_logger
from fuzzyseg.formats.image import Geometry
from fuzzyseg.formats.kinds import module_for
from fuzzyseg.formats.output import Output, label_palette
from fuzzyseg.formats.raster import Raster, Region, Source, all_bytes, open_binary, truncated
from fuzzyseg.formats.raw import bytes_of

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_HEADER = struct.Struct(">IIBBBBB")
_GREY, _RGB, _PALETTE, _GREY_ALPHA, _RGBA = 0, 2, 3, 4, 6
_CHANNELS = {_GREY: 1, _RGB: 3, _PALETTE: 1, _GREY_ALPHA: 2, _RGBA: 4}
_NO_FILTER, _UP_FILTER = 0, 2
_PER_CENTIMETRE = 3
_LONGEST_CHUNK = 1 << 30
_LONGEST_SIDE = 1_000_000  # libpng's limit


def open_raster(source: Source) -> Raster:
    with open_binary(source) as file:
        chunks = _leading_chunks(file)
    if b"acTL" in chunks:
        return module_for("gif").open_raster(source)
    width, height, bits, colour_type, *_ = _HEADER.unpack(chunks[b"IHDR"])
    if max(width, height) > _LONGEST_SIDE:
        raise InputError(f"a PNG side may be at most {_LONGEST_SIDE:,} pixels long; convert it to TIFF")
    is_keyed = b"tRNS" in chunks and colour_type in (_GREY, _RGB)  # decoded as an alpha channel
    channels = _CHANNELS[colour_type] + is_keyed
    x_per_metre, y_per_metre, is_metric = struct.unpack(">IIB", chunks.get(b"pHYs", bytes(9)))
    raster = Raster(
        "png",
        _Pixels(source, chunks[b"IHDR"], chunks[b"tRNS"] if is_keyed else None),
        (height, width, channels) if channels > 1 else (height, width),
        np.dtype(np.uint16 if bits == 16 else np.uint8),
        "YXC" if channels > 1 else "YX",
        colour="rgb" if colour_type in (_RGB, _PALETTE, _RGBA) else None,
        palette=_palette(chunks) if colour_type == _PALETTE else None,
        alpha=channels - 1 if channels in (2, 4) else None,
        geometry=Geometry(
            resolution=(x_per_metre / 100, y_per_metre / 100, _PER_CENTIMETRE) if is_metric else None
        ),
    )
    return raster.upright(module_for("jpeg").orientation(chunks[b"eXIf"])) if b"eXIf" in chunks else raster


def _walk(file: BinaryIO) -> Iterator[tuple[bytes, int, int]]:
    """The name, position and length of each chunk's data, with the file at that position."""
    position = len(_SIGNATURE)
    while True:
        file.seek(position)
        start = file.read(8)
        if len(start) < 8:
            raise truncated("the PNG has no end marker")
        length, name = struct.unpack(">I4s", start)
        if name == b"IEND":
            return
        yield name, position + 8, length
        position += length + 12


def _leading_chunks(file: BinaryIO) -> dict[bytes, bytes]:
    """The chunks before the pixels that say what they mean."""
    chunks = {}
    for name, _, length in _walk(file):
        if name == b"IDAT":
            break
        if name in (b"IHDR", b"PLTE", b"tRNS", b"pHYs", b"eXIf", b"acTL"):
            chunks[name], checksum = file.read(length), file.read(4)
            if len(checksum) < 4:
                raise truncated("the PNG ends in its header")
            if _chunk(name, chunks[name])[-4:] != checksum:
                raise ValueError(f"wrong checksum in the {name.decode()} chunk")
    return chunks


def _palette(chunks: dict[bytes, bytes]) -> np.ndarray:
    colours = np.frombuffer(chunks[b"PLTE"], np.uint8).reshape(-1, 3)
    if b"tRNS" not in chunks:
        return colours
    alpha = np.frombuffer(chunks[b"tRNS"].ljust(len(colours), b"\xff"), np.uint8, len(colours))
    return np.column_stack([colours, alpha])


@dataclass(frozen=True)
class _Pixels:
    source: Source
    header: bytes
    transparent_colour: bytes | None

    def __getitem__(self, region: Region) -> np.ndarray:
        # libpng is shown only the pixels, so it neither applies the palette nor complains about metadata.
        width, height, bits, colour_type, _, _, interlaced = _HEADER.unpack(self.header)
        is_indexed = colour_type == _PALETTE
        header = _HEADER.pack(width, height, bits, _GREY if is_indexed else colour_type, 0, 0, interlaced)
        parts: list[bytes | memoryview] = [_SIGNATURE, _chunk(b"IHDR", header)]
        if self.transparent_colour is not None:
            parts.append(_chunk(b"tRNS", self.transparent_colour))
        data = all_bytes(self.source)
        for name, position, length in _walk(open_binary(data)):
            if name == b"IDAT":
                parts.append(memoryview(data)[position - 8 : position + length + 4])
        bare = b"".join([*parts, _chunk(b"IEND", b"")])
        del data, parts
        silence_logger("imagecodecs")
        try:
            pixels = imagecodecs.png_decode(bare)
        except (imagecodecs.PngError, UnicodeDecodeError):
            raise ValueError("the PNG's pixels cannot be decoded") from None
        if is_indexed and bits < 8:
            pixels //= 255 // (2**bits - 1)
        return pixels[region]


def axes_for(output: Output) -> str:
    return output.picture_axes(("uint8", "uint16"))


def save(file: BinaryIO, array: np.ndarray, output: Output) -> None:
    height, width = array.shape[:2]
    is_indexed = output.content == "labels" and array.dtype == np.uint8
    colour_type = _PALETTE if is_indexed else (_GREY, _GREY_ALPHA, _RGB, _RGBA)[output.size("C") - 1]
    file.write(_SIGNATURE)
    file.write(_chunk(b"IHDR", _HEADER.pack(width, height, 8 * array.itemsize, colour_type, 0, 0, 0)))
    if is_indexed:
        file.write(_chunk(b"PLTE", label_palette()))
    x, y, unit = output.like.geometry.resolution or (0, 0, 1)
    per_metre = [round(value * {2: 100 / 2.54, _PER_CENTIMETRE: 100}.get(unit, 0)) for value in (x, y)]
    if all(0 < value < 2**31 for value in per_metre):
        file.write(_chunk(b"pHYs", struct.pack(">IIB", *per_metre, 1)))
    compressed = _compressed(array, output.is_label_map)
    for start in range(0, len(compressed), _LONGEST_CHUNK):
        file.write(_chunk(b"IDAT", compressed[start : start + _LONGEST_CHUNK]))
    file.write(_chunk(b"IEND", b""))


def _compressed(array: np.ndarray, is_label_map: bool) -> bytes | bytearray:
    """The fastest encoder for each: zlib-ng on long runs, libdeflate on noise."""
    array = np.ascontiguousarray(array, array.dtype.newbyteorder(">"))
    samples = array.reshape(len(array), -1).view(np.uint8)
    rows = np.empty((len(samples), 1 + samples.shape[1]), np.uint8)
    if is_label_map:
        rows[:, 0], rows[:, 1:] = _NO_FILTER, samples
        return imagecodecs.zlibng_encode(bytes_of(rows), level=2)
    rows[:, 0], rows[0, 1:] = _UP_FILTER, samples[0]
    np.subtract(samples[1:], samples[:-1], out=rows[1:, 1:])
    return imagecodecs.deflate_encode(bytes_of(rows), level=1)


def _chunk(name: bytes, data: bytes | bytearray) -> bytes:
    checksum = zlib.crc32(data, zlib.crc32(name))
    return b"".join([struct.pack(">I", len(data)), name, data, struct.pack(">I", checksum)])
