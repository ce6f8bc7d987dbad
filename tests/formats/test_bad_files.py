import gzip
import struct
import subprocess
import sys
import zlib

import imagecodecs
import numpy as np
import PIL.Image
import pytest
import tifffile

from fuzzyseg.errors import InputError
from fuzzyseg.formats import read_image
from tests.formats.samples import noise, save_dicom, save_nifti


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, volume = tmp_path_factory.mktemp("whole"), noise(5, 40, 50)
    first, *rest = map(PIL.Image.fromarray, volume)
    for suffix in ("png", "jpg", "bmp", "gif", "webp", "pgm", "tif"):
        first.save(folder / f"picture.{suffix}")
    for suffix in ("gif", "png", "webp", "tif"):
        first.save(folder / f"frames.{suffix}", save_all=True, append_images=rest)
    tifffile.imwrite(folder / "imagej.tif", volume, imagej=True, metadata={"axes": "ZYX"})
    tifffile.imwrite(
        folder / "one-directory.tif", volume, imagej=True, metadata={"axes": "ZYX"}, truncate=True
    )
    tifffile.imwrite(folder / "ome.tif", volume, ome=True, metadata={"axes": "ZYX"})
    tifffile.imwrite(folder / "tiled.tif", volume, tile=(16, 16), compression="lzw")
    np.save(folder / "volume.npy", volume)
    save_nifti(folder / "volume.nii", volume)
    save_nifti(folder / "volume.nii.gz", volume)
    save_dicom(folder / "volume.dcm", volume)
    return sorted(folder.iterdir())


def test_a_truncated_file_is_an_error_unless_nothing_is_lost(files):
    for path in files:
        data, whole = path.read_bytes(), read_image(path).pixels
        for length in [*range(140, len(data), len(data) // 37), *range(len(data) - 12, len(data))]:
            try:
                pixels = read_image(data[:length]).pixels
            except InputError as error:
                assert "truncated" in str(error), (path.name, length)
                assert "\n" not in str(error)
            else:
                np.testing.assert_array_equal(pixels, whole, f"{path.name} cut at {length}")


@pytest.mark.parametrize("name", ["picture.png", "volume.nii.gz"])
def test_a_changed_byte_fails_the_checksum(files, name):
    data = bytearray((files[0].parent / name).read_bytes())
    data[len(data) // 2] ^= 1
    with pytest.raises(InputError, match="damaged"):
        read_image(bytes(data))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"<html>Not found</html>\n", "not an image.*text"),
        (b"%PDF-1.7", "PDF"),
        (bytes(500), "not an image"),
        (gzip.compress(b"some text" * 99), "gzip file that is not NIfTI"),
    ],
)
def test_other_content_is_named(tmp_path, data, cause):
    (tmp_path / "a.png").write_bytes(data)
    with pytest.raises(InputError, match=cause):
        read_image(tmp_path / "a.png")


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.zeros(5), "not an image"),
        (np.zeros(()), "not an image"),
        (np.zeros((0, 5)), "no pixels"),
        (np.zeros((5, 5), complex), "complex"),
        (np.zeros((5, 5), object), "object"),
    ],
)
def test_arrays_that_are_not_images(tmp_path, array, cause):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(InputError, match=cause):
        read_image(tmp_path / "a.npy")


@pytest.mark.parametrize("name", ["imageio:camera.png", "<screen>", "a.zip/b.png", "file:///a.png"])
def test_a_special_name_is_an_ordinary_path(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="no such file"):
        read_image(name)
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(imagecodecs.png_encode(noise(5, 6)))
    assert read_image(name).shape == (1, 1, 1, 5, 6)


def test_admit_gets_the_shape_and_type_of_the_result(files):
    for path in files:
        seen = []
        image = read_image(path, admit=lambda *header, seen=seen: seen.append(header))
        ((shape, dtype),) = seen
        assert (shape[0], shape[2:], dtype) == (image.shape[0], image.shape[2:], image.pixels.dtype)
        assert shape[1] in (1, 3)  # grey saved as RGB shows only in the pixels


def test_a_huge_image_is_refused_from_its_header():
    def refuse(shape, dtype):
        raise OverflowError(shape, dtype)

    header = b"IHDR" + struct.pack(">IIBBBBB", 900_000, 800_000, 16, 2, 0, 0, 0)
    png = imagecodecs.png_encode(noise(5, 6))
    with pytest.raises(OverflowError) as refusal:
        read_image(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:], admit=refuse)
    assert refusal.value.args == ((1, 3, 1, 800_000, 900_000), np.uint16)


def test_no_decoder_writes_to_stderr(files):
    script = """
import pathlib, random, sys
from fuzzyseg import InputError, formats
random.seed(0)
refused = 0
for name in sys.argv[1:]:
    data = pathlib.Path(name).read_bytes()
    for _ in range(40):
        damaged = bytearray(data[: random.choice([len(data), random.randrange(1, len(data))])])
        damaged[random.randrange(min(400, len(damaged)))] = random.randrange(256)
        def admit(shape, dtype):
            if max(shape) > 999:
                raise InputError("too large")
        try:
            formats.read_image(bytes(damaged), admit=admit)
        except InputError:
            refused += 1
print(refused)
"""
    run = subprocess.run([sys.executable, "-c", script, *files], capture_output=True, text=True, check=False)
    assert run.stderr == ""
    assert int(run.stdout) > len(files)
