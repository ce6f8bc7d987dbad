"""The fields of a record that `segment`, `evaluate` and the experiments share."""

from __future__ import annotations

import math
from collections.abc import Collection

import numpy as np

from fuzzyseg import metrics
from fuzzyseg.errors import InputError
from fuzzyseg.formats import Image, StoredImage
from fuzzyseg.intensity import Range
from fuzzyseg.workflows import records
from fuzzyseg.workflows.records import Record


def amounts(sizes: dict[int, int], image: Image | StoredImage) -> Record:
    """Class sizes as counts, shares and physical volumes. Those are means over the time points."""
    total = sum(sizes.values())
    fractions = {label: size / total if total else math.nan for label, size in sizes.items()}
    means = volumes({label: size / image.shape[0] for label, size in sizes.items()}, image)
    unit = f"{image.unit}^{2 + (image.shape[2] > 1)}" if image.unit and means is not None else None
    return {"sizes": sizes, "fractions": fractions, "volumes": means, "unit": unit}


def volumes(sizes: dict[int, float], image: Image | StoredImage) -> dict[int, float] | None:
    """Areas, for a single slice."""
    is_volume = image.shape[2] > 1
    if image.spacing is None or (is_volume and image.geometry.z_step_unknown):
        return None
    voxel = math.prod(image.spacing if is_volume else image.spacing[1:])
    return {label: size * voxel for label, size in sizes.items()}


def agreement(pairs: metrics.Overlap, is_mask: bool | None = False) -> Record:
    scores = metrics.Agreement.from_overlap(pairs, is_mask)
    return vars(scores) | {"truth_labels": list(scores.matches)}


def validity(sums: metrics.PartitionSums, log_base: str) -> Record:
    return {
        "vpc": sums.vpc(),
        "vpe": sums.vpe(records.LOG_BASES[log_base]),
        "vxb": sums.vxb(),
        "log_base": log_base,
    }


def fidelity(
    picture: np.ndarray,
    reference: Image,
    mask: np.ndarray | None,
    value_range: Range | None,
    wanted: Collection[str] = records.FIDELITY,
) -> Record:
    """Compare a (T, C, Z, Y, X) picture with the reference. A grey one stands for equal channels."""
    if 1 not in (channels := {picture.shape[1], reference.pixels.shape[1]}) and len(channels) > 1:
        raise InputError(
            f"the picture has {picture.shape[1]} channels and --reference has {reference.pixels.shape[1]}"
        )
    pair = np.broadcast_arrays(picture, reference.pixels)
    return {
        name: getattr(metrics, name)(*pair, value_range=value_range, mask=mask, channel_axis=1)
        for name in records.FIDELITY
        if name in wanted
    }
