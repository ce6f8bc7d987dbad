from __future__ import annotations

import functools
import json
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fuzzyseg import __version__
from fuzzyseg.cli import options, requirements, tables, values
from fuzzyseg.cli.console import Console, with_flags
from fuzzyseg.cli.options import Flags
from fuzzyseg.cli.segment import summary
from fuzzyseg.errors import UsageError
from fuzzyseg.workflows import records
from fuzzyseg.workflows.records import Record

if TYPE_CHECKING:
    from fuzzyseg.cli.running import Runner
    from fuzzyseg.engine.model import Model
    from fuzzyseg.engine.options import Options
    from fuzzyseg.workflows.batch import Failure
    from fuzzyseg.workflows.segment import SegmentJob

_FITTING = ("classes", "method", "window", "centers", "seed")
_SIDE_OUTPUTS = ("memberships", "render", "overlay", "field", "corrected")
_KEYS = {
    "": (
        *requirements.AMOUNT_KEYS,
        "center_K",
        "center_K_C",
        "classes",
        "window",
        "iterations",
        "converged",
        "seconds",
        *records.VALIDITY,
    ),
    "truth": requirements.TRUTH_KEYS,
    "reference": records.FIDELITY,
}


@click.command("segment", short_help="Divide images into classes.")
@options.inputs()
@options.classes
@options.path(
    "-o", "--output", help="A file, a folder, a template or -.  [default: STEM.labels.EXT beside the input]"
)
@click.option("--method", type=values.METHOD, help="One that 'fuzzyseg methods' lists.  [default: adaptive]")
@click.option("--window", type=values.integer_or("auto"), help="Odd side of the method's window, or auto.")
@options.param("NAME=VALUE", "Set a parameter of the method. Repeatable.")
@options.fitting
@click.option("--seed", type=click.IntRange(0), metavar="N", help="Seed of a random --init.  [default: 0]")
@options.mask
@click.option(
    "--with",
    "joined",
    type=values.PATH,
    metavar="PATH",
    multiple=True,
    callback=options.not_empty,
    help="Add this image's channels to the input's, as another contrast or band. Repeatable.",
)
@options.stack
@options.spacing
@options.reading
@options.per_slice
@click.option(
    "--centers",
    type=values.Parsed("10,90,...", values.centers),
    help="Where the centres start; R:G:B,... for colour.",
)
@options.path("--save-model", help="Make one fit for all the inputs, and save it as JSON.")
@options.path("--model", help="Apply a saved fit instead of fitting.")
@click.option(
    "--binary",
    type=values.BINARY,
    help="Write these classes as a 0/255 mask instead of the labels.",
)
@options.path("--memberships", help="Write the memberships (float32).")
@options.path("--render", help="Write each pixel painted with its class's centre.")
@options.path("--overlay", help="Write the input with the class boundaries drawn on it.")
@options.path("--field", help="Write the fitted bias field.")
@options.path("--corrected", help="Write the input divided by the bias field.")
@options.path("--report", help="Write one HTML page with every result, the doubtful ones first.")
@options.truth
@options.reference
@options.log_base
@options.require
@options.style
@click.option("--by-frame", is_flag=True, help="With --json or --csv: a record for each time point or slice.")
@options.skip_existing
@options.overwrite
@options.running
def command(**flags: Any) -> int:
    """Write a label map for each INPUT: 1..N from dark to bright, and 0 where not segmented.

    An INPUT is a file, a folder, a quoted glob or - for standard input. For many inputs, each PATH is a
    folder, or a template with {stem}, {name} and {parent}.

    \b
        fuzzyseg segment scan.png -c 4
        fuzzyseg segment t1.nii.gz -c 3 --mask brain.nii.gz --bias-field
        fuzzyseg segment 'wells/**/*.tif' -c 2 --binary brightest -o 'masks/{stem}.png' --csv
    """
    from fuzzyseg.cli.planning import BESIDE, check_stdout, plan
    from fuzzyseg.workflows.files import NOTES, PREVIEW, STDOUT
    from fuzzyseg.workflows.resume import segment_unless_kept
    from fuzzyseg.workflows.segment import SegmentJob, is_oversize_array

    style, console = options.style_from(flags), Console(flags["quiet"])
    model, saved_model, report = (
        flags[name] and Path(flags[name]) for name in ("model", "save_model", "report")
    )
    settings = _settings(flags)
    _check(flags, settings)
    main_output = "labels" if flags["binary"] is None else "binary"
    runner = options.runner_from(flags, console)
    shared = {
        "reading": options.reading_from(flags).suiting(settings),
        "options": settings,
        "per_slice": flags["per_slice"],
        "binary": flags["binary"],
        "metrics": _metrics(flags, style),
        "log_base": flags["log_base"] or "e",
        "max_memory": runner.max_memory,
    }
    planned = plan(
        console,
        flags["inputs"],
        sides={role: flags[role] for role in ("mask", "truth", "reference")},
        outputs={main_output: flags["output"] or BESIDE} | {role: flags[role] for role in _SIDE_OUTPUTS},
        also_read=[model],
        also_written=[saved_model, report],
        needs_tiff=lambda files: is_oversize_array(SegmentJob(files, **shared)),
    )
    shows_lines = not check_stdout(planned, style) and style == "text"
    jobs = [SegmentJob(files, **shared) for files in planned]
    if saved_model and jobs:
        jobs = _pool(jobs, saved_model, flags, console, runner)
    jobs = [_traced(job, bool(model or saved_model)) for job in jobs]
    if flags["skip_existing"]:
        jobs = [replace(job, writes=not job.files.outputs_exist()) for job in jobs]
    gated = {requirement.key for requirement in flags["requirements"]}
    segment = functools.partial(segment_unless_kept, gated if gated or report else None)
    if report:
        from fuzzyseg.workflows.report import page, previews

        segment = functools.partial(previews.with_preview, segment)

    entries = []
    with tables.record_writer(console, style) as show:
        for job, record in console.run(segment, jobs, runner):
            notes = [*record.pop(NOTES, ()), *summary.notes(record, job)]
            preview = record.pop(PREVIEW, None)
            if STDOUT in record:
                console.write(record.pop(STDOUT))
            if flags["skip_existing"]:
                record["skipped"] = not job.writes
            if job.writes:
                record |= {"version": __version__, "options": job.files.provenance}
            if shows_lines:
                console.summarise(summary.result_line(record))
            elif style != "text":
                for row in records.by_frame(record) if flags["by_frame"] else [record]:
                    show(row)
            for note in notes:
                console.note(f"{record['input']}: {note}")
            shortfalls = requirements.enforce(flags["requirements"], record, console)
            if report:
                entries.append(page.Entry(record, preview, list(map(with_flags, notes)), shortfalls))
    if report:
        entries += [page.Entry({"input": name}, faults=[why]) for name, why in console.failures.items()]
        page.write_report(report, entries, jobs[0].files.provenance if jobs else {})
    return console.exit_code


def _settings(flags: Flags) -> Options:
    from fuzzyseg import api
    from fuzzyseg.workflows.segment import read_model

    if flags["model"] and flags["save_model"]:
        raise UsageError("--model applies a fit and --save-model makes one; give one of them")
    return api.make_options(
        **{name: flags[name] for name in _FITTING},
        **options.fitting_from(flags),
        params=values.unique(flags["params"]),
        model=read_model(Path(flags["model"])) if flags["model"] else None,
    )


def _check(flags: Flags, settings: Options) -> None:
    from fuzzyseg import formats

    requirements.check_keys(flags["requirements"], _KEYS, flags)
    if name := flags["save_model"]:
        path = Path(name)
        if (
            name == "-"
            or path.is_dir()
            or formats.suffix_of(path) in formats.IMAGE_SUFFIXES
            or formats.looks_like_image(path)
        ):
            raise UsageError(
                f"--save-model writes one JSON file, not {name}; give its name, such as model.json"
            )
    if flags["report"] and formats.suffix_of(flags["report"]) not in (".html", ".htm"):
        raise UsageError(f"--report writes one page, not {flags['report']}; give its name, such as run.html")
    if flags["by_frame"] and not (flags["json"] or flags["csv"]):
        raise UsageError("--by-frame needs --json or --csv")
    if (flags["field"] or flags["corrected"]) and not settings.fits_field:
        raise UsageError("--field and --corrected need --bias-field, or a method that fits a field")
    most = settings.class_count or 255
    named = [
        (f"--require {r.key}", r.label)
        for r in flags["requirements"]
        if r.family not in requirements.TRUTH_KEYS
    ]
    for option, label in named + [("--binary", label) for label in flags["binary"] or ()]:
        if isinstance(label, int) and not 1 <= label <= most:
            raise UsageError(f"{option}: there is no class {label}; labels run from 1 to {most}")


def _traced(job: SegmentJob, has_model_file: bool) -> SegmentJob:
    """Complete the job's provenance. A model's file stands for its fit, whether this run made it or not."""
    given, model = job.files.provenance, job.options.model
    provenance = given | {"method": (getattr(job.options, "chosen_method", None) or job.options.method).name}
    if model and has_model_file:
        fitting = {*options.FITTING, *_FITTING, "params", "scribbles"} - {"device"}
        provenance = {name: value for name, value in given.items() if name not in fitting}
        provenance |= _described(model)
    return replace(job, files=replace(job.files, provenance=dict(sorted(provenance.items()))))


@functools.lru_cache(1)
def _described(model: Model) -> Record:
    stored = json.loads(model.to_json())
    return {name: stored[name] for name in ("classes", "method")} | {
        "model": {name: stored[name] for name in ("checksum", "settings") if name in stored}
    }


def _metrics(flags: Flags, style: str) -> frozenset[str]:
    """Validity needs the memberships, so it is left out where nothing would show it."""
    gated = {requirement.key for requirement in flags["requirements"]}
    is_scoring = flags["truth"] or flags["reference"] or flags["log_base"]
    with_validity = style != "text" or gated & set(records.VALIDITY) or (is_scoring and not flags["quiet"])
    wanted = {*records.FIDELITY, *(records.VALIDITY if with_validity else ())}
    return frozenset(wanted | {"preview", "vpc"} if flags["report"] else wanted)


def _pool(
    jobs: list[SegmentJob], path: Path, flags: Flags, console: Console, runner: Runner
) -> list[SegmentJob]:
    """Save one fit to all the inputs, and return the jobs that apply it."""
    from fuzzyseg import api
    from fuzzyseg.workflows.files import Files
    from fuzzyseg.workflows.segment import PoolJob, read_model, save_pooled_model

    model = None
    failures: dict[str, Failure] = {}
    if flags["skip_existing"] and path.exists():  # the outputs that exist were made with it
        model = read_model(path)
        console.note(f"applying {path}, which exists; delete it and the outputs to fit anew")
    else:
        for _, result in console.run(
            save_pooled_model, [PoolJob(Files(str(path), path, outputs={"model": path}), tuple(jobs))], runner
        ):
            model, failures = result
    for name, failure in failures.items():
        console.fail(name, failure)
    if model is None:
        return []
    applying = api.make_options(
        model=model,
        classes=flags["classes"] if flags["classes"] != "auto" else None,
        method=flags["method"],
        device=flags["device"],
    )
    return [
        replace(job, options=applying, reading=job.reading.suiting(applying))
        for job in jobs
        if job.files.name not in failures
    ]
