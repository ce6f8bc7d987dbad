"""The 8-bit formats that Pillow decodes: JPEG, BMP, GIF, WebP, palette and animated PNG, and bitmap PNM."""

from __future__ import annotations

import io
import struct
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

import numpy as np
import PIL.Image
import PIL.ImageFile
from PIL.ExifTags import Base

from fuzzyseg.errors import InputError
from fuzzyseg.formats import units
from fuzzyseg.formats.image import Geometry
from fuzzyseg.formats.kinds import HEAD_LENGTH, KIND_OF_SUFFIX, kind_of, kind_of_file
from fuzzyseg.formats.output import Output, label_palette
from fuzzyseg.formats.raster import Coding, Raster, Region, Source, open_binary

# Size is judged against the memory there is, by the caller's `admit`.
PIL.Image.MAX_IMAGE_PIXELS = None

_PILLOW_NAMES = {"jpeg": "JPEG", "bmp": "BMP", "gif": "GIF", "webp": "WEBP", "png": "PNG", "pnm": "PPM"}
_SAVE_OPTIONS: dict[str, dict] = {
    "jpeg": {"quality": 95, "subsampling": 0},
    "webp": {"lossless": True, "exact": True},
}
_PER_INCH, _HIGHEST_DPI = 2, {"jpeg": 65535, "png": 5e7, "bmp": 5e7}
_LONGEST_SIDES = {"jpeg": 65500, "webp": 16383}


def open_raster(source: Source) -> Raster:
    with open_binary(source) as file:
        head = file.read(HEAD_LENGTH)
        kind = str(kind_of(head))
        picture = open_picture(file, kind)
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
        return as_displayed(raster, picture)


def as_displayed(raster: Raster, picture: PIL.Image.Image) -> Raster:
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
    return raster.upright(_orientation(picture.info.get("exif", b"")))


def _orientation(exif: bytes) -> int:
    tags = PIL.Image.Exif()
    try:
        tags.load(exif)
    except (SyntaxError, struct.error):  # viewers show a picture with unreadable EXIF as it is stored
        return 1
    return tags.get(Base.Orientation, 1)


def open_picture(file: BinaryIO, kind: str) -> PIL.ImageFile.ImageFile:
    try:
        return PIL.Image.open(file, formats=[_PILLOW_NAMES[kind]])
    except PIL.UnidentifiedImageError:
        raise ValueError(f"the {kind.upper()} header cannot be read") from None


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
        frames = []
        with open_binary(self.source) as file:
            open_picture(file, self.kind).verify()  # decoding alone would not check a PNG's checksums
            picture = open_picture(file, self.kind)
            for index in range(self.count):
                picture.seek(index)
                frames.append(
                    np.asarray(picture if picture.mode == self.mode else picture.convert(self.mode))
                )
        return (np.stack(frames) if self.count > 1 else frames[0])[region]


def read_signature(path: Path) -> str | None:
    with path.open("rb") as file:
        picture = open_picture(file, str(kind_of_file(path)))
        return (
            picture.info.get("Software") if picture.format == "PNG" else picture.getexif().get(Base.Software)
        )


def axes_for(output: Output) -> str:
    longest = _LONGEST_SIDES.get(KIND_OF_SUFFIX[output.suffix])
    if longest and max(output.shape) > longest:
        raise InputError(f"{output.suffix} cannot hold a side of over {longest} pixels; write .png or .tif")
    return output.picture_axes(("uint8",))


def save(file: BinaryIO, array: np.ndarray, output: Output, **options: object) -> None:
    kind = KIND_OF_SUFFIX[output.suffix]
    picture = PIL.Image.fromarray(np.ascontiguousarray(array))
    if output.content == "labels" and array.dtype == np.uint8:
        picture.putpalette(label_palette())
    if kind in ("jpeg", "webp"):
        options["exif"] = tags = PIL.Image.Exif()
        tags[Base.Software] = output.signature
    dpi = units.dots_per_inch(output.like.geometry.resolution)
    if dpi and max(dpi) < _HIGHEST_DPI.get(kind, 0):
        options["dpi"] = dpi
    # Given a real file, Pillow writes to its descriptor and overlooks a short write on a full disk.
    encoded = io.BytesIO()
    picture.save(encoded, _PILLOW_NAMES[kind], **_SAVE_OPTIONS.get(kind, {}), **options)
    file.write(encoded.getbuffer())
