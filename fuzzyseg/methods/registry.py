"""Every method by name: the built-in families first, then those that other packages plug in.

A family's module lists its own in METHODS. Nothing is imported until the search for a name reaches it.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from importlib import import_module
from typing import NamedTuple

from fuzzyseg.engine.method import Method, Parameter
from fuzzyseg.errors import UsageError

DEFAULT_METHOD = "adaptive"
ENTRY_POINT_GROUP = "fuzzyseg.methods"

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
_UNLISTED = ("taught",)  # found by name, but never run among the others: it needs scribbles


class PlugIns(NamedTuple):
    methods: dict[str, Method]
    faults: dict[str, str]
    """Why an entry point is left out, by its name."""


def built_in(families: Sequence[str] = _FAMILIES) -> Iterator[Method]:
    for family in families:
        yield from import_module(f"fuzzyseg.methods.{family}").METHODS


@functools.cache
def plug_ins() -> PlugIns:
    from importlib.metadata import entry_points

    found, taken = PlugIns({}, {}), {method.name for method in built_in()} | {*_UNLISTED}
    for point in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda point: (point.name, point.value)):
        try:
            method = _checked(point.load())
            if method.name in taken or method.name in found.methods:
                raise ValueError(f"the name {method.name} is taken")
            found.methods[method.name] = method
        except (Exception, SystemExit) as error:
            found.faults[point.name] = (
                f"the plug-in {point.name} ({point.value}) is left out: {type(error).__name__}: {error}"
            )
    return found


def _checked(method: object) -> Method:
    """Catches the slips that would otherwise break the listing of every method."""
    if not isinstance(method, Method):
        raise TypeError(f"it is a {type(method).__name__}, not a fuzzyseg.Method")
    if not all(isinstance(text, str) for text in (method.name, method.summary, method.use, method.citation)):
        raise TypeError("its name, summary, use and citation must be text")
    if method.name in ("", "all") or "," in method.name:
        raise ValueError(f"a list of methods could not hold the name {method.name!r}")
    if not (
        isinstance(method.parameters, Sequence) and all(isinstance(p, Parameter) for p in method.parameters)
    ):
        raise TypeError("its parameters must be a tuple of fuzzyseg.Parameter")
    return method


def _each_method() -> Iterator[Method]:
    yield from built_in()
    yield from plug_ins().methods.values()


class _Registry(Mapping[str, Method]):
    def __getitem__(self, name: str) -> Method:
        for method in built_in([name]) if name in _UNLISTED else _each_method():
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

        if fault := plug_ins().faults.get(name):
            raise UsageError(fault) from None
        likely = "".join(
            f" (did you mean {match}?)" for match in get_close_matches(str(name).lower(), METHODS, 1)
        )
        raise UsageError(f"unknown method {name!r}{likely}; `fuzzyseg methods` lists them") from None
