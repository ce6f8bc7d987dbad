"""Finds the classes of a picture: the candidate with the highest score."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from fuzzyseg.methods.adaptive import constants
from fuzzyseg.methods.adaptive.clarity import Clarity
from fuzzyseg.methods.adaptive.division import MOST_SEARCHED, Cloud, Division, class_means
from fuzzyseg.methods.adaptive.picture import Picture, grown


@dataclass(frozen=True, eq=False)
class Candidate:
    division: Division
    labels: np.ndarray
    real_classes: int
    """Those of the division that are more than the slope between two others."""
    clarity: float

    @property
    def score(self) -> float:
        return self.clarity + constants.PEAKS * min(max(self.division.saving, 0), 0.5)

    def __len__(self) -> int:
        return len(self.division)

    @property
    def least_share(self) -> float:
        return float(self.division.shares.min())

    @property
    def rank(self) -> tuple[int, float]:
        """Those that lost a class on the way come last."""
        return self.real_classes, self.score

    @property
    def is_obvious(self) -> bool:
        """Whether its classes are so large and so far apart that no rival is worth trying."""
        return (
            self.real_classes == len(self)
            and self.division.is_resolved
            and self.least_share > constants.SPECK
        )


def best(candidates: Iterable[Candidate]) -> Candidate:
    return max(candidates, key=lambda candidate: candidate.rank)


class Search:
    def __init__(self, picture: Picture) -> None:
        self.picture = picture
        self._clouds: dict[float, Cloud] = {}
        self._found: dict[int, list[list[Candidate]]] = {}

    @functools.cached_property
    def clarity(self) -> Clarity:
        return Clarity(self.picture)

    @functools.cached_property
    def _steepness(self) -> np.ndarray:
        return self.picture.steepness(self.picture.smoothed(constants.BLURS[0]))

    def cloud_of(self, values: np.ndarray) -> Cloud:
        return Cloud(self.picture.sampled(values), self.picture.weights)

    def _cloud(self, width: float) -> Cloud:
        if width not in self._clouds:
            self._clouds[width] = self.cloud_of(self.picture.smoothed(width))
        return self._clouds[width]

    def scored(self, values: np.ndarray, division: Division) -> Candidate:
        """For a division of `values`, which are the picture's after any blur and correction."""
        labels, classes = division.assign(values), len(division)
        if classes > MOST_SEARCHED:
            return Candidate(division, labels, classes, math.inf)
        return Candidate(
            division, labels, self._real_classes(division, labels), self.clarity(labels, classes)
        )

    def _real_classes(self, division: Division, labels: np.ndarray) -> int:
        if len(division) < 3:
            return len(division)
        labels = self.picture.sampled(labels[None])[0]
        squared_gaps = np.sort(((division.centers[:, None] - division.centers) ** 2).sum(-1))[:, 1]
        is_level = self._steepness < constants.LEVEL * squared_gaps[labels]
        shares = class_means(is_level[None], self.picture.weights, labels, len(division))[:, 0]
        return int(np.count_nonzero(shares >= np.sort(shares)[-2] / 10))

    def divided(self, values: np.ndarray, classes: int) -> Candidate:
        return best(self.scored(values, division) for division in self.cloud_of(values).divisions(classes))

    def leader(self, classes: int) -> Candidate:
        """The best of the picture as it is."""
        return best(itertools.chain(*self._rivals(classes)))

    def _rivals(self, classes: int) -> list[list[Candidate]]:
        """For each blur. Wider ones are tried for as long as they pay."""
        if classes in self._found:
            return self._found[classes]
        found = self._found[classes] = []
        for width in constants.BLURS:
            found.append([])
            for division in self._cloud(width).divisions(classes):
                found[-1].append(candidate := self.scored(self.picture.smoothed(width), division))
                if not 1 < classes <= MOST_SEARCHED or (candidate is found[0][0] and candidate.is_obvious):
                    return found
            leader = best(itertools.chain(*found))
            is_rising = len(found) == 1 or leader in found[-1] or found[-1][0].score > found[-2][0].score
            if leader.score > constants.FIRST_PRICE and not is_rising:
                break
        return found

    def counts(self, most: int = MOST_SEARCHED) -> dict[int, float]:
        """The score of each number of classes, less their price, up to where more stop paying."""
        scores = {1: 0.0}
        for classes in range(2, most + 1):
            if (found := self.leader(classes)).real_classes == classes:
                scores[classes] = found.score - constants.FIRST_PRICE - constants.CLASS_PRICE * (classes - 2)
            if classes > max(scores, key=scores.__getitem__) + 3:
                break
        return scores

    def count(self, most: int = MOST_SEARCHED) -> int:
        scores = self.counts(most)
        return max(scores, key=scores.__getitem__)

    def at_most(self, classes: int) -> Candidate:
        """The leader, or one with fewer classes if the picture has no more."""
        found = self.leader(classes)
        if found.division.is_resolved or classes > MOST_SEARCHED:
            return found
        # Under heavy noise, two classes show more plainly than all of them do.
        if (
            max(found.score, self.leader(2).score if found.score < constants.FIRST_PRICE else 0)
            < constants.FIRST_PRICE
        ):
            return self.leader(1)
        if found.least_share < constants.SPECK:
            for fewer in map(self.leader, range(classes - 1, 1, -1)):
                if fewer.score > found.score and fewer.division.gaps().min() > constants.SMOOTHED_GAP:
                    return fewer
        return found

    def supports(self, classes: int) -> bool:
        """Whether the picture clearly has that many classes, none of them small."""
        if not 1 < classes <= MOST_SEARCHED:
            return False
        found = self.leader(classes)
        is_clear = found.score > constants.CLEAR and found.least_share > 2 * constants.SPECK
        return is_clear and self.count(classes) == classes

    def without_specks(self, classes: int) -> Search:
        """A search of the rest, if that has all the classes without a far-off group of specks; or else this one."""
        picture = self.picture
        rim = functools.cache(lambda: picture.valid & grown(~picture.valid, True))
        for found in self._rivals(classes)[0]:
            smallest = found.division.shares.argmin()
            if (
                found.least_share > constants.SURROUND
                or found.division.gaps()[smallest].min() < constants.RESOLVED
            ):
                continue
            is_speck = (found.labels == smallest) & picture.valid
            valid = picture.valid & ~grown(grown(grown(is_speck)))
            is_small = found.least_share < constants.SPECK or is_speck[rim()].mean() > 0.5
            if is_small and valid.sum() > picture.valid.sum() / 2:
                rest = Search(Picture(picture.values * valid, valid, picture.spacing))
                return rest if rest.supports(classes) else self
        return self
