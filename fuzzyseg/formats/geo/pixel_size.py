"""The size of a map's pixels on the ground."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from rasterio import warp

from fuzzyseg.formats.ground import AreaScale
from fuzzyseg.formats.image import Spacing
from fuzzyseg.formats.raster import checked_spacing

_EARTH_CENTRED = "EPSG:4978"  # distances in it are true anywhere, also at a pole or across the date line
_NODES = (129, 33)  # odd, so that one is at the centre
_TRUE_TO_SCALE = 0.01  # UTM and national grids are, and their users expect a 10 m pixel to cover 100 m2
_UNIFORM = 0.001
_FOOT = 0.3048


def ground_size(
    crs: Any, transform: Any, shape: tuple[int, int]
) -> tuple[Spacing | None, str | None, AreaScale | None]:
    """The spacing and unit of the centre pixel, and how they vary. The two steps multiply to its area."""
    width, area = math.hypot(transform.a, transform.d), abs(transform.determinant)
    metres = math.nan if crs.is_geographic else crs.units_factor[1]
    ground = _measured(crs, transform, shape)
    if ground is not None and not np.allclose(ground.scales, area * metres**2, rtol=_TRUE_TO_SCALE, atol=0):
        area, width = _centre(ground.scales), _centre(ground.widths)
        ground = ground._replace(scales=ground.scales / area)
        return (
            checked_spacing(1, area / width, width),
            "m",
            ground if np.ptp(ground.scales) > _UNIFORM else None,
        )
    unit, scale = ("ft", metres / _FOOT) if math.isclose(metres, _FOOT, rel_tol=1e-4) else ("m", metres)
    return checked_spacing(1, scale * area / (width or math.nan), scale * width), unit, None


def _measured(crs: Any, transform: Any, shape: tuple[int, int]) -> AreaScale | None:
    """With areas in square metres for scales. None for a system that is not on the Earth."""

    def sizes_at(rows: Any, columns: Any) -> np.ndarray:
        """Area, height and width, from the middles of each pixel's top, bottom, left and right sides."""
        y = np.reshape(rows, (-1, 1)) + np.reshape([0, 1, 0.5, 0.5], (4, 1, 1))
        x = columns + np.reshape([0.5, 0.5, 0, 1], (4, 1, 1))
        east, north = (a * x + b * y + c for a, b, c in (transform[:3], transform[3:6]))
        north = north.clip(-90, 90) if crs.is_geographic else north  # a grid may have centres on the poles
        try:
            points = warp.transform(crs, _EARTH_CENTRED, east.ravel(), north.ravel(), np.zeros(east.size))
        except Exception:  # rasterio does not export the classes of GDAL's errors
            points = np.full((3, east.size), np.nan)
        top, bottom, left, right = np.transpose(points).reshape(*east.shape, 3)
        with np.errstate(invalid="ignore"):
            down, across = bottom - top, right - left
            return np.linalg.norm([np.cross(down, across), down, across], axis=-1)

    rows, columns = (np.linspace(0, max(length - 1, 1), n) for length, n in zip(shape, _NODES, strict=True))
    sizes = sizes_at(rows, columns)
    if np.isnan(sizes).all() and np.isfinite(sizes_at(rows.mean(), columns.mean())).all():
        # One point off the Earth, in the corner of a map of the world, fails all that are sent with it.
        rows, columns = rows[::8], columns[::2]
        sizes = np.block([[sizes_at(y, x) for x in columns] for y in rows])
    if not 0 < _centre(sizes[0]) < math.inf:
        return None
    return AreaScale(rows, columns, *(np.where(np.isfinite(sizes[0]), size, _centre(size)) for size in sizes))


def _centre(table: np.ndarray) -> float:
    return float(table[len(table) // 2, table.shape[1] // 2])
