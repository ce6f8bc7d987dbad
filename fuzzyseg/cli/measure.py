from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from fuzzyseg import __version__
from fuzzyseg.cli import options, requirements, tables, values
from fuzzyseg.cli.console import Console
from fuzzyseg.errors import UsageError
from fuzzyseg.workflows import records
from fuzzyseg.workflows.records import Record

_KEYS = {"": ("count", "area", "volume", "fraction", "size", "length")}


@click.command("measure", short_help="Count and measure the objects in label maps.")
@options.inputs("LABELS...")
@click.option(
    "--class",
    "measured",
    type=values.list_of(values.integer_or("all", "minor")),
    metavar="K|all|minor",
    multiple=True,
    help="The label of the objects. Repeatable. all is every label but 0, and minor every label but the "
    "commonest.  [default: the highest]",
)
@options.path("--image", help="An image whose mean is taken over each object.")
@options.mask
@click.option("--split", is_flag=True, help="Cut touching objects apart where they narrow.")
@click.option(
    "--min-size", type=click.IntRange(0), default=1, metavar="N", help="Leave out objects of fewer pixels."
)
@click.option("--per-slice", is_flag=True, help="Measure each slice of a volume on its own.")
@options.spacing
@options.stack
@options.path("--objects", help="Write a CSV row for each object; or, to an image, the numbered objects.")
@options.path("--polygons", help="Write the objects' outlines as GeoJSON.")
@options.overwrite
@options.require
@options.style
@options.running
def command(**flags: Any) -> int:
    """Count the objects in each label map, from fuzzyseg or any other tool.

    Prints their count, their total area or volume, their fraction of the image, and the largest size (in
    pixels) and length. Each time point has a record of its own.

    \b
        fuzzyseg measure 'wells/*.labels.tif' --split --min-size 30 --objects nuclei.csv
        fuzzyseg measure tile.labels.png --class minor --require 'count<=0'
    """
    from fuzzyseg.cli.planning import check_stdout, plan
    from fuzzyseg.cli.planning.inputs import is_template
    from fuzzyseg.workflows.files import STDOUT
    from fuzzyseg.workflows.measure import MeasureJob, measure_file, objects_csv, write_text

    style, console = options.style_from(flags), Console(flags["quiet"])
    requirements.check_keys(flags["requirements"], _KEYS, flags)
    if flags["image"] and not (flags["objects"] or flags["polygons"]):
        raise UsageError("--image needs --objects or --polygons, which hold the means")
    choice, objects = _choice(flags["measured"]), flags["objects"] or ""
    is_one_table = (
        objects.lower().endswith(".csv") and not is_template(objects) and not Path(objects).is_dir()
    )
    table = Path(objects) if is_one_table else None
    planned = plan(
        console,
        flags["inputs"],
        sides={role: flags[role] for role in ("image", "mask")},
        outputs={"objects": None if table else flags["objects"], "polygons": flags["polygons"]},
        tags=(".labels", ".noisy"),
        also_written=[table],
    )
    check_stdout(planned, style)
    uses_stdout = any(None in files.outputs.values() for files in planned)
    runner = options.runner_from(flags, console)
    settings = {name: flags[name] for name in ("split", "min_size", "per_slice", "spacing")}
    jobs = [
        MeasureJob(files, choice, **settings, max_memory=runner.max_memory, returns_tables=is_one_table)
        for files in planned
    ]
    rows = []
    with tables.record_writer(console, style, None if uses_stdout else _as_text) as report:
        for job, result in console.run(measure_file, jobs, runner):
            rows += result["tables"]
            console.write(result.get(STDOUT, b""))
            for record in result["records"]:
                report(
                    record
                    | ({"version": __version__, "options": job.files.provenance} if style == "json" else {})
                )
                requirements.enforce(flags["requirements"], record | {"input": _name(record)}, console)
    if rows:
        write_text(table, objects_csv(rows))
    return console.exit_code


def _choice(given: Sequence[Sequence[Any]]) -> tuple[int, ...] | str | None:
    chosen = tuple(dict.fromkeys(each for group in given for each in group))
    words = [each for each in chosen if isinstance(each, str)]
    if words and len(chosen) > 1:
        raise UsageError(f"--class {words[0]} chooses the labels itself; give it alone")
    return words[0] if words else chosen or None


def _name(record: Record) -> str:
    return ", ".join(
        [record["input"], *(f"{key} {record[key]}" for key in ("time", "slice") if key in record)]
    )


def _as_text(rows: Sequence[Record]) -> str:
    order = ("time", "slice", "count", "area", "volume", "unit", "fraction", "size", "length")
    keys = [key for key in order if any(key in row for row in rows)]
    cells = [[row["input"], *(_cell(key, row) for key in keys)] for row in rows]
    return tables.aligned([["input", *keys], *cells])


def _cell(key: str, row: Record) -> str:
    value = row.get(key, "")
    if key == "unit":
        return value or ""
    if isinstance(value, float) and records.is_defined(value):
        return f"{value:.6g}" if value < 1e6 else f"{value:.0f}"
    return str(value) if records.is_defined(value) else "null"
