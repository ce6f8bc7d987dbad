"""Finds the classes of a picture: the candidate with the highest score."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Iterator

import numpy as np

from fuzzyseg.methods.adaptive import constants
from fuzzyseg.methods.adaptive.clarity import Judge
from fuzzyseg.methods.adaptive.division import MOST_SEARCHED, Cloud, Division, class_means
from fuzzyseg.methods.adaptive.picture import Picture, grown


class Candidate:
    """A division of `values`, which are the picture's after some blur and correction. It is scored on demand."""

    def __init__(self, judge: Judge, values: np.ndarray, division: Division) -> None:
        self._judge, self.values, self.division = judge, values, division
        self.least_share = float(division.shares.min())

    def __len__(self) -> int:
        return len(self.division)

    @functools.cached_property
    def labels(self) -> np.ndarray:
        return self.division.assign(self.values)

    @functools.cached_property
    def sampled_labels(self) -> np.ndarray:
        return self.division.assign(self._judge.picture.sampled(self.values))

    @functools.cached_property
    def clarity(self) -> float:
        return self._judge.clarity(self.labels, len(self)) if len(self) <= MOST_SEARCHED else math.inf

    @functools.cached_property
    def score(self) -> float:
        # A background can make peaks of any height where there were none, so their worth is bounded.
        return self.clarity + constants.PEAKS * min(max(self.division.saving, 0), 0.5)

    @functools.cached_property
    def _levelness(self) -> np.ndarray:
        """The share of each class that lies on no slope, over that of the class with the second most."""
        if not 2 < len(self) <= MOST_SEARCHED:
            return np.ones(len(self))
        centers, labels = self.division.centers, self.sampled_labels
        squared_gaps = np.sort(((centers[:, None] - centers) ** 2).sum(-1))[:, 1]
        is_level = self._judge.steepness < constants.LEVEL * squared_gaps[labels]
        shares = class_means(is_level[None], self._judge.picture.weights, labels, len(self))[:, 0] + 1e-9
        return shares / np.sort(shares)[-2]

    @property
    def real_classes(self) -> int:
        """Those that are more than the slope between two others."""
        return int(np.count_nonzero(self._levelness >= 1 / 10))

    @property
    def large_classes(self) -> int:
        return int(np.count_nonzero(self.division.shares > constants.SPECK))

    @property
    def is_solid(self) -> np.ndarray:
        """For each class, whether it is neither small, nor the steepest and largely a slope."""
        is_slope = (self._levelness < 1 / 3) & (self._levelness == self._levelness.min())
        return (self.division.shares > constants.SPECK) & ~is_slope

    @property
    def is_tail(self) -> np.ndarray:
        """For each class, whether it is small and no peak of the histogram."""
        return (self.division.shares <= constants.SPECK) & (self.division.gaps().min(1) <= constants.PEAKED)

    @functools.cached_property
    def is_obvious(self) -> bool:
        """Whether its classes are so large and so far apart that no rival is worth trying."""
        return self.division.is_resolved and bool(self.is_solid.all())

    def replaces(self, other: Candidate) -> bool:
        """Whether it does better with fewer classes. It may merge tails; if far better, all that are not solid."""
        is_far_better = self.score > other.score + constants.FIRST_PRICE
        is_kept = other.is_solid if is_far_better else ~other.is_tail
        kept = other.division.centers[is_kept]
        return (
            self.score > other.score
            and self.division.gaps().min() > constants.SMOOTHED_GAP
            and len(set(self.division.assign(kept.T))) == len(kept)
        )

    @property
    def has_peaks(self) -> bool:
        """Whether each class is large, and a peak of the histogram."""
        return self.least_share > 2 * constants.SPECK and self.division.gaps().min() > constants.PEAKED

    @property
    def is_clear(self) -> bool:
        return self.is_obvious or self.score > constants.CLEAR


def best(candidates: Iterable[Candidate]) -> Candidate:
    """Those that lost a class on the way come last."""
    rivals = list(candidates)
    most = max(rival.real_classes for rival in rivals)
    rivals = [rival for rival in rivals if rival.real_classes == most]
    return max(rivals, key=lambda rival: rival.score) if len(rivals) > 1 else rivals[0]


class Search:
    def __init__(self, picture: Picture) -> None:
        self.picture, self.judge = picture, Judge(picture)
        self._clouds: dict[float, Cloud] = {}
        self._found: dict[int, list[list[Candidate]]] = {}

    def cloud_of(self, values: np.ndarray) -> Cloud:
        return Cloud(self.picture.sampled(values), self.picture.weights)

    def _cloud(self, width: float) -> Cloud:
        if width not in self._clouds:
            self._clouds[width] = self.cloud_of(self.picture.smoothed(width))
        return self._clouds[width]

    def divided(self, values: np.ndarray, classes: int) -> Candidate:
        return best(Candidate(self.judge, values, each) for each in self.cloud_of(values).divisions(classes))

    def leader(self, classes: int) -> Candidate:
        """The best of the picture as it is."""
        return best(itertools.chain(*self._rivals(classes)))

    def _rivals(self, classes: int) -> list[list[Candidate]]:
        """For each blur. Wider ones are tried for as long as they pay."""
        if classes not in self._found:
            self._found[classes] = self._obvious(classes) or list(self._by_blur(classes))
        return self._found[classes]

    def _obvious(self, classes: int) -> list[list[Candidate]]:
        for width in constants.BLURS:
            even = Candidate(self.judge, self.picture.smoothed(width), self._cloud(width).even(classes))
            is_broad = width < constants.BLURS[-1] or even.has_peaks  # the widest blur makes a band of a line
            if not 1 < classes <= MOST_SEARCHED or (len(even) == classes and is_broad and even.is_obvious):
                return [[even]]
        return []

    def _by_blur(self, classes: int) -> Iterator[list[Candidate]]:
        leader = even = None
        for width in constants.BLURS:
            values = self.picture.smoothed(width)
            yield (
                rivals := [
                    Candidate(self.judge, values, each) for each in self._cloud(width).divisions(classes)
                ]
            )
            leader = best([leader, *rivals] if leader else rivals)
            is_rising = even is None or leader in rivals or rivals[0].score > even.score
            if not is_rising and leader.score > constants.FIRST_PRICE:
                return
            even = rivals[0]

    def counts(self, most: int = MOST_SEARCHED) -> dict[int, float]:
        """The score of each number of classes, less their price, up to where more stop paying."""
        scores = {1: 0.0}
        for classes in range(2, most + 1):
            if (found := self.leader(classes)).real_classes == classes:
                score = found.score - constants.FIRST_PRICE - constants.CLASS_PRICE * (classes - 2)
                # Two close classes explain few edges beside a far one, but that does not make them one.
                highest = max(scores.values())
                is_sure = found.is_obvious or (found.has_peaks and score > highest - constants.FIRST_PRICE)
                scores[classes] = max(score, highest + constants.CLASS_PRICE) if is_sure else score
            if classes > max(scores, key=scores.__getitem__) + 3:
                break
        return scores

    def count(self, most: int = MOST_SEARCHED) -> int:
        scores = self.counts(most)
        return max(scores, key=scores.__getitem__)

    def at_most(self, classes: int) -> Candidate:
        """The leader, or one with fewer classes if the picture has no more."""
        found = self.leader(classes)
        if classes > MOST_SEARCHED or (
            found.division.is_resolved and (found.is_obvious or found.least_share < constants.SPECK)
        ):
            return found
        # The best cut of mere noise takes off a tail. Under heavy noise, two classes show before all of them do.
        if found.score < constants.FIRST_PRICE:
            halves = self.leader(2)
            if halves.score < constants.FIRST_PRICE / (1 + (halves.least_share > constants.SURROUND)):
                return self.leader(1)
        fewer = () if found.is_solid.all() else map(self.leader, range(classes - 1, 1, -1))
        return next((each for each in fewer if each.replaces(found)), found)

    def supports(self, classes: int) -> bool:
        """Whether the picture clearly has that many classes, none of them small."""
        if not 1 < classes <= MOST_SEARCHED:
            return False
        found = self.leader(classes)
        is_clear = found.has_peaks or (found.is_clear and found.least_share > 2 * constants.SPECK)
        return is_clear and self.count(classes) == classes

    def without_specks(self, classes: int) -> Search:
        """A search of the rest, if that has all the classes without a far-off group of specks; or else this one."""
        picture = self.picture
        rim = functools.cache(lambda: picture.valid & grown(~picture.valid, True))
        rivals, width = self._rivals(classes), constants.BLURS[0]
        spare = self._cloud(width).even(classes + 1)
        for found in [*rivals[0], Candidate(self.judge, picture.smoothed(width), spare)]:
            smallest = found.division.shares.argmin()
            is_apart = found.division.gaps()[smallest].min() > constants.RESOLVED
            is_apart = is_apart or (found.least_share < constants.SPECK and rivals[-1][0].has_peaks)
            if found.least_share > constants.SURROUND or not is_apart:
                continue
            is_speck = (found.labels == smallest) & picture.valid
            valid = picture.valid & ~grown(grown(grown(is_speck)))
            # Many small objects, which would leave much of the picture out, are no specks.
            surrounds = is_speck[rim()].mean() > 4 * max(found.least_share, constants.SPECK)
            most = 2 * (found.least_share * surrounds + constants.SPECK)
            if valid.sum() > (1 - most) * picture.valid.sum():
                rest = Search(Picture(picture.values * valid, valid, picture.spacing))
                return rest if rest.supports(classes) else self
        return self
