"""Score one label map, made by this tool or another."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import numpy as np

from fuzzyseg import formats, metrics
from fuzzyseg.errors import InputError
from fuzzyseg.formats import Image
from fuzzyseg.intensity import Range
from fuzzyseg.workflows import memory, scores
from fuzzyseg.workflows.files import Files, Reading, common, image_bytes, read_mask, read_truth
from fuzzyseg.workflows.records import Record

# Memberships that were filtered or stored in few bits do not add up exactly.
_SUM_TOLERANCE = 0.05


@dataclass(frozen=True)
class EvaluateJob:
    files: Files
    ignore: tuple[int, ...]
    log_base: str
    value_range: Range | None
    max_memory: int


def evaluate_file(job: EvaluateJob) -> Record:
    files = job.files
    with memory.reservation(job.max_memory) as claim:
        image = formats.read_labels(
            files.source,
            admit=lambda shape, dtype: claim(image_bytes(shape, dtype) * _file_equivalents(files)),
        )
        labels, (truth, truth_known) = image.pixels[:, 0], read_truth(files, image)
        mask = common(read_mask(files, image), truth_known)
        for label in job.ignore:
            mask = common(mask, (labels if truth is None else truth) != label)
        pairs = metrics.overlap(labels, labels if truth is None else truth, mask=mask)
        sizes: Counter[int] = Counter()
        for (label, _), count in sorted(pairs.items()):
            sizes[label] += count

        record: Record = {"input": files.name}
        if truth is not None:
            record |= scores.agreement(pairs)
        if "memberships" in files.sides:
            record |= _validity(job, image, mask)
        if "render" in files.sides:
            render, reference = (Reading().companion(files, role, image) for role in ("render", "reference"))
            scored = common(mask, render.valid, reference.valid)
            record |= scores.fidelity(render.pixels, reference, scored, job.value_range)
        return record | {"labels": list(sizes)} | scores.amounts(dict(sizes), image)


def _file_equivalents(files: Files) -> int:
    """Roughly the size of all the files in label maps, before any header but the first is read."""
    weights = {"memberships": 12, "image": 4, "render": 4, "reference": 4}
    return 1 + sum(weights.get(role, 1) for role in files.sides)


def _validity(job: EvaluateJob, labels: Image, mask: np.ndarray | None) -> Record:
    with job.files.side("memberships") as path:
        memberships = np.moveaxis(formats.read_memberships(path, labels), 1, 0)
        sums = memberships.sum(axis=0)
        if ((abs(sums - 1) > _SUM_TOLERANCE) & (sums != 0)).any():
            raise InputError("its values do not add up to 1 at each pixel; give a file of memberships")
    image = Reading().companion(job.files, "image", labels) if "image" in job.files.sides else None
    valid = mask if image is None else common(mask, image.valid)
    total = metrics.PartitionSums()
    for t in range(labels.shape[0]):  # each time point has centres of its own
        samples = None if image is None else image.pixels[t]
        total += metrics.partition_sums(memberships[:, t], samples, mask=None if valid is None else valid[t])
    return scores.validity(total, job.log_base)
