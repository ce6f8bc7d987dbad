"""Validity indices: how crisp and compact a fuzzy partition is, whether or not it is right."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from fuzzyseg.metrics.arrays import blocks, channels_first, check_shapes


@dataclass(frozen=True)
class PartitionSums:
    """Totals over the segmented pixels, from which the validity indices follow."""

    pixels: int = 0
    squares: float = 0.0
    entropy: float = 0.0

    def __add__(self, other: PartitionSums) -> PartitionSums:
        return PartitionSums(
            self.pixels + other.pixels, self.squares + other.squares, self.entropy + other.entropy
        )

    def vpc(self) -> float:
        return self.squares / self.pixels if self.pixels else math.nan

    def vpe(self, base: float = math.e) -> float:
        return self.entropy / self.pixels / math.log(base) if self.pixels else math.nan


def partition_sums(memberships: np.ndarray, *, mask: np.ndarray | None = None) -> PartitionSums:
    sums = PartitionSums()
    for u, _, pixels in _membership_blocks(memberships, None, mask):
        logarithms = np.log(np.maximum(u, np.finfo(u.dtype).tiny))
        sums += PartitionSums(pixels, float((u * u).sum()), abs(float((u * logarithms).sum())))
    return sums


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

    Without `centers`, they are the means of `image` weighted by squared memberships. Empty classes
    (NaN centres) are left out.
    """
    samples = channels_first(image, channel_axis)
    centers = _weighted_means(memberships, samples, mask) if centers is None else np.asarray(centers, float)
    centers = centers.reshape(len(memberships), len(samples))
    present = np.flatnonzero(np.isfinite(centers).all(axis=1))
    gap = min((math.dist(a, b) for a, b in combinations(centers[present].tolist(), 2)), default=0.0)
    if not gap:
        return math.nan
    scatter, total = 0.0, 0
    for u, x, pixels in _membership_blocks(memberships, samples, mask):
        total += pixels
        for k in present:
            offsets = (x - centers[k, :, np.newaxis].astype(x.dtype)) * (u[k] / gap)
            scatter += float((offsets * offsets).sum())
    return scatter / total if total else math.nan


def _weighted_means(memberships: np.ndarray, samples: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    sums, weights = np.zeros((len(memberships), len(samples))), np.zeros((len(memberships), 1))
    for u, x, _ in _membership_blocks(memberships, samples, mask):
        squares = np.square(u, dtype=float)
        sums += np.einsum("ki,ci->kc", squares, x)
        weights[:, 0] += squares.sum(axis=1)
    return sums / np.where(weights > 0, weights, np.nan)


def _membership_blocks(
    memberships: np.ndarray, samples: np.ndarray | None, mask: np.ndarray | None
) -> Iterator[tuple[np.ndarray, np.ndarray, int]]:
    """(class, n) memberships, (channel, n) samples and n, without pixels that belong to no class."""
    memberships = np.asarray(memberships)
    if samples is None:
        samples = np.empty((0, *memberships.shape[1:]), np.float32)
    check_shapes(memberships=memberships[0], image=samples[0] if len(samples) else None, mask=mask)
    for block in blocks(memberships.shape[1:]):
        u, x = _floats(memberships[:, *block]), _floats(samples[:, *block])
        chosen = (u.sum(axis=0) > 0) & np.isfinite(x).all(axis=0)
        if mask is not None:
            chosen &= np.asarray(mask[block], bool).ravel()
        if not chosen.all():
            u, x = u.compress(chosen, axis=1), x.compress(chosen, axis=1)
        yield u, x, u.shape[1]


def _floats(planes: np.ndarray) -> np.ndarray:
    """(plane, ...) as (plane, n) in the narrowest floating type that holds them."""
    flat = planes.reshape(len(planes), math.prod(planes.shape[1:]))
    return flat.astype(np.result_type(planes.dtype, np.float32), copy=False)
