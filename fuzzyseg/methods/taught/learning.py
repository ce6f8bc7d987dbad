"""Learns the classes: from the marked pixels first, then from the unmarked ones around them too."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fuzzyseg.core.grid import spread_out
from fuzzyseg.engine.frame import Frame, Source
from fuzzyseg.engine.scale import Scale
from fuzzyseg.engine.scene import Scene
from fuzzyseg.engine.settings import Settings
from fuzzyseg.engine.solvers.base import Fit
from fuzzyseg.methods.taught import features
from fuzzyseg.methods.taught.edges import with_edges
from fuzzyseg.methods.taught.exposure import Exposure, Marked, Reference, sample_of
from fuzzyseg.methods.taught.network import Examples, Network, shares_of, softmax, train
from fuzzyseg.methods.taught.solver import HALO
from fuzzyseg.methods.taught.tiles import Tile, find_tiles, first_tiles, marks_of
from fuzzyseg.runtime.lanes import Planes

_MARKED_AREA, _UNMARKED_AREA = 1 << 23, 1 << 20  # the pixels of the tiles that each kind is taken from
_PER_TILE = 2000  # pixels of each class
_FIRST_STEPS, _SECOND_STEPS = 250, 300
_FIRST_PRICE, _SECOND_PRICE = 0.005, 0.001  # of a weight; the second training has far more examples
_ROUNDS = 3  # of placing the edges
_MARKED_WEIGHT = 0.3  # their share of the second training
_DRAWS = 20_000  # of examples for it
_LEAST_SPREAD = 0.03  # of a term, in working units


def learn(sources: Sequence[Source], scale: Scale, settings: Settings) -> Fit:
    lesson = _Lesson(sources, scale, settings.as_is)
    marked, sample = lesson.marked()
    terms, prices = features.terms(len(lesson.components))
    values = marked.features @ terms
    terms = np.vstack([terms, -values.mean(0)]) / (values.std(0) + _LEAST_SPREAD)
    network = train(marked, terms, _FIRST_PRICE * prices, _FIRST_STEPS)
    # Strokes say nothing of how common a class is. The unmarked pixels do.
    unmarked = lesson.unmarked(network.favouring(np.log(shares_of(network(sample)))))
    marked = marked._replace(weights=marked.weights * _MARKED_WEIGHT / (1 - _MARKED_WEIGHT))
    both = _drifted(Examples(*map(np.concatenate, zip(marked, unmarked, strict=True))))
    statistics = {
        "components": _rounded(lesson.components),
        "network": _stored(train(both, terms, _SECOND_PRICE * prices, _SECOND_STEPS)),
        "exposure": None if settings.as_is else _stored(lesson.reference),
        "halo": list(HALO),
    }
    centers = np.array([lesson.values[lesson.marks == k].mean(0) for k in range(len(lesson.labels))])
    return Fit(centers, statistics, _FIRST_STEPS + _SECOND_STEPS, True, labels=tuple(lesson.labels))


def _drifted(examples: Examples) -> Examples:
    """So that of two cues that serve in the taught images, the one that outlasts a change of light is learnt."""
    random, weights = np.random.default_rng(0), examples.weights
    drawn = random.choice(len(weights), _DRAWS, p=weights / weights.sum())
    values, memberships = examples.features[drawn], examples.memberships[drawn]
    return Examples(features.drifted(values, memberships, random), memberships, np.ones(_DRAWS))


class _Lesson:
    """The scribbled tiles. Each stage reads them anew, so that only one is in memory."""

    values: np.ndarray
    """The (pixel, channel) working values under the strokes, with exposure evened out."""
    marks: np.ndarray
    """Their classes, from 0."""

    def __init__(self, sources: Sequence[Source], scale: Scale, as_is: bool) -> None:
        tiles, self.labels = find_tiles(sources)
        self.scale, classes = scale, len(self.labels)
        self.tiles = first_tiles(tiles, _MARKED_AREA, classes)
        self.studied = first_tiles(tiles, _UNMARKED_AREA, classes)
        self.places, values, marks = zip(*map(self._under_strokes, self.tiles), strict=True)
        self.values, self.marks = np.concatenate(values), np.concatenate(marks)
        images = np.repeat([tile.image for tile in self.tiles], list(map(len, marks)))
        self.exposures = dict.fromkeys(images.tolist(), Exposure(1.0, np.zeros(self.values.shape[1])))
        if not as_is:
            self._even_out(sources, images)
        self.components = features.components_of(self.values, self.marks)

    def _under_strokes(self, tile: Tile) -> tuple[np.ndarray, ...]:
        frame = tile.source.read(tile.box).checked()
        marks = marks_of(frame)
        places = _some_of_each(marks)[0]
        values = self.scale.to_working(_at(frame.pixels, places).astype(float))
        return places, values, np.searchsorted(self.labels, marks.ravel()[places])

    def _even_out(self, sources: Sequence[Source], images: np.ndarray) -> None:
        marked = {
            image: Marked(
                sample_of(sources[image], self.scale),
                self.values[images == image],
                self.marks[images == image],
            )
            for image in self.exposures
        }
        self.reference = Reference.of(list(marked.values()), len(self.labels))
        for image, (sample, values, _) in marked.items():
            gain, offsets = self.exposures[image] = self.reference.exposure(sample, self.scale)
            self.values[images == image] = gain * values + offsets

    def _sheet(self, tile: Tile) -> tuple[Frame, features.Sheet]:
        frame = tile.read()
        scene = Scene.of(frame, self.scale, 0)
        return frame, features.Sheet(scene, 0, self.components, self.exposures[tile.image])

    def marked(self) -> tuple[Examples, np.ndarray]:
        """The marked pixels, with every class weighing the same; and the features of a sample of all pixels."""
        marked, sample, classes = [], [], len(self.labels)
        for number, (tile, places) in enumerate(zip(self.tiles, self.places, strict=True)):
            frame, sheet = self._sheet(tile)
            planes, valid = _own(frame, sheet, sheet.features, sheet.grid.valid)
            marked.append(_at(planes, places))
            if number < len(self.studied):
                sample.append(_at(planes, _some_of_each(valid)[0]))
        weights = 1 / np.bincount(self.marks)[self.marks] / classes
        return Examples(np.concatenate(marked), np.eye(classes)[self.marks], weights), np.concatenate(sample)

    def unmarked(self, network: Network) -> Examples:
        """Pixels from all over, with the memberships that `network` and the local centres give them."""
        parts = []
        for frame, sheet in map(self._sheet, self.studied):
            scores = with_edges(sheet, network, _ROUNDS)
            planes, scores, valid = _own(frame, sheet, sheet.features, scores, sheet.grid.valid)
            places, weights = _some_of_each((scores.argmax(0).astype(np.uint8) + 1) * valid)
            memberships, marks = softmax(_at(scores, places)), marks_of(frame).ravel()[places]
            memberships[marks > 0] = marks[marks > 0, None] == self.labels
            parts.append((_at(planes, places), memberships, weights))
        values, memberships, weights = map(np.concatenate, zip(*parts, strict=True))
        classes = memberships.argmax(1)
        weights /= np.sqrt(np.bincount(classes, weights))[classes]  # so that a rare class is not drowned
        return Examples(values, memberships, weights / weights.sum())


def _own(frame: Frame, sheet: features.Sheet, *planes: Planes) -> list[Planes]:
    views: list[Planes] = [sheet.grid.view(each) for each in planes]
    return [view[..., *frame.inner] for view in views]


def _some_of_each(groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Flat places from every group above 0, of which there is one at least; and the pixels that each stands for."""
    places, weights = [], []
    for group in np.flatnonzero(np.bincount(groups[groups > 0])):
        members = np.flatnonzero(groups == group)
        places.append(members[spread_out(len(members), _PER_TILE)])
        weights.append(np.full(len(places[-1]), len(members) / len(places[-1])))
    return np.concatenate(places), np.concatenate(weights)


def _at(planes: Planes, places: np.ndarray) -> np.ndarray:
    """The (pixel, plane) values of (plane, z, y, x) ones."""
    return planes[:, *np.unravel_index(places, planes.shape[1:])].T


def _stored(part: Network | Reference) -> dict[str, Any]:
    return {name: _rounded(values) for name, values in part._asdict().items()}


def _rounded(values: np.ndarray) -> Any:
    """With no more digits than float32 has."""
    return np.asarray(values, np.float32).astype(str).astype(float).tolist()
