"""Brings an image to the exposure of a model, where the images that it was fitted on called for that.

A model's `shared` holds its classes' "levels", darkest first, which of them is the "ground" (the commonest), and
what to "match": None, "ground", "levels" or, in a model of version 1, "gain".
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from fuzzyseg.engine.correction import Correction
from fuzzyseg.methods.adaptive import constants
from fuzzyseg.methods.adaptive.division import nearest

_GAIN_ROUNDS = 20


def exposure_of(own: dict[str, Any], model: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """The gain and the offset of each channel."""
    levels, wanted = np.array(own["levels"]), np.array(model["levels"])
    if model["match"] == "levels" and own["is_clear"] and len(levels) == len(wanted):
        here, there = levels - levels.mean(0), wanted - wanted.mean(0)
        gain = np.sqrt(np.square(there).sum() / np.square(here).sum())
        return np.full(levels.shape[1], gain), wanted.mean(0) - gain * levels.mean(0)
    ground, target = levels[own["ground"]], wanted[model["ground"]]
    # Dark objects absorb a share of the light that falls on them; bright ones add to the background.
    is_lit = model["ground"] > 0 and min(ground.min(), wanted.min() + 1e-9) > 0
    gains = target / ground if is_lit else np.ones_like(ground)
    return gains, target - gains * ground


def gain_of(values: np.ndarray, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The one factor, found from 1, that brings (sample, channel) values closest to their nearest levels."""
    gain = 1.0
    for _ in range(_GAIN_ROUNDS):
        wanted = levels[nearest(gain * values.T, levels)]
        products = (values * wanted).sum()
        gain = np.square(wanted).sum() / products if products > 0 else gain
    return np.full(values.shape[1], gain), np.zeros(values.shape[1])


def exposed(
    correction: Correction, model: dict[str, Any], gains: np.ndarray, offsets: np.ndarray, limits: Any
) -> Correction:
    """The correction, carried on to the model's exposure."""
    if np.allclose(gains, 1) and np.allclose(offsets, 0, atol=1e-6 * np.abs(model["levels"]).max()):
        return correction
    lattice = np.reshape([1, 0], (2, 1, 1, 1, 1)) if correction.lattice is None else correction.lattice
    lattice = lattice * gains[:, None, None, None]
    lattice[1] += (offsets + (gains - 1) * correction.pivots)[:, None, None, None]
    estimates = correction.estimates | {"exposure": {"gain": gains.tolist(), "offset": offsets.tolist()}}
    return replace(correction, lattice=lattice.astype(np.float32), limits=limits, estimates=estimates)


def pooled(images: list[dict[str, Any]]) -> tuple[dict[str, Any], list[tuple[np.ndarray, np.ndarray]]]:
    """What a model of all the images keeps, and their exposures if those are to be matched."""
    if not (examined := [image for image in images if image]):
        return {}, []
    most = max(len(image["levels"]) for image in examined)
    full = [image for image in examined if len(image["levels"]) == most]
    full = [image for image in full if image["is_clear"]] or full
    levels = np.array([image["levels"] for image in full])
    typical = np.median(levels, 0)
    model: dict[str, Any] = full[0] | {
        "levels": typical.tolist(),
        "ground": int(np.median([image["ground"] for image in full])),
    }
    aside, kept = ([value for image in examined for value in image[key]] for key in ("fills", "kept"))
    model["fills"] = sorted({value for value in aside if aside.count(value) > kept.count(value)})
    model["kept"] = sorted(set(kept) - set(model["fills"]))
    if most > 1 and full[0]["is_clear"]:
        gap = np.linalg.norm(np.diff(typical, axis=0), axis=1).min()
        if np.linalg.norm(levels - typical, axis=-1).max() > constants.EXPOSURE_SHIFT * gap:
            model["match"] = "levels"
    unchanged = np.ones(typical.shape[1]), np.zeros(typical.shape[1])
    return model, [exposure_of(image, model) if image else unchanged for image in images] if model[
        "match"
    ] else []
