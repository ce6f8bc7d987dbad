"""Moves centres that were fitted on a sample to where a fit of every pixel puts them.

One pass over the blocks gives the image's own step from the sample's centres. The sample's step differs
from the image's by nearly the same amount at all centres close by, so the sample can finish the fit with
that difference added to each of its steps.
"""

from __future__ import annotations

import functools
from dataclasses import replace

import numpy as np

from fuzzyseg.core.fuzzy import weighted_means
from fuzzyseg.engine.frame import Blocks, Box, Frame
from fuzzyseg.engine.labelling import block_solver
from fuzzyseg.engine.model import Model
from fuzzyseg.engine.scale import SPREAD
from fuzzyseg.engine.solvers.base import Solver
from fuzzyseg.engine.solvers.fcm import Fcm
from fuzzyseg.runtime.compiler import kernel
from fuzzyseg.runtime.devices import Device


class _Ledger(Device):
    """The host, keeping the last totals that a kernel made. A step ends with the pulls on the centres."""

    totals: np.ndarray

    def run_pixels(self, function: kernel, span: range, args: tuple, work: int, sums: int) -> np.ndarray:
        totals = super().run_pixels(function, span, args, work, sums)
        if sums:
            self.totals = totals
        return totals


def _pulls(model: Model, frame: Frame, box: Box) -> np.ndarray:
    ledger = _Ledger()
    solver = block_solver(model, frame, box, ledger)
    assert isinstance(solver, Fcm)
    solver.step(model.fit.centers)
    return ledger.totals


def refined(model: Model, sample: Solver, blocks: Blocks) -> Model:
    """`sample` is the solver that fitted `model`."""
    if not (isinstance(sample, Fcm) and model.fit.converged):
        return model
    centers = model.fit.centers
    whole_step = weighted_means(blocks.total(functools.partial(_pulls, model), model.halo), centers)
    correction = whole_step - weighted_means(sample.step(centers), centers)
    # A fit of every pixel also stops short of the end, and the two shortfalls could add up.
    centers, limit = whole_step, model.settings.tol * SPREAD / 4
    for _ in range(model.settings.max_iter):
        previous, centers = centers, weighted_means(sample.step(centers), centers) + correction
        if abs(centers - previous).max() < limit:
            return replace(model, fit=replace(model.fit, centers=centers))
    return model
