"""Outputs that are drawn from a label map: binary masks, overlays and thumbnails."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from fuzzyseg.formats import Image, StoredImage
from fuzzyseg.formats.image import Metadata
from fuzzyseg.formats.stored import scan
from fuzzyseg.intensity import Range

#: Shows on black, white and grey alike.
BOUNDARY_COLOUR = (255, 0, 96)
_SIDE_PER_LINE_WIDTH, _WIDEST_LINE = 700, 6
#: How far the labels that decide a pixel of an overlay may lie from it.
LINE_HALO = _WIDEST_LINE // 2 + 1
_STRETCH_SAMPLES = 1 << 16
_STRETCH_TAIL = 0.001
_EIGHT_BITS = (0.0, 255.0)
_BAND = 64  # rows, which stay in the processor's cache

Choice = tuple[int, ...] | str


def chosen_labels(sizes: Mapping[int, int], choice: Choice, labels_are_fixed: bool) -> tuple[int, ...]:
    """The labels that a choice of --binary stands for, given the size of each class.

    In an image of one class nothing is brightest or darkest, so an empty well gives an empty mask. Under
    a saved model the words mean the model's last and first class, whatever this image holds.
    """
    if not isinstance(choice, str):
        return choice
    candidates = [label for label, size in sizes.items() if labels_are_fixed or size]
    return (candidates[-1 if choice == "brightest" else 0],) if len(candidates) > 1 else ()


def binary_mask(labels: np.ndarray, chosen: tuple[int, ...]) -> np.ndarray:
    mask = np.zeros(labels.shape, bool)
    for label in chosen:
        mask |= labels == label
    return mask * np.uint8(255)


def as_samples(picture: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """A floating-point picture, which may be overwritten, in an input's sample type."""
    if dtype.kind in "iu":
        picture = picture.astype(np.result_type(picture, dtype), copy=False)
        np.rint(picture, out=picture).clip(np.iinfo(dtype).min, np.iinfo(dtype).max, out=picture)
    return picture.astype(dtype, copy=False)


def subsampled(image: Image | StoredImage, steps: tuple[int, int, int]) -> Image:
    """Every so many pixels along z, y and x. An image on disk is read a few chunks at a time."""
    metadata = {field.name: getattr(image, field.name) for field in fields(Metadata)}
    if image.spacing:
        metadata["spacing"] = tuple(size * step for size, step in zip(image.spacing, steps, strict=True))
    if isinstance(image, Image):
        index: Any = (..., *(slice(None, None, step) for step in steps))
        return Image(image.pixels[index], None if image.valid is None else image.valid[index], **metadata)
    space = [-(-length // step) for length, step in zip(image.shape[2:], steps, strict=True)]
    pixels, valid = np.empty((*image.shape[:2], *space), image.dtype), np.ones((image.shape[0], *space), bool)
    for times, region in scan(image.raster):
        block, known = image.read(times.start, region)
        sides = list(zip(region, steps, strict=True))
        taken: Any = (..., *(slice(-part.start % step, None, step) for part, step in sides))
        place: Any = (
            times.start,
            ...,
            *(slice(-(-part.start // step), -(-part.stop // step)) for part, step in sides),
        )
        pixels[place], valid[place] = block[taken], True if known is None else known[taken]
    return Image(pixels, valid, **metadata)


def shown_channels(image: Image) -> np.ndarray:
    """(T, 1 or 3, Z, Y, X): RGB, or else the mean of the input's own channels."""
    pixels = image.pixels[:, : image.own_channels]
    if image.is_colour or pixels.shape[1] == 1:
        return pixels
    with np.errstate(invalid="ignore", over="ignore"):
        return pixels.mean(axis=1, dtype=np.result_type(pixels, np.float32), keepdims=True)


def display_range(image: Image | StoredImage, *, always: bool = False) -> Range:
    """What to show as black and as white. 8-bit samples are stretched only if they are dim, or `always`."""
    step = math.ceil(math.sqrt(math.prod(image.shape) / image.shape[1] / _STRETCH_SAMPLES))
    small = subsampled(image, (1, step, step))
    samples = np.moveaxis(shown_channels(small), 1, 0)
    samples = samples if small.valid is None else samples[:, small.valid]
    low, high = central_range(samples) if samples.size else _EIGHT_BITS
    stretches = low < high and (always or high - low < 128)
    return (low, high) if stretches or small.pixels.dtype != np.uint8 else _EIGHT_BITS


def central_range(samples: np.ndarray) -> Range:
    """Without the few lowest and highest, unless all the others are equal."""
    ordered = np.sort(samples.astype(np.result_type(samples, np.float32)), axis=None)
    tail = int(_STRETCH_TAIL * ordered.size)
    tail *= bool(ordered[tail] < ordered[-1 - tail])
    return float(ordered[tail]), float(ordered[-1 - tail])


def for_display(image: Image, limits: Range | None = None) -> np.ndarray:
    """(T, 3, Z, Y, X) uint8, black where there is no data. It is read-only."""
    low, high = limits = limits or display_range(image)
    shown = pixels = shown_channels(image)
    if pixels.dtype != np.uint8 or limits != _EIGHT_BITS:
        shown = np.empty(pixels.shape, np.uint8)
        for t, z, y in itertools.product(*map(range, pixels.shape[:3:2]), range(0, pixels.shape[3], _BAND)):
            with np.errstate(invalid="ignore", over="ignore"):
                band = pixels[t, :, z, y : y + _BAND].astype(np.result_type(pixels, np.float32)) - low
                band *= 255 / (high - low or 1)
            shown[t, :, z, y : y + _BAND] = np.fmax(band, 0, out=band).clip(0, 255, out=band).round(out=band)
    shown = shown if image.valid is None else shown * image.valid[:, np.newaxis]
    return np.broadcast_to(shown, (len(shown), 3, *shown.shape[2:]))


def boundaries(labels: np.ndarray, width: int = 1) -> np.ndarray:
    """Where the label changes within a slice. Wider lines grow on alternate sides."""
    boundary = np.zeros(labels.shape, bool)
    np.not_equal(labels[..., :-1], labels[..., 1:], out=boundary[..., :-1])
    boundary[..., :-1, :] |= labels[..., :-1, :] != labels[..., 1:, :]
    for step in range(1, width):
        to, source = (slice(1, None), slice(-1))[:: 1 if step % 2 else -1]
        boundary[..., to] |= boundary[..., source]
        boundary[..., to, :] |= boundary[..., source, :]
    return boundary


def overlay(
    image: Image, labels: np.ndarray, limits: Range | None = None, side: int | None = None
) -> np.ndarray:
    """The image in colour with the boundaries of (T, 1, Z, Y, X) `labels` drawn on it.

    For a block of a larger image, give that image's `display_range` and its longest side.
    """
    # Lines must still show when a large image is fitted to a screen.
    width = min(round((side or max(labels.shape[-2:])) / _SIDE_PER_LINE_WIDTH), _WIDEST_LINE)
    line, shown = boundaries(labels[:, 0], width), for_display(image, limits)
    picture = np.empty((*line.shape, 3), np.uint8)  # as picture files hold it
    for channel, level in enumerate(np.array(BOUNDARY_COLOUR, np.uint8)):
        picture[..., channel] = shown[:, channel] + (level - shown[:, channel]) * line
    return np.moveaxis(picture, -1, 1)


def thumbnail(array: np.ndarray, side: int = 400) -> np.ndarray:
    """The middle slice of the first time point as (Y, X, C), no longer than `side`."""
    step = math.ceil(max(array.shape[-2:]) / side)
    return np.moveaxis(array[0, :, array.shape[2] // 2, ::step, ::step], 0, -1).copy()
