"""A DICOM segmentation as a label map. It stores a plane for each segment, and only where that is not empty."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import numpy as np

from fuzzyseg.errors import InputError
from fuzzyseg.formats.alignment import Like
from fuzzyseg.formats.dicom.geometry import LPS_TO_RAS, SAME_POSITION, orientation_of, placed, positions_of
from fuzzyseg.formats.dicom.pixels import decoded
from fuzzyseg.formats.dicom.planes import Plane
from fuzzyseg.formats.raster import Raster, Region

_OFF_GRID = 0.1  # of a slice
_DTYPE = np.dtype(np.uint16)


def segmentation_raster(planes: list[Plane]) -> Raster:
    """From its first slice to its last."""
    positions = positions_of(planes)
    if positions is None or not planes[0].has_own_position:
        raise InputError("the DICOM segmentation does not say where its slices lie; convert it to NIfTI")
    heights = positions @ (normal := orientation_of(planes)[2])
    apart = min((gap for gap in np.diff(np.sort(heights)) if gap > SAME_POSITION), default=planes[0].gap or 1)
    steps = apart / (planes[0].gap or apart)  # the nearest two may have empty slices between them
    gap = apart / round(steps) if steps > 1 and abs(steps - round(steps)) < _OFF_GRID else apart
    places = (heights - heights.min()) / gap
    depth = round(places.max()) + 1
    return _raster(planes, places, normal * (np.ptp(heights) / (depth - 1) if depth > 1 else gap), depth)


def on_slices_of(like: Like, raster: Raster) -> Raster:
    """A segmentation with the empty slices that `like` has beside its own. Any other raster stays as it is."""
    if not isinstance(raster.samples, _Segments) or like.geometry.affine is None:
        return raster
    planes, grid = raster.samples.planes, LPS_TO_RAS @ like.geometry.affine
    to_voxels = np.linalg.inv(grid[:3, :3])
    axis = int(abs(to_voxels @ orientation_of(planes)[:2].T).sum(axis=1).argmin())
    places = (positions_of(planes) - grid[:3, 3]) @ to_voxels[axis]
    return _raster(planes, places, grid[:3, axis], like.shape[4 - axis])


def _raster(planes: list[Plane], places: np.ndarray, step: np.ndarray, depth: int) -> Raster:
    first = planes[0]
    spacing, geometry = placed(first, first.position - round(places[0]) * step, step)
    shape = (depth, first.header.Rows, first.header.Columns)
    samples = _Segments(planes, places, shape)
    return Raster("dicom", samples, shape, _DTYPE, "ZYX", spacing=spacing, unit="mm", geometry=geometry)


@dataclass(frozen=True)
class _Segments:
    planes: list[Plane]
    places: np.ndarray  # each plane's slice
    shape: tuple[int, ...]

    def __getitem__(self, region: Region) -> np.ndarray:
        slices = self.places.round().astype(int)
        if abs(self.places - slices).max() > _OFF_GRID or slices.min() < 0 or slices.max() >= self.shape[0]:
            raise InputError(
                "the slices of the DICOM segmentation are off the image's grid; check the pairing"
            )
        header, labels = self.planes[0].header, np.zeros(self.shape, _DTYPE)
        stored = decoded(self.planes[0].source).reshape(-1, *self.shape[1:])
        if header.SegmentationType == "LABELMAP":
            labels[slices] = stored
            return labels[region]
        marked = stored > header.get("MaximumFractionalValue", 1) // 2
        numbers = [int(plane.get("ReferencedSegmentNumber") or 1) for plane in self.planes]
        sizes: Counter[int] = Counter()
        for number, inside in zip(numbers, marked, strict=True):
            sizes[number] += int(inside.sum())
        # A small segment covers a large one, as a tumour does its organ.
        for i in sorted(range(len(numbers)), key=lambda i: (-sizes[numbers[i]], numbers[i])):
            labels[slices[i]][marked[i]] = numbers[i]
        return labels[region]
