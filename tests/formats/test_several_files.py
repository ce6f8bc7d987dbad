"""Images made of several files, and a pixel size given by the user."""

import nibabel
import numpy as np
import PIL.Image
import pytest
import rasterio
import tifffile

from fuzzyseg import formats
from fuzzyseg.errors import InputError, UsageError
from fuzzyseg.formats import open_image, parse_spacing, read_image
from tests.formats.samples import OBLIQUE, assert_blocks_equal, labels_for, noise, save_geotiff, save_nifti

VOLUME = noise(11, 30, 40)


def save_slices(folder, volume=VOLUME, name="run3_s{}.png", first=1, step=1):
    folder.mkdir(exist_ok=True)
    for i, plane in enumerate(volume):
        PIL.Image.fromarray(plane).save(folder / name.format(first + step * i))
    return folder


@pytest.mark.parametrize(
    ("name", "first", "step"), [("s{}.png", 1, 1), ("v2_{:04}.tif", 0, 5), ("slice_{0}_z={0}.5um.bmp", 98, 1)]
)
@pytest.mark.parametrize("volume", [VOLUME, noise(11, 30, 40, 3)], ids=["grey", "colour"])
def test_slices_are_a_volume_in_natural_order(tmp_path, volume, name, first, step):
    folder = save_slices(tmp_path / "scan [1]", volume, name, first, step)
    (folder / "scan.log").write_text("not an image")
    expected = np.moveaxis(volume.reshape(11, 30, 40, -1), -1, 0)[None]
    for source in (folder, folder / "*"):
        np.testing.assert_array_equal(read_image(source).pixels, expected, strict=True)
    assert_blocks_equal(open_image(folder), expected)
    assert formats.default_label_suffix(folder) == ".tif"
    assert len(list(formats.files_of(folder / "*"))) == 11


def test_slices_serve_as_labels_and_as_time_points(tmp_path):
    folder = save_slices(tmp_path / "scan")
    np.testing.assert_array_equal(formats.read_labels(folder).pixels[0, 0], VOLUME)
    np.testing.assert_array_equal(read_image(folder, axes="TYX").pixels[:, 0, 0], VOLUME)


def test_earlier_results_among_the_slices_are_passed_over(tmp_path):
    for path in list(save_slices(tmp_path).iterdir()):
        image = read_image(path)
        formats.write(path.with_suffix(".labels.png"), labels_for(image), image, "labels")
    np.testing.assert_array_equal(read_image(tmp_path).pixels[0, 0], VOLUME)


def test_a_block_opens_only_its_own_slices(tmp_path):
    stored = open_image(save_slices(tmp_path / "scan"))
    (tmp_path / "scan/run3_s10.png").write_bytes(b"")
    np.testing.assert_array_equal(stored.read(0, np.s_[:9, :, :])[0][0], VOLUME[:9])
    with pytest.raises(InputError, match=r"run3_s10\.png: the file is empty"):
        stored.read(0)


@pytest.mark.parametrize(
    ("name", "pixels", "cause"),
    [
        ("run3_s13.png", VOLUME[0], r"missing between run3_s11\.png and run3_s13\.png"),
        ("run3_s7.png", VOLUME[0, 1:], r"run3_s7\.png: its shape is \(29, 40\)"),
        ("run3_s7.png", VOLUME[0].astype("u2"), r"run3_s7\.png: its sample type"),
        ("run3_s07.png", VOLUME[0], "same slice number"),
        ("preview.png", VOLUME[0], r"preview\.png is not named like the slices"),
    ],
)
def test_a_slice_that_does_not_belong_is_named(tmp_path, name, pixels, cause):
    folder = save_slices(tmp_path / "scan")
    PIL.Image.fromarray(pixels).save(folder / name)
    with pytest.raises(InputError, match=cause):
        open_image(folder)


def test_two_channels_are_not_interleaved_as_slices(tmp_path):
    for channel in "01":
        folder = save_slices(tmp_path / "scan", name="z{}_c" + channel + ".png")
    with pytest.raises(InputError, match="picks one channel"):
        read_image(folder)
    assert read_image(folder / "*_c1.png").shape == (1, 1, 11, 30, 40)


def test_slices_give_no_z_step(tmp_path):
    for i, plane in enumerate(VOLUME):
        tifffile.imwrite(
            tmp_path / f"{i}.tif", plane, imagej=True, resolution=(4, 4), metadata={"unit": "um"}
        )
    image = read_image(tmp_path)
    assert (image.spacing[1:], image.unit, image.geometry.z_step_unknown) == ((0.25, 0.25), "um", True)
    formats.write(tmp_path / "labels.tif", labels_for(image), image, "labels")
    assert formats.read_labels(tmp_path / "labels.tif").geometry.z_step_unknown
    assert read_image(tmp_path).shape == image.shape  # the result is no slice


@pytest.mark.parametrize("suffix", [".tif", ".ome.tif", ".nii", ".ome.zarr"])
def test_a_given_spacing_reaches_the_outputs(tmp_path, suffix):
    image = read_image(save_slices(tmp_path / "scan"), spacing=parse_spacing("2, 0.5,2.5e-1 µm"))
    formats.write(tmp_path / f"a{suffix}", labels_for(image), image, "labels")
    for each in (image, formats.read_labels(tmp_path / f"a{suffix}")):
        assert (each.spacing, each.unit, each.geometry.z_step_unknown) == ((2, 0.5, 0.25), "um", False)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_a_given_spacing_replaces_a_print_resolution(tmp_path, suffix):
    PIL.Image.fromarray(VOLUME[0]).save(tmp_path / "a.png", dpi=(300, 300))
    image = read_image(tmp_path / "a.png", spacing=parse_spacing("0.5um"))
    formats.write(tmp_path / f"b{suffix}", labels_for(image), image, "labels")
    written = formats.read_labels(tmp_path / f"b{suffix}")
    assert written.spacing[1:] == pytest.approx([{"um": 0.5, "mm": 0.0005}[written.unit]] * 2)


def test_a_given_spacing_keeps_directions_and_the_pairing_with_a_mask(tmp_path):
    path = save_nifti(tmp_path / "a.nii", VOLUME.T)
    image = read_image(path, spacing=parse_spacing("0.5,4"))
    assert (image.spacing, image.unit) == ((3, 0.5, 4), "mm")
    np.testing.assert_array_equal(formats.read_labels(path, like=image).pixels, image.pixels)
    formats.write(tmp_path / "b.nii", image.pixels, image, "labels")
    np.testing.assert_allclose(nibabel.load(tmp_path / "b.nii").affine, OBLIQUE * [2, 0.5, 1, 1], atol=1e-6)


@pytest.mark.parametrize(
    "text", ["", "um", "0um", "-1", "1,2,3,4", "1,,2", "nan", "1e999", "2parsecs", "1um,2um"]
)
def test_a_bad_spacing_is_a_usage_error(text):
    with pytest.raises(UsageError):
        parse_spacing(text)


def test_joined_bands_follow_the_images_own(tmp_path):
    bands = noise(3, 30, 40, dtype="u2", high=9)
    first = save_geotiff(tmp_path / "a.tif", bands[:1], nodata=0)
    others = [save_geotiff(tmp_path / "b.tif", bands[1:2] - np.float32(5), nodata=-2), tmp_path / "c.npy"]
    np.save(others[1], bands[2])
    seen = []
    image = read_image(first, joined=others, admit=lambda *header: seen.append(header))
    assert seen == [((1, 3, 1, 30, 40), np.float32)]
    np.testing.assert_array_equal(image.pixels[0, :, 0], bands - [[[0]], [[5]], [[0]]])
    np.testing.assert_array_equal(image.valid[0, 0], (bands[0] != 0) & (bands[1] != 3))
    assert (image.own_channels, image.is_colour) == (1, False)
    assert_blocks_equal(open_image(first, joined=others), image.pixels, image.valid)


def test_a_joined_volume_is_turned_onto_the_image_and_serves_every_frame(tmp_path):
    path = save_nifti(tmp_path / "a.nii", noise(40, 30, 11, 2))
    other = nibabel.Nifti1Image(VOLUME.T, OBLIQUE).as_reoriented(np.array([[1, -1], [0, 1], [2, -1]]))
    nibabel.save(other, tmp_path / "b.nii")
    image = read_image(path, joined=[tmp_path / "b.nii"])
    np.testing.assert_array_equal(image.pixels[:, 1], [VOLUME, VOLUME])
    assert_blocks_equal(open_image(path, joined=[tmp_path / "b.nii"]), image.pixels)


def test_a_joined_file_on_another_grid_is_named(tmp_path):
    first, other = save_geotiff(tmp_path / "a.tif", VOLUME[:1]), tmp_path / "b.tif"
    for save, cause in [
        (lambda: save_geotiff(other, VOLUME[:1, 1:]), "its shape"),
        (
            lambda: save_geotiff(other, VOLUME[:1], transform=rasterio.Affine(10, 0, 9, 0, -20, 9)),
            "georeferencing",
        ),
        (lambda: tifffile.imwrite(other, VOLUME[0], resolution=(300, 300)), "its pixels are"),
        (other.unlink, "no such file"),
    ]:
        save()
        with pytest.raises(InputError, match=rf"b\.tif: .*{cause}"):
            read_image(first, joined=[other])
