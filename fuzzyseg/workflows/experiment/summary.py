"""The outcomes of an experiment as means and deviations, and whether the best is better than by chance."""

from __future__ import annotations

import math
import statistics
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fuzzyseg.noise import Noise
from fuzzyseg.workflows import records
from fuzzyseg.workflows.experiment.trials import Experiment, Outcomes, Variant
from fuzzyseg.workflows.records import Record

_ALWAYS_MEASURED = ("classes", "iterations", "seconds")


@dataclass(frozen=True)
class Cell:
    """One variant at one noise level."""

    variant: Variant
    noise: Noise
    runs: list[Record]
    """One for each input and repeat. Empty if any failed: a mean of the rest could not be compared."""

    def values(self, metric: str) -> list[float]:
        return [run.get(metric, math.nan) for run in self.runs]

    def mean(self, metric: str) -> float:
        return records.mean(self.values(metric))

    def deviation(self, metric: str) -> float | None:
        values = list(filter(math.isfinite, self.values(metric)))
        return statistics.stdev(values) if len(values) > 1 else None

    @property
    def converged(self) -> bool | None:
        return all(run["converged"] for run in self.runs) if self.runs else None

    @property
    def objectives(self) -> list[Sequence[float]]:
        frames = [frame for run in self.runs for frame in run.get("frames", [run])]
        return [frame["objective"] for frame in frames if frame.get("objective")]


Column = Sequence[Cell]
"""Every variant at one noise level. The cells' runs pair up: the nth of each saw the same image."""


def tabulate(experiment: Experiment, outcomes: Outcomes) -> list[Column]:
    def cell(variant: Variant, noise: Noise) -> Cell:
        runs = [outcome.results.get(variant.name, {}) for trial, outcome in outcomes if trial.noise == noise]
        return Cell(variant, noise, runs if all(runs) else [])

    return [[cell(variant, noise) for variant in experiment.variants] for noise in experiment.noises]


def measured(outcomes: Outcomes) -> list[str]:
    """The metrics that some run has."""
    keys = {key for _, outcome in outcomes for run in outcome.results.values() for key in run}
    return [key for key in records.METRICS if key in keys]


def best(column: Column, metric: str) -> Cell | None:
    """Of equals it is the first, which in a sweep is the smallest window. No number of classes is best."""
    defined = [cell for cell in column if records.is_defined(cell.mean(metric)) and metric != "classes"]
    choose = min if metric in records.LOWER_IS_BETTER else max
    return choose(defined, key=lambda cell: cell.mean(metric), default=None)


def p_of_lead(column: Column, metric: str) -> float | None:
    """The largest p of two-sided paired t-tests between the best and each rival; None if there is no test.

    The lead holds only if it holds over every rival, so the tests need no correction for their number.
    """
    from scipy.stats import ttest_rel

    leader = best(column, metric)
    rivals = [cell for cell in column if cell.runs and cell is not leader]
    if not (leader and rivals and len(leader.runs) > 1):
        return None
    own = leader.values(metric)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of differences with no spread
        chances = [
            1.0 if other == own else float(ttest_rel(own, other, nan_policy="omit").pvalue)
            for other in (cell.values(metric) for cell in rivals)
        ]
    return max(chances) if all(map(math.isfinite, chances)) else None


def cell_records(columns: Sequence[Column], metrics: Sequence[str], deciding: str) -> Iterator[Record]:
    keys = [*_ALWAYS_MEASURED, *metrics]
    for column in columns:
        leader = best(column, deciding)
        for cell in column:
            yield {
                **_describe(cell.variant, cell.noise, cell.runs),
                "runs": len(cell.runs),
                "converged": cell.converged,
                **{key: cell.mean(key) for key in keys},
                **{f"{key}_sd": cell.deviation(key) for key in keys},
                "best": cell is leader,
            }


def run_records(outcomes: Outcomes) -> Iterator[Record]:
    keys = ["converged", *_ALWAYS_MEASURED, *measured(outcomes)]
    for trial, outcome in outcomes:
        for variant in trial.experiment.variants:
            run = outcome.results.get(variant.name, {})
            yield {
                "input": trial.files.name,
                **_describe(variant, trial.noise, [run] if run else []),
                **{f"param_{name}": value for name, value in variant.options.settings().params.items()},
                "repeat": trial.repeat,
                "seed": trial.seed,
                **{key: run.get(key) for key in keys},
                "error": outcome.errors.get(variant.name),
            }


def _describe(variant: Variant, noise: Noise, runs: Sequence[Record]) -> Record:
    options, windows = variant.options, {run["window"] for run in runs}
    method = options.method
    return {
        "variant": variant.name,
        "method": method.name,
        "window": windows.pop() if len(windows) == 1 else options.window,
        "fuzziness": options.settings().fuzziness if method.takes_fuzziness else None,
        "params": dict(options.params or {}),
        "noise": str(noise),
        **noise.amounts,
    }
