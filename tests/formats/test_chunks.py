import pickle
import subprocess
import sys
import tracemalloc

import nibabel
import numpy as np
import PIL.Image
import pytest
import rasterio
import tifffile
import zarr

from fuzzyseg import formats
from fuzzyseg.errors import InputError
from fuzzyseg.formats import create_output, open_image, read_image
from tests.formats.samples import (
    UTM,
    assert_blocks_equal,
    blank,
    labels_for,
    noise,
    regions,
    save_geotiff,
    save_nifti,
)

VOLUME = noise(5, 40, 50, dtype="u2", high=9)
RGB = noise(40, 50, 3)
TILED = {"tile": (16, 32), "compression": "zlib"}
PLACEMENT = [
    {"type": "scale", "scale": [1, 3, 0.5, 0.25]},
    {"type": "translation", "translation": [0, 7, 8, 9]},
]


def save_ome_zarr(path, version):
    axes = [
        {"name": "c", "type": "channel"},
        *({"name": a, "type": "space", "unit": "micrometer"} for a in "zyx"),
    ]
    image = {
        "multiscales": [{"axes": axes, "datasets": [{"path": "s0", "coordinateTransformations": PLACEMENT}]}]
    }
    group = zarr.create_group(path, zarr_format=version, attributes=image if version == 2 else {"ome": image})
    group.create_array("s0", data=np.stack([VOLUME, VOLUME + 1]), chunks=(1, 2, 16, 16))


def tiff(array, **options):
    return lambda path: tifffile.imwrite(path, array, **options)


SOURCES = {
    "contiguous.tif": tiff(VOLUME, byteorder=">"),
    "strips.tif": tiff(VOLUME, rowsperstrip=7, compression="lzw", predictor=True),
    "tiled.tif": tiff(VOLUME, **TILED),
    "hyperstack.tif": tiff(noise(2, 3, 2, 40, 50), ome=True, metadata={"axes": "TZCYX"}, **TILED),
    "rgb.tif": tiff(RGB),
    "rgba.tif": tiff(noise(40, 50, 4, high=3), photometric="rgb", extrasamples=["unassalpha"], **TILED),
    "planar.tif": tiff(RGB.T, photometric="rgb", planarconfig="separate", metadata=None, **TILED),
    "grey-as-rgb.tif": tiff(RGB[..., :1].repeat(3, axis=2), **TILED),
    "palette.tif": lambda path: PIL.Image.fromarray(RGB).quantize().save(path),
    "one-bit.tif": tiff(VOLUME[0] > 4, rowsperstrip=8),
    "turned.tif": tiff(VOLUME[0], extratags=[(274, "H", 1, 6, True)], **TILED),
    "geo.tif": lambda path: save_geotiff(path, VOLUME, nodata=0, tiled=True, blockxsize=16, blockysize=16),
    "sparse.tif": lambda path: save_geotiff(path, np.full((1, 40, 50), -1, "i2"), nodata=-1, sparse_ok=True),
    "c.npy": lambda path: np.save(path, np.where(VOLUME, VOLUME, np.nan)),
    "fortran.npy": lambda path: np.save(path, np.asfortranarray(VOLUME)),
    "scaled.nii": lambda path: nibabel.save(nibabel.Nifti1Image(VOLUME.T / 7, None, dtype="i2"), path),
    "plain.zarr": lambda path: zarr.create_array(path, data=VOLUME, chunks=(2, 16, 16)),
    "2.ome.zarr": lambda path: save_ome_zarr(path, 2),
    "3.ome.zarr": lambda path: save_ome_zarr(path, 3),
}


@pytest.mark.parametrize("name", SOURCES)
@pytest.mark.parametrize("options", [{}, {"channels": (1,), "nodata": 3}])
def test_blocks_equal_the_whole_image(tmp_path, name, options):
    SOURCES[name](tmp_path / name)
    image, stored = read_image(tmp_path / name, **options), open_image(tmp_path / name, **options)
    assert_blocks_equal(stored, image.pixels, image.valid)
    for field in ("spacing", "unit", "is_colour", "kind", "label_suffix"):
        assert getattr(stored, field) == getattr(image, field)


@pytest.mark.parametrize(
    ("name", "chunks"), [("tiled.tif", (1, 16, 32)), ("strips.tif", (1, 7, 50)), ("2.ome.zarr", (2, 16, 16))]
)
def test_chunks_are_those_of_the_file(tmp_path, name, chunks):
    SOURCES[name](tmp_path / name)
    stored = open_image(tmp_path / name)
    assert stored.chunks == chunks
    np.testing.assert_array_equal(stored.read(0)[0][0], VOLUME)


@pytest.mark.parametrize("suffix", [".tif", ".tiled.tif", ".npy", ".nii", ".zarr"])
def test_a_block_costs_a_fraction_of_the_image(tmp_path, suffix):
    image, path = formats.Image(np.ones((1, 1, 1, 4000, 4000), np.uint8)), tmp_path / f"a{suffix}"
    if suffix == ".tiled.tif":
        tifffile.imwrite(path, image.pixels[0, 0, 0], tile=(256, 256), compression="zlib")
    else:
        formats.write(path, image.pixels, image, "image")
    tracemalloc.start()
    try:
        block, _ = open_image(path).read(0, np.s_[:, 1000:1200, 2000:2200])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert block.sum() == 200 * 200
    assert peak < image.pixels.nbytes / 8


@pytest.mark.parametrize("colours", [np.arange(9.0) / 8, noise(9, 3) * np.uint8(np.arange(9) > 0)[:, None]])
def test_labels_mean_the_same_in_every_block(tmp_path, colours):
    path, like = tmp_path / "a.tif", blank(40, 50)
    tifffile.imwrite(path, colours[np.sort(VOLUME[0], axis=0)], **TILED)
    assert_blocks_equal(formats.open_labels(path, like=like), formats.read_labels(path).pixels)
    assert_blocks_equal(formats.open_mask(path, like), formats.read_mask(path, like)[:, None])


def test_a_flipped_mask_lines_up_block_by_block(tmp_path):
    path = save_nifti(tmp_path / "a.nii", VOLUME.T)
    nibabel.save(nibabel.load(path).as_reoriented(np.array([[1, -1], [0, 1], [2, -1]])), tmp_path / "b.nii")
    assert_blocks_equal(formats.open_mask(tmp_path / "b.nii", open_image(path)), VOLUME[None, None] > 0)


@pytest.mark.parametrize("name", ["a.png", "a.nii.gz"])
def test_other_formats_name_the_ones_that_can_be_chunked(tmp_path, name):
    image = blank(6, 7)
    formats.write(tmp_path / name, image.pixels, image, "labels")
    with pytest.raises(InputError, match=r"TIFF, Zarr, \.npy or uncompressed NIfTI"):
        open_image(tmp_path / name)
    with pytest.raises(InputError, match=r"\.tif, \.zarr, \.npy or \.nii"):
        create_output(tmp_path / "b.png", image, "labels", block=(1, 4, 4))


@pytest.mark.parametrize("name", ["hyperstack.tif", "geo.tif", "scaled.nii", "3.ome.zarr"])
@pytest.mark.parametrize("suffix", [".tif", ".npy", ".nii", ".nii.gz", ".zarr"])
@pytest.mark.parametrize("content", ["labels", "binary", "memberships"])
def test_blocks_in_any_order_and_twice_give_what_a_whole_write_gives(tmp_path, name, suffix, content):
    SOURCES[name](tmp_path / name)
    image, block = read_image(tmp_path / name), (3, 32, 32)
    data = (
        noise(image.shape[0], 3, *image.shape[2:], dtype="f4")
        if content == "memberships"
        else labels_for(image)
    )
    whole, chunked = tmp_path / f"whole{suffix}", tmp_path / f"chunked{suffix}"
    formats.write(whole, data, image, content)
    with create_output(
        chunked,
        open_image(tmp_path / name),
        content,
        block=block,
        channels=3 if content == "memberships" else 1,
    ) as writer:
        blocks = regions(image.shape, block)
        for t, region in [*blocks[::-1], blocks[1]]:
            writer.write(t, region, data[t, :, *region])
        assert not chunked.exists()
    expected, written = read_image(whole), read_image(chunked)
    np.testing.assert_array_equal(written.pixels, expected.pixels, strict=True)
    assert (written.spacing, repr(written.geometry)) == (expected.spacing, repr(expected.geometry))


@pytest.mark.parametrize("name", ["tiled.tif", "rgba.tif", "geo.tif", "c.npy"])
@pytest.mark.parametrize("suffix", [".tif", ".npy", ".nii", ".zarr"])
@pytest.mark.parametrize("content", ["image", "overlay", "field"])
def test_pictures_in_blocks_are_those_of_a_whole_write(tmp_path, name, suffix, content):
    SOURCES[name](tmp_path / name)
    image, stored, block = read_image(tmp_path / name), open_image(tmp_path / name), (3, 32, 32)
    data = image.pixels if content == "image" else noise(1, 3, *image.shape[2:])
    whole, chunked = tmp_path / f"whole{suffix}", tmp_path / f"chunked{suffix}"
    formats.write(whole, data, image, content)
    with create_output(
        chunked, stored, content, block=block, channels=data.shape[1], dtype=data.dtype
    ) as writer:
        for t, region in regions(image.shape, block):
            writer.write(t, region, data[t, :, *region], stored.read(t, region)[1])
    expected, written = read_image(whole), read_image(chunked)
    np.testing.assert_array_equal(written.pixels, expected.pixels, strict=True)
    np.testing.assert_array_equal(written.valid, expected.valid)


def test_a_tiny_store_that_declares_an_enormous_image_is_refused(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", shape=(900_000, 900_000), chunks=(16, 16), dtype="u1")
    with pytest.raises(InputError, match=r"declares \(900000, 900000\).*1,000,000,000"):
        open_image(tmp_path / "a.zarr")


def test_several_processes_write_one_output(tmp_path):
    stored = open_image(save_geotiff(tmp_path / "in.tif", noise(1, 40, 50)))
    script = """
import pickle, sys
for stored, writer, t, region in pickle.load(sys.stdin.buffer):
    writer.write(t, region, stored.read(t, region)[0])
"""
    block = (1, 8, 8)
    with (
        create_output(tmp_path / "a.tif", stored, "labels", block=block) as first,
        create_output(tmp_path / "a.zarr", stored, "labels", block=block) as second,
    ):
        tasks = [
            (stored, writer, *place) for writer in (first, second) for place in regions(stored.shape, block)
        ]
        workers = [subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE) for _ in range(2)]
        for i, worker in enumerate(workers):
            with worker.stdin:
                pickle.dump(tasks[i::2], worker.stdin)
        assert [worker.wait() for worker in workers] == [0, 0]
    np.testing.assert_array_equal(zarr.open(tmp_path / "a.zarr")[:], noise(40, 50))
    with rasterio.open(tmp_path / "a.tif") as written:
        np.testing.assert_array_equal(written.read(1), noise(40, 50))
        assert (written.crs, written.transform, written.nodata) == (UTM["crs"], UTM["transform"], 0)


@pytest.mark.parametrize("suffix", [".tif", ".zarr"])
def test_a_failed_run_leaves_nothing_even_if_a_block_arrives_late(tmp_path, suffix):
    image = blank(8, 8)
    with (
        pytest.raises(ValueError, match="whole blocks"),
        create_output(tmp_path / f"a{suffix}", image, "labels", block=(1, 4, 4)) as writer,
    ):
        writer.write(0, np.s_[:, 1:5, :4], image.pixels[0, :, :, :4, :4])
    with pytest.raises(InputError, match="temporary file is gone"):
        writer.write(0, np.s_[:, :, :], image.pixels[0])
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("version", [2, 3])
def test_ome_zarr_keeps_its_version_scale_and_translation(tmp_path, version):
    save_ome_zarr(tmp_path / "in.zarr", version)
    image = read_image(tmp_path / "in.zarr")
    assert (image.spacing, image.unit, formats.is_image_folder(tmp_path / "in.zarr")) == (
        (3, 0.5, 0.25),
        "um",
        True,
    )
    formats.write(tmp_path / "out.zarr", image.pixels[:, :1], image, "labels")
    group = zarr.open_group(tmp_path / "out.zarr")
    (level,) = (group.attrs if version == 2 else group.attrs["ome"])["multiscales"][0]["datasets"]
    assert (group.metadata.zarr_format, level["coordinateTransformations"]) == (version, PLACEMENT)
    np.testing.assert_array_equal(group[level["path"]][:], VOLUME[None])


def test_zarr_without_the_extra_says_how_to_install_it(tmp_path, monkeypatch):
    SOURCES["plain.zarr"](tmp_path / "a.zarr")
    monkeypatch.setitem(sys.modules, "zarr", None)
    monkeypatch.delitem(sys.modules, "fuzzyseg.formats.zarr_store", raising=False)
    with pytest.raises(InputError, match=r"fuzzyseg\[cluster\]"):
        read_image(tmp_path / "a.zarr")


def test_an_output_over_4_gigabytes_is_bigtiff(tmp_path):
    like = formats.Image(
        np.broadcast_to(np.uint8(0), (1, 1, 2, 50_000, 50_000)), spacing=(3, 2, 1), unit="um"
    )
    corner = np.s_[1:, -10:, -10:]
    with create_output(tmp_path / "a.tif", like, "labels", block=(1, 10, 10)) as writer:  # a sparse file
        writer.write(0, corner, noise(1, 1, 10, 10))
    stored = open_image(tmp_path / "a.tif")
    assert (stored.shape, stored.spacing) == (like.shape, like.spacing)
    np.testing.assert_array_equal(stored.read(0, corner)[0], noise(1, 1, 10, 10))
    (tmp_path / "a.tif").unlink()
