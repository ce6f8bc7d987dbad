"""What is measured of a scene before its classes are known: its noise, its tone curve and its picture."""

from __future__ import annotations

import copy
import functools
import math

import numpy as np

from fuzzyseg.engine.scene import Scene
from fuzzyseg.methods.adaptive.division import MOST_SEARCHED
from fuzzyseg.methods.adaptive.noise import NEVER, Smoothing, measured_and_cleaned, noise_levels
from fuzzyseg.methods.adaptive.picture import Picture, reduced, tamed
from fuzzyseg.methods.adaptive.probe import Probe
from fuzzyseg.methods.adaptive.search import Search
from fuzzyseg.methods.adaptive.tone import tone_offset, toned
from fuzzyseg.runtime.lanes import Planes

_MOST_FEATURES = 4
_MOST_LEVELS = 32
_WIDE_LAG = 4


class Study:
    def __init__(
        self,
        scene: Scene,
        *,
        is_linear: bool = False,
        is_overview: bool = False,
        keeps_outliers: bool = False,
    ) -> None:
        """`is_linear` rules out a tone curve, and an overview is searched at its full size."""
        self.scene, self.probe = scene, Probe(scene)
        self._is_linear, self._is_overview = is_linear, is_overview
        levels = noise_levels(scene, self.probe)
        self.lag = _WIDE_LAG if not levels.any() and self.flatness(_WIDE_LAG) < self.flatness(1) / 3 else 1
        """How far apart pixels have to be to differ in their noise. Enlarging an image may repeat them."""
        levels = levels if self.lag == 1 else noise_levels(scene, self.probe, self.lag)
        self.noise, self.cleaned = measured_and_cleaned(scene, self.probe, math.sqrt((levels**2).mean()))
        if keeps_outliers:
            self.noise = self.noise._replace(far=NEVER, pepper=0.0, salt=0.0, strays=0.0, takes_medians=False)
            self.cleaned = scene.image
        trusted = np.maximum(levels, levels.max() / 16 + 0.5)
        self.gains = (trusted.min() / trusted)[:, None]
        """They give every channel the same noise."""
        self._smoothed: dict[float, Planes] = {}
        self._searched_channels = scene.channels

    def flatness(self, lag: int) -> float:
        """The share of pixels that equal the one `lag` further on."""
        image, probe = self.scene.image, self.probe
        beside = [probe.read(image, lag * step) for step in probe.axes]
        return float(np.equal(beside, probe.read(image)).all(1).mean(0) @ probe.weights)

    def smoothed(self, width: float) -> Planes:
        """The cleaned image, blurred. Only the last one is kept."""
        if width not in self._smoothed:
            self._smoothed = {width: Smoothing(self.scene.grid, self.scene.spacing, width)(self.cleaned)}
        return self._smoothed[width]

    @functools.cached_property
    def picture(self) -> Picture:
        grid, spacing = self.scene.grid, self.scene.spacing
        values, valid = tamed(grid.view(self.cleaned)), grid.view(grid.valid) > 0
        return (
            Picture(values, valid, spacing)
            if self._is_overview
            else reduced(values, valid, spacing, self.noise.sigma)
        )

    @functools.cached_property
    def tone(self) -> float | None:
        return None if self._is_linear else tone_offset(self.picture)

    @functools.cached_property
    def features(self) -> np.ndarray:
        """(feature, channel): a few mixtures that hold most of the signal. Loud channels count for less."""
        gains, count = np.minimum(2 * self.gains, 1), self._searched_channels
        gains[count:] = 0
        if count <= _MOST_FEATURES:
            return np.diagflat(gains)[:count].astype(np.float32)
        values = toned(self.picture.sampled(self.picture.values), self.tone) * gains
        values -= values.mean(1, keepdims=True)
        return (np.linalg.eigh(values @ values.T)[1][:, -_MOST_FEATURES:] * gains).T.astype(np.float32)

    @functools.cached_property
    def search(self) -> Search:
        picture = self.picture
        if self.tone is None and self.scene.channels == 1:
            return Search(picture)
        values = np.tensordot(self.features, toned(picture.values, self.tone), 1)
        return Search(Picture(values, picture.valid, picture.spacing))

    def for_classes(self, classes: int) -> Study:
        """Where the image's own channels show all the classes, added ones may refine them but not choose others."""
        own = self.scene.scale.own_channels
        if not own or own == self._searched_channels or classes > MOST_SEARCHED:
            return self
        return self._narrowed if self._narrowed.search.count(classes) == classes else self

    @functools.cached_property
    def _narrowed(self) -> Study:
        return self._with(_searched_channels=self.scene.scale.own_channels)

    def untoned_for(self, classes: int) -> Study:
        """Edges among bright classes can pass for roughness. The curve is dropped if it merges those classes."""
        if not self.tone or not 2 < classes <= MOST_SEARCHED:
            return self
        found = self.search.at_most(classes)
        if len(found) == 1 or found.large_classes == classes:
            return self
        rival = (plain := self._with(tone=None)).search.at_most(classes)
        is_fuller = (len(rival), rival.large_classes) > (len(found), found.large_classes)
        return plain if is_fuller and rival.is_clear else self

    def _with(self, **changes: object) -> Study:
        """A copy that searches anew."""
        other, searched = copy.copy(self), ("features", "search", "_narrowed")
        other.__dict__ = {name: value for name, value in vars(self).items() if name not in searched} | changes
        return other

    def exact_levels(self, most: int) -> np.ndarray | None:
        """The distinct (level, channel) values of a noise-free image, if it has no more than `most`."""
        if self.noise.has_impulses and self.noise.pepper and self.noise.salt:
            return None
        image, valid = self.scene.image, self.scene.grid.valid
        if _distinct(self.probe.read(image), most) is None:
            return None
        return _distinct(image.compress(valid, 1), most)


def _distinct(values: np.ndarray, most: int) -> np.ndarray | None:
    found: list[np.ndarray] = []
    while values.size and len(found) < most:
        found.append(values[:, 0])
        values = values.compress((values != values[:, :1]).any(0), 1)
    return None if values.size else np.array(found, float)


def count_classes(scene: Scene) -> tuple[int, dict[str, float]]:
    """The number of classes, and each candidate's score."""
    study = Study(scene)
    if (levels := study.exact_levels(_MOST_LEVELS)) is not None:
        # Soft edges add levels that no pixel shares with its neighbours.
        here, *beside = (study.probe.read(scene.image, step) for step in (0, *study.probe.axes))
        is_flat = np.equal(beside, here).all((0, 1))
        if is_flat.mean() > 0.5 and {*here.sum(0).tolist()} == {*here.sum(0)[is_flat].tolist()}:
            return len(levels), {str(len(levels)): 1.0}
    return study.search.count(), {
        str(count): round(score, 4) for count, score in study.search.counts().items()
    }
