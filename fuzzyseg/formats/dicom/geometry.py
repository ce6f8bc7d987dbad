"""Putting DICOM planes in order as volumes, and finding their place in the scanner."""

from __future__ import annotations

from itertools import groupby, pairwise

import numpy as np

from fuzzyseg.errors import InputError
from fuzzyseg.formats.dicom.planes import Plane
from fuzzyseg.formats.image import Geometry, Spacing
from fuzzyseg.formats.raster import checked_spacing

SAME_DIRECTION = 1e-3
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
SAME_POSITION = 1e-3  # mm
_UNEVEN_GAPS = 0.1  # of the usual gap; headers round positions


def volumes_of(planes: list[Plane]) -> list[list[Plane]]:
    """Planes at one place belong to different volumes: by contrast first, and then in order of time."""
    planes = sorted(planes, key=lambda plane: (plane.contrast, plane.moment, plane.sequence))
    slices = [[planes[i] for i in sorted(repeats)] for repeats in _by_height(_heights(planes))]
    if len({len(repeats) for repeats in slices}) > 1:
        raise InputError(
            "some DICOM slices are repeated; remove the duplicates, or restore the missing files"
        )
    for repeats in slices:
        keys = [(plane.contrast, plane.moment, plane.sequence) for plane in repeats]
        if any(earlier == later for earlier, later in pairwise(keys)):
            raise InputError(
                "no tag tells apart the DICOM slices at one position; put each volume in a folder of its own"
            )
        if _changes(repeats) != _changes(slices[0]):
            raise InputError(
                "the DICOM slices do not all have the same echoes or image types; restore the missing files"
            )
    if not planes[0].has_own_position and slices[0][0].depth:  # a file's own order of slices is kept
        slices.reverse()
    return [list(volume) for volume in zip(*slices, strict=True)]


def _changes(repeats: list[Plane]) -> list[bool]:
    return [earlier.contrast != later.contrast for earlier, later in pairwise(repeats)]


def _heights(planes: list[Plane]) -> np.ndarray:
    if (positions := positions_of(planes)) is not None:
        return positions @ orientation_of(planes)[2]
    if planes[0].is_repeat or "SliceVector" in planes[0].header:
        return np.array([plane.depth for plane in planes], float)
    heights = np.empty(len(planes))
    for _, volume in groupby(range(len(planes)), lambda i: (planes[i].contrast, planes[i].moment)):
        numbered = sorted(volume, key=lambda i: planes[i].sequence[-2:])
        heights[numbered] = range(len(numbered))
    return heights


def _by_height(heights: np.ndarray) -> list[np.ndarray]:
    ascending = heights.argsort()
    slices = np.split(ascending, np.flatnonzero(np.diff(heights[ascending]) > SAME_POSITION) + 1)
    gaps = np.diff([heights[repeats[0]] for repeats in slices])
    if len(gaps) and np.ptp(gaps) > _UNEVEN_GAPS * np.median(gaps):
        raise InputError(
            f"the DICOM slices are unevenly spaced ({gaps.min():.3g} to {gaps.max():.3g} mm), so some may be "
            "missing; restore them, or resample the series"
        )
    return slices


def positions_of(planes: list[Plane]) -> np.ndarray | None:
    positions = [plane.position for plane in planes]
    return None if any(position is None for position in positions) else np.array(positions)


def orientation_of(planes: list[Plane]) -> np.ndarray:
    orientations = np.array([plane.orientation for plane in planes])
    if not np.allclose(orientations, orientations[0], atol=SAME_DIRECTION):
        raise InputError("the DICOM slices are not parallel; name single files")
    return orientations[0]


def placed(
    first: Plane, corner: np.ndarray | None, step: np.ndarray | None
) -> tuple[Spacing | None, Geometry]:
    """The geometry of slices like `first` that start at `corner`, each `step` from the last if that is known."""
    gap, affine = first.gap, None
    between_rows, between_columns = first.pixel_spacing or (1, 1)
    if corner is not None and first.orientation is not None:
        along_row, along_column, normal = first.orientation
        gap = gap if step is None else abs(float(step @ normal))
        step = normal * (gap or 1) if step is None else step
        affine = np.eye(4)
        affine[:3] = np.column_stack([along_row * between_columns, along_column * between_rows, step, corner])
        affine = LPS_TO_RAS @ affine
    spacing = checked_spacing(round(gap or 1, 6), between_rows, between_columns)
    is_measured = affine is not None and (first.has_own_position or "GridFrameOffsetVector" in first.header)
    milliseconds = first.header.get("FrameTime")
    geometry = Geometry(
        affine=affine,
        z_step_unknown=not is_measured and first.gap is None,
        frame_interval=milliseconds and float(milliseconds) / 1000,
    )
    return spacing if first.pixel_spacing else None, geometry


def placement_of(volume: list[Plane]) -> tuple[Spacing | None, Geometry]:
    positions = positions_of(volume)
    if positions is None:
        return placed(volume[0], None, None)
    step = (positions[-1] - positions[0]) / (len(volume) - 1) if len(volume) > 1 else None
    return placed(volume[0], positions[0], step)
