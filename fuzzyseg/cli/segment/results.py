"""Run the jobs of `segment`, and pass each result on: to stdout, to its gates and to the report."""

from __future__ import annotations

import functools
from pathlib import Path

from fuzzyseg import __version__
from fuzzyseg.cli import options, requirements, tables
from fuzzyseg.cli.console import Console, with_flags
from fuzzyseg.cli.options import Flags
from fuzzyseg.cli.segment import summary
from fuzzyseg.cli.segment.jobs import checked_options, make_jobs
from fuzzyseg.workflows import records
from fuzzyseg.workflows.files import NOTES, PREVIEW, STDOUT
from fuzzyseg.workflows.resume import segment_unless_kept


def run(flags: Flags) -> int:
    style, console, report = options.style_from(flags), Console(flags["quiet"]), flags["report"]
    settings = checked_options(flags)
    runner = options.runner_from(flags, console)
    jobs = make_jobs(flags, settings, console, runner)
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
            if flags["skip_existing"]:
                record["skipped"] = not job.writes
            if job.writes:
                record |= {"version": __version__, "options": job.files.provenance}
            if STDOUT in record:
                console.write(record.pop(STDOUT))
            elif style == "text":
                console.summarise(summary.result_line(record))
            else:
                for row in records.by_frame(record) if flags["by_frame"] else [record]:
                    show(row)
            for note in notes:
                console.note(f"{record['input']}: {note}")
            shortfalls = requirements.enforce(flags["requirements"], record, console)
            if report:
                entries.append(page.Entry(record, preview, list(map(with_flags, notes)), shortfalls))
    if report:
        entries += [page.Entry({"input": name}, faults=[why]) for name, why in console.failures.items()]
        page.write_report(Path(report), entries, jobs[0].files.provenance if jobs else {})
    return console.exit_code
