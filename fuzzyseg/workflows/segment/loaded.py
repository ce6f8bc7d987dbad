"""An input in memory with its side inputs, and segmenting and scoring it frame by frame."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from fuzzyseg.engine.blocks import Sums
from fuzzyseg.engine.frame import Frame
from fuzzyseg.engine.memory import working_bytes
from fuzzyseg.engine.options import Options
from fuzzyseg.formats import Image, faults
from fuzzyseg.runtime.compiler import load_meanwhile
from fuzzyseg.workflows import records, scores
from fuzzyseg.workflows.files import Files, Reading, common, image_bytes, read_mask, read_truth
from fuzzyseg.workflows.frames import GUIDES, frame_of, open_guide
from fuzzyseg.workflows.memory import Claim
from fuzzyseg.workflows.pictures import Choice
from fuzzyseg.workflows.records import Record
from fuzzyseg.workflows.segment import results

_SLOW_TO_DECODE = 1 << 22  # samples


@dataclass(frozen=True)
class LoadedInput:
    """The arrays are (T, Z, Y, X). A frame is a time point, or with `per_slice` one of its slices."""

    image: Image
    mask: np.ndarray | None
    truth: np.ndarray | None
    truth_known: np.ndarray | None
    reference: Image | None
    per_slice: bool
    guides: dict[str, np.ndarray]
    """Any scribbles or priors, as (T or 1, plane, Z, Y, X)."""

    @classmethod
    def read(
        cls,
        files: Files,
        reading: Reading,
        per_slice: bool,
        options: Collection[Options],
        wanted: Collection[str],
        claim: Claim,
        pens: frozenset[int] = frozenset(),
    ) -> LoadedInput:
        """Read the files, once `claim` has granted the memory to make `wanted` under any of `options`."""

        def admit(shape: tuple[int, ...], dtype: np.dtype) -> None:
            if math.prod(shape) > _SLOW_TO_DECODE:
                load_meanwhile()
            names = {*wanted, *files.sides}
            claim(
                lambda threads: max(
                    memory_needed(shape, dtype, per_slice, each, names, threads) for each in options
                )
            )

        image = reading.image(files, admit)
        reference = reading.companion(files, "reference", image) if "reference" in files.sides else None
        guides = {}
        for role in files.sides.keys() & GUIDES:
            with files.side(role) as path, faults.reading():
                guides[role] = open_guide(role, path, image, pens).whole().pixels
        return cls(
            image, read_mask(files, image, per_slice), *read_truth(files, image), reference, per_slice, guides
        )

    def places(self) -> list[tuple[int, slice]]:
        times, _, depth = self.image.pixels.shape[:3]
        slices = [slice(z, z + 1) for z in range(depth)] if self.per_slice else [slice(None)]
        return [(t, z) for t in range(times) for z in slices]

    def frames(self) -> Iterator[Frame]:
        sides = {
            "present": self.image.valid,
            "mask": self.mask,
            "truth": self.truth,
            "known": self.truth_known,
        }
        for t, z in self.places():
            parts = {name: None if side is None else side[t, ..., z, :, :] for name, side in sides.items()}
            parts |= {role: guide[min(t, len(guide) - 1), :, z] for role, guide in self.guides.items()}
            yield frame_of(self.image.pixels[t, :, z], self.image, **parts)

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
    per_slice: bool,
    options: Options,
    names: Collection[str],
    threads: int = 1,
) -> int:
    """Roughly the most bytes for a (T, C, Z, Y, X) image, with the outputs and side inputs in `names`."""
    times, channels, depth, *plane = shape
    frame = (channels, 1 if per_slice else depth, *plane)
    copies = 1 if math.prod(frame) == math.prod(shape) else 2  # frames are assembled into a new array
    kept = copies * results.bytes_per_pixel(names, channels, options) * times * depth * math.prod(plane)
    return (
        image_bytes(shape, dtype)
        + kept
        + working_bytes(frame, options, results.engine_outputs(names), threads)
    )


def segment_loaded(
    loaded: LoadedInput,
    options: Options,
    wanted: Collection[str],
    *,
    binary: Choice | None = None,
    log_base: str = "e",
) -> tuple[Record, dict[str, np.ndarray]]:
    """Segment every frame. Returns the record and (T, C, Z, Y, X) arrays by output role, always with labels.

    `wanted` names the outputs and the costlier metrics to make; "vpc" stands for all validity indices.
    """
    reference = loaded.reference if any(name in wanted for name in records.FIDELITY) else None
    made = {*wanted, "render"} if reference else wanted
    parts: dict[str, list[np.ndarray]] = defaultdict(list)
    totals = Sums()
    for frame in loaded.frames():
        maps, sums = results.segment_frame(frame, options, made, binary)
        totals += sums
        for role in list(maps):
            parts[role].append(maps.pop(role))
    arrays = {role: loaded.assemble(parts.pop(role)) for role in list(parts)}
    totals["ground"] = scores.ground_sizes(arrays["labels"], loaded.image)
    record = results.file_record(totals, loaded.image, loaded.per_slice, log_base, binary is not None)
    if reference:
        scored = common(loaded.mask, loaded.image.valid, reference.valid)
        record |= scores.fidelity(arrays["render"], reference, scored, options.value_range, wanted)
    return record, arrays
