"""What `segment` says about a result in words: its one line, and notes on what may surprise."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator

from fuzzyseg.cli import tables
from fuzzyseg.workflows import records
from fuzzyseg.workflows.records import Record
from fuzzyseg.workflows.segment import SegmentJob

_CLASSES_SHOWN = 8
_CHANNELS_SHOWN = 4
_ROUNDING_ERROR = 1e-6


def result_line(record: Record) -> str:
    names = f"{record['input']} -> {record['output']}"
    if record.get("skipped"):
        return f"{names}: exists, skipped"
    method = record["method"] + (f" window {record['window']}" if record["window"] else "")
    frames = f", {len(record['frames'])} frames" if "frames" in record else ""
    frames += ", in chunks" * record["chunked"]
    keys = [key for key in ("sa", "dice", *records.VALIDITY, *records.FIDELITY) if key in record]
    scores = [
        f"{tables.heading(key, record.get('log_base', ''))} {tables.number(key, record[key])}" for key in keys
    ]
    return "; ".join([f"{names}: {method}{frames}, {_classes(record)}", *[", ".join(scores)] * bool(scores)])


def _classes(record: Record) -> str:
    """Each class's centre and share. A centre of many channels is shown as their mean."""
    centers = {label: _parts(center) for label, center in record["centers"].items()}
    title, channels = "centres", max(map(len, centers.values()))
    if channels > _CHANNELS_SHOWN:
        title = f"centres (means of {channels} channels)"
        centers = {label: [sum(center) / channels] for label, center in centers.items()}
    least = _ROUNDING_ERROR * max(abs(part) for center in centers.values() for part in center)
    classes = [
        f"{_center(centers[label], least)} ({fraction:.1%})" if record["sizes"][label] else "empty"
        for label, fraction in record["fractions"].items()
    ]
    return f"{title} " + ", ".join(classes[:_CLASSES_SHOWN] + ["..."] * (len(classes) > _CLASSES_SHOWN))


def _parts(center: float | list[float]) -> list[float]:
    return center if isinstance(center, list) else [center]


def _center(parts: list[float], least: float) -> str:
    return ":".join(records.short(0 if abs(part) < least else part) for part in parts)


def notes(record: Record, job: SegmentJob) -> Iterator[str]:
    if "method" not in record:
        return
    if scores := record.get("estimates", {}).get("class_scores"):
        listed = ", ".join(f"{count}: {tables.number('', score)}" for count, score in scores.items())
        yield f"-c auto chose {record['classes']}; the candidates scored {listed}"
    yield from _notes_of_fits(record.get("frames", [record]))
    empty = record["empty_classes"]
    if len(empty) == record["classes"]:
        yield "no pixel was segmented: all are masked, transparent or nodata"
    elif empty:
        which = f"class {empty[0]} is" if len(empty) == 1 else f"classes {', '.join(map(str, empty))} are"
        if job.options.model:
            yield f"{which} empty: the model gives {'it' if len(empty) == 1 else 'them'} no pixel of this image"
        elif job.options.centers:
            yield f"{which} empty after the start from --centers; if that is wrong, move them or use -c"
        else:
            yield f"{which} empty: the image shows {record['classes'] - len(empty)} of the {record['classes']}"
    if isinstance(job.binary, tuple) and (absent := sorted(set(job.binary) - record["sizes"].keys())):
        yield f"there is no class {absent[0]} for --binary, only {', '.join(map(str, record['sizes']))}"
    if not record["converged"]:
        yield f"stopped at --max-iter ({record['iterations']}) before converging; raise it, or loosen --tol"


def _notes_of_fits(frames: list[Record]) -> Iterator[str]:
    """What the method corrected or set aside. Frames whose notes differ only in numbers share the first."""
    alike = defaultdict(list)
    for frame in frames:
        for note in frame.get("estimates", {}).get("notes", ()):
            alike[re.sub(r"-?[0-9][0-9.e:+-]*", "", note)].append(note)
    for told in alike.values():
        yield from (
            dict.fromkeys(told)
            if len(frames) == 1
            else [f"in {len(told)} of {len(frames)} frames: {told[0]}"]
        )
