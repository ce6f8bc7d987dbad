import gzip
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import nibabel
import numpy as np
import PIL.Image
import pytest
import rasterio
import tifffile
from PIL.PngImagePlugin import PngInfo

from fuzzyseg import formats
from fuzzyseg.errors import InputError
from fuzzyseg.formats import read_image
from tests.formats.samples import noise, plane, save_geotiff, save_nifti


@pytest.mark.parametrize("dtype", ["i1", "i2", "u4", "i8", "f4", "f8"])
def test_samples_keep_their_type_in_native_order(tmp_path, dtype):
    picture = noise(5, 6, low=-100, high=100, dtype=dtype)
    tifffile.imwrite(tmp_path / "a.tif", picture, byteorder=">")
    np.testing.assert_array_equal(plane(read_image(tmp_path / "a.tif")), picture, strict=True)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.bmp", "a.pbm"])
def test_one_bit_is_black_and_white(tmp_path, name):
    bits = noise(5, 11, high=2)
    PIL.Image.fromarray(bits > 0).save(tmp_path / name)
    np.testing.assert_array_equal(plane(read_image(tmp_path / name)), bits * 255, strict=True)


def test_pnm_values_are_not_rescaled():
    assert plane(read_image(b"P2 3 1\n# twelve bits\n4095\n0 7\n4095\n")).tolist() == [[0, 7, 4095]]
    assert plane(read_image(b"P5 3 1 15 \x00\x01\x0f")).tolist() == [[0, 17, 255]]


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.webp"])
def test_only_full_transparency_masks_and_alpha_is_no_feature(tmp_path, name):
    rgba = noise(8, 9, 4)
    rgba[..., 3] = np.array([0, 1, 128, 255])[noise(8, 9, high=4)]
    PIL.Image.fromarray(rgba).save(tmp_path / name, lossless=True, exact=True)
    image = read_image(tmp_path / name)
    np.testing.assert_array_equal(plane(image), rgba[..., :3])
    np.testing.assert_array_equal(image.valid[0, 0], rgba[..., 3] > 0)


@pytest.mark.parametrize(("mode", "name"), [("L", "a.png"), ("RGB", "a.png"), ("P", "a.png"), ("P", "a.gif")])
def test_a_transparent_colour_is_masked(tmp_path, mode, name):
    grey = noise(8, 9, high=4)
    picture = PIL.Image.fromarray(grey).convert(mode)
    picture.save(tmp_path / name, transparency=(2, 2, 2) if mode == "RGB" else 2, optimize=False)
    image = read_image(tmp_path / name)
    np.testing.assert_array_equal(plane(image), grey)
    np.testing.assert_array_equal(image.valid[0, 0], grey != 2)


def test_colour_hidden_under_transparency_does_not_make_grey_colour():
    rgba = noise(6, 7, 1, low=1).repeat(4, axis=2)
    rgba[0] = 255, 0, 0, 0
    assert read_image(imagecodecs.png_encode(rgba)).shape[1] == 1


def test_one_coloured_pixel_at_the_end_keeps_the_colour():
    rgb = np.zeros((1100, 1000, 3), np.uint8)
    rgb[-1, -1, 2] = 1
    assert read_image(imagecodecs.png_encode(rgb)).is_colour


def test_premultiplied_alpha_is_divided_out(tmp_path):
    rgba = np.array([[[40, 20, 10, 51], [200, 100, 50, 255]]], np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", rgba, photometric="rgb", extrasamples=["assocalpha"])
    assert plane(read_image(tmp_path / "a.tif")).tolist() == [[[200, 100, 50]] * 2]


def test_a_fourth_band_that_is_not_alpha_is_data(tmp_path):
    bands = noise(6, 7, 4, high=3)
    tifffile.imwrite(tmp_path / "a.tif", bands, photometric="rgb", extrasamples=["unspecified"])
    image = read_image(tmp_path / "a.tif")
    np.testing.assert_array_equal(plane(image), bands)
    assert image.valid is None
    assert not image.is_colour


def test_jpeg_in_tiff_is_rgb(tmp_path):
    rgb = np.full((64, 96, 3), (200, 30, 90), np.uint8)
    tifffile.imwrite(tmp_path / "tiles.tif", rgb, compression="jpeg", tile=(32, 32))
    PIL.Image.fromarray(rgb).save(tmp_path / "strips.tif", compression="jpeg")
    for name in ("tiles.tif", "strips.tif"):
        np.testing.assert_allclose(plane(read_image(tmp_path / name)), rgb, atol=3)


def test_an_imagej_look_up_table_is_not_colour(tmp_path):
    grey, green = noise(6, 7), np.zeros((3, 256), np.uint16)
    green[1] = np.arange(256) * 257
    tifffile.imwrite(tmp_path / "a.tif", grey, imagej=True, colormap=green)
    np.testing.assert_array_equal(plane(read_image(tmp_path / "a.tif")), grey)


def test_previews_are_ignored_but_separate_images_are_not_dropped(tmp_path):
    picture = noise(40, 50)
    for name, other in (("preview.tif", picture[::4, ::4]), ("two.tif", picture.T)):
        with tifffile.TiffWriter(tmp_path / name) as writer:
            writer.write(picture, metadata=None)
            writer.write(other, metadata=None)
    np.testing.assert_array_equal(plane(read_image(tmp_path / "preview.tif")), picture)
    with pytest.raises(InputError, match="2 separate images"):
        read_image(tmp_path / "two.tif")


@pytest.mark.parametrize(("dialect", "axes"), [("imagej", "TZCYX"), ("ome", "CTZYX"), ("ome", "ZCTYX")])
def test_a_hyperstack_takes_its_axes_from_metadata(tmp_path, dialect, axes):
    pixels = noise(2, 3, 4, 5, 6)
    stored = pixels.transpose(["TCZYX".index(axis) for axis in axes])
    tifffile.imwrite(
        tmp_path / "a.tif", stored, metadata={"axes": axes}, compression="zlib", **{dialect: True}
    )
    image = read_image(tmp_path / "a.tif")
    np.testing.assert_array_equal(image.pixels, pixels)
    assert not image.is_colour


@pytest.mark.parametrize("name", ["a.gif", "a.png", "a.webp"])
def test_animation_frames_are_time_points(tmp_path, name):
    frames = noise(3, 6, 7)
    first, *rest = map(PIL.Image.fromarray, frames)
    first.save(tmp_path / name, save_all=True, append_images=rest, lossless=True)
    image = read_image(tmp_path / name)
    np.testing.assert_array_equal(image.pixels, frames[:, None, None])
    assert image.label_suffix == ".tif"


def test_axes_and_channels_override_the_file(tmp_path):
    stack = noise(3, 6, 7)
    np.save(tmp_path / "a.npy", stack)
    assert read_image(tmp_path / "a.npy", axes="TYX").shape == (3, 1, 1, 6, 7)
    assert read_image(tmp_path / "a.npy", axes="CYX").is_colour
    image = read_image(tmp_path / "a.npy", axes="CYX", channels=(3, 1))
    np.testing.assert_array_equal(image.pixels[0, :, 0], stack[[2, 0]])
    with pytest.raises(InputError, match="no channel 4"):
        read_image(tmp_path / "a.npy", axes="CYX", channels=(4,))
    with pytest.raises(InputError, match=r"2 axes.*\(3, 6, 7\)"):
        read_image(tmp_path / "a.npy", axes="YX")


def test_nan_and_infinity_are_masked_in_the_chosen_channels(tmp_path):
    bands = np.ones((2, 1, 4), np.float32)
    bands[0, 0, 0], bands[1, 0, 1], bands[1, 0, 2] = np.nan, np.inf, -9999
    path = save_geotiff(tmp_path / "a.tif", bands, nodata=-9999)
    assert read_image(path).valid.ravel().tolist() == [False, False, False, True]
    assert read_image(path, channels=(1,)).valid.ravel().tolist() == [False, True, True, True]


def test_nodata_in_one_band_of_a_colour_is_a_real_pixel():
    png = imagecodecs.png_encode(np.array([[[255, 255, 255], [255, 0, 0]]], np.uint8))
    assert read_image(png, nodata=255).valid.ravel().tolist() == [False, True]
    assert read_image(png, nodata=-1).valid is None


def test_a_geotiff_mask_band_is_masked(tmp_path):
    path, covered = save_geotiff(tmp_path / "a.tif", noise(3, 20, 30)), noise(20, 30, high=2) > 0
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True), rasterio.open(path, "r+") as file:
        file.write_mask(covered)
        file.build_overviews([2])
    np.testing.assert_array_equal(read_image(path).valid[0, 0], covered)


def test_nifti_scaling_time_and_version_2(tmp_path):
    series = noise(5, 6, 7, 2, dtype="f4") / 7
    nibabel.save(nibabel.Nifti2Image(series, np.diag([1, 2, 3, 1]), dtype=np.int16), tmp_path / "a.nii.gz")
    image = read_image(tmp_path / "a.nii.gz")
    np.testing.assert_allclose(image.pixels[:, 0], series.T, atol=1e-3)
    assert (image.spacing, image.unit) == ((3, 2, 1), "mm")


def test_nifti_in_several_gzip_members(tmp_path):
    volume = noise(5, 6, 7)
    data = save_nifti(tmp_path / "a.nii", volume).read_bytes()
    image = read_image(gzip.compress(data[:400]) + gzip.compress(data[400:]))
    np.testing.assert_array_equal(image.pixels[0, 0], volume.T)


@pytest.mark.parametrize(
    ("options", "spacing", "unit"),
    [
        ({"resolution": (72, 72)}, None, None),
        ({"resolution": (254, 127)}, (1, 0.2, 0.1), "mm"),
        ({"imagej": True, "resolution": (4, 2), "metadata": {"unit": "micron"}}, (1, 0.5, 0.25), "um"),
        ({"ome": True, "metadata": {"PhysicalSizeX": 2, "PhysicalSizeY": 3}}, (1, 3, 2), "um"),
    ],
)
def test_tiff_spacing(tmp_path, options, spacing, unit):
    tifffile.imwrite(tmp_path / "a.tif", noise(5, 6), **options)
    image = read_image(tmp_path / "a.tif")
    assert image.spacing == (spacing and pytest.approx(spacing))
    assert image.unit == unit


def test_a_200_megapixel_png_is_accepted(tmp_path):
    image = formats.Image(np.zeros((1, 1, 1, 10_000, 20_000), np.uint8))
    formats.write(tmp_path / "a.png", image.pixels, image, "labels")
    assert formats.read_labels(tmp_path / "a.png").shape == image.shape


def test_reading_changes_no_setting_of_pillow(tmp_path):
    picture = PIL.Image.fromarray(noise(50, 60, 3))
    for suffix in ("png", "gif", "jpg", "bmp", "webp"):
        picture.save(tmp_path / f"a.{suffix}")
    picture.save(tmp_path / "frames.gif", save_all=True, append_images=[picture.rotate(90)])
    script = """
import pathlib, unittest, warnings
from PIL import GifImagePlugin, Image, ImageFile, PngImagePlugin
def settings():
    modules = GifImagePlugin, Image, ImageFile, PngImagePlugin
    return [(name, value) for each in modules for name, value in vars(each).items() if name.isupper()]
for limit in (Image.MAX_IMAGE_PIXELS, 1600):
    Image.MAX_IMAGE_PIXELS = limit
    before = settings()
    from fuzzyseg import formats
    assert {formats.read_image(path).shape[3:] for path in pathlib.Path().iterdir()} == {(50, 60)}
    assert settings() == before
for name in ("a.bmp", "a.png"):
    warnings.resetwarnings()
    warnings.simplefilter("error", Image.DecompressionBombWarning)
    formats.read_image(name)
    unittest.TestCase().assertRaises(Image.DecompressionBombWarning, Image.open, name)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_a_picture_past_pillows_limit_is_read(tmp_path, monkeypatch):
    PIL.Image.fromarray(noise(50, 60)).save(tmp_path / "a.bmp")
    monkeypatch.setattr(PIL.Image, "MAX_IMAGE_PIXELS", 100)
    np.testing.assert_array_equal(plane(read_image(tmp_path / "a.bmp")), noise(50, 60))


def test_a_jpeg_past_pillows_limit_is_read_as_displayed(tmp_path, monkeypatch):
    path, tags = tmp_path / "a.jpg", PIL.Image.Exif()
    tags[0x0112] = 6  # the orientation
    PIL.Image.fromarray(noise(50, 60, 3)).save(path, exif=tags, dpi=(254, 127), subsampling=0)
    expected = read_image(path)
    monkeypatch.setattr(PIL.Image, "MAX_IMAGE_PIXELS", 100)
    image = read_image(path)
    np.testing.assert_allclose(image.pixels.astype(int), expected.pixels, atol=2)
    assert (image.shape, image.spacing, image.is_colour) == ((1, 3, 1, 60, 50), expected.spacing, True)
    with pytest.raises(InputError, match="truncated"):
        read_image(path.read_bytes()[:2000])


@pytest.mark.parametrize("mode", ["L", "P"])
@pytest.mark.parametrize("compressed", [False, True])
def test_a_png_may_hold_any_amount_of_text(tmp_path, mode, compressed):
    notes = PngInfo()
    notes.add_text("workflow", "x" * 9_000_000, zip=compressed)
    notes.add_itxt("XML:com.adobe.xmp", "x" * 2_000_000, zip=compressed)
    PIL.Image.fromarray(noise(5, 6)).convert(mode).save(
        tmp_path / "a.png", pnginfo=notes, icc_profile=bytes(2 << 20)
    )
    np.testing.assert_array_equal(plane(read_image(tmp_path / "a.png")), noise(5, 6))


def test_png_needs_no_heavy_library(tmp_path):
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(noise(5, 6)))
    script = """
import pathlib, sys
from fuzzyseg import formats
image = formats.read_image(pathlib.Path("a.png"))
formats.write(pathlib.Path("b.png"), image.pixels, image, "labels")
formats.read_labels(pathlib.Path("b.png"))
heavy = {"rasterio", "tifffile", "nibabel", "pydicom", "zarr", "imagecodecs", "PIL.WebPImagePlugin", "scipy"}
print(*heavy & set(sys.modules), end="")
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path) == b""


@pytest.mark.parametrize(
    ("name", "stem"),
    [
        ("a.b.PNG", "a.b"),
        ("t1.nii.gz", "t1"),
        ("z.ome.tif", "z"),
        ("1.2.840.17", "1.2.840.17"),
        ("IM1", "IM1"),
    ],
)
def test_stem(name, stem):
    assert formats.stem(name) == stem


def test_images_in_a_folder_are_told_by_suffix_or_content(tmp_path):
    png = imagecodecs.png_encode(noise(5, 6))
    files = {
        "A.PNG": b"",
        "scan": png,
        "notes.txt": b"BM is text",
        ".hidden.png": png,
        "a.tar.gz": gzip.compress(b""),
    }
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    assert {path.name for path in tmp_path.iterdir() if formats.looks_like_image(path)} == {"A.PNG", "scan"}


@pytest.mark.parametrize(("bits", "dtype", "scale"), [(4, "u1", 17), (12, "u2", 1)])
def test_packed_min_is_white_tiff(tmp_path, bits, dtype, scale):
    stored = noise(6, 8, dtype=dtype, high=2**bits)
    rows = np.packbits(stored[..., None] >> np.arange(bits)[::-1] & 1).reshape(6, -1)
    tifffile.imwrite(tmp_path / "a.tif", rows, photometric="miniswhite", metadata=None)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as file:
        file.pages[0].tags["ImageWidth"].overwrite(8)
        file.pages[0].tags["BitsPerSample"].overwrite(bits)
    np.testing.assert_array_equal(plane(read_image(tmp_path / "a.tif")), (2**bits - 1 - stored) * scale)


def test_one_file_of_an_ome_set_is_its_own_pages(tmp_path):
    files = "".join(
        f'<TiffData FirstT="{t}" PlaneCount="3"><UUID FileName="{t}.ome.tif">urn:uuid:{t}</UUID></TiffData>'
        for t in range(2)
    )
    sizes = 'SizeX="7" SizeY="6" SizeZ="3" SizeC="1" SizeT="2" PhysicalSizeX="2" PhysicalSizeZ="5"'
    pixels = f'<Pixels DimensionOrder="XYZCT" Type="uint8" {sizes}>{files}</Pixels>'
    for t in range(2):
        xml = f'<?xml version="1.0"?><OME UUID="urn:uuid:{t}"><Image>{pixels}</Image></OME>'
        options = {"description": xml, "metadata": None, "photometric": "minisblack"}
        tifffile.imwrite(tmp_path / f"{t}.ome.tif", noise(3, 6, 7, seed=t), **options)
    for t in range(2):
        image = read_image(tmp_path / f"{t}.ome.tif")
        np.testing.assert_array_equal(image.pixels, noise(1, 1, 3, 6, 7, seed=t), strict=True)
        assert image.spacing == (5, 2, 2)


def test_a_phone_jpeg_is_one_picture_even_with_broken_exif(tmp_path):
    picture = PIL.Image.fromarray(noise(16, 24, 3))
    picture.save(tmp_path / "a.jpg", "MPO", save_all=True, append_images=[picture.resize((8, 8))])
    picture.save(tmp_path / "b.jpg", exif=b"Exif\0\0II*\0\x08")
    for name in ("b.png", "b.webp"):
        picture.save(tmp_path / name, exif=b"Exif\0\0II*\0\x08")
        assert read_image(tmp_path / name).shape == (1, 3, 1, 16, 24)
    assert read_image(tmp_path / "a.jpg").shape == read_image(tmp_path / "b.jpg").shape == (1, 3, 1, 16, 24)


def test_threads_read_and_write_without_disturbing_each_other(tmp_path):
    def round_trip(seed):
        image = formats.Image(noise(1, 1, 1, 90, 99, seed=seed))
        path = tmp_path / f"{seed}{('.png', '.tif', '.nii.gz')[seed % 3]}"
        formats.write(path, image.pixels, image, "labels")
        with pytest.raises(InputError, match="truncated"):
            read_image(path.read_bytes()[:200])
        return np.array_equal(formats.read_labels(path).pixels, image.pixels)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(round_trip, range(120)))
