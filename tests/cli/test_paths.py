import os
from pathlib import Path

import numpy as np
import pytest

from tests.cli.conftest import bands, listing, load, save
from tests.formats.samples import save_series

SEGMENT = "segment --method fcm -c 3"


@pytest.mark.parametrize(
    ("arguments", "written"),
    [
        ("in", ["in/a.labels.png", "in/b.labels.tif"]),
        ("in -o out", ["out/a.labels.png", "out/b.labels.tif"]),
        ("in/a.png -o out/", ["out/a.labels.png"]),
        ("in/a.png -o new/folder/x{1}.npy", ["new/folder/x{1}.npy"]),
        ("in/a.png ./in/a.png in/a.* -o out/", ["out/a.labels.png"]),
        ("in/**/*.png -o out/{parent}/{stem}.tif", ["out/in/a.tif", "out/in/deep/c.tif"]),
        ("in/?.* -o {name}.npy", ["a.png.npy", "b.TIF.npy"]),
        (
            "in/a.png -o out/ --memberships out/ --overlay out/",
            ["out/a.labels.png", "out/a.memberships.tif", "out/a.overlay.png"],
        ),
    ],
)
def test_outputs_go_where_asked_and_a_rerun_adds_nothing(fuzzyseg, arguments, written):
    save("in/a.png"), save("in/b.TIF"), save("in/deep/c.png"), save("in/.hidden.png")
    Path("in/notes.txt").write_text("not an image")
    before = listing()
    for _ in range(2):
        fuzzyseg(f"{SEGMENT} {arguments}")
        assert listing() == sorted(before + written)


@pytest.mark.parametrize("output", ["{parent}/{stem}.seg.png", "out/{name}", "out"])
def test_a_glob_passes_over_its_outputs_and_side_inputs(fuzzyseg, output):
    for name in "ab":
        save(f"{name}.png"), save(f"{name}.truth.png", bands()[1])
    save("mask.png", np.ones((24, 30), np.uint8))
    for _ in range(2):
        run = fuzzyseg(f"{SEGMENT} **/*.png --truth {{stem}}.truth.png --mask mask.png -o {output} --json")
        assert [(record["input"], record["sa"]) for record in run.records] == [("a.png", 1), ("b.png", 1)]


def test_the_output_of_an_input_since_damaged_is_not_taken_for_an_input(fuzzyseg):
    save("a.png")
    fuzzyseg(f"{SEGMENT} .")
    Path("a.png").write_bytes(b"")
    fuzzyseg(f"{SEGMENT} .", code=1)
    assert listing() == ["a.labels.png", "a.png"]


def test_an_image_may_be_its_own_mask(fuzzyseg):
    save("a.png", bands((0, 80, 160, 240), 0)[0])
    assert 0 not in fuzzyseg(f"{SEGMENT} a.png --mask a.png --json").record["centers"]


@pytest.mark.parametrize(
    "arguments",
    [
        "a.png -o a.png",
        "a.png -o sub/../a.png",
        "a.png -o soft.png",
        "a.png -o hard.png",
        "soft.png -o a.png",
        "a.png -o here/{name}",
        "a.png b.png -o b.png",
        "[ab].png -o b.png",
        "a.png b.png -o {name}",
        "a.png sub/a.png -o sub/{name}",
        "a.png --truth b.png -o b.png",
        "a.png --mask b.png --overlay b.png",
        "a.png --save-model a.png",
        "a.png --save-model b.png",
        "a.png --save-model {stem}.json",
        "a.* -o {stem}.png",
        "[a].png sub -o sub/{name}",
        "a.* -o {name}.tif --overlay {parent}/{stem}.png",
        "a.png -o x.png --render x.png",
        "a.png sub/a.png -o out",
        "a.png a.bmp",
        "b.png sub/a.png",
    ],
)
def test_a_run_that_would_lose_data_is_refused(fuzzyseg, arguments):
    for name in ("a.png", "b.png", "a.bmp", "sub/a.png"):
        save(name)
    Path("soft.png").symlink_to("a.png")
    Path("hard.png").hardlink_to("a.png")
    Path("here").symlink_to(".")
    Path("b.labels.png").symlink_to("sub/a.png")
    before = {name: Path(name).read_bytes() for name in listing()}
    fuzzyseg(f"{SEGMENT} {arguments}", code=2)
    assert {name: Path(name).read_bytes() for name in listing()} == before


@pytest.mark.parametrize(
    "name",
    ["two words", "café", "plate[1]", "{stem}", "a{b", "=1+1", 'a,b"c', "a\nb", os.fsdecode(b"caf\xe9")],
)
def test_any_name_works_as_a_file_or_a_folder(fuzzyseg, name):
    save(f"{name}/{name}.png"), save(f"truths/{name}.png", bands()[1])
    for argument in (f"{name}/{name}.png", name, f"{name}/*.png"):
        record = fuzzyseg(f"{SEGMENT} --json --truth truths -o out/{{stem}}.png", argument).record
        assert (record["input"], record["output"], record["sa"]) == (
            f"{name}/{name}.png",
            f"out/{name}.png",
            1,
        )
    assert fuzzyseg(SEGMENT, name).out.count("\n") == 1
    np.testing.assert_array_equal(load(f"{name}/{name}.labels.png"), bands()[1])


def test_side_inputs_pair_by_stem_through_a_pipeline(fuzzyseg):
    for name, levels in {"a": (40, 120, 200), "b": (200, 40, 120, 40)}.items():
        clean = bands(levels, 0)[0]
        save(f"{name}.png", clean), save(f"truths/{name}.tif", clean)
    fuzzyseg("add-noise a.png b.png --gaussian 5")
    for _ in range(2):
        run = fuzzyseg(f"{SEGMENT} *.png --truth truths --reference . --json")
        assert [(r["input"], r["sa"]) for r in run.records] == [("a.noisy.png", 1), ("b.noisy.png", 1)]
        assert min(record["psnr"] for record in run.records) > 45
    assert [r["sa"] for r in fuzzyseg("evaluate *.labels.png --truth truths/{stem}.tif --json").records] == [
        1,
        1,
    ]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("gone.png", "gone.png: no such file"),
        ("*.tif", "none matches"),
        ("empty", "no images"),
        ("imageio:camera.png", "no such file"),
        ("a.png --truth empty", "holds no a.*"),
        ("a.png --truth twice", "could be"),
        ("a.png --mask {stem}.m.png", "--mask a.m.png: no such file"),
        ("a.png --mask small.png", "(5, 6) as YX but the image's is (24, 30)"),
        ("a.png --reference small.png", "(5, 6) as YX but the image's is (24, 30)"),
        ("a.png -o small.png/a.png", "cannot write"),
    ],
)
def test_a_missing_or_unfit_file_costs_one_line(fuzzyseg, arguments, cause):
    save("a.png"), save("twice/a.tif"), save("twice/a.bmp"), save("small.png", np.ones((5, 6), np.uint8))
    Path("empty").mkdir()
    before = listing()
    (line,) = fuzzyseg(f"{SEGMENT} {arguments}", code=1).err.splitlines()
    assert cause in line
    assert listing() == before


def test_a_dicom_series_is_one_input(fuzzyseg, real_data):
    folders = [path for path in (real_data / "formats/dicom").iterdir() if path.is_dir()]
    record = fuzzyseg(f"{SEGMENT} --json -o out/", folders[0]).record
    assert (record["output"], record["unit"]) == (f"out/{folders[0].name}.labels.nii.gz", "mm^3")


def test_a_picture_in_a_dicom_series_is_noted(fuzzyseg):
    save_series(Path("ct"), np.stack([bands()[0]] * 3)), save("ct/photo.png")
    assert "without photo.png" in fuzzyseg(f"{SEGMENT} ct").err


def test_numbers_can_be_had_without_a_label_file(fuzzyseg):
    save("a.png"), save("b.png")
    run = fuzzyseg(f"{SEGMENT} . --json -o", os.devnull)
    assert [record["sizes"] for record in run.records] == [[240] * 3] * 2
    assert listing() == ["a.png", "b.png"]
