"""`--require` gates: conditions on a result that set the exit code."""

from __future__ import annotations

import operator
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from fuzzyseg.cli import values
from fuzzyseg.cli.console import NOT_MET, Console
from fuzzyseg.errors import UsageError
from fuzzyseg.workflows import records

_COMPARISONS = {
    "<=": operator.le,
    ">=": operator.ge,
    "<": operator.lt,
    ">": operator.gt,
    "==": operator.eq,
    "=": operator.eq,
    "!=": operator.ne,
}
_FORM = re.compile(r"\s*(\w+)\s*([<>=!]=|[<>=])\s*(\S+)\s*")

#: Keys, with K for a label and C for a channel.
AMOUNT_KEYS = ("size_K", "fraction_K", "volume_K")
TRUTH_KEYS = (*records.AGREEMENT, "dice_K", "jaccard_K")


@dataclass(frozen=True)
class Requirement:
    key: str
    comparison: str
    bound: float

    @classmethod
    def parse(cls, text: str) -> Requirement:
        form = _FORM.fullmatch(text)
        if not form:
            raise ValueError("give a key, a comparison and a number, in quotes, such as 'fraction_1<=0.01'")
        key, comparison, number = form.groups()
        return cls(key, comparison, values.number({"true": "1", "false": "0"}.get(number, number)))

    def __str__(self) -> str:
        return f"{self.key}{self.comparison}{self.bound:.15g}"

    @property
    def family(self) -> str:
        """The key with K and C in place of its numbers."""
        return re.sub(r"_K_[1-9]\d*$", "_K_C", re.sub(r"_(0|[1-9]\d*)(?=_|$)", "_K", self.key, count=1))

    @property
    def label(self) -> int | None:
        return int(self.key.split("_")[1]) if "_K" in self.family else None

    def shortfall(self, record: records.Record) -> str | None:
        """Why the record fails this requirement, or None. An undefined value never passes."""
        value: Any = records.to_row(record).get(self.key)
        if value is None and self.family in AMOUNT_KEYS and record.get(self.family.replace("_K", "s")):
            value = 0  # the class does not occur in this image
        if not records.is_defined(value):
            return f"{self} is not met: {self.key} is undefined"
        if _COMPARISONS[self.comparison](value, self.bound):
            return None
        return f"{self} is not met: {self.key} is {value:.7g}"


def check_keys(
    requirements: Iterable[Requirement], needs: Mapping[str, Collection[str]], flags: Mapping[str, object]
) -> None:
    """Refuse a key that this run cannot give. `needs` lists the keys under the side input that they need."""
    for requirement in requirements:
        side = next((side for side, keys in needs.items() if requirement.family in keys), None)
        if side is None or requirement.key.endswith(("_K", "_C")):
            known = ", ".join(key for keys in needs.values() for key in keys)
            raise UsageError(
                f"--require: unknown key {requirement.key!r}; with a label for K, use one of {known}"
            )
        if side and not flags[side]:
            raise UsageError(f"--require: {requirement.key} needs --{side}")


def enforce(requirements: Iterable[Requirement], record: records.Record, console: Console) -> list[str]:
    """Report, and return, how the record falls short."""
    shortfalls = list(filter(None, (requirement.shortfall(record) for requirement in requirements)))
    for shortfall in shortfalls:
        console.error(f"{record['input']}: {shortfall}", NOT_MET)
    return shortfalls
