"""Segment noisy images by fuzzy c-means."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fuzzyseg import metrics
    from fuzzyseg.api import fit, segment
    from fuzzyseg.engine.model import Model
    from fuzzyseg.engine.segmentation import Segmentation
    from fuzzyseg.errors import DeviceError, FuzzysegError, InputError, UsageError
    from fuzzyseg.noise import add_noise

__version__ = "0.1.0"
__all__ = [
    "DeviceError",
    "FuzzysegError",
    "InputError",
    "Model",
    "Segmentation",
    "UsageError",
    "add_noise",
    "fit",
    "metrics",
    "segment",
]

# Names load on first use, so that `fuzzyseg --help` imports no numpy.
_HOMES = {
    "DeviceError": "errors",
    "FuzzysegError": "errors",
    "InputError": "errors",
    "Model": "engine.model",
    "Segmentation": "engine.segmentation",
    "UsageError": "errors",
    "add_noise": "noise",
    "fit": "api",
    "segment": "api",
}


def __getattr__(name: str) -> Any:
    if name == "metrics":
        return import_module("fuzzyseg.metrics")
    if name in _HOMES:
        return getattr(import_module(f"fuzzyseg.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'fuzzyseg' has no attribute {name!r}")
