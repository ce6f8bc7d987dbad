"""Fit one model to many files, and save and read it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fuzzyseg import api, formats
from fuzzyseg.engine.frame import Source
from fuzzyseg.errors import FuzzysegError, InputError
from fuzzyseg.workflows import memory, routing
from fuzzyseg.workflows.batch import Divisible, Failure
from fuzzyseg.workflows.files import FailedInput, Files
from fuzzyseg.workflows.segment.chunked import ChunkedSegmentation
from fuzzyseg.workflows.segment.job import SegmentJob
from fuzzyseg.workflows.segment.loaded import LoadedInput

_SIDES_OF_A_FIT = ("mask", "scribbles", "priors")


def read_model(path: Path) -> api.Model:
    try:
        return api.Model.from_json(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; give a file that --save-model wrote") from error
    except FuzzysegError as error:
        raise InputError(f"{path}: {error}") from error


@dataclass(frozen=True)
class PoolJob(Divisible):
    """The model is saved if `files` has the output "model"."""

    files: Files
    members: tuple[SegmentJob, ...]


class _ColourAndGrey(Exception):
    pass


def save_pooled_model(job: PoolJob) -> tuple[api.Model | None, dict[str, Failure]]:
    """Fit one model to the inputs that can be read. Also returns why the others cannot, by name."""
    failures: dict[str, Failure] = {}
    guidance: dict[str, Any] = {
        f"has_{role}": any(role in each.files.sides for each in job.members)
        for role in ("scribbles", "priors")
    }
    model = None
    while model is None:
        try:
            model = api.fit(_sources(job, failures), **vars(job.members[0].options) | guidance)
        except _ColourAndGrey:  # the grey ones may be RGB files, such as blank tiles
            members = (replace(each, reading=replace(each.reading, keep_rgb=True)) for each in job.members)
            job = replace(job, members=tuple(members))
        except FailedInput as error:  # a chunk turned out to be damaged: start again without that file
            failures[error.name] = Failure.of(error)
        except InputError:
            if len(failures) < len(job.members):
                raise
            return None, failures
    if path := job.files.outputs.get("model"):
        with formats.atomic(path) as temporary:
            temporary.write_text(model.to_json(), encoding="utf-8")
    return model, failures


def _sources(pool: PoolJob, failures: dict[str, Failure]) -> Iterator[Source]:
    channels = None
    for job in [job for job in pool.members if job.files.name not in failures]:
        sides = {role: path for role, path in job.files.sides.items() if role in _SIDES_OF_A_FIT}
        files = replace(job.files, sides=sides, outputs={}).anchored()
        try:
            shape, sources = _open(replace(job, files=files, metrics=frozenset(), cluster=pool.cluster))
            channels = channels or shape[1]
            if {shape[1], channels} == {1, 3} and not job.reading.keep_rgb:
                raise _ColourAndGrey
            if shape[1] != channels:
                raise InputError(
                    f"its number of channels is {shape[1]}, and that of the inputs before it {channels}; "
                    "fit it apart, or choose channels with --channel"
                )
            yield from sources
        except _ColourAndGrey:
            raise
        except Exception as error:
            failures[files.name] = Failure.of(error)


def _open(job: SegmentJob) -> tuple[tuple[int, ...], Iterator[Source]]:
    try:
        # No other job runs beside a pooled fit, and its own chunks must not wait for this claim.
        with memory.reservation(job.max_memory) as claim:
            loaded = LoadedInput.read(job.files, job.reading, job.per_slice, [job.options], (), claim)
    except memory.TooLarge as refusal:
        chunked = routing.instead_of(refusal, ChunkedSegmentation, job)
        return chunked.stored.image.shape, chunked.sources()
    return loaded.image.shape, loaded.frames()
