"""The commands other than `segment`, beside the floor script on the same PNG."""

from collections.abc import Iterator

from benchmarks import inputs
from benchmarks.inputs import LARGE, MEDIUM
from benchmarks.timing import FLOOR, Ratio, command, print_ratios, process

_ADD_NOISE = "add-noise clean.png --gaussian 30 --salt-pepper 0.05 -o noisy.png"
_EVALUATE = "evaluate in.labels.png --truth clean.png"
_TARGETS = {
    (244, 244): {
        "sweep-window clean.png -c 4 --gaussian 10,20,30,40,50,60,70,80,90 --truth clean.png": "<= 4"
    },
    MEDIUM: {_ADD_NOISE: "<= 1.5", _EVALUATE: "<= 1.5"},
    LARGE: {
        _ADD_NOISE: "",
        _EVALUATE: "",
        "compare in.png -c 4 --methods adaptive,enfcm --truth clean.png": "",
    },
}


def _ratios() -> Iterator[Ratio]:
    for shape, lines in _TARGETS.items():
        floor = process(*FLOOR, inputs.png("in.png", inputs.image(shape)), repeats=3).seconds
        inputs.png("clean.png", 85 * inputs.truth(shape))
        command("segment", "in.png", "-c", 4, repeats=1)
        for line, target in lines.items():
            seconds = command(*line.split(), repeats=3).seconds
            yield Ratio(f"`{line.split()[0]}`, {shape[0]}², s / floor script", seconds, floor, target)


def report() -> None:
    print_ratios(_ratios())
