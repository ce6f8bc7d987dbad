"""Zarr arrays and OME-Zarr images in a local folder."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from fuzzyseg.errors import InputError
from fuzzyseg.formats import units
from fuzzyseg.formats.image import AXES, Geometry
from fuzzyseg.formats.output import Output
from fuzzyseg.formats.raster import Raster, Region, bare_array, checked_spacing

try:
    import zarr
    from zarr.storage import LocalStore
except ImportError:
    raise InputError("Zarr needs the zarr package; run: pip install 'fuzzyseg[cluster]'") from None

_AXIS_TYPES = {"T": "time", "C": "channel"}
_OWN_ATTRIBUTES = "fuzzyseg"


@dataclass(frozen=True)
class _Array:
    """Opened anew for each access, so that it pickles small and holds nothing."""

    folder: Path

    def __getitem__(self, region: Region) -> np.ndarray:
        return np.asarray(zarr.open_array(LocalStore(self.folder), mode="r")[region])

    def __setitem__(self, region: Region, block: np.ndarray) -> None:
        zarr.open_array(LocalStore(self.folder), mode="r+")[region] = block


def open_raster(folder: Path) -> Raster:
    node: Any = zarr.open(LocalStore(folder), mode="r")
    if isinstance(node, zarr.Array):
        return _plain(folder, node)
    multiscales = node.attrs.get("ome", node.attrs).get("multiscales")
    if multiscales:
        return _ome(folder, node, multiscales[0])
    arrays = dict(node.arrays())
    if len(arrays) != 1:
        names = ", ".join(sorted(node.keys())[:5]) or "nothing"
        raise InputError(
            f"a Zarr group that holds {names} is not one image; name an array or image inside it"
        )
    name, array = arrays.popitem()
    return _plain(folder / name, array)


def _plain(folder: Path, array: Any) -> Raster:
    raster = bare_array("zarr", _Array(folder), array.shape, array.dtype, array.chunks)
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS") or ()
    axes = "".join("C" if name == "band" else str(name)[:1].upper() for name in names)
    if {"X", "Y"} <= set(axes) <= set(AXES) and len(set(axes)) == array.ndim:
        raster = raster.with_axes(axes)
    own = array.attrs.get(_OWN_ATTRIBUTES, {})
    return replace(
        raster,
        spacing=checked_spacing(*own["spacing"]) if own.get("spacing") else None,
        unit=units.short_name(own.get("unit")),
        geometry=replace(
            raster.geometry,
            affine=np.array(own["affine"]) if own.get("affine") else None,
            zarr_format=array.metadata.zarr_format,
        ),
    )


def _ome(folder: Path, group: Any, multiscale: dict[str, Any]) -> Raster:
    """The full-resolution level."""
    level = multiscale["datasets"][0]
    array = group[level["path"]]
    listed = [axis if isinstance(axis, dict) else {"name": axis} for axis in multiscale.get("axes", AXES)]
    letters = {kind: letter for letter, kind in _AXIS_TYPES.items()}
    axes = "".join(letters.get(axis.get("type", ""), axis["name"][0].upper()) for axis in listed)
    if not {"X", "Y"} <= set(axes) <= set(AXES) or len(set(axes)) != array.ndim:
        raise InputError(
            f"its axes {axes} are not among t, c, z, y, x; name the array {level['path']} inside it"
        )
    scale, translation = np.ones(array.ndim), np.zeros(array.ndim)
    for holder in (level, multiscale):
        for step in holder.get("coordinateTransformations", ()):
            scale = scale * step.get("scale", 1)
            translation = translation * step.get("scale", 1) + step.get("translation", 0)
    details: dict[str, dict[str, Any]] = {
        letter: {"unit": axis.get("unit"), "scale": float(size), "translation": float(shift)}
        for letter, axis, size, shift in zip(axes, listed, scale, translation, strict=True)
    }
    unit = units.short_name(details["X"]["unit"])
    steps = [
        units.converted(details[axis]["scale"], units.short_name(details[axis]["unit"]), unit)
        if axis in details
        else 1
        for axis in "ZYX"
    ]
    return Raster(
        "zarr",
        _Array(folder / array.path),
        array.shape,
        array.dtype,
        axes,
        array.chunks,
        spacing=checked_spacing(*steps) if unit or steps != [1, 1, 1] else None,
        unit=unit,
        geometry=Geometry(
            axes=axes, is_ome=True, ome_zarr_axes=details, zarr_format=array.metadata.zarr_format
        ),
    )


def _is_ome(output: Output) -> bool:
    return output.suffix == ".ome.zarr" or bool(output.like.geometry.ome_zarr_axes)


def axes_for(output: Output) -> str:
    if not _is_ome(output):
        return output.array_axes()
    return "".join(
        axis for axis in AXES if axis in output.like.geometry.ome_zarr_axes or axis in output.needed(AXES)
    )


def create(folder: Path, output: Output, block: tuple[int, ...]) -> _Array:
    like, axes = output.like, axes_for(output)
    version: Any = like.geometry.zarr_format or (2 if _is_ome(output) else 3)
    names, steps = list(axes.lower()), dict(zip("ZYX", block, strict=True))
    attributes: dict[str, Any] = {"_ARRAY_DIMENSIONS": names} if version == 2 else {}
    if _is_ome(output):
        zarr.create_group(
            LocalStore(folder), zarr_format=version, attributes=_ome_attributes(output, version)
        )
        folder = folder / "0"
    elif like.spacing:
        affine = None if like.geometry.affine is None else like.geometry.affine.tolist()
        attributes[_OWN_ATTRIBUTES] = {"spacing": like.spacing, "unit": like.unit, "affine": affine}
    zarr.create_array(
        LocalStore(folder),
        shape=output.shape_as(axes),
        dtype=output.dtype,
        chunks=tuple(min(steps.get(axis, 1), output.size(axis)) for axis in axes),
        fill_value=0,
        zarr_format=version,
        chunk_key_encoding={"name": "v2" if version == 2 else "default", "separator": "/"},
        dimension_names=names if version == 3 else None,
        attributes=attributes,
    )
    return _Array(folder)


def _ome_attributes(output: Output, version: int) -> dict[str, Any]:
    like = output.like
    unit = like.unit and units.ome_zarr_name(like.unit)
    details = like.geometry.ome_zarr_axes or {
        axis: {"unit": unit, "scale": step}
        for axis, step in zip("ZYX", like.spacing or (1, 1, 1), strict=True)
    }
    axes, scale, translation = [], [], []
    for axis in axes_for(output):
        known = details.get(axis, {})
        with_unit = {"unit": known["unit"]} if known.get("unit") else {}
        axes.append({"name": axis.lower(), "type": _AXIS_TYPES.get(axis, "space"), **with_unit})
        scale.append(float(known.get("scale", 1)))
        translation.append(known.get("translation", 0.0))
    steps = [{"type": "scale", "scale": scale}, {"type": "translation", "translation": translation}]
    multiscale = {"axes": axes, "datasets": [{"path": "0", "coordinateTransformations": steps}]}
    if version == 2:
        return {"multiscales": [{"version": "0.4", **multiscale}]}
    return {"ome": {"version": "0.5", "multiscales": [multiscale]}}
