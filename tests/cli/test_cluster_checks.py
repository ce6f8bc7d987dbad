"""What a cluster must not let through: a worker of another version, and a damaged file."""

from pathlib import Path

import distributed
import pytest
from PIL import Image

from fuzzyseg import __version__
from fuzzyseg.errors import FuzzysegError
from fuzzyseg.workflows import cluster as clusters
from tests.cli.conftest import bands, listing, save


@pytest.fixture(scope="module")
def client():
    here = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **here) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def give_version(client):
    def give(version, workers=None):
        client.run(exec, f"import fuzzyseg; fuzzyseg.__version__ = {version!r}", {}, workers=workers)

    yield give
    give(__version__)


@pytest.mark.parametrize("which", [0, 1])
def test_any_worker_of_another_version_stops_the_run(fuzzyseg, client, give_version, which):
    save("a.png")
    give_version("0.0.1", [sorted(client.nthreads())[which]])
    (error,) = fuzzyseg(f"segment a.png -c 3 --scheduler {client.scheduler.address}", code=1).errors
    assert "a worker has fuzzyseg 0.0.1" in error
    assert listing() == ["a.png"]


def test_a_worker_without_fuzzyseg_is_one_line(fuzzyseg, client):
    save("a.png")
    client.run(exec, "import sys; sys.kept, sys.modules['fuzzyseg'] = __import__('fuzzyseg'), None", {})
    try:
        run = fuzzyseg(f"segment a.png -c 3 --scheduler {client.scheduler.address}", code=1)
    finally:
        client.run(exec, "import sys; sys.modules['fuzzyseg'] = sys.kept", {})
    assert "cannot run fuzzyseg (ModuleNotFoundError)" in run.err


def test_a_worker_that_is_not_the_one_checked_refuses_its_task(client, give_version):
    with clusters.connect(client.scheduler.address, None, None, print) as cluster:
        assert cluster.call(abs, -1) == 1
        give_version("0.0.1")
        with pytest.raises(FuzzysegError, match=r"0\.0\.1"):
            cluster.call(abs, -1)


def test_a_cut_file_is_refused_as_it_is_locally(fuzzyseg, client, monkeypatch):
    monkeypatch.delenv("FUZZYSEG_DEBUG")
    first, *rest = (Image.fromarray(bands(seed=seed)[0]) for seed in range(12))
    first.save("a.tif", save_all=True, append_images=rest, compression="tiff_lzw")
    Path("a.tif").write_bytes(Path("a.tif").read_bytes()[:5000])
    command = "segment a.tif -c 3 --method fcm"
    assert (
        fuzzyseg(f"{command} --scheduler {client.scheduler.address}", code=1).err
        == fuzzyseg(command, code=1).err
    )
