"""Which labels hold the objects, and which pixels belong to each."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fuzzyseg.errors import UsageError

Choice = int | Sequence[int] | str | None

_MOST_CLASSES = 8


def chosen_labels(labels: np.ndarray, choice: Choice, mask: np.ndarray | None) -> np.ndarray:
    """The labels that a choice stands for in this map."""
    if choice is not None and not isinstance(choice, str):
        chosen = np.atleast_1d(choice)
        if chosen.size and chosen.dtype.kind not in "iub":
            raise UsageError(f"classes must be whole numbers, not {choice!r}")
        return np.unique(chosen).astype(np.int64)
    values = labels.ravel() if mask is None else labels[mask]
    starts = np.append(np.arange(len(values[:1])), np.flatnonzero(values[1:] != values[:-1]) + 1)
    present, runs = np.unique(values[starts], return_inverse=True)
    nonzero = present[present != 0]
    if choice == "minor":
        sizes = np.bincount(runs, np.diff(starts, append=len(values)))
        return np.delete(present, sizes.argmax()) if len(present) else present
    if choice == "all" or (choice is None and _are_object_numbers(labels, nonzero)):
        return nonzero
    if choice is None:
        return nonzero[-1:]
    raise UsageError(f"classes must be labels, 'all' or 'minor', not {choice!r}")


def _are_object_numbers(labels: np.ndarray, nonzero: np.ndarray) -> bool:
    """Whether there are more labels than classes usually have, and most are in one piece in each picture."""
    if len(nonzero) <= _MOST_CLASSES:
        return False
    pictures = labels.reshape(-1, *labels.shape[-2:])
    fullest = pictures[np.count_nonzero(pictures, axis=(1, 2)).argmax()]
    return len(nonzero) > 255 or _pieces(fullest).max() < 2 * np.count_nonzero(np.unique(fullest))


def find_objects(
    labels: np.ndarray, chosen: np.ndarray, mask: np.ndarray | None, split_by: np.ndarray | None
) -> np.ndarray:
    """A map with a number for each object, in any order. Given a spacing, touching objects are split."""
    inside = labels == chosen[0] if len(chosen) == 1 else np.isin(labels, chosen)
    if mask is not None:
        inside &= mask
    if split_by is None:
        if len(chosen) < 2:
            return _pieces(inside)
        return _pieces((labels - chosen[0] + 1 if 0 in chosen else labels) * inside)
    from fuzzyseg.measuring.splitting import split

    return split((chosen.searchsorted(labels) + 1) * inside, split_by)


def _pieces(codes: np.ndarray) -> Any:
    """Number the connected sets of pixels with one nonzero code."""
    if codes.dtype == bool:  # spares the import of scikit-image
        from scipy import ndimage

        return ndimage.label(codes, np.ones((3,) * codes.ndim))[0]
    from skimage.measure import label

    return label(codes)
