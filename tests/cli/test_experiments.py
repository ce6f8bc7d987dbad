import os
from pathlib import Path

import numpy as np
import pytest

from fuzzyseg.methods.registry import METHODS
from fuzzyseg.workflows.records import METRICS
from tests.cli.conftest import bands, listing, load, save


@pytest.fixture(autouse=True)
def images(folder):
    clean, truth = bands(sigma=0, shape=(60, 90))
    save("a.png", clean), save("truth.png", truth)


def test_a_cell_is_the_mean_of_what_add_noise_and_segment_give(fuzzyseg):
    cell = fuzzyseg(
        "compare a.png -c 3 --methods flicm --window 5 --gaussian 60 --repeats 2 --seed 7 --truth truth.png --json"
    ).record
    runs = []
    for seed in (7, 8):
        fuzzyseg(f"add-noise a.png --gaussian 60 --seed {seed} -o n.png")
        scoring = "--truth truth.png --reference a.png --json"
        runs.append(fuzzyseg(f"segment n.png -c 3 --method flicm --window 5 {scoring}").record)
    assert [cell[key] for key in METRICS] == pytest.approx(
        [np.mean([run[key] for run in runs]) for key in METRICS]
    )
    assert cell["sa_sd"] == pytest.approx(np.std([run["sa"] for run in runs], ddof=1))
    assert (cell["method"], cell["window"], cell["gaussian"], cell["runs"]) == ("flicm", 5, 60, 2)


def test_the_sweep_marks_the_best_window_of_each_level(fuzzyseg):
    command = "sweep-window a.png -c 3 --windows 3,7 --gaussian 0,70 --truth truth.png"
    cells = fuzzyseg(f"{command} --json").records
    assert [(cell["gaussian"], cell["window"], cell["best"]) for cell in cells] == [
        (0, 3, True),
        (0, 7, False),
        (70, 3, False),
        (70, 7, True),
    ]
    sa = [f"{cell['sa']:.4f}" for cell in cells]
    assert [line.split() for line in fuzzyseg(command).out.splitlines()[1:]] == [
        ["gaussian", "0", "70"],
        ["window", "3", sa[0] + "*", sa[2]],
        ["window", "7", sa[1], sa[3] + "*"],
    ]


def test_without_a_truth_the_validity_indices_are_shown(fuzzyseg):
    titles = [
        table.split(" (*")[0] for table in fuzzyseg("sweep-window a.png -c 3 --rician 9,20").out.split("\n\n")
    ]
    assert titles == ["vpc", "vpe (base e)", "vxb"]


def test_lists_multiply_and_reach_only_the_methods_that_take_them(fuzzyseg):
    rows = fuzzyseg(
        "compare a.png -c 3 --methods fcm,fcm-s1 --window 5 --param alpha=0,4 --gaussian 30,40 "
        "--salt-pepper 0.01 --truth truth.png --csv"
    ).rows
    names = ["fcm", "fcm-s1 window 5 alpha=0", "fcm-s1 window 5 alpha=4"]
    assert [(row["variant"], row["noise"]) for row in rows] == [
        (name, f"gaussian {sigma} + salt-pepper 0.01") for sigma in (30, 40) for name in names
    ]
    plain, unweighted, weighted = (float(row["sa"]) for row in rows[3:])
    assert plain == pytest.approx(unweighted, abs=0.002)
    assert weighted > plain + 0.1


def test_a_bad_input_costs_one_line_and_leaves_the_means_alone(fuzzyseg):
    Path("b.png").write_bytes(b"")
    flags = "-c 3 --gaussian 30,60 --repeats 2 --truth truth.png"
    run = fuzzyseg(f"sweep-window a.png b.png {flags}", code=1)
    assert (len(run.errors), run.out) == (1, fuzzyseg(f"sweep-window a.png {flags}").out)


def test_figures_show_names_as_text_and_repeat_exactly(fuzzyseg, recwarn):
    name = Path("a.png").rename(os.fsdecode(b"$\\oops$ \xff \xe7\x8c\xab.png"))
    drawn = []
    for _ in range(2):
        fuzzyseg(
            "compare -c 3 --methods fcm,flicm --gaussian 20,40 --truth truth.png --plot p.svg --sheet s.svg",
            name,
        )
        drawn.append([Path(figure).read_text() for figure in ("p.svg", "s.svg")])
    assert drawn[0] == drawn[1]
    assert "<!-- flicm -->" in drawn[0][0]
    assert drawn[0][1].count("<!-- $\\oops$") == 2
    assert drawn[0][1].count("<image") == 8
    assert not [warning for warning in recwarn if "Glyph" in str(warning.message)]


def test_figures_need_neither_noise_nor_truth(fuzzyseg):
    fuzzyseg("sweep-window a.png -c 3 --windows 3,5 --plot p.png --sheet s.png")
    assert min(load("p.png").std(), load("s.png").std()) > 10


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("sweep-window --windows 3,4", "odd"),
        ("sweep-window --method fcm", "no window"),
        ("sweep-window --gaussian 1,x", "not a finite number"),
        ("sweep-window --repeats 3", "noise"),
        ("sweep-window --metric sa", "needs --truth"),
        ("sweep-window --metric psnr", "needs --reference"),
        ("sweep-window --plot p.txt", ".svg"),
        ("sweep-window --plot a.png", "would replace"),
        ("sweep-window --plot p.png --sheet p.png", "both"),
        ("compare --methods fcm,nope", "unknown method"),
        ("compare --methods fcm --window 3", "no window"),
        ("compare --methods fcm,flicm --param b=1", "no parameter"),
    ],
)
def test_usage_errors(fuzzyseg, arguments, cause):
    assert cause in fuzzyseg(f"{arguments} a.png -c 3", code=2).err
    assert listing() == ["a.png", "truth.png"]


def test_methods_lists_and_describes_the_registry(fuzzyseg):
    entries = fuzzyseg("methods --json").records
    listed = [line.split()[0] for line in fuzzyseg("methods").out.splitlines()]
    assert [entry["name"] for entry in entries] == listed == list(METHODS)
    assert sum(entry["default"] for entry in entries) == 1
    for name, method in METHODS.items():
        text = " ".join(fuzzyseg("methods", name).out.split())
        for fact in (method.citation, method.use, method.reading or "", *(p.name for p in method.parameters)):
            assert fact in text
    assert "flicm" in fuzzyseg("methods flim", code=2).err


def test_options_go_to_the_methods_that_take_them(fuzzyseg):
    compare = "compare a.png -c 3 --gaussian 30 --methods adaptive,fcm --json"
    usual, crisper = (fuzzyseg(f"{compare} {option}").records for option in ("", "--fuzziness 1.5"))
    assert crisper[0]["vpc"] == usual[0]["vpc"]
    assert crisper[1]["vpc"] > usual[1]["vpc"]
    assert "the methods have no" in fuzzyseg(f"{compare} --param b=0.2", code=2).err


def test_a_second_list_of_noise_gives_rows_of_panels(fuzzyseg):
    fuzzyseg(
        "compare a.png -c 3 --methods fcm --gaussian 5,9,20 --salt-pepper 0.01,0.1 --metric vpc --plot p.svg"
    )
    plot = Path("p.svg").read_text()
    assert plot.count('id="axes_') == 2
    assert "<!-- salt-pepper 0.1 -->" in plot
