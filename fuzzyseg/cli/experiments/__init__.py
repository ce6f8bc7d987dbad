"""What `sweep-window` and `compare` share: their options and the run."""

from __future__ import annotations

import os
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

import click

from fuzzyseg.cli import options, tables, values
from fuzzyseg.cli.console import Console
from fuzzyseg.cli.options import Flags
from fuzzyseg.errors import UsageError
from fuzzyseg.workflows import records
from fuzzyseg.workflows.records import Record

if TYPE_CHECKING:
    from fuzzyseg.workflows.experiment.summary import Column
    from fuzzyseg.workflows.experiment.trials import Experiment, Outcomes, Variant

_OUTPUT_SUFFIXES = {
    **dict.fromkeys(("plot", "sheet", "convergence"), (".png", ".svg", ".pdf")),
    "runs": (".csv",),
}
_MAX_PANELS = 400

WINDOWS = values.list_of(values.integer_or("auto"))

classes = click.option(
    "-c",
    "--classes",
    type=values.list_of(values.integer_or("auto")),
    metavar="N|auto,...",
    help="Numbers of classes (2 to 255), or auto to choose.",
)
shared = options.together(
    click.option(
        "--fuzziness",
        type=values.list_of(values.NUMBER),
        metavar="M,...",
        help="Exponents m to try, in the methods that have one.  [default: 2]",
    ),
    options.param("NAME=X,...", "Values to try for a method's parameter. Repeatable."),
    options.noise(lists=True),
    click.option(
        "--repeats",
        type=click.IntRange(1),
        default=1,
        metavar="N",
        help="Draws of each noise level, and of a random start, to average.",
    ),
    options.truth,
    options.reference,
    options.mask,
    click.option(
        "--metric",
        "metrics",
        type=click.Choice([*records.METRICS, "seconds", "iterations", "classes"]),
        metavar="KEY",
        multiple=True,
        help="What to tabulate and plot; the first decides the best. Repeatable.  "
        "[default: sa, or without --truth vpc, vpe and vxb]",
    ),
    options.path("--plot", help="Draw the table as curves (.png, .svg or .pdf)."),
    options.path("--sheet", help="Draw a contact sheet of the segmentations."),
    options.path("--convergence", help="Draw the objective at each iteration."),
    options.path("--runs", help="Write a CSV with a row for each run."),
    *(option for name, option in options.FITTING.items() if name != "fuzziness"),
    options.reading,
    options.per_slice,
    options.log_base,
    options.style,
    click.option(
        "--markdown", is_flag=True, help="Print mean ± deviation, and whether the best's lead holds."
    ),
    click.option("--latex", is_flag=True, help="Print the same in LaTeX."),
    options.overwrite,
    options.running,
)


def run(flags: Flags, methods: Sequence[str], *, in_full: bool) -> int:
    """`in_full` names the methods in the rows, and adds the times and mssim, which costs more than a fast method."""
    from fuzzyseg.cli.experiments.variants import variants
    from fuzzyseg.cli.planning import plan
    from fuzzyseg.workflows.experiment import summary
    from fuzzyseg.workflows.experiment.trials import run_trial

    style, console = _style(flags), Console(flags["quiet"])
    metrics = flags["metrics"] or (("sa",) if flags["truth"] else records.VALIDITY)
    experiment = _experiment(flags, variants(flags, methods, named=in_full), metrics, in_full, style)
    paths = _output_paths(flags)
    sides = {role: flags[role] for role in ("truth", "reference", "mask")}
    planned = plan(console, flags["inputs"], sides=sides, also_written=paths.values())
    panels = len(planned) * len(experiment.noises) * len(experiment.variants)
    if "sheet" in paths and panels > _MAX_PANELS:
        raise UsageError(f"--sheet would show {panels} segmentations; ask for {_MAX_PANELS} or fewer")

    runner = options.runner_from(flags, console)
    outcomes = list(console.run(run_trial, experiment.trials(planned, runner.max_memory), runner))
    _report_failures(console, outcomes)
    if not any(outcome.results for _, outcome in outcomes):
        return console.exit_code
    columns, measured = summary.tabulate(experiment, outcomes), summary.measured(outcomes)
    cells = [
        cell | {"log_base": experiment.log_base}
        for cell in summary.cell_records(columns, measured, metrics[0])
    ]
    if unfinished := dict.fromkeys(cell["variant"] for cell in cells if cell["converged"] is False):
        console.note(f"stopped at --max-iter before converging: {', '.join(unfinished)}")

    def headings(keys: Sequence[str]) -> dict[str, str]:
        return {key: tables.heading(key, experiment.log_base) for key in keys}

    if "runs" in paths:
        _write_runs(paths["runs"], outcomes)
    if paths.keys() - {"runs"}:
        _draw(console, paths, experiment, outcomes, columns, cells, headings(metrics))
    if style in ("json", "csv"):
        with tables.record_writer(console, style) as report:
            for cell in cells:
                report(cell)
        return console.exit_code

    from fuzzyseg.cli.experiments.layout import LAYOUTS, arrange

    if style != "text" and not flags["metrics"]:
        metrics = (*measured, "iterations", "seconds")
    elif in_full and not flags["metrics"]:
        usual = [key for key in ("sa", "dice", *records.VALIDITY, *records.FIDELITY) if key in measured]
        metrics = (*(usual if len(columns) == 1 else metrics), "seconds")
    console.write(LAYOUTS[style](arrange(columns, headings(metrics))))
    return console.exit_code


def _style(flags: Flags) -> str:
    given = [name for name in ("json", "csv", "markdown", "latex") if flags[name]]
    if len(given) > 1:
        raise UsageError(f"--{given[0]} and --{given[1]} both print the results; give one of them")
    return given[0] if given else "text"


def _experiment(
    flags: Flags, rows: list[Variant], metrics: Sequence[str], in_full: bool, style: str
) -> Experiment:
    from fuzzyseg.noise import Noise
    from fuzzyseg.workflows.experiment.trials import Experiment

    levels = options.noise_from(flags)
    is_random = levels or any(row.starts_at_random for row in rows)
    if not is_random and (flags["repeats"] > 1 or flags["seed"] is not None):
        raise UsageError(
            "--repeats and --seed have nothing to draw; give --gaussian or another noise, or --init random"
        )
    for metric in metrics:
        if metric in records.AGREEMENT and not flags["truth"]:
            raise UsageError(f"--metric {metric} needs --truth")
        if metric in records.FIDELITY and not (levels or flags["reference"]):
            raise UsageError(f"--metric {metric} needs --reference, or noise to add to a clean input")
    wanted = set(metrics)
    if style != "text" or in_full or wanted & set(records.VALIDITY):
        wanted |= {"vpc", "psnr"}
    if in_full or flags["reference"]:
        wanted |= set(records.FIDELITY)
    if flags["convergence"]:
        wanted.add("objective")
    return Experiment(
        variants=tuple(rows),
        noises=tuple(
            Noise(**dict(zip(levels, amounts, strict=True))) for amounts in product(*levels.values())
        ),
        repeats=flags["repeats"],
        seed=flags["seed"] or 0,
        reading=options.reading_from(flags),
        per_slice=flags["per_slice"],
        wanted=frozenset(wanted),
        log_base=flags["log_base"] or "e",
        keeps_thumbnails=bool(flags["sheet"]),
    )


def _output_paths(flags: Flags) -> dict[str, Path]:
    paths = {name: Path(flags[name]) for name in _OUTPUT_SUFFIXES if flags[name]}
    for name, path in paths.items():
        if path.suffix.lower() not in (suffixes := _OUTPUT_SUFFIXES[name]):
            raise UsageError(f"--{name} {path}: give a file that ends in {', '.join(suffixes)}")
    return paths


def _report_failures(console: Console, outcomes: Outcomes) -> None:
    """One message for each cause, however many inputs met it."""
    inputs: dict[tuple[str, str], dict[str, None]] = {}
    for trial, outcome in outcomes:
        for variant in trial.experiment.variants:
            if message := outcome.errors.get(variant.name):
                inputs.setdefault((variant.options.method.name, message), {})[trial.files.name] = None
    for (method, message), (first, *others) in inputs.items():
        console.error(f"{first}{f' and {len(others)} more' * bool(others)}: {method}: {message}")


def _write_runs(path: Path, outcomes: Outcomes) -> None:
    from fuzzyseg import formats
    from fuzzyseg.workflows.experiment.summary import run_records

    with formats.atomic(path) as temporary:
        temporary.write_bytes(os.fsencode(records.to_csv(list(run_records(outcomes)))))


def _draw(
    console: Console,
    paths: dict[str, Path],
    experiment: Experiment,
    outcomes: Outcomes,
    columns: Sequence[Column],
    cells: Sequence[Record],
    headings: dict[str, str],
) -> None:
    from fuzzyseg.workflows.experiment import plots

    if "plot" in paths:
        plots.draw_curves(paths["plot"], experiment, cells, headings)
    if "sheet" in paths:
        plots.draw_sheet(paths["sheet"], outcomes, next(iter(headings)))
    if "convergence" in paths:
        rows = [variant.name for variant in experiment.variants]
        drawn = {cell.variant.name for column in columns for cell in column if cell.objectives}
        message = (
            f"--convergence: no objective to plot for {', '.join(row for row in rows if row not in drawn)}"
        )
        if not drawn:
            console.error(message)
            return
        if len(drawn) < len(rows):
            console.note(message)
        plots.draw_convergence(paths["convergence"], columns, [row for row in rows if row in drawn])
