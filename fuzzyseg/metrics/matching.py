"""Agreement of labels with a truth, from the table of their overlaps."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from fuzzyseg.errors import InputError
from fuzzyseg.metrics.arrays import blocks, check_shapes

MAX_LABELS = 1024
_MOST_PAIRS = MAX_LABELS**2
_MOST_CLASSES = 8  # beside a map with far fewer values, more than these are the numbers of objects

#: The number of pixels with each (label, true label) pair.
Overlap = Counter[tuple[int, int]]


@dataclass(frozen=True)
class Agreement:
    """How well labels agree with a truth. Dictionaries are by true label."""

    sa: float
    me: float
    acc: float
    dice: float
    jaccard: float
    f_measure: float
    class_dice: dict[int, float]
    class_jaccard: dict[int, float]
    matches: dict[int, int | None]

    @classmethod
    def from_overlap(cls, pairs: Overlap, is_mask: bool | None = None) -> Agreement:
        """`is_mask` says whether the labels mark an object by being nonzero; by default their values do."""
        if not pairs:
            return cls(math.nan, math.nan, math.nan, math.nan, math.nan, math.nan, {}, {}, {})
        table = _Table.of(_without_object_numbers(pairs))
        if is_mask is None and set(table.labels.tolist()) <= {0, 255}:
            is_mask = True
        if is_mask or (is_mask is None and table.may_be_mask()):
            return _of_mask(table, may_be_clusters=not is_mask)
        return table.scores(*_best_matching(table.counts))


@dataclass(frozen=True)
class _Table:
    truths: np.ndarray
    labels: np.ndarray
    counts: np.ndarray  # a row for each true label

    @classmethod
    def of(cls, pairs: Overlap) -> _Table:
        (labels, columns), (truths, rows) = (
            np.unique(side, return_inverse=True) for side in zip(*pairs, strict=True)
        )
        if max(len(labels), len(truths)) > MAX_LABELS:
            raise InputError(f"a label map has over {MAX_LABELS} different values; give one value per class")
        counts = np.zeros((len(truths), len(labels)), np.int64)
        counts[rows, columns] = list(pairs.values())
        return cls(truths, labels, counts)

    def may_be_mask(self) -> bool:
        """Whether the labels have one nonzero value, and not because the truth's other classes were missed."""
        if np.count_nonzero(self.labels) > 1:
            return False
        objects = self.counts[self.truths != 0]
        covered = 2 * objects[:, self.labels != 0].sum(axis=1) > objects.sum(axis=1)
        return len(self.truths) <= 2 or covered.sum() >= 3

    def scores(self, rows: np.ndarray, columns: np.ndarray) -> Agreement:
        """The scores when the true labels in `rows` are matched to the labels in `columns`."""
        true = self.counts.sum(axis=1)
        shared, found = np.zeros((2, len(true)))
        shared[rows], found[rows] = self.counts[rows, columns], self.counts.sum(axis=0)[columns]
        dice, jaccard = 2 * shared / (found + true), shared / (found + true - shared)
        error = float((true.sum() - shared.sum()) / true.sum())
        truths = self.truths.tolist()
        matches = dict(zip(self.truths[rows].tolist(), self.labels[columns].tolist(), strict=True))
        return Agreement(
            sa=float(shared.sum() / true.sum()),
            me=error,
            acc=1 - 2 * error / max(self.counts.shape),
            dice=float(dice.mean()),
            jaccard=float(jaccard.mean()),
            # Of two classes of one size, the higher label is more likely the object.
            f_measure=100 * float(dice[::-1][true[::-1].argmin()]) if len(true) > 1 else math.nan,
            class_dice=dict(zip(truths, dice.tolist(), strict=True)),
            class_jaccard=dict(zip(truths, jaccard.tolist(), strict=True)),
            matches={truth: matches.get(truth) for truth in truths},
        )


def _of_mask(table: _Table, may_be_clusters: bool) -> Agreement:
    """The nonzero label against everything in the truth but its background: 0, or else its lowest value."""
    background = 0 if 0 in table.truths or len(table.truths) == 1 else table.truths[0]
    is_object, is_marked = table.truths != background, table.labels != 0
    sides = np.unique(is_object)
    halves = _Table(sides, table.labels, np.array([table.counts[is_object == s].sum(axis=0) for s in sides]))
    as_given = np.nonzero(sides[:, None] == is_marked)
    true, found = table.counts[is_object].sum(), table.counts[:, is_marked].sum()
    shared = table.counts[is_object][:, is_marked].sum()
    # The counts of agreeing pixels do not care which side is the object, and 0 may be ink on paper.
    is_open = len(sides) == 2 and (may_be_clusters or background != 0 or 2 * true > table.counts.sum())
    overall = halves.scores(*(_best_matching(halves.counts) if is_open else as_given))
    by_class = table.scores(*(as_given if len(table.truths) <= 2 else _best_matching(table.counts)))
    return replace(
        by_class,
        **{name: getattr(overall, name) for name in ("sa", "me", "acc", "f_measure")},
        dice=float(2 * shared / (true + found)) if true + found else 1.0,
        jaccard=float(shared / (true + found - shared)) if true + found else 1.0,
    )


def _without_object_numbers(pairs: Overlap) -> Overlap:
    """A map with a number for each object, beside one of a few classes, has 1 for all its objects."""
    labels, truths = map(set, zip(*pairs, strict=True))
    merges_truths = 0 in truths and len(truths) - 1 > max(_MOST_CLASSES, 3 * len(labels))
    merges_labels = 0 in labels and len(labels) - 1 > _MOST_CLASSES and len(truths) <= 2
    merged: Overlap = Counter()
    for (label, truth), count in pairs.items():
        merged[int(label != 0) if merges_labels else label, int(truth != 0) if merges_truths else truth] += (
            count
        )
    return merged


def agreement(
    labels: np.ndarray, truth: np.ndarray, *, mask: np.ndarray | None = None, ignore: int | None = None
) -> Agreement:
    """Score `labels` against `truth`, where `mask` is true and the truth is not `ignore`.

    >>> agreement(np.array([2, 2, 1, 1]), np.array([0, 0, 0, 1])).sa
    0.75
    """
    pairs = overlap(labels, truth, mask=mask)
    return Agreement.from_overlap(Counter({pair: n for pair, n in pairs.items() if pair[1] != ignore}))


def overlap(labels: np.ndarray, truth: np.ndarray, *, mask: np.ndarray | None = None) -> Overlap:
    """Count the pixels with each (label, true label) pair."""
    labels, truth = np.asarray(labels), np.asarray(truth)
    check_shapes(labels=labels, truth=truth, mask=mask)
    pairs: Overlap = Counter()
    for block in blocks(labels.shape):
        chosen = ... if mask is None else np.asarray(mask[block], bool)
        label_values, label_codes = encoded(labels[block][chosen].ravel())
        truth_values, truth_codes = encoded(truth[block][chosen].ravel())
        cells = len(label_values) * len(truth_values)
        code_type = np.min_scalar_type(cells)
        codes = label_codes.astype(code_type) * len(truth_values) + truth_codes.astype(code_type)
        if cells <= _MOST_PAIRS:
            seen = np.flatnonzero(counts := np.bincount(codes))
            counts = counts[seen]
        else:
            seen, counts = np.unique(codes, return_counts=True)
        rows, columns = np.divmod(seen, max(len(truth_values), 1))
        keys = zip(label_values[rows].tolist(), truth_values[columns].tolist(), strict=True)
        pairs.update(dict(zip(keys, counts.tolist(), strict=True)))
        if len(pairs) > _MOST_PAIRS:
            raise InputError(
                "the labels and the truth have too many different values; give one value per class"
            )
    return pairs


def encoded(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Values, and each label's index among them. Small labels are their own index."""
    if labels.dtype.kind in "bui" and labels.size and labels.min() >= 0:
        highest = int(labels.max())
        if highest < 256:
            return np.arange(highest + 1), labels
    values, codes = np.unique(labels, return_inverse=True)
    if not np.isfinite(values).all() or (values != values.astype(np.int64)).any():
        raise InputError("a label map has values that are not whole numbers; give one integer per class")
    return values.astype(np.int64), codes


def _best_matching(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The one-to-one (rows, columns) with the largest total."""
    # No matching can exceed the sum of the rows' (or columns') maxima, so if those do not clash they are
    # the answer. That is the usual case, and it spares the import of scipy.
    rows, columns = table.argmax(axis=0), table.argmax(axis=1)
    if len(set(columns.tolist())) == len(columns):
        return np.arange(len(columns)), columns
    if len(set(rows.tolist())) == len(rows):
        return rows, np.arange(len(rows))
    from scipy.optimize import linear_sum_assignment

    return linear_sum_assignment(table, maximize=True)
