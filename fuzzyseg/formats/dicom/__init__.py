"""DICOM: a single image, a multi-frame file, or a folder that holds one series."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.pixels import apply_color_lut, get_decoder, pixel_array
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian

from fuzzyseg.errors import InputError
from fuzzyseg.formats.dicom import codecs as dicom_codecs
from fuzzyseg.formats.dicom.geometry import Frame, arrange
from fuzzyseg.formats.faults import reading, silence_warnings
from fuzzyseg.formats.kinds import dicom_files, stem
from fuzzyseg.formats.raster import Coding, Raster, Region, Source, open_binary, truncated

_PREAMBLE_LENGTH = 128
_LAYOUT = ("Rows", "Columns", "SamplesPerPixel", "BitsAllocated", "PixelRepresentation")
_SLICE_TAGS = ("ImagePositionPatient", "SliceLocation", "SliceThickness")

dicom_codecs.register()


def are_slices(files: list[Path]) -> bool:
    """Whether most of these files are single slices that share their series with another."""
    silence_warnings()
    series: Counter[str] = Counter()
    for path in files:
        try:
            header = _read(path, specific_tags=["SeriesInstanceUID", "NumberOfFrames", *_SLICE_TAGS])
            if any(tag in header for tag in _SLICE_TAGS) and int(header.get("NumberOfFrames") or 1) == 1:
                series[header.get("SeriesInstanceUID", "")] += 1
        except Exception:  # a damaged file is reported when it is read
            continue
    return 2 * sum(count for count in series.values() if count > 1) > len(files)


def open_raster(source: Source) -> Raster:
    headers = _series(source) if isinstance(source, Path) and source.is_dir() else {source: _header(source)}
    first = next(iter(headers.values()))
    frames = [
        Frame(file, header, index)
        for file, header in headers.items()
        for index in range(int(header.get("NumberOfFrames") or 1))
    ]
    grid, spacing, geometry = arrange(frames)
    is_palette = first.PhotometricInterpretation == "PALETTE COLOR"
    channels = 3 if is_palette else first.get("SamplesPerPixel", 1)
    is_rescaled = any(_rescale(frame) != (1, 0) for frame in frames) or "PixelPaddingRangeLimit" in first
    is_rescaled = channels == 1 and (is_rescaled or "ModalityLUTSequence" in first)
    dtype = np.dtype(np.float32) if is_rescaled else _stored_type(first)
    lengths = {"T": len(grid), "Z": len(grid[0]), "Y": first.Rows, "X": first.Columns, "C": channels}
    axes = "".join(axis for axis, length in lengths.items() if axis in "YX" or length > 1)
    shape = tuple(lengths[axis] for axis in axes)
    padding = None if is_rescaled or channels > 1 else _padding(first)
    return Raster(
        "dicom",
        _Pixels([frame for volume in grid for frame in volume], shape, dtype, is_rescaled),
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


def _read(source: Source, **options: Any) -> pydicom.Dataset:
    with open_binary(source) as file:
        dataset = pydicom.dcmread(file, force=True, **{"stop_before_pixels": True, **options})
    if "TransferSyntaxUID" not in dataset.file_meta:
        is_implicit = dataset.original_encoding[0]
        dataset.file_meta.TransferSyntaxUID = (
            ImplicitVRLittleEndian if is_implicit else ExplicitVRLittleEndian
        )
    return dataset


def _header(source: Source) -> pydicom.Dataset:
    header = _read(source)
    if not all(tag in header for tag in ("Rows", "Columns", "BitsAllocated", "PhotometricInterpretation")):
        raise InputError("the DICOM file holds no image: it is truncated, or a report, plan or index")
    return header


def _series(folder: Path) -> dict[Source, pydicom.Dataset]:
    headers: dict[Source, pydicom.Dataset] = {}
    for path in dicom_files(folder):
        try:
            with reading():
                headers[path] = _header(path)
        except InputError as error:
            raise InputError(f"{path.name}: {error}") from error
    for path in sorted(folder.iterdir()):
        if path not in headers and _is_stub_of_slice(path):
            raise InputError(f"{path.name}: {truncated('it ends before the DICOM header')}")
    # A copy of a file is the same slice, not a second time point.
    headers = dict({_identity(header) or file: (file, header) for file, header in headers.items()}.values())
    if not headers:
        raise InputError("a folder that is neither a DICOM series nor a Zarr store; name an image file")
    count = len({header.get("SeriesInstanceUID") for header in headers.values()})
    if count > 1:
        raise InputError(f"the folder holds {count} DICOM series; put each in a folder of its own")
    if len({tuple(map(header.get, _LAYOUT)) for header in headers.values()}) > 1:
        raise InputError("the DICOM slices differ in size or sample type; remove those that do not belong")
    return headers


def _identity(header: pydicom.Dataset) -> str | None:
    """Not the UID alone: some anonymisers give every slice the same."""
    tags = ("SOPInstanceUID", "InstanceNumber", "TemporalPositionIdentifier", *_SLICE_TAGS)
    return str([header.get(tag) for tag in tags]) if header.get("SOPInstanceUID") else None


def _is_stub_of_slice(path: Path) -> bool:
    """A file without a suffix that holds at most DICOM's preamble of zeros."""
    is_short = path.is_file() and path.stat().st_size <= _PREAMBLE_LENGTH
    return is_short and stem(path) == path.name and path.name[0] != "." and not any(path.read_bytes())


def _stored_type(header: pydicom.Dataset) -> np.dtype:
    if header.PhotometricInterpretation == "PALETTE COLOR":
        return np.dtype(f"u{header.RedPaletteColorLookupTableDescriptor[2] // 8}")
    kind = {0: "u", 1: "i"}.get(header.get("PixelRepresentation"), "f")
    return np.dtype(f"{kind}{math.ceil(header.BitsAllocated / 8)}")


def _rescale(frame: Frame) -> tuple[float, float]:
    slope, intercept = (
        frame.get("PixelValueTransformation", tag) for tag in ("RescaleSlope", "RescaleIntercept")
    )
    return float(slope or 1), float(intercept or 0)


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
    frames: list[Frame]
    shape: tuple[int, ...]
    dtype: np.dtype
    is_rescaled: bool

    def __getitem__(self, region: Region) -> np.ndarray:
        header = self.frames[0].header
        planes = np.empty(self.shape, self.dtype).reshape(len(self.frames), header.Rows, header.Columns, -1)
        source, stored = None, planes
        for plane, frame in zip(planes, self.frames, strict=True):
            if frame.source is not source:
                source, stored = frame.source, _decoded(frame.source).reshape(-1, *plane.shape)
            values = stored[frame.index]
            plane[...] = _rescaled(frame, values) if self.is_rescaled else _brightness(frame.header, values)
        return planes.reshape(self.shape)[region]


def _rescaled(frame: Frame, values: np.ndarray) -> np.ndarray:
    if "ModalityLUTSequence" in frame.header:
        real = pydicom.pixels.apply_modality_lut(_brightness(frame.header, values), frame.header)
    else:
        slope, intercept = _rescale(frame)
        real = _brightness(frame.header, values) * slope + intercept
    padding = _padding(frame.header)
    return (
        real if padding is None else np.where((values >= padding[0]) & (values <= padding[1]), np.nan, real)
    )


def _decoded(source: Source) -> np.ndarray:
    dataset = _read(source, stop_before_pixels=False)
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
