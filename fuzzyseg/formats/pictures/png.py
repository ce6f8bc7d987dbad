"""What imageio would lose of a PNG: it cuts 16-bit colour to 8 bits, and drops a transparent colour."""

from __future__ import annotations

import struct
from dataclasses import dataclass, replace
from typing import BinaryIO

import numpy as np
from PIL.PngImagePlugin import PngInfo, putchunk

from fuzzyseg.errors import InputError
from fuzzyseg.formats import pictures
from fuzzyseg.formats.faults import silence_logger
from fuzzyseg.formats.output import Output
from fuzzyseg.formats.pictures import png_chunks
from fuzzyseg.formats.raster import Coding, Raster, Region, Source, open_binary
from fuzzyseg.formats.raw import bytes_of

_LONGEST_SIDE = 1_000_000  # libpng's limit
_BANDS = {0: 1, 4: 2, 2: 3, 6: 4}  # by colour type, palettes apart
_COLOUR_TYPES = {bands: colour_type for colour_type, bands in _BANDS.items()}
_CHUNK_BYTES = 1 << 20


def open_raster(source: Source) -> Raster:
    raster = pictures.open_raster(source)
    if max(raster.shape) > _LONGEST_SIDE:
        raise InputError(f"a PNG side may be at most {_LONGEST_SIDE:,} pixels long; convert it to TIFF")
    with open_binary(source) as file:
        bits, colour_type = file.read(26)[24:]
    bands = _BANDS.get(colour_type, 0)
    has_key = bands in (1, 3) and raster.coding.has_alpha
    if "T" in raster.axes or not (has_key or (bits == 16 and bands > 1)):
        return raster
    channels = bands + has_key  # a transparent colour is decoded as alpha
    return replace(
        raster,
        samples=_Pixels(source),
        shape=(*raster.shape[:2], channels),
        dtype=np.dtype(np.uint16 if bits == 16 else np.uint8),
        axes=raster.axes[:2] + "C",
        coding=Coding("rgb" if channels > 2 else None, alpha=None if channels == 3 else channels - 1),
    )


@dataclass(frozen=True)
class _Pixels:
    source: Source

    def __getitem__(self, region: Region) -> np.ndarray:
        import imagecodecs

        silence_logger("imagecodecs")
        try:
            return imagecodecs.png_decode(png_chunks.without_notes(self.source))[region]
        except (imagecodecs.PngError, UnicodeDecodeError):
            raise ValueError("the PNG's pixels cannot be decoded") from None


def read_signature(source: Source) -> str | None:
    return png_chunks.text(source, b"Software")


def axes_for(output: Output) -> str:
    return output.picture_axes(("uint8", "uint16"))


def save(file: BinaryIO, array: np.ndarray, output: Output) -> None:
    if array.ndim == 2 or array.dtype == np.uint8:
        text = PngInfo()
        text.add_text("Software", output.signature)
        pictures.save(file, array, output, compress_level=1, pnginfo=text)
        return
    import imagecodecs

    height, width, channels = array.shape
    rows = np.zeros((height, 1 + array[0].nbytes), np.uint8)  # each starts with its filter: none
    rows[:, 1:].view(array.dtype.newbyteorder(">")).reshape(array.shape)[...] = array
    file.write(png_chunks.MAGIC)
    putchunk(
        file, b"IHDR", struct.pack(">IIBBxxx", width, height, 8 * array.itemsize, _COLOUR_TYPES[channels])
    )
    putchunk(file, b"tEXt", b"Software\0" + output.signature.encode())
    if dpi := pictures.dots_per_inch(output):
        putchunk(file, b"pHYs", struct.pack(">IIB", *(round(dots / 0.0254) for dots in dpi), 1))
    packed = imagecodecs.deflate_encode(bytes_of(rows), level=1)
    for start in range(0, len(packed), _CHUNK_BYTES):
        putchunk(file, b"IDAT", bytes(packed[start : start + _CHUNK_BYTES]))
    putchunk(file, b"IEND")
