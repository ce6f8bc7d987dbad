"""From the flags of `segment` to a job for each input, by way of one fit for them all where that is asked."""

from __future__ import annotations

import json
from dataclasses import replace
from pathlib import Path

from fuzzyseg import api, formats
from fuzzyseg.api.options import MOST_CLASSES
from fuzzyseg.cli import options, requirements, values
from fuzzyseg.cli.console import Console
from fuzzyseg.cli.options import Flags
from fuzzyseg.cli.planning import BESIDE, check_stdout, plan
from fuzzyseg.cli.running import Runner
from fuzzyseg.engine.options import Options
from fuzzyseg.errors import UsageError
from fuzzyseg.workflows import records
from fuzzyseg.workflows.batch import Failure
from fuzzyseg.workflows.files import Files
from fuzzyseg.workflows.records import Record
from fuzzyseg.workflows.segment import PoolJob, SegmentJob, is_oversize_array, read_model, save_pooled_model

_FITTING = ("classes", "method", "window", "centers", "seed")
_SIDE_INPUTS = ("mask", "scribbles", "priors", "truth", "reference")
_SIDE_OUTPUTS = ("memberships", "partial_volumes", "render", "overlay", "field", "corrected")
_KEYS = {
    "": (
        *requirements.AMOUNT_KEYS,
        *("center_K", "center_K_C", "classes", "window", "iterations", "converged", "seconds"),
        *records.VALIDITY,
    ),
    "truth": requirements.TRUTH_KEYS,
    "reference": records.FIDELITY,
}


def checked_options(flags: Flags) -> Options:
    if flags["model"] and flags["save_model"]:
        raise UsageError("--model applies a fit and --save-model makes one; give one of them")
    settings = api.make_options(
        **{name: flags[name] for name in _FITTING},
        **options.fitting_from(flags),
        params=values.unique(flags["params"]),
        model=read_model(Path(flags["model"])) if flags["model"] else None,
        has_scribbles=bool(flags["scribbles"]),
        has_priors=bool(flags["priors"]),
    )
    requirements.check_keys(flags["requirements"], _KEYS, flags)
    _check_outputs(flags, settings)
    _check_labels(flags, settings)
    return settings


def _check_outputs(flags: Flags, settings: Options) -> None:
    name = flags["save_model"]
    if name and (name == "-" or Path(name).is_dir() or formats.suffix_of(name) in formats.IMAGE_SUFFIXES):
        raise UsageError(f"--save-model writes one JSON file, not {name}; give its name, such as model.json")
    if flags["report"] and formats.suffix_of(flags["report"]) not in (".html", ".htm"):
        raise UsageError(f"--report writes one page, not {flags['report']}; give its name, such as run.html")
    if flags["by_frame"] and not (flags["json"] or flags["csv"]):
        raise UsageError("--by-frame needs --json or --csv")
    if (flags["field"] or flags["corrected"]) and not settings.asks_for_field:
        raise UsageError(
            "--field and --corrected need --bias-field, --flatten, or a method that fits a field"
        )


def _check_labels(flags: Flags, settings: Options) -> None:
    most = MOST_CLASSES if flags["scribbles"] else settings.class_count or MOST_CLASSES
    labels = settings.model.labels if settings.model else range(1, most + 1)
    gates = (gate for gate in flags["requirements"] if gate.family not in requirements.TRUTH_KEYS)
    named = [(f"--require {gate.key}", gate.label) for gate in gates]
    for option, label in named + [("--binary", label) for label in flags["binary"] or ()]:
        if isinstance(label, int) and label not in labels:
            known = f"run from 1 to {len(labels)}" if max(labels) == len(labels) else f"are {labels}"
            raise UsageError(f"{option}: there is no class {label}; labels {known}")


def make_jobs(flags: Flags, settings: Options, console: Console, runner: Runner) -> list[SegmentJob]:
    style = options.style_from(flags)
    model, saved_model, report = (
        flags[name] and Path(flags[name]) for name in ("model", "save_model", "report")
    )
    like = SegmentJob(
        Files("", b""),
        options.reading_from(flags).suiting(settings),
        settings,
        per_slice=flags["per_slice"],
        binary=flags["binary"],
        metrics=_metrics(flags, style),
        log_base=flags["log_base"] or "e",
        max_memory=runner.max_memory,
    )
    planned = plan(
        console,
        flags["inputs"],
        sides={role: flags[role] for role in _SIDE_INPUTS},
        outputs={like.main_output: flags["output"] or BESIDE} | {role: flags[role] for role in _SIDE_OUTPUTS},
        also_read=[model],
        also_written=[saved_model, report],
        needs_tiff=lambda files: is_oversize_array(replace(like, files=files)),
    )
    check_stdout(planned, style)
    jobs = [replace(like, files=files) for files in planned]
    if jobs and (saved_model or (flags["scribbles"] and not model)):
        jobs = _pooled(jobs, saved_model, flags, console, runner)
    provenance = _provenance(jobs[0], bool(model or saved_model)) if jobs else {}
    return [
        replace(
            job,
            files=replace(job.files, provenance=provenance),
            writes=not (flags["skip_existing"] and job.files.outputs_exist()),
        )
        for job in jobs
    ]


def _metrics(flags: Flags, style: str) -> frozenset[str]:
    """Validity needs the memberships, so it is left out where nothing would show it."""
    gated = {requirement.key for requirement in flags["requirements"]}
    is_scoring = flags["truth"] or flags["reference"] or flags["log_base"]
    with_validity = style != "text" or gated & set(records.VALIDITY) or (is_scoring and not flags["quiet"])
    wanted = {*records.FIDELITY, *(records.VALIDITY if with_validity else ())}
    return frozenset(wanted | {"preview", "vpc"} if flags["report"] else wanted)


def _pooled(
    jobs: list[SegmentJob], path: Path | None, flags: Flags, console: Console, runner: Runner
) -> list[SegmentJob]:
    """Make one fit to all the inputs, save it if there is a path, and return the jobs that apply it."""
    model = None
    failures: dict[str, Failure] = {}
    if path and flags["skip_existing"] and path.exists():  # the outputs that exist were made with it
        model = read_model(path)
        console.note(f"applying {path}, which exists; delete it and the outputs to fit anew")
    else:
        files = Files(str(path or f"--scribbles {flags['scribbles']}"), b"", outputs={"model": path})
        for _, result in console.run(save_pooled_model, [PoolJob(files, tuple(jobs))], runner):
            model, failures = result
    for name, failure in failures.items():
        console.fail(name, failure)
    if model is None:
        return []
    applying = api.make_options(
        model=model,
        classes=flags["classes"] if flags["classes"] != "auto" else None,
        method=None if flags["scribbles"] else flags["method"],
        device=flags["device"],
        as_is=flags["as_is"],
        has_priors=bool(flags["priors"]),
    )
    return [
        replace(job, options=applying, reading=job.reading.suiting(applying))
        for job in jobs
        if job.files.name not in failures
    ]


def _provenance(job: SegmentJob, has_model_file: bool) -> Record:
    """A model's file stands for the options of its fit, whether this run made it or not."""
    given, model = job.files.provenance, job.options.model
    if isinstance(model, api.Model) and has_model_file:
        stored = json.loads(model.to_json())
        in_model = {*options.FITTING, *_FITTING, "params"} - {"device", "as_is"}
        given = {name: value for name, value in given.items() if name not in in_model}
        given |= {
            "classes": model.classes,
            "model": {name: stored[name] for name in ("checksum", "settings")},
        }
    return dict(sorted((given | {"method": job.options.method.name}).items()))
