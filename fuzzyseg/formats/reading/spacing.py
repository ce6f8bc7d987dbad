"""A pixel size that the user gives in place of the file's."""

from __future__ import annotations

import math
import re
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from fuzzyseg.errors import UsageError
from fuzzyseg.formats import units
from fuzzyseg.formats.image import Geometry, Image, Spacing
from fuzzyseg.formats.stored import StoredImage

AnyImage = TypeVar("AnyImage", Image, StoredImage)


class PixelSize(NamedTuple):
    steps: tuple[float, ...]  # one for all axes, (y, x) or (z, y, x)
    unit: str | None  # None for the file's own


def parse_spacing(text: str) -> PixelSize:
    """From text such as "2,0.5,0.5um"."""
    match = re.fullmatch(r"(.*[\d.])\s*(\D*)", text.strip())
    numbers, name = match.groups() if match else ("", "")
    try:
        steps = tuple(map(float, numbers.split(",")))
    except ValueError:
        steps = ()
    if not 1 <= len(steps) <= 3 or not all(0 < step < math.inf for step in steps):
        raise UsageError(
            f"{text} is not a pixel size; give 1 to 3 positive numbers and a unit, as in 2,0.5,0.5um"
        )
    if name and not units.short_name(name):
        raise UsageError(f"{name} is not a unit of length; use {', '.join(units.NAMES)}")
    return PixelSize(steps, units.short_name(name))


def with_spacing(image: AnyImage, size: PixelSize | None) -> AnyImage:
    """The image with this pixel size, which its outputs then carry. Two steps leave z as the file has it."""
    if size is None:
        return image
    unit, (*_, y, x) = size.unit or image.unit, size.steps * 2
    lacks_z = len(size.steps) == 2 and (image.spacing is None or image.geometry.z_step_unknown)
    z = size.steps[0]
    if len(size.steps) == 2 and image.spacing and not lacks_z:
        z = units.converted(image.spacing[0], image.unit, unit)
    spacing = z, y, x
    resolution = units.resolution_of(spacing, unit)
    geometry = replace(image.geometry, z_step_unknown=lacks_z, area_scale=None, resolution=resolution)
    geometry = replace(geometry, respaced=_respaced(geometry, image.unit, spacing, unit))
    return replace(image, spacing=spacing, unit=unit, geometry=geometry)


def _respaced(geometry: Geometry, old_unit: str | None, spacing: Spacing, unit: str | None) -> Geometry:
    """With the same directions and origin, and the new steps."""
    affine = geometry.affine
    if affine is not None:
        affine_unit = unit if unit in ("m", "um") else "mm"  # those of NIfTI
        steps = [units.converted(step, unit, affine_unit) for step in spacing[::-1]]
        scales = [
            *(steps / np.linalg.norm(affine[:3, :3], axis=0)),
            units.converted(1, old_unit, affine_unit),
        ]
        affine = np.vstack([affine[:3] * scales, affine[3]])
    axes = dict(geometry.ome_zarr_axes)
    for axis, step in zip("ZYX", spacing, strict=True):
        if axis in axes:
            shift = units.converted(axes[axis]["translation"], units.short_name(axes[axis]["unit"]), unit)
            axes[axis] = {"unit": unit and units.ome_zarr_name(unit), "scale": step, "translation": shift}
    return replace(geometry, affine=affine, nifti_fields={}, ome_zarr_axes=axes, respaced=None)
