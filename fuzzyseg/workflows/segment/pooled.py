"""Fit one model to many files, and save and read it."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fuzzyseg import api, formats
from fuzzyseg.engine.frame import Source
from fuzzyseg.errors import FuzzysegError, InputError
from fuzzyseg.formats import Image, StoredImage
from fuzzyseg.workflows import memory, routing
from fuzzyseg.workflows.batch import Divisible, Failure
from fuzzyseg.workflows.files import FailedInput, Files
from fuzzyseg.workflows.frames import GUIDES
from fuzzyseg.workflows.segment.job import SegmentJob
from fuzzyseg.workflows.segment.loaded import LoadedInput
from fuzzyseg.workflows.segment.single import open_chunks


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
        f"has_{role}": any(role in each.files.sides for each in job.members) for role in GUIDES
    }
    pens: frozenset[int] = frozenset()
    if guidance["has_scribbles"]:
        marked = [each for each in job.members if "scribbles" in each.files.sides]
        pens = pens.union(*(_pens_of(each, failures) for each in marked))
        job = replace(job, members=tuple(replace(each, pens=pens) for each in marked))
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
    if pens:  # so that a colour stays the same class wherever the model is used
        model = replace(
            model, fit=replace(model.fit, statistics=model.fit.statistics | {"pens": sorted(pens)})
        )
    if path := job.files.outputs.get("model"):
        with formats.atomic(path) as temporary:
            temporary.write_text(model.to_json(), encoding="utf-8")
    return model, failures


def _pens_of(job: SegmentJob, failures: dict[str, Failure]) -> frozenset[int]:
    from fuzzyseg.formats.scribbles import pens_in

    try:
        image = _open(_with_sides(job, ()))[0]
        with job.files.side("scribbles") as path:
            return pens_in(path, image)
    except Exception as error:
        failures[job.files.name] = Failure.of(error)
        return frozenset()


def _with_sides(job: SegmentJob, roles: Collection[str]) -> SegmentJob:
    """The job with no outputs, and only these side inputs."""
    sides = {role: path for role, path in job.files.sides.items() if role in roles}
    return replace(job, files=replace(job.files, sides=sides, outputs={}).anchored(), metrics=frozenset())


def _sources(pool: PoolJob, failures: dict[str, Failure]) -> Iterator[Source]:
    channels = None
    for job in [job for job in pool.members if job.files.name not in failures]:
        try:
            image, sources = _open(replace(_with_sides(job, ("mask", *GUIDES)), cluster=pool.cluster))
            shape = image.shape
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
            failures[job.files.name] = Failure.of(error)


def _open(job: SegmentJob) -> tuple[Image | StoredImage, Iterator[Source]]:
    try:
        # No other job runs beside a pooled fit, and its own chunks must not wait for this claim.
        with memory.reservation(job.max_memory) as claim:
            loaded = LoadedInput.read(
                job.files, job.reading, job.per_slice, [job.options], (), claim, job.pens
            )
    except memory.TooLarge as refusal:
        chunked = routing.instead_of(refusal, open_chunks, job)
        return chunked.stored.image, chunked.sources()
    return loaded.image, loaded.frames()
