"""The standard streams: data on stdout; messages and progress on stderr; and the exit code they add up to."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, TypeVar

import click

from fuzzyseg.workflows.records import printable

if TYPE_CHECKING:
    from fuzzyseg.cli.running import Runner
    from fuzzyseg.workflows.batch import Failure

Job = TypeVar("Job")
Result = TypeVar("Result")

FAILED, USAGE, NOT_MET = 1, 2, 3
_CLOSED_PIPE = 141


class Stopped(BaseException):
    """The run ends now, with this exit code, whatever other threads are doing."""

    def __init__(self, code: int) -> None:
        self.code = code


def with_flags(message: str) -> str:
    """The library's messages name keywords, as `max_iter` or `device='cuda'`. The command's name its flags."""
    context = click.get_current_context(silent=True)
    root: Any = context and context.find_root()
    if "`" not in message or not (root and root.invoked_subcommand):
        return message
    params = root.command.get_command(root, root.invoked_subcommand).params
    flags = {param.name: param.opts[0] for param in params if isinstance(param, click.Option)}

    def spelt(match: re.Match[str]) -> str:
        if match[1] not in flags:
            return match[0]
        value = (match[2] or "").strip("'\"")
        return flags[match[1]] + f" {value}" * (value not in ("", "True"))

    return re.sub(r"`(\w+)(?:=([^`]*))?`", spelt, message)


class Console:
    def __init__(self, quiet: bool = False) -> None:
        self.quiet = quiet
        self.failures: dict[str, str] = {}
        """Why inputs failed, by name."""
        self._codes: set[int] = set()
        self._errors: set[str] = set()
        self._bar: Any = None

    @property
    def exit_code(self) -> int:
        return next((code for code in (USAGE, FAILED, NOT_MET) if code in self._codes), 0)

    def write(self, data: str | bytes) -> None:
        """Send data to stdout. File names go out as the bytes they are."""
        if isinstance(data, str):
            data = data.encode(sys.getfilesystemencoding(), "surrogateescape")
        try:
            if sys.stdout is None:
                raise OSError(0, "it is closed")
            with self._bar.external_write_mode() if self._bar else nullcontext():
                sys.stdout.buffer.write(data)
                sys.stdout.buffer.flush()
        except BrokenPipeError:
            raise Stopped(_CLOSED_PIPE) from None
        except OSError as error:
            self.error(f"cannot write to standard output: {error.strerror}")
            raise Stopped(FAILED) from None

    def summarise(self, line: str) -> None:
        """A line on stdout that nobody asked for, so it is no loss if stdout is closed."""
        if sys.stdout is not None and not self.quiet:
            self.write(printable(line) + "\n")

    def note(self, message: str) -> None:
        if not self.quiet:
            self._say(message)

    def error(self, message: str, code: int = FAILED) -> None:
        self._codes.add(code)
        if message not in self._errors:  # an experiment meets a bad file once per noise level
            self._errors.add(message)
            self._say(message if code == NOT_MET else f"error: {message}")

    def fail(self, name: str, failure: Failure) -> None:
        self.failures.setdefault(name, with_flags(failure.message))
        self.error(f"{name}: {failure.message}", USAGE if failure.is_usage else FAILED)

    def _say(self, message: str) -> None:
        try:
            with self._bar.external_write_mode(sys.stderr) if self._bar else nullcontext():
                print(f"fuzzyseg: {printable(with_flags(message))}", file=sys.stderr, flush=True)
        except BrokenPipeError:
            raise Stopped(_CLOSED_PIPE) from None
        except OSError:
            pass  # a full disk or a lost terminal: the exit code still tells

    def run(
        self, function: Callable[[Any], Result], jobs: Sequence[Job], runner: Runner
    ) -> Iterator[tuple[Job, Result]]:
        """The jobs that succeed, with their results, in order. A job's `files` names it if it fails."""
        from fuzzyseg.runtime.loading import on_first_compile
        from fuzzyseg.workflows.batch import Failure

        if sys.stderr.isatty():
            on_first_compile(lambda: self.note("compiling for this machine; later runs start at once"))
        if len(jobs) > 1 and not self.quiet and sys.stderr.isatty():
            from tqdm import tqdm

            self._bar = tqdm(total=len(jobs), unit="image", leave=False)
        job: Any
        try:
            for job, outcome in zip(jobs, runner.outcomes(function, jobs), strict=True):
                if isinstance(outcome, Failure):
                    self.fail(job.files.name, outcome)
                else:
                    yield job, outcome
                if self._bar:
                    self._bar.update()
        finally:
            if self._bar:
                self._bar.close()
            self._bar = None
