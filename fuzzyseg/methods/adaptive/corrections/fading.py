"""Objects whose contrast fades from slice to slice, as it does with depth in a confocal stack."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fuzzyseg.engine.correction import Correction
from fuzzyseg.methods.adaptive import constants
from fuzzyseg.methods.adaptive.picture import Picture


def unfaded(correction: Correction, picture: Picture, values: np.ndarray, labels: np.ndarray) -> Correction:
    """With a gain about the ground for each slice, if it is called for.

    The picture's sample has those corrected (sample, channel) `values`, and `labels` 0 and 1.
    """
    depth, is_object = picture.valid.shape[0], labels != np.bincount(labels).argmax()
    slices = picture.places[is_object] // picture.valid[0].size
    if len(seen := np.unique(slices)) < 4:
        return correction
    ground = values[~is_object].mean(0)
    contrasts = np.linalg.norm(values[is_object] - ground, axis=1) + 1e-30
    trend = np.polyval(np.polyfit(slices, np.log(contrasts), 1), np.arange(depth).clip(seen[0], seen[-1]))
    if np.ptp(trend) < np.log(constants.FADING):
        return correction
    gains = np.exp(trend.mean() - trend)[:, None, None]
    unchanged = np.reshape([1, 0], (2, 1, 1, 1, 1)) * np.ones((len(ground), 1, 1, 1))
    lattice = (unchanged if correction.lattice is None else correction.lattice) * gains
    lattice[1] += (ground - correction.pivots)[:, None, None, None] * (1 - gains)
    return replace(correction, lattice=lattice.astype(np.float32), limits=Correction.limits)
