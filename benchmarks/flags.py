"""What each option adds to the plain run on 4096² pixels, in time and in memory."""

from collections.abc import Iterator

import tifffile

from benchmarks import inputs
from benchmarks.inputs import LARGE, MEGAPIXELS
from benchmarks.timing import Ratio, command, print_ratios

_TIME_TARGETS = {
    "--json": "<= 1.15",
    "--overlay overlay.png": "<= 1.5",
    "--memberships memberships.tif": "<= 1.5",
    "--partial-volumes shares.tif": "",
    "--render render.png": "",
    "--json --truth clean.png": "",
    "--with in.tif": "",
    "--as-is": "",
    "--bias-field": "",
    "--flatten": "",
}
_MEMORY_TARGETS = {"--bias-field": "<= 24", "--flatten": "<= 24"}
_IN_CHUNKS = ("", "--overlay overlay.tif --render render.tif", "--bias-field", "--flatten")


def _ratios() -> Iterator[Ratio]:
    inputs.png("in.png", inputs.image(LARGE))
    inputs.png("clean.png", 85 * inputs.truth(LARGE))
    tifffile.imwrite("in.tif", inputs.image(LARGE, seed=1), tile=(256, 256))
    plain = command("segment", "in.png", "-c", 4).seconds
    for flags, target in _TIME_TARGETS.items():
        cost = command("segment", "in.png", "-c", 4, *flags.split(), repeats=3)
        yield Ratio(f"`{flags}`, s / the plain run", cost.seconds, plain, target)
        if flags in _MEMORY_TARGETS:
            peak = cost.peak_bytes / 1e6
            yield Ratio(f"`{flags}`, peak MB / megapixels", peak, MEGAPIXELS, _MEMORY_TARGETS[flags])
    yield Ratio("`-c auto`, s / the plain run", command("segment", "in.png", "-c", "auto").seconds, plain)
    for more in _IN_CHUNKS:
        flags = f"--max-memory 64M {more}".strip()
        peak = command("segment", "in.tif", "-c", 4, *flags.split(), repeats=1).peak_bytes / 1e6
        yield Ratio(f"in chunks, `{flags}`, peak MB / megapixels", peak, MEGAPIXELS)


def report() -> None:
    print_ratios(_ratios())
