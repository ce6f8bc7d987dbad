"""Every way to segment, on every noisy copy of every input."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from fuzzyseg.engine.options import Options
from fuzzyseg.noise import Noise
from fuzzyseg.workflows import memory, pictures
from fuzzyseg.workflows.add_noise import noisy_pixels
from fuzzyseg.workflows.batch import Failure
from fuzzyseg.workflows.files import Files, Reading
from fuzzyseg.workflows.records import Record
from fuzzyseg.workflows.segment import LoadedInput, segment_loaded


@dataclass(frozen=True)
class Variant:
    """One way to segment: a row of the table."""

    name: str
    options: Options

    @property
    def starts_at_random(self) -> bool:
        return self.options.settings().init != "optimal"


@dataclass(frozen=True)
class Experiment:
    """`wanted` is as in `segment_loaded`. Repeat r draws its noise and random starts with seed + r."""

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

    @property
    def seed(self) -> int:
        return self.experiment.seed + self.repeat


@dataclass
class Outcome:
    """Everything by variant name, except that `thumbnails` also has "input" and perhaps "truth"."""

    results: dict[str, Record] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)
    thumbnails: dict[str, np.ndarray] = field(default_factory=dict)


Outcomes = Sequence[tuple[Trial, Outcome]]


def run_trial(trial: Trial) -> Outcome:
    experiment, outcome = trial.experiment, Outcome()
    options = [variant.options for variant in experiment.variants]
    keeps_thumbnails = experiment.keeps_thumbnails and not trial.repeat
    with memory.reservation(trial.max_memory) as claim:
        wanted = experiment.wanted | {"reference"}
        loaded = LoadedInput.read(
            trial.files, experiment.reading, experiment.per_slice, options, wanted, claim
        )
        if trial.noise.amounts:
            noisy = noisy_pixels(loaded.image, trial.files, trial.noise, options[0].value_range, trial.seed)
            loaded = replace(
                loaded, image=replace(loaded.image, pixels=noisy), reference=loaded.reference or loaded.image
            )
        if keeps_thumbnails:
            outcome.thumbnails["input"] = pictures.thumbnail(pictures.for_display(loaded.image))
            if loaded.truth is not None:
                outcome.thumbnails["truth"] = pictures.thumbnail(loaded.truth[:, np.newaxis])
        for variant in experiment.variants:
            seeded = (
                replace(variant.options, seed=trial.seed) if variant.starts_at_random else variant.options
            )
            try:
                record, arrays = segment_loaded(
                    loaded, seeded, experiment.wanted, log_base=experiment.log_base
                )
            except Exception as error:  # a plug-in may raise anything, and the other methods still count
                outcome.errors[variant.name] = Failure.of(error).message
                continue
            outcome.results[variant.name] = record
            if keeps_thumbnails:
                outcome.thumbnails[variant.name] = pictures.thumbnail(arrays["labels"])
    return outcome
