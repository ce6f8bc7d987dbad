"""From the samples of DICOM planes to brightness: decoding, palettes, rescaling and padding."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pydicom
from pydicom.pixels import apply_color_lut, get_decoder, pixel_array

from fuzzyseg.errors import InputError
from fuzzyseg.formats.dicom import codecs
from fuzzyseg.formats.dicom.geometry import placement_of
from fuzzyseg.formats.dicom.planes import Plane
from fuzzyseg.formats.dicom.series import read_dataset
from fuzzyseg.formats.raster import Coding, Raster, Region, Source

codecs.register()


def image_raster(volumes: list[list[Plane]]) -> Raster:
    planes = [plane for volume in volumes for plane in volume]
    first = planes[0].header
    spacing, geometry = placement_of(volumes[0])
    is_palette = first.PhotometricInterpretation == "PALETTE COLOR"
    channels = 3 if is_palette else first.get("SamplesPerPixel", 1)
    is_rescaled = any(_rescale(plane) != (1, 0) for plane in planes) or "PixelPaddingRangeLimit" in first
    is_rescaled = channels == 1 and (is_rescaled or "ModalityLUTSequence" in first)
    dtype = np.dtype(np.float32) if is_rescaled else _stored_type(first)
    lengths = {"T": len(volumes), "Z": len(volumes[0]), "Y": first.Rows, "X": first.Columns, "C": channels}
    axes = "".join(axis for axis, length in lengths.items() if axis in "YX" or length > 1)
    shape = tuple(lengths[axis] for axis in axes)
    padding = None if is_rescaled or channels > 1 else _padding(first)
    return Raster(
        "dicom",
        _Pixels(planes, shape, dtype, is_rescaled),
        shape,
        dtype,
        axes,
        coding=Coding(
            colour="rgb" if channels == 3 else None,
            white=1 if first.BitsAllocated == 1 else None,
            nodata=None if padding is None else int(_brightness(first, np.array(padding[0]))),
        ),
        spacing=spacing,
        unit="mm",
        geometry=geometry,
    )


def _stored_type(header: pydicom.Dataset) -> np.dtype:
    if header.PhotometricInterpretation == "PALETTE COLOR":
        return np.dtype(f"u{header.RedPaletteColorLookupTableDescriptor[2] // 8}")
    kind = {0: "u", 1: "i"}.get(header.get("PixelRepresentation"), "f")
    return np.dtype(f"{kind}{math.ceil(header.BitsAllocated / 8)}")


def _rescale(plane: Plane) -> tuple[float, float]:
    return float(plane.get("RescaleSlope") or 1), float(plane.get("RescaleIntercept") or 0)


def _padding(header: pydicom.Dataset) -> list[int] | None:
    """The lowest and highest stored value that marks a pixel as outside the image."""
    value = header.get("PixelPaddingValue")
    if not isinstance(value, int):
        return None
    limits = np.array([value, header.get("PixelPaddingRangeLimit", value)])
    return sorted((limits.astype(np.int16) if header.get("PixelRepresentation") else limits).tolist())


def _brightness(header: pydicom.Dataset, values: np.ndarray) -> np.ndarray:
    if header.PhotometricInterpretation != "MONOCHROME1":
        return values
    is_unsigned = header.get("PixelRepresentation") == 0
    return (2**header.BitsStored - 1 if is_unsigned else -1) - values


@dataclass(frozen=True)
class _Pixels:
    planes: list[Plane]
    shape: tuple[int, ...]
    dtype: np.dtype
    is_rescaled: bool

    def __getitem__(self, region: Region) -> np.ndarray:
        header, planes = self.planes[0].header, self.planes
        pixels = np.empty(self.shape, self.dtype).reshape(len(planes), header.Rows, header.Columns, -1)
        source, stored = None, pixels
        for i in sorted(range(len(planes)), key=lambda i: id(planes[i].source)):  # each file is decoded once
            if planes[i].source is not source:
                source, stored = planes[i].source, decoded(planes[i].source).reshape(-1, *pixels.shape[1:])
            values = stored[planes[i].index]
            pixels[i] = (
                _rescaled(planes[i], values) if self.is_rescaled else _brightness(planes[i].header, values)
            )
        return pixels.reshape(self.shape)[region]


def _rescaled(plane: Plane, values: np.ndarray) -> np.ndarray:
    if "ModalityLUTSequence" in plane.header:
        real = pydicom.pixels.apply_modality_lut(_brightness(plane.header, values), plane.header)
    else:
        slope, intercept = _rescale(plane)
        real = _brightness(plane.header, values) * slope + intercept
    padding = _padding(plane.header)
    return (
        real if padding is None else np.where((values >= padding[0]) & (values <= padding[1]), np.nan, real)
    )


def decoded(source: Source) -> np.ndarray:
    dataset = read_dataset(source, stop_before_pixels=False)
    syntax = dataset.file_meta.TransferSyntaxUID
    try:
        is_supported = get_decoder(syntax).is_available
    except NotImplementedError:
        is_supported = False
    if not is_supported:
        raise InputError(f"DICOM compressed as {syntax.name} is not supported; export it uncompressed")
    try:
        pixels = pixel_array(dataset)
    except (AttributeError, ValueError, RuntimeError):
        where = f" of {source.name}" if isinstance(source, Path) else ""
        raise ValueError(f"the pixel data{where} is incomplete or cannot be decoded") from None
    return (
        apply_color_lut(pixels, dataset) if dataset.PhotometricInterpretation == "PALETTE COLOR" else pixels
    )
