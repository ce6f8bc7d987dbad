"""Finds the strokes in images of any size, so that only the tiles around them are read."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fuzzyseg.engine.blocks import Box, Shape, with_halo
from fuzzyseg.engine.frame import Frame, Source
from fuzzyseg.errors import InputError
from fuzzyseg.methods.taught.features import REACH

_TILE = (1, 512, 512)
_GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class Tile:
    source: Source
    image: int
    """The source's number."""
    box: Box

    def read(self) -> Frame:
        """With the surroundings that its features need."""
        outer, own = with_halo(self.box, (0, REACH, REACH), self.source.shape)
        return replace(self.source.read(outer), own=own).checked()


def marks_of(frame: Frame) -> np.ndarray:
    """The scribbles on a checked frame's own valid pixels."""
    assert frame.scribbles is not None
    marks = frame.scribbles[frame.inner]
    return marks if frame.valid is None else marks * frame.valid[frame.inner]


def find_tiles(sources: Sequence[Source]) -> tuple[list[Tile], list[int]]:
    """The tiles with strokes, and the labels. The first few tiles show every class, from all over the images."""
    by_label: dict[int, list[tuple[int, Shape]]] = {}
    for image, source in enumerate(sources):
        for label, corner in sorted(set(source.total(_labels_by_tile))):
            by_label.setdefault(label, []).append((image, corner))
    labels = sorted(by_label)
    if len(labels) < 2:
        found = f"only class {labels[0]}" if labels else "nothing, or only masked pixels"
        raise InputError(
            f"the scribbles mark {found}; 0, black and transparent are unmarked, "
            "so draw on the background too, with a number or colour of its own"
        )
    in_turn = itertools.zip_longest(*(_scattered(by_label[label]) for label in labels))
    tiles = []
    for image, corner in dict.fromkeys(filter(None, itertools.chain(*in_turn))):
        ends = np.minimum(np.add(corner, _TILE), sources[image].shape).tolist()
        tiles.append(Tile(sources[image], image, tuple(map(slice, corner, ends))))
    return tiles, labels


def first_tiles(tiles: list[Tile], area: int, fewest: int) -> list[Tile]:
    """As many as have `area` pixels in all."""
    areas = np.cumsum([math.prod(side.stop - side.start for side in tile.box) for tile in tiles])
    return tiles[: max(int(areas.searchsorted(area, "right")), fewest)]


def _labels_by_tile(block: Frame) -> list[tuple[int, Shape]]:
    """Each label in the block, with the corner of each tile in which it lies."""
    marks, found = marks_of(block.checked()), []
    starts = [side.start for side in block.place]
    spans = zip(block.place, _TILE, strict=True)
    for corner in itertools.product(*(range(side.start // n * n, side.stop, n) for side, n in spans)):
        first = np.subtract(corner, starts)
        part = marks[tuple(map(slice, first.clip(0), first + _TILE))]
        found += [(int(label), corner) for label in np.flatnonzero(np.bincount(part[part > 0]))]
    return found


def _scattered(places: list[tuple[int, Shape]]) -> list[tuple[int, Shape]]:
    return [places[number] for number in (np.arange(len(places)) * _GOLDEN % 1).argsort(kind="stable")]
