"""The map from an image's own units to working units, in which its robust spread is 0..255."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fuzzyseg.core.grid import restored, spread_out
from fuzzyseg.engine.frame import Frame
from fuzzyseg.engine.outliers import spread_with_objects
from fuzzyseg.intensity import Range, range_holding

SPREAD = 255.0
_TAIL = 0.001  # of the pixels at each end, left out of the spread
_HOT_PIXELS = 24  # left out instead, for a method that cannot bear them; about as many in a full sample
_SAMPLE = 1 << 14


def extremes(frame: Frame) -> Range:
    """The lowest and highest valid samples of the image's own channels; infinities if there are none."""
    frame = frame.only_own_channels()
    pixels = frame.pixels if frame.valid is None else frame.pixels[:, frame.valid]
    return (float(pixels.min()), float(pixels.max())) if pixels.size else (np.inf, -np.inf)


def _sorted_sample(frame: Frame) -> np.ndarray:
    share = 1 if frame.valid is None else max(1, int(np.count_nonzero(frame.valid))) / frame.size
    places = np.unravel_index(spread_out(frame.size, int(_SAMPLE / share)), frame.shape)
    values = frame.pixels[:, *places]
    return np.sort((values if frame.valid is None else values[:, frame.valid[places]]).astype(float), None)


@dataclass(frozen=True)
class Scale:
    """The fields are in the image's own units, and the properties in working units."""

    offset: float
    gain: float
    nominal: Range
    extremes: Range
    median: float
    has_hot_pixels: bool
    """If so, values more than one spread outside the spread are clipped."""
    own_channels: int | None = None
    added: Sequence[Sequence[float]] = ()
    """The offset and gain of each channel after those. The other fields are about the image's own channels."""

    @classmethod
    def measure(
        cls, sample: Frame, limits: Range, dtype: np.dtype, value_range: Range | None, handles_outliers: bool
    ) -> Scale:
        """For an image of `dtype` whose valid samples span `limits`."""
        if (own := sample.own_channels) is not None:
            others = [
                replace(sample, pixels=channel[np.newaxis], own_channels=None)
                for channel in sample.pixels[own:]
            ]
            scales = [cls.measure(other, extremes(other), dtype, None, handles_outliers) for other in others]
            scale = cls.measure(sample.only_own_channels(), limits, dtype, value_range, handles_outliers)
            return replace(scale, own_channels=own, added=[[each.offset, each.gain] for each in scales])

        def exact(*values: float) -> list[float]:
            return (restored(np.array(values)) if dtype == np.float32 else np.array(values)).tolist()

        limits, values = limits if limits[0] <= limits[1] else (0.0, 0.0), _sorted_sample(sample)
        tail = int(_TAIL * len(values)) if handles_outliers else min(_HOT_PIXELS, len(values) // 100)
        ranked = values[[tail, len(values) // 2, -1 - tail]] if len(values) else (limits[0], *limits)
        lowest, highest, low, median, high = exact(*limits, *ranked)
        has_hot_pixels = False
        if low == high:
            low, high = lowest, highest
        elif not handles_outliers:
            spread, has_hot_pixels = spread_with_objects(sample, (low, high), limits)
            low, high = exact(*spread)
        nominal = range_holding(dtype, lowest, highest) if value_range is None else value_range
        gain = SPREAD / (high - low) if high > low else 1.0
        return cls(
            low, gain, (float(nominal[0]), float(nominal[1])), (lowest, highest), median, has_hot_pixels
        )

    @property
    def by_channel(self) -> Any:
        """The offsets and the gains: one of each, unless there are added channels."""
        return np.array([[self.offset, self.gain]] * (self.own_channels or 1) + list(self.added)).T

    def to_working(self, colors: np.ndarray) -> np.ndarray:
        """For (..., channel) values."""
        offsets, gains = self.by_channel
        return (colors - offsets) * gains

    def to_own(self, colors: np.ndarray) -> np.ndarray:
        offsets, gains = self.by_channel
        return colors / gains + offsets

    @property
    def is_blank(self) -> bool:
        return self.lowest == self.highest

    @property
    def zero(self) -> float:
        return -self.offset * self.gain

    @property
    def lowest(self) -> float:
        return (self.extremes[0] - self.offset) * self.gain

    @property
    def highest(self) -> float:
        return (self.extremes[1] - self.offset) * self.gain

    @property
    def black(self) -> float:
        """The bottom of the nominal range."""
        return (self.nominal[0] - self.offset) * self.gain

    @property
    def grey(self) -> float:
        """One 255th of the nominal range: the unit of the methods that assume 0..255."""
        return (self.nominal[1] - self.nominal[0]) / 255 * self.gain or 1.0
