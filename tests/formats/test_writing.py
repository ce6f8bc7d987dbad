import io
import os
import resource
import signal
import subprocess
import sys
import threading
import time

import imagecodecs
import imageio.v3 as iio
import nibabel
import numpy as np
import PIL.Image
import pytest
import rasterio
import SimpleITK as sitk
import tifffile
import zarr

from fuzzyseg import formats
from fuzzyseg.errors import InputError, UsageError
from fuzzyseg.formats import Image, read_image, write
from tests.formats.samples import OBLIQUE, UTM, blank, labels_for, noise, plane, save_geotiff, save_nifti

ARRAY_SUFFIXES = [".tif", ".ome.tif", ".nii", ".nii.gz", ".npy", ".zarr", ".ome.zarr"]
FILE_SUFFIXES = [".png", ".tif", ".ome.tif", ".nii", ".nii.gz", ".npy", ".bmp", ".pgm", ".jpg", ".webp"]


@pytest.mark.parametrize("suffix", [".png", ".bmp"])
def test_a_label_picture_is_exact_and_every_label_has_its_own_colour(tmp_path, suffix):
    labels = np.arange(256, dtype=np.uint8).reshape(1, 1, 1, 8, 32)
    write(tmp_path / f"a{suffix}", labels, blank(8, 32), "labels")
    with PIL.Image.open(tmp_path / f"a{suffix}") as picture:
        np.testing.assert_array_equal(picture, labels[0, 0, 0])
        assert len(picture.convert("RGB").getcolors()) == 256
        assert picture.convert("RGB").getpixel((0, 0)) == (0, 0, 0)


def test_a_binary_mask_is_plain_0_and_255(tmp_path):
    write(tmp_path / "a.png", np.array([[[[[False, True]]]]]), blank(1, 2), "binary")
    assert iio.imread(tmp_path / "a.png").tolist() == [[0, 255]]


@pytest.mark.parametrize(
    "shape", [(6, 7), (6, 7, 3), (6, 7, 2), (5, 6, 7), (1, 6, 7), (2, 5, 6, 7), (1, 1), (6, 1)]
)
@pytest.mark.parametrize(
    ("suffix", "save", "load"), [(".tif", iio.imwrite, iio.imread), (".npy", np.save, np.load)]
)
def test_arrays_come_back_in_the_shape_given(tmp_path, shape, suffix, save, load):
    source, target, array = tmp_path / f"in{suffix}", tmp_path / f"out{suffix}", noise(*shape)
    save(source, array)
    image = read_image(source)
    write(target, image.pixels, image, "image")
    np.testing.assert_array_equal(load(target), array, strict=True)
    write(target, image.pixels[:, :1], image, "labels")
    first = array[..., 0] if image.shape[1] > 1 else array
    np.testing.assert_array_equal(load(target), first, strict=True)
    write(target, image.pixels[:, :1].repeat(3, axis=1), image, "memberships")
    np.testing.assert_array_equal(load(target), np.float32([first] * 3), strict=True)


@pytest.mark.parametrize("shape", [(6, 7), (6, 7, 5), (6, 7, 1), (6, 7, 5, 1), (6, 7, 5, 2)])
def test_nifti_keeps_shape_and_both_affines_but_no_text(tmp_path, shape):
    source = nibabel.Nifti1Image(noise(*shape), None)
    source.set_sform(OBLIQUE, "mni")
    source.set_qform(np.diag([-2, 1, 3, 1]), "scanner")
    source.header["descrip"] = source.header["aux_file"] = source.header["db_name"] = "Secret"
    source.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"Secret"))
    nibabel.save(source, tmp_path / "in.nii.gz")
    image = read_image(tmp_path / "in.nii.gz")
    write(tmp_path / "out.nii", image.pixels, image, "labels")
    written = nibabel.load(tmp_path / "out.nii")
    np.testing.assert_array_equal(np.asarray(written.dataobj), source.dataobj, strict=True)
    for form in ("get_sform", "get_qform"):
        np.testing.assert_equal(getattr(written, form)(coded=True), getattr(source, form)(coded=True))
    assert b"Secret" not in (tmp_path / "out.nii").read_bytes()


def test_nifti_lines_up_in_itk_with_classes_last(tmp_path):
    image = read_image(save_nifti(tmp_path / "in.nii", noise(6, 7, 5)))
    write(tmp_path / "out.nii.gz", image.pixels, image, "labels")
    difference = sitk.ReadImage(tmp_path / "in.nii") - sitk.ReadImage(
        tmp_path / "out.nii.gz"
    )  # checks geometry
    assert not sitk.GetArrayFromImage(difference).any()
    write(tmp_path / "u.nii", np.ones((1, 3, 5, 7, 6)), image, "memberships")
    assert nibabel.load(tmp_path / "u.nii").shape == (6, 7, 5, 3)


@pytest.mark.parametrize("transform", [UTM["transform"], rasterio.Affine(8, 12, 500_000, 6, -16, 4_100_000)])
@pytest.mark.parametrize(
    ("content", "bands", "nodata"),
    [("labels", 1, 0), ("binary", 1, None), ("memberships", 3, np.nan), ("image", 5, 9)],
)
def test_geotiff_outputs_line_up_in_rasterio(tmp_path, transform, content, bands, nodata):
    image = read_image(
        save_geotiff(tmp_path / "in.tif", noise(5, 6, 7, low=10), nodata=9, transform=transform)
    )
    data = noise(1, bands, 1, 6, 7, high=2) * 255
    write(tmp_path / "out.tif", data, image, content)
    with rasterio.open(tmp_path / "out.tif") as written:
        assert (written.crs, written.transform) == (UTM["crs"], transform)
        np.testing.assert_equal(written.nodata, nodata)
        np.testing.assert_array_equal(np.nan_to_num(written.read()), data[0, :, 0])
    assert (image.spacing[1] * image.spacing[2], image.unit) == (200, "m")


def test_imagej_calibration_is_kept(tmp_path):
    calibration = {"spacing": 3.5, "unit": "um", "finterval": 0.25}
    options = {"imagej": True, "resolution": (4, 2), "metadata": {"axes": "TZYX", **calibration}}
    tifffile.imwrite(tmp_path / "in.tif", noise(2, 5, 6, 7), **options)
    image = read_image(tmp_path / "in.tif")
    write(tmp_path / "out.tif", labels_for(image), image, "labels")
    with tifffile.TiffFile(tmp_path / "out.tif") as written:
        assert calibration.items() <= written.imagej_metadata.items()
        assert (written.series[0].axes, written.pages[0].resolution) == ("TZYX", (4, 2))


def test_a_scan_keeps_its_dpi(tmp_path):
    for name in ("a.png", "a.tif"):
        PIL.Image.fromarray(noise(6, 7)).save(tmp_path / name, dpi=(300, 600))
        image = read_image(tmp_path / name)
        for output in ("b.png", "b.tif"):
            write(tmp_path / output, labels_for(image), image, "labels")
            with PIL.Image.open(tmp_path / output) as written:
                assert tuple(map(float, written.info["dpi"])) == pytest.approx((300, 600), abs=0.02)


@pytest.mark.parametrize("suffix", [suffix for suffix in ARRAY_SUFFIXES if suffix != ".npy"])
@pytest.mark.parametrize("dtype", ["u1", "i1", "f8", "i8"])
def test_spacing_and_axes_survive_in_every_format_that_has_them(tmp_path, suffix, dtype):
    image = Image(noise(2, 3, 4, 5, 6, dtype=dtype), spacing=(3, 0.5, 0.25), unit="um")
    write(tmp_path / f"a{suffix}", image.pixels, image, "image")
    copy = read_image(tmp_path / f"a{suffix}")
    np.testing.assert_array_equal(copy.pixels, image.pixels, strict=True)
    assert (copy.spacing, copy.unit) == (image.spacing, "um")


@pytest.mark.parametrize("suffix", ARRAY_SUFFIXES)
@pytest.mark.parametrize("depth", [1, 5])
def test_an_overlay_stays_rgb(tmp_path, suffix, depth):
    overlay = noise(1, 3, depth, 6, 7)
    write(tmp_path / f"a{suffix}", overlay, blank(depth, 6, 7), "overlay")
    copy = read_image(tmp_path / f"a{suffix}")
    np.testing.assert_array_equal(copy.pixels, overlay)
    assert copy.is_colour or suffix == ".ome.zarr"


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("channels", [2, 4])
def test_a_copy_keeps_16_bits_and_partial_alpha(tmp_path, suffix, channels):
    picture = noise(6, 7, channels, dtype="u2", high=65536)
    picture[0, :, -1] = 0
    image = read_image(imagecodecs.png_encode(picture))
    write(tmp_path / f"a{suffix}", image.pixels, image, "image")
    np.testing.assert_array_equal(imagecodecs.imread(tmp_path / f"a{suffix}"), picture, strict=True)
    np.testing.assert_array_equal(read_image(tmp_path / f"a{suffix}").valid, image.valid)


@pytest.mark.parametrize("suffix", [".tif", ".png", ".npy", ".nii"])
def test_pepper_does_not_become_nodata_and_nodata_stays(tmp_path, suffix):
    image = read_image(save_geotiff(tmp_path / "in.tif", noise(1, 6, 7, high=3), nodata=0))
    write(tmp_path / f"a{suffix}", np.zeros_like(image.pixels), image, "image")
    np.testing.assert_array_equal(read_image(tmp_path / f"a{suffix}").valid, image.valid)


def test_a_render_of_an_integer_image_is_rounded_for_png(tmp_path):
    write(tmp_path / "a.png", np.float32([[[[[1.6, 300, np.nan]]]]]), blank(1, 3), "image")
    assert plane(read_image(tmp_path / "a.png")).tolist() == [[2, 255, 0]]


@pytest.mark.parametrize(
    ("image", "name", "cause"),
    [
        (blank(2, 6, 7), "a.png", "stack"),
        (blank(2, 1, 1, 6, 7), "a.jpg", "stack"),
        (blank(2, 1, 6, 7), "a.png", "2 channels"),
        (Image(noise(1, 1, 1, 6, 7, dtype="f4")), "a.png", "float32"),
        (Image(noise(1, 1, 1, 6, 7, dtype="i2", low=-99)), "a.png", "int16"),
        (Image(noise(1, 1, 1, 6, 7, dtype="u2")), "a.bmp", "uint16"),
        (Image(noise(1, 1, 1, 6, 7), noise(1, 1, 6, 7) > 99), "a.jpg", "transparent"),
    ],
)
def test_a_format_that_cannot_hold_the_data_is_refused(tmp_path, image, name, cause):
    with pytest.raises(InputError, match=f"cannot write .*{name}.*{cause}"):
        write(tmp_path / name, image.pixels, image, "image")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.JPG", "labels", "lossy"),
        ("a.webp", "binary", "lossy"),
        ("a.png", "memberships", "floating-point"),
        ("a.dcm", "image", r"\.dcm"),
        ("a", "labels", "no suffix"),
    ],
)
def test_a_wrong_suffix_is_a_usage_error(name, content, cause):
    with pytest.raises(UsageError, match=cause):
        formats.check_output(name, content)


def test_bytes_do_not_depend_on_the_time_the_name_or_the_destination(tmp_path):
    image = Image(noise(1, 1, 1, 6, 7), spacing=(1, 2, 3), unit="mm")
    for suffix in FILE_SUFFIXES:
        write(tmp_path / f"a{suffix}", image.pixels, image, "image")
    time.sleep(1.1)
    for suffix in FILE_SUFFIXES:
        stream = io.BytesIO()
        write(stream, image.pixels, image, "image", suffix=suffix)
        assert stream.getvalue() == (tmp_path / f"a{suffix}").read_bytes(), suffix


def test_an_output_has_ordinary_permissions_and_may_have_a_long_odd_name(tmp_path):
    target, image = tmp_path / "new [folder]" / ("={é} " + "x" * 245 + ".png"), blank(6, 7)
    write(target, image.pixels, image, "labels")
    (tmp_path / "ordinary").touch()
    assert list(target.parent.iterdir()) == [target]
    assert target.stat().st_mode == (tmp_path / "ordinary").stat().st_mode


def test_an_interrupt_keeps_the_old_file_and_leaves_nothing_else(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(KeyboardInterrupt), formats.atomic(tmp_path / "a") as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("leave", "left"), [("os.kill(os.getpid(), 9)", 1), ("discard_unfinished(); os._exit(1)", 0)]
)
def test_a_killed_writer_leaves_nothing_that_looks_like_an_image(tmp_path, leave, left):
    script = f"""
import os
from fuzzyseg.formats import atomic
from fuzzyseg.formats import discard_unfinished
with atomic("a.png") as temporary:
    temporary.write_bytes(b"\\x89PNG\\r\\n\\x1a\\n")
    {leave}
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=False).returncode
    assert [formats.looks_like_image(path) for path in tmp_path.iterdir()] == [False] * left
    assert not any(tmp_path.glob("*.png"))


@pytest.mark.parametrize("suffix", [*FILE_SUFFIXES, ".zarr"])
def test_running_out_of_space_is_an_error_that_leaves_nothing(tmp_path, suffix):
    image = Image(noise(1, 1, 1, 200, 200))
    write(tmp_path / f"first{suffix}", image.pixels, image, "image")  # loads the format's modules
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        with pytest.raises(InputError, match="cannot write"):
            write(tmp_path / f"second{suffix}", image.pixels, image, "image")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert [path.name for path in tmp_path.iterdir()] == [f"first{suffix}"]


def test_a_named_pipe_is_written_to_and_read_from_but_not_replaced(tmp_path):
    pipe, image = tmp_path / "a.png", Image(noise(1, 1, 1, 6, 7))
    os.mkfifo(pipe)
    writer = threading.Thread(target=write, args=(pipe, image.pixels, image, "image"), daemon=True)
    writer.start()
    np.testing.assert_array_equal(read_image(pipe).pixels, image.pixels)
    writer.join()
    assert pipe.is_fifo()


def test_zarr_replaces_a_stale_store_but_no_other_folder(tmp_path):
    image = blank(6, 7)
    write(tmp_path / "a.zarr", image.pixels + 1, image, "labels")
    write(tmp_path / "a.zarr", image.pixels, image, "labels")
    assert not zarr.open(tmp_path / "a.zarr")[:].any()
    (tmp_path / "b.zarr").mkdir()
    (tmp_path / "b.zarr/thesis.txt").touch()
    with pytest.raises(InputError, match="other files"):
        write(tmp_path / "b.zarr", image.pixels, image, "labels")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.zarr", "b.zarr"]
    assert (tmp_path / "b.zarr/thesis.txt").exists()
