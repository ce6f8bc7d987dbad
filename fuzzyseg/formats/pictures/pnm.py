"""PGM and PPM with their values as stored. imageio would rescale them, and cut 16-bit colour to 8 bits."""

from __future__ import annotations

import re
from typing import BinaryIO

import numpy as np

from fuzzyseg.formats import pictures
from fuzzyseg.formats.output import Output
from fuzzyseg.formats.raster import Coding, Raster, Source, all_bytes, open_binary, require_size, truncated
from fuzzyseg.formats.raw import RawArray, bytes_of

_HEADER = re.compile(rb"P([2356])" + rb"(?:\s|#[^\n]*\n)+(\d+)" * 3 + rb"\s")
_LONGEST_HEADER = 1 << 16


def open_raster(source: Source) -> Raster:
    with open_binary(source) as file:
        header = _HEADER.match(file.read(_LONGEST_HEADER))
    if header is None:
        return pictures.open_raster(source)
    variant, width, height, white = map(int, header.groups())
    is_rgb = variant in (3, 6)
    shape = (height, width, 3) if is_rgb else (height, width)
    dtype = np.dtype(np.uint8 if white < 256 else ">u2")
    array = RawArray(source, header.end(), shape, dtype)
    if variant >= 5:
        require_size(source, array.end)
    samples = array if variant >= 5 else _Text(array)
    axes, colour = ("YXC", "rgb") if is_rgb else ("YX", None)
    return Raster("pnm", samples, shape, dtype, axes, coding=Coding(colour, white=white))


class _Text:
    def __init__(self, array: RawArray) -> None:
        self.array = array

    def __getitem__(self, region: tuple[slice, ...]) -> np.ndarray:
        text = re.sub(rb"#[^\n]*", b"", all_bytes(self.array.source)[self.array.offset :])
        values = np.fromstring(text, self.array.dtype.newbyteorder("="), sep=" ")
        if values.size < np.prod(self.array.shape):
            raise truncated("the pixels end early")
        return values.reshape(self.array.shape)[region]


def read_signature(source: Source) -> str:
    with open_binary(source) as file:
        return file.read(_LONGEST_HEADER).split(b"\n")[1].decode().removeprefix("# ")


def axes_for(output: Output) -> str:
    return output.picture_axes(("uint8", "uint16"))


def save(file: BinaryIO, array: np.ndarray, output: Output) -> None:
    height, width = array.shape[:2]
    variant, white = 5 if array.ndim == 2 else 6, np.iinfo(array.dtype).max
    file.write(f"P{variant}\n# {output.signature}\n{width} {height}\n{white}\n".encode())
    file.write(bytes_of(array.astype(array.dtype.newbyteorder(">"), copy=False)))
