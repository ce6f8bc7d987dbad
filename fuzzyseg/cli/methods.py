from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING

import click

from fuzzyseg.cli import options, tables, values
from fuzzyseg.cli.console import Console
from fuzzyseg.workflows.records import Record, to_json

if TYPE_CHECKING:
    from fuzzyseg.engine.method import Method


@click.command("methods", short_help="List the methods, or describe one.")
@click.argument("name", required=False, type=values.METHOD, metavar="[NAME]")
@options.as_json
def command(name: str | None, json: bool) -> None:
    """List the methods, or give the citation, parameters and use of the one called NAME."""
    from fuzzyseg.methods.registry import DEFAULT_METHOD, METHODS, find, plug_ins

    entries = [
        _entry(method, DEFAULT_METHOD) for method in (METHODS.values() if name is None else [find(name)])
    ]
    if json:
        text = "".join(to_json(entry) + "\n" for entry in entries)
    elif name:
        text = _description(entries[0])
    else:
        text = tables.aligned([[e["name"], e["summary"] + " (default)" * e["default"]] for e in entries], 2)
    console = Console()
    console.write(text)
    for fault in plug_ins().faults.values() if name is None else ():
        console.note(fault)


def _entry(method: Method, default: str) -> Record:
    return {
        "name": method.name,
        "default": method.name == default,
        "summary": method.summary,
        "use": method.use,
        "citation": method.citation,
        "reading": method.reading,
        "window": method.window,
        "parameters": [
            {"name": p.name, "default": p.default, "meaning": p.meaning, "allowed": p.allowed}
            for p in method.parameters
        ],
        "fuzziness": method.takes_fuzziness,
        "bias_field": method.learn is None,
        "gpu": method.gpu,
        "chunkable": method.chunkable,
    }


def _description(entry: Record) -> str:
    takes = {
        f"--window (default {entry['window']})": entry["window"],
        "--fuzziness": entry["fuzziness"],
        "--bias-field": entry["bias_field"],
        "--device cuda": entry["gpu"],
    }
    sections = [
        ("Use", entry["use"]),
        ("Source", entry["citation"]),
        ("Our reading", entry["reading"]),
        ("Takes", ", ".join(option for option, taken in takes.items() if taken)),
    ]
    for parameter in entry["parameters"]:
        default = "from the image" if parameter["default"] is None else parameter["default"]
        meaning = f"{parameter['meaning'].rstrip('.')} ({parameter['allowed']}; default {default})"
        sections.append(("--param", f"{parameter['name']}: {meaning}"))
    body = [
        textwrap.fill(
            text, 100, initial_indent=f"  {title:13}", subsequent_indent=" " * 15, break_on_hyphens=False
        )
        for title, text in sections
        if text
    ]
    return "\n".join([f"{entry['name']}: {entry['summary']}", "", *body, ""])
