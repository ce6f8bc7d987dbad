"""One image from several files: --stack, --with and --spacing."""

from pathlib import Path

import numpy as np
import pytest
import tifffile

from tests.cli.conftest import bands, listing, load, save

SEGMENT = "segment --method fcm -c 3"
VOLUME, TRUTH = (np.moveaxis(array, -1, 0) for array in bands(shape=(8, 9, 12)))


def save_slices(start, volume=VOLUME):
    for number, plane in enumerate(volume, 1):
        save(f"{start}{number}.tif", plane)


@pytest.mark.parametrize(
    ("argument", "output"),
    [
        ("scan", "scan.labels.tif"),
        ("scan/*.tif", "scan.labels.tif"),
        ("scan/s_*.tif", "scan/s.labels.tif"),
        ("sc*", "scan.labels.tif"),
    ],
)
def test_numbered_slices_are_one_volume(fuzzyseg, argument, output):
    save_slices("scan/s_")
    for _ in range(2):
        record = fuzzyseg(f"{SEGMENT} --stack {argument} --spacing 2,0.5,0.5um --json").record
    np.testing.assert_array_equal(tifffile.imread(output), TRUTH)
    assert (record["volumes"], record["unit"]) == ([144] * 3, "um^3")
    assert record["options"]["spacing"] == "2,0.5,0.5um"


def test_a_glob_over_several_folders_gives_a_volume_for_each(fuzzyseg):
    save_slices("a/s"), save_slices("b/s")
    assert [r["output"] for r in fuzzyseg(f"{SEGMENT} --stack */*.tif --json").records] == [
        "a.labels.tif",
        "b.labels.tif",
    ]


@pytest.mark.parametrize("truth", ["truths", "truths/{stem}", "truths/scan", "truths/scan/*.tif"])
def test_side_inputs_may_be_stacks_too(fuzzyseg, truth):
    save_slices("scan/s"), save_slices("truths/scan/t", TRUTH)
    assert fuzzyseg(f"{SEGMENT} --stack scan --truth {truth} --json").record["sa"] == 1


def test_a_stacks_faults_name_the_file_and_its_slices_are_never_replaced(fuzzyseg):
    save_slices("scan/s")
    assert "in quotes" in fuzzyseg(f"{SEGMENT} --stack", *listing(), code=2).err
    assert (
        "which this run reads" in fuzzyseg(f"{SEGMENT} --stack scan -o scan/s3.tif --overwrite", code=2).err
    )
    Path("scan/previews").mkdir()
    assert "both the folder" in fuzzyseg(f"{SEGMENT} --stack scan/*", code=1).err
    Path("scan/s5.tif").unlink()
    assert "between s4.tif and s6.tif" in fuzzyseg(f"{SEGMENT} --stack scan", code=1).err


def test_a_second_file_adds_its_channels(fuzzyseg):
    for name in "ab":
        save(f"{name}.png", bands((40, 190, 210))[0]), save(f"{name}.t2.png", bands((90, 200, 20), seed=1)[0])
    command = f"{SEGMENT} *.png --with {{stem}}.t2.png --json"
    assert [np.shape(record["centers"]) for record in fuzzyseg(command).records] == [(3, 2)] * 2
    np.testing.assert_array_equal(load("a.labels.png"), bands()[1])
    fuzzyseg(f"{SEGMENT} a.png --with a.t2.png -o a.t2.png --overwrite", code=2)
    save("small.png", bands(shape=(5, 30))[0])
    assert "small.png" in fuzzyseg(f"{SEGMENT} a.png --with small.png", code=1).err
