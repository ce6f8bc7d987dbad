"""Putting DICOM frames in spatial and temporal order, and finding their place in the scanner."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pydicom

from fuzzyseg.errors import InputError
from fuzzyseg.formats.image import Geometry, Spacing
from fuzzyseg.formats.raster import Source, checked_spacing

_SAME_POSITION = 1e-3  # mm
_UNEVEN_GAPS = 0.1  # of the usual gap; headers round positions
_LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


@dataclass(frozen=True, eq=False)
class Frame:
    source: Source
    header: pydicom.Dataset
    index: int

    def get(self, group: str, tag: str) -> Any:
        """A tag's value from this frame's functional group, the shared one, or the top level."""
        own = self.header.get("PerFrameFunctionalGroupsSequence", [])[self.index : self.index + 1]
        for groups in (*own, *self.header.get("SharedFunctionalGroupsSequence", [])):
            for item in groups.get(f"{group}Sequence", []):
                if tag in item:
                    return item.get(tag)
        return self.header.get(tag)

    @property
    def position(self) -> Any:
        return self.get("PlanePosition", "ImagePositionPatient")

    @property
    def orientation(self) -> Any:
        return self.get("PlaneOrientation", "ImageOrientationPatient")

    @property
    def order(self) -> tuple[float, ...]:
        time = self.get("FrameContent", "TemporalPositionIndex") or self.header.get(
            "TemporalPositionIdentifier"
        )
        return float(time or 0), float(self.header.get("InstanceNumber") or 0), self.index


def arrange(frames: list[Frame]) -> tuple[list[list[Frame]], Spacing | None, Geometry]:
    """The frames as a list of volumes, each a list of slices, with their spacing and geometry."""
    frames = sorted(frames, key=lambda frame: frame.order)
    first = frames[0]
    thickness = first.get("PixelMeasures", "SpacingBetweenSlices") or first.get(
        "PixelMeasures", "SliceThickness"
    )
    gap = abs(float(thickness or 1))
    in_plane = first.get("PixelMeasures", "PixelSpacing") or first.header.get("ImagerPixelSpacing")
    in_plane = in_plane or first.header.get("NominalScannedPixelSpacing")
    between_rows, between_columns = map(float, in_plane or (1, 1))
    is_cine = "FrameTime" in first.header or "FrameTimeVector" in first.header
    grid, affine = [[frame] for frame in frames] if is_cine else [frames], None
    if all(frame.position and frame.orientation for frame in frames):
        along_row, along_column = _orientation(frames)
        normal = np.cross(along_row, along_column)
        step = normal * gap
        has_own_positions = (
            first.source is not frames[-1].source or "ImagePositionPatient" not in first.header
        )
        if has_own_positions:
            grid = _in_spatial_order(frames, normal)
        if has_own_positions and len(grid[0]) > 1:
            step = np.subtract(grid[0][-1].position, grid[0][0].position) / (len(grid[0]) - 1)
        elif len(offsets := np.atleast_1d(first.header.get("GridFrameOffsetVector"))) > 1:
            step = normal * (offsets[1] - offsets[0])
        gap = abs(float(step @ normal))
        affine = np.eye(4)
        columns = along_row * between_columns, along_column * between_rows, step, grid[0][0].position
        affine[:3] = np.column_stack(columns)
        affine = _LPS_TO_RAS @ affine
    spacing = checked_spacing(round(gap, 6), between_rows, between_columns) if in_plane else None
    milliseconds = first.header.get("FrameTime")
    geometry = Geometry(
        affine=affine,
        z_step_unknown=affine is None and not thickness,
        frame_interval=milliseconds and float(milliseconds) / 1000,
    )
    return grid, spacing, geometry


def _orientation(frames: list[Frame]) -> np.ndarray:
    cosines = np.array([frame.orientation for frame in frames], float)
    if not np.allclose(cosines, cosines[0], atol=1e-3):
        raise InputError("the DICOM slices are not parallel; remove the localizer, or name single files")
    return cosines[0].reshape(2, 3)


def _in_spatial_order(frames: list[Frame], normal: np.ndarray) -> list[list[Frame]]:
    """Frames at one position are time points, in the order given."""
    heights = np.array([frame.position for frame in frames], float) @ normal
    ascending = heights.argsort(kind="stable")
    slices = np.split(ascending, np.flatnonzero(np.diff(heights[ascending]) > _SAME_POSITION) + 1)
    if len({len(repeats) for repeats in slices}) > 1:
        raise InputError(
            "some DICOM slices are repeated; remove the duplicates, or restore the missing files"
        )
    gaps = np.diff([heights[repeats[0]] for repeats in slices])
    if len(gaps) and np.ptp(gaps) > _UNEVEN_GAPS * np.median(gaps):
        raise InputError(
            f"the DICOM slices are unevenly spaced ({gaps.min():.3g} to {gaps.max():.3g} mm), so some may be "
            "missing; restore them, or resample the series"
        )
    return [[frames[i] for i in volume] for volume in np.sort(slices, axis=1).T]
