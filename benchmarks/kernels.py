"""How near each pixel kernel comes to the memory-bandwidth limit, on planes far larger than the caches."""

import time
from collections import defaultdict
from unittest import mock

import numpy as np

from benchmarks import inputs
from benchmarks.timing import call, print_table
from fuzzyseg import segment
from fuzzyseg.core.grid import Grid
from fuzzyseg.engine import blocks
from fuzzyseg.runtime.compiler import kernel
from fuzzyseg.runtime.devices import Device

ONLY_BY_NAME = True
_METHODS = ("adaptive", "agwrfcm", "fgfcm", "fcm-s2", "flicm", "kwflicm", "fcm-gf", "wipfcm")
_LEAST_SHARE = 0.1  # of a method's time, for a kernel to be listed


@kernel
def _add(at, work, sums, planes, out):
    for plane in range(planes.shape[0]):
        out[plane, at] += planes[plane, at]


def _bytes_of_planes(argument: object, length: int) -> dict[int, int]:
    """By address, so that planes passed twice count once."""
    if isinstance(argument, tuple):
        return {
            address: size for part in argument for address, size in _bytes_of_planes(part, length).items()
        }
    is_planes = isinstance(argument, np.ndarray) and argument.shape[-1] >= length
    return {argument.ctypes.data: argument.nbytes} if is_planes else {}


def report() -> None:
    image, grid = inputs.image(inputs.LARGE), Grid((1, *inputs.LARGE), 0)
    source, target = grid.planes(4) + 1, grid.planes(4)
    limit = 3 * source.nbytes / call(grid.run, _add, source, target)  # two reads and a write
    print(f"A kernel that only adds one set of planes to another moves {limit / 1e9:.0f} GB a second.\n")

    launches, run_pixels = defaultdict(list), Device.run_pixels

    def timed(device, function, span, args, work, sums):
        started = time.perf_counter()
        totals = run_pixels(device, function, span, args, work, sums)
        if len(span) >= image.size:
            moved = sum(_bytes_of_planes(args, len(span)).values())
            launches[function.function.__name__].append((time.perf_counter() - started, moved))
        return totals

    rows = []
    with (
        mock.patch.object(Device, "run_pixels", timed),
        mock.patch.object(blocks, "SAMPLE_PIXELS", image.size),
    ):
        for method in _METHODS:
            for _ in range(2):
                launches.clear()
                segment(image, 4, method=method, max_iter=4)
            totals = {name: sum(seconds for seconds, _ in runs) for name, runs in launches.items()}
            for name in (name for name in totals if totals[name] > _LEAST_SHARE * sum(totals.values())):
                seconds, moved = sorted(launches[name])[len(launches[name]) // 2]
                share = f"{100 * moved / seconds / limit:.0f} %"
                rows.append(
                    [f"`{method}`", f"`{name}`", 1e9 * seconds / image.size, round(moved / image.size), share]
                )
    print_table(["Method", "Kernel", "ns a pixel", "Bytes a pixel", "Of the limit"], rows)
