"""Counting and measuring the objects of a label map. It takes arrays, and knows no file and no method."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fuzzyseg.errors import InputError, UsageError
from fuzzyseg.measuring.finding import Choice, chosen_labels, find_objects
from fuzzyseg.measuring.runs import Runs
from fuzzyseg.metrics.arrays import channels_first, check_shapes

__all__ = ["Objects", "measure"]


@dataclass(frozen=True, eq=False)
class Objects:
    """The objects of one label map. Lengths are in the unit of its spacing."""

    runs: Runs = field(repr=False)
    table: dict[str, np.ndarray]
    """Columns by name, with a row for each object; `pandas.DataFrame` takes them."""
    fraction: float
    """The objects' share of the pixels in the mask."""

    @cached_property
    def numbered(self) -> np.ndarray:
        """The map with 0 for the background, and each object's number from 1."""
        return self.runs.painted()

    @property
    def count(self) -> int:
        return len(self.table["object"])

    def summary(self) -> dict[str, Any]:
        """The count, the total area or volume, the fraction, and the largest size and length."""
        extent = "area" if "area" in self.table else "volume"
        return {
            "count": self.count,
            extent: float(self.table[extent].sum()),
            "fraction": self.fraction,
            "size": int(self.table["size"].max(initial=0)),
            "length": float(self.table["length"].max(initial=0)),
        }


def measure(
    labels: ArrayLike,
    classes: Choice = None,
    *,
    image: ArrayLike | None = None,
    channel_axis: int | None = None,
    mask: ArrayLike | None = None,
    spacing: Sequence[float] | None = None,
    split: bool = False,
    min_size: int = 1,
) -> Objects:
    """Find the objects of a 2-D or 3-D label map, and measure each.

    An object is a set of pixels with one label that touch, if only at a corner.

    Parameters
    ----------
    labels
        Whole numbers or booleans, as (y, x) or (z, y, x).
    classes
        The label or labels to measure; "all" for every label but 0; or "minor" for every label but the
        commonest. By default the highest, or all where each object has a number of its own.
    image, channel_axis
        An image of the same shape, whose mean is taken over each object.
    mask
        Only the pixels where this is true count.
    spacing
        The pixel size along each axis. By default lengths are in pixels.
    split
        Cut touching objects apart where they narrow.
    min_size
        Leave out objects of fewer pixels.

    >>> measure([[1, 1, 0, 1]], spacing=(0.5, 0.5)).table["area"].tolist()
    [0.5, 0.25]
    """
    labels = _whole_numbers(np.asarray(labels))
    mask = None if mask is None else np.asarray(mask, bool)
    channels = None if image is None else channels_first(np.asarray(image), channel_axis)
    check_shapes(labels=labels, mask=mask, image=None if channels is None else channels[0])
    steps = np.ones(labels.ndim) if spacing is None else np.asarray(spacing, float)
    if steps.shape != (labels.ndim,) or not all(0 < step < math.inf for step in steps):
        raise UsageError(f"spacing must be {labels.ndim} positive numbers, not {spacing!r}")

    numbered = find_objects(labels, chosen_labels(labels, classes, mask), mask, steps if split else None)
    runs = Runs.of(numbered).of_at_least(min_size)
    sizes, centres = runs.sizes(), runs.centres()
    axes = "zyx"[-labels.ndim :]
    table = {
        "object": np.arange(1, len(sizes) + 1),
        "class": labels[runs.first_pixels()],
        "size": sizes,
        "area" if labels.ndim == 2 else "volume": sizes * steps.prod(),
        "length": runs.lengths(steps),
        **{f"centroid_{axis}": centres[:, i] * steps[i] for i, axis in enumerate(axes)},
        **{f"pixel_{axis}": centres[:, i] for i, axis in enumerate(axes)},
        "touches_edge": runs.touch_edge(),
    }
    counted = labels.size if mask is None else np.count_nonzero(mask)
    objects = Objects(runs, table, int(sizes.sum()) / counted if counted else math.nan)
    if channels is not None:
        names = [f"mean_{i}" for i in range(1, len(channels) + 1)] if len(channels) > 1 else ["mean"]
        table |= {
            name: means(objects.numbered, channel) for name, channel in zip(names, channels, strict=True)
        }
    return objects


def means(numbered: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The mean of the finite values in each object."""
    known = (numbered != 0) & np.isfinite(values)
    owners, bins = numbered[known], int(numbered.max()) + 1
    with np.errstate(invalid="ignore"):
        return (np.bincount(owners, values[known], bins) / np.bincount(owners, minlength=bins))[1:]


def _whole_numbers(labels: np.ndarray) -> np.ndarray:
    if labels.ndim not in (2, 3) or not labels.size:
        raise InputError(f"labels of shape {labels.shape} are not a 2-D or 3-D map")
    if labels.dtype.kind in "iu":
        return labels
    if labels.dtype.kind == "b":
        return labels.astype(np.uint8)
    if labels.dtype.kind != "f" or not (np.isfinite(labels) & (labels == labels.round())).all():
        raise InputError("the labels are not all whole numbers; give one integer per class")
    return labels.astype(np.int64)
