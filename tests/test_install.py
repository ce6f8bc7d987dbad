"""The package as users install it: outside the checkout, from a wheel or a git URL."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest

ROOT = Path(__file__).parents[1]


def pip(*arguments):
    subprocess.run(
        [sys.executable, "-m", "pip", *arguments, "-q", "--no-deps", "--no-build-isolation"], check=True
    )


def built_wheel(folder):
    pip("wheel", ROOT, "-w", folder)
    return next(folder.glob("*.whl"))


def git_url(folder):
    if not (shutil.which("git") and (ROOT / ".git").exists()):
        pytest.skip("not a git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [built_wheel, git_url])
def test_installed_copy_segments_a_photograph(source, tmp_path):
    site = tmp_path / "site"
    pip("install", source(tmp_path), "--target", site)
    installed = sorted(site.rglob("*"))
    environment = os.environ | {"PYTHONPATH": str(site)}

    def run(*command):
        return subprocess.run(
            command, cwd=tmp_path, env=environment, check=True, capture_output=True, text=True
        ).stdout

    assert run(sys.executable, "-c", "import fuzzyseg; print(fuzzyseg.__file__)").startswith(str(site))
    run(
        site / "bin" / "fuzzyseg",
        "segment",
        ROOT / "examples" / "images" / "camera.png",
        "-c",
        "3",
        "-o",
        "labels.tif",
    )
    assert np.unique(iio.imread(tmp_path / "labels.tif")).tolist() == [1, 2, 3]
    assert sorted(site.rglob("*")) == installed, "a run must not need to write into the installation"
