"""Learns the classes: from the marked pixels first, then from the unmarked ones around them too."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fuzzyseg.core.grid import spread_out
from fuzzyseg.engine.blocks import Box, Sums, all_of, boxes, shifted, with_halo
from fuzzyseg.engine.frame import Frame, Source
from fuzzyseg.engine.scale import Scale
from fuzzyseg.engine.scene import Scene
from fuzzyseg.engine.settings import Settings
from fuzzyseg.engine.solvers.base import Fit
from fuzzyseg.errors import InputError
from fuzzyseg.methods.taught import features
from fuzzyseg.methods.taught.edges import with_edges
from fuzzyseg.methods.taught.exposure import Marked, Reference, sample_of, shares_of
from fuzzyseg.methods.taught.network import Examples, Network, softmax, train
from fuzzyseg.methods.taught.solver import HALO

_TILE = (1, 512, 512)
_MARKED_AREA, _UNMARKED_AREA = 1 << 23, 1 << 20  # the pixels of the tiles that each kind is taken from
_PER_TILE = 2000  # pixels of each class
_FIRST, _SECOND = (150, 0.005), (300, 0.001)  # each training's steps, and the price of a weight
_ROUNDS = 3
_MARKED_WEIGHT = 0.3  # in the second training
_BALANCE = 0.5  # unmarked classes weigh as their size to the power of 1 less this
_LEAST_SPREAD = 0.03  # of a term, in working units


@dataclass
class _Tile:
    """A part of one slice that has strokes."""

    source: Source
    image: int
    box: Box

    def read(self) -> Frame:
        outer, own = with_halo(self.box, (0, features.REACH, features.REACH), self.source.shape)
        return replace(self.source.read(outer), own=own).checked()


def _count_marks(block: Frame) -> Sums:
    """By the corner of the tile, and the label."""
    block, counts = block.read(block.inner).checked(), Sums()
    marks = _marks(block)
    start = [origin // side * side for origin, side in zip(block.origin, _TILE, strict=True)]
    for box in boxes(
        tuple(slice(first, side.stop) for first, side in zip(start, block.place, strict=True)), _TILE
    ):
        part = marks[
            tuple(
                slice(max(side.start - origin, 0), side.stop - origin)
                for side, origin in zip(box, block.origin, strict=True)
            )
        ]
        found = np.bincount(part[part > 0])
        counts.update(
            {
                (*(side.start for side in box), int(label)): int(found[label])
                for label in np.flatnonzero(found)
            }
        )
    return counts


def _marks(frame: Frame) -> np.ndarray:
    assert frame.scribbles is not None
    return frame.scribbles if frame.valid is None else frame.scribbles * frame.valid


def _tiles(sources: Sequence[Source]) -> tuple[list[_Tile], list[int]]:
    """The tiles with strokes, in an order whose every beginning is spread over classes and images; the labels."""
    by_label: dict[int, list[tuple[int, ...]]] = {}
    for image, source in enumerate(sources):
        for *corner, label in sorted(source.total(_count_marks)):
            by_label.setdefault(label, []).append((image, *corner))
    labels = sorted(by_label)
    if len(labels) < 2:
        found = f"only class {labels[0]}" if labels else "nothing, or only masked pixels"
        raise InputError(
            f"the scribbles mark {found}; 0, black and transparent are unmarked, "
            "so draw on the background too, with a number or colour of its own"
        )
    mixed = [
        [places[n] for n in (np.arange(len(places)) * 0.618 % 1).argsort()]
        for places in map(by_label.get, labels)
    ]
    tiles = []
    for image, *corner in dict.fromkeys(filter(None, itertools.chain(*itertools.zip_longest(*mixed)))):
        ends = np.minimum(np.add(corner, _TILE), sources[image].shape).tolist()
        tiles.append(_Tile(sources[image], image, tuple(map(slice, corner, ends))))
    return tiles, labels


def _within(tiles: list[_Tile], area: int, fewest: int) -> list[_Tile]:
    areas = np.cumsum([math.prod(side.stop - side.start for side in tile.box) for tile in tiles])
    return tiles[: max(int(areas.searchsorted(area, "right")), fewest)]


def _some_of_each(groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Flat places from every group above 0, and how many pixels each stands for."""
    places, weights = [np.zeros(0, int)], [np.zeros(0)]
    for group in np.flatnonzero(np.bincount(groups.ravel())[1:]) + 1:
        members = np.flatnonzero(groups == group)
        places.append(members[spread_out(len(members), _PER_TILE)])
        weights.append(np.full(len(places[-1]), len(members) / len(places[-1])))
    return np.concatenate(places), np.concatenate(weights)


def _at(planes: np.ndarray, places: np.ndarray) -> np.ndarray:
    """(pixel, plane) values of (plane, z, y, x) ones."""
    return planes[:, *np.unravel_index(places, planes.shape[1:])].T


class _Lesson:
    """The scribbled tiles, visited once for each stage so that only one is in memory."""

    def __init__(self, sources: Sequence[Source], scale: Scale) -> None:
        tiles, self.labels = _tiles(sources)
        self.scale, self.classes = scale, len(self.labels)
        self.tiles, self.studied = (
            _within(tiles, area, self.classes) for area in (_MARKED_AREA, _UNMARKED_AREA)
        )
        self.places, values, marks = [], [], []
        for tile in self.tiles:
            frame = tile.read()
            frame = frame.read(frame.inner)
            self.places.append(places := _some_of_each(_marks(frame))[0])
            values.append(scale.to_working(_at(frame.pixels, places).astype(float)))
            marks.append(np.searchsorted(self.labels, _marks(frame).ravel()[places]))
        images = np.repeat([tile.image for tile in self.tiles], list(map(len, marks)))
        self.values, self.marks = np.concatenate(values), np.concatenate(marks)
        samples = {image: sample_of(sources[image], scale) for image in sorted(set(images.tolist()))}
        marked = [
            Marked(sample, self.values[images == image], self.marks[images == image])
            for image, sample in samples.items()
        ]
        self.reference = Reference.of(marked, self.classes)
        self.exposures = {image: self.reference.exposure(sample) for image, sample in samples.items()}
        for image, (gain, offset) in self.exposures.items():
            self.values[images == image] = gain * self.values[images == image] + offset
        self.components = features.components_of(self.values, self.marks)

    def _sheet(self, tile: _Tile) -> tuple[Frame, features.Sheet]:
        frame = tile.read()
        return frame, features.Sheet(
            Scene.of(frame, self.scale, 0), 0, self.components, self.exposures[tile.image]
        )

    def marked(self) -> tuple[Examples, np.ndarray]:
        """The marked pixels, with every class weighing the same; and the features of a sample of all pixels."""
        marked, sample = [], []
        for number, (tile, places) in enumerate(zip(self.tiles, self.places, strict=True)):
            frame, sheet = self._sheet(tile)
            planes = sheet.grid.view(sheet.features)[:, *frame.inner]
            marked.append(_at(planes, places))
            if number < len(self.studied):
                sample.append(_at(planes, _some_of_each(sheet.grid.view(sheet.grid.valid)[frame.inner])[0]))
        weights = 1 / np.bincount(self.marks)[self.marks] / self.classes
        return Examples(np.concatenate(marked), np.eye(self.classes)[self.marks], weights), np.concatenate(
            sample
        )

    def unmarked(self, network: Network) -> Examples:
        """All pixels, with the memberships that `network` and the local centres give them."""
        parts = []
        for tile in self.studied:
            frame, sheet = self._sheet(tile)
            scores = with_edges(sheet, network.planes(sheet.grid, sheet.features), _ROUNDS)
            planes, scores, valid = (
                sheet.grid.view(part)[..., *frame.inner]
                for part in (sheet.features, scores, sheet.grid.valid)
            )
            marks = _marks(frame)[frame.inner]
            places, weights = _some_of_each((scores.argmax(0) + 1) * valid)
            memberships, marks = softmax(_at(scores, places)), marks.ravel()[places]
            memberships[marks > 0] = marks[marks > 0, None] == self.labels
            parts.append((_at(planes, places), memberships, weights))
        values, memberships, weights = map(np.concatenate, zip(*parts, strict=True))
        classes = memberships.argmax(1)
        weights *= np.bincount(classes, weights)[classes] ** -_BALANCE
        return Examples(values, memberships, weights / weights.sum())


def learn(sources: Sequence[Source], scale: Scale, settings: Settings) -> Fit:
    lesson = _Lesson(sources, scale)
    marked, sample = lesson.marked()
    terms, prices = features.terms(len(lesson.components))
    values = marked.features @ terms
    terms = np.vstack([terms, -values.mean(0)]) / (values.std(0) + _LEAST_SPREAD)
    network = train(marked, terms, _FIRST[1] * prices, _FIRST[0])
    unmarked = lesson.unmarked(network.favouring(np.log(shares_of(network(sample)))))
    marked = marked._replace(weights=marked.weights * _MARKED_WEIGHT / (1 - _MARKED_WEIGHT))
    both = Examples(*map(np.concatenate, zip(marked, unmarked, strict=True)))
    network = train(both, terms, _SECOND[1] * prices, _SECOND[0])
    statistics = {
        "components": lesson.components.tolist(),
        "network": _stored(network),
        "exposure": _stored(lesson.reference),
        "halo": list(HALO),
    }
    centers = np.array([lesson.values[lesson.marks == k].mean(0) for k in range(lesson.classes)])
    return Fit(centers, statistics, _FIRST[0] + _SECOND[0], True, labels=tuple(lesson.labels))


def _stored(part: Any) -> dict[str, Any]:
    return {name: np.asarray(value).tolist() for name, value in part._asdict().items()}
