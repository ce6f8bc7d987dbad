"""Files saved by other programs, against independent readers."""

import nibabel
import numpy as np
import PIL.Image
import PIL.ImageOps
import pydicom
import pytest
import rasterio
import SimpleITK as sitk
import tifffile

from fuzzyseg import formats
from fuzzyseg.formats import read_image
from tests.formats.samples import labels_for, plane


@pytest.fixture
def find(real_data):
    def matching(*patterns):
        paths = sorted(path for pattern in patterns for path in (real_data / "formats").glob(pattern))
        assert paths
        return paths

    return matching


def test_every_file_takes_labels_and_a_copy_in_its_default_formats(find, tmp_path):
    for path in find("*/*"):
        image = read_image(path)
        labels, target = labels_for(image), tmp_path / f"labels{formats.default_label_suffix(path)}"
        formats.write(target, labels, image, "labels")
        np.testing.assert_array_equal(formats.read_labels(target, like=image).pixels, labels, path.name)
        target = tmp_path / f"copy{formats.default_copy_suffix(path)}"
        formats.write(target, image.pixels, image, "image")
        copy = read_image(target)
        np.testing.assert_array_equal(copy.valid, image.valid, path.name)
        step = image.nodata == 0  # a valid sample that equals nodata steps aside
        np.testing.assert_allclose(copy.pixels, image.pixels, atol=step, err_msg=path.name, strict=True)


def test_8_bit_pictures_look_as_pillow_shows_them(find):
    names = ("pngsuite/*0[1248].png", "jpeg/*", "other/hopper.*", "other/*8bit*", "other/transparent*")
    for path in find(*names, "tiff/hopper*", "tiff/cramps*", "tiff/shapes_lzw.tif", "tiff/*_p[al]*"):
        with PIL.Image.open(path) as picture:
            expected = np.asarray(PIL.ImageOps.exif_transpose(picture).convert("RGBA"))
        image = read_image(path)
        shown = np.broadcast_to(np.atleast_3d(plane(image)), (*image.shape[3:], 3))
        np.testing.assert_allclose(shown, expected[..., :3], atol="cmyk" in path.name, err_msg=path.name)
        if path.name != "tbbn0g04.png":  # Pillow does not scale a 4-bit tRNS value
            np.testing.assert_array_equal(
                True if image.valid is None else image.valid[0, 0], expected[..., 3] > 0
            )


def test_16_bit_pictures_keep_their_depth(find):
    for path in find("pngsuite/basn[026]?16.png", "tiff/*16bit*", "tiff/P1_T0.tif"):
        is_png = path.suffix == ".png"
        expected = sitk.GetArrayFromImage(sitk.ReadImage(path)) if is_png else tifffile.imread(path)
        expected = expected if expected.ndim == 2 else expected[..., :3]
        np.testing.assert_array_equal(plane(read_image(path)), expected, path.name, strict=True)


def test_geotiffs_agree_with_rasterio(find, tmp_path):
    for path in find("geotiff/*"):
        image = read_image(path)
        formats.write(tmp_path / "a.tif", labels_for(image), image, "labels")
        with rasterio.open(path) as source, rasterio.open(tmp_path / "a.tif") as written:
            np.testing.assert_array_equal(image.pixels[0, :, 0], source.read())
            np.testing.assert_array_equal(image.valid[0, 0], source.dataset_mask() > 0)
            assert (written.crs, written.transform, written.nodata) == (source.crs, source.transform, 0)


def test_nifti_agrees_with_nibabel(find):
    for path in find("nifti/*"):
        np.testing.assert_allclose(
            read_image(path).pixels.squeeze().T, nibabel.load(path).get_fdata(), rtol=1e-6
        )


def test_dicom_is_rescaled_brightness(find):
    for path in find("dicom/*.dcm", "dicom/6154"):
        dataset, pixels = pydicom.dcmread(path), read_image(path).pixels.squeeze()
        expected = pydicom.pixels.apply_modality_lut(dataset.pixel_array, dataset)
        if dataset.PhotometricInterpretation == "MONOCHROME1":
            assert np.ptp(pixels + expected) < 1e-2
        else:
            np.testing.assert_array_equal(pixels, expected)


def test_stacks_have_the_axes_of_their_metadata(find):
    shapes = {
        "tiff/Rlogo*": (2, 2, 1, 155, 200),
        "tiff/z-series*": (1, 1, 5, 167, 439),
        "tiff/mri.tif": (1, 1, 27, 128, 128),
        "other/iss634.gif": (42, 3, 1, 245, 245),
    }
    for pattern, shape in shapes.items():
        (path,) = find(pattern)
        assert read_image(path).shape == shape
    (path,) = find("tiff/Rlogo*")  # its palette is ImageJ's look-up table, not colour
    np.testing.assert_array_equal(read_image(path).pixels[:, :, 0], tifffile.imread(path))
