"""Score one label map, made by this tool or another."""

from __future__ import annotations

import functools
import itertools
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fuzzyseg import formats, metrics
from fuzzyseg.engine.blocks import Box, Sums, all_of, boxes
from fuzzyseg.errors import InputError
from fuzzyseg.formats import Image, StoredImage
from fuzzyseg.intensity import Range
from fuzzyseg.workflows import memory, routing, scores
from fuzzyseg.workflows.batch import Divisible
from fuzzyseg.workflows.files import Files, Reading, common, image_bytes, read_mask, read_truth
from fuzzyseg.workflows.records import Record

if TYPE_CHECKING:
    from fuzzyseg.workflows.chunks import StoredInput

_PLANE_CHUNK, _VOLUME_CHUNK = (1, 2048, 2048), (64, 256, 256)
# Memberships that were filtered or stored in few bits do not add up exactly.
_SUM_TOLERANCE = 0.05


@dataclass(frozen=True)
class EvaluateJob(Divisible):
    files: Files
    ignore: tuple[int, ...]
    log_base: str
    value_range: Range | None
    max_memory: int
    is_mask: bool | None = None
    """Whether the labels mark an object by being nonzero. By default the file says."""
    per_slice: bool = False
    """Whether one 2-D mask may serve every slice."""


def evaluate_file(job: EvaluateJob) -> Record:
    source = job.files.source
    if job.is_mask is None and isinstance(source, Path) and formats.signed_content(source) == "labels":
        job = replace(job, is_mask=False)  # even if only one class occurs
    return {"input": job.files.name} | routing.whole_or_in_chunks(job, _evaluate_whole, _ChunkedEvaluation)


def _evaluate_whole(job: EvaluateJob) -> Record:
    files = job.files
    with memory.reservation(job.max_memory) as claim:
        image = formats.read_labels(
            files.source,
            admit=lambda shape, dtype: claim(image_bytes(shape, dtype) * _file_equivalents(files)),
        )
        truth, truth_known = read_truth(files, image)
        pairs, mask = _pairs(
            image.pixels[:, 0], truth, common(read_mask(files, image, job.per_slice), truth_known), job.ignore
        )
        others: Record = _validity(job, image, mask) if "memberships" in files.sides else {}
        if "render" in files.sides:
            render, reference = (Reading().companion(files, role, image) for role in ("render", "reference"))
            scored = common(mask, render.valid, reference.valid)
            others |= scores.fidelity(render.pixels, reference, scored, job.value_range)
        return _record(job, image, pairs, scores.ground_sizes(image.pixels[:, 0], image, mask=mask), others)


def _pairs(
    labels: np.ndarray, truth: np.ndarray | None, mask: np.ndarray | None, ignore: tuple[int, ...]
) -> tuple[metrics.Overlap, np.ndarray | None]:
    """The overlap with the truth, or without one of the labels with themselves; and where it was counted."""
    truth = labels if truth is None else truth
    for label in ignore:
        mask = common(mask, truth != label)
    return metrics.overlap(labels, truth, mask=mask), mask


def _record(
    job: EvaluateJob, image: Image | StoredImage, pairs: metrics.Overlap, ground: Counter[int], others: Record
) -> Record:
    sizes: Counter[int] = Counter()
    for (label, _), count in sorted(pairs.items()):
        sizes[label] += count
    agreement = scores.agreement(pairs, job.is_mask) if "truth" in job.files.sides else {}
    return agreement | others | {"labels": list(sizes)} | scores.amounts(dict(sizes), image, ground)


class _ChunkedEvaluation:
    def __init__(self, job: EvaluateJob) -> None:
        from fuzzyseg.workflows import chunks

        self.job, self.tasks = job, chunks.Tasks(job.max_memory, job.cluster)
        self.stored = chunks.StoredInput.open(
            formats.open_labels(job.files.source_on_disk), job.files, job.per_slice
        )
        block = _VOLUME_CHUNK if self.stored.shape[0] > 1 else _PLANE_CHUNK
        self.cut = chunks.cut(self.stored, block, 0, 3, self.tasks.allowed)

    def run(self) -> Record:
        stored = self.stored
        places = list(itertools.product(stored.frames(), boxes(all_of(stored.shape), self.cut.chunk)))
        task = functools.partial(_chunk_sums, stored, self.job.ignore)
        sums = self.tasks.total(task, places, self.cut.task_bytes)
        return _record(self.job, stored.image, sums["pairs"], sums["ground"], {})


def _chunk_sums(stored: StoredInput, ignore: tuple[int, ...], frame: tuple[int, range], chunk: Box) -> Sums:
    part = stored.frame(*frame).read(chunk)
    sides = {name: side[0] for name, side in part.sides.items()}
    mask = common(sides.get("mask"), sides.get("known"))
    pairs, mask = _pairs(part.pixels[0], sides.get("truth"), mask, ignore)
    corner = chunk[1].start, chunk[2].start
    return Sums(pairs=pairs, ground=scores.ground_sizes(part.pixels[0], stored.image, corner, mask))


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
