"""Numbered slices in files of their own, read as one volume."""

from __future__ import annotations

import glob
import itertools
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from pathlib import Path

import numpy as np

from fuzzyseg.errors import InputError
from fuzzyseg.formats import kinds
from fuzzyseg.formats.faults import reading
from fuzzyseg.formats.image import describe_shape, rearranged
from fuzzyseg.formats.raster import Raster, Region
from fuzzyseg.formats.writing.signatures import signed_content

_NUMBER = re.compile(r"\d+")


def is_stack(path: Path) -> bool:
    """Whether it is a glob, or a folder of images other than DICOM."""
    if not path.is_dir():
        return glob.has_magic(str(path)) and not path.exists()
    return not kinds.is_zarr(path) and not kinds.dicom_files(path) and bool(_images(path))


def slice_files(path: Path) -> list[Path]:
    """The slices in a folder or matched by a glob, by rising number."""
    files = _images(path)
    if not files:
        raise InputError("no such file, and no image matches it; check the path")
    groups = defaultdict(list)
    for file in files:
        groups[_NUMBER.sub("#", str(file).lower())].append(file)
    # The results of earlier runs may lie among the slices, and be as many.
    usual = max(groups, key=lambda pattern: (len(groups[pattern]), not signed_content(groups[pattern][0])))
    files = groups.pop(usual)
    if strays := [file for file in itertools.chain(*groups.values()) if not signed_content(file)]:
        raise InputError(
            f"{strays[0].name} is not named like the slices ({Path(usual).name}); move it, or give a quoted glob"
        )
    numbers = {file: list(map(int, _NUMBER.findall(str(file)))) for file in files}
    files.sort(key=numbers.__getitem__)
    # The first number that varies counts the slices. Later ones may be a position or a time.
    counts = next(
        (column for column in zip(*map(numbers.get, files), strict=True) if len(set(column)) > 1), None
    )
    steps = np.diff(counts or [0] * len(files)).tolist()
    for (before, after), step in zip(itertools.pairwise(files), steps, strict=True):
        if step == 0:
            raise InputError(
                f"{before.name} and {after.name} have the same slice number; "
                "give a quoted glob that picks one channel or series"
            )
        if step > min(steps) > 0:
            raise InputError(f"a slice is missing between {before.name} and {after.name}; restore it")
    return files


def _images(path: Path) -> list[Path]:
    if path.is_dir():
        return sorted(filter(kinds.looks_like_image, path.iterdir()))
    folder = next(parent for parent in path.parents if parent.is_dir())  # its name may hold brackets
    return sorted(filter(kinds.looks_like_image, folder.glob(str(path.relative_to(folder)))))


def open_stack(files: list[Path], open_file: Callable[[Path], Raster]) -> Raster:
    first = None
    for file in files:
        with reading(file.name):
            raster = open_file(file)
            first = first or raster
            _require_alike(raster, first, files[0].name)
    assert first is not None
    volume = _volume(first, _Slices(tuple(files), open_file))
    footprint = first.footprint and _volume(
        first.footprint, _Slices(tuple(files), open_file, footprints=True)
    )
    return replace(
        volume,
        coding=first.coding,
        footprint=footprint,
        spacing=first.spacing and (first.spacing[2], *first.spacing[1:]),
        unit=first.unit,
        geometry=replace(first.geometry, axes="", axes_guessed=False, affine=None, z_step_unknown=True),
    )


def _require_alike(raster: Raster, first: Raster, first_name: str) -> None:
    if raster.kind == "dicom":
        raise InputError("DICOM slices are ordered by position; give their folder")
    if raster.doubt or raster.sizes[0] * raster.sizes[2] > 1:
        raise InputError(f"it holds {describe_shape(raster.sizes)}, not one slice; move it away")
    if raster.sizes[2:] != first.sizes[2:]:
        raise InputError(
            f"its shape is {describe_shape(raster.sizes)} but {first_name}'s is {describe_shape(first.sizes)}; "
            "give slices of one size"
        )
    if repr(_storage(raster)) != repr(_storage(first)):  # as text, so that NaN equals NaN
        raise InputError(
            f"its sample type, channels, palette or scaling differ from {first_name}'s; save the slices alike"
        )


def _storage(raster: Raster) -> list[object]:
    coding = [getattr(raster.coding, field.name) for field in fields(raster.coding)]
    coding = [part.tobytes() if isinstance(part, np.ndarray) else part for part in coding]
    return [raster.dtype.name, raster.sizes[1], raster.footprint is None, *coding]


def _volume(first: Raster, slices: _Slices) -> Raster:
    _, channels, _, height, width = first.sizes
    tile = first.by_axis(first.chunks or first.shape)[3:]
    axes, last = ("ZYXC", (channels,)) if channels > 1 else ("ZYX", ())
    shape, dtype = (len(slices.files), height, width, *last), first.dtype.newbyteorder("=")
    return Raster("stack", replace(slices, dtype=dtype), shape, dtype, axes, (1, *tile, *last))


@dataclass(frozen=True)
class _Slices:
    """Each file is opened when it is read, so that a volume of thousands pickles small."""

    files: tuple[Path, ...]
    open_file: Callable[[Path], Raster]
    footprints: bool = False
    dtype: np.dtype | None = None

    def __getitem__(self, region: Region) -> np.ndarray:
        block = np.empty([part.stop - part.start for part in region], self.dtype)
        for file, plane in zip(self.files[region[0]], block, strict=True):
            with reading(file.name):
                raster = self.open_file(file)
                raster = (self.footprints and raster.footprint) or raster
                values = raster.read(slice(None), (slice(None), *region[1:3]))
                plane[...] = rearranged(values, "TCZYX", "YXC"[: plane.ndim])[:, :, *region[3:]]
        return block
