"""Images that exceed --max-memory: the tables of docs/large-images.md. It needs 3 GB of temporary disk."""

import math
import os
import tempfile
from collections.abc import Iterator
from unittest import mock

import numpy as np
import tifffile

from benchmarks import timing

ONLY_BY_NAME = True
PLANE, VOLUME = (12000, 12000), (1024, 1024, 1024)
_TILE = 256
_MEBIBYTE = 1 << 20


def _tiles(shape: tuple[int, ...]) -> Iterator[np.ndarray]:
    """Winding regions of four classes, 60 apart, under Gaussian noise of sigma 35."""
    noise = np.random.default_rng(0)
    waves = [
        np.sin(place / (23 + 14 * axis)) + np.sin(place / (301 + 90 * axis))
        for axis, place in enumerate(np.arange(size, dtype=np.float32) for size in (1, *shape)[-3:])
    ]
    for z in waves[0]:
        for y in range(0, shape[-2], _TILE):
            for x in range(0, shape[-1], _TILE):
                field = z + waves[1][y : y + _TILE, None] + waves[2][x : x + _TILE]
                classes = sum((field > cut).astype(np.float32) for cut in (-1.2, 0.1, 1.5))
                noisy = 40 + 60 * classes + 35 * noise.standard_normal(field.shape, np.float32)
                yield noisy.round().clip(0, 255).astype(np.uint8)


def _write(name: str, shape: tuple[int, ...]) -> str:
    compression = {"compression": "zlib", "compressionargs": {"level": 1}}
    tifffile.imwrite(name, _tiles(shape), shape=shape, dtype=np.uint8, tile=(_TILE, _TILE), **compression)
    return name


def _segment(source: str, output: str, method: str, limit: str, *more: object) -> timing.Cost:
    arguments = ["-c", 4, "--method", method, "-o", output, "--max-memory", limit, *more]
    return timing.once([timing.FUZZYSEG, "segment", source, *arguments])


def _warm_up(method: str, shape: tuple[int, ...]) -> None:
    _segment(_write("small.tif", shape), "small.zarr", method, "1M")


def _agreement() -> str:
    same = tifffile.imread("whole.tif") == tifffile.imread("chunked.tif")
    return f"{100 * np.count_nonzero(same) / same.size:.4f}"


def plane() -> None:
    source, rows = _write("plane.tif", PLANE), []
    for method in ("adaptive", "agwrfcm", "fcm-s1", "flicm"):
        _warm_up(method, (1200, 1200))
        whole = _segment(source, "whole.tif", method, "20G")
        chunked = _segment(source, "chunked.tif", method, "512M")
        peaks = [cost.peak_bytes / _MEBIBYTE for cost in (whole, chunked)]
        rows.append([method, whole.seconds, peaks[0], chunked.seconds, peaks[1], _agreement()])
    timing.print_table(["12000x12000", "in memory, s", "MiB", "under 512M, s", "MiB", "same labels, %"], rows)
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, FUZZYSEG_CACHE=cache):
        peak = _segment(source, "chunked.tif", "adaptive", "512M", "-j", 32, "--json").peak_bytes
    print(f"Under 512M with -j 32, --json and an empty kernel cache: {peak / _MEBIBYTE:.0f} MiB\n")


def volume() -> None:
    source, rows = _write("volume.tif", VOLUME), []
    for method in ("adaptive", "agwrfcm"):
        _warm_up(method, (40, 200, 200))
        seconds, peak = _segment(source, "volume.zarr", method, "2G")
        rows.append([method, seconds, peak / _MEBIBYTE, math.prod(VOLUME) / seconds / 1e6])
    timing.print_table(["1024x1024x1024", "under 2G, s", "MiB", "million voxels a second"], rows)


def report() -> None:
    plane()
    volume()
