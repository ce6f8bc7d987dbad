"""A record is one result, as a dictionary. It becomes a JSON object, or a row of named columns."""

from __future__ import annotations

import csv
import io
import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

Record = dict[str, Any]

AGREEMENT = ("sa", "me", "acc", "dice", "jaccard", "f_measure")
AGAINST_A_TRUTH = (*AGREEMENT, "class_dice", "class_jaccard", "matches", "truth_labels")
VALIDITY = ("vpc", "vpe", "vxb")
FIDELITY = ("psnr", "mssim")
METRICS = AGREEMENT + VALIDITY + FIDELITY
LOWER_IS_BETTER = ("me", "vpe", "vxb", "seconds", "iterations")
LOG_BASES = {"e": math.e, "2": 2.0, "10": 10.0}

#: Fields that map labels to values. Each is a list in JSON, and columns such as `size_1` in a row.
PER_CLASS = {
    "centers": "center",
    "sizes": "size",
    "fractions": "fraction",
    "volumes": "volume",
    "class_dice": "dice",
    "class_jaccard": "jaccard",
    "matches": "match",
}
_JSON_ONLY = ("estimates", "frames", "params", "version", "options")
_OF_WHOLE_INPUT = (*AGAINST_A_TRUTH, *VALIDITY, *FIDELITY, "frames", "log_base")


def to_json(record: Record) -> str:
    return json.dumps(_plain(record), allow_nan=False)


def _plain(value: Any, field: str = "") -> Any:
    if isinstance(value, dict) and field in PER_CLASS:
        value = list(value.values())
    if isinstance(value, dict):
        return {name: _plain(item, name) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def to_csv(rows: Sequence[Record]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, columns(rows), lineterminator="\n")
    writer.writeheader()
    writer.writerows({name: csv_cell(value) for name, value in to_row(row).items()} for row in rows)
    return text.getvalue()


def csv_cell(value: Any) -> Any:
    if isinstance(value, str):
        value = value.replace("\r", "\\x0d")  # the csv module would leave it unquoted, ending the row
        # A spreadsheet would run these as formulas.
        return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
    if isinstance(value, bool):
        return str(value).lower()
    return value if is_defined(value) else ""


def to_row(record: Record) -> dict[str, Any]:
    return {_column(field, index): value for field, index, value in _cells(record)}


def columns(records: Iterable[Record]) -> list[str]:
    """Every column of these records' rows, with those of one field together and in class order."""
    indices: dict[str, set[tuple[int, ...]]] = {}
    for record in records:
        for field in record:
            indices.setdefault(field, set())
        for field, index, _ in _cells(record):
            indices[field].add(index)
    return [_column(field, index) for field in indices for index in sorted(indices[field])]


def _column(field: str, index: tuple[int, ...]) -> str:
    return "_".join([PER_CLASS.get(field, field), *map(str, index)])


def _cells(record: Record) -> Iterator[tuple[str, tuple[int, ...], Any]]:
    for field, value in record.items():
        if field in PER_CLASS:
            for label, item in (value or {}).items():
                if isinstance(item, list):
                    yield from ((field, (label, channel), part) for channel, part in enumerate(item, 1))
                else:
                    yield field, (label,), item
        elif field not in _JSON_ONLY:
            yield field, (), " ".join(map(str, value)) if isinstance(value, list) else value


def printable(text: str) -> str:
    """`text` on one line, with control characters and bytes that are not UTF-8 as escapes."""
    return re.sub("[\x00-\x1f\x7f-\x9f\udc80-\udcff]", lambda match: f"\\x{ord(match[0]) & 255:02x}", text)


def by_frame(record: Record) -> Iterator[Record]:
    """A record of `segment` as one for each of its frames, without the scores of the whole input."""
    shared = {name: value for name, value in record.items() if name not in _OF_WHOLE_INPUT}
    for frame in record.get("frames", [{}]):
        row = {"input": record["input"], "time": 1, "slice": None} | shared | frame
        if "sizes" in frame:
            total = sum(frame["sizes"].values())
            row["fractions"] = {label: size / (total or math.nan) for label, size in frame["sizes"].items()}
        yield row


def short(value: float) -> str:
    """Four figures, or all of a whole part that is easier to read than an exponent."""
    return f"{value:.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.4g}"


def is_defined(value: Any) -> bool:
    return value is not None and not (isinstance(value, float) and math.isnan(value))


def mean(values: Iterable[float | None]) -> float:
    """The mean of the values that are defined."""
    defined: list[Any] = [value for value in values if is_defined(value)]
    return sum(defined) / len(defined) if defined else math.nan


def mean_metrics(records: Sequence[Record]) -> Record:
    present = [field for field in METRICS if any(field in record for record in records)]
    return {field: mean(record.get(field) for record in records) for field in present}
