"""Count and measure the objects of one label map, and write their table, their numbers and their outlines."""

from __future__ import annotations

import csv
import io
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from fuzzyseg import formats
from fuzzyseg.formats import Image
from fuzzyseg.measuring import Objects, means, measure
from fuzzyseg.measuring.finding import Choice, chosen_labels
from fuzzyseg.workflows import memory, records, scores
from fuzzyseg.workflows.files import DISCARD, STDOUT, Files, Reading, common, image_bytes, read_mask
from fuzzyseg.workflows.records import Record

#: Columns by name, with a row for each object.
Table = dict[str, list[Any]]

_BYTES_A_PIXEL = {"plain": 24, "split": 100, "image": 24, "mask": 3}


@dataclass(frozen=True)
class MeasureJob:
    files: Files
    classes: Choice
    split: bool
    min_size: int
    per_slice: bool
    spacing: formats.PixelSize | None
    max_memory: int
    returns_tables: bool = False
    """For a table of the whole run."""


@dataclass(frozen=True)
class _Scene:
    """A label map with what is measured along with it. The arrays are (T, Z, Y, X) or (T, C, Z, Y, X)."""

    labels: Image
    mask: np.ndarray | None
    image: np.ndarray | None
    chosen: list[int]

    def frames(self, per_slice: bool) -> Iterator[tuple[Record, tuple[Any, ...]]]:
        """How each picture or volume is named in a record, and its index."""
        times, _, depth = self.labels.shape[:3]
        slices: Sequence[Any] = range(depth) if per_slice or depth == 1 else [slice(None)]
        for t, z in itertools.product(range(times), slices):
            yield ({"time": t + 1} if times > 1 else {}) | ({"slice": z + 1} if per_slice else {}), (t, z)


def measure_file(job: MeasureJob) -> Record:
    """A record for each picture or volume under "records", with "tables" and any output for stdout."""
    files, summaries, tables, count = job.files, [], [], 0
    with memory.reservation(job.max_memory) as claim:
        scene = _read(job, claim)
        labels = scene.labels
        numbered = np.zeros(labels.pixels[:, 0].shape, np.uint32)
        for place, index in scene.frames(job.per_slice):
            objects, unit = _measured(job, scene, index)
            summaries.append({"input": files.name} | place | _summary(objects, unit))
            tables.append(_table(objects, files.name, count, place, unit))
            if "polygons" in files.outputs or _wants_numbered_image(files):
                np.add(objects.numbered, np.uint32(count), out=numbered[index], where=objects.numbered != 0)
            count += objects.count
        result = {"records": summaries, "tables": tables if job.returns_tables else []}
        return result | _write(files, numbered, tables, labels)


def _wants_numbered_image(files: Files) -> bool:
    path = files.outputs.get("objects")
    return path is not None and formats.suffix_of(path) != ".csv"


def _write(files: Files, numbered: np.ndarray, tables: list[Table], like: Image) -> Record:
    added: Record = {}
    if "polygons" in files.outputs:
        from fuzzyseg.formats.writing.polygons import geojson

        rows = [
            dict(zip(each, row, strict=True)) for each in tables for row in zip(*each.values(), strict=True)
        ]
        text = geojson(numbered, rows, like.geometry, formats.signature("polygons", files.provenance))
        added |= write_text(files.outputs["polygons"], text)
    if "objects" not in files.outputs:
        return added
    if not _wants_numbered_image(files):
        return added | write_text(files.outputs["objects"], objects_csv(tables))
    marked = replace(files, provenance=files.provenance | {"numbered": True})
    return added | marked.write("objects", numbered[:, None].astype(np.min_scalar_type(numbered.max())), like)


def _read(job: MeasureJob, claim: memory.Claim) -> _Scene:
    files = job.files

    def admit(shape: tuple[int, ...], dtype: np.dtype) -> None:
        pixels, frame = math.prod(shape) // shape[1], math.prod(shape[3 if job.per_slice else 2 :])
        kept = 4 + sum(_BYTES_A_PIXEL[role] for role in files.sides)
        claim(
            image_bytes(shape, dtype)
            + kept * pixels
            + _BYTES_A_PIXEL["split" if job.split else "plain"] * frame
        )

    labels = formats.read_labels(files.source, admit=admit, with_footprint=True)
    mask, image = common(labels.valid, read_mask(files, labels, job.per_slice)), None
    if "image" in files.sides:
        side = Reading().companion(files, "image", labels)
        image = (
            side.pixels
            if side.valid is None
            else np.where(side.valid[:, None], side.pixels, np.float32("nan"))
        )
        image = np.broadcast_to(image, (labels.shape[0], *image.shape[1:]))
    values, choice = labels.pixels[:, 0], job.classes
    source: Any = files.source
    source = formats.slice_files(source)[0] if labels.kind == "stack" else source
    is_ours = formats.signed_content(source) == "labels"
    if is_ours and (formats.provenance_of(source) or {}).get("options", {}).get("numbered"):
        choice = choice or "all"
    elif is_ours:  # 0 was not segmented, and an image of one class has nothing but label 1
        mask = mask if values.all() else common(mask, values != 0)
        choice = choice or (None if values.max() > 1 else ())
    chosen = chosen_labels(values, choice, mask).tolist()
    return _Scene(formats.with_spacing(labels, job.spacing), mask, image, chosen)


def _measured(job: MeasureJob, scene: _Scene, index: tuple[Any, ...]) -> tuple[Objects, str | None]:
    like, (t, z) = scene.labels, index
    labels = like.pixels[t, 0, z]
    objects = measure(
        labels,
        scene.chosen,
        image=None if scene.image is None else scene.image[t, :, z],
        channel_axis=0,
        mask=None if scene.mask is None else scene.mask[index],
        spacing=like.spacing and like.spacing[-labels.ndim :],
        split=job.split,
        min_size=job.min_size,
    )
    table = objects.table
    if labels.ndim == 3 and like.spacing and like.geometry.z_step_unknown:
        table |= dict.fromkeys(("volume", "length", "centroid_z"), np.full(objects.count, math.nan))
        return objects, None
    if labels.ndim == 2 and like.geometry.map_affine is not None:
        _place_on_map(objects, like)
    return objects, scores.unit_of(like, labels.ndim)


def _place_on_map(objects: Objects, like: Image) -> None:
    """Centroids become map coordinates, and sizes those on the ground where each object lies."""
    table, (affine, ground) = objects.table, (like.geometry.map_affine, like.geometry.area_scale)
    y, x = table["pixel_y"], table["pixel_x"]
    assert affine is not None
    table["centroid_x"], table["centroid_y"] = affine[:2, :2] @ [x + 0.5, y + 0.5] + affine[:2, 3:]
    if ground is not None:
        inside = np.nonzero(objects.numbered)
        table["area"] = table["area"] * means(objects.numbered[inside], ground(*inside))
        table["length"] = objects.runs.lengths(np.column_stack(ground.steps(y, x)))


def _summary(objects: Objects, unit: str | None) -> Record:
    fields = list(objects.summary().items())
    return dict([*fields[:2], ("unit", unit), *fields[2:]])


def _table(objects: Objects, name: str, first: int, place: Record, unit: str | None) -> Table:
    """Objects are numbered through the whole file, from `first` + 1."""
    columns = {
        "input": name,
        **objects.table,
        "object": objects.table["object"] + first,
        "unit": unit,
        **place,
    }
    return {
        key: value.tolist() if isinstance(value, np.ndarray) else [value] * objects.count
        for key, value in columns.items()
    }


def objects_csv(tables: Sequence[Table]) -> str:
    names = dict.fromkeys(["input", "object", *(name for table in tables for name in table)])
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(names)
    for table in tables:
        columns = (_cells(table.get(name) or [None] * len(table["object"])) for name in names)
        writer.writerows(zip(*columns, strict=True))
    return text.getvalue()


def _cells(column: list[Any]) -> list[Any]:
    if column and type(column[0]) in (int, float) and not math.isnan(sum(column)):
        return column
    cells = {value: records.csv_cell(value) for value in set(column)}
    return [cells[value] for value in column]


def write_text(path: Path | None, text: str) -> Record:
    """Write one output, and return what it adds to the record. None stands for stdout."""
    data = text.encode("utf-8", "surrogateescape")
    if path is None:
        return {STDOUT: data}
    if path != DISCARD:
        with formats.atomic(path) as temporary:
            temporary.write_bytes(data)
    return {}
