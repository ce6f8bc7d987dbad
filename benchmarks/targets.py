"""The project's speed and memory targets, each a ratio of two figures from this run."""

import math
import os
import shutil
import tempfile
import tracemalloc
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import nibabel
import numpy as np
import skfuzzy

import fuzzyseg
from benchmarks import inputs, measure
from benchmarks.inputs import LARGE, MEDIUM
from benchmarks.measure import BLUR_OTSU, FLOOR, call, command, process
from fuzzyseg import segment
from fuzzyseg.methods.registry import METHODS


class Target(NamedTuple):
    what: str
    measured: float
    against: float
    relation: str
    limit: float

    @property
    def ratio(self) -> float:
        return self.measured / self.against

    @property
    def is_met(self) -> bool:
        return self.ratio <= self.limit if self.relation == "<=" else self.ratio >= self.limit


def iteration_seconds(image: np.ndarray, method: str, **options: object) -> float:
    """The cost of 10 more iterations, divided by 10."""
    few, many = (
        call(segment, image, 4, method=method, tol=0, max_iter=count, **options) for count in (2, 12)
    )
    return (many - few) / 10


def whole_processes() -> Iterator[Target]:
    medium, large = (
        inputs.png("medium.png", inputs.image(MEDIUM)),
        inputs.png("large.png", inputs.image(LARGE)),
    )
    truth, floor = inputs.png("truth.png", inputs.truth(MEDIUM)), process(*FLOOR, medium).seconds
    for what, arguments in {
        "`segment`": ("segment", medium, "-c", 4),
        "`add-noise`": ("add-noise", medium, "--gaussian", 20, "-o", "noisier.png"),
        "`evaluate --truth`": ("evaluate", "medium.labels.png", "--truth", truth),
    }.items():
        yield Target(f"{what}, 512², s / floor script", command(*arguments).seconds, floor, "<=", 1.5)

    clean, levels = (
        inputs.png("clean.png", 85 * inputs.truth((244, 244))),
        ",".join(map(str, range(10, 91, 10))),
    )
    sweep = command("sweep-window", clean, "-c", 4, "--gaussian", levels, "--truth", clean).seconds
    yield Target(
        "`sweep-window`, 5 x 9 cells, 244², s / floor script", sweep, process(*FLOOR, clean).seconds, "<=", 4
    )

    files = [inputs.png(f"batch{seed}.png", inputs.image(MEDIUM, seed=seed)) for seed in range(200)]
    batch = command("segment", *files, "-c", 4, "-o", "batch/").seconds
    yield Target(
        "`segment`, 200 files of 512², s / floor script", batch, process(*FLOOR, *files).seconds, "<=", 2
    )

    default, megapixels = command("segment", large, "-c", 4), math.prod(LARGE) / 1e6
    yield Target(
        "`segment`, 4096², s / blur and Otsu", default.seconds, process(*BLUR_OTSU, large).seconds, "<=", 0.75
    )
    yield Target("`segment`, 4096², peak MB / megapixels", default.peak_bytes / 1e6, megapixels, "<=", 40)
    peaks = [
        command("segment", large, "-c", 4, "--method", name, repeats=1).peak_bytes
        for name in ("fcm", "enfcm", "agwrfcm")
    ]
    yield Target("histogram methods, 4096², peak MB / megapixels", max(peaks) / 1e6, megapixels, "<=", 16)

    with tempfile.TemporaryDirectory() as empty, mock.patch.dict(os.environ, FUZZYSEG_CACHE=empty):
        yield Target(
            "first run, compiling, s",
            measure.once([measure.FUZZYSEG, "segment", medium, "-c", 4]).seconds,
            1.0,
            "<=",
            10,
        )


def against_atropos(brain: Path) -> Iterator[Target]:
    """`brain` is a skull-stripped T1 volume whose background is 0."""
    volume = nibabel.load(brain)
    nibabel.Nifti1Image((np.asarray(volume.dataobj) > 0).astype(np.uint8), volume.affine).to_filename(
        "mask.nii.gz"
    )
    options = [
        "-d",
        3,
        "-a",
        brain,
        "-x",
        "mask.nii.gz",
        "-i",
        "KMeans[3]",
        "-m",
        "[0.3,1x1x1]",
        "-c",
        "[5,0]",
    ]
    atropos = process("Atropos", *options, "-o", "atropos.nii.gz").seconds
    ours = command("segment", brain, "-c", 4, "-o", "brain.nii.gz").seconds
    yield Target("brain slab, ANTs Atropos s / `segment`", atropos, ours, ">=", 8)


def against_scikit_fuzzy() -> Iterator[Target]:
    image = inputs.image(MEDIUM)
    arguments = (image.reshape(1, -1).astype(float), 4, 2, 1e-3, 300)
    peer, peer_iterations = call(skfuzzy.cmeans, *arguments, seed=0), skfuzzy.cmeans(*arguments, seed=0)[5]
    fits = {name: call(segment, image, 4, method=name) for name in METHODS}
    slowest = max(fits, key=fits.get)
    for name, limit in {
        "fcm": 500,
        "agwrfcm": 300,
        "enfcm": 100,
        "fgfcm": 100,
        "kfcm": 100,
        slowest: 5,
    }.items():
        note = " (the slowest)" * (name == slowest)
        yield Target(
            f"fit, 512², scikit-fuzzy ms / `{name}`{note}", 1e3 * peer, 1e3 * fits[name], ">=", limit
        )
    ours = iteration_seconds(image, "flicm")
    yield Target(
        "one iteration, 512², scikit-fuzzy ms / `flicm`", 1e3 * peer / peer_iterations, 1e3 * ours, ">=", 50
    )


def _peak_allocated(image: np.ndarray) -> float:
    tracemalloc.start()
    segment(image, 4, method="flicm", max_iter=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def scaling() -> Iterator[Target]:
    large, tenth = inputs.image(LARGE), inputs.image((1295, 1295))
    for name in ("adaptive", "agwrfcm", "flicm", "kwflicm"):
        one, two = (call(fuzzyseg.segment, large, 4, method=name, threads=count) for count in (1, 2))
        yield Target(f"`{name}`, 4096², one thread s / two", one, two, ">=", 1.7)
    times = [1e3 * iteration_seconds(image, "flicm") for image in (large, tenth)]
    yield Target("`flicm` iteration, 4096² ms / a tenth of the pixels", *times, "<=", 12)
    yield Target(
        "`flicm`, 4096² MB / a tenth of the pixels", _peak_allocated(large), _peak_allocated(tenth), "<=", 12
    )
    for name in ("fcm-s1", "enfcm", "fcm-gf"):
        wide, narrow = (
            call(segment, large, 4, method=name, window=size, tol=0, max_iter=5) for size in (11, 3)
        )
        yield Target(f"`{name}`, 4096², window 11 s / window 3", wide, narrow, "<=", 1.2)
    for name in ("agwrfcm", "fcm-s1", "flicm"):
        other, two = (call(segment, large, 4, method=name, fuzziness=m, tol=0, max_iter=10) for m in (1.5, 2))
        yield Target(f"`{name}`, 4096², m = 1.5 s / m = 2", other, two, "<=", 3)


def report(brain: Path | None) -> None:
    targets = [*whole_processes(), *against_scikit_fuzzy(), *scaling()]
    if brain and shutil.which("Atropos"):
        targets += against_atropos(brain)
    else:
        print("Atropos was not timed: that needs --brain, and ANTs on the PATH.\n")
    rows = [(*t[:3], t.ratio, f"{t.relation} {t.limit}", "yes" if t.is_met else "**no**") for t in targets]
    measure.print_table(["Measure", "First", "Second", "Ratio", "Target", "Met"], rows)
