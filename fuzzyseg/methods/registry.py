"""Every method by name. A family's module lists its own in METHODS, and is imported when first needed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from importlib import import_module

from fuzzyseg.engine.method import Method
from fuzzyseg.errors import UsageError

DEFAULT_METHOD = "adaptive"

_FAMILIES = (
    "adaptive",
    "grey_weighting",
    "classical",
    "kernel_distance",
    "local_information",
    "smoothed_memberships",
    "guided",
    "patches",
    "class_sizes",
    "regions",
    "bias_field",
)


def _each_method() -> Iterator[Method]:
    for family in _FAMILIES:
        yield from import_module(f"fuzzyseg.methods.{family}").METHODS


class _Registry(Mapping[str, Method]):
    def __getitem__(self, name: str) -> Method:
        for method in _each_method():
            if method.name == name:
                return method
        raise KeyError(name)

    def __iter__(self) -> Iterator[str]:
        return (method.name for method in _each_method())

    def __len__(self) -> int:
        return sum(1 for _ in self)


METHODS: Mapping[str, Method] = _Registry()


def find(name: str) -> Method:
    try:
        return METHODS[name]
    except KeyError:
        from difflib import get_close_matches

        likely = "".join(
            f" (did you mean {match}?)" for match in get_close_matches(str(name).lower(), METHODS, 1)
        )
        raise UsageError(f"unknown method {name!r}{likely}; `fuzzyseg methods` lists them") from None
