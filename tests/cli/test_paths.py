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


def test_a_side_input_may_be_a_glob_that_matches_one_file_for_each_input(fuzzyseg):
    for subject, label in {"sub-[1]": 1, "sub-2": 3}.items():
        save(f"{subject}/{subject}_T1w.png")
        save(f"{subject}/{subject}_desc-brain_mask.png", bands()[1] != label)
        Path(f"{subject}/{subject}_desc-brain_mask.json").write_text("{}")
    command = "segment --method fcm -c 2 sub-*/*.png --mask {parent}/*_desc-brain_mask.* --json"
    for _ in range(2):
        assert np.round([r["centers"] for r in fuzzyseg(command).records], -1).tolist() == [
            [40, 120],
            [120, 200],
        ]
    save("sub-2/other_desc-brain_mask.png"), save("sub-3/sub-3_T1w.png")
    ambiguous, unpaired = fuzzyseg(command.replace("*.png", "*_T1w.png"), code=1).errors
    assert "could be sub-2/other_desc-brain_mask.png or sub-2/sub-2_desc" in ambiguous
    assert "no file matches" in unpaired


def test_a_glob_of_side_inputs_pairs_by_stem(fuzzyseg):
    save("a.png"), save("b.png", bands((200, 120, 40, 40))[0]), save("c.png")
    for name in "ab":
        save(f"truths/{name}.tif", np.digitize(load(f"{name}.png"), [80, 160]).astype(np.uint8))
    run = fuzzyseg(f"{SEGMENT} ?.png --truth truths/*.tif --json", code=1)
    assert [record["sa"] for record in run.records] == [1, 1]
    assert "c.png: --truth truths/*.tif holds no c.*" in run.err
    Path("truths/b.tif").unlink()
    assert fuzzyseg(f"{SEGMENT} ?.png --truth truths/*.tif --json", code=1).record["input"] == "a.png"
