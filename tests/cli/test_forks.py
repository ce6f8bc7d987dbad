"""Long batches, which run in forked processes."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.cli.conftest import bands, listing, save

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")

# The forks misbehave in the middle of writing a file.
PATCHED = """
import os, time
from fuzzyseg import cli
from fuzzyseg.formats import staging
publish, parent = staging.publish, os.getpid()
staging.publish = lambda *paths: (os.getpid() != parent and {}, publish(*paths))
cli.main()
"""


@pytest.fixture(autouse=True)
def inputs(folder):
    for seed in range(40):
        save(f"in/{seed:02}.png", bands(sigma=30, seed=seed)[0])


def start(in_forks="None", output="out", threads=2):
    arguments = f"segment in -c 3 --method flicm -o {output} -j {threads}".split()
    return subprocess.Popen(
        [sys.executable, "-c", PATCHED.format(in_forks), *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def test_results_are_those_of_one_thread():
    Path("in/17.png").write_bytes(b"")
    runs = []
    for threads in (1, 2):
        process = start(threads=threads)
        runs.append(
            (
                process.communicate(),
                process.returncode,
                [Path("out", name).read_bytes() for name in listing("out")],
            )
        )
    assert runs[0] == runs[1]
    assert (runs[0][1], len(runs[0][2])) == (1, 39)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_forks_end_with_the_command_and_clean_up(number):
    process, deadline = start("time.sleep(600)"), time.monotonic() + 60
    try:
        while len(listing("out")) < 3 and time.monotonic() < deadline:
            time.sleep(0.02)
        process.send_signal(number)
        errors = process.communicate(timeout=30)[1]  # the pipes close only when the forks have gone too
    finally:
        process.kill()
    assert (errors, listing("out")) == ("", ["00.labels.png"])


def test_a_killed_fork_is_reported():
    process = start("os.kill(os.getpid(), 9)")
    errors = process.communicate(timeout=60)[1].splitlines()
    assert (process.returncode, len(errors)) == (1, 39)
    assert all("worker process was killed" in line for line in errors)
