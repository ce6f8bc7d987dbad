"""The map from an image's own units to working units, in which its robust spread is 0..255."""

from __future__ import annotations

from collections.abc import Callable, Sequence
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
_UNLIKE = 256  # times; so the channels of an 8-bit picture always share a scale


def extremes(frame: Frame) -> Range:
    """The lowest and highest valid samples of the image's own channels; infinities if there are none."""
    pixels = frame.pixels[: frame.own_channels]
    pixels = pixels if frame.valid is None else pixels[:, frame.valid]
    return (float(pixels.min()), float(pixels.max())) if pixels.size else (np.inf, -np.inf)


def _sample_of(frame: Frame) -> np.ndarray:
    """(channel, pixel)"""
    share = 1 if frame.valid is None else max(1, int(np.count_nonzero(frame.valid))) / frame.size
    places = np.unravel_index(spread_out(frame.size, int(_SAMPLE / share)), frame.shape)
    values = frame.pixels[:, *places]
    return (values if frame.valid is None else values[:, frame.valid[places]]).astype(float)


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
    """How many channels come first, if the others were added from other images."""
    channel_maps: Sequence[Sequence[float]] = ()
    """Each channel's offset and gain, where they share no scale."""
    main_channels: Sequence[int | None] = (0, None)
    """Where those channels start and stop that the first fields are about."""

    @classmethod
    def measure(
        cls, sample: Frame, limits: Range, dtype: np.dtype, value_range: Range | None, handles_outliers: bool
    ) -> Scale:
        """For an image of `dtype` whose valid samples span `limits`."""

        def exact(*values: float) -> list[float]:
            return (restored(np.array(values)) if dtype == np.float32 else np.array(values)).tolist()

        limits, values = limits if limits[0] <= limits[1] else (0.0, 0.0), np.sort(_sample_of(sample), None)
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
        """The offsets and the gains: one of each, where the channels share them."""
        return np.array(self.channel_maps or [[self.offset, self.gain]]).T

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


def scale_of(
    sample: Frame,
    limits: Range,
    dtype: np.dtype,
    value_range: Range | None = None,
    keeps_outliers: bool = True,
    by_width: bool = True,
) -> Scale:
    """`Scale.measure`, but for each channel apart where they were added or are unlike."""

    def measure(frame: Frame, limits: Range) -> Scale:
        return Scale.measure(frame, limits, dtype, value_range, keeps_outliers)

    if sample.own_channels or _are_unlike(sample, by_width):
        return _scale_by_channel(sample, limits, measure, by_width)
    return measure(sample, limits)


def _are_unlike(sample: Frame, by_width: bool) -> bool:
    """Whether their spreads lie far apart or, `by_width`, differ so much in width that one scale would lose some."""
    if len(sample.pixels) == 1 or sample.pixels.dtype == np.uint8 or not (values := _sample_of(sample)).size:
        return False
    tail = int(_TAIL * values.shape[1])
    lows, highs = np.sort(values)[:, [tail, -1 - tail]].T
    widths = (highs - lows)[highs > lows]
    return len(widths) > 0 and np.ptp([lows, highs]) > _UNLIKE * (widths.min() if by_width else widths.max())


def _scale_by_channel(
    sample: Frame, limits: Range, measure: Callable[[Frame, Range], Scale], by_width: bool
) -> Scale:
    """Added channels get scales of their own. So do unlike ones, though only `by_width` a gain, which weighs them."""
    own = sample.own_channels
    channels = [sample.channels(start, start + 1) for start in range(own or 0, len(sample.pixels))]
    scales = [measure(channel, extremes(channel)) for channel in channels]
    if own:
        main, scale = (0, own), measure(sample.channels(0, own), limits)
        scales = [scale] * own + scales
    else:
        widest = int(np.argmin([np.inf if each.is_blank else each.gain for each in scales]))
        main, scale = (widest, widest + 1), scales[widest]
    return replace(
        scale,
        has_hot_pixels=any(each.has_hot_pixels for each in scales),
        own_channels=own,
        channel_maps=[[each.offset, (each if own or by_width else scale).gain] for each in scales],
        main_channels=main,
    )
