"""Write a noisy copy of one file."""

from __future__ import annotations

import math
import os
import zlib
from dataclasses import dataclass

import numpy as np

from fuzzyseg.formats import Image
from fuzzyseg.intensity import Range
from fuzzyseg.noise import Noise, add_noise
from fuzzyseg.workflows import memory
from fuzzyseg.workflows.files import NOTES, Files, Reading, image_bytes
from fuzzyseg.workflows.records import Record


@dataclass(frozen=True)
class NoiseJob:
    files: Files
    reading: Reading
    noise: Noise
    value_range: Range | None
    seed: int
    max_memory: int


def add_noise_to_file(job: NoiseJob) -> Record:
    with memory.reservation(job.max_memory) as claim:
        image = job.reading.image(
            job.files,
            lambda shape, dtype: claim(image_bytes(shape, dtype) + 2 * math.prod(shape) * dtype.itemsize),
        )
        noisy = noisy_pixels(image, job.files, job.noise, job.value_range, job.seed)
        notes = job.reading.notes(image.pixels.dtype) + _clipping_notes(image, job.value_range)
        return job.files.write("noisy", noisy, image) | {NOTES: notes}


def _clipping_notes(image: Image, value_range: Range | None) -> list[str]:
    if value_range is None:
        return []
    low, high = value_range
    outside = ((image.pixels < low) | (image.pixels > high)).any(axis=1)
    share = outside.mean() if image.valid is None else (outside & image.valid).mean()
    if not share:
        return []
    return [
        f"--range {low:g},{high:g} clips {100 * share:.3g}% of the input's pixels; widen it, or leave it out"
    ]


def noisy_pixels(
    image: Image, files: Files, noise: Noise, value_range: Range | None, seed: int
) -> np.ndarray:
    """The file's stem joins the seed: copies of an image differ, but its folder and place do not matter."""
    return add_noise(
        image.pixels,
        **noise.amounts,
        value_range=value_range,
        mask=image.valid,
        channel_axis=1,
        seed=(seed, zlib.crc32(os.fsencode(files.stem))),
    )
