"""An input in memory with its side inputs, and segmenting and scoring it frame by frame."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fuzzyseg import api, metrics
from fuzzyseg.engine import footprint
from fuzzyseg.engine.blocks import goes_by_blocks
from fuzzyseg.engine.model import Model
from fuzzyseg.engine.options import Options
from fuzzyseg.formats import Image, StoredImage
from fuzzyseg.runtime.compiler import load_meanwhile
from fuzzyseg.workflows import pictures, records, scores
from fuzzyseg.workflows.files import Files, Reading, common, image_bytes, read_mask, read_truth
from fuzzyseg.workflows.memory import Claim
from fuzzyseg.workflows.records import Record
from fuzzyseg.workflows.validity import validity_sums

_SLOW_TO_DECODE = 1 << 22  # samples


@dataclass(frozen=True)
class Scene:
    """The arrays are (T, Z, Y, X). A frame is a time point, or with `per_slice` one of its slices."""

    image: Image
    mask: np.ndarray | None
    truth: np.ndarray | None
    truth_known: np.ndarray | None
    reference: Image | None
    per_slice: bool

    @classmethod
    def read(
        cls,
        files: Files,
        reading: Reading,
        per_slice: bool,
        options: Collection[Options],
        wanted: Collection[str],
        claim: Claim,
    ) -> Scene:
        """Read the files, once `claim` has granted the memory to make `wanted` under any of `options`."""

        def admit(shape: tuple[int, ...], dtype: np.dtype) -> None:
            def needed(threads: int) -> int:
                return max(
                    memory_needed(shape, dtype, files, per_slice, each, wanted, threads) for each in options
                )

            if math.prod(shape) > _SLOW_TO_DECODE:
                load_meanwhile()

            claim(needed)

        image = reading.image(files.source, admit)
        reference = reading.companion(files, "reference", image) if "reference" in files.sides else None
        return cls(image, read_mask(files, image, per_slice), *read_truth(files, image), reference, per_slice)

    def places(self) -> list[tuple[int, slice]]:
        times, _, depth = self.image.pixels.shape[:3]
        slices = [slice(z, z + 1) for z in range(depth)] if self.per_slice else [slice(None)]
        return [(t, z) for t in range(times) for z in slices]

    def frames(self) -> Iterator[api.Frame]:
        valid = common(self.image.valid, self.mask)
        for t, z in self.places():
            yield api.Frame(
                self.image.pixels[t, :, z], None if valid is None else valid[t, z], self.image.spacing
            )

    def assemble(self, parts: list[np.ndarray]) -> np.ndarray:
        """One (C, Z, Y, X) array a frame as (T, C, Z, Y, X). Frames with fewer classes are padded with 0."""
        if len(parts) == 1:
            return parts[0][np.newaxis]
        times, _, *space = self.image.pixels.shape
        whole = np.zeros((times, max(map(len, parts)), *space), parts[0].dtype)
        for (t, z), part in zip(self.places(), parts, strict=True):
            whole[t, : len(part), z] = part
        return whole


def memory_needed(
    shape: tuple[int, ...],
    dtype: np.dtype,
    files: Files,
    per_slice: bool,
    options: Options,
    wanted: Collection[str],
    threads: int = 1,
) -> int:
    times, channels, depth, *plane = shape
    frame = (channels, 1 if per_slice else depth, *plane)
    by_blocks = goes_by_blocks(math.prod(frame[1:]), options)
    fitting = footprint.memory_needed(
        frame, dtype, options, "memberships" in wanted or ("vpc" in wanted and not by_blocks), threads
    )
    bytes_a_pixel = {
        "memberships": 4 * (options.class_count or 8),
        "labels": 1,
        "overlay": 8,
        "field": 4,
        "binary": 1,
        "truth": 3,
        "mask": 3,
        **dict.fromkeys(("render", "corrected", "reference"), 8 + 8 * channels),
    }
    kept = sum(bytes_a_pixel.get(name, 0) for name in {"labels", *wanted, *files.sides})
    copies = 1 if math.prod(frame) == math.prod(shape) else 2  # frames are assembled into a new array
    other_frames = image_bytes(shape, dtype) - image_bytes(frame, dtype)
    return other_frames + fitting + copies * kept * times * depth * math.prod(plane)


@dataclass(frozen=True)
class Totals:
    """What a file's record is made from. Those of its frames, or of their chunks, add up."""

    frames: list[Record] = field(default_factory=list)
    pairs: metrics.Overlap | None = None
    partition: metrics.PartitionSums | None = None

    def __add__(self, other: Totals) -> Totals:
        both: Any = zip(vars(self).values(), vars(other).values(), strict=True)
        return Totals(*(b if a is None else a if b is None else a + b for a, b in both))

    def record(self, image: Image | StoredImage, log_base: str, is_mask: bool) -> Record:
        record = self.frames[0] if len(self.frames) == 1 else _pooled(self.frames)
        record |= scores.amounts(record.pop("sizes"), image)
        for frame in record.get("frames", ()):
            frame["volumes"] = scores.volumes(frame["sizes"], image)
        if self.pairs is not None:
            record |= scores.agreement(self.pairs, is_mask)
        if self.partition is not None:
            record |= scores.validity(self.partition, log_base)
        return record


def segment_scene(
    scene: Scene,
    options: Options,
    wanted: Collection[str],
    *,
    binary: int | str | None = None,
    log_base: str = "e",
) -> tuple[Record, dict[str, np.ndarray]]:
    """Segment every frame. Returns the record and (T, C, Z, Y, X) arrays by output role, always with labels.

    `wanted` names the outputs and the costlier metrics to make; "vpc" stands for all validity indices.
    """
    compares = scene.reference is not None and any(name in wanted for name in records.FIDELITY)
    totals, arrays = segment_frames(scene, options, {*wanted, "render"} if compares else wanted, binary)
    record = totals.record(scene.image, log_base, binary is not None)
    if compares and scene.reference is not None:
        scored = common(scene.mask, scene.image.valid, scene.reference.valid)
        record |= scores.fidelity(arrays["render"], scene.reference, scored, options.value_range, wanted)
    return record, arrays


def segment_frames(
    scene: Scene, options: Options, wanted: Collection[str], binary: int | str | None
) -> tuple[Totals, dict[str, np.ndarray]]:
    parts: dict[str, list[np.ndarray]] = defaultdict(list)
    frames, partition = [], metrics.PartitionSums()
    for frame in scene.frames():
        result = api.segment_frame(frame, options)
        frames.append(frame_record(result.model, result.sizes, result.seconds))
        parts["labels"].append(result.labels[np.newaxis])
        if binary is not None:
            label = pictures.binary_label(result.model, result.sizes, binary, options.model is not None)
            parts["binary"].append(pictures.binary_mask(result.labels[np.newaxis], label))
        if "memberships" in wanted:
            parts["memberships"].append(result.memberships)
        if "render" in wanted:
            parts["render"].append(result.render())
        for role in ("field", "corrected"):
            if role in wanted:
                parts[role].append(getattr(result, role).reshape(-1, *result.labels.shape))
        if "vpc" in wanted:
            partition += validity_sums(frame, result, options)
        del result  # its working planes must go before the next frame's come
    arrays = {role: scene.assemble(parts.pop(role)) for role in list(parts)}
    pairs = None
    if scene.truth is not None:
        written = arrays.get("binary", arrays["labels"])
        pairs = metrics.overlap(written[:, 0], scene.truth, mask=common(scene.mask, scene.truth_known))
    return Totals(frames, pairs, partition if "vpc" in wanted else None), arrays


def frame_record(model: Model, sizes: np.ndarray, seconds: float) -> Record:
    counts = dict(enumerate(map(int, sizes), 1))
    return {
        "method": model.method,
        "classes": model.classes,
        "window": model.settings.window if model.chosen_method.window else None,
        "iterations": int(model.fit.iterations),
        "converged": bool(model.fit.converged),
        "seconds": seconds,
        "empty_classes": [label for label, count in counts.items() if not count],
        "estimates": model.fit.estimates,
        "centers": dict(enumerate(model.centers.tolist(), 1)),
        "sizes": counts,
    }


def _pooled(frames: list[Record]) -> Record:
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
