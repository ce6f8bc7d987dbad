"""What the samples of an RGB TIFF are, where the library that wrote it chose the tags by the array's shape.

tifffile, GDAL and OpenCV call any three or four planes RGB or RGBA, so here a few rows of pixels decide.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fuzzyseg.formats.intensities import full_scale
from fuzzyseg.formats.raster import Raster

_ROWS = 16
_LEAST_OPAQUE = 0.25
_LEAST_SHARED_DETAIL = 0.9


def as_shown_by_pixels(raster: Raster, may_be_stack: bool) -> Raster:
    """`raster` with a fourth sample as alpha or data and, if it `may_be_stack`, planes as colours or slices."""
    _, count, depth, height, _ = raster.sizes
    if count != 4 and not may_be_stack:
        return raster
    middle, step = slice(depth // 2, depth // 2 + 1), max(1, height // _ROWS)
    regions = [(middle, slice(y, y + 1), slice(None)) for y in range(step // 2, height, step)]
    rows = np.concatenate([raster.read(slice(0, 1), region)[0, :, 0] for region in regions], axis=1)
    is_fourth_data = count == 4 and not _is_opacity(rows[3])
    if not may_be_stack or _are_colours(rows[:3]):
        return raster.recoded(alpha=3 if count == 4 and not is_fourth_data else None)
    doubt = (
        f"its {count} planes may be slices or colours, which tifffile and imageio save alike; "
        "give --axes ZYX for a stack, or --axes CYX for channels"
    )
    return replace(
        raster.recoded(colour=None, alpha=None),
        axes="ZYX",
        doubt=None if is_fourth_data else doubt,
        geometry=replace(raster.geometry, axes="ZYX", axes_guessed=True),
    )


def _is_opacity(samples: np.ndarray) -> bool:
    """Real alpha is uniform, or fully opaque in much of what it shows."""
    shown = samples[samples != 0]
    is_opaque = np.isin(shown, (255, full_scale(samples.dtype)))
    return bool((shown == shown[:1]).all() or is_opaque.mean() >= _LEAST_OPAQUE)


def _are_colours(rows: np.ndarray) -> bool:
    """The colours of a photograph differ, but share their finest detail. Slices each have their own."""
    with np.errstate(all="ignore"):
        detail = np.diff(rows.astype(float)).reshape(3, -1)
        detail /= np.linalg.norm(detail, axis=1, keepdims=True)
        shared = (detail @ detail.T).min()
    return bool((rows != rows[0]).any() and shared > _LEAST_SHARED_DETAIL)
