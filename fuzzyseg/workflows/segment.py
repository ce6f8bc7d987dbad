"""Segment one file and write its outputs; and fit one model to many files."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fuzzyseg import api, formats
from fuzzyseg.engine.frame import Blocks
from fuzzyseg.engine.model import Model
from fuzzyseg.engine.options import Options
from fuzzyseg.errors import InputError
from fuzzyseg.formats.faults import reading
from fuzzyseg.formats.reading import open_raster
from fuzzyseg.workflows import memory, pictures, routing
from fuzzyseg.workflows.batch import Failure
from fuzzyseg.workflows.files import CONTENTS, DISCARD, NOTES, FailedInput, Files, Reading
from fuzzyseg.workflows.records import Record
from fuzzyseg.workflows.scene import Scene, memory_needed, segment_scene

if TYPE_CHECKING:
    from fuzzyseg.workflows.cluster import Cluster
    from fuzzyseg.workflows.segment_chunks import ChunkedSegmentation


@dataclass(frozen=True)
class SegmentJob:
    """`metrics` are the costlier ones to compute, as in `segment_scene`.

    To keep existing outputs, `writes` is false; `measures` then says whether to segment at all.
    """

    files: Files
    reading: Reading
    options: Options
    per_slice: bool
    binary: int | str | None
    metrics: frozenset[str]
    log_base: str
    max_memory: int
    writes: bool = True
    measures: bool = True
    cluster: Cluster | None = None

    @property
    def main_output(self) -> str:
        return "labels" if self.binary is None else "binary"

    @property
    def roles(self) -> list[str]:
        """What to write. The main output goes last: to make, its presence means that the job is done."""
        roles = [role for role, path in self.files.outputs.items() if self.writes and path != DISCARD]
        return sorted(roles, key=lambda role: role == self.main_output)

    @property
    def wanted(self) -> frozenset[str]:
        return self.metrics.union(self.roles)


def segment_file(job: SegmentJob) -> Record:
    names = {"input": job.files.name, "output": job.files.output_name(job.main_output)}
    if not (job.writes or job.measures):
        return names
    return names | routing.whole_or_in_chunks(job, _segment_whole, _open_chunks)


def is_oversize_array(job: SegmentJob) -> bool:
    """Whether the input is a `.npy` that will go in chunks, which its usual PNG output cannot do."""
    source = job.files.source
    if not isinstance(source, Path) or formats.suffix_of(source) != ".npy":
        return False
    with reading():
        raster = open_raster(source, job.reading.axes)
    needed = memory_needed(raster.sizes, raster.dtype, job.files, job.per_slice, job.options, job.wanted)
    return needed > memory.for_images(job.max_memory)


def _segment_whole(job: SegmentJob) -> Record:
    files = job.files
    with memory.reservation(job.max_memory) as claim:
        scene = Scene.read(files, job.reading, job.per_slice, [job.options], job.wanted, claim)
        for role in job.roles:
            if path := files.outputs[role]:
                formats.check_writable(path, scene.image, CONTENTS[role])
        record, arrays = segment_scene(
            scene, job.options, job.wanted, binary=job.binary, log_base=job.log_base
        )
        for role in job.roles:
            record |= files.write(role, _output(role, arrays, scene), scene.image)
        record[NOTES] = job.reading.notes(scene.image.pixels.dtype)
        del scene, arrays  # while their memory is still claimed
    return record


def _open_chunks(job: SegmentJob) -> ChunkedSegmentation:
    from fuzzyseg.workflows.segment_chunks import ChunkedSegmentation

    return ChunkedSegmentation(job)


def _output(role: str, arrays: dict[str, np.ndarray], scene: Scene) -> np.ndarray:
    if role == "overlay":
        return pictures.overlay(scene.image, arrays["labels"])
    if role == "render":
        return pictures.as_samples(arrays[role], scene.image.pixels.dtype)
    return arrays[role]


def read_model(path: Path) -> Model:
    try:
        return Model.from_json(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; give a file that --save-model wrote") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


@dataclass(frozen=True)
class PoolJob:
    """`files.name` is where the model is saved."""

    files: Files
    members: tuple[SegmentJob, ...]
    cluster: Cluster | None = None


class _ColourAndGrey(Exception):
    pass


def save_pooled_model(job: PoolJob) -> tuple[Model | None, dict[str, Failure]]:
    """Fit one model to the inputs that can be read. Also returns why the others cannot, by name."""
    failures: dict[str, Failure] = {}
    model = None
    while model is None:
        try:
            model = api.fit_frames(_frames(job, failures), job.members[0].options)
        except _ColourAndGrey:  # the grey ones may be RGB files, such as blank tiles
            members = (replace(each, reading=replace(each.reading, keep_rgb=True)) for each in job.members)
            job = replace(job, members=tuple(members))
        except FailedInput as error:  # a chunk turned out to be damaged: start again without that file
            failures[error.name] = Failure.of(error)
        except InputError:
            if len(failures) < len(job.members):
                raise
            return None, failures
    with formats.atomic(job.files.name) as temporary:
        temporary.write_text(model.to_json(), encoding="utf-8")
    return model, failures


def _frames(pool: PoolJob, failures: dict[str, Failure]) -> Iterator[api.Frame | Blocks]:
    channels = None
    for job in [job for job in pool.members if job.files.name not in failures]:
        masks = {role: path for role, path in job.files.sides.items() if role == "mask"}
        files = replace(job.files, sides=masks, outputs={}).anchored()
        try:
            shape, frames = _open_frames(replace(job, files=files, metrics=frozenset(), cluster=pool.cluster))
            channels = channels or shape[1]
            if {shape[1], channels} == {1, 3} and not job.reading.keep_rgb:
                raise _ColourAndGrey
            if shape[1] != channels:
                raise InputError(
                    f"its number of channels is {shape[1]}, and that of the inputs before it {channels}; "
                    "fit it apart, or choose channels with --channel"
                )
            yield from frames
        except _ColourAndGrey:
            raise
        except Exception as error:
            failures[files.name] = Failure.of(error)


def _open_frames(job: SegmentJob) -> tuple[tuple[int, ...], Iterator[api.Frame | Blocks]]:
    try:
        # No other job runs beside a pooled fit, and its own chunks must not wait for this claim.
        with memory.reservation(job.max_memory) as claim:
            scene = Scene.read(job.files, job.reading, job.per_slice, [job.options], (), claim)
    except memory.TooLarge as refusal:
        stored = routing.instead_of(refusal, _open_chunks, job)
        return stored.scene.image.shape, stored.frames()
    return scene.image.shape, scene.frames()
