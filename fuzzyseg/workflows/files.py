"""One input with its side inputs and outputs, and the reading and writing that every command shares."""

from __future__ import annotations

import io
import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fuzzyseg import formats
from fuzzyseg.errors import InputError
from fuzzyseg.formats.image import Image
from fuzzyseg.workflows.records import Record

if TYPE_CHECKING:
    from fuzzyseg.engine.options import Options

Admit = Callable[[tuple[int, ...], np.dtype], None]

#: What each output holds, in the terms of `formats.write`.
CONTENTS = {
    "labels": "labels",
    "binary": "binary",
    "memberships": "memberships",
    "partial_volumes": "memberships",
    "render": "image",
    "overlay": "overlay",
    "field": "field",
    "corrected": "image",
    "noisy": "image",
    "objects": "labels",
}
#: The outputs that can be text, with their suffixes, the default first.
DOCUMENTS = {"objects": (".csv",), "polygons": (".geojson", ".json")}
#: The field of a record that carries an output bound for stdout.
STDOUT = "stdout"
#: The field of a record that carries remarks for stderr.
NOTES = "notes"
#: The field of a record that carries its pictures for --report.
PREVIEW = "preview"
#: An output that is not wanted.
DISCARD = Path(os.devnull)


class FailedInput(InputError):
    """Says which input it is about, for work that takes several."""

    def __init__(self, message: str, name: str = "") -> None:
        super().__init__(message)
        self.name = name


@dataclass(frozen=True)
class Files:
    """Side inputs and outputs are by role ("truth", "labels", ...). An output of None goes to stdout."""

    name: str
    source: Path | bytes
    sides: dict[str, Path] = field(default_factory=dict)
    outputs: dict[str, Path | None] = field(default_factory=dict)
    spellings: dict[str, str] = field(default_factory=dict)
    """How the user wrote the paths, by role, where that is not how they are held."""
    joined: tuple[Path, ...] = ()
    """Images whose channels are added to the source's."""
    provenance: dict[str, Any] = field(default_factory=dict)
    """The options that shape the outputs, which are signed with them."""

    def anchored(self) -> Files:
        """With absolute paths, for a process that runs in another folder."""
        return Files(
            self.name,
            self.source.absolute() if isinstance(self.source, Path) else self.source,
            {role: path.absolute() for role, path in self.sides.items()},
            {role: path and path.absolute() for role, path in self.outputs.items()},
            {role: str(path) for role, path in (self.sides | self.outputs).items() if path} | self.spellings,
            tuple(path.absolute() for path in self.joined),
            self.provenance,
        )

    @property
    def stem(self) -> str:
        return formats.stem(self.source) if isinstance(self.source, Path) else "stdin"

    @property
    def source_on_disk(self) -> Path:
        if not isinstance(self.source, Path):
            raise InputError("standard input cannot be read in chunks; save it to a file")
        return self.source

    def output_name(self, role: str) -> str:
        return self.spellings.get(role) or str(self.outputs[role] or "-")

    def outputs_exist(self) -> bool:
        return all(path and path.exists() for path in self.outputs.values())

    @contextmanager
    def side(self, role: str) -> Iterator[Path]:
        """The path of a side input. Errors in the block are put down to that file."""
        try:
            yield self.sides[role]
        except InputError as error:
            raise InputError(f"--{role} {self.spellings.get(role, self.sides[role])}: {error}") from error

    def write(self, role: str, data: np.ndarray, like: Image) -> Record:
        """Write one output, and return what it adds to the record."""
        if path := self.outputs[role]:
            if path != DISCARD:
                formats.write(path, data, like, CONTENTS[role], provenance=self.provenance)
            return {}
        stream = io.BytesIO()
        suffix = default_suffix(role, self.source)
        formats.write(stream, data, like, CONTENTS[role], suffix=suffix, provenance=self.provenance)
        return {STDOUT: stream.getvalue()}


def default_suffix(role: str, source: Path | bytes) -> str:
    """The format of an output whose name the user has not given, from the input's header."""
    if role in DOCUMENTS:
        return DOCUMENTS[role][0]
    if CONTENTS[role] == "image":
        return formats.default_copy_suffix(source)
    suffix = formats.default_label_suffix(source)
    return ".tif" if suffix == ".png" and CONTENTS[role] in ("memberships", "field") else suffix


@dataclass(frozen=True)
class Reading:
    """How to interpret an input file."""

    axes: str | None = None
    channels: tuple[int, ...] = ()
    nodata: float | None = None
    keep_rgb: bool = False
    spacing: formats.PixelSize | None = None

    def suiting(self, options: Options) -> Reading:
        """Under a colour model or colour centres, an RGB file that happens to be grey stays RGB."""
        centers = () if options.centers is None else options.centers
        channels = options.model.channels if options.model else max(map(np.size, centers), default=1)
        return replace(self, keep_rgb=channels == 3)

    def notes(self, dtype: np.dtype) -> list[str]:
        if self.nodata is None or formats.holds(dtype, self.nodata):
            return []
        return [f"--nodata {self.nodata:g} masks nothing: {dtype} samples cannot have that value"]

    def image(self, files: Files, admit: Admit | None = None) -> Image:
        return formats.read_image(files.source, joined=files.joined, admit=admit, **vars(self))

    def stored(self, files: Files) -> formats.StoredImage:
        return formats.open_image(files.source_on_disk, joined=files.joined, **vars(self))

    def companion(self, files: Files, role: str, like: Image) -> Image:
        """A side image, lined up with `like`."""
        with files.side(role) as path:
            return formats.read_image(path, like=like, **vars(self))


def grid(image: Image) -> tuple[int, ...]:
    """The (T, Z, Y, X) shape."""
    return image.pixels.shape[:1] + image.pixels.shape[2:]


def read_mask(files: Files, like: Image, per_slice: bool = False) -> np.ndarray | None:
    if "mask" not in files.sides:
        return None
    with files.side("mask") as path:
        return np.broadcast_to(formats.read_mask(path, like, per_slice), grid(like))


def read_truth(files: Files, like: Image) -> tuple[np.ndarray | None, np.ndarray | None]:
    """The true labels, and where they are known."""
    if "truth" not in files.sides:
        return None, None
    with files.side("truth") as path:
        truth = formats.read_labels(path, like=like)
    return truth.pixels[:, 0], truth.valid


def common(*masks: np.ndarray | None) -> np.ndarray | None:
    """Where every mask is true. None stands for everywhere."""
    result = None
    for mask in masks:
        if mask is not None:
            result = mask if result is None else result & mask
    return result


def image_bytes(shape: tuple[int, ...], dtype: np.dtype) -> int:
    """The memory for decoding an image: its samples, a copy of them and a validity mask."""
    return math.prod(shape) * (2 * dtype.itemsize + 1)
