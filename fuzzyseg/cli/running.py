"""Where a command's jobs run, and under what memory limit."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib.util import find_spec
from typing import Any, TypeVar

import click

from fuzzyseg.errors import UsageError
from fuzzyseg.runtime.threads import available_cores
from fuzzyseg.workflows import batch, memory
from fuzzyseg.workflows.routing import INSTALL_CLUSTER

Result = TypeVar("Result")

_JOBS_WORTH_A_FORK = 16


class Runner:
    """Threads or forks of this process or, with --scheduler, a cluster that stays connected until the command ends."""

    def __init__(self, flags: Mapping[str, Any], note: Callable[[str], None]) -> None:
        self.threads, self.cluster = flags["threads"], None
        address, limit = flags["scheduler"], flags["max_memory"]
        # A limit does not count the forks' own memory, and a CUDA context does not survive one.
        self.may_fork = sys.platform == "linux" and not limit and flags.get("device") != "cuda"
        if limit:  # the default leaves room enough
            memory.use_one_heap()
        if address is not None:
            if not find_spec("distributed"):
                raise UsageError(f"--scheduler needs Dask; {INSTALL_CLUSTER}")
            from fuzzyseg.workflows.cluster import connect

            connection = connect(address, self.threads, limit, note)
            self.cluster = click.get_current_context().with_resource(connection)
        self.max_memory: int = self.cluster.max_memory if self.cluster else limit or memory.default_limit()
        if limit and limit < memory.LEAST_LIMIT:
            note(
                f"a --max-memory below {memory.describe_size(memory.LEAST_LIMIT)} may be exceeded: "
                f"the program itself takes up to {memory.describe_size(memory.PROGRAM)}"
            )

    def outcomes(
        self, function: Callable[[Any], Result], jobs: Sequence[Any]
    ) -> Iterator[Result | batch.Failure]:
        if self.cluster:
            return self.cluster.outcomes(function, jobs)
        workers = self.threads or available_cores()
        if self.may_fork and workers > 1 and len(jobs) >= _JOBS_WORTH_A_FORK * workers:
            from fuzzyseg.workflows.forks import run_forked

            return run_forked(function, jobs, workers, self.max_memory)
        return batch.run_locally(function, jobs, self.threads)
