"""An image in memory, and what is known about it apart from its pixels."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fuzzyseg.formats.ground import AreaScale

AXES = "TCZYX"
Spacing = tuple[float, float, float]


@dataclass(frozen=True, eq=False)
class Geometry:
    """What an output needs to line up with its input. It never holds free text, so no patient data."""

    axes: str = ""  # the input's own axis order, where outputs of its format should repeat it
    axes_guessed: bool = False  # the file does not say which axis is which
    affine: np.ndarray | None = None  # voxel (x, y, z) to RAS+ space
    nifti_fields: dict[str, Any] = field(default_factory=dict)
    map_affine: np.ndarray | None = None  # the same for a GeoTIFF, to map coordinates
    crs: str | None = None  # as WKT
    area_scale: AreaScale | None = None  # where a pixel's ground area varies over the map
    map_control: dict[str, Any] = field(
        default_factory=dict
    )  # control points or RPCs, as rasterio takes them
    resolution: tuple[float, float, int] | None = None  # pixels per unit along x and y, and TIFF's unit code
    z_step_unknown: bool = False  # the spacing holds a stand-in for it
    frame_interval: float | None = None  # seconds
    is_ome: bool = False
    ome_zarr_axes: dict[str, dict[str, Any]] = field(default_factory=dict)  # unit, scale and translation
    zarr_format: int | None = None
    respaced: Geometry | None = (
        None  # for outputs, if the user gave the spacing: masks still line up by this one
    )

    @property
    def is_georeferenced(self) -> bool:
        return self.map_affine is not None or bool(self.map_control)


@dataclass(kw_only=True, eq=False)
class Metadata:
    """The part that `Image` and `StoredImage` share."""

    spacing: Spacing | None = None
    unit: str | None = None
    is_colour: bool = False
    kind: str = "npy"
    geometry: Geometry = field(default_factory=Geometry)
    label_suffix: str = ".tif"
    nodata: float | None = None
    own_channels: int | None = None  # how many come first, if the rest were joined from other files


@dataclass(eq=False)
class Image(Metadata):
    """`pixels` is (T, C, Z, Y, X) in the file's own sample type; `valid` is (T, Z, Y, X), or None for all."""

    pixels: np.ndarray
    valid: np.ndarray | None = None
    alpha: np.ndarray | None = None  # (T, Z, Y, X)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pixels.shape


def rearranged(array: np.ndarray, axes: str, wanted: str) -> np.ndarray:
    """A view of `array` with the `wanted` axes. Those on one side only, or named "1", have length 1."""
    kept = [axis for axis in axes if axis != "1" and axis in wanted]
    array = array.squeeze(tuple(i for i, axis in enumerate(axes) if axis not in kept))
    array = array.transpose([kept.index(axis) for axis in wanted if axis in kept])
    return np.expand_dims(array, tuple(i for i, axis in enumerate(wanted) if axis not in kept))


def describe_shape(shape: tuple[int, ...]) -> str:
    """A (T, C, Z, Y, X) shape for messages, without its channels."""
    sizes = dict(zip(AXES, shape, strict=True))
    axes = "".join(axis for axis in "TZ" if sizes[axis] > 1) + "YX"
    return f"{tuple(sizes[axis] for axis in axes)} as {axes}"
