"""Telling a map of labels from a drawing whose tones were blended by anti-aliasing, resampling or JPEG."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

#: Gives the brightness of a whole map anew on each call, as blocks whose last axes are y and x.
Blocks = Callable[[], Iterator[np.ndarray]]

_LEVELS = 256
_RIPPLE = 8  # levels
_FEW_LEVELS = 8
_REACH = 3  # pixels; a blended edge is narrower than twice this
_STRAY_SHARE = 0.02


@dataclass(frozen=True)
class Tones:
    """A map's brightness on a scale of 256 levels, from its lowest value to its highest."""

    blocks: Blocks
    low: float
    high: float
    has_others: bool  # values between those two

    @classmethod
    def of(cls, blocks: Blocks) -> Tones:
        ends, has_others = set(), False
        for block in blocks():
            low, high = block.min(), block.max()
            ends |= {float(low), float(high)}
            has_others = has_others or bool(((block != low) & (block != high)).any())
        return cls(blocks, min(ends), max(ends), has_others or len(ends) > 2)

    def are_blended(self) -> bool:
        """Whether it has a ground, and most of its levels occur as steps or ripples rather than as regions."""
        counts, blends = self._census
        is_blend = (3 * blends >= counts)[counts > 0]
        if len(is_blend) > _FEW_LEVELS:
            ground = np.convolve(counts, np.ones(2 * _RIPPLE)).max()
            return is_blend.mean() >= 0.5 and 4 * ground >= counts.sum()
        return len(is_blend) > 3 and is_blend[1:-1].all() and not is_blend[[0, -1]].any()

    def are_two(self) -> bool:
        """Whether what is neither dark nor bright is only ever a narrow edge."""
        dark, bright = np.split(self._census[0], 2)
        medians = _median(dark), len(dark) + _median(bright)
        is_other = abs(np.arange(_LEVELS)[:, None] - medians).min(axis=1) > _LEVELS // 8
        broad = 0
        for levels in self._levels():
            broad += np.logical_and.reduce(_cross(is_other[levels], _REACH)).sum()
        return broad <= _STRAY_SHARE * min(dark.sum(), bright.sum())

    def have_haze(self) -> bool:
        """Whether much of what is not the ground can barely be told from it."""
        counts = self._census[0]
        return counts[1:_RIPPLE].sum() > _STRAY_SHARE * counts[1:].sum()

    def _levels(self) -> Iterator[np.ndarray]:
        scale = np.float32((_LEVELS - 1) / (self.high - self.low))
        for block in self.blocks():
            yield ((block - np.float32(self.low)) * scale + np.float32(0.5)).astype(np.uint8)

    @cached_property
    def _census(self) -> np.ndarray:
        """The pixels at each level, and those of them that lie alone between their neighbours."""
        census = np.zeros((2, _LEVELS), np.int64)
        for levels in self._levels():
            own, *around = _cross(levels, 1)
            is_blend = np.zeros(own.shape, bool)
            for before, after in (around[:2], around[2:]):
                # A dot or a line far from its ground is an object.
                is_ripple = np.maximum(own, before) - np.minimum(own, before) <= _RIPPLE
                is_blend |= (own != before) & (own != after) & ((before != after) | is_ripple)
            census += [np.bincount(part.ravel(), minlength=_LEVELS) for part in (own, own[is_blend])]
        return census


def _cross(planes: np.ndarray, reach: int) -> list[np.ndarray]:
    """Each pixel, and those at this distance to its left, to its right, above and below."""
    height, width = planes.shape[-2:]
    padded = np.pad(planes, [(0, 0)] * (planes.ndim - 2) + [(reach, reach)] * 2, mode="edge")
    shifts = np.multiply([(1, 1), (1, 0), (1, 2), (0, 1), (2, 1)], reach)
    return [padded[..., y : y + height, x : x + width] for y, x in shifts]


def _median(counts: np.ndarray) -> int:
    return int(counts.cumsum().searchsorted(counts.sum() / 2))
