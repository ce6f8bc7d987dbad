"""--scribbles and --priors through the command, and the tutorial as it is written."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.cli.conftest import bands, load, save
from tests.test_docs import run_examples

ROOT = Path(__file__).parents[2]
PENS = np.array([[0, 0, 0], [0, 0, 255], [0, 255, 0], [255, 0, 0]], np.uint8)
SHAPE = (60, 90)
TRUTH = bands(shape=SHAPE)[1]
MARKS = TRUTH * (np.isin(np.arange(90) % 30, range(8, 22)) & (np.arange(60) % 20 < 3)[:, None])


@pytest.fixture
def pictures():
    for seed, name in enumerate("abc"):
        save(f"in/{name}.png", bands((200, 40, 120), seed=seed, shape=SHAPE)[0])


def test_a_folder_is_labelled_from_colours_shared_by_two_files(fuzzyseg, pictures):
    save("marks/a.png", PENS[MARKS * (MARKS < 3)])
    save("marks/b.png", PENS[MARKS * (MARKS > 1)])
    fuzzyseg("segment in --scribbles marks/ --save-model m.json -o out/")
    fuzzyseg("segment in/c.png --model m.json -o again.png")
    assert all(np.mean(load(f"out/{name}.labels.png") == TRUTH) > 0.99 for name in "abc")
    assert np.array_equal(load("again.png"), load("out/c.labels.png"))


def test_a_saved_model_knows_its_colours(fuzzyseg, pictures):
    save("marks.png", PENS[MARKS])
    fuzzyseg("segment in/a.png --scribbles marks.png --save-model m.json")
    save("red.png", PENS[3 * (MARKS == 1)])
    fuzzyseg("segment in/b.png --scribbles red.png --model m.json -o out.png")
    assert (load("out.png")[MARKS == 1] == 3).all()
    save("pink.png", PENS[3 * (MARKS == 1)] | PENS[1 * (MARKS == 1)])
    run = fuzzyseg("segment in/b.png --scribbles pink.png --model m.json -o out.png", code=1)
    assert "#ff00ff" in run.err


@pytest.mark.parametrize(
    ("name", "marks", "cause"),
    [
        ("marks.png", 255 * (MARKS == 2).astype(np.uint8), "only class 255"),
        ("marks.png", MARKS[:50], "same pixel grid"),
        ("marks.jpg", PENS[MARKS], "JPEG"),
    ],
)
def test_scribbles_that_cannot_serve_name_the_cause(fuzzyseg, pictures, name, marks, cause):
    save(name, marks)
    (error,) = fuzzyseg(f"segment in/a.png --scribbles {name} -o out.png", code=1).errors
    assert cause in error
    assert not Path("out.png").exists()


def test_one_atlas_orders_the_labels_of_a_folder(fuzzyseg, pictures):
    np.save("atlas.npy", np.where(np.arange(1, 4)[:, None, None] == TRUTH, 0.6, 0.2))
    fuzzyseg("segment in --priors atlas.npy -o out/")
    assert all(np.mean(load(f"out/{name}.labels.png") == TRUTH) > 0.99 for name in "abc")


def test_the_tutorial(fuzzyseg):
    subprocess.run([sys.executable, ROOT / "examples" / "tutorial.py", "."], check=True)
    lines = re.findall(r"^fuzzyseg (.*)", (ROOT / "docs" / "tutorial.md").read_text("utf-8"), re.MULTILINE)
    for line in lines:
        fuzzyseg("", *shlex.split(line, comments=True))
    # The middle of a gland, of the stroma and of a vessel, in a field that has no strokes.
    assert load("labels/b.labels.png")[[150, 30, 170], [60, 230, 190]].tolist() == [3, 1, 2]


def test_the_example_in_the_docs():
    assert run_examples("scribbles.md")["labels"].max() == 2
