"""What `--report` adds to a batch, in time and in bytes."""

from pathlib import Path

from benchmarks import inputs
from benchmarks.inputs import MEDIUM
from benchmarks.timing import Ratio, command, print_ratios

_FILES = 100


def report() -> None:
    files = [inputs.png(f"{seed}.png", inputs.image(MEDIUM, seed=seed)) for seed in range(_FILES)]
    plain, reported = (
        command("segment", *files, "-c", 4, "-o", "out/", *flags, repeats=3).seconds
        for flags in ((), ("--report", "run.html"))
    )
    print_ratios(
        [
            Ratio(f"`--report`, {_FILES} files of 512², s / the plain batch", reported, plain, "<= 1.3"),
            Ratio("its page, kB / files", Path("run.html").stat().st_size / 1e3, _FILES, ""),
        ]
    )
