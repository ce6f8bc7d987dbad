"""Which results of a batch to look at first, and why."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fuzzyseg.workflows import records
from fuzzyseg.workflows.records import Record

#: A value is unlike the rest beyond this many robust standard deviations from their median.
_UNLIKE = 3.5
_LEAST_BATCH = 3
_LOW_CONFIDENCE = 0.6
# The least standard deviations, so that in a uniform batch a trifle does not stand out.
_SHARE_SPREAD = 0.025  # of arcsin(sqrt(share)), which is about as variable at any share
_CENTRE_SPREAD = 0.08  # of the distance from the darkest centre to the brightest
_CONFIDENCE_SPREAD = 0.02


class Doubt(NamedTuple):
    weight: float
    """1 at the threshold."""
    reason: str


def confidence(record: Record) -> float:
    """The partition coefficient, scaled from 0 for evenly shared pixels to 1 for a crisp result."""
    classes = sum(map(bool, record.get("sizes", {}).values()))
    if classes < 2 or not records.is_defined(record.get("vpc")):
        return np.nan
    return (record["vpc"] - 1 / classes) / (1 - 1 / classes)


def find_doubts(batch: Sequence[Record]) -> list[list[Doubt]]:
    """For each record, the gravest first."""
    found = [list(_on_its_own(record)) for record in batch]
    for index, doubt in _unlike_the_rest(batch):
        found[index].append(doubt)
    return [sorted(doubts, reverse=True) for doubts in found]


def _on_its_own(record: Record) -> Iterator[Doubt]:
    if (sure := confidence(record)) < _LOW_CONFIDENCE:
        yield Doubt(2 - sure / _LOW_CONFIDENCE, f"low confidence, {sure:.2f}")
    if record.get("converged") is False:
        yield Doubt(1, "the fit did not converge")
    if record.get("sizes") and not any(record["sizes"].values()):
        yield Doubt(np.inf, "nothing was segmented")


def _unlike_the_rest(batch: Sequence[Record]) -> Iterator[tuple[int, Doubt]]:
    labels = sorted({label for record in batch for label in record.get("sizes", ())})
    shares, centres = np.full((2, len(batch), len(labels)), np.nan)
    for index, record in enumerate(batch):
        for column, label in enumerate(labels if "fractions" in record else ()):
            shares[index, column] = record["fractions"].get(label, 0)
            if shares[index, column] > 0 and "centers" in record:
                centres[index, column] = np.mean(record["centers"][label])
    typical = [median for median in map(_median, centres.T) if np.isfinite(median)]
    contrast = (np.ptp(typical) or abs(typical[0])) if typical else 0

    worst: dict[tuple[int, str], Doubt] = {}

    def judge(kind: str, name: str, values: np.ndarray, scaled: np.ndarray, least: float, form: str) -> None:
        distances = scaled - _median(scaled)
        with np.errstate(invalid="ignore", divide="ignore"):
            weights = distances / max(least, 1.4826 * _median(abs(distances))) / _UNLIKE
        for index in np.flatnonzero((-weights if kind == "confidence" else abs(weights)) > 1).tolist():
            reason = f"{name} is {values[index]:{form}}; the batch's median is {_median(values):{form}}"
            doubt = Doubt(float(abs(weights[index])), reason)
            worst[index, kind] = max(doubt, worst.get((index, kind), doubt))

    for label, share, centre in zip(labels, shares.T, centres.T, strict=True):
        judge("share", f"the share of class {label}", share, np.arcsin(np.sqrt(share)), _SHARE_SPREAD, ".1%")
        judge("centre", f"the centre of class {label}", centre, centre, _CENTRE_SPREAD * contrast, ".5g")
    sure = np.array([confidence(record) for record in batch])
    judge("confidence", "the confidence", sure, sure, _CONFIDENCE_SPREAD, ".2f")
    filled = np.where(np.isfinite(shares).any(axis=1), (shares > 0).sum(axis=1), np.nan)
    judge("classes", "the number of classes with pixels", filled, filled, 0.5 / _UNLIKE, "g")
    yield from ((index, doubt) for (index, _), doubt in worst.items())


def _median(values: np.ndarray) -> float:
    """Undefined for too few values to speak of the rest."""
    known = values[np.isfinite(values)]
    return float(np.median(known)) if len(known) >= _LEAST_BATCH else np.nan
