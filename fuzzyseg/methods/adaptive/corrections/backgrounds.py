"""The backgrounds that a picture's classes may lie on, each scored as the classes that it leaves."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fuzzyseg.methods.adaptive import constants
from fuzzyseg.methods.adaptive.corrections import surfaces
from fuzzyseg.methods.adaptive.corrections.field import Cubic
from fuzzyseg.methods.adaptive.division import Division
from fuzzyseg.methods.adaptive.probe import median_of
from fuzzyseg.methods.adaptive.search import Candidate, Search

_STREAK = 0.5  # cells


@dataclass(frozen=True)
class Shaded:
    """Classes on an even background, under a field, or on an uneven background."""

    classes: Candidate
    field: np.ndarray | None = None
    """What the picture is divided by."""
    background: np.ndarray | None = None
    """What is taken off each of its features."""
    width: float = math.inf
    """The background's finest scale, in cells."""

    @property
    def score(self) -> float:
        freedom = (self.field is not None) + 2 * (self.background is not None)
        price = constants.FIELD_PRICE * math.comb(len(self.classes), 2) * freedom
        return self.classes.score - price


def _best(rivals: Iterable[Shaded]) -> Shaded:
    return max(rivals, key=lambda rival: rival.score)


class Backgrounds:
    def __init__(self, search: Search, classes: int, zero: np.ndarray, values: np.ndarray) -> None:
        """`values` are the picture's, blurred, and `zero` is those that a field leaves unchanged."""
        self.search, self.picture, self.count, self.zero = search, search.picture, classes, zero
        self.values = values
        self.even = Shaded(search.leader(classes))
        self._level = zero.astype(np.float32)[:, None, None, None]
        self._cubic = Cubic(self.picture, self.values - self._level)
        self._slopes = self._cubic.from_slopes()
        self._sloping = self._under(self._slopes)

    def _under(self, coefficients: np.ndarray) -> Shaded:
        field = self._cubic.field(coefficients)
        return Shaded(self.search.divided(self._cubic.values / field + self._level, self.count), field)

    def _on(self, background: np.ndarray, width: float) -> Shaded:
        return Shaded(self.search.divided(self.values - background, self.count), None, background, width)

    def best_field(self) -> Shaded:
        """From the classes of the picture as it is, or from its slopes."""
        starts = (0 * self._slopes, self.even), (self._slopes, self._sloping)
        return _best(
            self._under(self._cubic.refitted(at, found.classes.division, self.zero)) for at, found in starts
        )

    def _refitted(self, start: Shaded, widths: Sequence[float], rounds: int) -> Shaded:
        """Alternate between the background that the classes leave, and the classes on that background."""
        division, labels = start.classes.division, start.classes.labels
        background = np.float32(0) if start.background is None else start.background
        for _ in range(rounds):
            rest = self.values - division.centers.T.astype(np.float32).take(labels, 1)
            misfit = np.square(rest - background).sum(0) / np.float32(4 * division.covariance.trace())
            background = surfaces.smooth_fit(rest, self.picture.valid / (1 + misfit), widths)
            cloud = self.search.cloud_of(even := self.values - background)
            division = Division(cloud, division.assign(cloud.values), division.rarity)
            labels = division.assign(even)
        found = Candidate(self.search.judge, even, cloud.settled(division.labels, division.rarity))
        return Shaded(found, None, np.asarray(background), min(widths))

    def _from_grounds(self, tries_streaks: bool) -> Iterator[Shaded]:
        """Starts that suit small or thin objects, on a background that is smooth or streaked along one axis."""
        length, *widths = (max(share * self.picture.side, 2.0) for share in constants.BACKGROUNDS)
        smooth = [surfaces.ground(self.picture, self.values, [width] * 3) for width in widths]
        for background, width in zip(smooth, widths, strict=True):
            yield self._refitted(self._on(background, width), [width] * 3, 2)
        for across in self.picture.axes if tries_streaks else ():
            shape = [_STREAK if axis == across else length for axis in range(3)]
            background = surfaces.ground(self.picture, self.values, shape)
            depths = abs(self.picture.sampled(background - smooth[0])).ravel()
            if (
                median_of(depths) > np.sqrt(np.mean(depths**2)) / 3
            ):  # they cover the surface; a lone scratch does not
                yield self._refitted(self._on(background, _STREAK), shape, 2)

    def _explained_by(self, shaded: Shaded) -> float:
        planes = (
            np.array([shaded.field])
            if shaded.background is None
            else shaded.background.mean(0, keepdims=True)
        )
        return self.search.judge.explained(planes - planes.mean())[0]

    def best(self, is_forced: bool, rivals: Sequence[Shaded] = ()) -> Shaded:
        """Unless it `is_forced`, that may be the even one."""
        found = _best([*[self.even] * (not is_forced), self.best_field(), *rivals])
        middle = [max(constants.BACKGROUNDS[1] * self.picture.side, 2.0)] * 3
        # With more classes, they would turn a photograph into a map of its edges.
        is_faint = found.classes.clarity < 1.5 * constants.CLEAR
        grounds = list(self._from_grounds(is_faint)) if is_forced or self.count == 2 else []
        found = _best([found, self._refitted(found, middle, 3), *grounds])
        # Any cut across shading or streaks explains something, but less than they do by themselves.
        is_mere_cut = found.classes.least_share > 2 * constants.SPECK and is_faint
        if (
            is_mere_cut
            and self._explained_by(self._sloping) > found.classes.score + constants.FIRST_PRICE / 2
        ):
            return self._on(surfaces.ground(self.picture, self.values, middle), middle[0])
        for ground in grounds if is_forced and not found.classes.is_clear else ():
            if ground.width == _STREAK and self._explained_by(ground) > max(
                found.classes.clarity, constants.CLEAR
            ):
                return ground
        return self._enveloped(found) if is_forced and found.classes.is_clear else found

    def _enveloped(self, found: Shaded) -> Shaded:
        """With the narrowest envelope taken off too that leaves the objects."""
        division, below = found.classes.division, 0 if found.background is None else found.background
        brightness = division.centers.sum(1)
        sign = 1 if brightness[division.shares.argmax()] > brightness @ division.shares else -1
        enough = found.classes.clarity * (1 - constants.ENVELOPE_LOSS)
        for radius in constants.ENVELOPES:
            rival = self._on(
                below + surfaces.envelope(self.picture, self.values - below, radius, sign), radius
            )
            if len(rival.classes) == len(found.classes) and rival.classes.clarity > enough:
                return rival
        return found
