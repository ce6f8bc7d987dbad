"""Scribbles and priors: the files by which a user says what the classes are.

Scribbles are either a map of class numbers or a drawing. A drawing has a ground (transparent, black, white
or the picture itself) and pens: the flat colours of its strokes. Blends of the two are left unmarked.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fuzzyseg.errors import InputError
from fuzzyseg.formats.alignment import Like, lined_up
from fuzzyseg.formats.faults import reading
from fuzzyseg.formats.image import AXES, Image
from fuzzyseg.formats.intensities import alpha_of, without_alpha
from fuzzyseg.formats.label_maps.values import label_meaning, stored_values
from fuzzyseg.formats.raster import Raster
from fuzzyseg.formats.reading import open_raster
from fuzzyseg.formats.stored import EVERYWHERE, Block, Meaning, StoredImage, scan

Pens = frozenset[int]
"""Colours, as 0xRRGGBB."""

_GREY = 0x010101
_MOST_PENS = 64
_LEAST_GREY_PEN = 32  # darker strokes cannot be seen on black, so they are numbers
_FEW_COLOURS = 16  # more than this are blends or a picture
_DECODER_ERROR = 8  # levels by which two programs may differ on one JPEG
_SAME_PEN = 48  # levels; among blends, a colour this near a pen is that pen's rim
_RAREST_PEN, _FEWEST_PIXELS = 0.01, 10  # among blends; the first is of the commonest pen
_LEAST_FLAT = 0.2  # of the painted pixels
_MOST_CHANGES = 0.3  # of colour from one pixel to the next; beyond it, a full map is a dithered picture
_NEVER_DRAWN = ("nifti", "zarr", "dicom")


def pens_in(path: Path, like: Like) -> Pens:
    """The colours of a drawing. One colour must be one class in all files, so they are collected first."""
    with reading():
        raster = _open(path, like)
        return frozenset(_strokes(raster, like).pens.tolist() if _is_drawing(raster) else ())


def open_scribbles(path: Path, like: Like, pens: Pens) -> StoredImage:
    """One channel of uint8 class numbers, 0 where unmarked. `pens` are those of all the run's files."""
    with reading():
        raster = _open(path, like)
        if not _is_drawing(raster):
            return StoredImage.of(raster, _Numbers(label_meaning(raster), _are_colours(pens)))
        strokes = _strokes(raster, like)
        own = frozenset(strokes.pens.tolist())
        if _are_colours(pens) and own - pens:
            raise InputError(f"the model was not taught the colour #{min(own - pens):06x}; learn a new model")
        numbers = _numbers(pens | own)
        marks = np.zeros(strokes.is_painted.shape, np.uint8)
        table = np.array([numbers[pen] for pen in strokes.pens.tolist()], np.uint8)
        marks[strokes.is_painted] = table[strokes.pens.searchsorted(strokes.colours)]
        marks = marks[:, None]
        return StoredImage.of(Raster(raster.kind, marks, marks.shape, marks.dtype, AXES), stored_values)


def read_scribbles(path: Path, like: Like, pens: Pens) -> np.ndarray:
    """`open_scribbles` in memory, as (T or 1, Z, Y, X)."""
    with reading():
        return open_scribbles(path, like, pens).whole().pixels[:, 0]


def open_priors(path: Path, like: Like) -> StoredImage:
    """A float32 channel for each class. They need not add up to 1, so bytes and percentages will do."""
    with reading():
        raster = lined_up(replace(open_raster(path), footprint=None), like, classes=True)
        return StoredImage.of(_in_parts(raster), _probabilities)


def read_priors(path: Path, like: Like) -> np.ndarray:
    """`open_priors` in memory, as (T or 1, class, Z, Y, X)."""
    with reading():
        return open_priors(path, like).whole().pixels


def _probabilities(raster: Raster, block: np.ndarray) -> Block:
    values, valid = stored_values(raster.recoded(alpha=None), block)
    return (values if valid is None else values * valid[:, None]).astype(np.float32, copy=False), None


def _open(path: Path, like: Like) -> Raster:
    raster = lined_up(replace(open_raster(path), footprint=None), like)
    if raster.coding.lossy:
        raise InputError(
            "lossy compression (JPEG) has smeared the colours of its strokes; "
            "save the drawing again from the paint program, as PNG or TIFF"
        )
    return _in_parts(raster)


def _in_parts(raster: Raster) -> Raster:
    return raster.loaded() if raster.chunks is None else raster


@dataclass(frozen=True)
class _Numbers:
    labels: Meaning
    is_beside_colours: bool

    def __call__(self, raster: Raster, block: np.ndarray) -> Block:
        labels, valid = self.labels(raster, block)
        labels = labels if valid is None else labels * valid[:, None]
        for number in (labels.min(), labels.max()):
            if not 0 <= number <= 255:
                raise InputError(f"it holds {number}; number the classes from 1 to 255, and leave the rest 0")
        if self.is_beside_colours and labels.any():
            raise InputError("it holds numbers, but other scribbles are in colour; draw them all in one way")
        return labels.astype(np.uint8, copy=False), None


def _is_drawing(raster: Raster) -> bool:
    coding, channels = raster.coding, raster.sizes[1] - (raster.coding.alpha is not None)
    if raster.kind in _NEVER_DRAWN or raster.dtype.kind != "u" or channels not in (1, 3):
        return False
    if channels == 3 or coding.alpha is not None:
        return True
    if raster.dtype != np.uint8:
        return False
    blocks = (raster.read(times, region) for times, region in scan(raster))
    counts = sum(np.bincount(block.ravel(), minlength=256) for block in blocks)
    used, commonest = np.flatnonzero(counts), int(np.argmax(counts))
    if coding.palette is None:
        return used[-1] >= _LEAST_GREY_PEN
    shown = coding.palette[commonest]
    is_blank = not shown[:3].any() or shown[:3].min() == 255 or 0 in shown[3:]
    return len(used) > _FEW_COLOURS or (commonest > 0 and bool(is_blank))


def _are_colours(pens: Pens) -> bool:
    return any(pen != (pen & 0xFF) * _GREY or not pen for pen in pens)


def _numbers(pens: Pens) -> dict[int, int]:
    """Greys are their own numbers. Colours count from 1, as in label maps, and a black pen comes last."""
    if not _are_colours(pens):
        return {pen: pen & 0xFF for pen in pens}
    if len(pens) > 255:
        raise InputError(f"the scribbles have {len(pens)} colours in all; use one colour for each class")
    return {pen: number for number, pen in enumerate(sorted(pens, key=lambda pen: (not pen, pen)), 1)}


@dataclass(frozen=True)
class _Strokes:
    is_painted: np.ndarray
    """(T, Z, Y, X)"""
    colours: np.ndarray
    """Of the painted pixels."""
    pens: np.ndarray


def _strokes(raster: Raster, like: Like) -> _Strokes:
    shown, is_opaque = _shown(raster)
    ground, is_painted = _ground(shown, is_opaque, like)
    colours = np.zeros(np.count_nonzero(is_painted), np.int32)
    for channel in np.broadcast_to(shown, (3, *shown.shape[1:])):
        colours = colours << 8 | channel[is_painted]
    pens, counts = np.unique(colours, return_counts=True)
    is_full_map = 2 * len(colours) > is_painted.size
    if not is_full_map and shown.max() >= _LEAST_GREY_PEN:
        crests = colours if ground is None else colours[_are_crests(shown, ground, is_painted)]
        pens, counts = _without_blends(pens, counts, np.bincount(pens.searchsorted(crests), None, len(pens)))
    is_speckled = len(pens) > _FEW_COLOURS and np.mean(colours[1:] != colours[:-1]) > _MOST_CHANGES
    if len(pens) > _MOST_PENS or (is_full_map and is_speckled) or counts.sum() < _LEAST_FLAT * len(colours):
        raise InputError(
            "its strokes have no flat colours, as after JPEG, dithering, resizing, a translucent brush or "
            "painting over another picture; draw with an opaque pencil on a new layer, and save it as PNG"
        )
    is_pen = np.isin(colours, pens)
    is_painted[is_painted] = is_pen
    return _Strokes(is_painted, colours[is_pen], pens)


def _shown(raster: Raster) -> tuple[np.ndarray, np.ndarray]:
    """The (1 or 3, T, Z, Y, X) bytes that a viewer shows, and where they are more than half opaque."""
    block = raster.read(slice(None), EVERYWHERE)
    alpha, shown = alpha_of(raster, block), np.moveaxis(without_alpha(raster, block), 1, 0)
    if raster.coding.palette is not None:
        shown = raster.coding.palette.T[:3, shown[0]]
    if shown.dtype != np.uint8:
        shown = (shown >> 8 * (shown.itemsize - 1) * int(shown.max() > 255)).astype(np.uint8)
    # A layer's opacity may have been turned down, to see the picture through it.
    return shown, np.ones(shown.shape[1:], bool) if alpha is None else alpha > alpha.max() // 2


def _distance(shown: np.ndarray, ground: np.ndarray) -> np.ndarray:
    return (np.maximum(shown, ground) - np.minimum(shown, ground)).max(0)


def _ground(shown: np.ndarray, is_opaque: np.ndarray, like: Like) -> tuple[np.ndarray | None, np.ndarray]:
    """What the strokes were drawn on, which is None for a clear layer, and where they are."""
    half = is_opaque.size / 2
    if np.count_nonzero(is_opaque) < half:
        return None, is_opaque
    black = np.zeros_like(shown[:1])
    grounds = [(black, 0), (~black, 0)]
    if len(np.unique(_thinned(shown[0]))) > _FEW_COLOURS:
        for copy in _copies(shown, like):  # one that is off all over, as by a palette, is far off in places
            is_inexact = np.median(_thinned(_distance(shown, copy))) > 0
            grounds.append((copy, _SAME_PEN if is_inexact else _DECODER_ERROR))
    painted = [(_distance(shown, ground) > error) & is_opaque for ground, error in grounds]
    counts = [np.count_nonzero(is_painted) for is_painted in painted]
    best = int(np.argmin(counts)) if min(counts) < half else 0
    return grounds[best][0], painted[best]


def _thinned(plane: np.ndarray) -> np.ndarray:
    return plane.ravel()[:: plane.size >> 16 | 1]


def _copies(shown: np.ndarray, like: Like) -> list[np.ndarray]:
    """The picture as the drawing may show it. Of one that is not in bytes, only the greyness is known."""
    pixels = like.pixels if isinstance(like, Image) else like.whole().pixels
    picture = np.moveaxis(pixels, 1, 0)[: 3 if pixels.shape[1] >= 3 else 1, : shown.shape[1]]
    copies = [picture] if picture.dtype == np.uint8 else []
    if copies and len(picture) < len(shown):  # it may be one chosen channel of what was drawn on
        copies += [
            np.where(is_chosen.reshape(3, 1, 1, 1, 1), picture, shown) for is_chosen in np.eye(3, dtype=bool)
        ]
    for copy in copies:
        if np.quantile(_thinned(_distance(shown, copy)), 0.75) <= _DECODER_ERROR:
            return [copy]
    is_grey = _thinned(np.ptp(shown, axis=0)) <= _DECODER_ERROR
    greys, values = (_thinned(plane)[is_grey] for plane in (shown[0], picture[0]))
    steps = np.diff(greys[values.argsort(kind="stable")].astype(int))  # any tone curve keeps the order
    is_rendering = len(steps) and abs(steps).mean() < 0.2 * abs(greys - greys.mean()).mean()
    return [shown.min(0, keepdims=True)] if is_rendering else []


def _are_crests(shown: np.ndarray, ground: np.ndarray, is_painted: np.ndarray) -> np.ndarray:
    """For each painted pixel, whether no painted neighbour is further from its ground. A blend has one."""
    t, z, y, x = np.nonzero(is_painted)
    under = ground[:, t, z, y, x]
    own, is_crest = _distance(shown[:, t, z, y, x], under), np.ones(len(x), bool)
    for down, right in ((0, 1), (1, 0), (0, -1), (-1, 0)):
        near = t, z, (y + down).clip(0, shown.shape[3] - 1), (x + right).clip(0, shown.shape[4] - 1)
        is_crest &= (_distance(shown[:, *near], under) <= own) | ~is_painted[near]
    return is_crest


def _without_blends(colours: np.ndarray, counts: np.ndarray, crests: np.ndarray) -> tuple[np.ndarray, ...]:
    """The colours that are pens, and their counts."""
    is_pen = 4 * crests >= counts
    if len(colours) > _FEW_COLOURS or not is_pen.all():
        is_pen &= crests >= max(_RAREST_PEN * crests.max(), _FEWEST_PIXELS)
        channels = np.array([colours >> 16, colours >> 8 & 0xFF, colours & 0xFF])
        for pen in (-crests).argsort(kind="stable"):
            if is_pen[pen]:
                is_pen &= (_distance(channels, channels[:, pen, None]) > _SAME_PEN) | (
                    colours == colours[pen]
                )
    return colours[is_pen], counts[is_pen]
