"""The tone curve under which a picture is about as rough where it is dark as where it is bright."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from fuzzyseg.engine.scale import SPREAD
from fuzzyseg.engine.scene import Scene
from fuzzyseg.methods.adaptive import constants
from fuzzyseg.methods.adaptive.picture import Picture
from fuzzyseg.runtime.compiler import kernel
from fuzzyseg.runtime.lanes import At, Planes, Slots, log, maximum


def toned(values: np.ndarray, offset: float | None) -> np.ndarray:
    """ln(x + offset), scaled so that 0 and SPREAD stay where they are. None is no curve."""
    if offset is None:
        return values
    return np.log(np.maximum(values / np.float32(offset) + 1, 0.5)) * np.float32(_unit(offset))


@kernel
def _tone(at: At, work: Slots, sums: Slots, image: Planes, curve: tuple, valid: Planes, out: Planes) -> None:
    offset, unit = curve
    for channel in range(image.shape[0]):
        out[channel, at] = log(maximum(image[channel, at] / offset + 1.0, 0.5)) * unit * valid[at]


def toned_scene(scene: Scene, offset: float | None) -> Scene:
    """As `toned`, on any device."""
    if offset is None:
        return scene
    grid, scale, image = scene.grid, scene.scale, scene.grid.planes(scene.channels)
    grid.run(_tone, scene.image, (offset, _unit(offset)), grid.valid, image)
    low, high = (toned(np.array([scale.lowest, scale.highest]), offset) / scale.gain + scale.offset).tolist()
    return replace(scene, image=grid.mirror(image), scale=replace(scale, extremes=(low, high)))


def untoned(values: np.ndarray, offset: float | None) -> np.ndarray:
    return values if offset is None else offset * np.expm1(values / _unit(offset))


def _unit(offset: float) -> float:
    return SPREAD / math.log1p(SPREAD / offset)


def _grey(values: np.ndarray) -> np.ndarray:
    return values.sum(0, keepdims=True) / len(values)


def tone_offset(picture: Picture) -> float | None:
    """The curve that makes the local deviations likeliest, if they all come from one exponential law."""
    grey, width = _grey(picture.values), constants.BLURS[1]
    means = _grey(picture.smoothed(width))
    is_floor = grey <= grey.min(where=picture.valid, initial=np.inf)
    around = picture.blurred(width, np.concatenate([(grey - means) ** 2, is_floor], dtype=np.float32))
    (levels,), (variances, floor) = picture.sampled(means).clip(0), picture.sampled(around)
    weights = picture.weights * (floor < 1e-4)  # a cut-out ground has no roughness to compare
    if not weights.any():
        return None
    offsets = [None, *(SPREAD * share for share in constants.TONES)]
    widths = levels + np.array([offset or 1e3 * SPREAD for offset in offsets])[:, None]
    # The edges of one bright speck are not roughness.
    variances = variances.clip(0, np.sort(variances)[len(variances) * 9 // 10])
    weights /= weights.sum()
    costs = np.log((np.sqrt(variances) + 1e-3) / widths @ weights) + np.log(widths) @ weights
    return offsets[(costs + constants.TONE_PRICE * np.arange(len(offsets))).argmin()]
