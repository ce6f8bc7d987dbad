"""The default method's whole command, beside the floor script and a blur with multi-Otsu."""

import os
import tempfile
from collections.abc import Iterator
from unittest import mock

from benchmarks import inputs
from benchmarks.inputs import LARGE, MEDIUM, MEGAPIXELS
from benchmarks.timing import BLUR_OTSU, FLOOR, FUZZYSEG, Ratio, command, once, print_ratios, process


def _first_run(image: str) -> float:
    with tempfile.TemporaryDirectory() as empty, mock.patch.dict(os.environ, FUZZYSEG_CACHE=empty):
        return once([FUZZYSEG, "segment", image, "-c", 4]).seconds


def _ratios() -> Iterator[Ratio]:
    medium = inputs.png("medium.png", inputs.image(MEDIUM))
    floor = process(*FLOOR, medium).seconds
    yield Ratio("512², s / floor script", command("segment", medium, "-c", 4).seconds, floor, "<= 1.4")
    first = min(_first_run(medium) for _ in range(2))
    yield Ratio("the first run, compiling, s / floor script", first, floor, "<= 15")

    files = [inputs.png(f"batch{seed}.png", inputs.image(MEDIUM, seed=seed)) for seed in range(200)]
    batch = command("segment", *files, "-c", 4, "-o", "batch/").seconds
    yield Ratio("200 files of 512², s / floor script", batch, process(*FLOOR, *files).seconds, "<= 2")

    for name, pixels, target in (
        ("phantom", inputs.image(LARGE), "<= 0.6"),
        ("micrograph", inputs.micrograph(LARGE), "<= 0.7"),
    ):
        ours = command("segment", large := inputs.png(f"{name}.png", pixels), "-c", 4)
        peer = process(*BLUR_OTSU, large).seconds
        yield Ratio(f"{name}, 4096², s / blur and Otsu", ours.seconds, peer, target)
        yield Ratio(f"{name}, 4096², peak MB / megapixels", ours.peak_bytes / 1e6, MEGAPIXELS, "<= 40")


def report() -> None:
    print_ratios(_ratios())
