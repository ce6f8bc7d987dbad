"""--skip-existing: pass over an input whose outputs exist, and hold its gates against the file that stays."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path

from fuzzyseg import formats
from fuzzyseg.errors import InputError
from fuzzyseg.workflows import pictures, records
from fuzzyseg.workflows.files import DISCARD, NOTES, Files
from fuzzyseg.workflows.records import Record
from fuzzyseg.workflows.segment import SegmentJob, segment_file


def segment_unless_kept(gated: Collection[str] | None, job: SegmentJob) -> Record:
    """`gated` are the columns that the record of a kept output must have. With None, it is not opened.

    Sizes and scores against a truth are taken from the file. What only a fit can tell is taken from a new
    fit, provided that it makes the same classes.
    """
    path = job.files.outputs[job.main_output]
    if job.writes or path is None or (gated is not None and path == DISCARD):
        return segment_file(job)
    record: Record = {"input": job.files.name, "output": job.files.output_name(job.main_output)}
    if gated is None:
        return record
    role = formats.signed_content(path) or job.main_output
    found = _evaluated(job, path, role == "binary")
    sizes = {label: size for label, size in found["sizes"].items() if label and size}
    record |= {key: found[key] for key in records.AGAINST_A_TRUTH if key in found}
    if role == job.main_output == "labels":
        total = sum(sizes.values())
        record |= {"sizes": sizes, "fractions": {label: size / total for label, size in sizes.items()}}
    if set(gated) <= records.to_row(record).keys():
        return record
    again = segment_file(job)
    if role == job.main_output and _has_sizes(again, sizes, job):
        return again | record | {key: again[key] for key in ("sizes", "fractions")}
    note = "is not what these options make, so only what it holds can meet a gate; delete it to make it anew"
    return record | {NOTES: [f"{record['output']} {note}"]}


def _evaluated(job: SegmentJob, path: Path, is_mask: bool) -> Record:
    from fuzzyseg.workflows.evaluate import EvaluateJob, evaluate_file

    name = job.files.output_name(job.main_output)
    sides = {role: side for role, side in job.files.sides.items() if role in ("truth", "mask")}
    files = Files(name, path, sides if "truth" in sides else {}, spellings=job.files.spellings)
    kind = {"is_mask": is_mask, "per_slice": job.per_slice}
    try:
        return evaluate_file(EvaluateJob(files, (), job.log_base, None, job.max_memory, **kind))
    except InputError as error:
        raise InputError(f"its output {name} is kept, and cannot be judged: {error}") from error


def _has_sizes(record: Record, sizes: dict[int, int], job: SegmentJob) -> bool:
    if job.binary is None:
        return sizes == {label: size for label, size in record["sizes"].items() if size}
    marked = 0
    for frame in record.get("frames", [record]):
        chosen = pictures.chosen_labels(frame["sizes"], job.binary, job.options.model is not None)
        marked += sum(frame["sizes"].get(label, 0) for label in chosen)
    return marked == sum(sizes.values())
