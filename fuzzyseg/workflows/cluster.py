"""Runs jobs, or the chunks of one, on a Dask cluster whose workers see the same files."""

from __future__ import annotations

import logging
import os
import signal
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from importlib import import_module
from multiprocessing import resource_tracker
from typing import Any, TypeVar

import cloudpickle
import dask
import distributed

from fuzzyseg import __version__
from fuzzyseg.errors import FuzzysegError, InputError, UsageError
from fuzzyseg.runtime.threads import available_cores, use_threads
from fuzzyseg.workflows import batch, memory
from fuzzyseg.workflows.batch import Failure

Result = TypeVar("Result")

LOCAL = "local"
_LOOPBACK = "127.0.0.1"
_CONNECT_SECONDS = 5
_LEAST_WORKER_MEMORY = 1 << 30
# Ctrl-C and a hang-up reach every process of the terminal. This one then closes the workers, quietly.
_IGNORE_TERMINAL = """import signal
for name in {"SIGINT", "SIGHUP"} & set(dir(signal)):
    signal.signal(getattr(signal, name), signal.SIG_IGN)
"""
_DASK_LOGGERS = ("dask", "distributed", "tornado", "asyncio", "concurrent.futures")
_KILLED = "several workers died while working on it; give them more memory, or lower --max-memory"
_OTHER_VERSION = f"a worker has fuzzyseg {{}}, and this is {__version__}; install the same on all of them"
_CONNECTION_ERRORS = (CancelledError, distributed.comm.CommClosedError, distributed.client.ClosedClientError)


@dataclass(frozen=True)
class Cluster:
    client: distributed.Client
    max_memory: int
    """For each worker process."""
    threads: int

    def outcomes(self, function: Callable[[Any], Result], jobs: Sequence[Any]) -> Iterator[Result | Failure]:
        """As `batch.run_locally`. A lone job that is `Divisible` runs here, and hands out its own work."""
        if len(jobs) == 1 and isinstance(jobs[0], batch.Divisible):
            job: Any = jobs[0]
            job = replace(job, files=job.files.anchored(), cluster=self)
            yield from batch.run_locally(function, [job], self.threads)
            return
        anchored = (replace(job, files=job.files.anchored()) for job in jobs)
        with self._reporting_loss():
            workers = max(sum(self.client.nthreads().values()), available_cores())
            yield from batch.run_on(self, function, anchored, workers=workers, threads=1)

    def submit(self, function: Callable[..., Result], *arguments: Any) -> _Pending:
        return _Pending(self.client.submit(_sealed(function, *arguments), pure=False))

    def call(self, function: Callable[[Any], Result], job: Any) -> Result:
        with self._reporting_loss():
            return self.client.submit(_sealed(function, job), pure=False).result()

    def compute(self, graph: Any) -> Any:
        with self._reporting_loss():
            result = self.client.compute(graph, sync=True)
            _check_workers(self.client)  # some may have joined meanwhile
            return result

    @contextmanager
    def _reporting_loss(self) -> Iterator[None]:
        try:
            yield
        except distributed.KilledWorker as error:
            raise InputError(_KILLED) from error
        except _CONNECTION_ERRORS as error:
            raise FuzzysegError(
                "the connection to the scheduler was lost; run again, with --skip-existing for a batch"
            ) from error


def _sealed(function: Callable[..., Result], *arguments: Any) -> Callable[[], Result]:
    """A call in which Dask finds no tasks or keys, and which a worker of another version refuses.

    Workers may join at any time. An inner function travels as code, so it is the same check on each of them.
    """
    call = cloudpickle.dumps((function, arguments))

    def fuzzyseg() -> Result:
        package = import_module("fuzzyseg")
        if package.__version__ != __version__:
            raise FuzzysegError(_OTHER_VERSION.format(package.__version__))
        function, arguments = cloudpickle.loads(call)
        with use_threads(1):  # a worker has a thread for each of its cores
            return function(*arguments)

    return fuzzyseg


@dataclass(frozen=True)
class _Pending:
    future: distributed.Future

    def result(self) -> Any:
        """Dask runs a dead worker's jobs again elsewhere, and gives up on one that has outlived several."""
        try:
            return self.future.result()
        except distributed.KilledWorker:
            return Failure(_KILLED)


@contextmanager
def connect(
    address: str, threads: int | None, max_memory: int | None, note: Callable[[str], None]
) -> Iterator[Cluster]:
    """`max_memory` is for each worker of an existing cluster, and for the whole of a local one."""
    threads = threads or available_cores()
    with ExitStack() as stack:
        if not os.environ.get("FUZZYSEG_DEBUG"):  # whatever matters reaches the user as an error of one line
            for logger in map(logging.getLogger, _DASK_LOGGERS):
                logger.handlers, logger.propagate = [logging.NullHandler()], False
            warnings.filterwarnings("ignore", module=r"(dask|distributed)(\.|$)")
        if address == LOCAL:
            local, max_memory = _start_local(stack, threads, max_memory or memory.default_limit())
            address = local.scheduler_address
        client = stack.enter_context(_client(address))
        if not client.nthreads():
            note(f"waiting for the first worker to join {address}")
            client.wait_for_workers(1)
        _check_workers(client)
        yield Cluster(client, max_memory or _worker_limit(client), threads)


def _start_local(stack: ExitStack, threads: int, max_memory: int) -> tuple[distributed.LocalCluster, int]:
    """The cluster, and each worker's part of the memory. That decides what is chunked, so `-j` has no say in it."""
    for_workers = memory.for_images(max_memory)
    most_workers = max(1, min(available_cores(), for_workers // _LEAST_WORKER_MEMORY))
    workers = min(threads, most_workers)
    without_pages: dict[str, list] = {
        f"distributed.{node}.http.routes": [] for node in ("scheduler", "worker")
    }
    stack.enter_context(dask.config.set(without_pages))
    _start_resource_tracker()
    local = distributed.LocalCluster(
        n_workers=workers,
        threads_per_worker=threads // workers,
        host=_LOOPBACK,
        scheduler_port=0,
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": f"{_LOOPBACK}:0"},
        memory_limit=0,  # the tasks keep to their own limit
        preload=[_IGNORE_TERMINAL],
        silence_logs=logging.CRITICAL + 1,
    )
    return stack.enter_context(local), for_workers // most_workers


def _start_resource_tracker() -> None:
    """With SIGHUP blocked. A hang-up would kill it, and its successor would print a traceback for each lock."""
    if hasattr(signal, "SIGHUP"):
        before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGHUP})
        resource_tracker.ensure_running()
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _client(address: str) -> distributed.Client:
    try:
        return distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (ValueError, TypeError) as error:
        raise UsageError(f"--scheduler {address}: {error}; give tcp://HOST:PORT, or {LOCAL}") from error
    except OSError as error:
        raise FuzzysegError(
            f"--scheduler {address}: no Dask scheduler answered within {_CONNECT_SECONDS} seconds; "
            "check the address, and that it is running"
        ) from error


def _check_workers(client: distributed.Client) -> None:
    versions = client.run(lambda: import_module("fuzzyseg").__version__, on_error="return")
    for version in versions.values():
        if isinstance(version, OSError):  # it has just left
            continue
        if not isinstance(version, str):
            raise FuzzysegError(
                f"the cluster cannot run fuzzyseg ({type(version).__name__}); "
                "start its workers from an environment like this one"
            )
        if version != __version__:
            raise FuzzysegError(_OTHER_VERSION.format(version))


def _worker_limit(client: distributed.Client) -> int:
    """The default memory limit, which the smallest worker can meet."""
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    limits = [int(memory.DEFAULT_SHARE * each["memory_limit"]) for each in workers if each["memory_limit"]]
    return min(
        [*client.run(memory.default_limit, on_error="ignore").values(), *limits],
        default=memory.default_limit(),
    )
