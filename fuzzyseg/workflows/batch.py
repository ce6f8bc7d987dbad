"""Run jobs side by side and give their outcomes in order. A job that fails does not stop the others."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

from fuzzyseg.errors import FuzzysegError, UsageError
from fuzzyseg.runtime.threads import available_cores, use_threads

Job = TypeVar("Job")
Result = TypeVar("Result")

# Enough queued jobs to keep the other workers busy while one slow file holds up the report.
_QUEUED_PER_WORKER = 64


@dataclass(frozen=True, kw_only=True)
class Divisible:
    """A job that can share out its own work. It is given the `cluster` when it is a run's only job."""

    cluster: Any = None


@dataclass(frozen=True)
class Failure:
    message: str
    is_usage: bool = False

    @classmethod
    def of(cls, error: Exception) -> Failure:
        if isinstance(error, FuzzysegError):
            return cls(str(error), isinstance(error, UsageError))
        if isinstance(error, MemoryError):
            return cls("ran out of memory; close other programs, or lower -j")
        if isinstance(error, OSError):
            return cls(
                f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error)
            )
        if os.environ.get("FUZZYSEG_DEBUG"):
            raise error
        return cls(f"unexpected {type(error).__name__}: {error}; set FUZZYSEG_DEBUG=1 for a traceback")


def attempt(function: Callable[[Job], Result], job: Job, threads: int | None = None) -> Result | Failure:
    try:
        with use_threads(threads):
            return function(job)
    except Exception as error:
        return Failure.of(error)


def run_on(
    executor: Any, function: Callable[[Job], Result], jobs: Iterable[Job], *, workers: int, threads: int
) -> Iterator[Result | Failure]:
    """Outcomes from anything with an executor's `submit`, each job's kernels using `threads` threads."""
    queued: deque[Future[Result | Failure]] = deque()
    for job in jobs:
        queued.append(executor.submit(attempt, function, job, threads))
        if len(queued) >= workers * _QUEUED_PER_WORKER:
            yield queued.popleft().result()
    while queued:
        yield queued.popleft().result()


def run_locally(
    function: Callable[[Job], Result], jobs: Sequence[Job], threads: int | None
) -> Iterator[Result | Failure]:
    """Spend `threads` (by default one a core) on whole jobs first, and what is left inside each job.

    Even a single job runs off the main thread, which is then always free to act on Ctrl-C.
    """
    threads = threads or available_cores()
    workers = max(1, min(threads, len(jobs)))
    pool = ThreadPoolExecutor(workers)
    try:
        yield from run_on(pool, function, jobs, workers=workers, threads=threads // workers)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
