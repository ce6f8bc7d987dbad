"""Times calls and whole processes. Every figure is the best of several runs, after one that warms caches."""

import itertools
import operator
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

FUZZYSEG = str(Path(sys.executable).with_name("fuzzyseg"))
FLOOR, BLUR_OTSU = (
    [sys.executable, Path(__file__).parent / "peers" / name] for name in ("floor.py", "blur_otsu.py")
)

# A child's peak memory starts at its parent's, so a process this small has to start the command.
_LAUNCHER = """
import os, subprocess, sys, time
started = time.perf_counter()
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
_, status, usage = os.wait4(child.pid, 0)
print(time.perf_counter() - started, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
sys.exit(status != 0)
"""
_BUDGET = 2.0  # seconds after which no further repeat starts


class Cost(NamedTuple):
    seconds: float
    peak_bytes: float


def once(command: Sequence[object]) -> Cost:
    done = subprocess.run(
        [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)], capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(f"{command} failed: {done.stderr}")
    return Cost(*map(float, done.stdout.split()))


def _repeated(run: Callable[[], object], repeats: int) -> list:
    run()
    started, results = time.perf_counter(), [run()]
    while len(results) < repeats and time.perf_counter() - started < _BUDGET:
        results.append(run())
    return results


def process(*command: object, repeats: int = 7) -> Cost:
    return min(_repeated(lambda: once(command), repeats))


def command(*arguments: object, repeats: int = 7) -> Cost:
    return process(FUZZYSEG, *arguments, repeats=repeats)


def call(function: Callable[..., object], *args: object, repeats: int = 15, **keywords: object) -> float:
    def timed() -> float:
        started = time.perf_counter()
        function(*args, **keywords)
        return time.perf_counter() - started

    return min(_repeated(timed, repeats))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """As Markdown, which is also how the docs hold it."""

    def cell(value: object) -> str:
        if not isinstance(value, float):
            return str(value)
        return f"{value:.0f}" if value >= 100 else f"{value:#.3g}"

    for row in itertools.chain([header, ["---"] * len(header)], rows):
        print("|", " | ".join(map(cell, row)), "|", flush=True)
    print(flush=True)


class Ratio(NamedTuple):
    """Two figures from this run. `target`, such as "<= 1.5", is for the first over the second."""

    what: str
    first: float
    second: float
    target: str = ""


def verdict(value: float, target: str) -> str:
    if not target:
        return ""
    relation, limit = target.split()
    is_met = {"<=": operator.le, ">=": operator.ge}[relation](value, float(limit))
    return "yes" if is_met else "**no**"


def print_ratios(ratios: Iterable[Ratio]) -> None:
    rows = ((what, a, b, a / b, target, verdict(a / b, target)) for what, a, b, target in ratios)
    print_table(["Measure", "First", "Second", "Ratio", "Target", "Met"], rows)
