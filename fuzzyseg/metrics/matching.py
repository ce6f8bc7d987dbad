"""Agreement of labels with a truth, from the table of their overlaps."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np

from fuzzyseg.errors import InputError
from fuzzyseg.metrics.arrays import blocks, check_shapes

MAX_LABELS = 1024

#: The number of pixels with each (label, true label) pair.
Overlap = Counter[tuple[int, int]]


@dataclass(frozen=True)
class Agreement:
    """How well labels agree with a truth, after matching them one-to-one. Dictionaries are by true label."""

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
    def from_overlap(cls, pairs: Overlap, is_mask: bool = False) -> Agreement:
        """`is_mask` says that the labels mark an object by being nonzero, as a truth may do too."""
        if not pairs:
            return cls(math.nan, math.nan, math.nan, math.nan, math.nan, math.nan, {}, {}, {})
        pair_labels, pair_truths = np.array(list(pairs)).T
        labels, columns = _encode(pair_labels, dense=True)
        truths, rows = _encode(pair_truths, dense=True)
        table = np.zeros((len(truths), len(labels)), np.int64)
        table[rows, columns] = list(pairs.values())

        shared, found, true = np.zeros(len(truths)), np.zeros(len(truths)), table.sum(axis=1)
        # Where 0 is the smaller class it may be the object, as ink is on paper, so there the overlap decides.
        if is_mask and len(truths) <= 2 and truths[0] == 0 and true[0] >= true[-1]:
            rows, columns = np.nonzero((truths != 0)[:, None] == (labels != 0))
        else:
            rows, columns = _best_matching(table)
        shared[rows], found[rows] = table[rows, columns], table.sum(axis=0)[columns]
        dice, jaccard = 2 * shared / (found + true), shared / (found + true - shared)
        error = float((true.sum() - shared.sum()) / true.sum())
        matches = dict(zip(truths[rows].tolist(), labels[columns].tolist(), strict=True))
        return cls(
            sa=float(shared.sum() / true.sum()),
            me=error,
            acc=1 - 2 * error / max(table.shape),
            dice=float(dice.mean()),
            jaccard=float(jaccard.mean()),
            # Of two classes of one size, the higher label is more likely the object.
            f_measure=100 * float(dice[::-1][true[::-1].argmin()]) if len(truths) > 1 else math.nan,
            class_dice=dict(zip(truths.tolist(), dice.tolist(), strict=True)),
            class_jaccard=dict(zip(truths.tolist(), jaccard.tolist(), strict=True)),
            matches={truth: matches.get(truth) for truth in truths.tolist()},
        )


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
        label_values, label_codes = _encode(labels[block][chosen].ravel())
        truth_values, truth_codes = _encode(truth[block][chosen].ravel())
        code_type = np.min_scalar_type(len(label_values) * len(truth_values))
        counts = np.bincount(
            label_codes.astype(code_type) * len(truth_values) + truth_codes.astype(code_type)
        )
        seen = np.flatnonzero(counts)
        rows, columns = np.divmod(seen, max(len(truth_values), 1))
        keys = zip(label_values[rows].tolist(), truth_values[columns].tolist(), strict=True)
        pairs.update(dict(zip(keys, counts[seen].tolist(), strict=True)))
    return pairs


def _encode(labels: np.ndarray, dense: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Values, and each label's index among them. Unless `dense`, small labels are their own index."""
    if not dense and labels.dtype.kind in "bui" and labels.size and labels.min() >= 0:
        highest = int(labels.max())
        if highest < 256:
            return np.arange(highest + 1), labels
    values, codes = np.unique(labels, return_inverse=True)
    if len(values) > MAX_LABELS:
        raise InputError(f"a label map has over {MAX_LABELS} different values; give one value per class")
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
