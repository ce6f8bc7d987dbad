"""What a solver is told: a method's options, with the defaults filled in."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

INITS = ("optimal", "random", "random-memberships")
STOPS = ("centers", "objective", "memberships")


@dataclass(frozen=True)
class Settings:
    window: int
    """1 for a method that has none."""
    fuzziness: float
    tol: float
    max_iter: int
    params: Mapping[str, Any]
    bias_field: bool = False
    as_is: bool = False
    init: str = INITS[0]
    seed: int = 0
    stop: str = STOPS[0]
    """Whose change `tol` limits."""

    @property
    def radius(self) -> int:
        return self.window // 2
