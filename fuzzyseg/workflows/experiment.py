"""Methods by parameters by noise levels by repeats: the trials behind `sweep-window` and `compare`."""

from __future__ import annotations

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from fuzzyseg.engine.options import Options
from fuzzyseg.errors import InputError
from fuzzyseg.noise import Noise
from fuzzyseg.workflows import memory, pictures, records
from fuzzyseg.workflows.add_noise import noisy_pixels
from fuzzyseg.workflows.files import Files, Reading
from fuzzyseg.workflows.records import Record
from fuzzyseg.workflows.scene import Scene, segment_scene


@dataclass(frozen=True)
class Variant:
    """One way to segment: a row of the table."""

    name: str
    options: Options


@dataclass(frozen=True)
class Experiment:
    """`wanted` is as in `segment_scene`. Repeat r has the noise that `add-noise` gives with seed + r."""

    variants: tuple[Variant, ...]
    noises: tuple[Noise, ...]
    repeats: int
    seed: int
    reading: Reading
    per_slice: bool
    wanted: frozenset[str]
    log_base: str
    keeps_thumbnails: bool

    def trials(self, inputs: Iterable[Files], max_memory: int) -> list[Trial]:
        return [
            Trial(self, files, noise, repeat, max_memory)
            for files in inputs
            for noise in self.noises
            for repeat in range(self.repeats)
        ]


@dataclass(frozen=True)
class Trial:
    """One noisy copy of one input, on which every variant is run."""

    experiment: Experiment
    files: Files
    noise: Noise
    repeat: int
    max_memory: int


@dataclass
class Outcome:
    """Everything by variant name, except that `thumbnails` also has "input" and perhaps "truth"."""

    results: dict[str, Record] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)
    thumbnails: dict[str, np.ndarray] = field(default_factory=dict)


def run_trial(trial: Trial) -> Outcome:
    experiment, outcome = trial.experiment, Outcome()
    options = [variant.options for variant in experiment.variants]
    keeps_thumbnails = experiment.keeps_thumbnails and not trial.repeat
    with memory.reservation(trial.max_memory) as claim:
        wanted = experiment.wanted | {"reference"}
        scene = Scene.read(trial.files, experiment.reading, experiment.per_slice, options, wanted, claim)
        if trial.noise.amounts:
            seed = experiment.seed + trial.repeat
            noisy = noisy_pixels(scene.image, trial.files, trial.noise, options[0].value_range, seed)
            scene = replace(
                scene, image=replace(scene.image, pixels=noisy), reference=scene.reference or scene.image
            )
        if keeps_thumbnails:
            outcome.thumbnails["input"] = pictures.thumbnail(pictures.for_display(scene.image))
            if scene.truth is not None:
                outcome.thumbnails["truth"] = pictures.thumbnail(scene.truth[:, np.newaxis])
        for variant in experiment.variants:
            try:
                record, arrays = segment_scene(
                    scene, variant.options, experiment.wanted, log_base=experiment.log_base
                )
            except InputError as error:
                outcome.errors[variant.name] = str(error)
                continue
            outcome.results[variant.name] = record
            if keeps_thumbnails:
                outcome.thumbnails[variant.name] = pictures.thumbnail(arrays["labels"])
    return outcome


def tabulate(experiment: Experiment, outcomes: Sequence[tuple[Trial, Outcome]], metric: str) -> list[Record]:
    """A record of means over inputs and repeats for each variant and noise level, and the best by `metric`.

    A variant that failed on some input has undefined means, which could not be compared with the others'.
    """
    ran = [result for _, outcome in outcomes for result in outcome.results.values()]
    keys = [
        "classes",
        "iterations",
        "seconds",
        *(key for key in records.METRICS if any(key in run for run in ran)),
    ]
    cells = []
    for noise in experiment.noises:
        trials = [outcome.results for trial, outcome in outcomes if trial.noise == noise]
        column = []
        for variant in experiment.variants:
            runs = [results[variant.name] for results in trials if variant.name in results]
            runs = runs if len(runs) == len(trials) else []
            cell = _describe(variant, noise, runs) | {
                key: records.mean(run.get(key) for run in runs) for key in keys
            }
            column.append(cell | {f"{metric}_sd": _deviation(runs, metric), "log_base": experiment.log_base})
        for cell, is_best in zip(column, best(column, metric), strict=True):
            cells.append(cell | {"best": is_best})
    return cells


def best(cells: Sequence[Record], metric: str) -> list[bool]:
    """Which cell is best. Of equals it is the first, which in a sweep is the smallest window.

    No number of classes is better than another.
    """
    defined = [cell for cell in cells if records.is_defined(cell.get(metric)) and metric != "classes"]
    choose = min if metric in records.LOWER_IS_BETTER else max
    winner = choose(defined, key=lambda cell: cell[metric], default=None)
    return [cell is winner for cell in cells]


def _describe(variant: Variant, noise: Noise, runs: list[Record]) -> Record:
    windows = {run["window"] for run in runs}
    return {
        "variant": variant.name,
        "method": variant.options.method,
        "window": windows.pop() if len(windows) == 1 else variant.options.window,
        "params": dict(variant.options.params or {}),
        "noise": str(noise),
        **noise.amounts,
        "runs": len(runs),
        "converged": all(run["converged"] for run in runs) if runs else None,
    }


def _deviation(runs: list[Record], metric: str) -> float | None:
    values = [run[metric] for run in runs if metric in run and np.isfinite(run[metric])]
    return statistics.stdev(values) if len(values) > 1 else None
