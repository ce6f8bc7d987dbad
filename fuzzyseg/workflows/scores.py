"""The fields of a record that `segment`, `evaluate` and the experiments share."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Mapping

import numpy as np

from fuzzyseg import metrics
from fuzzyseg.errors import InputError
from fuzzyseg.formats import Image, StoredImage
from fuzzyseg.intensity import Range
from fuzzyseg.metrics.matching import encoded
from fuzzyseg.workflows import records
from fuzzyseg.workflows.records import Record

_GROUND_BAND = 1 << 16  # pixels


def amounts(
    sizes: dict[int, int], image: Image | StoredImage, ground: Mapping[int, float] | None = None
) -> Record:
    """Class sizes as counts, shares and physical volumes. Those are means over the time points.

    `ground` is the sum of `ground_sizes` over the image.
    """
    total = sum(sizes.values())
    fractions = {label: size / total if total else math.nan for label, size in sizes.items()}
    means = volumes({label: (ground or sizes).get(label, 0) / image.shape[0] for label in sizes}, image)
    unit = None if means is None else unit_of(image, 2 + (image.shape[2] > 1))
    return {"sizes": sizes, "fractions": fractions, "volumes": means, "unit": unit}


def ground_sizes(
    labels: np.ndarray,
    image: Image | StoredImage,
    corner: tuple[int, int] = (0, 0),
    mask: np.ndarray | None = None,
) -> Counter[int]:
    """Each label's area in pixels of the image's spacing, on a map whose pixels differ in area; else nothing.

    The last axes of `labels` are y and x, and start at `corner` in the image.
    """
    sizes: Counter[int] = Counter()
    if (scale := image.geometry.area_scale) is None:
        return sizes
    rows, columns = (
        np.arange(length) + start for length, start in zip(labels.shape[-2:], corner, strict=True)
    )
    step = max(1, _GROUND_BAND // len(columns))
    for top in range(0, len(rows), step):
        band = np.s_[..., top : top + step, :]
        weights = scale(rows[top : top + step, None], columns) * (1 if mask is None else mask[band])
        values, which = encoded(labels[band])
        totals = np.bincount(which.ravel(), np.broadcast_to(weights, labels[band].shape).ravel())
        sizes.update(dict(zip(values.tolist(), totals.tolist(), strict=True)))
    return sizes


def unit_of(image: Image | StoredImage, axes: int) -> str | None:
    """Of an area or a volume."""
    return f"{image.unit}^{axes}" if image.unit else None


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
