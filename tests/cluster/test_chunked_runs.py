"""Runs under a small --max-memory give what runs in memory give, or say why they cannot."""

import sys
from pathlib import Path

import dask.array as da
import nibabel
import numpy as np
import pytest
import rasterio
import tifffile
import zarr

from fuzzyseg import formats, segment
from fuzzyseg.workflows import chunks
from fuzzyseg.workflows.files import Files
from tests.cli.conftest import listing, save
from tests.cluster.conftest import PLANE, SMALL_LIMIT, VOLUME, winding

SEGMENT = "segment -c 3 --method agwrfcm"


def labels(name):
    return formats.read_labels(Path(name)).pixels


@pytest.fixture
def both(fuzzyseg):
    """Run a command in memory and in chunks, with @ in its outputs for whole or cut, and compare the records."""

    def run(words, tolerance=1e-5):
        whole = fuzzyseg(f"{words.replace('@', 'whole')} --json").record
        cut = fuzzyseg(f"{words.replace('@', 'cut')} --json {SMALL_LIMIT}").record
        assert (whole["chunked"], cut["chunked"], list(cut)) == (False, True, list(whole))
        for key in whole.keys() - {"chunked", "output", "seconds", "frames", "estimates", "iterations"}:
            is_rough = isinstance(whole[key], float | list) and key != "matches"
            expected = pytest.approx(np.array(whole[key]), rel=tolerance) if is_rough else whole[key]
            assert cut[key] == expected, key
        return cut

    return run


@pytest.fixture
def plane():
    image, truth = winding(PLANE)
    tifffile.imwrite("a.tif", image, tile=(256, 256), compression="zlib")
    tifffile.imwrite("truth.tif", truth, compression="zlib")
    return image


@pytest.mark.parametrize("method", ["adaptive", "agwrfcm"])
@pytest.mark.parametrize("shape", [PLANE, VOLUME])
def test_labels_memberships_and_scores_are_those_made_in_memory(both, method, shape):
    image, truth = winding(shape)
    np.save("a.npy", image), np.save("truth.npy", truth)
    record = both(f"segment a.npy -c 3 --method {method} -o @.npy --memberships @.u.npy --truth truth.npy")
    assert record["sa"] > 0.95
    np.testing.assert_array_equal(np.load("cut.npy"), np.load("whole.npy"))
    np.testing.assert_allclose(np.load("cut.u.npy"), np.load("whole.u.npy"), atol=1e-4)


@pytest.mark.parametrize("method", ["flicm", "fcm-s1"])
def test_neighbour_methods_reach_the_fit_of_every_pixel(both, plane, method):
    both(f"segment a.tif -c 3 --method {method} -o @.tif --tol 1e-6", tolerance=1e-4)
    assert np.mean(labels("cut.tif") == labels("whole.tif")) >= 0.9999


@pytest.mark.parametrize("kind", ["grey", "colour", "frames"])
def test_pictures_are_those_made_in_memory(both, kind):
    image = winding((40, 200, 200) if kind == "frames" else PLANE)[0].clip(1) * np.uint16(9)
    image[..., 100:120, :] = 0
    tifffile.imwrite("a.tif", np.stack([image, image // 2, image], -1) if kind == "colour" else image)
    flags = "--per-slice" * (kind == "frames")
    both(f"{SEGMENT} a.tif --nodata 0 -o @.tif --overlay @.o.tif --render @.r.tif {flags}")
    for name in ("o.tif", "r.tif"):
        np.testing.assert_array_equal(tifffile.imread(f"cut.{name}"), tifffile.imread(f"whole.{name}"))


def test_geotiff_keeps_its_place_and_nodata(both):
    image = winding(PLANE)[0].clip(1)
    image[:600, :1100] = 0  # more than a whole block
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 5e5, 0, -10, 4e6)}
    with rasterio.open("a.tif", "w", "GTiff", *PLANE[::-1], 1, dtype="uint8", nodata=0, **place) as file:
        file.write(image, 1)
    both(f"{SEGMENT} a.tif -o @.tif")
    with rasterio.open("cut.tif") as file:
        assert (file.crs, file.transform, file.nodata) == (*place.values(), 0)
        np.testing.assert_array_equal(file.read(1) == 0, image == 0)


def test_nifti_gets_its_usual_name_and_affine(fuzzyseg):
    affine = np.diag([0.5, -0.5, 2, 1])
    nibabel.save(nibabel.Nifti1Image(winding(VOLUME)[0].T, affine), "a.nii")
    fuzzyseg(f"{SEGMENT} a.nii -o whole.nii")
    assert "in chunks" in fuzzyseg(f"{SEGMENT} a.nii {SMALL_LIMIT}").out
    assert listing() == ["a.labels.nii.gz", "a.nii", "whole.nii"]
    cut = nibabel.load("a.labels.nii.gz")
    np.testing.assert_array_equal(cut.affine, affine)
    np.testing.assert_array_equal(cut.dataobj, nibabel.load("whole.nii").dataobj)


def test_colour_zarr_with_nan_and_a_mask(both):
    image, truth = winding(PLANE)
    pixels = np.stack([image, winding(PLANE, seed=1)[0], 255 - image], -1).astype(np.float32)
    pixels[500:520] = np.nan
    zarr.create_array("a.zarr", data=pixels, chunks=(300, 300, 3))
    np.save("mask.npy", np.tri(*PLANE, 200, bool)), np.save("truth.npy", truth)
    both(f"{SEGMENT} a.zarr --mask mask.npy --truth truth.npy --binary darkest -o @.zarr")
    np.testing.assert_array_equal(zarr.open("cut.zarr")[:], zarr.open("whole.zarr")[:])


def test_brightest_class_of_a_blank_image_is_empty(both):
    np.save("a.npy", np.full(PLANE, 7, np.uint8))
    both(f"{SEGMENT} a.npy --binary brightest -o @.npy")
    assert not np.load("cut.npy").any()


def test_brightest_class_is_the_last_that_has_pixels(both):
    np.save("a.npy", winding(PLANE)[0] // 2)
    record = both("segment a.npy --method kfcm --centers 30,90,1e5 --binary brightest -o @.npy")
    assert record["empty_classes"] == [3]
    assert np.count_nonzero(np.load("cut.npy")) == record["sizes"][1]


@pytest.mark.parametrize("reading", ["--per-slice", "--axes TYX"])
def test_frames_that_fit_take_any_method(both, reading):
    image, truth = winding((60, 200, 200))
    np.save("a.npy", image), np.save("truth.npy", truth)
    both(f"segment a.npy -c 3 --method frfcm {reading} --truth truth.npy -o @.npy --memberships @.u.npy")
    for name in ("npy", "u.npy"):
        np.testing.assert_array_equal(np.load(f"cut.{name}"), np.load(f"whole.{name}"))


def test_large_frames_are_fitted_one_by_one(both):
    image = winding((1500, 1500))[0]
    np.save("a.npy", np.stack([image, image // 2]))
    record = both("segment a.npy -c 3 --per-slice -o @.npy")
    assert record["frames"][0]["centers"][2] > 1.9 * record["frames"][1]["centers"][2]
    np.testing.assert_array_equal(np.load("cut.npy"), np.load("whole.npy"))


def test_models_are_saved_pooled_and_applied(fuzzyseg, both, plane):
    save("small.png", plane[:100, :100])
    for name, limit in (("whole", ""), ("cut", SMALL_LIMIT)):
        fuzzyseg(f"{SEGMENT} a.tif small.png --save-model {name}.json -o {name}/ {limit}")
    assert Path("cut.json").read_text() == Path("whole.json").read_text()
    both("segment a.tif --model cut.json -o @.tif")
    np.testing.assert_array_equal(labels("cut.tif"), labels("whole/a.labels.tif"))
    np.save("deep.npy", plane * np.uint16(257))
    (error,) = fuzzyseg(f"segment deep.npy --model cut.json {SMALL_LIMIT}", code=1).errors
    assert "the model was fitted on uint8" in error


def test_an_oversize_array_gets_tiff_labels_by_default(fuzzyseg, plane):
    np.save("large.npy", plane), np.save("small.npy", plane[:99, :99])
    records = fuzzyseg(f"{SEGMENT} large.npy small.npy --json {SMALL_LIMIT}").records
    assert [record["output"] for record in records] == ["large.labels.tif", "small.labels.png"]


def test_bytes_do_not_depend_on_the_threads(fuzzyseg, plane):
    for threads in (1, 7):
        fuzzyseg(f"segment a.tif -c 3 --method flicm -o {threads}.tif -j {threads} {SMALL_LIMIT}")
    assert Path("1.tif").read_bytes() == Path("7.tif").read_bytes()


def test_gates_see_the_whole_image(fuzzyseg, plane):
    fuzzyseg(f"{SEGMENT} a.tif {SMALL_LIMIT} --truth truth.tif --require sa>0.95")
    fuzzyseg(f"{SEGMENT} a.tif {SMALL_LIMIT} --require fraction_1>0.9", code=3)


def test_evaluate(both):
    _, truth = winding((2500, 2200))
    tifffile.imwrite("truth.tif", truth, compression="zlib")
    np.save("labels.npy", np.roll(4 - truth, 2, 0)), np.save("mask.npy", np.tri(*truth.shape, dtype=bool))
    assert 0.9 < both("evaluate labels.npy --truth truth.tif --mask mask.npy --ignore 2")["sa"] < 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("a.tif --method frfcm", "frfcm cannot work in chunks; these can: adaptive, agwrfcm"),
        ("a.tif --overlay o.png", ".png cannot be written in chunks"),
        ("a.tif --reference truth.tif", "--reference truth.tif: it cannot be read in chunks"),
        ("a.tif -o a.bmp", ".bmp cannot be written in chunks"),
        ("a.tif -o -", "standard output cannot be written in chunks"),
        ("a.tif --mask b.png", "--mask b.png: this format cannot be read in chunks"),
        ("b.png", "convert it to TIFF, Zarr"),
    ],
)
def test_what_chunks_cannot_do_is_refused(fuzzyseg, arguments, cause):
    blank = np.zeros(PLANE, np.uint8)
    save("a.tif", blank), save("truth.tif", blank), save("b.png", blank)
    (error,) = fuzzyseg(f"segment -c 3 {arguments} {SMALL_LIMIT}", code=1).errors
    assert "needs about" in error
    assert cause in error
    assert listing() == ["a.tif", "b.png", "truth.tif"]


def test_one_huge_strip_is_refused(fuzzyseg):
    tifffile.imwrite("a.tif", np.zeros((6000, 6000), np.uint8), compression="zlib", rowsperstrip=6000)
    assert "smaller tiles or strips" in fuzzyseg(f"{SEGMENT} a.tif {SMALL_LIMIT}", code=1).errors[0]


def test_a_damaged_tile_leaves_the_old_output(fuzzyseg, plane):
    fuzzyseg(f"{SEGMENT} a.tif --save-model fit.json -o out.zarr")
    before = {name: Path(name).read_bytes() for name in listing() if name != "a.tif"}
    with tifffile.TiffFile("a.tif") as tiff:
        last_tile = tiff.pages[0].dataoffsets[-1]
    with Path("a.tif").open("r+b") as file:
        file.seek(last_tile)
        file.write(bytes(50))
    run = fuzzyseg(f"segment a.tif --model fit.json -o out.zarr --memberships u.tif {SMALL_LIMIT}", code=1)
    assert "a.tif: the file is damaged" in run.errors[0]
    assert {name: Path(name).read_bytes() for name in listing() if name != "a.tif"} == before

    save("b.png", plane[:99, :99])
    run = fuzzyseg(f"{SEGMENT} a.tif b.png --save-model pooled.json --json {SMALL_LIMIT}", code=1)
    assert ([error.split(": ")[2] for error in run.errors], run.record["input"]) == (["a.tif"], "b.png")


def test_only_a_cluster_needs_dask(fuzzyseg, plane, monkeypatch):
    for name in ("dask", "distributed"):
        monkeypatch.setitem(sys.modules, name, None)
    assert fuzzyseg(f"{SEGMENT} a.tif --json {SMALL_LIMIT}").record["chunked"]
    assert "[cluster]" in fuzzyseg(f"{SEGMENT} a.tif --scheduler local", code=2).errors[0]


def test_chunks_follow_the_strips_of_a_file_within_the_memory():
    tifffile.imwrite("a.tif", np.zeros((3000, 9000), np.uint8), compression="zlib")
    stored = chunks.StoredInput.open(formats.open_image(Path("a.tif")), Files("a.tif", Path("a.tif")))
    roomy, tight = (chunks.cut(stored, (1, 512, 1024), 10, 64, size << 20) for size in (200, 20))
    assert roomy.block == (1, 512, 1024)
    assert roomy.chunk[2] >= 9000
    assert tight.task_bytes <= 20 << 20


def test_one_mask_serves_each_slice(both):
    image, truth = winding(VOLUME)
    np.save("a.npy", image), np.save("roi.npy", truth[0] > 1)
    both(f"{SEGMENT} a.npy --per-slice --mask roi.npy -o @.npy")
    np.testing.assert_array_equal(np.load("cut.npy") > 0, np.broadcast_to(truth[0] > 1, VOLUME))


def strokes(truth, numbers):
    """A few rows of the truth, with these numbers for its classes."""
    marks = np.zeros_like(truth)
    marks[..., 20::260, :] = np.uint8([0, *numbers])[truth[..., 20::260, :]]
    return marks


def test_scribbles_give_their_numbers_on_every_route(both):
    image, truth = winding(PLANE)
    marks = strokes(truth, (5, 1, 2))
    np.save("a.npy", image), np.save("marks.npy", marks)
    record = both("segment a.npy --scribbles marks.npy -o @.npy --memberships @.u.npy --render @.r.npy")
    found = np.load("cut.npy")
    np.testing.assert_array_equal(found, np.load("whole.npy"))
    np.testing.assert_array_equal(found[marks > 0], marks[marks > 0])
    assert np.mean(found == np.uint8([0, 5, 1, 2])[truth]) > 0.95
    assert record["sizes"] == [np.count_nonzero(found == label) for label in (1, 2, 5)]
    assert np.load("cut.r.npy")[found == 5].max() == round(record["centers"][2])
    lazy = segment(da.from_array(image, 400), scribbles=da.from_array(marks, 300))
    np.testing.assert_array_equal(lazy.labels.compute(), found)


def test_areas_on_a_map_in_degrees_are_ground_areas(both):
    image = np.repeat(np.uint8([200, 50]), PLANE[0] // 2)[:, None].repeat(PLANE[1], 1)
    place = {"crs": "EPSG:4326", "transform": rasterio.Affine(0.01, 0, 0, 0, -20 / PLANE[0], 70)}
    with rasterio.open("a.tif", "w", "GTiff", *PLANE[::-1], 1, dtype="uint8", tiled=True, **place) as file:
        file.write(image, 1)
    south, north = both("segment a.tif -c 2 --method fcm -o @.tif")["volumes"]
    zones = np.diff(np.sin(np.radians([50, 60, 70])))
    assert south / north == pytest.approx(zones[0] / zones[1], rel=0.01)
