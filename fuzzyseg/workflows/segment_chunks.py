"""Segment a file that stays on disk: a frame at a time where those fit in memory, and else chunk by chunk."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from fuzzyseg import api, formats, metrics
from fuzzyseg.engine.blocks import block_shape
from fuzzyseg.engine.fitting import model_for_blocks
from fuzzyseg.engine.footprint import working_bytes
from fuzzyseg.engine.frame import Blocks, Box, Frame, all_of
from fuzzyseg.engine.labelling import block_solver, labels_of, memberships_of
from fuzzyseg.engine.model import Model
from fuzzyseg.engine.sampling import MOSAIC_PIXELS, SAMPLE_PIXELS
from fuzzyseg.errors import InputError
from fuzzyseg.formats import ChunkWriter, Image
from fuzzyseg.runtime.loading import working_clock
from fuzzyseg.workflows import chunks, pictures
from fuzzyseg.workflows.chunks import Cut, StoredBlocks, StoredScene, Tasks
from fuzzyseg.workflows.files import NOTES, common
from fuzzyseg.workflows.records import Record
from fuzzyseg.workflows.scene import Scene, Totals, frame_record, memory_needed, segment_frames
from fuzzyseg.workflows.validity import solver_sums

if TYPE_CHECKING:
    from fuzzyseg.workflows.segment import SegmentJob

Writers = dict[str, ChunkWriter]

_SURVEYS_HELD = 8


class ChunkedSegmentation:
    """Opening one raises InputError if anything that the job asks for cannot be done in chunks."""

    def __init__(self, job: SegmentJob) -> None:
        self.job, self.options, files = job, job.options, job.files
        self.scene = StoredScene.open(job.reading.stored(chunks.local_source(files)), files, job.per_slice)
        self.places = self.scene.frames(job.per_slice)
        self.first = first = self.scene.frame(*self.places[0])
        self._check_outputs()
        channels, dtype = first.image.shape[1], first.image.dtype
        self.tasks = Tasks(job.max_memory, job.cluster)
        self.frame_bytes = first.reading_bytes((0, 0, 0)) + memory_needed(
            (1, channels, *first.shape), dtype, files, False, self.options, job.wanted
        )
        is_small = math.prod(first.shape) <= SAMPLE_PIXELS
        self.frames_fit = self.frame_bytes <= self.tasks.allowed and (len(self.places) > 1 or is_small)
        if self.frames_fit:
            return
        if obstacle := self.options.chunk_obstacle:
            raise InputError(obstacle)
        self.pixel_bytes = working_bytes(channels, first.shape[0] > 1, self.options, True)
        self.survey_bytes = SAMPLE_PIXELS * (channels * dtype.itemsize + 1)
        fit_bytes = MOSAIC_PIXELS * self.pixel_bytes + _SURVEYS_HELD * self.survey_bytes
        self.tasks = replace(self.tasks, held=0 if self.options.model else fit_bytes)
        self._cut(self.options.chosen_method.halo_with(self.options.settings()))

    def _check_outputs(self) -> None:
        for role in self.job.roles:
            if role not in ("labels", "binary", "memberships"):
                raise InputError(f"--{role} cannot be written in chunks; leave it out, or raise --max-memory")
            if (path := self.job.files.outputs[role]) is None:
                raise InputError("standard output cannot be written in chunks; name an output file")
            formats.check_chunked_output(path)
        if "memberships" in self.job.roles and len(self.places) > 1 and self.options.class_count is None:
            raise InputError("memberships of several frames in chunks need one number of classes; give -c N")

    def _cut(self, halo: int, results: int = 0, held: int | None = None) -> Cut:
        tasks = self.tasks if held is None else replace(self.tasks, held=held)
        costs = (self.pixel_bytes, results)
        return chunks.cut(self.first, block_shape(self.first.shape), halo, costs, tasks.allowed)

    def _blocks(self, place: tuple[int, range]) -> StoredBlocks:
        def cut_for(halo: int) -> Cut:
            pieces = self._cut(halo)
            return replace(pieces, task_bytes=pieces.task_bytes + 4 * self.survey_bytes)

        return StoredBlocks(self.scene.frame(*place), cut_for, self.tasks)

    def frames(self) -> Iterator[Frame | Blocks]:
        """For a fit that is pooled with other files."""
        for place in self.places:
            blocks = self._blocks(place)
            yield blocks.read(all_of(blocks.shape)) if self.frames_fit else blocks

    def run(self) -> Record:
        with ExitStack() as outputs:
            totals = self._by_frames(outputs) if self.frames_fit else self._by_chunks(outputs)
        job, image = self.job, self.scene.image
        return totals.record(image, job.log_base, job.binary is not None) | {
            NOTES: job.reading.notes(image.dtype)
        }

    def _create(self, outputs: ExitStack, block: Any, classes: int) -> Writers:
        """The outputs get their names in the reverse of this order, and only if nothing has failed."""
        paths: Any = self.job.files.outputs
        return {
            role: outputs.enter_context(
                formats.create_output(paths[role], self.scene.image, role, block=block, classes=classes)
            )
            for role in reversed(self.job.roles)
        }

    def _by_frames(self, outputs: ExitStack) -> Totals:
        classes = self.options.class_count
        if classes is None and "memberships" in self.job.roles:  # of a single small frame
            classes = api.fit_frames(self.frames(), self.options).classes
        writers = self._create(outputs, block_shape(self.first.shape), classes or 1)
        task = functools.partial(_segment_frame, self.scene, replace(self.job, cluster=None), writers)
        return self.tasks.total(task, self.places, self.frame_bytes)

    def _by_chunks(self, outputs: ExitStack) -> Totals:
        fits = []
        for place in self.places:
            started = working_clock()
            fits.append((model_for_blocks(self._blocks(place), self.options), working_clock() - started))
        classes = max(model.classes for model, _ in fits)
        results = 4 + 8 * classes * ("memberships" in self.job.roles)
        pieces = self._cut(max(model.halo for model, _ in fits), results, held=0)
        writers = self._create(outputs, pieces.block, classes)
        totals = Totals()
        for place, (model, seconds) in zip(self.places, fits, strict=True):
            started = working_clock()
            counts = self._label(
                replace(self._blocks(place), tasks=replace(self.tasks, held=0)), model, pieces, writers
            )
            record = frame_record(model, counts.sizes, seconds + working_clock() - started)
            totals += replace(counts.totals, frames=[record])
        return totals

    def _label(self, blocks: StoredBlocks, model: Model, pieces: Cut, writers: Writers) -> _Counts:
        def binary_label(sizes: np.ndarray) -> int | None:
            choice, is_fixed = self.job.binary, self.options.model is not None
            return None if choice is None else pictures.binary_label(model, sizes, choice, is_fixed)

        def write(label: int | None) -> _Counts:
            task = _Labelling(blocks.scene, model, pieces.block, writers, label, "vpc" in self.job.wanted)
            return blocks.over_chunks(task, pieces)

        # Which class is brightest depends on which have pixels, and nearly always they all do.
        counts = write(assumed := binary_label(np.ones(model.classes)))
        return counts if (found := binary_label(counts.sizes)) == assumed else write(found)


def _segment_frame(
    stored: StoredScene, job: SegmentJob, writers: Writers, time: int, slices: range
) -> Totals:
    stored = stored.frame(time, slices)
    box = all_of(stored.shape)
    pixels, valid, mask, truth, known = (
        None if array is None else array[np.newaxis]
        for array in (*stored.read(box), stored.side("mask", box)[0], *stored.side("truth", box))
    )
    assert pixels is not None
    scene = Scene(Image(pixels, valid, spacing=stored.image.spacing), mask, truth, known, None, False)
    totals, arrays = segment_frames(scene, job.options, job.wanted, job.binary)
    for role, writer in writers.items():
        writer.write(time, stored.region(box), arrays[role][0])
    return totals


@dataclass(frozen=True)
class _Counts:
    sizes: np.ndarray
    totals: Totals

    def __add__(self, other: _Counts) -> _Counts:
        return _Counts(self.sizes + other.sizes, self.totals + other.totals)


@dataclass(frozen=True)
class _Labelling:
    """Labels a chunk, writes it and scores it. A task that is run again writes the same bytes."""

    scene: StoredScene
    model: Model
    block: tuple[int, ...]
    writers: Writers
    binary_label: int | None
    with_validity: bool

    def __call__(self, chunk: Box) -> _Counts:
        model, shape = self.model, [side.stop - side.start for side in chunk]
        frame, mask = chunks.read_chunk(self.scene, chunk, model.halo)
        labels, sizes = np.empty(shape, np.uint8), np.zeros(model.classes, np.int64)
        arrays, partition = {"labels": labels[np.newaxis]}, metrics.PartitionSums()
        if "memberships" in self.writers:
            arrays["memberships"] = np.empty((model.classes, *shape), np.float32)
        for place, block, box in chunks.blocks_of(frame, chunk, self.block, model.halo):
            solver = block_solver(model, block, box)
            block_labels, block_sizes = labels_of(model, solver)
            labels[place] = block_labels[box]
            sizes += block_sizes
            if "memberships" in arrays:
                arrays["memberships"][:, *place] = memberships_of(model, solver)[:, *box]
            if self.with_validity:
                partition += solver_sums(model, solver, box)
            del solver  # before the next one is made
        if self.binary_label is not None:
            arrays["binary"] = pictures.binary_mask(arrays["labels"], self.binary_label)
        for role, writer in self.writers.items():
            writer.write(self.scene.time, self.scene.region(chunk), arrays[role])
        truth, known = self.scene.side("truth", chunk)
        written = arrays.get("binary", arrays["labels"])[0]
        pairs = None if truth is None else metrics.overlap(written, truth, mask=common(mask, known))
        return _Counts(sizes, Totals([], pairs, partition if self.with_validity else None))
