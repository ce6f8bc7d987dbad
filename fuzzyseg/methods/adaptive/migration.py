"""Brings a stored model of version 1 to version 2, so that today's labelling gives its old labels."""

from __future__ import annotations

from typing import Any

import numpy as np


def from_version_1(stored: dict[str, Any]) -> dict[str, Any]:
    """The numbers here are those that version 1 kept in its code. They must not follow today's constants."""
    fit = stored["fit"]
    statistics = dict(fit["statistics"])
    if stored["method"] == "adaptive" and "start" in statistics:
        noise, start, prior = (dict(statistics[part]) for part in ("noise", "start", "prior"))
        del start["cost"]
        gentle = 0.7 / (1 - start["correlation"])
        strength = np.sum(prior["weights"]) / max(len(prior["weights"]), 1)
        first = max(gentle / max(strength, gentle), 0.32)
        shares = np.interp(np.linspace(0, 1, statistics.pop("sweeps")), [0.5, 0.9], [first, 1])
        statistics |= {
            "noise": noise | {"far": 3 * noise["sigma"] + 25.5},
            "start": start,
            "prior": prior | {"most": 1e30},
            "edges": {
                "temperature": 1.0,
                "pure": fit["centers"],
                "deviation": noise["sigma"] / 2 + 1,
                "rims": [],
            },
            "tone": None,
            "schedule": shares.tolist(),
            "priors": False,
            "halo": statistics["halo"] + 2,
        }
    return stored | {"fit": fit | {"statistics": statistics}, "shared": _exposure(stored)}


def _exposure(stored: dict[str, Any]) -> dict[str, Any]:
    """Flattening brought the ground to the median, and a bias field scaled the image to the start's seeds."""
    scale, start = stored["scale"], stored["fit"]["statistics"].get("start")
    if stored["flatten"]:
        centers = np.array(stored["centers"]).reshape(stored["classes"], -1)[: len(stored["fit"]["centers"])]
        levels = np.broadcast_to(centers, (len(centers), stored["channels"])).copy()
        ground = int(abs(levels.mean(1) - scale["median"]).argmin())
        levels[ground] = scale["median"]
        return {"levels": levels.tolist(), "ground": ground, "match": "ground"}
    if stored["settings"]["bias_field"] and start:
        seeds = np.array(start["seeds"]) / scale["gain"] + scale["offset"]
        return {"levels": np.broadcast_to(seeds, (len(seeds), stored["channels"])).tolist(), "match": "gain"}
    return {}
