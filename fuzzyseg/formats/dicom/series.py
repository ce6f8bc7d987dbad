"""Reading DICOM headers, and picking a folder's series from among what else scanners export with it."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.uid import UID, ExplicitVRLittleEndian, ImplicitVRLittleEndian

from fuzzyseg.errors import InputError
from fuzzyseg.formats.dicom.geometry import SAME_DIRECTION
from fuzzyseg.formats.dicom.planes import Plane
from fuzzyseg.formats.faults import reading, silence_warnings
from fuzzyseg.formats.kinds import dicom_files, stem
from fuzzyseg.formats.raster import Source, open_binary, truncated

_PREAMBLE_LENGTH = 128
_IMAGE_TAGS = ("Rows", "Columns", "BitsAllocated", "PhotometricInterpretation")
_LAYOUT = ("Rows", "Columns", "SamplesPerPixel", "BitsAllocated", "PixelRepresentation")
_SLICE_TAGS = ("ImagePositionPatient", "SliceLocation", "SliceThickness")
_KIND_TAGS = ("SOPClassUID", "SOPInstanceUID", "Modality", "ImageType")
_MOST_SCOUTS = 3


def read_dataset(source: Source, **options: Any) -> pydicom.Dataset:
    with open_binary(source) as file:
        dataset = pydicom.dcmread(file, force=True, **{"stop_before_pixels": True, **options})
    if "TransferSyntaxUID" not in dataset.file_meta:
        is_implicit = dataset.original_encoding[0]
        dataset.file_meta.TransferSyntaxUID = (
            ImplicitVRLittleEndian if is_implicit else ExplicitVRLittleEndian
        )
    return dataset


def are_slices(files: list[Path]) -> bool:
    """Whether most of these files, companions aside, are single slices that share their series with another."""
    silence_warnings()
    series: Counter[str] = Counter()
    companions = 0
    tags = ["SeriesInstanceUID", "NumberOfFrames", *_SLICE_TAGS, *_KIND_TAGS, *_IMAGE_TAGS]
    for path in files:
        try:
            header = read_dataset(path, specific_tags=tags)
            if _is_companion(header):
                companions += 1
            elif any(tag in header for tag in _SLICE_TAGS) and int(header.get("NumberOfFrames") or 1) == 1:
                series[header.get("SeriesInstanceUID", "")] += 1
        except Exception:  # a damaged file is reported when it is read
            continue
    return 2 * sum(count for count in series.values() if count > 1) > len(files) - companions


def planes_in(source: Source) -> list[Plane]:
    """The planes of a file or of a folder's series, without localizers."""
    if not (isinstance(source, Path) and source.is_dir()):
        return _without_scouts(_planes(source, read_dataset(source)))
    planes = []
    for path in dicom_files(source):
        try:
            with reading():
                planes += [] if _is_companion(header := read_dataset(path)) else _planes(path, header)
        except InputError as error:
            raise InputError(f"{path.name}: {error}") from error
    if stub := next(filter(_is_stub_of_slice, sorted(source.iterdir())), None):
        raise InputError(f"{stub.name}: {truncated('it ends before the DICOM header')}")
    if not planes:
        raise InputError("the folder holds no DICOM series; name an image file")
    # A copy of a file is the same slice, not a second time point.
    planes = _without_scouts(list({_identity(plane) or plane: plane for plane in planes}.values()))
    count = len({plane.header.get("SeriesInstanceUID") for plane in planes})
    if count > 1:
        raise InputError(f"the folder holds {count} DICOM series; put each in a folder of its own")
    if len({tuple(map(plane.header.get, _LAYOUT)) for plane in planes}) > 1:
        raise InputError("the DICOM slices differ in size or sample type; remove those that do not belong")
    return planes


def _planes(source: Source, header: pydicom.Dataset) -> list[Plane]:
    if not all(tag in header for tag in _IMAGE_TAGS):
        raise InputError("the DICOM file holds no image: it is truncated, or a report, plan or index")
    if "MOSAIC" in (header.get("ImageType") or ()):
        raise InputError("a DICOM mosaic has its slices side by side; convert it to NIfTI, as dcm2niix does")
    whole = (
        header.get("TotalPixelMatrixRows", header.Rows),
        header.get("TotalPixelMatrixColumns", header.Columns),
    )
    if whole != (header.Rows, header.Columns):
        raise InputError("a tiled DICOM slide is not supported; convert it to OME-TIFF or OME-Zarr")
    return [Plane(source, header, index) for index in range(int(header.get("NumberOfFrames") or 1))]


def _is_companion(header: pydicom.Dataset) -> bool:
    """Whether it only goes with a series: a report, plan, structure set, dose, segmentation or localizer."""
    if all(tag in header for tag in _IMAGE_TAGS):
        is_localizer = "LOCALIZER" in (header.get("ImageType") or ())
        return is_localizer or header.get("Modality") in ("SEG", "RTDOSE", "RTIMAGE")
    # A slice that was cut short has no pixels either, but its class says that it should.
    return "SOPInstanceUID" in header and "Image" not in UID(header.get("SOPClassUID") or "Image").name


def _without_scouts(planes: list[Plane]) -> list[Plane]:
    """Without the odd picture that lies across a stack or nowhere: an unmarked localizer, or a dose report."""
    directions = np.array([np.zeros((3, 3)) if p.orientation is None else p.orientation for p in planes])
    usual = np.median(directions, axis=0)
    is_usual = abs(directions - usual).max(axis=(1, 2)) <= SAME_DIRECTION
    others = len(planes) - is_usual.sum()
    if usual.any() and others <= _MOST_SCOUTS and is_usual.sum() > 2 * others:
        return [plane for plane, keep in zip(planes, is_usual, strict=True) if keep]
    return planes


def _identity(plane: Plane) -> str | None:
    """Not the UID alone: some anonymisers give every slice the same."""
    uid, place = plane.header.get("SOPInstanceUID"), [plane.header.get(tag) for tag in _SLICE_TAGS]
    return uid and str([uid, place, plane.contrast, plane.moment, plane.sequence])


def _is_stub_of_slice(path: Path) -> bool:
    """A file without a suffix that holds at most DICOM's preamble of zeros."""
    is_short = path.is_file() and path.stat().st_size <= _PREAMBLE_LENGTH
    return is_short and stem(path) == path.name and path.name[0] != "." and not any(path.read_bytes())
