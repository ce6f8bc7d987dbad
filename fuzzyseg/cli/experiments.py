"""What `sweep-window` and `compare` share: their options, the run and the table."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fuzzyseg.cli import options, tables, values
from fuzzyseg.cli.console import Console
from fuzzyseg.cli.options import Flags
from fuzzyseg.errors import UsageError
from fuzzyseg.workflows import records
from fuzzyseg.workflows.records import Record

if TYPE_CHECKING:
    from fuzzyseg.workflows.experiment import Experiment, Variant

_FIGURE_SUFFIXES = (".png", ".svg", ".pdf")
_MAX_PANELS = 400

WINDOWS = values.list_of(values.integer_or("auto"))

shared = options.together(
    options.param("NAME=X,...", "Values to try for a method's parameter. Repeatable."),
    options.noise(lists=True),
    click.option(
        "--repeats",
        type=click.IntRange(1),
        default=1,
        metavar="N",
        help="Draws of each noise level to average.",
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
    options.fitting,
    options.reading,
    options.per_slice,
    options.log_base,
    options.style,
    options.running,
)


def variants(
    flags: Flags, methods: Sequence[str], windows: Sequence[int | str], *, named: bool
) -> list[Variant]:
    """Each method with each of the windows and parameter values that it takes."""
    from fuzzyseg.engine.options import Options
    from fuzzyseg.methods.registry import find
    from fuzzyseg.workflows.experiment import Variant

    params = {
        name: list(dict.fromkeys(text.split(","))) for name, text in values.unique(flags["params"]).items()
    }
    chosen = [find(name) for name in methods]
    taken = {parameter.name for method in chosen for parameter in method.parameters}
    if len(chosen) > 1 and (unknown := sorted(params.keys() - taken)):
        raise UsageError(
            f"the methods have no parameter {unknown[0]!r}; they take {', '.join(sorted(taken)) or 'none'}"
        )
    result = []
    for method in chosen:
        # What no method takes is passed on, for Options to refuse.
        own = {p.name for p in method.parameters} | (params.keys() - taken)
        names = [name for name in params if name in own]
        has_window = method.window is not None or all(other.window is None for other in chosen)
        fitting = options.fitting_from(flags)
        if not method.takes_fuzziness and any(other.takes_fuzziness for other in chosen):
            fitting["fuzziness"] = None
        choices: list[Sequence[Any]] = [params[name] for name in names]
        for window, *setting in product(windows if has_window and windows else [None], *choices):
            given = dict(zip(names, setting, strict=True))
            words = [method.name] * named + [f"window {window}"] * (window is not None)
            words += [f"{name}={value}" for name, value in given.items()]
            settings = Options(
                classes=flags["classes"],
                method=method.name,
                window=window,
                params=given,
                **fitting,
            )
            result.append(Variant(" ".join(words), settings))
    return result


def run(flags: Flags, rows: list[Variant], *, in_full: bool) -> int:
    """`in_full` adds the times, and mssim, which costs more than a fast method does."""
    from fuzzyseg.cli.planning import plan
    from fuzzyseg.workflows.experiment import run_trial, tabulate

    style, console = options.style_from(flags), Console(flags["quiet"])
    metrics = flags["metrics"] or (("sa",) if flags["truth"] else records.VALIDITY)
    experiment = _experiment(flags, rows, metrics, in_full, style)
    plot, sheet = (_figure_path(flags, name) for name in ("plot", "sheet"))
    sides = {role: flags[role] for role in ("truth", "reference", "mask")}
    planned = plan(console, flags["inputs"], sides=sides, also_written=(plot, sheet))
    if sheet and (panels := len(planned) * len(experiment.noises) * len(rows)) > _MAX_PANELS:
        raise UsageError(f"--sheet would show {panels} segmentations; ask for {_MAX_PANELS} or fewer")

    runner = options.runner_from(flags, console)
    outcomes = list(console.run(run_trial, experiment.trials(planned, runner.max_memory), runner))
    for trial, outcome in outcomes:
        for name, message in outcome.errors.items():
            console.error(f"{trial.files.name}: {name}: {message}")
    if not any(outcome.results for _, outcome in outcomes):
        return console.exit_code
    cells = tabulate(experiment, outcomes, metrics[0])
    if unfinished := dict.fromkeys(cell["variant"] for cell in cells if cell["converged"] is False):
        console.note(f"stopped at --max-iter before converging: {', '.join(unfinished)}")

    if plot or sheet:
        from fuzzyseg.workflows import plots
    if plot:
        plots.draw_curves(
            plot, experiment, cells, {key: tables.heading(key, experiment.log_base) for key in metrics}
        )
    if sheet:
        plots.draw_sheet(sheet, outcomes, metrics[0])
    if in_full and not flags["metrics"]:
        every = [key for key in ("sa", "dice", *records.VALIDITY, *records.FIDELITY) if key in cells[0]]
        metrics = (*(every if len(experiment.noises) == 1 else metrics), "seconds")
    with tables.record_writer(console, style, lambda cells: _as_text(experiment, cells, metrics)) as report:
        for cell in cells:
            report(cell)
    return console.exit_code


def _experiment(
    flags: Flags, rows: list[Variant], metrics: Sequence[str], in_full: bool, style: str
) -> Experiment:
    from fuzzyseg.noise import Noise
    from fuzzyseg.workflows.experiment import Experiment

    levels = options.noise_from(flags)
    if not levels and (flags["repeats"] > 1 or flags["seed"] is not None):
        raise UsageError(
            "--repeats and --seed draw new noise, and none is added; give --gaussian or another kind"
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


def _figure_path(flags: Flags, name: str) -> Path | None:
    if flags[name] and not flags[name].lower().endswith(_FIGURE_SUFFIXES):
        raise UsageError(f"--{name} {flags[name]}: give a file that ends in {', '.join(_FIGURE_SUFFIXES)}")
    return Path(flags[name]) if flags[name] else None


def _as_text(experiment: Experiment, cells: Sequence[Record], metrics: Sequence[str]) -> str:
    """Variants by noise levels for each metric; or, with one noise level, variants by metrics."""
    from fuzzyseg.workflows.experiment import best

    names = [variant.name for variant in experiment.variants]

    def table(corner: str, columns: dict[str, tuple[Sequence[Record], str]]) -> str:
        body = [
            [
                tables.number(key, cell.get(key)) + " *"[is_best]
                for cell, is_best in zip(own, best(own, key), strict=True)
            ]
            for own, key in columns.values()
        ]
        return tables.aligned(
            [[corner, *(f"{title} " for title in columns)], *zip(names, *body, strict=True)]
        )

    if len(experiment.noises) == 1:
        columns = {tables.heading(key, experiment.log_base): (cells, key) for key in metrics}
        return f"noise: {experiment.noises[0]} (* is the best in its column)\n" + table("", columns)
    by_level = {
        "+".join(f"{amount:.12g}" for amount in noise.amounts.values()): cells[
            n * len(names) : (n + 1) * len(names)
        ]
        for n, noise in enumerate(experiment.noises)
    }
    kinds = "+".join(experiment.noises[0].amounts).replace("_", "-")
    return "\n".join(
        f"{tables.heading(key, experiment.log_base)} (* is the best in its column)\n"
        + table(kinds, {level: (own, key) for level, own in by_level.items()})
        for key in metrics
    )
