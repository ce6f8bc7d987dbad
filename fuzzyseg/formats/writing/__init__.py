"""Writing results so that they line up with their input, whole or block by block."""

from __future__ import annotations

import io
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Self

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

from fuzzyseg.errors import InputError
from fuzzyseg.formats import kinds, staging
from fuzzyseg.formats.faults import writing
from fuzzyseg.formats.image import AXES, Image, Metadata, rearranged
from fuzzyseg.formats.output import Output, Provenance, signature
from fuzzyseg.formats.raster import Region
from fuzzyseg.formats.stored import StoredImage, bounded
from fuzzyseg.formats.writing.missing import marked, with_marking

_SAMPLE_TYPES = {"binary": np.uint8, "memberships": np.float32, "field": np.float32}
_WHOLE_ZARR_BLOCK = (16, 512, 512)


def write(
    target: Path | BinaryIO,
    data: np.ndarray,
    like: Image,
    content: str,
    *,
    suffix: str | None = None,
    provenance: Provenance | None = None,
) -> None:
    """Write (T, C, Z, Y, X) `data` with the geometry of `like`, to a path (atomically) or a stream.

    `content` is "labels", "binary", "memberships", "image", "overlay" or "field". An "image" gets back the
    transparency or nodata of `like`. It keeps its own sample type, except that picture formats such as PNG
    take it rounded if `like` is an integer image.
    """
    path = Path(target) if isinstance(target, Path | str) else None
    suffix = suffix or (kinds.suffix_of(path) if path else like.label_suffix)
    with writing(path or "standard output"):
        kind = kinds.output_kind(suffix, content)
        module = kinds.module_for(kind)
        array, output = _prepared(data, like, content, suffix, provenance)
        if path is None:
            if kind == "zarr":
                raise InputError("a Zarr store is a folder; name an output path")
            encoded = io.BytesIO()
            module.save(encoded, array, output)
            target.write(encoded.getbuffer())  # type: ignore[union-attr]
            return
    with staging.atomic(path) as temporary, writing(path):
        if kind == "zarr":
            module.create(temporary, output, _WHOLE_ZARR_BLOCK)[tuple(map(slice, array.shape))] = array
        else:
            with temporary.open("xb") as file:
                module.save(file, array, output)


def check_writable(path: Path, like: Image, content: str) -> None:
    """Raise now what `write` would after the work, if a picture format cannot hold this result for `like`."""
    suffix = kinds.suffix_of(path)
    if kinds.output_kind(suffix, content) not in kinds.ARRAY_KINDS:
        shape = (like.shape[0], 1, *like.shape[2:])
        with writing(path):
            if content == "image":
                _prepared(like.pixels, like, content, suffix)
            else:
                output = _describe(shape, np.dtype(np.uint8), like, content, suffix)
                kinds.module_for(kinds.KIND_OF_SUFFIX[suffix]).axes_for(output)


def _prepared(
    data: np.ndarray, like: Image, content: str, suffix: str, provenance: Provenance | None = None
) -> tuple[np.ndarray, Output]:
    """The array as the format stores it, and its description."""
    kind = kinds.KIND_OF_SUFFIX[suffix]
    if content == "image" and kind not in kinds.ARRAY_KINDS:
        data = _as_unsigned(data, like)
    output = _describe(data.shape, data.dtype, like, content, suffix, provenance)
    if content == "binary":
        output = replace(output, footprint=like.valid)
    data = marked(_as_content(data, output), output, like.valid, like.alpha)
    return rearranged(data, AXES, kinds.module_for(kind).axes_for(output)), output


@dataclass(frozen=True)
class ChunkWriter:
    """An output being written under a temporary name. Copies in other processes may `write` to it.

    As a context manager it commits on success and discards otherwise.
    """

    target: Path
    temporary: Path
    output: Output
    axes: str
    block: tuple[int, ...]
    array: Any

    def write(self, t: int, region: Region, data: np.ndarray, valid: np.ndarray | None = None) -> None:
        """Store (C, Z, Y, X) `data` at a (z, y, x) region, made of whole blocks, of frame `t`.

        An "image" is marked as missing where it is not `valid`.
        """
        frames, channels, *shape = self.output.shape
        t, region = range(frames)[t], bounded(region, tuple(shape))
        for part, step, length in zip(region, self.block, shape, strict=True):
            if part.start % step or (part.stop % step and part.stop != length):
                raise ValueError(f"{region} is not made of whole blocks of {self.block}")
        expected = (channels - self.output.has_alpha, *(part.stop - part.start for part in region))
        if data.shape != expected:
            raise ValueError(f"the region has shape {expected}, but the data {data.shape}")
        index = dict(zip(AXES, (slice(t, t + 1), slice(0, channels), *region), strict=True))
        data = marked(
            _as_content(data[None], self.output), self.output, None if valid is None else valid[None], None
        )
        data = data.astype(self.output.dtype, casting="safe", copy=False)
        with writing(self.target):
            if not self.temporary.exists():
                raise InputError("its temporary file is gone, or not on a shared file system; run again")
            region = tuple(index.get(axis, slice(0, 1)) for axis in self.axes)
            self.array[region] = rearranged(data, AXES, self.axes)

    def commit(self) -> None:
        """Give the output its name. Call it once, after every block has been written."""
        try:
            if self.output.suffix == ".nii.gz":
                _publish_compressed(self.temporary, self.target)
            else:
                with writing(self.target):
                    staging.publish(self.temporary, self.target)
        finally:
            self.discard()

    def discard(self) -> None:
        staging.discard(self.temporary)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure is None:
            self.commit()
        else:
            self.discard()


def create_output(
    path: Path,
    like: Image | StoredImage,
    content: str,
    *,
    block: tuple[int, int, int],
    channels: int = 1,
    dtype: DTypeLike | None = None,
    provenance: Provenance | None = None,
) -> ChunkWriter:
    """Start an output of any content that `write` takes, to be written in (z, y, x) blocks.

    `channels` counts the classes of memberships. `dtype` is for an "image", or labels of over 8 bits.
    """
    path, suffix = Path(path).absolute(), kinds.suffix_of(path)
    shape = (like.shape[0], channels, *like.shape[2:])
    with writing(path):
        module = kinds.module_for(kinds.output_kind(suffix, content))
        kinds.check_chunked_output(path)
        output = _describe(
            shape, np.dtype(np.uint8 if dtype is None else dtype), like, content, suffix, provenance
        )
        temporary = staging.temporary_for(path)
        try:
            array = module.create(temporary, output, block)
        except BaseException:
            staging.discard(temporary)
            raise
    return ChunkWriter(path, temporary, output, module.axes_for(output), block, array)


def _publish_compressed(plain: Path, target: Path) -> None:
    """gzip cannot be written out of order, so the blocks went into a plain file first."""
    import gzip
    import shutil

    with (
        staging.atomic(target) as temporary,
        plain.open("rb") as source,
        temporary.open("xb") as file,
        gzip.GzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0) as compressed,
    ):
        shutil.copyfileobj(source, compressed)


def _as_content(data: np.ndarray, output: Output) -> np.ndarray:
    if output.content == "binary":
        return (data != 0) * np.uint8(255)
    if output.content in ("memberships", "field"):
        data = data.astype(np.float32, copy=False)
    if output.content == "memberships" and output.nodata is not None:
        data = np.where(data.any(axis=-4, keepdims=True), data, np.float32(output.nodata))
    return data


def _as_unsigned(data: np.ndarray, like: Image) -> np.ndarray:
    """For a picture format: values derived from an integer image, as whole numbers again where they fit."""
    dtype = like.pixels.dtype
    if dtype.kind == "f" or data.dtype.kind == "u":
        return data
    whole = data if like.valid is None else np.where(like.valid[:, None], data, 0)
    whole = np.nan_to_num(whole).round().clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    if whole.min() < 0 or whole.max() > np.iinfo(np.uint16).max:
        return data
    return whole.astype(np.uint8 if dtype.itemsize == 1 else np.uint16)


def _describe(
    shape: tuple[int, ...],
    dtype: np.dtype,
    like: Image | StoredImage,
    content: str,
    suffix: str,
    provenance: Provenance | None = None,
) -> Output:
    geometry = like.geometry.respaced or like.geometry
    metadata = Metadata(spacing=like.spacing, unit=like.unit, kind=like.kind, geometry=geometry)
    is_colour = shape[1] == 3 and (content == "overlay" or (content == "image" and like.is_colour))
    is_geotiff = like.geometry.is_georeferenced and kinds.KIND_OF_SUFFIX[suffix] == "tiff"
    nodata = {"labels": 0, "memberships": math.nan}.get(content) if is_geotiff else None
    dtype = np.dtype(_SAMPLE_TYPES.get(content, dtype))
    output = Output(
        shape, dtype, content, suffix, metadata, signature(content, provenance), is_colour, nodata=nodata
    )
    return with_marking(output, like) if content == "image" else output
