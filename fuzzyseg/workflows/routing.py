"""Decides whether a file is worked on whole or in chunks, and where."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from fuzzyseg.errors import InputError
from fuzzyseg.workflows.memory import TooLarge
from fuzzyseg.workflows.records import Record

if TYPE_CHECKING:
    from fuzzyseg.workflows.chunks import StoredInput

Opened = TypeVar("Opened")

INSTALL_CLUSTER = "install fuzzyseg with its extra, as in pip install '.[cluster]'"
_WORTH_SPREADING = 1 << 24  # pixels


class InChunks(Protocol):
    """A job that has been found to be possible in chunks."""

    stored: StoredInput

    def run(self) -> Record: ...


def whole_or_in_chunks(
    job: Any, whole: Callable[[Any], Record], open_chunks: Callable[[Any], InChunks]
) -> Record:
    """A job that comes with a cluster is its only one, so a large image is cut up even if it would fit."""
    if job.cluster:
        spread = None
        with suppress(InputError):  # `whole` can do more, and otherwise reports the same
            spread = open_chunks(job)
        if spread and math.prod(shape := spread.stored.image.shape) > _WORTH_SPREADING * shape[1]:
            return spread.run() | {"chunked": True}
    try:
        record = job.cluster.call(whole, replace(job, cluster=None)) if job.cluster else whole(job)
    except TooLarge as refusal:
        return instead_of(refusal, open_chunks, job).run() | {"chunked": True}
    return record | {"chunked": False}


def instead_of(refusal: TooLarge, open_chunks: Callable[[Any], Opened], job: Any) -> Opened:
    """Open a job for chunks, or say both why it needs them and why it cannot have them."""
    try:
        return open_chunks(job)
    except InputError as obstacle:
        raise InputError(f"{refusal.shortfall}, but {obstacle}") from obstacle
