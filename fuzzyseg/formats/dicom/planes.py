"""One two-dimensional picture of a DICOM file, and what its tags say about where and when it was taken."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pydicom
from pydicom.multival import MultiValue

from fuzzyseg.formats.raster import Source

_GE_IMAGE_TYPE = 0x0043102F  # magnitude, phase, real or imaginary
_SIEMENS_B_VALUE = 0x0019100C
# Pictures of one place that differ in these are of different things; the others say which came first.
_CONTRAST = (_GE_IMAGE_TYPE, "ComplexImageComponent", "EchoNumbers", "EchoTime", "EffectiveEchoTime", "KVP")
_MOMENT = ("TemporalPositionIndex", "TemporalPositionIdentifier")
_SEQUENCE = (
    *("AcquisitionNumber", "TriggerTime", "NominalCardiacTriggerDelayTime", "AcquisitionDate"),
    *("AcquisitionTime", "FrameAcquisitionDateTime", "DiffusionBValue", _SIEMENS_B_VALUE),
    *("DiffusionGradientOrientation", "InversionTime", "FlipAngle", "InstanceNumber"),
)


@dataclass(frozen=True, eq=False)
class Plane:
    source: Source
    header: pydicom.Dataset
    index: int

    def get(self, tag: str | int) -> Any:
        """A tag's value from this plane's functional groups, the shared ones, or the top level."""
        key = pydicom.tag.Tag(tag)
        return next((item[key].value for item in (*self._own, *self._shared) if key in item), None)

    @cached_property
    def _own(self) -> list[pydicom.Dataset]:
        groups = self.header.get("PerFrameFunctionalGroupsSequence") or ()
        return _items(groups[self.index]) if self.index < len(groups) else []

    @cached_property
    def _shared(self) -> list[pydicom.Dataset]:
        groups = self.header.get("SharedFunctionalGroupsSequence") or ()
        detectors = self.header.get("DetectorInformationSequence") or ()  # nuclear medicine's geometry
        return [*(item for group in groups for item in _items(group)), self.header, *detectors[:1]]

    @cached_property
    def orientation(self) -> np.ndarray | None:
        """The directions along a row, along a column, and across the plane."""
        cosines = self.get("ImageOrientationPatient")
        if not cosines or not np.any(cosines):
            return None
        directions = np.array(cosines, float).reshape(2, 3)
        return np.vstack([directions, np.cross(*directions)])

    @property
    def has_own_position(self) -> bool:
        is_alone = int(self.header.get("NumberOfFrames") or 1) == 1
        return is_alone or any("ImagePositionPatient" in item for item in self._own)

    @cached_property
    def position(self) -> np.ndarray | None:
        corner = self.get("ImagePositionPatient")
        if not corner or self.orientation is None:
            return None
        return np.array(corner, float) + (0 if self.has_own_position else self.depth) * self.orientation[2]

    @property
    def depth(self) -> float:
        """How far behind the first plane of its file it lies, for files that give one position in all."""
        header = self.header
        if offsets := header.get("GridFrameOffsetVector"):
            return float(_many(offsets)[self.index] - _many(offsets)[0])
        if slices := header.get("SliceVector"):  # only here does the spacing's sign give the direction
            return (_many(slices)[self.index] - 1) * float(
                header.get("SpacingBetweenSlices") or self.gap or 1
            )
        return 0 if self.is_repeat else self.index * (self.gap or 1)

    @property
    def is_repeat(self) -> bool:
        """Whether its file's planes show one place: a cine loop, or the views of a gamma camera."""
        tags = ("FrameTime", "FrameTimeVector", "DetectorVector", "EnergyWindowVector")
        return "SliceVector" not in self.header and any(tag in self.header for tag in tags)

    @property
    def gap(self) -> float | None:
        """The step between slices as the tags give it."""
        return abs(float(self.get("SpacingBetweenSlices") or self.get("SliceThickness") or 0)) or None

    @property
    def pixel_spacing(self) -> tuple[float, ...] | None:
        """Between rows, and between columns."""
        given = map(self.get, ("PixelSpacing", "ImagerPixelSpacing", "NominalScannedPixelSpacing"))
        return next((tuple(map(float, steps)) for steps in given if steps), None)

    @cached_property
    def contrast(self) -> tuple[Any, ...]:
        """What it shows: the magnitude, which sorts first, the phase, one echo, fat or water."""
        kinds = [str(kind) for kind in _many(self.get("FrameType") or self.get("ImageType") or [])[2:]]
        return {"M", "MAGNITUDE"}.isdisjoint(kinds), kinds, *self._keys(_CONTRAST)

    @cached_property
    def moment(self) -> tuple[Any, ...]:
        return self._keys(_MOMENT)

    @cached_property
    def sequence(self) -> tuple[Any, ...]:
        return *self._keys(_SEQUENCE), self.index

    def _keys(self, tags: tuple[str | int, ...]) -> tuple[Any, ...]:
        """Values that can be compared whether they are numbers, text or absent."""
        values = (_many([] if value is None else value) for value in map(self.get, tags))
        return tuple(
            [(v, "") if isinstance(v, int | float) else (0, str(v)) for v in each] for each in values
        )


def _items(group: pydicom.Dataset) -> list[pydicom.Dataset]:
    """The first item of each standard sequence in a functional group, and of those nested in a diffusion's."""
    items = [each.value[0] for each in group if each.VR == "SQ" and not each.is_private and each.value]
    return items + [inner for item in items for inner in item.get("DiffusionGradientDirectionSequence") or ()]


def _many(value: Any) -> list[Any]:
    return list(value) if isinstance(value, MultiValue | list) else [value]
