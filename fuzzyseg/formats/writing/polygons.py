"""The outlines of numbered objects as GeoJSON."""

from __future__ import annotations

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from rasterio import CRS, features, warp

from fuzzyseg.errors import InputError
from fuzzyseg.formats.image import Geometry

_LONGEST_EDGE = 32  # pixels; a straight line on the map is a curve in longitude and latitude


def geojson(numbered: np.ndarray, rows: Sequence[dict[str, Any]], geometry: Geometry, signature: str) -> str:
    """A feature for each object in each slice of a (T, Z, Y, X) map, with its row as properties.

    Coordinates are longitude and latitude where the map has a place on Earth, as GeoJSON's standard asks.
    """
    lines = []
    for t, z in np.ndindex(numbered.shape[:2]):
        outlines = _outlines(numbered[t, z], geometry)
        for number, outline in sorted(outlines.items()):
            row = rows[number - 1] | ({"slice": z + 1} if numbered.shape[1] > 1 else {})
            known = {key: None if isinstance(v, float) and math.isnan(v) else v for key, v in row.items()}
            lines.append(json.dumps({"type": "Feature", "properties": known, "geometry": outline}))
    head = f'{{"type": "FeatureCollection", "generator": {json.dumps(signature)}, "features": [\n'
    return head + ",\n".join(lines) + "\n]}\n"


def _outlines(numbered: np.ndarray, geometry: Geometry) -> dict[int, dict[str, Any]]:
    """Pixels that meet at a corner are separate polygons of one object, since a ring must not touch itself."""
    affine = np.eye(4) if geometry.map_affine is None else geometry.map_affine
    crs = geometry.map_affine is not None and geometry.crs and CRS.from_wkt(geometry.crs)
    crs = crs if crs and (crs.is_projected or crs.is_geographic) else None  # not a site's own grid
    polygons = defaultdict(list)
    for shape, number in features.shapes(numbered.astype(np.int32), numbered != 0, connectivity=4):
        rings = (np.array(list(_in_short_edges(ring)) if crs else ring) for ring in shape["coordinates"])
        polygons[int(number)].append([(ring @ affine[:2, :2].T + affine[:2, 3]).tolist() for ring in rings])
    shapes = [{"type": "MultiPolygon", "coordinates": parts} for parts in polygons.values()]
    if crs and shapes:
        try:
            shapes = warp.transform_geom(crs, "OGC:CRS84", shapes)
        except Exception as error:  # GDAL's errors share no public class
            raise InputError(
                "its outlines have no longitude and latitude on Earth; check its georeferencing"
            ) from error
    return dict(zip(polygons, map(_standard, shapes), strict=True))


def _in_short_edges(ring: list[tuple[float, float]]) -> Iterator[tuple[float, float]]:
    yield ring[0]
    for (x0, y0), (x1, y1) in pairwise(ring):
        count = math.ceil((abs(x1 - x0) + abs(y1 - y0)) / _LONGEST_EDGE)
        yield from ((x0 + (x1 - x0) * i / count, y0 + (y1 - y0) * i / count) for i in range(1, count + 1))


def _standard(shape: dict[str, Any]) -> dict[str, Any]:
    """With outer rings anticlockwise and holes clockwise, and as a plain polygon if it is one."""
    parts = shape["coordinates"] if shape["type"] == "MultiPolygon" else [shape["coordinates"]]
    parts = [
        [ring if _is_anticlockwise(ring) == (i == 0) else ring[::-1] for i, ring in enumerate(rings)]
        for rings in parts
    ]
    if len(parts) == 1:
        return {"type": "Polygon", "coordinates": parts[0]}
    return {"type": "MultiPolygon", "coordinates": parts}


def _is_anticlockwise(ring: list[Any]) -> bool:
    return sum((x0 - x1) * (y0 + y1 - 2 * ring[0][1]) for (x0, y0), (x1, y1) in pairwise(ring)) > 0
