import base64
import struct

import numpy as np
import pytest
import zarr

from fuzzyseg import formats
from fuzzyseg.errors import InputError
from tests.formats.samples import blank, labels_for, noise, plane

PICTURE = noise(8, 9, dtype="i2", low=1)
AXES = [{"name": name, "type": "space", "unit": "micrometer"} for name in "yx"]
SCALE = {"type": "scale", "scale": [0.5, 0.25]}


def add_image(root, name, pixels=PICTURE, title=""):
    levels = [{"path": "0", "coordinateTransformations": [SCALE]}]
    multiscales = [{"name": title, "axes": AXES, "datasets": levels}]
    group = root.create_group(name)
    group["0"] = pixels
    is_second = root.metadata.zarr_format == 2
    group.attrs.update({"multiscales": multiscales} if is_second else {"ome": {"multiscales": multiscales}})


@pytest.mark.parametrize("version", [2, 3])
def test_the_layout_of_bioformats2raw(tmp_path, version):
    root = zarr.open_group(tmp_path / "a.zarr", mode="w", zarr_format=version)
    root.create_group("OME")
    add_image(root, "0")
    add_image(root, "2", PICTURE // 2, "label image")
    add_image(root, "3", PICTURE // 3, "macro image")
    image = formats.read_image(tmp_path / "a.zarr")
    np.testing.assert_array_equal(plane(image), PICTURE)
    assert (image.spacing[1:], image.unit) == ((0.5, 0.25), "um")
    add_image(root, "1")
    with pytest.raises(InputError, match="holds 0, 1 is not one image"):
        formats.read_image(tmp_path / "a.zarr")


@pytest.mark.parametrize("target", ["physical", {"name": "physical"}])
def test_coordinate_systems_of_ome_0_6(tmp_path, target):
    steps = [SCALE, {"type": "translation", "translation": [3, 4]}]
    own = {"type": "sequence", "transformations": steps, "input": {"path": "s0"}, "output": target}
    atlas = [{"name": name, "type": "space", "unit": "millimeter"} for name in "yx"]
    multiscale = {
        "coordinateSystems": [{"name": "atlas", "axes": atlas}, {"name": "physical", "axes": AXES}],
        "datasets": [{"path": "s0", "coordinateTransformations": [own]}],
        "coordinateTransformations": [{"type": "scale", "scale": [7, 7], "input": target, "output": "atlas"}],
    }
    root = zarr.open_group(tmp_path / "a.zarr", mode="w")
    root["s0"], root.attrs["ome"] = PICTURE, {"version": "0.6", "multiscales": [multiscale]}
    image = formats.read_image(tmp_path / "a.zarr")
    np.testing.assert_array_equal(plane(image), PICTURE)
    assert (image.spacing[1:], image.unit) == ((0.5, 0.25), "um")
    assert image.geometry.ome_zarr_axes["X"]["translation"] == 4


@pytest.mark.parametrize(
    ("version", "dtype", "fill", "attributes"),
    [
        (2, "i2", -9999, {}),
        (2, "i2", None, {"missing_value": -9999}),
        (3, "i2", 0, {"_FillValue": -9999}),
        (3, "f4", 0, {"_FillValue": base64.b64encode(struct.pack("<d", -9999)).decode()}),
    ],
)
def test_a_dataset_packed_by_xarray(tmp_path, version, dtype, fill, attributes):
    root = zarr.open_group(tmp_path / "a.zarr", mode="w", zarr_format=version)
    root["time"], root["altitude"] = np.arange(2), np.ones((8, 9))
    names, packed = ["time", "lat", "lon"], np.stack([PICTURE, np.where(PICTURE > 99, -9999, PICTURE)])
    attributes = {"scale_factor": 0.5, "add_offset": 10, "coordinates": "altitude", **attributes}
    array = root.create_array(
        "t",
        shape=packed.shape,
        dtype=dtype,
        fill_value=fill,
        dimension_names=names if version == 3 else None,
        attributes=attributes | ({"_ARRAY_DIMENSIONS": names} if version == 2 else {}),
    )
    array[:] = packed
    image = formats.read_image(tmp_path / "a.zarr")
    np.testing.assert_array_equal(image.pixels[0, 0, 0], PICTURE * 0.5 + 10)
    np.testing.assert_array_equal(image.valid[:, 0], packed != -9999)


def test_the_default_fill_is_an_ordinary_value(tmp_path):
    attributes = {"_ARRAY_DIMENSIONS": ["y", "x"]}
    zarr.create_array(tmp_path / "a.zarr", data=PICTURE % 2, zarr_format=2, attributes=attributes)
    assert formats.read_image(tmp_path / "a.zarr").valid is None


@pytest.mark.parametrize("added", ["raw", "1", "0/notes.txt"])
@pytest.mark.parametrize("name", ["a.zarr", "a.ome.zarr"])
def test_an_output_is_ours_until_something_is_added(tmp_path, name, added):
    path, image = tmp_path / name, blank(8, 9)
    formats.write(path, labels_for(image), image, "labels", provenance={"classes": 2})
    assert formats.may_replace(path)
    assert formats.provenance_of(path)["options"] == {"classes": 2}
    zarr.create_array(path / added, data=PICTURE)
    assert not formats.may_replace(path)


def test_a_users_array_is_not_ours(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=PICTURE)
    assert not formats.may_replace(tmp_path / "a.zarr")
