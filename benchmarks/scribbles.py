"""Scribbles beside a random forest: speed and memory or, given a FOLDER of images and truths, accuracy."""

import itertools
import pickle
import sys
from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np
from scipy import ndimage

import fuzzyseg
from benchmarks import inputs
from benchmarks.inputs import LARGE
from benchmarks.labelled import Case, field_sets
from benchmarks.timing import Ratio, command, once, print_ratios, print_table

ONLY_BY_NAME = True

_SHAPE, _IMAGES = (1024, 1024), 32
_STROKES, _HALF_LENGTH = 10, 15


def strokes(truth: np.ndarray, mask: np.ndarray | None = None, seed: int = 0) -> np.ndarray:
    """Ten thin straight strokes for each class, which keep off its edges as a person's do."""
    random, marks = np.random.default_rng(seed), np.zeros(truth.shape, np.uint8)
    along = np.arange(-_HALF_LENGTH, _HALF_LENGTH + 1)
    for k in np.unique(truth):
        region = (truth == k) & (mask is None or mask)
        if 2 * (core := ndimage.binary_erosion(region)).sum() > region.sum():
            region = core
        for middle in random.choice(np.argwhere(region), _STROKES) if region.any() else ():
            angle = random.uniform(0, np.pi)
            line = np.rint(middle + np.outer(along, [np.sin(angle), np.cos(angle)])).astype(int)
            line = line.clip(0, np.array(truth.shape) - 1)
            marks[*line[region[*line.T]].T] = k + 1
    return marks


def _ratios() -> Iterator[Ratio]:
    from benchmarks.peers import forest  # scikit-learn is needed only here

    marks = strokes(inputs.truth(_SHAPE))
    inputs.png("marks.png", marks)
    for kind in ("uint8", "rgb"):
        Path(kind).mkdir()
        images = [inputs.image(_SHAPE, kind=kind, seed=seed) for seed in range(_IMAGES)]
        names = [inputs.png(f"{kind}/{number}.png", image) for number, image in enumerate(images)]
        untaught = command("segment", names[0], "-c", 4, "-o", "out.png")
        learning = command(
            *f"segment {names[0]} --scribbles marks.png --save-model m.json -o out.png".split()
        )
        yield Ratio(
            f"learning and labelling, {kind}, s / untaught", learning.seconds, untaught.seconds, "<= 3"
        )
        ours = command("segment", kind, "--model", "m.json", "-o", "out/", repeats=3).seconds / _IMAGES
        Path("forest.pickle").write_bytes(pickle.dumps(forest.learn([(images[0], marks)])))
        # The forest is not charged for its start-up, which a large folder would hide.
        idle, busy = (once([sys.executable, forest.__file__, "forest.pickle", *names[:n]]) for n in (0, 2))
        yield Ratio(f"forest / model, {kind}, s an image", (busy.seconds - idle.seconds) / 2, ours, ">= 10")
    inputs.png("marks.png", strokes(inputs.truth(LARGE)))
    for kind in ("uint8", "rgb"):
        name = inputs.png("large.png", inputs.image(LARGE, kind=kind))
        peak = command("segment", name, "--scribbles", "marks.png", repeats=1).peak_bytes
        yield Ratio(
            f"peak at {LARGE[0]}², {kind}, MB / megapixels", peak / 1e6, np.prod(LARGE) / 1e6, "<= 40"
        )


def _scores(cases: list[Case], has_peer: bool) -> list[float]:
    """Strokes on the two images that show most classes, and the mean scores on the others."""
    order = sorted(range(len(cases)), key=lambda n: (-len(np.unique(cases[n].truth)), n % (len(cases) // 2)))
    shown, others = [cases[n] for n in order[:2]], [cases[n] for n in order[2:]]
    images, masks = [case.image for case in shown], [case.mask for case in shown]
    marks = [strokes(cases[n].truth, cases[n].mask, n) for n in order[:2]]
    axis = shown[0].channel_axis
    model = fuzzyseg.fit(images, masks=masks, scribbles=marks, channel_axis=axis)

    def labels(case: Case, **how: object) -> np.ndarray:
        return fuzzyseg.segment(case.image, mask=case.mask, channel_axis=axis, **how).labels

    scores = [
        [case.score(labels(case, model=model), match=False) for case in others],
        [case.score(labels(case, classes=case.classes)) for case in others],
    ]
    if has_peer:
        from benchmarks.peers import forest

        trees = forest.learn(zip(images, marks, strict=True))
        scores.append([case.score(forest.label(trees, case.image), match=False) for case in others])
    return np.mean(scores, 1).tolist()


@click.argument("folder", required=False, type=inputs.EXISTING_PATH)
@click.option("--peers/--no-peers", default=True, help="Run the forest too.")
def report(folder: Path | None = None, peers: bool = True) -> None:
    if folder is None:
        print_ratios(_ratios())
        return
    sets = itertools.groupby(field_sets(folder, "taught"), lambda case: case.row)
    rows = {row: _scores(list(cases), peers) for row, cases in sets}
    rows["mean"] = np.mean(list(rows.values()), 0).tolist()
    header = ["Set", "Scribbles", "Untaught", "Forest"][: 3 + peers]
    print_table(header, ([row, *scores] for row, scores in rows.items()))
