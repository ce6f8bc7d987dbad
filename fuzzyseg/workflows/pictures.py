"""Outputs that are drawn from a label map: binary masks, overlays and thumbnails."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from fuzzyseg.engine.model import Model
    from fuzzyseg.formats import Image

# Shows on black, white and grey alike.
_BOUNDARY_COLOUR = (255, 0, 96)
_SIDE_PER_LINE_WIDTH, _WIDEST_LINE = 700, 6
_STRETCH_SAMPLES = 1 << 18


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


def binary_label(model: Model, sizes: np.ndarray, choice: Choice, labels_are_fixed: bool) -> tuple[int, ...]:
    return chosen_labels(dict(enumerate(sizes[: len(model.order)], 1)), choice, labels_are_fixed)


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


def for_display(image: Image) -> np.ndarray:
    """(T, 3, Z, Y, X) uint8. Deeper samples are stretched, and bands that are not RGB are averaged."""
    pixels = image.pixels
    low, high = (0.0, 255.0) if pixels.dtype == np.uint8 else _stretch_limits(image)
    shown = np.empty((pixels.shape[0], 3, *pixels.shape[2:]), np.uint8)
    for t, z in np.ndindex(pixels.shape[0], pixels.shape[2]):
        with np.errstate(invalid="ignore", over="ignore"):
            plane = pixels[t, :, z].astype(np.float32)
            plane = plane if image.is_colour else plane.mean(axis=0)
            plane -= low
            plane *= 255 / (high - low or 1)
        shown[t, :, z] = np.nan_to_num(plane, copy=False).clip(0, 255, out=plane).round(out=plane)
    if image.valid is not None:
        shown *= image.valid[:, np.newaxis]
    return shown


def _stretch_limits(image: Image) -> tuple[float, float]:
    step = math.ceil(math.sqrt(image.pixels.size / _STRETCH_SAMPLES))
    samples = np.moveaxis(image.pixels[..., ::step, ::step], 1, 0)
    if image.valid is not None:
        samples = samples[:, image.valid[..., ::step, ::step]]
    if not samples.size:
        return 0.0, 1.0
    low, high = np.percentile(samples.astype(float), (0.1, 99.9)).tolist()
    return (low, high) if low < high else (float(samples.min()), float(samples.max()))


def overlay(image: Image, labels: np.ndarray) -> np.ndarray:
    """The image with the boundaries within each slice of (T, 1, Z, Y, X) `labels` drawn on it."""
    boundary = np.zeros(labels.shape, bool)
    boundary[..., :-1] = labels[..., :-1] != labels[..., 1:]
    boundary[..., :-1, :] |= labels[..., :-1, :] != labels[..., 1:, :]
    # Lines must still show when a large image is fitted to a screen. They grow on alternate sides.
    for step in range(1, min(round(max(labels.shape[-2:]) / _SIDE_PER_LINE_WIDTH), _WIDEST_LINE)):
        to, source = (slice(1, None), slice(-1))[:: 1 if step % 2 else -1]
        boundary[..., to] |= boundary[..., source]
        boundary[..., to, :] |= boundary[..., source, :]
    shown = for_display(image)
    np.copyto(shown, np.array(_BOUNDARY_COLOUR, np.uint8).reshape(3, 1, 1, 1), where=boundary)
    return shown


def thumbnail(array: np.ndarray, side: int = 400) -> np.ndarray:
    """The middle slice of the first time point as (Y, X, C), no longer than `side`."""
    step = math.ceil(max(array.shape[-2:]) / side)
    return np.moveaxis(array[0, :, array.shape[2] // 2, ::step, ::step], 0, -1).copy()
