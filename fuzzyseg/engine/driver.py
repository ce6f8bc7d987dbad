"""Applies a model to an image, block by block, and takes every result from that one pass."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from fuzzyseg.core.fuzzy import squared_distance
from fuzzyseg.engine.blocks import Halo, Shape, Sums, shifted, widened
from fuzzyseg.engine.frame import Frame, Source
from fuzzyseg.engine.model import FittedModel
from fuzzyseg.engine.solvers.base import Solver
from fuzzyseg.metrics.validity import PartitionSums
from fuzzyseg.runtime.compiler import kernel
from fuzzyseg.runtime.devices import on_host
from fuzzyseg.runtime.lanes import At, Planes, Slots, log, maximum, where

Maps = dict[str, Any]
"""(plane, z, y, x) results by name: "labels", and any of `OUTPUTS` but "validity"."""
Deliver = Callable[[Frame, Maps], Sums]
"""Takes a block and its maps, halo included, and may add sums of its own."""

OUTPUTS = ("memberships", "partial_volumes", "field", "corrected", "validity")


def apply_model(
    model: FittedModel, source: Source, outputs: Collection[str], deliver: Deliver, margin: Halo = 0
) -> Sums:
    """The sums of all blocks. Each block's maps are right up to `margin` beyond its own pixels."""
    return source.total(
        functools.partial(_label_and_deliver, model, outputs, deliver), widened(model.halo, margin)
    )


def _label_and_deliver(model: FittedModel, outputs: Collection[str], deliver: Deliver, block: Frame) -> Sums:
    maps, sums = results_of(model, block, outputs)
    return sums + deliver(block, maps)


def apply_in_memory(
    model: FittedModel, frame: Frame, outputs: Collection[str], block: Shape, at_once: int
) -> tuple[Maps, Sums]:
    """The maps and sums of a frame's own pixels, from up to `at_once` blocks at a time."""
    whole: Maps = {}
    shape, back = [side.stop - side.start for side in frame.place], [-side.start for side in frame.place]

    def store(part: Frame, maps: Maps) -> Sums:
        for name, planes in maps.items():
            if name not in whole:  # two threads may both find it missing
                whole.setdefault(name, np.empty((len(planes), *shape), planes.dtype))
            whole[name][:, *shifted(part.place, back)] = planes[:, *part.inner]
        return Sums()

    task = functools.partial(_label_and_deliver, model, outputs, store)
    return whole, frame.total_over(task, model.halo, block, at_once)


def results_of(
    model: FittedModel, frame: Frame, outputs: Collection[str], solver: Solver | None = None
) -> tuple[Maps, Sums]:
    """A frame's maps, on the device of its `solver`; and its "sizes" and any "validity", over its own pixels."""
    solver = solver or model.solver(frame)
    grid, fit, maps, sums = solver.grid, model.fit, {}, Sums()
    if "memberships" in outputs or "validity" in outputs:
        labels, memberships = solver.labels_and_memberships(fit)
        if "memberships" in outputs:
            maps["memberships"] = grid.unload(memberships, model.order, model.classes)
        if "validity" in outputs:
            sums["validity"] = _validity_sums(solver, memberships, fit.centers)
        del memberships
    else:
        labels = solver.labels(fit)
    numbers = np.array([model.order + 1, model.labels[: len(model.order)]], np.float32)
    sums["sizes"] = grid.run(_renumber, labels, numbers, grid.counted, sums=model.classes).astype(np.int64)
    maps["labels"] = grid.unload(labels)
    if "partial_volumes" in outputs:
        maps["partial_volumes"] = grid.unload(solver.partial_volumes(fit), model.order, model.classes)
    if "field" in outputs:
        maps["field"] = _field(model, frame, solver)
    if "corrected" in outputs:
        is_segmented = on_host(maps["labels"]) > 0
        maps["corrected"] = np.where(is_segmented, _corrected(model, frame, solver), 0).astype(
            np.float32, copy=False
        )
    return maps, sums


def _field(model: FittedModel, frame: Frame, solver: Solver) -> np.ndarray:
    if model.correction.lattice is not None:
        return model.correction.field(frame)
    bias = solver.bias()
    return solver.grid.unload(bias[0]) if bias else np.ones((1, *frame.shape), np.float32)


def _corrected(model: FittedModel, frame: Frame, solver: Solver) -> np.ndarray:
    if model.correction.lattice is not None:
        return on_host(model.correction.corrected(frame))
    if (bias := solver.bias()) is None:
        return on_host(frame.pixels)
    grid, (field, zero) = solver.grid, bias
    image = (grid.view(solver.scene.source) - zero) / np.where(
        grid.view(grid.valid), grid.view(field), 1
    ) + zero
    return model.scale.to_own(image.T).T


@kernel
def _renumber(at: At, work: Slots, sums: Slots, labels: Planes, numbers: np.ndarray, counted: Planes) -> None:
    """`numbers` has the solver's number of each class above its label."""
    given, label = labels[0, at], 0.0
    for k in range(numbers.shape[1]):
        is_member = given == numbers[0, k]
        label = where(is_member, numbers[1, k], label)
        sums[k] += where(is_member, counted[at], 0.0)
    labels[0, at] = label


@kernel
def _sum_validity(
    at: At, work: Slots, sums: Slots, memberships: Planes, image: Planes, centers: np.ndarray, counted: Planes
) -> None:
    squares, entropy, scatter = 0.0, 0.0, 0.0
    for k in range(len(centers)):
        share = maximum(memberships[k, at], 1e-18)  # its square is not subnormal, which would be slow
        squares += share * share
        entropy -= share * log(share)
        scatter += share * share * squared_distance(image, at, centers, k)
    sums[0] += counted[at] * squares
    sums[1] += counted[at] * entropy
    sums[2] += counted[at] * scatter


def _validity_sums(solver: Solver, memberships: Planes, centers: np.ndarray) -> PartitionSums:
    """In the space that was really clustered."""
    grid, narrow = solver.grid, np.ascontiguousarray(centers, np.float32)
    squares, entropy, scatter = grid.run(
        _sum_validity, memberships, solver.image, narrow, grid.counted, sums=3
    ).tolist()
    gaps = ((centers[:, None] - centers) ** 2).sum(-1)[np.triu_indices(len(centers), 1)]
    closest = gaps.min() if len(gaps) else 0.0
    return PartitionSums(int(grid.count), squares, entropy, scatter / float(closest or np.nan))
