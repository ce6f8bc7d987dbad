"""Segment a file that stays on disk: a frame at a time where those fit in memory, and else chunk by chunk."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fuzzyseg import api, formats
from fuzzyseg.api.options import chunk_obstacle
from fuzzyseg.engine import driver
from fuzzyseg.engine.blocks import SAMPLE_PIXELS, Shape, Sums, all_of, block_shape, is_large, margins
from fuzzyseg.engine.driver import Maps
from fuzzyseg.engine.frame import Frame, Source
from fuzzyseg.engine.memory import bytes_per_worked_pixel
from fuzzyseg.engine.sampling import MOSAIC_PIXELS
from fuzzyseg.errors import InputError
from fuzzyseg.formats import ChunkWriter, Image
from fuzzyseg.intensity import Range
from fuzzyseg.runtime.loading import working_clock
from fuzzyseg.workflows import pictures, scores
from fuzzyseg.workflows.chunks import StoredFrame, StoredInput, Tasks
from fuzzyseg.workflows.files import CONTENTS, NOTES
from fuzzyseg.workflows.records import Record
from fuzzyseg.workflows.segment import results
from fuzzyseg.workflows.segment.job import SegmentJob
from fuzzyseg.workflows.segment.loaded import memory_needed

_SAMPLES_HELD = 8  # by a fit, while those of its chunks are added up; and half as many by each task


class ChunkedSegmentation:
    """Opening one raises InputError if anything that the job asks for cannot be done in chunks."""

    def __init__(self, job: SegmentJob) -> None:
        self.job, self.options, files = job, job.options, job.files
        self.stored = StoredInput.open(job.reading.stored(files), files, job.per_slice, job.known_pens)
        self.places = self.stored.frames(job.per_slice)
        self._check_outputs()
        first = self.stored.frame(*self.places[0])
        shape, dtype = (first.image.shape[1], *first.shape), first.image.dtype
        names = {*job.wanted, *files.sides}
        self.tasks = Tasks(job.max_memory, job.cluster)
        self.frame_bytes = first.reading_bytes((0, 0, 0)) + memory_needed(
            (1, *shape), dtype, False, self.options, names
        )
        self.frames_fit = self.frame_bytes <= self.tasks.allowed and (
            len(self.places) > 1 or not is_large(first.shape)
        )
        worked = bytes_per_worked_pixel(shape, self.options, results.engine_outputs(job.wanted))
        sample_bytes = SAMPLE_PIXELS * (shape[0] * dtype.itemsize + 1)
        held = 0 if self.options.model else MOSAIC_PIXELS * worked + _SAMPLES_HELD * sample_bytes
        self.first = StoredFrame(
            first,
            replace(self.tasks, held=held),
            block_shape(first.shape),
            worked + results.bytes_per_pixel(names, shape[0], self.options),
            _SAMPLES_HELD // 2 * sample_bytes,
        )
        if not self.frames_fit:
            if obstacle := chunk_obstacle(self.options):
                raise InputError(obstacle)
            self.first.cut(self.options.halo)

    def _check_outputs(self) -> None:
        for role in self.job.roles:
            if (path := self.job.files.outputs[role]) is None:
                raise InputError("standard output cannot be written in chunks; name an output file")
            formats.check_chunked_output(path)
        if self._class_count is None and len(self.places) > 1:
            raise InputError("memberships of several frames in chunks need one number of classes; give -c N")

    @property
    def _class_count(self) -> int | None:
        """Of the outputs with a plane for each class, if it is known before the fit."""
        if not any(CONTENTS[role] == "memberships" for role in self.job.roles):
            return 1
        priors = self.stored.sides.get("priors")
        return priors.shape[1] if priors else self.options.class_count

    @property
    def _margin(self) -> Shape:
        """The labels beyond a block that its outputs depend on."""
        line = pictures.LINE_HALO * ("overlay" in self.job.roles)
        return 0, line, line

    def sources(self) -> Iterator[Source]:
        """Each frame, to be fitted."""
        for place in self.places:
            source = replace(self.first, stored=self.stored.frame(*place).without("truth"))
            yield source.whole() if self.frames_fit else source

    def run(self) -> Record:
        with ExitStack() as outputs:
            totals = self._by_frames(outputs) if self.frames_fit else self._by_chunks(outputs)
        job, image = self.job, self.stored.image
        record = results.file_record(totals, image, job.per_slice, job.log_base, job.binary is not None)
        return record | {NOTES: job.reading.notes(image.dtype)}

    def _create(self, outputs: ExitStack, block: Any, classes: int) -> _Writing:
        """The outputs get their names in the reverse of this order, and only if nothing has failed."""
        files: Any = self.job.files
        image, is_grey = self.stored.image, (self.options.model or self.options).color_space == "gray"
        layouts: dict[str, dict[str, Any]] = {
            "memberships": {"channels": classes},
            "partial_volumes": {"channels": classes},
            "overlay": {"channels": 3},
            "render": {"channels": 1 if is_grey else image.shape[1], "dtype": image.dtype},
            "corrected": {"channels": image.shape[1], "dtype": np.float32},
        }
        writers = {}
        for role in reversed(self.job.roles):
            layout = {"block": block, "provenance": files.provenance} | layouts.get(role, {})
            writers[role] = outputs.enter_context(
                formats.create_output(files.outputs[role], image, CONTENTS[role], **layout)
            )
        return _Writing(writers, pictures.display_range(image) if "overlay" in writers else None)

    def _by_frames(self, outputs: ExitStack) -> Sums:
        classes = self._class_count or api.prepare(next(self.sources()), self.options)[0].classes
        writing = self._create(outputs, self.first.block, classes)
        task = functools.partial(_segment_frame, self.stored, replace(self.job, cluster=None), writing)
        return self.tasks.total(task, self.places, self.frame_bytes)

    def _by_chunks(self, outputs: ExitStack) -> Sums:
        fits = []
        for source in self.sources():
            started = working_clock()
            fits.append((api.prepare(source, self.options)[0], working_clock() - started))
        labelled = replace(self.first, tasks=self.tasks, result_bytes=0)
        halo = np.max([margins(model.halo) for model, _ in fits], 0) + self._margin
        block = labelled.cut(halo).block
        writing = self._create(outputs, block, max(model.classes for model, _ in fits))
        totals = Sums()
        for place, (model, seconds) in zip(self.places, fits, strict=True):
            started = working_clock()
            sums = self._label(
                replace(labelled, stored=self.stored.frame(*place), block=block), model, writing
            )
            sums["frames"] = [
                results.frame_record(model, sums.pop("sizes"), seconds + working_clock() - started)
            ]
            totals += sums
        return totals

    def _label(self, source: StoredFrame, model: api.Model, writing: _Writing) -> Sums:
        job = self.job

        def write(chosen: tuple[int, ...] | None) -> Sums:
            deliver = functools.partial(_deliver, source.stored, model, job.wanted, chosen, writing)
            return driver.apply_model(
                model, source, results.engine_outputs(job.wanted), deliver, self._margin
            )

        # Which class is brightest depends on which have pixels, and nearly always they all do.
        sums = write(assumed := results.chosen_labels(model, np.ones(model.classes), job.binary, job.options))
        found = results.chosen_labels(model, sums["sizes"], job.binary, job.options)
        return sums if found == assumed else write(found)


@dataclass(frozen=True)
class _Writing:
    writers: dict[str, ChunkWriter]
    display_range: Range | None

    def place(self, stored: StoredInput, block: Frame, maps: Maps) -> Sums:
        """Write a block's outputs, and measure its classes where they lie. A second call writes the same bytes."""
        present, whole = block.sides.get("present"), stored.image
        image = Image(
            block.pixels[np.newaxis], present, is_colour=whole.is_colour, own_channels=whole.own_channels
        )
        arrays = {name: planes[np.newaxis] for name, planes in maps.items()}
        own_present = None if present is None else present[0, *block.inner]
        for role, writer in self.writers.items():
            data = results.as_written(role, arrays, image, self.display_range, max(whole.shape[-2:]))
            writer.write(stored.time, stored.region(block.place), data[0][..., *block.inner], own_present)
        corner = block.place[1].start, block.place[2].start
        return Sums(ground=scores.ground_sizes(maps["labels"][:, *block.inner], whole, corner))


def _segment_frame(stored: StoredInput, job: SegmentJob, writing: _Writing, time: int, slices: range) -> Sums:
    stored = stored.frame(time, slices)
    frame = stored.read(all_of(stored.shape))
    maps, sums = results.segment_frame(frame, job.options, job.wanted, job.binary)
    return sums + writing.place(stored, frame, maps)


def _deliver(
    stored: StoredInput,
    model: api.Model,
    wanted: Collection[str],
    chosen: tuple[int, ...] | None,
    writing: _Writing,
    block: Frame,
    maps: Maps,
) -> Sums:
    sums = results.add_drawings_and_score(model, wanted, chosen, block, maps)
    return sums + writing.place(stored, block, maps)
