"""Methods that come through an entry point."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from fuzzyseg.methods.registry import built_in, plug_ins
from tests.cli.conftest import bands, save

ROOT = Path(__file__).parents[2]
PLAIN = "import fuzzyseg\nMETHOD = fuzzyseg.NumpyFcm.as_method({!r})"


@pytest.fixture(autouse=True)
def images(folder):
    clean, truth = bands(sigma=0, shape=(60, 90))
    save("a.png", clean), save("truth.png", truth)


@pytest.fixture
def plug_in(folder, monkeypatch):
    """Makes a module's METHOD an entry point, as an installer would."""

    def install(name, source):
        module, record = f"plug_in_{name}", folder / "site" / f"{name}-1.dist-info"
        record.mkdir(parents=True)
        (record / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
        (record / "entry_points.txt").write_text(f"[fuzzyseg.methods]\n{name} = {module}:METHOD\n")
        (folder / "site" / f"{module}.py").write_text(source, encoding="utf-8")
        sys.modules.pop(module, None)
        monkeypatch.syspath_prepend(folder / "site")
        plug_ins.cache_clear()

    yield install
    plug_ins.cache_clear()


def test_the_documented_plug_in_installs_and_the_commands_know_it(fuzzyseg, folder, monkeypatch, request):
    page = (ROOT / "docs" / "adding-a-method.md").read_text(encoding="utf-8")
    Path("package").mkdir()
    for name, language in [("voting.py", "python"), ("pyproject.toml", "toml")]:
        Path("package", name).write_text(re.search(f"```{language}\n(.*?)```", page, re.DOTALL)[1])
    pip = "-m pip install -q --no-deps --no-build-isolation --no-index --target site ./package"
    subprocess.run([sys.executable, *pip.split()], check=True)
    monkeypatch.syspath_prepend(folder / "site")
    plug_ins.cache_clear()
    request.addfinalizer(plug_ins.cache_clear)

    assert "voting-fcm" in fuzzyseg("methods").out
    assert "weight of the votes" in fuzzyseg("methods voting-fcm").out
    scored = "a.png -c 3 --gaussian 60 --truth truth.png --json"
    plain, median, voting = fuzzyseg(f"compare {scored} --methods fcm,voting-fcm --param alpha=0,4").records
    assert plain["sa"] + 0.2 < median["sa"] < voting["sa"] - 0.02
    narrow, wide = fuzzyseg(f"sweep-window {scored} --method voting-fcm --windows 3,5").records
    assert voting["sa"] == narrow["sa"] < wide["sa"]
    fuzzyseg("segment a.png -c 3 --method voting-fcm --save-model m.json")
    assert fuzzyseg("segment a.png --model m.json --truth truth.png --json").record["sa"] == 1


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import no_such_module", "no_such_module"),
        ("def (", "SyntaxError"),
        ("raise SystemExit('two\\nlines')", "lines"),
        ("", "METHOD"),
        ("METHOD = 3", "not a fuzzyseg.Method"),
        (PLAIN.format("fcm"), "the name fcm is taken"),
        (PLAIN.format(None), "must be text"),
        (PLAIN.format("a,b"), "could not hold"),
        (PLAIN.format("a")[:-1] + ", parameters=fuzzyseg.Parameter('b', 1, ''))", "a tuple of"),
    ],
)
def test_a_plug_in_that_cannot_load_costs_one_message(fuzzyseg, plug_in, source, cause):
    plug_in("broken", source), plug_in("sound", PLAIN.format("sound"))
    run = fuzzyseg("methods --json")
    assert [entry["name"] for entry in run.records] == [*(method.name for method in built_in()), "sound"]
    (message,) = run.err.splitlines()
    assert cause in message
    assert cause in fuzzyseg("segment a.png -c 3 --method broken", code=2).err
    assert not fuzzyseg("compare a.png -c 3 --methods fcm,sound").err


def test_all_methods_includes_the_plug_ins_that_load(fuzzyseg, plug_in, monkeypatch):
    monkeypatch.setattr("fuzzyseg.methods.registry.built_in", list)
    plug_in("broken", "import no_such_module"), plug_in("sound", PLAIN.format("sound"))
    run = fuzzyseg("compare a.png -c 3 --methods all --json")
    assert (run.record["method"], len(run.err.splitlines())) == ("sound", 1)


def test_a_plug_in_that_fails_at_work_loses_only_its_row(fuzzyseg, plug_in, monkeypatch):
    monkeypatch.delenv("FUZZYSEG_DEBUG")
    source = "import fuzzyseg\nclass Bad(fuzzyseg.NumpyFcm):\n    costs = lambda *_: 1 / 0\n"
    plug_in("bad", source + "METHOD = Bad.as_method('bad')")
    save("b.png")
    run = fuzzyseg("compare a.png b.png -c 3 --methods bad,fcm --gaussian 5,9 --runs r.csv --json", code=1)
    assert [cell["runs"] for cell in run.records] == [0, 2, 0, 2]
    (message,) = run.err.splitlines()
    assert "a.png and 1 more: bad: unexpected ZeroDivisionError" in message
    assert Path("r.csv").read_text().count("ZeroDivisionError") == 4
    assert len(fuzzyseg("segment a.png -c 3 --method bad", code=1).err.splitlines()) == 1


def test_built_in_methods_load_no_plug_in(plug_in, folder):
    plug_in("slow", "open('loaded', 'w').close()")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(folder / "site"), str(ROOT)])}
    for arguments, loads in [("segment a.png -c 3", False), ("methods", True)]:
        subprocess.run([sys.executable, "-m", "fuzzyseg", *arguments.split()], env=environment, check=True)
        assert Path("loaded").exists() == loads
