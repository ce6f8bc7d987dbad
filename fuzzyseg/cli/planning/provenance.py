"""The options that shape a run's results, as they are stored in its records and outputs."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from fuzzyseg.formats import PixelSize

# Where the results go, how they are shown or scored, and how the work is shared out. The same pixels come
# out whatever these are, and so must the same bytes.
_WITHOUT_BEARING = {
    *("inputs", "output", "save_model", "report", "skip_existing", "overwrite"),
    *("json", "csv", "by_frame", "quiet", "truth", "reference", "log_base", "requirements"),
    *("threads", "max_memory", "scheduler"),
}


def given_options(context: click.Context, outputs: set[str]) -> dict[str, Any]:
    """By name, those on the command line. A path keeps only its last part."""
    given = {}
    for param in sorted(context.command.params, key=lambda param: str(param.name)):
        name = str(param.name)
        is_given = context.get_parameter_source(name) == ParameterSource.COMMANDLINE
        if is_given and name not in _WITHOUT_BEARING | outputs:
            value = context.params[name]
            value = dict(sorted(value)) if name == "params" else value
            given["with" if name == "joined" else name] = _plain(value, isinstance(param.type, click.Path))
    return given


def _plain(value: Any, is_path: bool) -> Any:
    if isinstance(value, PixelSize):
        return ",".join(f"{step:.15g}" for step in value.steps) + (value.unit or "")
    if isinstance(value, tuple):
        return [_plain(item, is_path) for item in value]
    if is_path:
        return Path(value).name
    is_json = isinstance(value, int | str | dict) or (isinstance(value, float) and math.isfinite(value))
    return value if is_json else str(value)
