"""Validity indices: how crisp and compact a fuzzy partition is, whether or not it is right."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from itertools import combinations

import numpy as np

from fuzzyseg.errors import InputError
from fuzzyseg.metrics.arrays import blocks, channels_first, check_shapes

# Stands in for 0 under the logarithm. Its square is not subnormal, which would be slow.
_NEGLIGIBLE = 1e-18
_LARGEST_SUM = 1.1  # stored or filtered memberships do not add up exactly


@dataclass(frozen=True)
class PartitionSums:
    """Totals over the segmented pixels, from which the validity indices follow.

    `scatter` is in units of the squared gap between the two closest centres, and NaN if there is none.
    """

    pixels: int = 0
    squares: float = 0.0
    entropy: float = 0.0
    scatter: float = 0.0

    def __add__(self, other: PartitionSums) -> PartitionSums:
        return PartitionSums(*map(operator.add, astuple(self), astuple(other)))

    def vpc(self) -> float:
        return self.squares / (self.pixels or math.nan)

    def vpe(self, base: float = math.e) -> float:
        return self.entropy / (self.pixels or math.nan) / math.log(base)

    def vxb(self) -> float:
        return self.scatter / (self.pixels or math.nan)


def partition_sums(
    memberships: np.ndarray,
    samples: np.ndarray | None = None,
    centers: np.ndarray | None = None,
    *,
    mask: np.ndarray | None = None,
) -> PartitionSums:
    """The totals for (class, ...) memberships; for the scatter, also (channel, ...) samples.

    Without (class, channel) `centers`, they are the means of the samples weighted by squared memberships.
    A centre that is NaN belongs to an empty class, and is left out.
    """
    present: dict[int, np.ndarray] = {}
    if samples is not None:
        centers = (
            _weighted_means(memberships, samples, mask) if centers is None else np.asarray(centers, float)
        )
        rows = enumerate(centers.reshape(len(centers), len(samples), 1))
        present = {k: center for k, center in rows if np.isfinite(center).all()}
    gap = min((math.hypot(*(a - b).flat) for a, b in combinations(present.values(), 2)), default=0.0)
    pixels, squares, entropy, scatter = 0, 0.0, 0.0, 0.0 if gap else math.nan
    for u, x in _membership_blocks(memberships, samples, mask):
        pixels += u.shape[1]
        for k, own in enumerate(u):
            floored = np.maximum(own, _NEGLIGIBLE)
            squares += float(floored @ floored)
            entropy -= float(own @ np.log(floored))
            if gap and k in present:
                offsets = x - present[k].astype(x.dtype)
                offsets *= floored
                offsets *= 1 / gap
                scatter += float(np.vdot(offsets, offsets))
    return PartitionSums(pixels, squares, entropy, scatter)


def vpc(memberships: np.ndarray, *, mask: np.ndarray | None = None) -> float:
    """The partition coefficient of (class, ...) memberships: 1 when crisp, 1/c when wholly fuzzy."""
    return partition_sums(memberships, mask=mask).vpc()


def vpe(memberships: np.ndarray, *, base: float = math.e, mask: np.ndarray | None = None) -> float:
    """The partition entropy of (class, ...) memberships: 0 when crisp, log c when wholly fuzzy."""
    return partition_sums(memberships, mask=mask).vpe(base)


def vxb(
    memberships: np.ndarray,
    image: np.ndarray,
    centers: np.ndarray | None = None,
    *,
    mask: np.ndarray | None = None,
    channel_axis: int | None = None,
) -> float:
    """The Xie-Beni index: scatter within classes over the squared gap of the two closest centres.

    Without `centers`, they are the means of `image` weighted by squared memberships.
    """
    return partition_sums(memberships, channels_first(image, channel_axis), centers, mask=mask).vxb()


def _weighted_means(memberships: np.ndarray, samples: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    sums, weights = np.zeros((len(memberships), len(samples))), np.zeros((len(memberships), 1))
    for u, x in _membership_blocks(memberships, samples, mask):
        squares = np.square(u, dtype=float)
        sums += np.einsum("ki,ci->kc", squares, x)
        weights[:, 0] += squares.sum(axis=1)
    return sums / np.where(weights > 0, weights, np.nan)


def _membership_blocks(
    memberships: np.ndarray, samples: np.ndarray | None, mask: np.ndarray | None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """(class, n) memberships and (channel, n) samples, without pixels that belong to no class."""
    memberships = np.asarray(memberships)
    if samples is None:
        samples = np.empty((0, *memberships.shape[1:]), np.float32)
    check_shapes(memberships=memberships[0], image=samples[0] if len(samples) else None, mask=mask)
    for block in blocks(memberships.shape[1:]):
        u, x = _floats(memberships[:, *block]), _floats(samples[:, *block])
        sums = u.sum(axis=0)
        chosen = (sums > 0) & np.isfinite(x).all(axis=0)
        if mask is not None:
            chosen &= np.asarray(mask[block], bool).ravel()
        if sums.max(initial=0, where=chosen) > _LARGEST_SUM:
            raise InputError(
                "the memberships add up to more than 1 along their first axis; put the class axis first"
            )
        if not chosen.all():
            u, x = u.compress(chosen, axis=1), x.compress(chosen, axis=1)
        yield u, x


def _floats(planes: np.ndarray) -> np.ndarray:
    """(plane, ...) as (plane, n) in the narrowest floating type that holds them."""
    flat = planes.reshape(len(planes), math.prod(planes.shape[1:]))
    return flat.astype(np.result_type(planes.dtype, np.float32), copy=False)
