"""An experiment's tables as aligned text, Markdown or LaTeX."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from fuzzyseg.cli import tables
from fuzzyseg.cli.console import printable
from fuzzyseg.workflows.experiment.summary import Cell, Column, best, p_of_lead

_SIGNIFICANCE = 0.05
_LEGEND = (
    "Mean and standard deviation over {runs}. The best is in bold. Its lead holds if a two-sided paired "
    f"t-test against each other row gives p < {_SIGNIFICANCE}; the largest p is shown."
)
_COLUMNS_ON_A_PAGE = 3
_LATEX = {
    **{character: "\\" + character for character in "#$%&_{}"},
    **{character: "{" + character + "}" for character in "[*"},  # after \\ they would be its options
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r'\texttt{"}',
    "`": r"\`{}",
}


class Table(NamedTuple):
    """A row for each variant."""

    title: str
    corner: str
    columns: list[tuple[str, Column, str]]
    """Heading, cells and metric."""

    def rows(
        self, show: Callable[[Column, str], list[str]], name: Callable[[str], str]
    ) -> list[Sequence[str]]:
        """`show` gives a column's entries, and `name` makes plain text safe."""
        headings, columns, _ = zip(*self.columns, strict=True)
        body = [show(column, metric) for _, column, metric in self.columns]
        names = [name(cell.variant.name) for cell in columns[0]]
        return [[name(self.corner), *map(name, headings)], *zip(names, *body, strict=True)]


def arrange(columns: Sequence[Column], headings: dict[str, str]) -> list[Table]:
    """With one noise level, a column for each metric in `headings`; with more, a table for each."""
    noises = [column[0].noise for column in columns]
    if len(noises) == 1:
        return [Table(f"noise: {noises[0]}", "", [(text, columns[0], key) for key, text in headings.items()])]
    kinds = "+".join(noises[0].amounts).replace("_", "-")
    levels = ["+".join(f"{amount:.12g}" for amount in noise.amounts.values()) for noise in noises]
    return [
        Table(text, kinds, [(level, column, key) for level, column in zip(levels, columns, strict=True)])
        for key, text in headings.items()
    ]


def as_text(arranged: Sequence[Table]) -> str:
    def show(column: Column, metric: str) -> list[str]:
        leader = best(column, metric)
        return [tables.number(metric, cell.mean(metric)) + " *"[cell is leader] for cell in column]

    def text(table: Table) -> str:
        head, *body = table.rows(show, str)
        aligned = tables.aligned([[f"{heading} " for heading in head], *body])
        return f"{table.title} (* is the best in its column)\n{aligned}"

    return "\n".join(map(text, arranged))


def as_markdown(arranged: Sequence[Table]) -> str:
    def lines(table: Table) -> Iterator[str]:
        head, *body = _typeset(table, _in_markdown, " ± ", "**{}**")
        yield _in_markdown(table.title) + "\n"
        for row in (head, ["---", *["---:"] * len(table.columns)], *body):
            yield f"| {' | '.join(row)} |"
        yield ""

    return "\n".join([*(line for table in arranged for line in lines(table)), _legend(arranged), ""])


def as_latex(arranged: Sequence[Table]) -> str:
    """For `\\input`, with no package needed. A wide table is cut into several that fit a page."""

    def lines(table: Table) -> Iterator[str]:
        head, *body, verdicts = (
            " & ".join(row) + r" \\" for row in _typeset(table, _in_latex, r" $\pm$ ", r"\textbf{{{}}}")
        )
        yield from (r"\begin{center}\footnotesize", rf"\begin{{tabular}}{{l{'r' * len(table.columns)}}}")
        yield rf"\multicolumn{{{len(table.columns) + 1}}}{{l}}{{{_in_latex(table.title)}}} \\"
        for group in ([head], body, [verdicts]):
            yield from (r"\hline", *group)
        yield from (r"\hline", r"\end{tabular}", r"\end{center}", "")

    parts = [
        table._replace(columns=table.columns[first : first + _COLUMNS_ON_A_PAGE])
        for table in arranged
        for first in range(0, len(table.columns), _COLUMNS_ON_A_PAGE)
    ]
    return "\n".join([*(line for part in parts for line in lines(part)), _in_latex(_legend(arranged)), ""])


LAYOUTS = {"text": as_text, "markdown": as_markdown, "latex": as_latex}


def _typeset(table: Table, escape: Callable[[str], str], plus_minus: str, bold: str) -> list[Sequence[str]]:
    """The headings, mean and deviation for each variant, and a last row that judges each lead."""

    def entry(cell: Cell, metric: str, leader: Cell | None) -> str:
        mean, deviation = cell.mean(metric), cell.deviation(metric)
        text = plus_minus.join(tables.number(metric, part) for part in (mean, deviation) if part is not None)
        return bold.format(text) if leader and mean == leader.mean(metric) else text

    def show(column: Column, metric: str) -> list[str]:
        leader = best(column, metric)
        return [entry(cell, metric, leader) for cell in column]

    verdicts = [escape(_verdict(p_of_lead(column, metric))) for _, column, metric in table.columns]
    return [*table.rows(show, escape), ["lead holds", *verdicts]]


def _verdict(p: float | None) -> str:
    if p is None:
        return "untested"
    return f"{'yes' if p < _SIGNIFICANCE else 'no'} (p {'< 0.001' if p < 0.001 else f'= {p:.3f}'})"


def _legend(arranged: Sequence[Table]) -> str:
    runs = max(len(cell.runs) for table in arranged for _, column, _ in table.columns for cell in column)
    return _LEGEND.format(runs=f"{runs} run{'s' * (runs != 1)}")


def _in_markdown(text: str) -> str:
    """An underscore inside a word, and < before a space, mean nothing and stay readable."""
    return re.sub(r"[\\`*\[\]|&~$]|<(?! )|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))


def _in_latex(text: str) -> str:
    """Beyond ASCII, plain LaTeX is sure of Latin-1's accented letters only; the rest show their code point."""

    def spelt(character: str) -> str:
        is_accented = character <= "ÿ" and len(unicodedata.normalize("NFD", character)) == 2
        if character.isascii() or is_accented:
            return _LATEX.get(character, character)
        return f"U+{ord(character):04X}"

    return re.sub("-(?=-)", "-{}", "".join(map(spelt, printable(text))))
