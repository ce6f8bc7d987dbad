"""What the engine is told about a method."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fuzzyseg.engine.frame import Source
from fuzzyseg.engine.scale import Scale
from fuzzyseg.engine.scene import Scene
from fuzzyseg.engine.settings import Settings
from fuzzyseg.engine.solvers.base import Fit, Solver
from fuzzyseg.errors import UsageError


@dataclass(frozen=True)
class Parameter:
    name: str
    default: float | str | None
    """None is worked out from the image."""
    meaning: str
    lowest: float = 0.0
    highest: float = 1e6
    choices: tuple[str, ...] = ()

    @property
    def is_whole(self) -> bool:
        return isinstance(self.default, int)

    @property
    def allowed(self) -> str:
        kind = "a whole number" if self.is_whole else "a number"
        return " or ".join(self.choices) or f"{kind} from {self.lowest:g} to {self.highest:g}"

    def parse(self, given: str | float) -> float | str:
        if given in self.choices:
            return given
        try:
            number = math.nan if self.choices else float(given)
        except (TypeError, ValueError):
            number = math.nan
        if not self.lowest <= number <= self.highest or (self.is_whole and number % 1):
            raise UsageError(f"parameter {self.name} must be {self.allowed}, not {given!r}")
        return number


class PlaneCount(NamedTuple):
    """The float32 planes that a solver holds."""

    per_channel: int
    per_class: int
    per_window_member: int = 0
    of_one_slice: int = 0


@dataclass(frozen=True, kw_only=True)
class Demands:
    """What it takes to run a method in blocks, within a memory limit and on a GPU."""

    reach: int = 0
    """How far its kernels look, where that is further than the window's radius."""
    halo: int | None = 1
    """How many times that far a label depends on the image; None if on all of it."""
    plane_count: tuple[int, ...] = (3, 0)
    """The first fields of a `PlaneCount`."""
    fits_on_sample: bool = False
    """A sample or a histogram is enough for its fit, with no correcting pass over a large image."""
    gpu: bool = False

    @property
    def chunkable(self) -> bool:
        return self.halo is not None

    def reach_with(self, settings: Settings) -> int:
        return max(self.reach, settings.radius)

    def halo_with(self, settings: Settings) -> int:
        """In pixels."""
        return (self.halo or 0) * self.reach_with(settings)


@dataclass(frozen=True)
class Method(Demands):
    name: str
    solver: Callable[[Scene, Settings], Solver]
    summary: str = ""
    use: str = ""
    citation: str = ""
    reading: str | None = None
    """Where the source is unavailable or silent, and what was assumed."""
    parameters: tuple[Parameter, ...] = ()
    window: int | None = 3
    """The default; None for a method that has no window."""
    color_space: str | None = None
    """The space that it is defined in, for a colour image."""
    takes_fuzziness: bool = True
    handles_outliers: bool = False
    """It weighs pixels and channels by their noise. If not, hot pixels are clipped before it sees them."""
    fits_field: bool = False
    """It fits a bias field of its own. Other methods get one from the image's correction, when asked."""
    count_classes: Callable[[Scene, Settings], int] | None = None
    """Its own answer to `classes="auto"`."""
    learn: Callable[[Sequence[Source], Scale, Settings], Fit] | None = None
    """Fits to the images that have scribbles, in place of its solver."""
    adapt: Callable[[Fit, Source | None, Scale], Fit] | None = None
    """Suits a fit to the exposure of one image, whatever its range; given None, to no image."""
