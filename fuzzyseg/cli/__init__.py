"""The `fuzzyseg` command. Nothing here imports numpy until a command has work to do."""

from __future__ import annotations

import gc
import os
import signal
import sys
from importlib import import_module
from typing import NoReturn


class Stopped(BaseException):
    """The run ends now, with this exit code, whatever other threads are doing."""

    def __init__(self, code: int) -> None:
        self.code = code


def main() -> NoReturn:
    # BLAS does no heavy work here, and starting its threads slows the import of numpy.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make many objects and no garbage: collect less often, and not at all at exit.
    gc.set_threshold(200_000)
    for number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) != signal.SIG_IGN:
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
    sys.exit(code)


def _stop(number: int, frame: object) -> None:
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, signal.SIG_DFL)  # a second one ends the process at once
    raise Stopped(128 + number)
