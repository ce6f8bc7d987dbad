"""A model as users hold it, and its stored form."""

from __future__ import annotations

import copyreg
import json
import zlib
from collections.abc import Collection, Iterator
from dataclasses import asdict, fields
from typing import Any

import numpy as np

from fuzzyseg.engine.method import Method
from fuzzyseg.engine.model import FittedModel
from fuzzyseg.engine.scale import Scale
from fuzzyseg.engine.settings import Settings
from fuzzyseg.engine.solvers.base import Fit
from fuzzyseg.errors import InputError, UsageError
from fuzzyseg.methods.adaptive.migration import from_version_1
from fuzzyseg.methods.registry import METHODS, find

FORMAT, VERSION = "fuzzyseg-model", 2
_INTEGERS_OF_VERSION_1 = (
    "classes",
    "channels",
    "window",
    "max_iter",
    "iterations",
    "radius",
    "halo",
    "sweeps",
)


class Model(FittedModel):
    """Made by `fuzzyseg.fit` or `fuzzyseg.segment`. Label k means the same in every image that it labels."""

    def __repr__(self) -> str:
        return f"Model(method={self.method.name!r}, centers={self.centers.tolist()})"

    @classmethod
    def of(cls, fitted: FittedModel) -> Model:
        return cls(**{field.name: getattr(fitted, field.name) for field in fields(fitted)})

    def to_json(self) -> str:
        stored = {"format": FORMAT, "version": VERSION, "centers": self.centers.tolist()}
        stored |= {
            field.name: getattr(self, field.name) for field in fields(self) if field.name != "correction"
        }
        stored |= {"method": self.method.name, "settings": asdict(self.settings), "scale": asdict(self.scale)}
        stored["fit"] = asdict(self.fit) | {"centers": self.fit.centers.tolist()}
        stored["integers"] = sorted(set(_names_of_integers(stored)))
        return json.dumps(stored | {"checksum": _checksum(stored)}, indent=1, allow_nan=False) + "\n"

    @classmethod
    def from_json(cls, text: str | bytes, method: Method | None = None) -> Model:
        """`method` is the object that the model was fitted with, if that is not an installed one."""
        stored = _parsed(text)
        if stored["version"] == 1:
            stored = from_version_1(stored)
        if method and method.name != stored["method"]:
            raise UsageError(f"the model's method is {stored['method']}, not {method.name}")
        scale, fit = stored["scale"], stored["fit"]
        parts: dict[str, Any] = {
            "method": method or find(stored["method"]),
            "settings": Settings(**stored["settings"]),
            "scale": Scale(**scale | {name: tuple(scale[name]) for name in ("nominal", "extremes")}),
            "fit": Fit(**fit | {"centers": np.array(fit["centers"], float)}),
        }
        return cls(
            **{field.name: stored[field.name] for field in fields(cls) if field.name in stored} | parts
        )


def _parsed(text: str | bytes) -> dict[str, Any]:
    try:
        stored = json.loads(text, parse_int=float)
    except (ValueError, RecursionError):
        stored = None
    if not isinstance(stored, dict) or stored.get("format") != FORMAT:
        raise InputError("not a fuzzyseg model, or a truncated one: save it again")
    if (version := _with_integers(stored.get("version"), [""])) not in range(1, VERSION + 1):
        raise InputError(
            f"the model has version {version!r}, and this fuzzyseg reads up to {VERSION}: upgrade it"
        )
    if stored.pop("checksum", None) != _checksum(stored):
        raise InputError("the model was edited or damaged: save it again, with `centers` to choose its start")
    return _with_integers(stored, stored.get("integers", _INTEGERS_OF_VERSION_1))


def _checksum(stored: dict[str, Any]) -> int:
    """Of the values and not their spelling, so that the file may be reformatted."""
    return zlib.crc32(json.dumps(json.loads(json.dumps(stored), parse_int=float), sort_keys=True).encode())


def _names_of_integers(value: Any, name: str = "") -> Iterator[str]:
    """JSON has one kind of number, and other programs respell 4 as 4.0 or the reverse. So the file lists these."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _names_of_integers(item, key)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _names_of_integers(item, name)
    elif type(value) is int:
        yield str(name)


def _with_integers(value: Any, names: Collection[str], name: str = "") -> Any:
    if isinstance(value, dict):
        return {key: _with_integers(item, names, key) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_integers(item, names, name) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() and name in names else value


def _pickled(method: Method) -> Any:
    """An installed method travels to another process by its name."""
    return (find, (method.name,)) if METHODS.get(method.name) is method else method.__reduce_ex__(2)


copyreg.pickle(Method, _pickled)
