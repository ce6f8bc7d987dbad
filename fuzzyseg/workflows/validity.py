"""The validity indices of a fit, without holding the memberships of a large image all at once."""

from __future__ import annotations

import functools

from fuzzyseg import metrics
from fuzzyseg.engine.blocks import FrameBlocks, goes_by_blocks
from fuzzyseg.engine.frame import Box, Frame
from fuzzyseg.engine.labelling import block_solver
from fuzzyseg.engine.model import Model
from fuzzyseg.engine.options import Options
from fuzzyseg.engine.segmentation import Segmentation
from fuzzyseg.engine.solvers.base import Solver
from fuzzyseg.runtime.devices import on_host


def validity_sums(frame: Frame, result: Segmentation, options: Options) -> metrics.PartitionSums:
    if goes_by_blocks(frame.size, options):
        return FrameBlocks(frame).total(functools.partial(block_sums, result.model), result.model.halo)
    return solver_sums(result.model, result.make_solver(), (slice(None),) * 3)


def block_sums(model: Model, frame: Frame, box: Box) -> metrics.PartitionSums:
    """The sums inside `box`, for a frame that has `model.halo` pixels around it wherever the image does."""
    return solver_sums(model, block_solver(model, frame, box), box)


def solver_sums(model: Model, solver: Solver, box: Box) -> metrics.PartitionSums:
    """In the space that was really clustered, and over the classes that the image supports."""
    memberships, samples = (
        on_host(solver.grid.unload(planes))[:, *box]
        for planes in (solver.memberships(model.fit), solver.image)
    )
    return metrics.partition_sums(memberships, samples, model.fit.centers)
