import csv
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from fuzzyseg import NumpyFcm
from fuzzyseg.methods import registry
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
        ("compare --runs r.txt", ".csv"),
        ("compare --convergence c.csv", ".svg"),
        ("compare --markdown --latex", "give one"),
        ("compare --json --latex", "give one"),
        ("compare --fuzziness 2,1", "above 1"),
        ("compare --methods adaptive --fuzziness 1.5,2", "no fuzziness"),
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
    protocol = fuzzyseg(f"{compare} --init random --stop objective --tol 1e9").records
    assert (protocol[0]["vpc"], protocol[1]["iterations"]) == (usual[0]["vpc"], 1)
    assert "the methods have no" in fuzzyseg(f"{compare} --param b=0.2", code=2).err


def test_a_second_list_of_noise_gives_rows_of_panels(fuzzyseg):
    fuzzyseg(
        "compare a.png -c 3 --methods fcm --gaussian 5,9,20 --salt-pepper 0.01,0.1 --metric vpc --plot p.svg"
    )
    plot = Path("p.svg").read_text()
    assert plot.count('id="axes_') == 2
    assert "<!-- salt-pepper 0.1 -->" in plot


def runs_in(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def test_classes_and_fuzziness_take_lists(fuzzyseg):
    cells = fuzzyseg(
        "compare a.png -c 2,3 --fuzziness 1.5,2 --methods adaptive,fcm --gaussian 9 --json"
    ).records
    assert [(cell["variant"], cell["classes"], cell["fuzziness"]) for cell in cells] == [
        *((f"adaptive c={c}", c, None) for c in (2, 3)),
        *((f"fcm c={c} m={m}", c, m) for c in (2, 3) for m in (1.5, 2)),
    ]
    alone = fuzzyseg("compare a.png -c 3 --fuzziness 1.5 --methods fcm --gaussian 9 --json").record
    assert (alone["variant"], alone["vpc"]) == ("fcm", cells[4]["vpc"])


def test_each_run_has_a_row_from_which_segment_repeats_it(fuzzyseg):
    save("=b.png", bands(sigma=30, shape=(60, 90))[0])
    fitting = "-c 3 --init random --max-iter 2 --truth truth.png"
    fuzzyseg(f"compare a.png =b.png {fitting} --methods fcm,fcm-s1 --repeats 2 --seed 4 --runs r.csv")
    rows = runs_in("r.csv")
    assert [(row["input"], row["seed"], row["variant"], row["param_alpha"]) for row in rows] == [
        (name, seed, *method)
        for name in ("a.png", "'=b.png")
        for seed in "45"
        for method in [("fcm", ""), ("fcm-s1", "3.8")]
    ]
    again = fuzzyseg(f"segment =b.png {fitting} --method fcm-s1 --seed 5 --json").record
    assert float(rows[7]["sa"]) == again["sa"] != float(rows[5]["sa"])


def markdown_rows(text):
    rows = [re.split(r"(?<!\\)\|", line)[1:-1] for line in text.splitlines() if line.startswith("|")]
    return {name.strip(): [cell.strip() for cell in cells] for name, *cells in rows}


def test_markdown_has_every_metric_with_its_deviation_and_the_paired_test(fuzzyseg):
    run = fuzzyseg(
        "compare a.png -c 3 --methods fcm,fcm-s1,fcm-s2 --gaussian 25 --repeats 4 --truth truth.png "
        "--markdown --runs r.csv"
    )
    table, runs = markdown_rows(run.out), runs_in("r.csv")
    assert table[""] == [key.replace("vpe", "vpe (base e)") for key in (*METRICS, "iterations", "seconds")]
    for key, choose in [("sa", max), ("vpe", min), ("vxb", min)]:
        place = METRICS.index(key)
        values = {
            name: [float(row[key]) for row in runs if row["variant"] == name]
            for name in ("fcm", "fcm-s1", "fcm-s2")
        }
        leader = choose(values, key=lambda name: np.mean(values[name]))
        for name, own in values.items():
            bold = "**" * (name == leader)
            assert table[name][place] == f"{bold}{np.mean(own):.4f} ± {np.std(own, ddof=1):.4f}{bold}"
        p = max(stats.ttest_rel(values[leader], values[name]).pvalue for name in values if name != leader)
        shown = "< 0.001" if p < 0.001 else f"= {p:.3f}"
        assert table["lead holds"][place] == f"{'yes' if p < 0.05 else 'no'} (p {shown})"


def test_a_lead_must_hold_over_every_rival_and_needs_two_runs(fuzzyseg):
    command = "compare a.png -c 3 --gaussian 40 --truth truth.png --metric sa --markdown --methods"
    assert markdown_rows(fuzzyseg(f"{command} fcm,fcm-s1 --repeats 3").out)["lead holds"][0].startswith("yes")
    assert markdown_rows(fuzzyseg(f"{command} fcm,fcm-s1").out)["lead holds"] == ["untested"]
    tied = markdown_rows(fuzzyseg(f"{command} fcm,fcm-s1 --param alpha=4,4.0 --repeats 3").out)
    assert tied["lead holds"] == ["no (p = 1.000)"]
    assert tied["fcm-s1 alpha=4"] == tied["fcm-s1 alpha=4.0"]


AWKWARD_NAMES = ["[a]", "*b*", "c_#$%&{}~^\\end{tabular}", '<d>|"!`--', "éß猫🙂\t\udcff"]


@pytest.fixture
def awkward(fuzzyseg, monkeypatch):
    methods = {name: NumpyFcm.as_method(name) for name in AWKWARD_NAMES}
    monkeypatch.setattr(registry, "plug_ins", lambda: registry.PlugIns(methods, {}))
    command = "compare a.png -c 3 --repeats 2 --truth truth.png"
    return lambda flags: fuzzyseg(f"{command} {flags} --methods", ",".join(methods)).out


def test_names_stay_text_in_markdown(awkward):
    table = markdown_rows(awkward("--gaussian 30 --metric sa --markdown"))
    assert {len(cells) for cells in table.values()} == {1}
    assert list(table)[2:4] == [r"\[a\]", r"\*b\*"]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
@pytest.mark.parametrize("noise", ["--gaussian 0", "--gaussian 10,30 --salt-pepper 0.01,0.1"])
def test_the_latex_compiles(awkward, noise):
    Path("table.tex").write_text(awkward(f"{noise} --latex"), encoding="utf-8")
    Path("paper.tex").write_text(r"\documentclass{article}\begin{document}\input{table}\end{document}")
    run = subprocess.run(["pdflatex", "-interaction=nonstopmode", "paper"], capture_output=True)
    assert run.returncode == 0, run.stdout
    assert b"Missing character" not in Path("paper.log").read_bytes()


def test_convergence_has_a_curve_for_each_run_with_an_objective(fuzzyseg, monkeypatch):
    from matplotlib.axes import Axes

    curves, plot = [], Axes.plot
    monkeypatch.setattr(
        Axes, "plot", lambda *given, **style: curves.append(given[2]) or plot(*given, **style)
    )
    command = "compare a.png -c 3 --gaussian 20,40 --repeats 2 --convergence c.svg --runs r.csv --methods"
    assert "no objective to plot for sfcm" in fuzzyseg(f"{command} fcm,sfcm").err
    iterations = [int(row["iterations"]) for row in runs_in("r.csv") if row["variant"] == "fcm"]
    assert [len(curve) for curve in curves] == iterations
    assert all(curve[-1] < curve[0] for curve in curves)
    assert "<!-- gaussian 40 -->" in Path("c.svg").read_text()
    assert "no objective" in fuzzyseg(f"{command} sfcm", code=1).err
