"""Every method: through the API on 512² pixels, and one whole command on 4096², beside a blur with multi-Otsu."""

import math
from pathlib import Path

import click
import numpy as np

from benchmarks import inputs
from benchmarks.inputs import LARGE, MEDIUM, VOLUME
from benchmarks.timing import BLUR_OTSU, FUZZYSEG, call, once, print_table, process, verdict
from fuzzyseg import segment
from fuzzyseg.methods.registry import METHODS

_TIME_TARGET, _MEMORY_TARGET = "<= 4", "<= 64"


@click.option("--only", help="These methods, with commas between them.")
@click.option("--volume", is_flag=True, help="Run the command on 256³ voxels instead.")
@click.option("--plot", type=click.Path(resolve_path=True), help="Draw the errors and times in this file.")
def report(only: str | None, volume: bool, plot: Path | None) -> None:
    peer = process(*BLUR_OTSU, large := inputs.png("large.png", inputs.image(LARGE))).seconds
    if volume:
        np.save(large := "volume.npy", inputs.image(VOLUME))
    points = {}

    def row(name: str) -> list:
        milliseconds = 1e3 * call(segment, inputs.image(MEDIUM), 4, method=name, repeats=3)
        accuracy = np.mean(segment(inputs.image(MEDIUM), 4, method=name).labels == inputs.truth(MEDIUM) + 1)
        points[name] = (max(100 * (1 - accuracy), 0.005), milliseconds)
        # An image past the size of a sample has kernels of its own, which must not be compiled while timed.
        segment(inputs.image((20, 256, 256) if volume else (1100, 1024)), 4, method=name, max_iter=2)
        seconds, peak = once([FUZZYSEG, "segment", large, "-c", 4, "--method", name])
        ratio, size = seconds / peer, round(peak / math.prod(LARGE))
        met = verdict(ratio, _TIME_TARGET), verdict(size, _MEMORY_TARGET)
        return [f"`{name}`", milliseconds, f"{accuracy:.4f}", seconds, ratio, met[0], size, met[1]]

    header = ["Method", "512², ms", "Accuracy", "256³, s" if volume else "4096², s", "Over blur and Otsu"]
    names = only.split(",") if only else METHODS
    print_table([*header, _TIME_TARGET, "Bytes a pixel", _MEMORY_TARGET], map(row, names))
    if plot:
        _draw(dict(sorted(points.items(), key=lambda item: item[1])), plot)


def _draw(points: dict[str, tuple[float, float]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((9, 8), layout="constrained")
    colours = ["tab:red" if name == "adaptive" else "tab:blue" for name in points]
    panels = zip(
        figure.subplots(1, 2, sharey=True), ("Wrong pixels, %", "Fit and labelling, ms"), strict=True
    )
    for column, (axes, label) in enumerate(panels):
        axes.scatter([point[column] for point in points.values()], list(points), c=colours, zorder=2)
        axes.set(xscale="log", xlabel=label, ylim=(len(points) - 0.5, -0.5))
        axes.grid(alpha=0.3)
    figure.suptitle("512 x 512, four classes, Gaussian noise of sigma 50, default settings")
    figure.savefig(path, dpi=90)
