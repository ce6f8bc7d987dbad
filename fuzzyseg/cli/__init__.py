"""The `fuzzyseg` command. Nothing here imports numpy until a command has work to do."""

from __future__ import annotations

import gc
import os
import signal
import sys
from importlib import import_module
from typing import NoReturn

from fuzzyseg.cli.console import Stopped

_ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


def main() -> NoReturn:
    # BLAS does no heavy work here, and starting its threads slows the import of numpy.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make many objects and no garbage: collect less often, and not at all at exit.
    gc.set_threshold(200_000)
    _occupy_closed_streams()
    for number in _ENDING_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, _stop)
    try:
        from fuzzyseg.cli.group import run

        code = run()
        gc.freeze()
    except Stopped as stop:
        # Worker threads may be deep in a decoder or a kernel. Leave without waiting for them.
        if "fuzzyseg.formats" in sys.modules:
            import_module("fuzzyseg.formats").discard_unfinished()
        os._exit(stop.code)
    _drop_unwritable_output()
    sys.exit(code)


def _occupy_closed_streams() -> None:
    """Else an output file would get the free descriptor, and with it whatever a library prints."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    sys.stderr = sys.stderr or os.fdopen(2, "w")


def _drop_unwritable_output() -> None:
    """Python would try what is still buffered again as it exits, and change the exit code if that failed."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _stop(number: int, frame: object) -> None:
    # A second one ends the process at once, except that a closing terminal may hang up twice.
    for each in _ENDING_SIGNALS:
        signal.signal(each, signal.SIG_DFL if each in (signal.SIGINT, signal.SIGTERM) else signal.SIG_IGN)
    raise Stopped(128 + number)
