"""Label maps, masks and memberships, as this and other tools save them."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np

from fuzzyseg.errors import InputError
from fuzzyseg.formats.alignment import Like, lined_up
from fuzzyseg.formats.faults import reading
from fuzzyseg.formats.image import Image
from fuzzyseg.formats.kinds import module_for
from fuzzyseg.formats.label_maps.values import label_meaning, mask_meaning, stored_values
from fuzzyseg.formats.raster import Raster, Source
from fuzzyseg.formats.reading import Admit, chunked, open_raster
from fuzzyseg.formats.stored import Block, StoredImage


def read_labels(
    source: Source, *, like: Like | None = None, admit: Admit | None = None, with_footprint: bool = False
) -> Image:
    """A label map with one channel of integers. `valid` leaves out NaN and declared nodata other than 0.

    A footprint, like nodata 0, marks the unsegmented pixels, which count as label 0 unless `with_footprint`.
    """
    with reading():
        raster = open_raster(source) if with_footprint and like is None else _open(source, like)
    if admit is not None:
        admit(raster.sizes, raster.dtype)
    with reading():
        labels = _as_labels(raster.loaded()).whole()
    if like is not None and labels.shape[0] != like.shape[0]:
        labels.pixels = labels.pixels.repeat(like.shape[0], axis=0)
        labels.valid = None if labels.valid is None else labels.valid.repeat(like.shape[0], axis=0)
    return labels


def open_labels(path: Path, *, like: Like | None = None) -> StoredImage:
    """`read_labels` in chunks. A map with one frame keeps one frame, whatever `like` has."""
    with reading():
        return _as_labels(chunked(_open(path, like)))


def read_mask(source: Source, like: Like, per_slice: bool = False) -> np.ndarray:
    """Where a mask is not zero, black, transparent or nodata: (T or 1, Z, Y, X); `per_slice`, Z may be 1."""
    with reading():
        return _as_mask(_open(source, like, per_slice).loaded()).whole().pixels[:, 0]


def open_mask(path: Path, like: Like, per_slice: bool = False) -> StoredImage:
    """`read_mask` in chunks: one channel of booleans."""
    with reading():
        return _as_mask(chunked(_open(path, like, per_slice)))


def read_memberships(source: Source, like: Like) -> np.ndarray:
    """Memberships as (T, classes, Z, Y, X) float32."""
    with reading():
        raster = lined_up(open_raster(source), like, classes=True)
        if raster.dtype.kind != "f" and raster.coding.rescale is None:
            raise InputError(f"memberships must be floating-point, not {raster.dtype}; check the file")
        return StoredImage.of(raster, _memberships).whole().pixels


def _open(source: Source, like: Like | None, per_slice: bool = False) -> Raster:
    raster = replace(open_raster(source), footprint=None)
    if like is None:
        return raster
    if raster.kind == "dicom":
        raster = module_for("dicom").on_slices_of(like, raster)
    return lined_up(raster, like, per_slice=per_slice)


def _as_labels(raster: Raster) -> StoredImage:
    return StoredImage.of(raster, label_meaning(raster))


def _as_mask(raster: Raster) -> StoredImage:
    return StoredImage.of(raster, mask_meaning(raster))


def _memberships(raster: Raster, block: np.ndarray) -> Block:
    return stored_values(raster.recoded(alpha=None), block)[0].astype(np.float32, copy=False), None
