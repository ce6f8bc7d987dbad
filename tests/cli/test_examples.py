import csv
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import rasterio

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
        env=os.environ | variables,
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
