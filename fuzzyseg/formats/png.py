"""PNG at its real bit depth. Pillow would cut 16-bit colour to 8 bits, so imagecodecs decodes the samples."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import imagecodecs
import numpy as np
from PIL.PngImagePlugin import PngInfo, putchunk

from fuzzyseg.errors import InputError
from fuzzyseg.formats import pillow
from fuzzyseg.formats.faults import silence_logger
from fuzzyseg.formats.output import Output
from fuzzyseg.formats.raster import Coding, Raster, Region, Source, all_bytes, open_binary

_LONGEST_SIDE = 1_000_000  # libpng's limit


def open_raster(source: Source) -> Raster:
    with open_binary(source) as file:
        picture = pillow.open_picture(file, "png")
    if max(picture.size) > _LONGEST_SIDE:
        raise InputError(f"a PNG side may be at most {_LONGEST_SIDE:,} pixels long; convert it to TIFF")
    if picture.mode == "P" or getattr(picture, "is_animated", False):
        return pillow.open_raster(source)
    bands, _, bits = str(picture.tile[0].args).partition(";")
    channels = len(bands) + ("transparency" in picture.info)  # a transparent colour is decoded as alpha
    raster = Raster(
        "png",
        _Pixels(source),
        (picture.height, picture.width) + (channels,) * (channels > 1),
        np.dtype(np.uint16 if bits.startswith("16") else np.uint8),
        "YX" + "C" * (channels > 1),
        coding=Coding(
            colour="rgb" if bands.startswith("RGB") else None,
            alpha=channels - 1 if channels in (2, 4) else None,
        ),
    )
    return pillow.as_displayed(raster, picture)


@dataclass(frozen=True)
class _Pixels:
    source: Source

    def __getitem__(self, region: Region) -> np.ndarray:
        silence_logger("imagecodecs")
        try:
            return imagecodecs.png_decode(all_bytes(self.source))[region]
        except (imagecodecs.PngError, UnicodeDecodeError):
            raise ValueError("the PNG's pixels cannot be decoded") from None


def read_signature(path: Path) -> str | None:
    return pillow.read_signature(path)


def axes_for(output: Output) -> str:
    return output.picture_axes(("uint8", "uint16"))


def save(file: BinaryIO, array: np.ndarray, output: Output) -> None:
    if array.ndim == 3 and array.dtype == np.uint16:
        encoded = imagecodecs.png_encode(np.ascontiguousarray(array), level=1)
        file.write(encoded[:33])
        putchunk(file, b"tEXt", b"Software\0" + output.signature.encode())
        file.write(encoded[33:])
        return
    text = PngInfo()
    text.add_text("Software", output.signature)
    pillow.save(file, array, output, compress_level=1, pnginfo=text)
