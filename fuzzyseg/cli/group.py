"""The group of commands, and turning what they raise into one line and an exit code."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import click

from fuzzyseg import __version__
from fuzzyseg.cli.console import FAILED, USAGE, Console
from fuzzyseg.errors import FuzzysegError, UsageError

_COMMANDS = ("segment", "add-noise", "evaluate", "measure", "sweep-window", "compare", "methods")


class _Commands(click.Group):
    """Each command is the `command` of the module of its name, loaded when it is called."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        return import_module(f"{__package__}.{cmd_name.replace('-', '_')}").command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except FuzzysegError as error:  # reported here, where the command and so its flags are known
            console = Console()
            console.error(str(error), USAGE if isinstance(error, UsageError) else FAILED)
            return console.exit_code


@click.group(
    "fuzzyseg",
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(__version__, prog_name="fuzzyseg")
def group() -> None:
    """Segment noisy images by fuzzy c-means.

    \b
        fuzzyseg segment scan.png -c 4
        fuzzyseg evaluate scan.labels.png --truth truth.png

    Exit codes: 0 done, 1 an input failed, 2 usage, 3 a --require not met, 130 interrupted.
    """


def run(arguments: Sequence[str] | None = None) -> int:
    """Run one command line and return its exit code."""
    console = Console()
    try:
        return group.main(arguments, "fuzzyseg", standalone_mode=False, windows_expand_args=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return USAGE
    except click.UsageError as error:
        message = " ".join(error.format_message().split())
        console.error(f"{message} (see '{error.ctx.command_path} --help')" if error.ctx else message, USAGE)
    except OSError as error:
        console.error(str(error))
    return console.exit_code
