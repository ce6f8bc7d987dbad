"""The figures of an experiment: curves of a metric or of the objective, and a contact sheet of segmentations."""

from __future__ import annotations

import math
import textwrap
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any, Literal

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fuzzyseg import formats
from fuzzyseg.noise import Noise
from fuzzyseg.workflows.experiment.summary import Column
from fuzzyseg.workflows.experiment.trials import Experiment, Outcome, Outcomes
from fuzzyseg.workflows.records import Record

_SHEET_COLUMNS = 8
_CONVERGENCE_COLUMNS = 4
_PANEL_INCHES = 2.0
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a $ in a file name is a dollar sign
    "text.usetex": False,
    "svg.hashsalt": "fuzzyseg",
}
# The signature lets a rerun replace the file. Dates would make each run's file differ.
_SIGNATURE = formats.signature("plot")
_METADATA: dict[str, dict[str, str | None]] = {
    ".png": {"Software": _SIGNATURE},
    ".svg": {"Creator": _SIGNATURE, "Date": None},
    ".pdf": {"Creator": _SIGNATURE, "CreationDate": None},
}


@contextmanager
def _figure(
    path: Path, width: float, height: float, layout: Literal["constrained"] | None
) -> Iterator[Figure]:
    suffix = path.suffix.lower()
    with rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((width, height), dpi=120, layout=layout)
        yield figure
        with formats.atomic(path) as temporary:
            figure.savefig(temporary, format=suffix[1:], metadata=_METADATA[suffix])


def draw_curves(
    path: Path, experiment: Experiment, cells: Sequence[Record], headings: dict[str, str]
) -> None:
    """A panel for each metric in `headings`, with a curve for each variant; with one noise level, a dot.

    The noise with the most levels runs along x, and each combination of the others gets a row of panels.
    """
    variants, noises = [variant.name for variant in experiment.variants], experiment.noises
    counts = {kind: len({noise.amounts[kind] for noise in noises}) for kind in noises[0].amounts}
    along = max(counts, key=counts.__getitem__) if len(noises) > 1 else None
    rows = defaultdict(list)
    for cell in cells:
        rows[str(Noise(**{kind: cell[kind] for kind in counts if kind != along}))].append(cell)
    height = max(4.2, 3 * len(rows), 0.22 * len(variants) + 1)
    with _figure(path, 5 * len(headings) + 2, height, "constrained") as figure:
        panels = figure.subplots(len(rows), len(headings), squeeze=False, sharey="col")
        for panel, (others, metric) in zip(panels.flat, product(rows, headings), strict=True):
            panel.grid(alpha=0.3)
            if along is None:
                panel.plot([cell[metric] for cell in cells], variants, "o")
                panel.set(xlabel=headings[metric], title=f"noise: {others}", ylim=(len(variants) - 0.5, -0.5))
                continue
            for number, variant in enumerate(variants):
                points = sorted(
                    (cell[along], cell[metric]) for cell in rows[others] if cell["variant"] == variant
                )
                marker = "os^D"[number // 10 % 4]  # the colours repeat after ten
                panel.plot(*zip(*points, strict=True), label=variant, marker=marker, markersize=4)
            panel.set(
                xlabel=along.replace("_", "-"), ylabel=headings[metric], title=others * (len(counts) > 1)
            )
        if along:
            figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside right upper", frameon=False)


def draw_convergence(path: Path, columns: Sequence[Column], variants: Sequence[str]) -> None:
    """A curve for each run, coloured by noise level. Objectives differ in unit, so each variant has a panel."""
    rows = math.ceil(len(variants) / _CONVERGENCE_COLUMNS)
    across = math.ceil(len(variants) / rows)
    with _figure(path, 3.6 * across + 2, 2.9 * rows, "constrained") as figure:
        panels: dict[str, Any] = {}
        for place, name in enumerate(variants, 1):
            panels[name] = figure.add_subplot(rows, across, place, sharex=panels.get(variants[0]))
            panels[name].set(title=_fitting_a_panel(name), xlabel="iteration", ylabel="objective")
            panels[name].xaxis.set_major_locator(MaxNLocator("auto", integer=True))
            panels[name].grid(alpha=0.3)
        legend = {}
        for level, column in enumerate(columns):
            for cell in column:
                for curve in cell.objectives:
                    (legend[str(cell.noise)],) = panels[cell.variant.name].plot(
                        range(1, len(curve) + 1), curve, f"C{level % 10}.-", linewidth=1, markersize=3
                    )
        figure.legend(legend.values(), legend.keys(), title="noise", loc="outside right upper", frameon=False)


def draw_sheet(path: Path, outcomes: Outcomes, metric: str) -> None:
    """For each input and noise level: the image, the truth and each variant's labels (first repeat)."""
    shown = [(trial, outcome) for trial, outcome in outcomes if outcome.thumbnails]
    longest = max(len(outcome.thumbnails) for _, outcome in shown)
    lines = math.ceil(longest / _SHEET_COLUMNS)
    columns, rows = math.ceil(longest / lines), lines * len(shown)
    with _figure(path, columns * _PANEL_INCHES, rows * (_PANEL_INCHES + 0.4), None) as figure:
        for group, (trial, outcome) in enumerate(shown):
            for place, (name, picture) in enumerate(outcome.thumbnails.items()):
                row, column = divmod(group * lines * columns + place, columns)
                panel = figure.add_axes(
                    ((column + 0.03) / columns, 1 - (row + 0.98) / rows, 0.94 / columns, 0.8 / rows)
                )
                result = outcome.results.get(name, {})
                if name == "input":
                    panel.imshow(picture)
                    title = [Path(trial.files.name).name, str(trial.noise) if trial.noise.amounts else ""]
                else:
                    panel.imshow(_in_colour(picture[..., 0], outcome, result), interpolation="nearest")
                    title = [name, f"{metric} {result[metric]:.4g}" if metric in result else ""]
                panel.set_title("\n".join(map(_fitting_a_panel, title)), fontsize=8)
                panel.set_axis_off()


def _in_colour(labels: np.ndarray, outcome: Outcome, result: Record) -> np.ndarray:
    """With a truth, a label takes the colour of the true class that it matches, or else red."""
    if "truth" not in outcome.thumbnails:
        order = list(result["sizes"])
    elif result:
        order = list(result["matches"].values())
    else:
        order = next(iter(outcome.results.values()), {}).get("truth_labels", [])
    picture = np.empty((*labels.shape, 3))
    picture[...] = (0.9, 0.1, 0.1)
    picture[labels == 0] = 0.6
    for label, colour in zip(order, colormaps["viridis"](np.linspace(0, 1, len(order))), strict=True):
        picture[labels == label] = colour[:3]
    return picture


def _fitting_a_panel(text: str) -> str:
    text = "".join(character if character.isprintable() else "?" for character in text)
    return text if len(text) <= 34 else textwrap.wrap(text, 33)[0] + "…"
