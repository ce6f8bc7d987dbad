"""Segment one file and write its outputs."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import TYPE_CHECKING

from fuzzyseg import formats
from fuzzyseg.formats.faults import reading
from fuzzyseg.formats.reading import open_raster
from fuzzyseg.runtime.rehearsal import rehearsing
from fuzzyseg.workflows import memory, routing
from fuzzyseg.workflows.files import CONTENTS, NOTES, PREVIEW
from fuzzyseg.workflows.records import Record
from fuzzyseg.workflows.segment import results
from fuzzyseg.workflows.segment.job import SegmentJob
from fuzzyseg.workflows.segment.loaded import LoadedInput, memory_needed, segment_loaded

if TYPE_CHECKING:
    from fuzzyseg.workflows.segment.chunked import ChunkedSegmentation

_MINIATURE_SIDES = 48, 14  # of a plane, and of a volume


def segment_file(job: SegmentJob) -> Record:
    names = {"input": job.files.name, "output": job.files.output_name(job.main_output)}
    return names | routing.whole_or_in_chunks(job, _segment_whole, open_chunks)


def open_chunks(job: SegmentJob) -> ChunkedSegmentation:
    from fuzzyseg.workflows.segment.chunked import ChunkedSegmentation

    return ChunkedSegmentation(job)


def is_oversize_array(job: SegmentJob) -> bool:
    """Whether the input is a `.npy` that will go in chunks, which its usual PNG output cannot do."""
    source = job.files.source
    if not isinstance(source, Path) or formats.suffix_of(source) != ".npy":
        return False
    with reading():
        raster = open_raster(source, job.reading.axes)
    needed = memory_needed(
        raster.sizes, raster.dtype, job.per_slice, job.options, {*job.wanted, *job.files.sides}
    )
    return needed > memory.for_images(job.max_memory)


def _segment_miniature(loaded: LoadedInput, job: SegmentJob) -> None:
    """Meets the kernels that the job needs, so that a first run can compile them on all cores."""
    frame = next(loaded.frames())
    steps = [slice(None, None, -(-size // _MINIATURE_SIDES[frame.shape[0] > 1])) for size in frame.shape]
    miniature = frame.with_arrays(lambda array: array[..., *steps].copy())
    results.segment_frame(miniature, job.options, job.wanted, job.binary)


def _segment_whole(job: SegmentJob) -> Record:
    files = job.files
    with memory.reservation(job.max_memory) as claim:
        loaded = LoadedInput.read(
            files, job.reading, job.per_slice, [job.options], job.wanted, claim, job.known_pens
        )
        for role in job.roles:
            if path := files.outputs[role]:
                formats.check_writable(path, loaded.image, CONTENTS[role])
        with rehearsing(functools.partial(_segment_miniature, loaded, job), memory.unclaimed(job.max_memory)):
            record, arrays = segment_loaded(
                loaded, job.options, job.wanted, binary=job.binary, log_base=job.log_base
            )
        for role in job.roles:
            record |= files.write(role, results.as_written(role, arrays, loaded.image), loaded.image)
        if "preview" in job.wanted:
            from fuzzyseg.workflows.report.previews import preview

            record[PREVIEW] = preview(loaded.image, arrays["labels"])
        record[NOTES] = job.reading.notes(loaded.image.pixels.dtype)
        del loaded, arrays  # while their memory is still claimed
    return record
