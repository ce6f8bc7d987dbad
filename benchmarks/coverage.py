"""Times every method, option, format and command, so that no corner is slow unnoticed."""

import math
from pathlib import Path

import imageio.v3 as iio
import nibabel
import numpy as np
import tifffile

from benchmarks import inputs
from benchmarks.inputs import LARGE, MEDIUM, SMALL, VOLUME
from benchmarks.measure import BLUR_OTSU, FLOOR, FUZZYSEG, call, command, once, print_table, process
from fuzzyseg import segment
from fuzzyseg.methods.registry import METHODS

_PIXELS = math.prod(LARGE)


def methods(plot: Path | None) -> None:
    """The API on small images, and one whole process each on the large plane and the volume."""
    np.save("plane.npy", inputs.image(LARGE))
    np.save("volume.npy", inputs.image(VOLUME))
    rows = []
    for name in METHODS:
        small, medium = (
            call(segment, inputs.image(shape), 4, method=name, repeats=5) for shape in (SMALL, MEDIUM)
        )
        accuracy = np.mean(segment(inputs.image(MEDIUM), 4, method=name).labels == inputs.truth(MEDIUM) + 1)
        for warming in ((1100, 1024), (20, 256, 256)):
            segment(inputs.image(warming), 4, method=name, max_iter=1)
        plane, volume = (
            once([FUZZYSEG, "segment", file, "-c", 4, "--method", name])
            for file in ("plane.npy", "volume.npy")
        )
        costs = [
            part for cost in (plane, volume) for part in (cost.seconds, round(cost.peak_bytes / _PIXELS))
        ]
        rows.append([f"`{name}`", 1e3 * small, 1e3 * medium, f"{accuracy:.4f}", *costs])
    print_table(
        [
            "Method",
            "256², ms",
            "512², ms",
            "Accuracy",
            "4096², s",
            "Bytes a pixel",
            "256³, s",
            "Bytes a voxel",
        ],
        rows,
    )
    if plot:
        _draw(rows, plot)


def _draw(rows: list[list], path: Path) -> None:
    from matplotlib.figure import Figure

    rows = sorted(rows, key=lambda row: -float(row[3]))
    names = [row[0].strip("`") for row in rows]
    figure = Figure((9, 8), layout="constrained")
    errors = [max(100 * (1 - float(row[3])), 0.005) for row in rows]
    panels = {"Wrong pixels, %": errors, "Fit and labelling, ms": [row[2] for row in rows]}
    for axes, (label, values) in zip(figure.subplots(1, 2, sharey=True), panels.items(), strict=True):
        axes.scatter(
            values, names, c=["tab:red" if name == "adaptive" else "tab:blue" for name in names], zorder=2
        )
        axes.set(xscale="log", xlabel=label, ylim=(len(names) - 0.5, -0.5))
        axes.grid(alpha=0.3)
    figure.suptitle("512 x 512, four classes, Gaussian noise of sigma 50, default settings")
    figure.savefig(path, dpi=90)


def options() -> None:
    """One change at a time from uint8, four classes and the defaults."""
    variants = {
        "uint8, c = 4": {},
        "uint16": {"kind": "uint16"},
        "float32": {"kind": "float32"},
        "RGB": {"kind": "rgb", "channel_axis": -1},
        "c = 2": {"classes": 2},
        "c = 8": {"classes": 8},
        "masked": {"mask": True},
        "window 11": {"window": 11},
        "m = 1.5": {"fuzziness": 1.5},
    }
    columns = [(name, shape) for name in ("adaptive", "agwrfcm", "flicm") for shape in (SMALL, LARGE, VOLUME)]

    def milliseconds(
        name: str, shape: tuple, classes: int = 4, kind: str = "uint8", mask: bool = False, **more: object
    ) -> object:
        is_foreign = name == "adaptive" and more.keys() & {"window", "fuzziness"}
        if is_foreign or ("window" in more and shape == VOLUME):
            return ""
        image, valid = inputs.image(shape, classes, kind), inputs.disc(shape) if mask else None
        return 1e3 * call(segment, image, classes, method=name, mask=valid, repeats=3, **more)

    header = ["API, ms", *(f"`{name}` {shape[0]}{'²³'[len(shape) - 2]}" for name, shape in columns)]
    print_table(
        header,
        [
            [label, *(milliseconds(*column, **variant) for column in columns)]
            for label, variant in variants.items()
        ],
    )


def formats() -> None:
    """Whole processes with the default method, on 16.8 million pixels."""
    grey, deep, colour = (inputs.image(LARGE, 4, kind) for kind in ("uint8", "uint16", "rgb"))
    volume = nibabel.Nifti1Image(inputs.image(VOLUME), np.eye(4))
    writers = {
        "grey.png": lambda name: inputs.png(name, grey),
        "16-bit.png": lambda name: inputs.png(name, deep),
        "rgb.png": lambda name: inputs.png(name, colour),
        "rgb.jpg": lambda name: iio.imwrite(name, colour, quality=90),
        "grey.bmp": lambda name: iio.imwrite(name, grey),
        "16-bit.tif": lambda name: tifffile.imwrite(name, deep),
        "tiled-deflate.tif": lambda name: tifffile.imwrite(name, deep, tile=(256, 256), compression="zlib"),
        "float.npy": lambda name: np.save(name, inputs.image(LARGE, 4, "float32")),
        "stack.tif": lambda name: tifffile.imwrite(
            name, inputs.image(VOLUME), imagej=True, metadata={"axes": "ZYX"}
        ),
        "volume.nii.gz": volume.to_filename,
    }
    rows = []
    for name, write in writers.items():
        write(name)
        rows.append(_row(f"`{name}`", command("segment", name, "-c", 4, repeats=3)))
    rows += [
        _row(f"{label}, `grey.png`", process(*peer, "grey.png"))
        for label, peer in (("floor script", FLOOR), ("blur and Otsu", BLUR_OTSU))
    ]
    print_table(["Input", "Seconds", "Bytes a pixel"], rows)


def commands() -> None:
    """Whole processes on a 4096 x 4096 PNG."""
    inputs.png("in.png", inputs.image(LARGE))
    inputs.png("clean.png", 85 * inputs.truth(LARGE))
    lines = [
        "segment in.png -c auto",
        "segment in.png -c 4 --json --truth clean.png",
        "segment in.png -c 4 --reference clean.png",
        "segment in.png -c 4 --memberships u.tif",
        "segment in.png -c 4 --render r.png --overlay o.png",
        "segment in.png -c 4 --bias-field",
        "segment in.png -c 2 --flatten -o flat.png",
        "segment in.tif -c 4 --max-memory 256M",
        "add-noise clean.png --gaussian 30 --salt-pepper 0.05 -o noisy.png",
        "evaluate in.labels.png --truth clean.png",
        "compare in.png -c 4 --methods adaptive,enfcm,fcm-s1 --truth clean.png",
    ]
    tifffile.imwrite("in.tif", inputs.image(LARGE), tile=(256, 256))
    print_table(
        ["Command", "Seconds", "Bytes a pixel"],
        [_row(f"`{line}`", command(*line.split(), repeats=3)) for line in lines],
    )


def _row(label: str, cost: tuple[float, float]) -> list:
    return [label, cost[0], round(cost[1] / _PIXELS)]
