"""`measure` beside a script of scikit-image's `label` and `regionprops_table`."""

import sys
from pathlib import Path

import numpy as np

from benchmarks import inputs
from benchmarks.timing import Ratio, command, print_ratios, process

_SIDE, _COUNT, _CELL = 4096, 20_000, 28
_SCRIPT = (sys.executable, Path(__file__).parent / "peers" / "region_table.py", "discs.png")


def _discs() -> np.ndarray:
    """Discs of radius 4 to 11 at random places in the cells of a grid."""
    random, cells = np.random.default_rng(0), _SIDE // _CELL
    radii = random.uniform(4, 11, cells * cells) * (random.permutation(cells * cells) < _COUNT)
    y, x = random.uniform(11.5, _CELL - 12.5, (2, cells, 1, cells, 1))
    inside = np.hypot(np.arange(_CELL)[:, None, None] - y, np.arange(_CELL) - x) < radii.reshape(y.shape)
    return np.pad(inside.reshape(cells * _CELL, -1), (0, _SIDE - cells * _CELL)) * np.uint8(255)


def report() -> None:
    inputs.png("discs.png", _discs())
    line = ("measure", "discs.png", "--objects", "objects.csv")
    ours, plain = command(*line, repeats=3).seconds, process(*_SCRIPT, repeats=2).seconds
    split, polygons = (
        command(*line, *more, repeats=1).seconds for more in (["--split"], ["--polygons", "p.json"])
    )
    with_lengths = process(*_SCRIPT, "axis_major_length", repeats=1).seconds
    print_ratios(
        [
            Ratio("script with area, centroid and box, s / `measure --objects`", plain, ours, ">= 2"),
            Ratio("script with a length too, s / `measure --objects`", with_lengths, ours, ">= 2"),
            Ratio("with `--split`, s / without", split, ours),
            Ratio("with `--polygons`, s / without", polygons, ours),
        ]
    )
