"""Cutting touching objects apart at their necks: a watershed of the depth, less its needless cuts."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import ndimage
from skimage.measure import label
from skimage.morphology import local_maxima
from skimage.segmentation import watershed

_BLUR = 0.7  # pixels; it evens out the steps of a digital outline
# A cut stays if the depth falls towards it, from the lower of the two peaks, by more than both of these.
_LEAST_FALL, _LEAST_FALL_SHARE = 0.3, 0.05
_MOST_FILLINGS = 4
_PITTED = 3  # beside a part with this many pits, every hole is one


def split(codes: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """A number for each part of the objects in a map of classes, which count from 1."""
    parts, used = np.zeros(codes.shape, np.int32), 0
    for code, box in enumerate(ndimage.find_objects(codes), 1):
        if box is not None:
            box = tuple(slice(max(side.start - 1, 0), side.stop + 1) for side in box)
            inside = codes[box] == code
            own = _parts_despite_pits(inside, spacing / spacing.min())[inside]
            parts[box][inside] = used + own
            used += own.max()
    return parts


def _parts_despite_pits(inside: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """A hole where three parts meet is the gap between them. Any other is a pit, and would only draw cuts."""
    holes, count = label(~inside, return_num=True)
    is_hole = np.arange(count + 1) > 0
    for axis in range(inside.ndim):
        is_hole[holes.take([0, -1], axis)] = False
    for _ in range(_MOST_FILLINGS):
        parts = _parts(inside, spacing)
        if not is_hole.any():
            break
        around = ndimage.maximum_filter(holes * is_hole[holes], 3)
        beside = (around > 0) & inside
        hole, part = np.divmod(np.unique(_paired(around[beside], parts[beside])), 1 << 32)
        neighbours = np.bincount(hole, minlength=count + 1)
        is_pit = is_hole & (neighbours < 3)
        is_pit[hole[np.bincount(part, is_pit[hole])[part] >= _PITTED]] = True
        if not (neighbours[is_pit] > 1).any():  # no cut runs through a pit
            break
        inside, is_hole = inside | is_pit[holes], is_hole & ~is_pit
    return parts


def _parts(inside: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    if inside.all():
        return inside.astype(np.int32)
    depth = ndimage.gaussian_filter(ndimage.distance_transform_edt(inside, spacing), _BLUR / spacing) * inside
    tops, count = label(local_maxima(depth), return_num=True)
    basins = watershed(-depth, tops, connectivity=inside.ndim, mask=inside)
    peaks = np.zeros(count + 1)
    peaks[tops[tops > 0]] = depth[tops > 0]
    return _joined(_passes(basins, depth), peaks.tolist())[basins]


def _passes(basins: np.ndarray, depth: np.ndarray) -> list[list[Any]]:
    """Each two basins that touch, and the greatest depth where they do. The deepest come first."""
    meetings = []
    shifts = np.argwhere(np.ones((3,) * basins.ndim)) - 1
    for shift in shifts[: len(shifts) // 2]:
        here, there = (
            tuple(slice(max(step, 0), -1 if step < 0 else None) for step in way) for way in (shift, -shift)
        )
        meet = (basins[here] != basins[there]) & (basins[here] != 0) & (basins[there] != 0)
        meetings.append(
            (basins[here][meet], basins[there][meet], np.minimum(depth[here][meet], depth[there][meet]))
        )
    one, other, depths = map(np.concatenate, zip(*meetings, strict=True))
    order = np.argsort(-depths, kind="stable")
    order = order[np.sort(np.unique(_paired(one, other)[order], return_index=True)[1])]
    return [column[order].tolist() for column in (one, other, depths)]


def _joined(passes: list[list[Any]], peaks: list[float]) -> np.ndarray:
    """The basin that each ends up in, when one that barely rises over a pass joins the higher beyond it."""
    homes = list(range(len(peaks)))

    def home(basin: int) -> int:
        while homes[basin] != basin:
            homes[basin] = basin = homes[homes[basin]]
        return basin

    for one, other, depth in zip(*passes, strict=True):
        lower, higher = sorted((home(one), home(other)), key=peaks.__getitem__)
        if peaks[lower] - depth <= max(_LEAST_FALL, _LEAST_FALL_SHARE * peaks[lower]):
            homes[lower] = higher
    return np.array(list(map(home, range(len(peaks)))), np.int32)


def _paired(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return one.astype(np.int64) << 32 | other
