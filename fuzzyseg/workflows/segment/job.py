"""What `fuzzyseg segment` asks of one input."""

from __future__ import annotations

from dataclasses import dataclass

from fuzzyseg.engine.options import Options
from fuzzyseg.workflows.batch import Divisible
from fuzzyseg.workflows.files import DISCARD, Files, Reading
from fuzzyseg.workflows.pictures import Choice


@dataclass(frozen=True)
class SegmentJob(Divisible):
    """`metrics` are the costlier ones to compute, as in `segment_loaded`.

    To keep existing outputs, `writes` is false.
    """

    files: Files
    reading: Reading
    options: Options
    per_slice: bool
    binary: Choice | None
    metrics: frozenset[str]
    log_base: str
    max_memory: int
    writes: bool = True
    pens: frozenset[int] = frozenset()
    """The colours of all the run's scribbles, until there is a model to hold them."""

    @property
    def known_pens(self) -> frozenset[int]:
        model = self.options.model
        return frozenset(model.fit.statistics.get("pens", ())) if model else self.pens

    @property
    def main_output(self) -> str:
        return "labels" if self.binary is None else "binary"

    @property
    def roles(self) -> list[str]:
        """What to write. The main output goes last: to make, its presence means that the job is done."""
        roles = [role for role, path in self.files.outputs.items() if self.writes and path != DISCARD]
        return sorted(roles, key=lambda role: role == self.main_output)

    @property
    def wanted(self) -> frozenset[str]:
        return self.metrics.union(self.roles)
