"""Turning the text of an option into its value. A parser raises ValueError with the remedy."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import Any

import click
from click.shell_completion import CompletionItem

from fuzzyseg.errors import UsageError

_EXTREMES = ("brightest", "darkest")


class Parsed(click.ParamType):
    def __init__(
        self, name: str, parse: Callable[[str], Any], choices: Callable[[], list[str]] = lambda: []
    ) -> None:
        self.name, self.parse, self.choices = name, parse, choices

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str:
        return self.name

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self.parse(value) if isinstance(value, str) else value
        except UsageError as error:
            self.fail(str(error), param, ctx)
        except ValueError as error:
            self.fail(f"{value!r}: {error}", param, ctx)

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        done, comma, last = incomplete.rpartition(",")
        return [CompletionItem(done + comma + word) for word in self.choices() if word.startswith(last)]


def number(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError(f"{text!r} is not a finite number")
    return value


def integer_or(*words: str) -> Parsed:
    def parse(text: str) -> int | str:
        if text in words:
            return text
        if not re.fullmatch(r"\s*-?[0-9]+\s*", text):
            raise ValueError("give " + " or ".join(["a whole number", *words]))
        return int(text)

    return Parsed("|".join(["N", *words]), parse, lambda: list(words))


def binary(text: str) -> tuple[int, ...] | str:
    if text in _EXTREMES:
        return text
    if not re.fullmatch(r"\s*[0-9]+\s*(,\s*[0-9]+\s*)*", text):
        raise ValueError("give labels, such as 2 or 2,3, or else brightest or darkest")
    return tuple(sorted(set(map(int, text.split(",")))))


def list_of(item: Parsed) -> Parsed:
    def parse(text: str) -> tuple[Any, ...]:
        return tuple(dict.fromkeys(item.parse(part.strip()) for part in text.split(",")))

    return Parsed(f"{item.name},...", parse, item.choices)


def value_range(text: str) -> tuple[float, float]:
    limits = [number(part) for part in text.split(",")]
    if len(limits) != 2 or limits[0] >= limits[1]:
        raise ValueError("give the lower limit and then the upper, such as 0,4095")
    return limits[0], limits[1]


def centers(text: str) -> tuple[float | tuple[float, ...], ...]:
    return tuple(
        tuple(map(number, part.split(":"))) if ":" in part else number(part) for part in text.split(",")
    )


def axes(text: str) -> str:
    letters = text.upper()
    if not set("YX") <= set(letters) <= set("TCZYX") or len(set(letters)) < len(letters):
        raise ValueError("name Y and X, and perhaps T, C and Z, each once")
    return letters


def spacing(text: str) -> Any:
    from fuzzyseg import formats

    return formats.parse_spacing(text)


def size(text: str) -> int:
    form = re.fullmatch(r"([0-9]+\.?[0-9]*) ?(?:([KMGT])I?)?B?", text.strip().upper())
    if not form or not float(form[1]):
        raise ValueError("give a size such as 512M or 8G")
    return int(float(form[1]) * 1024 ** " KMGT".index(form[2] or " "))


def address(text: str) -> str:
    if text != "local" and not re.fullmatch(r"\S+:[0-9]{1,5}/?", text):
        raise ValueError("give a Dask scheduler's address, such as tcp://HOST:8786, or local")
    return text.rstrip("/")


def parameter(text: str) -> tuple[str, str]:
    name, _, value = map(str.strip, text.partition("="))
    if not (name and value):
        raise ValueError("give NAME=VALUE; 'fuzzyseg methods NAME' lists a method's parameters")
    return name, value


def unique(parameters: tuple[tuple[str, str], ...]) -> dict[str, str]:
    names = [name for name, _ in parameters]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise UsageError(f"--param {repeated[0]} is given twice; give it once")
    return dict(parameters)


def method_names() -> list[str]:
    from fuzzyseg.methods.registry import METHODS

    return list(METHODS)


BINARY = Parsed("K,...|brightest|darkest", binary, lambda: list(_EXTREMES))
NUMBER = Parsed("X", number)
METHOD = Parsed("NAME", str, method_names)
#: Checked by the planner, which knows about folders, globs and templates. The type gives shell completion.
PATH = click.Path(readable=False, allow_dash=True)
