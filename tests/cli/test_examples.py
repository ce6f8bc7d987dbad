import csv
import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest
import rasterio
import rasterio.features
import rasterio.warp

from tests.cli.conftest import listing, load

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


def make(folder, *arguments, **variables):
    if not shutil.which("make"):
        pytest.skip("make is not installed")
    tools = [
        f"FUZZYSEG={sys.executable} -m fuzzyseg",
        f"PYTHON={sys.executable}",
        f"OUT={Path('out').resolve()}",
    ]
    run = subprocess.run(
        ["make", "-s", "-j2", "-C", folder, *tools, *arguments],
        env=os.environ
        | {"PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]}
        | variables,
        capture_output=True,
    )
    assert run.returncode == 0, run.stderr.decode()


def test_the_pipeline_runs_in_parallel_from_a_cold_cache(folder):
    make(EXAMPLES, "IMAGES=quadrants shapes", "SIGMAS=40", FUZZYSEG_CACHE=str(folder / "cache"))
    rows = list(csv.DictReader(Path("out/table.csv").read_text().splitlines()))
    assert [Path(row["input"]).name for row in rows] == ["quadrants-40.labels.png", "shapes-40.labels.png"]
    assert min(float(row["sa"]) for row in rows) > 0.99
    assert listing("cache")


def test_the_worked_examples():
    make(EXAMPLES, "mri", "wells", "geotiff")
    assert listing("out/mri") == ["t1.corrected.nii.gz", "t1.labels.nii.gz"]
    covered = [np.mean(load(f"out/wells/{well}.png") > 0) for well in ("B02", "A01", "A02", "B01")]
    assert covered[0] == 0 < covered[1] < covered[2] < covered[3] < 0.2
    with (
        rasterio.open("out/geotiff/scene.labels.tif") as labels,
        rasterio.open("out/scans/scene.tif") as scene,
    ):
        assert (labels.crs.to_epsg(), labels.transform, labels.nodata) == (32632, scene.transform, 0)


def table(name):
    return list(csv.DictReader(Path("out", name).read_text().splitlines()))


def test_the_recipes():
    make(EXAMPLES, "recipes")
    assert [int(row["count"]) for row in table("wells_to_counts/counts.csv")] == [8, 20, 35, 0]
    areas = [float(row["area"]) for row in table("wells_to_counts/nuclei.csv")]
    assert (len(areas), np.median(areas)) == (63, pytest.approx(np.pi * (8 * 0.65) ** 2, rel=0.08))
    assert Path("out/wells_to_counts/check.html").read_text().count("<article") == 4

    (core,), slices = table("slices_to_porosity/core.csv"), table("slices_to_porosity/slices.csv")
    assert (float(core["fraction"]), core["unit"]) == (pytest.approx(0.2, abs=0.01), "um^3")
    assert np.mean([float(row["fraction"]) for row in slices]) == pytest.approx(float(core["fraction"]))
    assert len(slices) == 40

    lakes = json.loads(Path("out/bands_to_polygons/lakes.geojson").read_text())["features"]
    with rasterio.open("out/scans/scene.truth.tif") as truth:
        shapes = rasterio.warp.transform_geom("EPSG:4326", truth.crs, [lake["geometry"] for lake in lakes])
        inside = rasterio.features.rasterize(shapes, truth.shape, transform=truth.transform)
        assert np.mean(inside == (truth.read(1) == 1)) > 0.98


def test_a_papers_experiment(folder):
    """Just one: together they would compile nearly every kernel."""
    make(EXAMPLES / "papers", "REPEATS=1", folder / "out/defect-gaussian.txt")
    lines = Path("out/defect-gaussian.txt").read_text().replace("*", "").splitlines()
    f_measure = {line.split()[0]: np.array(line.split()[-2:], float) for line in lines[2:]}
    assert f_measure["icdfcm"].min() > 80 > 40 > f_measure["wipfcm"].max()
    assert listing("out") == ["defect-gaussian.png", "defect-gaussian.txt"]


def test_the_shipped_images_are_the_scripts():
    subprocess.run([sys.executable, EXAMPLES / "make_images.py", "made"], check=True)
    assert listing("made") == listing(EXAMPLES / "images")
    for name in listing("made"):
        assert np.mean(load(f"made/{name}") == load(EXAMPLES / "images" / name)) > 0.999
