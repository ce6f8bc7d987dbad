"""DICOM: a single image, a multi-frame file, a segmentation, or a folder that holds one series."""

from __future__ import annotations

from fuzzyseg.formats.dicom.geometry import volumes_of
from fuzzyseg.formats.dicom.pixels import image_raster
from fuzzyseg.formats.dicom.segments import on_slices_of, segmentation_raster
from fuzzyseg.formats.dicom.series import are_slices, planes_in
from fuzzyseg.formats.raster import Raster, Source

__all__ = ["are_slices", "on_slices_of", "open_raster"]


def open_raster(source: Source) -> Raster:
    planes = planes_in(source)
    is_segmentation = "SegmentationType" in planes[0].header
    return segmentation_raster(planes) if is_segmentation else image_raster(volumes_of(planes))
