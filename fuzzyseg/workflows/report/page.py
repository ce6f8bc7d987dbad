"""The report as one HTML file. It has no script and loads nothing, and all text in it is escaped."""

from __future__ import annotations

import base64
import html
import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from fuzzyseg import __version__, formats
from fuzzyseg.formats.output import label_palette
from fuzzyseg.workflows import records
from fuzzyseg.workflows.records import Record
from fuzzyseg.workflows.report.doubts import Doubt, confidence, find_doubts
from fuzzyseg.workflows.report.previews import Preview

_CLASSES_SHOWN = 12
_PEAK = 99  # the height of a histogram, in its own units
_TALLEST_VIEW = 0.75  # width over height


@dataclass(frozen=True)
class Entry:
    """One input. `faults` are its error or the gates that it missed."""

    record: Record
    preview: Preview | None = None
    notes: Sequence[str] = ()
    faults: Sequence[str] = ()


def write_report(path: Path, entries: Sequence[Entry], provenance: Record) -> None:
    with formats.atomic(path) as temporary, temporary.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(line + "\n" for line in _page(entries, provenance))


def _text(text: object) -> str:
    return html.escape(records.printable(str(text)))


def _page(entries: Sequence[Entry], provenance: Record) -> Iterator[str]:
    judged = list(zip(entries, find_doubts([entry.record for entry in entries]), strict=True))
    groups = {
        "Failed": sorted(
            (pair for pair in judged if pair[0].faults), key=lambda pair: "output" in pair[0].record
        ),
        "Doubtful": sorted(
            (pair for pair in judged if pair[1] and not pair[0].faults), key=lambda pair: -pair[1][0].weight
        ),
        "Without doubts": [pair for pair in judged if not (pair[1] or pair[0].faults)],
    }
    counts = ", ".join(f"{len(group)} {title.lower()}" for title, group in groups.items() if group)
    yield f"""<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="generator" content="{_text(formats.signature("report", provenance))}">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width">
<title>fuzzyseg: {counts}</title>
<style>
{files(__package__).joinpath("page.css").read_text(encoding="utf-8")}</style>
<header><h1>{len(entries)} input{"s" * (len(entries) != 1)}</h1><span>{counts}</span>
<label><input type="checkbox" id="lines" checked> boundaries (hidden under the pointer)</label>
<label><input type="checkbox" id="large"> large</label></header>
<p>fuzzyseg {__version__} segment {_text(json.dumps(provenance, ensure_ascii=False))}</p>"""
    for title, group in groups.items():
        if group:
            yield f"<h2>{title}</h2><section>"
            yield from ("".join(_card(*pair)) for pair in group)
            yield "</section>"
    yield "</html>"


def _card(entry: Entry, doubts: Sequence[Doubt]) -> Iterator[str]:
    record, preview = entry.record, entry.preview
    kind = "bad" if entry.faults else "doubt" if doubts else "plain"
    yield f'<article class="{kind}{" volume" if preview and len(preview.views) > 1 else ""}">'
    yield f"<h3>{_text(record['input'])}</h3>"
    if preview:
        yield from _views(preview)
        yield from _histogram(preview)
    yield from (f'<p class="bad">{_text(fault)}</p>' for fault in entry.faults)
    yield from (f'<p class="doubt">{_text(doubt.reason)}</p>' for doubt in doubts)
    if "fractions" in record:
        yield from _table(record)
    scores = {"confidence": confidence(record)} | {
        key: record.get(key) for key in ("sa", "dice", *records.FIDELITY)
    }
    if shown := [f"{key} {value:.3f}" for key, value in scores.items() if records.is_defined(value)]:
        yield f"<p>{', '.join(shown)}</p>"
    yield from (f'<p class="note">{_text(note)}</p>' for note in entry.notes)
    yield "</article>"


def _views(preview: Preview) -> Iterator[str]:
    """Side by side at one height, as wide as the card unless that would make it tall."""
    total = sum(view.aspect for view in preview.views)
    yield '<div class="views">'
    for view in preview.views:
        share = view.aspect / max(total, _TALLEST_VIEW * len(preview.views) ** 0.5)
        yield f'<div class="view" style="width:{share:.1%};aspect-ratio:{view.aspect:.4g}">'
        for layer, kind, data in (("image", "jpeg", view.jpeg), ("lines", "png", view.lines_png)):
            source = f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
            yield f'<img class="{layer}" alt="{layer}" loading="lazy" src="{source}">'
        yield "</div>"
    yield "</div>"


def _histogram(preview: Preview) -> Iterator[str]:
    """Heights are square roots of the counts, so that a small class shows beside a large one."""
    if not preview.histograms:
        return
    most, bins = (max(map(measure, preview.histograms.values())) for measure in (max, len))
    yield f'<svg viewBox="0 0 {bins} {_PEAK}" preserveAspectRatio="none" fill-opacity=".8"><title>histogram</title>'
    for label, counts in preview.histograms.items():
        steps = "".join([f"V{_PEAK - math.ceil(_PEAK * math.sqrt(count / most))}h1" for count in counts])
        yield f'<path fill="{_colour(label)}" d="M0 {_PEAK}{steps}V{_PEAK}z"/>'
    low, high = map(records.short, preview.limits)
    yield f'</svg><div class="scale"><span>{low}</span><span>{high}</span></div>'


def _colour(label: int) -> str:
    """As in a PNG label map."""
    return "#" + label_palette()[3 * label : 3 * label + 3].hex()


def _table(record: Record) -> Iterator[str]:
    columns = {"share": {label: f"{share:.2%}" for label, share in record["fractions"].items()}}
    if centers := record.get("centers"):
        means = {label: c if isinstance(c, float) else sum(c) / len(c) for label, c in centers.items()}
        title = "centre" if means == centers else "mean centre"
        columns = {title: {label: records.short(mean) for label, mean in means.items()}} | columns
    amounts = record.get("volumes") or record["sizes"]
    title = (record["unit"] or "units") if record.get("volumes") else "pixels"
    columns[title] = {label: records.short(amount) for label, amount in amounts.items()}
    yield "<table><tr><th>class" + "".join(f"<th>{_text(title)}" for title in columns)
    for label in list(record["sizes"])[:_CLASSES_SHOWN]:
        cells = [column[label] for column in columns.values()] if record["sizes"][label] else ["empty"]
        yield f'<tr><td><i style="background:{_colour(label)}"></i>{label}<td>' + "<td>".join(cells)
    if (more := len(record["sizes"]) - _CLASSES_SHOWN) > 0:
        yield f"<tr><td>and {more} more"
    yield "</table>"
