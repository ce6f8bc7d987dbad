"""How --scribbles and --priors find their files, and what they change in a run."""

import numpy as np
import pytest

from tests.cli.conftest import bands, listing, load, save

SHAPE = (48, 60)
TRUTH = bands(shape=SHAPE)[1]
NUMBERS = np.array([0, 5, 1, 2], np.uint8)


def save_strokes(name):
    save(name, NUMBERS[TRUTH] * (np.indices(SHAPE)[0] % 16 == 8))


@pytest.fixture(autouse=True)
def images(folder):
    for seed, name in enumerate(("a", "a_2", "b")):
        save(f"{name}.png", bands(seed=seed, shape=SHAPE)[0])


@pytest.mark.parametrize(
    ("name", "option"),
    [
        ("a_2.scribbles.png", "a_2.scribbles.png"),
        ("a_2.marks.png", "{stem}.marks.png"),
        ("marks/a_2.png", "marks"),
    ],
)
def test_strokes_on_one_input_label_them_all(fuzzyseg, name, option):
    save_strokes(name)
    run = fuzzyseg(f"segment *.png --scribbles {option} -o out --csv --require size_5>900")
    assert listing("out") == ["a.labels.png", "a_2.labels.png", "b.labels.png"]
    assert [row["size_1"] for row in run.rows] == ["960"] * 3
    np.testing.assert_array_equal(load("out/b.labels.png"), NUMBERS[TRUTH])


def test_a_taught_model_keeps_the_strokes_numbers(fuzzyseg):
    save_strokes("marks.png")
    fuzzyseg("segment a.png --scribbles marks.png --save-model m.json")
    fuzzyseg("segment b.png --model m.json --binary 5 --report run.html")
    np.testing.assert_array_equal(load("b.labels.png") > 0, TRUTH == 1)
    assert "labels are [1, 2, 5]" in fuzzyseg("segment b.png --model m.json --binary 3", code=2).err


def test_strokes_must_belong_to_one_input(fuzzyseg):
    save_strokes("marks.png")
    assert "several inputs" in fuzzyseg("segment a.png b.png --scribbles marks.png", code=2).err
    assert "no input has" in fuzzyseg("segment a.png b.png --scribbles {stem}.marks.png", code=1).err


def test_priors_order_the_labels(fuzzyseg):
    np.save("atlas.npy", np.float32([0.2 + 0.4 * (label == TRUTH) for label in (3, 1, 2)]))
    fuzzyseg("segment a.png b.png --priors atlas.npy")
    np.testing.assert_array_equal(load("b.labels.png"), TRUTH % 3 + 1)


def test_partial_volumes_add_up(fuzzyseg):
    fuzzyseg("segment a.png -c 3 --partial-volumes p.npy --as-is")
    np.testing.assert_allclose(np.load("p.npy").sum(axis=0), 1, atol=1e-4)
    np.testing.assert_array_equal(np.load("p.npy").argmax(axis=0) + 1, TRUTH)
