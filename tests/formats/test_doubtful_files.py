"""Files whose tags mislead: they are read as meant, or refused."""

import shutil

import numpy as np
import PIL.Image
import pytest
import rasterio
import tifffile

from fuzzyseg.errors import InputError
from fuzzyseg.formats import read_image, read_labels, read_mask, write
from tests.formats.samples import (
    OBLIQUE,
    UTM,
    blank,
    labels_for,
    noise,
    plane,
    save_dicom,
    save_geotiff,
    save_nifti,
    save_series,
)

INSIDE = noise(20, 30, high=2)
PHOTO = noise(20, 30, high=200) + noise(3, 20, 30, high=20, seed=1)


def save_planes(path, planes):
    """As tifffile, imageio and scikit-image do by default."""
    tifffile.imwrite(path, planes, photometric="rgb", planarconfig="separate")
    return path


@pytest.mark.parametrize(
    "planes", [PHOTO, noise(3, 20, 30), noise(4, 20, 30), noise(20, 30)[None].repeat(4, 0)]
)
def test_planes_that_tifffile_calls_colours_need_axes_whatever_they_show(tmp_path, planes):
    path = save_planes(tmp_path / "a.tif", planes)
    with pytest.raises(InputError, match=r"--axes ZYX.*--axes CYX"):
        read_image(path)
    for image in (read_image(path, axes="ZYX"), read_labels(path)):
        np.testing.assert_array_equal(image.pixels[0, 0], planes)
    image = read_image(path, axes="CYX")
    np.testing.assert_array_equal(image.pixels[0, :, 0], planes)
    assert (image.valid, image.is_colour) == (None, len(planes) == 3)


@pytest.mark.parametrize(
    ("axes", "shape"),
    [
        ("ZYX", (1, 1, 4, 20, 30)),
        ("TYX", (3, 1, 1, 20, 30)),
        ("CYX", (1, 4, 1, 20, 30)),
        ("CZYX", (1, 3, 4, 20, 30)),
        ("CZYX", (1, 4, 3, 20, 30)),
    ],
)
def test_axes_that_the_writer_named_outrank_tifffiles_colours(tmp_path, axes, shape):
    pixels = noise(*shape, high=3)
    options = {"photometric": "rgb", "planarconfig": "separate", "metadata": {"axes": axes}}
    tifffile.imwrite(tmp_path / "a.tif", pixels.squeeze(), **options)
    image = read_image(tmp_path / "a.tif")
    np.testing.assert_array_equal(image.pixels, pixels, strict=True)
    assert (image.valid, image.is_colour) == (None, False)


def test_a_fourth_sample_of_16_bits_that_tifffile_calls_alpha_needs_axes(tmp_path):
    bands = noise(20, 30, 4, dtype="u2")
    tifffile.imwrite(tmp_path / "a.tif", bands)
    with pytest.raises(InputError, match="--axes YXC for four channels"):
        read_image(tmp_path / "a.tif")
    image = read_image(tmp_path / "a.tif", axes="YXC")
    np.testing.assert_array_equal(plane(image), bands)
    assert image.valid is None


def save_like_opencv(path, bands):
    tifffile.imwrite(path, np.dstack(bands), photometric="rgb", metadata=None)
    with tifffile.TiffFile(path) as file:
        offset = file.pages[0].tags["ExtraSamples"].offset
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(b"\xff\xff")  # now a private tag


@pytest.mark.parametrize(
    "save", [save_geotiff, save_like_opencv, lambda path, bands: tifffile.imwrite(path, np.dstack(bands))]
)
def test_a_fourth_byte_is_alpha_unless_it_is_asked_for(tmp_path, save):
    bands, path = noise(4, 20, 30), tmp_path / "a.tif"
    save(path, bands)
    assert read_image(path).is_colour
    image = read_image(path, channels=(1, 2, 3, 4))
    np.testing.assert_array_equal(image.pixels[0, :, 0], bands)
    assert image.valid is None
    bands[3] = INSIDE * 255
    save(path, bands)
    image = read_image(path)
    assert image.is_colour
    np.testing.assert_array_equal(image.valid[0, 0], INSIDE)
    save(path, np.stack([INSIDE * 255] * 3 + [np.full_like(INSIDE, 255)]))
    np.testing.assert_array_equal(read_mask(path, image)[0, 0], INSIDE)


def inverted_table():
    picture = PIL.Image.fromarray(INSIDE * 255)
    picture.putpalette(np.arange(256, dtype="u1")[::-1].repeat(3).tobytes())
    return picture


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize(
    "picture",
    [
        inverted_table(),
        PIL.Image.fromarray(INSIDE * 255).quantize(),
        PIL.Image.fromarray(np.dstack([0 * INSIDE] * 3 + [INSIDE * 255])),
    ],
    ids=["imagej", "quantized", "black on transparent"],
)
def test_masks_that_could_be_inverted_or_lost(tmp_path, name, picture):
    picture.save(tmp_path / name)
    np.testing.assert_array_equal(read_mask(tmp_path / name, blank(20, 30))[0, 0], INSIDE)
    np.testing.assert_array_equal(plane(read_labels(tmp_path / name)) > 0, INSIDE)


def test_a_mask_in_colours_needs_a_black_outside(tmp_path):
    def mask(outside, inside):
        PIL.Image.fromarray(np.uint8([outside, inside])[INSIDE]).convert("RGBA").save(tmp_path / "a.png")
        return read_mask(tmp_path / "a.png", blank(20, 30))

    with pytest.raises(InputError, match="no black"):
        mask((68, 1, 84), (253, 231, 36))
    assert mask((255, 0, 0), (255, 0, 0)).all()
    assert not mask((0, 0, 0), (0, 0, 0)).any()


def test_a_nifti_mask_from_elsewhere_is_refused(tmp_path):
    volume = noise(5, 6, 7, high=2)
    image = read_image(save_nifti(tmp_path / "a.nii", volume))
    shifted, flipped = np.eye(4), np.diag([1.0, -1, 1, 1])
    shifted[0, 3], flipped[1, 3] = 20, 5.5
    for change in (shifted, flipped):
        with pytest.raises(InputError, match=r"affine puts it .* away"):
            read_mask(save_nifti(tmp_path / "b.nii", volume, OBLIQUE @ change), image)
    for affine in (np.eye(4), np.diag([-2, -2, 3, 1]), OBLIQUE * [[1.0001], [1], [1], [1]]):
        mask = read_mask(save_nifti(tmp_path / "b.nii", volume, affine), image)
        np.testing.assert_array_equal(mask[0], volume.T)


def test_a_geotiff_truth_from_elsewhere_is_refused(tmp_path):
    image = read_image(save_geotiff(tmp_path / "a.tif", INSIDE[None]))
    with rasterio.open(save_geotiff(tmp_path / "b.tif", INSIDE[None]), "r+") as file:
        file.update_tags(AREA_OR_POINT="Point")  # the same grid, stored half a pixel apart
    np.testing.assert_array_equal(plane(read_labels(tmp_path / "b.tif", like=image)), INSIDE)
    far = rasterio.Affine(10, 0, UTM["transform"].c + 5000, 0, -20, UTM["transform"].f)
    with pytest.raises(InputError, match="georeferencing puts it up to 500 pixels"):
        read_labels(save_geotiff(tmp_path / "b.tif", INSIDE[None], transform=far), like=image)


def test_a_missing_z_step_is_not_invented(tmp_path):
    sizes = {"axes": "ZYX", "PhysicalSizeX": 0.1, "PhysicalSizeY": 0.1}
    tifffile.imwrite(tmp_path / "a.ome.tif", noise(5, 6, 7), metadata=sizes)
    image = read_image(tmp_path / "a.ome.tif")
    write(tmp_path / "b.tif", labels_for(image), image, "labels")
    with tifffile.TiffFile(tmp_path / "b.tif") as file:
        assert 'PhysicalSizeX="0.1"' in file.ome_metadata
        assert "PhysicalSizeZ" not in file.ome_metadata


def test_copies_of_dicom_slices_are_not_time_points(tmp_path):
    folder = save_series(tmp_path / "ct", noise(4, 6, 7), SOPInstanceUID="1.2.3.4")
    for path in list(folder.iterdir()):
        shutil.copy(path, f"{path} (1).dcm")
    np.testing.assert_array_equal(read_image(folder).pixels, noise(1, 1, 4, 6, 7), strict=True)


def test_a_secondary_capture_has_spacing(tmp_path):
    path = save_dicom(tmp_path / "a.dcm", INSIDE, NominalScannedPixelSpacing=[0.8, 0.5])
    assert read_image(path).spacing[1:] == (0.8, 0.5)


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".bmp", ".tif"])
def test_a_scan_has_its_resolution_in_every_format(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    PIL.Image.fromarray(INSIDE).save(path, dpi=(96, 96))
    assert read_image(path).spacing is None
    PIL.Image.fromarray(INSIDE).save(path, dpi=(300, 600))
    image = read_image(path)
    assert (image.spacing, image.unit) == ((1, 25.4 / 600, 25.4 / 300), "mm")
    for name in ("b.png", "b.bmp", "b.tif"):
        write(tmp_path / name, labels_for(image), image, "labels")
        assert read_labels(tmp_path / name).spacing == image.spacing


def test_missing_pixels_of_a_geotiff_stay_missing(tmp_path):
    image = read_image(save_geotiff(tmp_path / "a.tif", INSIDE[None], nodata=0))
    crisp = np.stack([noise(20, 30) > 99, noise(20, 30) <= 99])[None, :, None] * INSIDE
    for content, data in (("memberships", crisp), ("binary", crisp[:, :1])):
        write(tmp_path / "b.tif", data, image, content)
        with rasterio.open(tmp_path / "b.tif") as file:
            np.testing.assert_array_equal(file.read_masks(1) > 0, INSIDE)
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "b.tif"), crisp[0, 0, 0] * 255)
    np.testing.assert_array_equal(read_mask(tmp_path / "b.tif", image), crisp[:, 0])
