"""Zarr arrays and OME-Zarr images in a local folder."""

from __future__ import annotations

import base64
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from fuzzyseg.errors import InputError
from fuzzyseg.formats import units
from fuzzyseg.formats.image import AXES, Geometry
from fuzzyseg.formats.kinds import SLIDE_ACCESSORY
from fuzzyseg.formats.output import Output
from fuzzyseg.formats.raster import Raster, Region, bare_array, checked_spacing

try:
    import zarr
    from zarr.storage import LocalStore
except ImportError:
    raise InputError("Zarr needs the zarr package; run: pip install 'fuzzyseg[cluster]'") from None

_AXIS_TYPES = {"T": "time", "C": "channel"}
_DIMENSIONS = {"C": ("band", "wavelength", "colo"), "Y": ("lat", "row"), "X": ("lon", "col")}
_OWN_ATTRIBUTES = "fuzzyseg"
_METADATA = r"zarr\.json|\.z(array|attrs|group|metadata)"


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
    if multiscales := _multiscales(node):
        return _ome(folder, node, multiscales[0])
    members = dict(node.members())
    # xarray keeps coordinates and their bounds beside the data, and bioformats2raw a group of metadata.
    helpers = " ".join(
        str(m.attrs.get(key, "")) for m in members.values() for key in ("coordinates", "bounds")
    )
    images = [name for name, member in members.items() if name not in helpers.split() and _is_image(member)]
    if len(images) != 1:
        names = ", ".join(sorted(images or members)[:5]) or "nothing"
        raise InputError(
            f"a Zarr group that holds {names} is not one image; name an array or image inside it"
        )
    return open_raster(folder / images[0])


def _is_image(node: Any) -> bool:
    if isinstance(node, zarr.Array):
        return node.ndim > 1
    return any(not SLIDE_ACCESSORY.fullmatch(each.get("name") or "") for each in _multiscales(node) or ())


def read_signature(folder: Path) -> str | None:
    """None also where something has been added to the store since."""
    node: Any = zarr.open(LocalStore(folder), mode="r")
    chunks = r"c(/\d+)*" if node.metadata.zarr_format == 3 else r"\d+(/\d+)*"
    array = f"({chunks}|{_METADATA})"
    own = re.compile(array if isinstance(node, zarr.Array) else f"{_METADATA}|0(/{array})?")
    if not all(
        own.fullmatch(path.relative_to(folder).as_posix())
        for path in folder.rglob("*")
        if path.name != ".DS_Store"
    ):
        return None
    return node.attrs.get(_OWN_ATTRIBUTES, {}).get("signature")


def _multiscales(group: Any) -> list[dict[str, Any]] | None:
    return group.attrs.get("ome", group.attrs).get("multiscales")


def _plain(folder: Path, array: Any) -> Raster:
    raster = bare_array("zarr", _Array(folder), array.shape, array.dtype, array.chunks)
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS") or ()
    axes = "".join(map(_letter, names))
    if _are_axes(axes, array):
        raster = raster.with_axes(axes)
    own = array.attrs.get(_OWN_ATTRIBUTES, {})
    rescale = float(array.attrs.get("scale_factor", 1)), float(array.attrs.get("add_offset", 0))
    return replace(
        raster.recoded(rescale=None if rescale == (1, 0) else rescale, nodata=_missing_value(array)),
        spacing=checked_spacing(*own["spacing"]) if own.get("spacing") else None,
        unit=units.short_name(own.get("unit")),
        geometry=replace(
            raster.geometry,
            affine=np.array(own["affine"]) if own.get("affine") else None,
            zarr_format=array.metadata.zarr_format,
        ),
    )


def _letter(dimension: object) -> str:
    name = str(dimension).lower()
    return next((axis for axis, names in _DIMENSIONS.items() if name.startswith(names)), name[:1].upper())


def _are_axes(axes: str, array: Any) -> bool:
    return {"X", "Y"} <= set(axes) <= set(AXES) and len(set(axes)) == array.ndim


def _missing_value(array: Any) -> float | None:
    """By xarray's conventions: in an attribute, or in version 2 as the fill value of an array with named axes."""
    attributes = array.attrs
    value = attributes.get("_FillValue", attributes.get("missing_value"))
    if isinstance(value, str) and value.endswith("="):
        return float(np.frombuffer(base64.b64decode(value), "<f8")[0])
    if value is None and "_ARRAY_DIMENSIONS" in attributes:
        # 0 is also what Zarr fills with when nobody chose a value.
        is_chosen = array.fill_value or {"scale_factor", "grid_mapping"} & set(attributes)
        value = array.fill_value if is_chosen else None
    return None if value is None else float(np.ravel(value)[0])


def _ome(folder: Path, group: Any, multiscale: dict[str, Any]) -> Raster:
    """The full-resolution level."""
    level = multiscale["datasets"][0]
    array = group[level["path"]]
    listed, transformations = _ome_placement(multiscale, level)
    letters = {kind: letter for letter, kind in _AXIS_TYPES.items()}
    axes = "".join(letters.get(axis.get("type", ""), _letter(axis["name"])) for axis in listed)
    if not _are_axes(axes, array):
        raise InputError(
            f"its axes {axes} are not among t, c, z, y, x; name the array {level['path']} inside it"
        )
    scale, translation = np.ones(array.ndim), np.zeros(array.ndim)
    for outer in transformations:
        for step in outer.get("transformations", [outer]):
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


def _ome_placement(multiscale: dict[str, Any], level: dict[str, Any]) -> tuple[list[Any], list[Any]]:
    """A level's axes, and the transformations from its indices to lengths along them."""
    own = level.get("coordinateTransformations", [])
    if systems := multiscale.get("coordinateSystems"):
        # From version 0.6. The image's further transformations lead to other spaces, such as an atlas.
        target = own[0].get("output") if own else None
        name = target.get("name") if isinstance(target, dict) else target
        return next((system for system in systems if system["name"] == name), systems[0])["axes"], own
    listed = [axis if isinstance(axis, dict) else {"name": axis} for axis in multiscale.get("axes", AXES)]
    return listed, [*own, *multiscale.get("coordinateTransformations", ())]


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
    own: dict[str, Any] = {"signature": output.signature}
    if _is_ome(output):
        described = _ome_attributes(output, version) | {_OWN_ATTRIBUTES: own}
        zarr.create_group(LocalStore(folder), zarr_format=version, attributes=described)
        folder = folder / "0"
    else:
        affine = None if like.geometry.affine is None else like.geometry.affine.tolist()
        attributes[_OWN_ATTRIBUTES] = own | {"spacing": like.spacing, "unit": like.unit, "affine": affine}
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
