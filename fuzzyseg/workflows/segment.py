"""Segment one file and write its outputs; and fit one model to many files."""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

import numpy as np

from fuzzyseg import api, formats
from fuzzyseg.errors import InputError
from fuzzyseg.methods.model import Model
from fuzzyseg.methods.options import Options
from fuzzyseg.workflows import memory, pictures
from fuzzyseg.workflows.batch import Failure
from fuzzyseg.workflows.files import Files, Reading
from fuzzyseg.workflows.records import Record
from fuzzyseg.workflows.scene import Scene, segment_scene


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

    @property
    def main_output(self) -> str:
        return "labels" if self.binary is None else "binary"


def segment_file(job: SegmentJob) -> Record:
    files = job.files
    names = {"input": files.name, "output": files.output_name(job.main_output)}
    if not (job.writes or job.measures):
        return names
    # The main output goes last: to make, its presence means that the job is done.
    roles = sorted(files.outputs, key=lambda role: role == job.main_output) if job.writes else []
    wanted = job.metrics.union(roles)
    with memory.reservation(job.max_memory) as claim:
        scene = Scene.read(files, job.reading, job.per_slice, [job.options], wanted, claim)
        record, arrays = segment_scene(scene, job.options, wanted, binary=job.binary, log_base=job.log_base)
        for role in roles:
            record |= files.write(role, _output(role, arrays, scene), scene.image)
    return names | record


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


def save_pooled_model(job: PoolJob) -> tuple[Model | None, dict[str, Failure]]:
    """Fit one model to the inputs that can be read. Also returns why the others cannot, by name."""
    failures: dict[str, Failure] = {}
    frames = _frames(job.members, failures)
    if not (first := list(islice(frames, 1))):
        return None, failures
    try:
        model = api.fit_frames(chain(first, frames), job.members[0].options)
    finally:
        frames.close()
    with formats.atomic(job.files.name) as temporary:
        temporary.write_text(model.to_json(), encoding="utf-8")
    return model, failures


def _frames(jobs: tuple[SegmentJob, ...], failures: dict[str, Failure]) -> Generator[api.Frame, None, None]:
    channels = None
    for job in jobs:
        files = replace(
            job.files, sides={role: path for role, path in job.files.sides.items() if role == "mask"}
        )
        with memory.reservation(job.max_memory) as claim:
            try:
                scene = Scene.read(files, job.reading, job.per_slice, [job.options], (), claim)
                channels = channels or scene.image.shape[1]
                if scene.image.shape[1] != channels:
                    raise InputError(
                        f"it has {scene.image.shape[1]} channels and the inputs before it {channels}; "
                        "fit it apart, or choose channels with --channel"
                    )
            except Exception as error:
                failures[files.name] = Failure.of(error)
                continue
            yield from scene.frames()
