"""Runs a long batch in forked processes. Threads would queue for the GIL between one image's kernels."""

from __future__ import annotations

import multiprocessing
import os
import signal
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from typing import NoReturn

from fuzzyseg import formats
from fuzzyseg.workflows import memory
from fuzzyseg.workflows.batch import Failure, Job, Result, run_locally, run_on


def _leave(*signal_arguments: object) -> NoReturn:
    formats.discard_unfinished()
    os._exit(1)


def _leave_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    _leave()


def _begin_worker() -> None:
    for number in (signal.SIGINT, signal.SIGHUP):  # these reach the parent too, which decides
        signal.signal(number, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, _leave)
    threading.Thread(target=_leave_with_parent, daemon=True).start()


def run_forked(
    function: Callable[[Job], Result], jobs: Sequence[Job], workers: int, max_memory: int
) -> Iterator[Result | Failure]:
    """As `run_locally`. The first job runs here, so that the workers inherit its imports and kernels."""
    yield from run_locally(function, jobs[:1], workers)
    context = multiprocessing.get_context("fork")
    warnings.filterwarnings("ignore", ".*is multi-threaded, use of fork")  # the other threads are idle
    pool, done = ProcessPoolExecutor(workers, context, _begin_worker), 1
    try:
        with memory.shared_with_forks(max_memory, context):
            for outcome in run_on(pool, function, jobs[1:], workers=workers, threads=1):
                done += 1
                yield outcome
    except BrokenProcessPool:
        failure = Failure("not done: a worker process was killed; resume with --skip-existing and a lower -j")
        yield from [failure] * (len(jobs) - done)
    finally:
        pool.shutdown(wait=done == len(jobs), cancel_futures=True)
