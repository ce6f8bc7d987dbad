"""NumPy's .npy files. Only the header is parsed, so pickled objects are never loaded."""

from __future__ import annotations

import io
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.lib import format as npy_format

from fuzzyseg.formats.output import Output
from fuzzyseg.formats.raster import Raster, Source, bare_array, open_binary, require_size
from fuzzyseg.formats.raw import RawArray, bytes_of, reserve


def open_raster(source: Source) -> Raster:
    with open_binary(source) as file:
        is_first_version = npy_format.read_magic(file) == (1, 0)
        read = npy_format.read_array_header_1_0 if is_first_version else npy_format.read_array_header_2_0
        shape, fortran_order, dtype = read(file)
        array = RawArray(source, file.tell(), shape, dtype, fortran_order)
    if not dtype.hasobject:
        require_size(source, array.end)
    return bare_array("npy", array, shape, dtype, array.chunks if shape else ())


def axes_for(output: Output) -> str:
    return output.array_axes()


def save(file: BinaryIO, array: np.ndarray, output: Output) -> None:
    file.write(_header(output))
    file.write(bytes_of(array.T if _is_fortran(output) else array))


def create(path: Path, output: Output, block: tuple[int, ...]) -> RawArray:
    shape = output.shape_as(axes_for(output))
    return reserve(path, _header(output), shape, output.dtype, _is_fortran(output))


def _is_fortran(output: Output) -> bool:
    """Like the arrays that nibabel gives."""
    return output.like.kind == "nifti"


def _header(output: Output) -> bytes:
    header, shape = io.BytesIO(), output.shape_as(axes_for(output))
    fields = {"descr": output.dtype.str, "fortran_order": _is_fortran(output), "shape": shape}
    npy_format.write_array_header_1_0(header, fields)
    return header.getvalue()
