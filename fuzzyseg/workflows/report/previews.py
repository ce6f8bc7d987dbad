"""Small pictures of one result, made where its pixels are: the image, its boundaries and its histogram."""

from __future__ import annotations

import io
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image

from fuzzyseg import formats
from fuzzyseg.formats import Image
from fuzzyseg.intensity import Range
from fuzzyseg.workflows import memory, pictures
from fuzzyseg.workflows.files import DISCARD, PREVIEW, image_bytes
from fuzzyseg.workflows.records import Record

_SIDE = 320
_BINS = 64
_HISTOGRAM_SAMPLES = 1 << 14
_LONGEST_STRETCH = 8


@dataclass(frozen=True)
class View:
    """One plane. The lines are a layer of their own, so that they stay sharp and can be hidden."""

    jpeg: bytes
    lines_png: bytes
    aspect: float
    """Its physical width over its height."""


@dataclass(frozen=True)
class Preview:
    views: list[View]
    limits: Range
    histograms: dict[int, list[int]]
    """By label, the counts of a sample in equal bins between the limits."""


def preview(image: Image, labels: np.ndarray) -> Preview:
    """Of the middle time point of (T, 1, Z, Y, X) `labels`: the plane, or the three middle planes of a volume."""
    t = len(labels) // 2
    valid = None if image.valid is None else image.valid[t : t + 1]
    image, labels = replace(image, pixels=image.pixels[t : t + 1], valid=valid), labels[t, 0]
    limits = pictures.display_range(image, always=True)
    views = [_view(image, labels, across, limits) for across in range(3 if len(labels) > 1 else 1)]
    return Preview(views, *_histograms(image, labels))


def with_preview(segment: Callable[[Any], Record], job: Any) -> Record:
    """Run a job of `segment`. A result made in chunks, or by an earlier run, is previewed from its file."""
    record, output = segment(job), job.files.outputs[job.main_output]
    if PREVIEW not in record and output not in (None, DISCARD):
        record[PREVIEW] = _preview_of_file(job, output)
    return record


def _preview_of_file(job: Any, output: Path) -> Preview:
    files, reading, role = job.files, job.reading, job.main_output
    try:
        with memory.reservation(job.max_memory) as claim:
            image = reading.image(files, lambda shape, dtype: claim(3 * image_bytes(shape, dtype)))
            return _preview_of_output(image, formats.read_labels(output, like=image), role)
    except memory.TooLarge:
        stored = reading.stored(files)
        z, y, x = (math.ceil(length / _SIDE) for length in stored.shape[2:])
        both = (stored, formats.open_labels(output, like=stored))
        image, labels = (pictures.subsampled(each, (z, max(y, x), max(y, x))) for each in both)
        return _preview_of_output(image, labels, role)


def _preview_of_output(image: Image, output: Image, role: str) -> Preview:
    return preview(image, np.uint8(1) + (output.pixels != 0) if role == "binary" else output.pixels)


def _view(image: Image, labels: np.ndarray, across: int, limits: Range) -> View:
    middle: Any = [slice(None)] * 3
    middle[across] = slice(labels.shape[across] // 2, labels.shape[across] // 2 + 1)
    valid = None if image.valid is None else image.valid[..., *middle]
    shown = pictures.for_display(replace(image, pixels=image.pixels[..., *middle], valid=valid), limits)
    shown, plane = np.moveaxis(shown[0].squeeze(1 + across), 0, -1), labels[*middle].squeeze(across)
    rows, columns = (axis for axis in range(3) if axis != across)
    if _runs_upwards(image, rows):
        shown, plane = shown[::-1], plane[::-1]
    steps = tuple(math.ceil(length / _SIDE) for length in plane.shape[::-1])
    picture = PIL.Image.fromarray(np.ascontiguousarray(shown if image.is_colour else shown[..., 0]))
    aspect = plane.shape[1] / plane.shape[0]
    for axis, length in enumerate(plane.shape):  # lines on a small image stay thin
        plane = plane.repeat(_SIDE // length, axis) if 2 * length <= _SIDE else plane
    # A small pixel is on a line if any of those that it stands for is, so that no speck or crack is lost.
    lines = _any_of(_any_of(pictures.boundaries(plane), steps[1]).T, steps[0]).T
    layer = PIL.Image.fromarray(lines.astype(np.uint8, order="C"))
    layer.putpalette([0, 0, 0, *pictures.BOUNDARY_COLOUR])
    spacing = image.spacing or (1, 1, 1)
    stretch = min(max(spacing[columns] / spacing[rows], 1 / _LONGEST_STRETCH), _LONGEST_STRETCH)
    return View(
        _encoded(picture.reduce(steps), "JPEG", quality=70),
        _encoded(layer, "PNG", transparency=0, compress_level=1),
        stretch * aspect,
    )


def _runs_upwards(image: Image, axis: int) -> bool:
    """Whether this (z, y, x) axis of a scan points to the front or the top of the body, which are shown on top."""
    if image.geometry.affine is None:
        return False
    direction = image.geometry.affine[:3, 2 - axis]
    main = abs(direction).argmax()
    return bool(main and direction[main] > 0)


def _any_of(flags: np.ndarray, step: int) -> np.ndarray:
    """Over each `step` rows."""
    merged = flags[::step].copy(order="K")
    for start in range(1, min(step, len(flags))):
        rest = flags[start::step]
        merged[: len(rest)] |= rest
    return merged


def _encoded(picture: PIL.Image.Image, kind: str, **options: int) -> bytes:
    stream = io.BytesIO()
    picture.save(stream, kind, **options)
    return stream.getvalue()


def _histograms(image: Image, labels: np.ndarray) -> tuple[Range, dict[int, list[int]]]:
    step = math.ceil(math.sqrt(labels.size / _HISTOGRAM_SAMPLES))
    labels = labels[:, ::step, ::step].astype(np.intp)
    samples = pictures.shown_channels(pictures.subsampled(image, (1, step, step)))[0]
    levels = samples.mean(axis=0, dtype=float)
    counted = (labels > 0) & (labels < 256) & np.isfinite(levels)
    levels, labels = levels[counted], labels[counted]
    if not labels.size:
        return (0, 0), {}
    low, high = pictures.central_range(levels)
    # Bins of whole numbers must all hold equally many, or the histogram is a comb.
    is_whole = samples.dtype.kind in "iub" and len(samples) == 1
    width = math.ceil((high - low + 1) / _BINS) if is_whole else (high - low) / _BINS or 1
    count = int((high - low) // width) + 1 if is_whole else _BINS
    bins = ((levels - low) / width).clip(0, count - 1).astype(np.intp)
    counts = np.bincount(labels * count + bins, minlength=(labels.max() + 1) * count).reshape(-1, count)
    return (low, high), {label: row for label, row in enumerate(counts.tolist()) if any(row)}
