"""Finds what may be no part of the picture: frames, data bars, padding and stuck lines."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fuzzyseg.methods.adaptive import constants
from fuzzyseg.methods.adaptive.corrections.overview import Overview
from fuzzyseg.methods.adaptive.picture import grown
from fuzzyseg.methods.adaptive.probe import median_of

_THINNEST_MARGIN = 2  # cells; a thinner one would take too much of the picture with it


class Fill(NamedTuple):
    brightness: float
    cells: np.ndarray
    """Those that it reaches into."""
    is_artificial: bool
    """Whether it is free of noise and made of lines from edge to edge, as a frame or a stuck column is."""
    covered: np.ndarray | bool = False
    """The cells that go with it whatever their values, such as the lettering in a data bar."""


def find_fill(overview: Overview) -> Fill | None:
    margins = _margins(overview)
    return margins if margins and margins.is_artificial else _exact_fill(overview) or margins


def zone_of(fills: list[Fill]) -> np.ndarray | None:
    """As `Correction.zone`."""
    return np.max([fill.cells * np.uint8(1) + fill.covered for fill in fills], 0) if fills else None


def _roughness(overview: Overview, cells: np.ndarray) -> float:
    """The share of them that differ from the next."""
    is_rough = cells[..., 1:] & (overview.lowest[..., 1:] != overview.highest[..., :-1])
    return np.count_nonzero(is_rough) / (np.count_nonzero(cells) or 1)


def _margins(overview: Overview) -> Fill | None:
    """Strips along the image's edges that end in a straight step, whatever they hold."""
    valid, brightness = overview.frame.valid, overview.frame.pixels.sum(0)
    cells, covered, is_artificial = np.zeros_like(valid), np.zeros_like(valid), True
    for axis in (1, 2):
        lines, is_valid = brightness.swapaxes(axis, 0), valid.swapaxes(axis, 0)
        steps = abs(lines[1:] - lines[:-1]) * (is_valid[1:] & is_valid[:-1])
        is_step = (steps > 2 * median_of(steps[::3][steps[::3] > 0])).mean((1, 2)) > constants.STRAIGHT
        for way in (1, -1):
            ends = np.flatnonzero(is_step[::way][: int(constants.SURROUND * len(lines))])
            if not len(ends := ends[ends >= _THINNEST_MARGIN]):
                continue
            before = lines[::way][ends - 1].reshape(len(ends), -1)
            is_exact = (before == before[:, before.shape[1] // 2, None]).mean(1) > constants.STRAIGHT
            end = ends[is_exact][-1] if is_exact.any() else ends[-1]
            # The step lies within a cell, where an exact value tells the pixels apart.
            covered.swapaxes(axis, 0)[::way][: end + 1 - is_exact.any()] = True
            cells.swapaxes(axis, 0)[::way][: end + 2] = True
            is_artificial &= bool(is_exact.any())
    strips, rest = valid & covered, valid & ~cells
    if not (strips.any() and rest.any()) or covered.mean() > constants.SURROUND:
        return None
    value = median_of(overview.lowest[strips] + overview.highest[strips]) / 2  # a mean could be rounded
    if median_of(abs(brightness[strips] - value)) > brightness[rest].std() / 4:
        return None  # they hold a part of the picture, beyond a scan line
    return Fill(value, cells, is_artificial and _roughness(overview, rest) > constants.STRAIGHT, covered)


def _exact_fill(overview: Overview) -> Fill | None:
    """One exact value with a simple outline, which comes in from the image's edge."""
    valid, lowest, highest = overview.frame.valid, overview.lowest, overview.highest
    rim = np.ones(valid.shape, bool)
    rim[tuple(slice(size > 1, size - (size > 1)) for size in valid.shape)] = False
    if not (rim := rim & valid).any():
        return None
    ends = np.sort(np.concatenate([lowest[rim], highest[rim]]))
    for value in dict.fromkeys(ends[[0, -1, len(ends) // 2]].tolist()):
        touched = ((lowest == value) | (highest == value)) & valid
        lines = np.zeros_like(touched)
        for axis in np.flatnonzero(np.array(valid.shape) > 8):
            is_long = np.count_nonzero(touched, axis, keepdims=True) > 8  # not the tip of a mask
            lines |= (touched | ~valid).all(axis, keepdims=True) & rim.any(axis, keepdims=True) & is_long
        if not (lines := lines & touched).any() and np.count_nonzero(touched & rim) < rim.sum() / 8:
            continue
        free = valid & ~touched
        inner = overview.inside(value)
        cells = touched & grown(grown(inner) | lines)
        is_straight = np.count_nonzero(cells & ~grown(lines)) <= cells.sum() / 8
        solid = np.count_nonzero(inner | lines)
        is_simple = np.count_nonzero(touched) - solid < min(solid, constants.FILL_OUTLINE * free.sum())
        if is_simple and _roughness(overview, free) > 0.25:
            # A clipped background fades into its limit, while a fill ends in a step.
            brightness = overview.frame.pixels.sum(0)
            step = median_of(abs(brightness[free & grown(cells)] - value))
            if is_straight or step > brightness[free].std() / 2:
                while not is_straight and (further := touched & grown(cells)).sum() > cells.sum():
                    cells = further  # into the wedges where it narrows
                return Fill(value, cells, bool(is_straight))
    return None
