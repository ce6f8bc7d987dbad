"""Ordinary pictures, through imageio: PNG, JPEG, BMP, GIF, WebP and bitmap PNM.

Headers come from Pillow, since imageio gives a palette without its order and decodes a PNG to describe it.
"""

from __future__ import annotations

import io
import math
import struct
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib import import_module
from itertools import islice
from typing import Any, BinaryIO

import imageio.v3 as iio
import numpy as np
import PIL.Image
import PIL.ImageFile
import PIL.ImageSequence
from PIL.ExifTags import Base

from fuzzyseg.errors import InputError
from fuzzyseg.formats import units
from fuzzyseg.formats.image import Geometry
from fuzzyseg.formats.kinds import HEAD_LENGTH, KIND_OF_SUFFIX, kind_of
from fuzzyseg.formats.output import Output, label_palette
from fuzzyseg.formats.pictures import png_chunks
from fuzzyseg.formats.raster import Coding, Raster, Region, Source, open_binary

_PLUGINS = {"jpeg": "Jpeg", "bmp": "Bmp", "gif": "Gif", "webp": "WebP", "png": "Png", "pnm": "Ppm"}
_SAVE_OPTIONS: dict[str, dict] = {
    "jpeg": {"quality": 95, "subsampling": 0},
    "webp": {"lossless": True, "exact": True},
}
_PER_INCH, _HIGHEST_DPI = 2, {"jpeg": 65535, "png": 5e7, "bmp": 5e7}
_LONGEST_SIDES = {"jpeg": 65500, "webp": 16383}
_TOO_LARGE = (PIL.Image.DecompressionBombError, PIL.Image.DecompressionBombWarning)


def open_raster(source: Source) -> Raster:
    with open_binary(source) as file:
        head = file.read(HEAD_LENGTH)
    kind = str(kind_of(head))
    with open_binary(
        png_chunks.without_notes(source, with_pixels=False) if kind == "png" else source
    ) as file:
        try:
            picture = open_picture(file, kind)
        except InputError:
            if kind != "jpeg":
                raise
            return _oversize_jpeg(source, file)
        # The further pictures in a phone's JPEG are previews and depth maps.
        frames = 1 if kind == "jpeg" else getattr(picture, "n_frames", 1)
        is_indexed = picture.mode == "P" and frames == 1
        mode = "P" if is_indexed else _mode(picture, frames)
        channels = PIL.Image.getmodebands(mode)
        raster = Raster(
            kind,
            _Frames(source, kind, mode, frames),
            (frames,) * (frames > 1) + (picture.height, picture.width) + (channels,) * (channels > 1),
            np.dtype(np.uint16 if mode == "I;16" else np.uint8),
            "T" * (frames > 1) + "YX" + "C" * (channels > 1),
            coding=Coding(
                colour="cmyk" if mode == "CMYK" else "rgb" if is_indexed or channels >= 3 else None,
                palette=_palette(picture) if is_indexed else None,
                alpha=channels - 1 if mode.endswith("A") else None,
                lossy=kind == "jpeg" or (kind == "webp" and b"VP8 " in head),
            ),
        )
        return _as_displayed(raster, picture)


def _oversize_jpeg(source: Source, file: BinaryIO) -> Raster:
    """GDAL decodes it. Pillow has read its resolution and orientation by the time it refuses its size."""
    from PIL.JpegImagePlugin import JpegImageFile

    from fuzzyseg.formats import geo

    file.seek(0)
    with suppress(*_TOO_LARGE):
        JpegImageFile.__init__(header := JpegImageFile.__new__(JpegImageFile), file)
    return _as_displayed(replace(geo.open_raster(source).recoded(lossy=True), kind="jpeg"), header)


def _as_displayed(raster: Raster, picture: PIL.Image.Image) -> Raster:
    """With the picture's resolution and orientation."""
    dpi = picture.info.get("dpi")
    # Without a JFIF unit, Pillow gives the arbitrary figure that a camera puts in EXIF.
    if dpi and (raster.kind != "jpeg" or picture.info.get("jfif_unit")):
        # PNG and BMP store whole pixels per metre, in which 300 dpi is 299.9994.
        x, y = (round(value) if abs(value - round(value)) < 0.02 else value for value in dpi)
        resolution = x, y, _PER_INCH
        if min(x, y) > 0:
            geometry = Geometry(resolution=resolution)
            raster = replace(raster, spacing=units.print_spacing(resolution), unit="mm", geometry=geometry)
    return raster.upright(_orientation(picture) or 1)


def _orientation(picture: PIL.Image.Image) -> int | None:
    tags = PIL.Image.Exif()
    try:
        tags.load(picture.info.get("exif", b""))
    except (SyntaxError, struct.error):  # viewers show a picture with unreadable EXIF as it is stored
        return None
    return tags.get(Base.Orientation, 1)


def open_picture(file: BinaryIO, kind: str) -> PIL.ImageFile.ImageFile:
    """Without the limit on size in `PIL.Image.open`, a global setting. The caller's `admit` judges size."""
    import_module(f"PIL.{_PLUGINS[kind]}ImagePlugin")
    file.seek(0)
    try:
        return PIL.Image.OPEN[_PLUGINS[kind].upper()][0](file, "")
    except (SyntaxError, IndexError, TypeError, struct.error):
        raise ValueError(f"the {kind.upper()} header cannot be read") from None
    except _TOO_LARGE:
        raise InputError(
            f"it has more pixels than Pillow reads as {kind.upper()}; convert it to TIFF"
        ) from None


def _mode(picture: PIL.Image.Image, frames: int) -> str:
    if picture.mode.startswith("I"):
        return "I;16"
    if frames > 1 or "transparency" in picture.info:  # any later frame may bring colour or transparency
        return "RGBA"
    return picture.mode if picture.mode in ("L", "LA", "RGB", "RGBA", "CMYK") else "L"


def _palette(picture: PIL.Image.Image) -> np.ndarray:
    assert picture.palette is not None
    layout, data = picture.palette.getdata()
    swatch = PIL.Image.new("P", (1, 1))
    swatch.putpalette(data, layout)
    colours = np.array(swatch.getpalette(), np.uint8).reshape(-1, 3)
    if "transparency" not in picture.info:
        return colours
    colours = np.pad(colours, ((0, 256 - len(colours)), (0, 1)))
    swatch = PIL.Image.frombytes("P", (256, 1), bytes(range(256)))
    swatch.info["transparency"] = picture.info["transparency"]
    colours[:, 3] = np.asarray(swatch.convert("RGBA"))[0, :, 3]
    return colours


@dataclass(frozen=True)
class _Frames:
    source: Source
    kind: str
    mode: str
    count: int

    def __getitem__(self, region: Region) -> np.ndarray:
        with open_binary(
            png_chunks.without_notes(self.source) if self.kind == "png" else self.source
        ) as file:
            open_picture(file, self.kind).verify()  # decoding alone would not check a PNG's checksums
            picture = open_picture(file, self.kind)
            is_oversize = picture.width * picture.height > (PIL.Image.MAX_IMAGE_PIXELS or math.inf)
            if self.count > 1 or is_oversize or _orientation(picture) is None:  # imageio fails on these
                frames = islice(PIL.ImageSequence.Iterator(picture), self.count)
                decoded = [np.asarray(frame.convert(self.mode)) for frame in frames]
                return (np.stack(decoded) if self.count > 1 else decoded[0])[region]
            mode = None if picture.mode == self.mode != "P" else self.mode  # converting copies
            file.seek(0)
            reader: Any
            with iio.imopen(
                file, "r", plugin="pillow"
            ) as reader:  # `read` changes how Pillow loads every GIF
                return next(reader.iter(mode=mode))[region]


def read_signature(source: Source) -> str | None:
    with open_binary(source) as file:
        return open_picture(file, str(kind_of(file.read(HEAD_LENGTH)))).getexif().get(Base.Software)


def axes_for(output: Output) -> str:
    longest = _LONGEST_SIDES.get(KIND_OF_SUFFIX[output.suffix])
    if longest and max(output.shape) > longest:
        raise InputError(f"{output.suffix} cannot hold a side of over {longest} pixels; write .png or .tif")
    return output.picture_axes(("uint8",))


def dots_per_inch(output: Output) -> tuple[float, float] | None:
    dpi = units.dots_per_inch(output.like.geometry.resolution)
    return dpi if dpi and max(dpi) < _HIGHEST_DPI.get(KIND_OF_SUFFIX[output.suffix], 0) else None


def save(file: BinaryIO, array: np.ndarray, output: Output, **options: Any) -> None:
    kind, array = KIND_OF_SUFFIX[output.suffix], np.ascontiguousarray(array)
    options |= _SAVE_OPTIONS.get(kind, {}) | {"format": _PLUGINS[kind].upper()}
    if kind in ("jpeg", "webp"):
        options["exif"] = tags = PIL.Image.Exif()
        tags[Base.Software] = output.signature
    if dpi := dots_per_inch(output):
        options["dpi"] = dpi
    # Given a real file, Pillow writes to its descriptor and overlooks a short write on a full disk.
    encoded = io.BytesIO()
    if output.content == "labels" and array.dtype == np.uint8:  # imageio cannot write a palette
        picture = PIL.Image.fromarray(array)
        picture.putpalette(label_palette())
        picture.save(encoded, **options)
    else:  # given an extension in place of the format, imageio would import every plugin of Pillow
        iio.imwrite(encoded, array, plugin="pillow", **options)
    file.write(encoded.getbuffer())
