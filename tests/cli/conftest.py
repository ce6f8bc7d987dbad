import csv
import io
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from fuzzyseg.cli import group


@dataclass
class Run:
    code: int
    data: bytes
    err: str

    @property
    def out(self):
        return self.data.decode(errors="surrogateescape")

    @property
    def errors(self):
        return [line for line in self.err.splitlines() if line.startswith("fuzzyseg: error: ")]

    @property
    def records(self):
        return [json.loads(line, parse_constant=pytest.fail) for line in self.out.splitlines()]

    @property
    def record(self):
        (record,) = self.records
        return record

    @property
    def rows(self):
        return list(csv.DictReader(io.StringIO(self.out)))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FUZZYSEG_DEBUG", "1")
    return tmp_path


@pytest.fixture
def fuzzyseg(capsysbinary):
    """Run a command line, given as words and then any arguments with spaces, and check its exit code."""

    def run(words, *arguments, code=0):
        returned = group.run([*words.split(), *map(str, arguments)])
        data, err = capsysbinary.readouterr()
        result = Run(returned, data, err.decode())
        assert returned == code, result.err
        if code == 2:
            assert len(result.err.splitlines()) == len(result.errors) == 1, result.err
        return result

    return run


def bands(levels=(40, 120, 200), sigma=5, seed=0, shape=(24, 30)):
    """Vertical bands of equal width with mild noise, and their labels from 1."""
    labels = np.broadcast_to(np.arange(shape[-1]) * len(levels) // shape[-1], shape)
    noisy = np.array(levels)[labels] + np.random.default_rng(seed).normal(0, sigma, shape)
    return noisy.round().clip(0, 255).astype(np.uint8), (labels + 1).astype(np.uint8)


def save(name, pixels=None):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(bands()[0] if pixels is None else pixels).save(path)
    return path


def load(name):
    """Samples as stored: for a palette image, its indices."""
    with Image.open(name) as image:
        return np.asarray(image)


def listing(folder="."):
    return sorted(
        path.relative_to(folder).as_posix() for path in Path(folder).rglob("*") if not path.is_dir()
    )
