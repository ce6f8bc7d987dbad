"""Applies a model to a frame or to one block of an image."""

from __future__ import annotations

import numpy as np

from fuzzyseg.engine.frame import Box, Frame
from fuzzyseg.engine.model import Model
from fuzzyseg.engine.scale import extremes
from fuzzyseg.engine.scene import Scene
from fuzzyseg.engine.solvers.base import Solver
from fuzzyseg.errors import InputError
from fuzzyseg.intensity import check_same_scale, nominal_range
from fuzzyseg.runtime.compiler import kernel
from fuzzyseg.runtime.devices import HOST, Device
from fuzzyseg.runtime.lanes import At, Planes, Slots, where


def check_kind(model: Model, frame: Frame) -> None:
    """Refuse an image whose numbers do not mean what those of the model's image did."""
    channels, dtype = frame.pixels.shape[0], frame.pixels.dtype
    if channels != model.channels:
        raise InputError(
            f"the image has {channels} channel{'s' * (channels > 1)}, but the model was fitted on {model.channels}"
        )
    if not isinstance(frame.pixels, np.ndarray):
        return
    if dtype.kind == "f" and dtype.name == model.sample_type:
        check_same_scale(dtype, extremes(frame.checked()), model.scale.extremes, "the model's was")
    elif dtype.name != model.sample_type:
        (low, high), (model_low, model_high) = nominal_range(frame.pixels, frame.valid), model.scale.nominal
        if not 0.25 < (high - low) / ((model_high - model_low) or 1) < 4:
            raise InputError(
                f"the image is {dtype.name} on {low:g}..{high:g}, but the model was fitted on {model.sample_type} "
                f"on {model_low:g}..{model_high:g}: save a model from images of this type"
            )


def scene_for(model: Model, frame: Frame, device: Device) -> Scene:
    return Scene.of(frame, model.scale, model.reach, model.color_space, model.flatten, device)


def solver_for(model: Model, scene: Scene) -> Solver:
    """A solver that is ready to label `scene`."""
    if model.fit.statistics.get("blank"):  # no method had anything to measure, so the nearest centre decides
        from fuzzyseg.engine.solvers.fcm import Fcm

        solver: Solver = Fcm(scene, model.settings)
    else:
        solver = model.chosen_method.solver(scene, model.settings)
    solver.adopt(model.fit)
    return solver


@kernel
def _renumber(at: At, work: Slots, sums: Slots, labels: Planes, order: np.ndarray, counted: Planes) -> None:
    given, label, number = labels[0, at], 0.0, 0.0
    for k in range(len(order)):
        number += 1.0
        is_member = given == order[k]
        label = where(is_member, number, label)
        sums[k] += where(is_member, counted[at], 0.0)
    labels[0, at] = label


def labels_of(model: Model, solver: Solver) -> tuple[Planes, np.ndarray]:
    """(z, y, x) labels in order of brightness, on the solver's device, and each class's pixel count."""
    grid, labels = solver.grid, solver.labels(model.fit)
    sizes = grid.run(_renumber, labels, model.order.astype(np.float32) + 1, grid.counted, sums=model.classes)
    return grid.unload(labels)[0], sizes.astype(np.int64)


def memberships_of(model: Model, solver: Solver) -> Planes:
    return solver.grid.unload(solver.memberships(model.fit), model.order, model.classes)


def block_solver(model: Model, frame: Frame, box: Box, device: Device = HOST) -> Solver:
    """For `box` of a frame that has `model.halo` pixels around it wherever the image does."""
    return solver_for(model, scene_for(model, frame.checked().counting_only(box), device))


def block_labels(model: Model, frame: Frame, box: Box) -> tuple[np.ndarray, np.ndarray]:
    labels, sizes = labels_of(model, block_solver(model, frame, box))
    return labels[box], sizes


def block_memberships(model: Model, frame: Frame, box: Box) -> np.ndarray:
    return memberships_of(model, block_solver(model, frame, box))[:, *box]
