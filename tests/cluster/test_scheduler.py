"""A real scheduler and two worker processes on loopback, which run in another folder than the commands."""

import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import distributed
import numpy as np
import psutil
import pytest
import tifffile

from fuzzyseg.workflows import cluster as clusters
from tests.cli.conftest import bands, listing, save
from tests.cluster.conftest import PLANE, SMALL_LIMIT, winding

SEGMENT = "segment -c 3 --method agwrfcm"
LOOPBACK = "127.0.0.1"

# Run on a worker: `act` is called before each output is written, and before each chunk of one.
BEFORE_WRITING = """
import contextlib, os, pathlib, time
from fuzzyseg.formats import staging
from fuzzyseg.formats import writing
def preceded(function):
    function = getattr(function, "plain", function)
    def call(*arguments):
        {act}
        return function(*arguments)
    call.plain = function
    return call
staging.publish, writing.ChunkWriter.write = preceded(staging.publish), preceded(writing.ChunkWriter.write)
"""


def start_cluster(workers):
    return distributed.LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host=LOOPBACK,
        dashboard_address=f"{LOOPBACK}:0",
        memory_limit="4GiB",
    )


@pytest.fixture(scope="module")
def client():
    with start_cluster(2) as cluster, distributed.Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture
def on_cluster(client):
    client.wait_for_workers(2, timeout=60)
    yield f"--scheduler {client.scheduler.address}"
    before_writing(client, "pass")


def before_writing(client, act):
    client.run(exec, BEFORE_WRITING.format(act=act), {})


def contents(folder):
    return {name: Path(folder, name).read_bytes() for name in listing(folder) if ".fuzzyseg-" not in name}


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture
def batch():
    for seed in range(12):
        save(f"in/{seed}.png", bands(sigma=25, seed=seed, shape=(90, 90))[0])
    save("truth.png", bands(shape=(90, 90))[1])


@pytest.fixture
def large():
    image, truth = winding((2200, 2300))
    tifffile.imwrite("large.tif", image, tile=(256, 256))
    tifffile.imwrite("truth.tif", truth)


@pytest.mark.parametrize(
    "command",
    [
        f"{SEGMENT} in -o out/ --memberships out/ --truth truth.png --json",
        f"{SEGMENT} in -o out/ --save-model out/fit.json --json",
        f"{SEGMENT} in/0.png -o out/ --overlay out/ --json",
        "add-noise in --gaussian 9 -o out/",
        "evaluate in --truth truth.png --json",
        "sweep-window in --windows 3,5 -c 3 --truth truth.png --json",
    ],
)
def test_outputs_and_records_are_the_local_ones(fuzzyseg, on_cluster, batch, command):
    Path("out").mkdir()
    local = fuzzyseg(command).records
    Path("out").rename("local")
    remote = fuzzyseg(f"{command} {on_cluster}").records
    assert contents("out") == contents("local")
    untimed = {"seconds": 0, "seconds_sd": 0}
    assert [record | untimed for record in remote] == [record | untimed for record in local]


def test_a_batch_takes_bad_and_oversize_files(fuzzyseg, on_cluster, batch):
    Path("in/3.png").write_bytes(Path("in/3.png").read_bytes()[:200])
    np.save("in/large.npy", winding(PLANE)[0])
    run = fuzzyseg(f"{SEGMENT} in -o out/ --json {SMALL_LIMIT} {on_cluster}", code=1)
    assert [error.split(": ")[2] for error in run.errors] == ["in/3.png"]
    assert [record["chunked"] for record in run.records] == [False] * 11 + [True]


def test_both_workers_share_the_chunks_of_one_image(fuzzyseg, client, on_cluster, large, folder):
    command = f"segment large.tif -c 3 --truth truth.tif --json {SMALL_LIMIT}"
    local = fuzzyseg(f"{command} -o local/a.zarr").record
    before_writing(client, f"pathlib.Path({str(folder)!r}, f'{{os.getpid()}}.pid').touch(); time.sleep(0.1)")
    remote = fuzzyseg(f"{command} -o out/a.zarr {on_cluster}").record
    assert len(list(folder.glob("*.pid"))) == 2
    assert contents("out") == contents("local")
    assert (remote["sizes"], remote["sa"], remote["output"]) == (local["sizes"], local["sa"], "out/a.zarr")
    scored = fuzzyseg(f"evaluate out/a.zarr --truth truth.tif --json {SMALL_LIMIT} {on_cluster}").record
    assert (scored["chunked"], scored["sa"]) == (True, local["sa"])


def test_a_large_image_is_spread_even_if_it_fits(fuzzyseg, on_cluster):
    np.save("a.npy", np.tile(winding((700, 700))[0], (6, 6)))
    assert fuzzyseg(f"{SEGMENT} a.npy -o a.tif --json {on_cluster}").record["chunked"]


@pytest.mark.parametrize("source", ["in", f"large.tif {SMALL_LIMIT}"])
def test_a_killed_worker_loses_nothing(fuzzyseg, client, on_cluster, batch, large, folder, source):
    fuzzyseg(f"{SEGMENT} {source} -o local/")
    fuse = folder / "fuse"
    # Only one worker can make the folder, and that one dies.
    before_writing(client, f"with contextlib.suppress(FileExistsError): os.mkdir({str(fuse)!r}); os._exit(9)")
    fuzzyseg(f"{SEGMENT} {source} -o out/ {on_cluster}")
    assert fuse.exists()
    assert contents("out") == contents("local")


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_an_interrupted_run_leaves_no_output(client, on_cluster, large, folder):
    before_writing(client, f"pathlib.Path({str(folder)!r}, 'begun').touch(); time.sleep(0.5)")
    words = (
        f"-m fuzzyseg {SEGMENT} large.tif -q -o out/a.tif --memberships out/u.zarr {SMALL_LIMIT} {on_cluster}"
    )
    process = subprocess.Popen(
        [sys.executable, *words.split()],
        stderr=subprocess.PIPE,
        env=os.environ | {"FUZZYSEG_DEBUG": ""},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        wait_for(Path("begun").exists)
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate(timeout=30)
    finally:
        process.kill()
    wait_for(lambda: not any(client.run(lambda dask_worker: dask_worker.state.executing_count).values()))
    assert (process.returncode, errors, list(Path("out").iterdir())) == (130, b"", [])


def test_an_unreachable_scheduler_is_one_line(fuzzyseg, batch, monkeypatch):
    monkeypatch.setattr(clusters, "_CONNECT_SECONDS", 0.5)
    with socket.create_server((LOOPBACK, 0)) as closed:
        address = f"tcp://{LOOPBACK}:{closed.getsockname()[1]}"
    run = fuzzyseg(f"{SEGMENT} in -o out/ --scheduler {address}", code=1)
    assert f"{address}: no Dask scheduler answered" in run.errors[0]
    assert not Path("out").exists()
    assert "tcp://HOST" in fuzzyseg(f"{SEGMENT} in --scheduler nonsense", code=2).errors[0]


def test_the_default_limit_follows_the_workers(client, on_cluster):
    with clusters.connect(client.scheduler.address, None, None, print) as cluster:
        assert cluster.max_memory <= 3 << 30


def test_local_cluster_listens_on_loopback_only_and_ends_with_the_run():
    before = set(psutil.Process().children())
    with clusters.connect("local", 2, 4 << 30, print):
        started = set(psutil.Process().children()) - before
        sockets = [each for process in (psutil.Process(), *started) for each in process.net_connections()]
    assert {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN} == {LOOPBACK}
    assert started
    wait_for(lambda: not any(process.is_running() for process in started))


@pytest.mark.parametrize("guide", ["--scribbles marks.npy", "--priors priors.npy --flatten"])
def test_guides_and_corrections_reach_the_workers(fuzzyseg, on_cluster, guide):
    image, truth = winding(PLANE)
    np.save("a.npy", image), np.save("marks.npy", truth * (np.arange(PLANE[0]) % 260 == 20)[:, None])
    np.save("priors.npy", np.stack([1 + 2 * (truth == k) for k in (1, 2, 3)]).astype(np.uint8))
    fuzzyseg(f"segment a.npy {guide} -o local.npy")
    assert fuzzyseg(f"segment a.npy {guide} -o remote.npy --json {SMALL_LIMIT} {on_cluster}").record[
        "chunked"
    ]
    np.testing.assert_array_equal(np.load("remote.npy"), np.load("local.npy"))
