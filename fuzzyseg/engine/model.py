"""One fit, complete enough to label any image or block of the same kind, and its stored form."""

from __future__ import annotations

import functools
import json
import zlib
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from fuzzyseg.engine.color import features_to_colors
from fuzzyseg.engine.method import Method, Settings
from fuzzyseg.engine.scale import Scale
from fuzzyseg.engine.solvers.base import Fit
from fuzzyseg.errors import InputError
from fuzzyseg.methods.registry import find

FORMAT, VERSION = "fuzzyseg-model", 1


def _checksum(stored: dict[str, Any]) -> int:
    """Of the values and not their spelling, so that the file may be reformatted."""
    return zlib.crc32(json.dumps(json.loads(json.dumps(stored), parse_int=float), sort_keys=True).encode())


@dataclass(frozen=True, eq=False)
class Model:
    """Made by `fuzzyseg.fit` or `fuzzyseg.segment`. Label k means the same in every image that it labels."""

    method: str
    classes: int
    channels: int
    sample_type: str
    color_space: str
    flatten: bool
    settings: Settings
    scale: Scale
    fit: Fit

    @functools.cached_property
    def _colors(self) -> np.ndarray:
        return self.scale.to_own(features_to_colors(self.fit.centers, self.color_space, self.scale))

    @functools.cached_property
    def order(self) -> np.ndarray:
        """The fit's centres, darkest first."""
        return self._colors.mean(1).argsort(kind="stable")

    @property
    def order_with_empty(self) -> np.ndarray:
        """Classes that the image did not support come last, and repeat the brightest centre."""
        return np.pad(self.order, (0, self.classes - len(self.order)), "edge")

    @property
    def centers(self) -> np.ndarray:
        """(class,) for grey, else (class, channel), in the image's own units."""
        centers = self._colors[self.order_with_empty]
        return centers[:, 0] if centers.shape[1] == 1 else centers

    @property
    def chosen_method(self) -> Method:
        return find(self.method)

    @property
    def fits_field(self) -> bool:
        return self.settings.bias_field or self.chosen_method.fits_field

    @property
    def reach(self) -> int:
        return self.chosen_method.reach_with(self.settings)

    @property
    def halo(self) -> int:
        """How many pixels around a block its labels depend on."""
        return self.fit.statistics.get("halo", self.chosen_method.halo_with(self.settings))

    def to_json(self) -> str:
        stored = {"format": FORMAT, "version": VERSION, "centers": self.centers.tolist(), **asdict(self)}
        stored["fit"]["centers"] = self.fit.centers.tolist()
        return json.dumps(stored | {"checksum": _checksum(stored)}, indent=1, allow_nan=False) + "\n"

    @classmethod
    def from_json(cls, text: str | bytes) -> Model:
        try:
            stored = json.loads(text)
        except (ValueError, RecursionError):
            stored = None
        if not isinstance(stored, dict) or stored.get("format") != FORMAT:
            raise InputError("not a fuzzyseg model, or a truncated one: write one with --save-model")
        if stored.get("version") != VERSION:
            raise InputError(
                f"the model has version {stored.get('version')}, and this fuzzyseg reads {VERSION}: upgrade it"
            )
        if stored.pop("checksum", None) != _checksum(stored):
            raise InputError(
                "the model was edited or damaged: save it again, with --centers to choose its start"
            )
        scale, fit = stored["scale"], stored["fit"]
        return cls(
            stored["method"],
            stored["classes"],
            stored["channels"],
            stored["sample_type"],
            stored["color_space"],
            stored["flatten"],
            Settings(**stored["settings"]),
            Scale(**scale | {name: tuple(scale[name]) for name in ("nominal", "extremes")}),
            Fit(**fit | {"centers": np.array(fit["centers"], float)}),
        )
