"""Lining up a mask, truth or membership file with the image it belongs to."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from fuzzyseg.errors import InputError
from fuzzyseg.formats.image import AXES, Image, describe_shape
from fuzzyseg.formats.raster import Raster
from fuzzyseg.formats.stored import StoredImage

Like = Image | StoredImage

_SAME_PLACE = 0.3  # pixels; headers round their numbers


def lined_up(raster: Raster, like: Like, *, classes: bool = False, per_slice: bool = False) -> Raster:
    """`raster` with its axes named and flipped to match `like`. It may have one frame for all of `like`'s.

    With `classes`, the one axis that `like` lacks becomes the channel axis. With `per_slice`, one picture
    may serve every slice.
    """
    reoriented = _by_affine(raster, like)
    if reoriented is not None and not classes:
        return reoriented
    options = _class_readings(reoriented or raster, like) if classes else _readings(raster, like)
    fitting = [option for option in options if _fits(option, like)]
    if not fitting and per_slice and _is_one_slice(raster, like):
        return raster
    if not fitting:
        raise InputError(
            f"its shape is {describe_shape(raster.sizes)} but the image's is {describe_shape(like.shape)}; "
            "give a file on the same pixel grid"
        )
    if _order_is_unknown(raster, like) and len({option.axes.index("X") for option in fitting}) > 1:
        raise InputError(
            f"an array of shape {raster.shape} fits the image both as ZYX and as NIfTI's XYZ; "
            "save both files as NIfTI"
        )
    if reoriented is None:
        _require_same_place(raster, like)
    return fitting[0]


def _is_one_slice(raster: Raster, like: Like) -> bool:
    may_be_transposed = raster.geometry.axes_guessed and like.kind == "nifti"
    return raster.sizes[0] == 1 and raster.sizes[2:] == (1, *like.shape[3:]) and not may_be_transposed


def _require_same_place(raster: Raster, like: Like) -> None:
    corners = np.array([(*corner, 1) for corner in product(*((0, n - 1) for n in like.shape[:1:-1]))]).T
    for name in ("affine", "map_affine"):
        own, theirs = getattr(raster.geometry, name), getattr(like.geometry, name)
        if _is_placed(own) and _is_placed(theirs):
            places = own @ corners if name == "affine" else _in_crs_of(like, raster, own @ corners)
            distance = abs(np.linalg.solve(theirs, places) - corners).max()
            if not distance <= _SAME_PLACE:
                raise InputError(
                    f"its {'affine' if name == 'affine' else 'georeferencing'} puts it up to {distance:.3g} pixels "
                    "away from the image; check the pairing, or resample it onto the image's grid"
                )


def _in_crs_of(like: Like, raster: Raster, points: np.ndarray) -> np.ndarray:
    """Map coordinates are compared, not the names of their systems, which programs spell in many ways."""
    own, theirs = raster.geometry.crs, like.geometry.crs
    if not own or not theirs or own == theirs:
        return points
    from rasterio import warp

    try:
        return np.vstack([warp.transform(own, theirs, *points[:2]), points[2:]])
    except Exception as error:  # GDAL's errors share no public class
        raise InputError(
            "its coordinate system is not the image's; reproject it onto the image's grid"
        ) from error


def _is_placed(affine: np.ndarray | None) -> bool:
    """An affine that only scales is what programs write when they know no position."""
    if affine is None or not np.isfinite(affine).all() or np.linalg.det(affine) == 0:
        return False
    return not np.array_equal(affine, np.diag(affine.diagonal()))


def _fits(raster: Raster, like: Like) -> bool:
    return raster.sizes[2:] == like.shape[2:] and raster.sizes[0] in (1, like.shape[0])


def _orders(raster: Raster, like: Like) -> list[str]:
    """The orders in which `raster` might store the axes of `like`, the likeliest first."""
    own, theirs = raster.geometry, like.geometry
    if raster.kind == "nifti" and theirs.axes_guessed:
        # An array keeps its shape in NIfTI, as it does with nibabel; the pages of a TIFF are slices.
        return ["XYZT", theirs.axes] if like.kind == "tiff" else [theirs.axes, "XYZT"]
    if own.axes_guessed:
        orders = [theirs.axes, "TZYX", *(["XYZT"] if like.kind == "dicom" else [])]
        return [order for order in orders if order]
    if raster.kind == like.kind and theirs.axes and not raster.turned:
        return [theirs.axes, raster.axes]
    return [raster.axes, raster.axes.translate(str.maketrans("TZ", "ZT"))]  # a stack for a time series


def _renamed(raster: Raster, letters: list[str], skip: int | None) -> Iterator[Raster]:
    """`raster` with `letters` on its axes longer than 1, and C on axis `skip`, if the counts agree."""
    long = [i for i, length in enumerate(raster.shape) if length > 1 and i != skip]
    if len(long) == len(letters):
        names: dict[int | None, str] = {skip: "C", **dict(zip(long, letters, strict=True))}
        yield replace(raster, axes="".join(names.get(i, "1") for i in range(len(raster.shape))))


def _long_axes(order: str, like: Like) -> Iterator[list[str]]:
    letters = [axis for axis in order if axis in "TZYX" and like.shape[AXES.index(axis)] > 1]
    yield letters
    yield [axis for axis in letters if axis != "T"]


def _readings(raster: Raster, like: Like) -> Iterator[Raster]:
    channel = raster.axes.index("C") if "C" in raster.axes else None
    for order in _orders(raster, like):
        if order == raster.axes:
            yield raster
        elif raster.geometry.axes_guessed or like.geometry.axes_guessed or len(raster.shape) > 2:
            for letters in _long_axes(order, like):
                yield from _renamed(raster, letters, channel)
    if channel is not None and raster.geometry.axes:  # array libraries save 3 or 4 slices as colour
        for order in [*_orders(raster, like), "TZYX"]:
            if order != raster.axes:
                letters = next(_long_axes(order, like))
                yield from _renamed(raster.recoded(colour=None, alpha=None), letters, None)


def _class_readings(raster: Raster, like: Like) -> Iterator[Raster]:
    last = len(raster.shape) - 1
    named = [raster.axes.index("C")] if "C" in raster.axes and not raster.geometry.axes_guessed else []
    orders = [raster.axes] if raster.flips else _orders(raster, like)
    for position in named or ([last] if raster.kind == "nifti" else [0, last]):
        for order in [*orders, "XYZT" if raster.kind == "nifti" else "TZYX"]:
            yield from _renamed(raster, next(_long_axes(order, like)), position)


def _order_is_unknown(raster: Raster, like: Like) -> bool:
    """A bare array beside NIfTI may come from nibabel (XYZ, Fortran order) or from ITK (ZYX)."""
    is_fortran = getattr(raster.samples, "fortran_order", False)
    is_bare = raster.geometry.axes_guessed and raster.kind != "zarr"
    return like.kind == "nifti" and is_bare and not is_fortran and min(like.shape[2:]) > 1


def _by_affine(raster: Raster, like: Like) -> Raster | None:
    """`raster` turned and flipped onto `like`, where their affines show the same voxels in another order."""
    own, theirs = raster.geometry.affine, like.geometry.affine
    if own is None or theirs is None or not np.isfinite(theirs).all() or np.linalg.det(theirs) == 0:
        return None
    mapping = np.linalg.solve(theirs, own)[:3]
    turn = mapping[:, :3].round()
    if not np.array_equal(turn @ turn.T, np.eye(3)) or np.array_equal(turn, np.eye(3)):
        return None
    backwards = turn.sum(axis=1) < 0
    corner = np.where(backwards, np.array(like.shape[:1:-1]) - 1, 0)
    if not np.allclose(mapping[:, :3], turn, atol=1e-3) or not np.allclose(
        mapping[:, 3], corner, atol=_SAME_PLACE
    ):
        return None
    names = str.maketrans("XYZ", "".join("XYZ"[i] for i in abs(turn).argmax(axis=0)))
    flips = "".join(axis for axis, flip in zip("XYZ", backwards, strict=True) if flip)
    turned = replace(raster, axes=raster.axes.translate(names), flips=flips)
    return turned if turned.sizes[2:] == like.shape[2:] else None
