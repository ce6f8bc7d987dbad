"""Writing results so that they line up with their input, whole or block by block."""

from __future__ import annotations

import io
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO, Self

import numpy as np

from fuzzyseg.errors import InputError
from fuzzyseg.formats import kinds, staging
from fuzzyseg.formats.faults import writing
from fuzzyseg.formats.image import AXES, Image, Metadata, rearranged
from fuzzyseg.formats.intensities import full_scale
from fuzzyseg.formats.output import Output, Provenance, signature
from fuzzyseg.formats.raster import Region
from fuzzyseg.formats.stored import StoredImage, bounded

_KINDS_WITH_ALPHA = ("png", "tiff", "webp")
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
        array, output = _prepared(data, like, content, suffix)
        output = replace(output, signature=signature(content, provenance))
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


def _prepared(data: np.ndarray, like: Image, content: str, suffix: str) -> tuple[np.ndarray, Output]:
    """The array as the format stores it, and its description."""
    kind = kinds.KIND_OF_SUFFIX[suffix]
    if content == "image" and kind not in kinds.ARRAY_KINDS:
        data = _as_unsigned(data, like)
    output = _describe(data.shape, np.dtype(_SAMPLE_TYPES.get(content, data.dtype)), like, content, suffix)
    data = _as_content(data, output)
    if content == "image":
        data, output = _restore_missing(data, output, like, kind)
    elif content == "binary":
        output = replace(output, footprint=like.valid)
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

    def write(self, t: int, region: Region, data: np.ndarray) -> None:
        """Store (C, Z, Y, X) `data` at a (z, y, x) region, made of whole blocks, of frame `t`."""
        frames, channels, *shape = self.output.shape
        t, region = range(frames)[t], bounded(region, tuple(shape))
        for part, step, length in zip(region, self.block, shape, strict=True):
            if part.start % step or (part.stop % step and part.stop != length):
                raise ValueError(f"{region} is not made of whole blocks of {self.block}")
        expected = (channels, *(part.stop - part.start for part in region))
        if data.shape != expected:
            raise ValueError(f"the region has shape {expected}, but the data {data.shape}")
        index = dict(zip(AXES, (slice(t, t + 1), slice(0, channels), *region), strict=True))
        data = _as_content(data, self.output).astype(self.output.dtype, casting="safe", copy=False)
        with writing(self.target):
            if not self.temporary.exists():
                raise InputError("its temporary file is gone, or not on a shared file system; run again")
            region = tuple(index.get(axis, slice(0, 1)) for axis in self.axes)
            self.array[region] = rearranged(data, "CZYX", self.axes)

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
    classes: int = 1,
    provenance: Provenance | None = None,
) -> ChunkWriter:
    """Start "labels", "binary" or "memberships" (of `classes`), to be written in (z, y, x) blocks."""
    path, suffix = Path(path).absolute(), kinds.suffix_of(path)
    dtype = np.dtype(_SAMPLE_TYPES.get(content, np.uint8))
    shape = (like.shape[0], classes if content == "memberships" else 1, *like.shape[2:])
    with writing(path):
        kind = kinds.output_kind(suffix, content)
        kinds.check_chunked_output(path)
        module, output = kinds.module_for(kind), _describe(shape, dtype, like, content, suffix)
        output = replace(output, signature=signature(content, provenance))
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


def _describe(shape: tuple[int, ...], dtype: np.dtype, like: Metadata, content: str, suffix: str) -> Output:
    metadata = Metadata(
        spacing=like.spacing, unit=like.unit, kind=like.kind, geometry=replace(like.geometry, alpha=None)
    )
    is_colour = shape[1] == 3 and (content == "overlay" or (content == "image" and like.is_colour))
    is_geotiff = like.geometry.geotiff_tags and kinds.KIND_OF_SUFFIX[suffix] == "tiff"
    nodata = {"labels": 0, "memberships": math.nan}.get(content) if is_geotiff else None
    return Output(shape, dtype, content, suffix, metadata, signature(content), is_colour, nodata=nodata)


def _restore_missing(data: np.ndarray, output: Output, like: Image, kind: str) -> tuple[np.ndarray, Output]:
    """Mark the invalid pixels of `like` in a copy, in the input's own way where the format allows."""
    alpha, nodata, valid = like.geometry.alpha, like.geometry.nodata, like.valid
    is_float = data.dtype.kind == "f"
    takes_alpha = kind in _KINDS_WITH_ALPHA and (output.is_colour or data.shape[1] == 1)
    if nodata is not None and not holds(data.dtype, nodata):
        nodata = None
    if nodata is not None and kind == "tiff" and alpha is None:
        return _filled(data, valid, nodata), replace(output, nodata=nodata)
    if takes_alpha and (alpha is not None or (valid is not None and not is_float)):
        opacity = np.full((), 1.0) if alpha is None else alpha / np.float32(full_scale(alpha.dtype))
        opacity = opacity * (True if valid is None else valid) * full_scale(data.dtype)
        opacity = (opacity if is_float else opacity.round()).astype(data.dtype)
        data = data if nodata is None else _filled(data, valid, nodata)
        data = np.concatenate([data, opacity[:, None]], axis=1)
        return data, replace(output, shape=data.shape, has_alpha=True)
    if valid is None:
        return data, output
    if kind not in kinds.ARRAY_KINDS:
        raise InputError(f"{output.suffix} cannot mark transparent or nodata pixels; write .png or .tif")
    if nodata is not None and not is_float and like.kind == kind:  # the user's --nodata marks the copy too
        return _filled(data, valid, nodata), output
    data = data.astype(np.result_type(data.dtype, np.float32), copy=False)
    return _filled(data, valid, math.nan), replace(output, dtype=data.dtype)


def holds(dtype: np.dtype, value: float) -> bool:
    if dtype.kind == "f":
        return not math.isfinite(value) or abs(value) <= float(np.finfo(dtype).max) * 1.0001
    return float(value).is_integer() and np.iinfo(dtype).min <= value <= np.iinfo(dtype).max


def _filled(data: np.ndarray, valid: np.ndarray | None, nodata: float) -> np.ndarray:
    """`nodata` where not valid, and nowhere else: a valid pixel that noise moved onto it steps aside."""
    if data.dtype.kind == "f":
        largest = float(np.finfo(data.dtype).max)
        fill = data.dtype.type(min(max(nodata, -largest), largest) if math.isfinite(nodata) else nodata)
        beside = np.nextafter(fill, data.dtype.type(0 if nodata else 1))
    else:
        fill = data.dtype.type(nodata)
        beside = fill - 1 if nodata == full_scale(data.dtype) else fill + 1
    data = np.where(data == fill, beside, data)
    return data if valid is None else np.where(valid[:, None], data, fill)
