"""What a job makes of a labelled frame or block: its outputs, its sums and, from those, the file's record."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Collection

import numpy as np

from fuzzyseg import api, metrics
from fuzzyseg.engine.blocks import Sums
from fuzzyseg.engine.driver import OUTPUTS, Maps
from fuzzyseg.engine.frame import Frame
from fuzzyseg.engine.memory import likely_classes
from fuzzyseg.engine.options import Options
from fuzzyseg.formats import Image, StoredImage
from fuzzyseg.intensity import Range
from fuzzyseg.workflows import pictures, scores
from fuzzyseg.workflows.files import common
from fuzzyseg.workflows.pictures import Choice
from fuzzyseg.workflows.records import Record


def engine_outputs(wanted: Collection[str]) -> list[str]:
    """ "vpc" stands for all the validity indices."""
    return [name for name in OUTPUTS if name in wanted] + ["validity"] * ("vpc" in wanted)


def bytes_per_pixel(names: Collection[str], channels: int, options: Options) -> int:
    """For the labels, and these outputs and side inputs."""
    sizes = {
        **dict.fromkeys(("memberships", "partial_volumes", "priors"), 4 * likely_classes(options)),
        **dict.fromkeys(("render", "corrected", "reference"), 8 + 8 * channels),
        **dict.fromkeys(("truth", "mask", "scribbles"), 3),
        "overlay": 8,
        "field": 4,
        "binary": 1,
    }
    return 1 + sum(sizes.get(name, 0) for name in names)


def segment_frame(
    frame: Frame, options: Options, wanted: Collection[str], binary: Choice | None
) -> tuple[Maps, Sums]:
    """The (plane, z, y, x) arrays by output role, always with labels; and the sums that `file_record` takes."""
    outputs = engine_outputs(wanted)
    result = api.segment(frame, outputs=outputs, **vars(options))
    maps = {name: getattr(result, name) for name in outputs if name != "validity"}
    maps["labels"] = result.labels[np.newaxis]
    chosen = chosen_labels(result.model, result.sizes, binary, options)
    sums = add_drawings_and_score(result.model, wanted, chosen, frame, maps)
    sums["frames"] = [frame_record(result.model, result.sizes, result.seconds)]
    if "vpc" in wanted:
        sums["validity"] = result.validity
    if "objective" in wanted:
        sums["frames"][0]["objective"] = None if result.objective is None else result.objective.tolist()
    return maps, sums


def chosen_labels(
    model: api.Model, sizes: np.ndarray, binary: Choice | None, options: Options
) -> tuple[int, ...] | None:
    supported = dict(itertools.islice(zip(model.labels, sizes, strict=True), len(model.order)))
    return None if binary is None else pictures.chosen_labels(supported, binary, options.model is not None)


def add_drawings_and_score(
    model: api.Model, wanted: Collection[str], chosen: tuple[int, ...] | None, frame: Frame, maps: Maps
) -> Sums:
    """Add the outputs that follow from the labels to `maps`, and compare the frame's own pixels with any truth."""
    if chosen is not None:
        maps["binary"] = pictures.binary_mask(maps["labels"], chosen)
    if "render" in wanted:
        maps["render"] = model.painted(maps["labels"])
    if "truth" not in frame.sides:
        return Sums()
    own = {name: planes[0, *frame.inner] for name, planes in (maps | dict(frame.sides)).items()}
    scored = common(own.get("mask"), own.get("known"))
    return Sums(overlap=metrics.overlap(own.get("binary", own["labels"]), own["truth"], mask=scored))


def as_written(
    role: str,
    arrays: dict[str, np.ndarray],
    image: Image,
    limits: Range | None = None,
    side: int | None = None,
) -> np.ndarray:
    """From (T, C, Z, Y, X) arrays. `limits` and `side` are as for `pictures.overlay`."""
    if role == "overlay":
        return pictures.overlay(image, arrays["labels"], limits, side)
    if role == "render":
        return pictures.as_samples(arrays[role], image.pixels.dtype)
    return arrays[role]


def frame_record(model: api.Model, sizes: np.ndarray, seconds: float) -> Record:
    counts = dict(zip(model.labels, map(int, sizes), strict=True))
    return {
        "method": model.method.name,
        "classes": model.classes,
        "window": model.settings.window if model.method.window else None,
        "iterations": int(model.fit.iterations),
        "converged": bool(model.fit.converged),
        "seconds": seconds,
        "empty_classes": [label for label, count in counts.items() if not count],
        "estimates": model.estimates,
        "centers": dict(zip(model.labels, model.centers.tolist(), strict=True)),
        "sizes": counts,
    }


def file_record(
    sums: Sums, image: Image | StoredImage, per_slice: bool, log_base: str, is_mask: bool
) -> Record:
    frames = sums["frames"]
    record = frames[0] if len(frames) == 1 else _joined(frames)
    record |= scores.amounts(record.pop("sizes"), image, sums.get("ground"))
    for number, frame in enumerate(record.get("frames", ())):
        time, z = divmod(number, image.shape[2] if per_slice else 1)
        frame |= {"time": time + 1, "slice": z + 1 if per_slice else None}
        frame["volumes"] = scores.volumes(frame["sizes"], image)
    if "overlap" in sums:
        record |= scores.agreement(sums["overlap"], is_mask)
    if "validity" in sums:
        record |= scores.validity(sums["validity"], log_base)
    return record


def _joined(frames: list[Record]) -> Record:
    """The record of a whole file. A class's centre is the mean over its pixels of their frames' centres."""
    sizes: Counter[int] = Counter()
    for frame in frames:
        sizes.update(frame["sizes"])
    centers = {}
    for label in sizes:
        holding = [frame for frame in frames if label in frame["sizes"]]
        filled = [frame for frame in holding if frame["sizes"][label]] or holding[:1]
        weights = [frame["sizes"][label] or 1 for frame in filled]
        centers[label] = np.average([frame["centers"][label] for frame in filled], 0, weights).tolist()
    windows = {frame["window"] for frame in frames}
    return {
        "method": frames[0]["method"],
        "classes": len(sizes),
        "window": windows.pop() if len(windows) == 1 else None,
        "iterations": max(frame["iterations"] for frame in frames),
        "converged": all(frame["converged"] for frame in frames),
        "seconds": sum(frame["seconds"] for frame in frames),
        "empty_classes": [label for label, size in sizes.items() if not size],
        "frames": frames,
        "centers": centers,
        "sizes": dict(sizes),
    }
