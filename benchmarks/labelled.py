"""Images with truths, from a folder laid out as docs/data.md says, and the score of labels against them."""

import csv
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import imageio.v3 as iio
import nibabel
import numpy as np
from scipy.optimize import linear_sum_assignment

_RARE_OBJECTS = ("dibco", "cracks", "tiles")
_PHANTOM_SIDE = 244


class Case(NamedTuple):
    row: str
    image: np.ndarray
    """Any channels come last."""
    truth: np.ndarray
    """Classes from 0."""
    classes: int
    measure: str = "accuracy"
    mask: np.ndarray | None = None

    @property
    def channel_axis(self) -> int | None:
        return -1 if self.image.ndim > self.truth.ndim else None

    def inside(self, values: np.ndarray) -> np.ndarray:
        """The pixels that count, in a row."""
        return values[np.ones(self.truth.shape, bool) if self.mask is None else self.mask]

    def score(self, labels: np.ndarray, match: bool = True) -> float:
        """Accuracy, or the Dice of class 1. Unless labels are matched one to one, k + 1 stands for class k."""
        truth, labels = self.inside(self.truth).astype(int), self.inside(labels).astype(int)
        overlaps = np.zeros((2 + max(truth.max(), labels.max()),) * 2)
        np.add.at(overlaps, (truth, labels), 1)
        order = linear_sum_assignment(overlaps, maximize=True)[1] if match else [*range(1, len(overlaps)), 0]
        overlaps = overlaps[:, order]
        if self.measure == "dice" and truth.any():
            return 2 * overlaps[1, 1] / (overlaps[1].sum() + overlaps[:, 1].sum())
        return overlaps.trace() / truth.size


def _read(path: Path) -> np.ndarray:
    if ".nii" in path.suffixes:
        return np.asarray(nibabel.load(path).dataobj).T  # slices first, as the command reads it
    is_palette = path.suffix == ".png" and iio.immeta(path)["mode"] == "P"
    return iio.imread(path, mode="P") if is_palette else iio.imread(path)


def _records(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []


def listed(folder: Path) -> Iterator[Case]:
    """The images of manifest.csv."""
    for record in _records(folder / "manifest.csv"):
        measure = "dice" if record["set"] in (*_RARE_OBJECTS, "sar") else "accuracy"
        image, truth = _read(folder / record["image"]), _read(folder / record["truth"])
        yield Case(record["set"], image, truth, int(record["classes"]), measure)


def field_sets(folder: Path, use: str) -> Iterator[Case]:
    """The images of the sets in field/sets.csv that are meant for `use`, "default" or "taught"."""
    for record in _records(folder / "field" / "sets.csv"):
        truths = sorted((folder / "field" / record["set"]).glob("*.truth.png"))
        for truth in truths if record["use"] in (use, "both") else ():
            stem = truth.name.removesuffix("truth.png")
            png, tiff, mask = (truth.with_name(stem + suffix) for suffix in ("png", "tif", "mask.png"))
            image, counted = _read(png if png.exists() else tiff), _read(mask) > 0 if mask.exists() else None
            yield Case(record["set"], image, _read(truth), int(record["classes"]), record["measure"], counted)


def from_many_trades(folder: Path) -> Iterator[Case]:
    """The field sets, their radar images in linear power too, and the listed sets of rare objects."""
    for case in field_sets(folder, "default"):
        yield case
        if case.row == "flood-db":
            yield case._replace(row="flood-power", image=10 ** (case.image / 10))
    yield from (case for case in listed(folder) if case.row in _RARE_OBJECTS)


def _bytes(values: np.ndarray) -> np.ndarray:
    return values.clip(0, 255).round().astype(np.uint8)


def _phantoms() -> Iterator[Case]:
    y, x = np.indices((_PHANTOM_SIDE,) * 2) / _PHANTOM_SIDE
    from_spot = np.square(x - 0.35) + np.square(y - 0.38)
    wedge = (abs(x - 0.65) < 0.7 * (y - 0.55)) & (y < 0.87)
    square = np.maximum(abs(x - 0.5), abs(y - 0.5)) < 0.42
    truths = {
        "quadrants": 2 * (y >= 0.5) + (x >= 0.5),
        "shapes": np.select([wedge | (from_spot < 0.008), from_spot < 0.05, square], [3, 2, 1]),
        "stripes": np.indices(x.shape)[1] // 3 % 4,
    }
    noises = {"quadrants": [(50, 0)], "shapes": [(50, 0), (90, 0), (0, 30), (30, 10)], "stripes": [(30, 0)]}
    for name, truth in truths.items():
        for sigma, percent in noises[name]:
            rng = np.random.default_rng(0)
            image = _bytes(np.float32(85 * truth) + sigma * rng.standard_normal(truth.shape, np.float32))
            draws, share = rng.random(truth.shape, np.float32), percent / 200
            image[draws < share], image[draws > 1 - share] = 0, 255
            yield Case(f"{name}, sigma {sigma}, {percent} % impulses", image, truth, 4)


def under_noise(folder: Path) -> Iterator[Case]:
    """Phantoms, the listed images, and noisier copies of the brains and the nuclei."""
    yield from _phantoms()
    rng = np.random.default_rng(7)
    for case in listed(folder):
        yield case
        image, noisier = case.image, {}
        if case.row == "brainweb":
            draws = rng.random(image.shape)
            noisier["10 % impulses"] = _bytes(np.select([draws < 0.05, draws > 0.95], [0.0, 255.0], image))
            real, imaginary = rng.normal(0, 20, (2, *image.shape))
            noisier["Rician sigma 20"] = _bytes(np.hypot(image + real, imaginary))
        if case.row == "nuclei":
            contrast = image[case.truth > 0].mean() - image[case.truth == 0].mean()
            noisier["sigma equal to the contrast"] = np.float32(rng.normal(image, contrast))
        yield from (case._replace(row=f"{case.row}, {noise}", image=copy) for noise, copy in noisier.items())
