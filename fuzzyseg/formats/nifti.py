"""NIfTI-1 and NIfTI-2, plain or gzipped. nibabel reads and makes the headers."""

from __future__ import annotations

import gzip
import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
from nibabel.nifti1 import Nifti1Extension, Nifti1Header
from nibabel.nifti2 import Nifti2Header

from fuzzyseg.errors import InputError
from fuzzyseg.formats import units
from fuzzyseg.formats.image import Geometry, Spacing
from fuzzyseg.formats.output import Output
from fuzzyseg.formats.raster import (
    Coding,
    Raster,
    Region,
    Source,
    all_bytes,
    checked_spacing,
    open_binary,
    require_size,
    truncated,
)
from fuzzyseg.formats.raw import RawArray, bytes_of, reserve

# The only fields copied to an output: descriptions and extensions may name the patient.
_GEOMETRY_FIELDS = (
    *("pixdim", "xyzt_units", "toffset", "qform_code", "sform_code", "srow_x", "srow_y", "srow_z"),
    *("quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
)
_UNITS = {1: "m", 2: "mm", 3: "um"}
_LONGEST_NIFTI1_SIDE = 32767


def open_raster(source: Source) -> Raster:
    with _opened(source) as file:
        header, is_gzipped = _read_header(file), isinstance(file, gzip.GzipFile)
    shape, dtype = header.get_data_shape(), header.get_data_dtype()
    if len(shape) < 2 or math.prod(shape[5:]) > 1:
        raise InputError(f"an array of shape {shape} is not an image; it must have 2 to 5 axes")
    shape = shape[:5]
    axes = order = "XYZTC"[: len(shape)]
    is_rgb = dtype.names is not None and "C" not in axes
    if is_rgb:
        shape, axes, dtype = (len(dtype), *shape), "C" + axes, np.dtype(np.uint8)
    offset = max(header.get_data_offset(), header.single_vox_offset)
    array = RawArray(source, offset, shape, dtype, fortran_order=True)
    if not is_gzipped:
        require_size(source, array.end)
    slope, intercept = header.get_slope_inter()
    return Raster(
        "nifti",
        _Gzipped(array) if is_gzipped else array,
        shape,
        dtype,
        axes,
        None if is_gzipped else array.chunks,
        coding=Coding(
            colour="rgb" if is_rgb else None,
            alpha=3 if is_rgb and shape[0] == 4 else None,
            rescale=None if slope is None or (slope, intercept) == (1, 0) else (slope, intercept),
        ),
        spacing=_spacing(header),
        unit=_UNITS.get(int(header["xyzt_units"]) % 8, "mm"),
        geometry=Geometry(
            axes=order,
            affine=header.get_best_affine() if header["sform_code"] or header["qform_code"] else None,
            nifti_fields={name: header[name] for name in ("sizeof_hdr", *_GEOMETRY_FIELDS)},
        ),
    )


def read_signature(path: Path) -> str | None:
    """Other programs pass extensions on to the files that they derive, but write their own description."""
    with _opened(path) as file:
        header = _read_header(file)
        if not header["descrip"].item().startswith(b"fuzzyseg "):
            return None
        file.seek(0)
        comments = header.from_fileobj(file, check=False).extensions
    return comments[0].get_content().decode() if comments else None


@contextmanager
def _opened(source: Source) -> Iterator[Any]:
    """nibabel would go by the suffix, which may be wrong or missing."""
    with open_binary(source) as file:
        is_gzipped = file.read(2) == b"\x1f\x8b"
        file.seek(0)
        yield gzip.GzipFile(fileobj=file) if is_gzipped else file


def _read_header(file: BinaryIO) -> Any:
    """Without its extensions: they are often malformed, and say nothing about the voxels."""
    start = file.read(Nifti2Header.sizeof_hdr)
    version = next((v for v in (Nifti2Header, Nifti1Header) if v.may_contain_header(start)), None)
    if version is None and len(start) < Nifti1Header.sizeof_hdr and not isinstance(file, gzip.GzipFile):
        raise truncated("the NIfTI header is incomplete")
    if version is None and isinstance(file, gzip.GzipFile):
        raise InputError("a gzip file that is not NIfTI is not supported; unpack it first")
    header = version and version(start[: version.sizeof_hdr], check=False)
    if header is None or header["magic"] != header.single_magic:
        raise InputError("a separate .hdr and .img pair is not supported; convert it to .nii")
    # The reference library reads these so, where nibabel raises.
    header["pixdim"][0] = -1 if header["pixdim"][0] < 0 else 1
    header["scl_inter"] = np.nan_to_num(header["scl_inter"], posinf=0, neginf=0)
    return header


def _spacing(header: Any) -> Spacing | None:
    x, y, z = (float(str(abs(step) or 1)) for step in header["pixdim"][1:4])  # 0.8, not 0.800000012
    steps = header.get_sform()[:3, :3]
    if header["sform_code"] and np.allclose(np.linalg.norm(steps, axis=0), (x, y, z), rtol=1e-3):
        z *= round(abs(np.linalg.det(_directions(steps))), 5)  # a slanted step is longer than the gap
    return checked_spacing(z, y, x)


def _directions(steps: np.ndarray) -> np.ndarray:
    return steps / np.linalg.norm(steps, axis=0)


@dataclass(frozen=True)
class _Gzipped:
    array: RawArray

    def __getitem__(self, region: Region) -> np.ndarray:
        array, packed = self.array, all_bytes(self.array.source)
        # libdeflate is twice as fast as zlib, but takes only a file that is one gzip member of known size.
        if int.from_bytes(packed[-4:], "little") == array.end:
            data = imagecodecs.gzip_decode(packed, out=np.empty(array.end, np.uint8).data)
        else:
            data = gzip.GzipFile(fileobj=io.BytesIO(packed)).read()
        if len(data) < array.end:
            raise truncated(f"{len(data):,} of {array.end:,} bytes")
        return np.ndarray(array.shape, array.dtype, data, array.offset, order="F")[region]


def axes_for(output: Output) -> str:
    like = output.like
    keeps_order = like.kind in ("nifti", "npy") and like.geometry.axes
    axes = (like.geometry.axes if keeps_order else output.needed("XYZT")).replace("C", "")
    if like.kind == "dicom" or (like.kind != "nifti" and "T" in axes):
        axes = "XYZ" + "T" * ("T" in axes)
    if _is_rgb(output):
        return "C" + axes
    if output.size("T") == 1 and (output.content == "memberships" or "C" in like.geometry.axes):
        axes = axes.replace("T", "")
    if output.content == "memberships":
        return axes.ljust(3, "1") + "C"
    if output.size("C") == 1:
        return axes
    return (
        like.geometry.axes if like.kind == "nifti" and "C" in like.geometry.axes else axes.ljust(4, "1") + "C"
    )


def save(file: BinaryIO, array: np.ndarray, output: Output) -> None:
    parts = [_header(output), bytes_of(array.T)]
    file.writelines(
        [imagecodecs.gzip_encode(b"".join(parts), level=1)] if output.suffix == ".nii.gz" else parts
    )


def create(path: Path, output: Output, block: tuple[int, ...]) -> RawArray:
    return reserve(path, _header(output), output.shape_as(axes_for(output)), output.dtype, fortran=True)


def _is_rgb(output: Output) -> bool:
    return output.is_colour and output.dtype == np.uint8


def _header(output: Output) -> bytes:
    fields = output.like.geometry.nifti_fields
    shape = output.shape_as(axes_for(output))[_is_rgb(output) :]
    is_second = max(shape) > _LONGEST_NIFTI1_SIDE or fields.get("sizeof_hdr") == Nifti2Header.sizeof_hdr
    header: Any = Nifti2Header() if is_second else Nifti1Header()
    header.set_data_dtype("RGB" if _is_rgb(output) else output.dtype)
    header.set_data_shape(shape)
    header["descrip"] = f"fuzzyseg {output.content}"
    header.extensions.append(Nifti1Extension("comment", output.signature.encode()))
    header.set_slope_inter(1, 0)
    if fields:
        for name in _GEOMETRY_FIELDS:
            header[name] = fields[name]
    else:
        _place(header, output)
    encoded = io.BytesIO()
    header.write_to(encoded)
    return encoded.getvalue()


def _place(header: Any, output: Output) -> None:
    """The geometry of an input that is not NIfTI."""
    like = output.like
    unit = str(like.unit) if like.unit in _UNITS.values() else "mm"
    affine, code = like.geometry.affine, "scanner"
    if affine is None:
        steps = [units.converted(step, like.unit, unit) for step in like.spacing or (1, 1, 1)]
        affine, code = np.diag([*steps[::-1], 1]), "aligned"
    # The qform cannot hold the shear of a tilted gantry. With upright slices its voxels keep their volume.
    upright, normal = affine.copy(), _directions(np.cross(affine[:3, 0], affine[:3, 1]))
    upright[:3, 2] = normal * (normal @ affine[:3, 2])
    header.set_qform(upright, code)
    header.set_sform(affine, code)
    interval = like.geometry.frame_interval
    header.set_xyzt_units({"m": "meter", "um": "micron"}.get(unit, "mm"), "sec" if interval else None)
    header["pixdim"][4] = interval or 1
