"""Records as JSON lines, CSV or text that lines up in a terminal."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from fuzzyseg.cli.console import Console
from fuzzyseg.workflows import records
from fuzzyseg.workflows.records import Record, printable

_DECIMALS = {"psnr": 2, "f_measure": 2, "iterations": 1, "classes": 1}


@contextmanager
def record_writer(
    console: Console, style: str, as_text: Callable[[Sequence[Record]], str] | None = None
) -> Iterator[Callable[[Record], None]]:
    """Give a function that reports one record as "json", "csv" or "text".

    JSON goes out at once. A table goes out at the end, even of an interrupted run, since only then are
    all its columns known.
    """
    if style == "json":
        yield lambda record: console.write(records.to_json(record) + "\n")
        return
    kept: list[Record] = []
    try:
        yield kept.append
    finally:
        layout = records.to_csv if style == "csv" else as_text
        if kept and layout:
            console.write(layout(kept))


def number(key: str, value: Any) -> str:
    if not records.is_defined(value):
        return "null"
    if isinstance(value, int):
        return str(value)
    return f"{value:.{_DECIMALS.get(key, 4)}f}" if abs(value) < 1e5 else f"{value:.1e}"


def heading(key: str, log_base: str) -> str:
    return f"vpe (base {log_base})" if key == "vpe" else key


def aligned(rows: Sequence[Sequence[str]], text_columns: int = 1) -> str:
    """Rows of cells in columns: text to the left, then numbers to the right."""
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = (
        "  ".join(
            cell.ljust(width) if column < text_columns else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        for row in rows
    )
    return "".join(line.rstrip() + "\n" for line in lines)
