import nibabel
import numpy as np
import PIL.Image
import pytest
import tifffile

from fuzzyseg.errors import InputError
from fuzzyseg.formats import read_image, read_labels, read_mask, read_memberships, write
from tests.formats.samples import (
    OBLIQUE,
    blank,
    labels_for,
    noise,
    plane,
    save_geotiff,
    save_nifti,
    save_series,
)

LABELS = noise(8, 9, high=4)
COLOURS = np.array([[0, 0, 0], [0, 0, 255], [0, 255, 0], [255, 0, 0]], np.uint8)


def with_palette(indices, colours):
    picture = PIL.Image.fromarray(indices)
    picture.putpalette(np.uint8(colours).tobytes())
    return picture


def save_stack(path, array):
    tifffile.imwrite(path, array, photometric="minisblack")


SAVED = {
    "palette.png": lambda path: with_palette(LABELS, COLOURS[::-1]).save(path),
    "palette.tif": lambda path: with_palette(LABELS, COLOURS[::-1]).save(path),
    "palette.bmp": lambda path: with_palette(LABELS, COLOURS[::-1]).save(path),
    "palette.gif": lambda path: with_palette(LABELS, COLOURS[::-1]).save(path),
    "colour.png": lambda path: PIL.Image.fromarray(COLOURS[LABELS]).save(path),
    "grey-as-rgb.png": lambda path: PIL.Image.fromarray(LABELS).convert("RGB").save(path),
    "transparent.png": lambda path: PIL.Image.fromarray(
        np.dstack([np.where(LABELS[..., None], COLOURS[LABELS], 255), (LABELS > 0) * np.uint8(255)])
    ).save(path),
    "min-is-white.tif": lambda path: tifffile.imwrite(path, LABELS, photometric="miniswhite"),
    "float.tif": lambda path: tifffile.imwrite(path, LABELS.astype("f4")),
    "fractions.npy": lambda path: np.save(path, LABELS / 3),
    "divided-by-255.npy": lambda path: np.save(path, LABELS / 255),
    "int64.npy": lambda path: np.save(path, LABELS.astype(int)),
    "nodata-0.tif": lambda path: save_geotiff(path, LABELS[None], nodata=0),
    "scaled.nii": lambda path: nibabel.save(nibabel.Nifti1Image(LABELS.T * 1.0, OBLIQUE, dtype="i2"), path),
}


@pytest.mark.parametrize("name", SAVED)
def test_labels_and_masks_from_other_tools(tmp_path, name):
    SAVED[name](tmp_path / name)
    labels = read_labels(tmp_path / name)
    np.testing.assert_array_equal(plane(labels), LABELS)
    assert labels.pixels.dtype.kind in "iu"
    assert labels.valid is None
    np.testing.assert_array_equal(read_mask(tmp_path / name, blank(8, 9))[0, 0], LABELS > 0)


def test_masks_of_two_tones(tmp_path):
    mask = np.zeros((40, 50), bool)
    mask[11:30, 7:22] = True
    PIL.Image.fromarray(mask).save(tmp_path / "bit.png")
    PIL.Image.fromarray(mask).convert("RGB").save(tmp_path / "ringing.jpg")
    tifffile.imwrite(tmp_path / "bit.tif", mask)
    np.save(tmp_path / "bool.npy", mask)
    with_palette(np.uint8(~mask), [[255, 255, 255], [0, 0, 0]]).save(tmp_path / "white-first.png")
    with_palette(np.uint8(~mask), [[255, 0, 0], [0, 0, 0]]).save(tmp_path / "red-first.gif")
    np.save(tmp_path / "nan.npy", np.where(mask, 1, np.nan))
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(read_mask(path, blank(40, 50))[0, 0], mask, path.name)
        np.testing.assert_array_equal(plane(read_labels(path)) > 0, mask, path.name)


def test_nodata_in_a_truth_is_not_valid(tmp_path):
    labels = read_labels(save_geotiff(tmp_path / "a.tif", LABELS[None], nodata=3))
    np.testing.assert_array_equal(labels.valid[0, 0], LABELS != 3)


def test_pictures_are_not_label_maps(tmp_path):
    PIL.Image.fromarray(noise(99, 99, 3)).save(tmp_path / "photo.png")
    PIL.Image.fromarray(LABELS * 85).save(tmp_path / "lossy.jpg")
    np.save(tmp_path / "probabilities.npy", np.random.default_rng(0).random((99, 99)))
    for name, cause in {
        "photo.png": "colours",
        "lossy.jpg": "lossy",
        "probabilities.npy": "fractional",
    }.items():
        with pytest.raises(InputError, match=cause):
            read_labels(tmp_path / name)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.npy"])
def test_a_mask_of_another_shape_gives_both_shapes(tmp_path, name):
    write(tmp_path / name, LABELS[None, None, None], blank(8, 9), "labels")
    with pytest.raises(InputError, match=r"\(8, 9\).*\(9, 8\)"):
        read_mask(tmp_path / name, blank(9, 8))
    with pytest.raises(InputError, match=r"\(8, 9\).*\(5, 8, 9\)"):
        read_labels(tmp_path / name, like=blank(5, 8, 9))


def test_one_mask_serves_every_time_point_and_a_stack_gives_one_each(tmp_path):
    stack, series = noise(5, 8, 9, high=2), blank(5, 1, 1, 8, 9)
    np.save(tmp_path / "one.npy", stack[0])
    tifffile.imwrite(tmp_path / "stack.tif", stack, imagej=True, metadata={"axes": "ZYX"})
    assert read_mask(tmp_path / "one.npy", series).shape == (1, 1, 8, 9)
    assert read_labels(tmp_path / "one.npy", like=series).shape == series.shape
    np.testing.assert_array_equal(read_mask(tmp_path / "stack.tif", series)[:, 0], stack)


@pytest.mark.parametrize("shape", [(5, 6, 7), (5, 6, 3), (3, 6, 7)])
@pytest.mark.parametrize("order", ["XYZ", "ZYX"])
@pytest.mark.parametrize(("name", "save"), [("a.npy", np.save), ("a.tif", save_stack)])
def test_an_array_beside_nifti_lines_up_in_either_order(tmp_path, shape, order, name, save):
    volume = noise(*shape, high=4)
    image = read_image(save_nifti(tmp_path / "a.nii", volume))
    save(tmp_path / name, np.ascontiguousarray(volume if order == "XYZ" else volume.T))
    np.testing.assert_array_equal(read_labels(tmp_path / name, like=image).pixels, image.pixels)


def test_an_array_beside_a_nifti_cube_needs_a_sign_of_its_order(tmp_path):
    path = save_nifti(tmp_path / "a.nii", noise(6, 6, 6))
    image = read_image(path)
    np.save(tmp_path / "from-nibabel.npy", np.asarray(nibabel.load(path).dataobj))
    np.testing.assert_array_equal(read_labels(tmp_path / "from-nibabel.npy", like=image).pixels, image.pixels)
    np.save(tmp_path / "unknown.npy", noise(6, 6, 6))
    with pytest.raises(InputError, match=r"both as ZYX and as NIfTI's XYZ"):
        read_labels(tmp_path / "unknown.npy", like=image)


@pytest.mark.parametrize("orientation", [[[0, 1], [1, -1], [2, 1]], [[2, -1], [0, 1], [1, -1]]])
@pytest.mark.parametrize("source", ["nifti", "dicom"])
def test_a_nifti_mask_in_another_orientation_follows_its_affine(tmp_path, orientation, source):
    volume = noise(5, 6, 7)
    path = (
        save_nifti(tmp_path / "in.nii", volume) if source == "nifti" else save_series(tmp_path / "ct", volume)
    )
    image = read_image(path)
    write(tmp_path / "a.nii", image.pixels, image, "labels")
    nibabel.save(nibabel.load(tmp_path / "a.nii").as_reoriented(np.array(orientation)), tmp_path / "b.nii")
    np.testing.assert_array_equal(read_labels(tmp_path / "b.nii", like=image).pixels, image.pixels)
    np.testing.assert_array_equal(read_image(tmp_path / "b.nii", like=image).pixels, image.pixels)


@pytest.mark.parametrize("shape", [(6, 6), (6, 7), (6, 6, 6), (5, 6, 7), (2, 5, 6, 7)])
@pytest.mark.parametrize(
    ("name", "save"), [("in.npy", np.save), ("in.tif", save_stack), ("in.nii", save_nifti)]
)
def test_outputs_in_any_format_line_up_with_their_input(tmp_path, shape, name, save):
    save(tmp_path / name, noise(*shape))
    image = read_image(tmp_path / name)
    labels, memberships = labels_for(image), noise(image.shape[0], 3, *image.shape[2:], dtype="f4")
    for suffix in (".tif", ".nii.gz", ".npy", ".zarr", ".ome.zarr"):
        write(tmp_path / f"labels{suffix}", labels, image, "labels")
        write(tmp_path / f"u{suffix}", memberships, image, "memberships")
        np.testing.assert_array_equal(
            read_labels(tmp_path / f"labels{suffix}", like=image).pixels, labels, suffix
        )
        np.testing.assert_array_equal(read_memberships(tmp_path / f"u{suffix}", image), memberships, suffix)
        alone = read_labels(tmp_path / f"labels{suffix}")
        pair = read_memberships(tmp_path / f"u{suffix}", alone)[:, :1], alone.pixels
        assert set(zip(*map(np.ravel, pair), strict=True)) == set(
            zip(memberships[:, 0].flat, labels.flat, strict=True)
        )


def test_three_slices_saved_as_rgb_are_a_mask_for_a_volume(tmp_path):
    stack = noise(3, 8, 9, high=2)
    tifffile.imwrite(tmp_path / "a.tif", stack, photometric="rgb", planarconfig="separate")
    np.testing.assert_array_equal(read_mask(tmp_path / "a.tif", blank(3, 8, 9))[0], stack)


def test_the_same_numbers_in_another_zone_are_another_place(tmp_path):
    image = read_image(save_geotiff(tmp_path / "a.tif", LABELS[None]))
    respelt = save_geotiff(tmp_path / "b.tif", LABELS[None], crs="+proj=utm +zone=33 +ellps=WGS84")
    np.testing.assert_array_equal(read_mask(respelt, image)[0, 0], LABELS > 0)
    for crs in ("EPSG:32634", "EPSG:4326"):
        with pytest.raises(InputError, match="image's grid"):
            read_mask(save_geotiff(tmp_path / "c.tif", LABELS[None], crs=crs), image)
