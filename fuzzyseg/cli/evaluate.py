from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import click

from fuzzyseg import __version__
from fuzzyseg.cli import options, requirements, tables
from fuzzyseg.cli.console import Console
from fuzzyseg.workflows import records
from fuzzyseg.workflows.records import Record

_SIDES = ("truth", "mask", "memberships", "image", "render", "reference")
_NEEDS = {
    "image": "memberships",
    "log_base": "memberships",
    "render": "reference",
    "reference": "render",
    "value_range": "reference",
}
_KEYS = {
    "": requirements.AMOUNT_KEYS,
    "truth": requirements.TRUTH_KEYS,
    "memberships": ("vpc", "vpe"),
    "image": ("vxb",),
    "reference": records.FIDELITY,
}


@click.command("evaluate", short_help="Score label maps against a truth, or by validity indices.")
@options.inputs("LABELS...")
@options.truth
@options.mask
@click.option(
    "--ignore",
    type=int,
    metavar="LABEL",
    multiple=True,
    help="Leave out pixels with this true label (without --truth, this label). Repeatable.",
)
@options.path("--memberships", help="The memberships, for vpc and vpe.")
@options.path("--image", help="The image that was segmented, for vxb.")
@options.path("--render", help="The picture of class centres, to compare with --reference.")
@options.reference
@options.value_range
@options.log_base
@options.require
@options.style
@options.running
def command(**flags: Any) -> int:
    """Score each label map, from fuzzyseg or any other tool.

    Labels are matched to the truth's one-to-one, so their numbering does not matter. For many label maps,
    each PATH may be a folder, or a template with {stem}, {name} and {parent}.

    \b
        fuzzyseg evaluate scan.labels.png --truth truth.png --require 'sa>=0.98'
        fuzzyseg evaluate 'out/*.labels.png' --truth truths/ --csv
    """
    from fuzzyseg.cli.planning import plan
    from fuzzyseg.workflows.evaluate import EvaluateJob, evaluate_file

    options.check_needs(flags, _NEEDS)
    style, console = options.style_from(flags), Console(flags["quiet"])
    requirements.check_keys(flags["requirements"], _KEYS, flags)
    planned = plan(
        console, flags["inputs"], sides={role: flags[role] for role in _SIDES}, tags=(".labels", ".noisy")
    )
    runner = options.runner_from(flags, console)
    settings = (flags["ignore"], flags["log_base"] or "e", flags["value_range"], runner.max_memory)
    jobs = [EvaluateJob(files, *settings) for files in planned]
    scored = []
    with tables.record_writer(console, style, _as_text) as report:
        for job, record in console.run(evaluate_file, jobs, runner):
            report(
                record
                | ({"version": __version__, "options": job.files.provenance} if style == "json" else {})
            )
            requirements.enforce(flags["requirements"], record, console)
            scored.append(record)
        if len(scored) > 1 and style != "json" and (summary := records.mean_metrics(scored)):
            report({"input": "mean"} | summary)
    return console.exit_code


def _as_text(rows: Sequence[Record]) -> str:
    """The metrics; or, if there is nothing to score against, the classes' shares."""
    keys = [key for key in records.METRICS if key in rows[0]]
    keys = keys or [key for key in records.columns(rows) if key.startswith(("size_", "fraction_"))]
    cells = [
        [row["input"], *(tables.number(key, row.get(key)) for key in keys)]
        for row in map(records.to_row, rows)
    ]
    return tables.aligned(
        [["input", *(tables.heading(key, rows[0].get("log_base", "e")) for key in keys)], *cells]
    )
