"""What only a real process shows: pipes, signals, terminals and what it imports."""

import io
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from tests.cli.conftest import bands, listing, load, save

COMMAND = [sys.executable, "-m", "fuzzyseg"]
SEGMENT = [*COMMAND, "segment", "--method", "fcm", "-c", "3"]
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals, pipes or limits")


def test_images_flow_through_pipes():
    noisy = subprocess.run(
        [*COMMAND, "add-noise", "-", "--gaussian", "3"], input=save("a.png").read_bytes(), capture_output=True
    )
    labels = subprocess.run([*SEGMENT, "-"], input=noisy.stdout, capture_output=True)
    assert (labels.returncode, labels.stderr, listing()) == (0, b"", ["a.png"])
    np.testing.assert_array_equal(load(io.BytesIO(labels.stdout)), bands()[1])


@posix
def test_a_closed_pipe_ends_the_run_quietly():
    save("a.png")
    reader, writer = os.pipe()
    os.close(reader)
    run = subprocess.run([*SEGMENT, "a.png", "--json"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (run.returncode, run.stderr) == (141, b"")


@posix
@pytest.mark.parametrize(
    ("ending", "code", "printed", "errors"),
    [
        (">&-", 0, 0, 0),
        ("--json >&-", 1, 0, 1),
        ("--json gone.png 2>&-", 1, 1, 0),
        ("--json --nodata 300 2>/dev/full", 0, 1, 0),
        ("<&- >&- 2>&-", 0, 0, 0),
    ],
)
def test_a_closed_stream_costs_only_what_was_bound_for_it(ending, code, printed, errors):
    if "/dev/full" in ending and not Path("/dev/full").exists():
        pytest.skip("needs /dev/full")
    save("a.png")
    run = subprocess.run(f"{shlex.join(SEGMENT)} a.png {ending}", shell=True, capture_output=True)
    assert (run.returncode, run.stdout.count(b"\n"), run.stderr.count(b"\n")) == (code, printed, errors)
    np.testing.assert_array_equal(load("a.labels.png"), bands()[1])


@posix
def test_a_file_on_stdin_is_not_replaced():
    before = save("a.png").read_bytes()
    with Path("a.png").open("rb") as file:
        run = subprocess.run([*SEGMENT, "-", "-o", "a.png", "--overwrite"], stdin=file, capture_output=True)
    assert (run.returncode, Path("a.png").read_bytes()) == (2, before)


@posix
def test_a_full_disk_leaves_the_old_output():
    import resource

    save("a.png", bands(sigma=60, shape=(300, 300))[0])
    subprocess.run([*SEGMENT, "a.png"], check=True)
    before = Path("a.labels.png").read_bytes()
    run = subprocess.run(
        [*SEGMENT, "a.png"],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)),
    )
    assert (run.returncode, run.stderr.count("\n")) == (1, 1)
    assert "a.labels.png" in run.stderr
    assert (listing(), Path("a.labels.png").read_bytes()) == (["a.labels.png", "a.png"], before)


STALL_WHILE_WRITING = """
import time
from fuzzyseg import cli
from fuzzyseg.formats import staging
publish, calls = staging.publish, []
staging.publish = lambda *paths: (time.sleep(600 * len(calls)), calls.append(1), publish(*paths))
cli.main()
"""


@posix
@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (1, 129)])
def test_a_signal_stops_a_busy_worker_and_leaves_only_whole_files(number, code):
    save("in/a.png"), save("in/b.png")
    process = subprocess.Popen(
        [sys.executable, "-c", STALL_WHILE_WRITING, *SEGMENT[3:], "in", "-o", "out", "-j", "1", "--csv"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    )
    try:
        deadline = time.monotonic() + 60
        while len(listing("out")) < 2 and process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.02)
        process.send_signal(number)
        _, errors = process.communicate(timeout=30)
    finally:
        process.kill()
    assert (process.returncode, errors, listing("out")) == (code, b"", ["a.labels.png"])


@posix
def test_a_terminal_gets_a_progress_bar_and_no_image():
    import pty
    import termios

    save("a.png"), save("b.png")
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    subprocess.run([*SEGMENT, "a.png", "b.png"], stderr=terminal, check=True)
    assert b"0/2" in os.read(screen, 4096)
    assert subprocess.run([*SEGMENT, "a.png", "-o", "-"], stdout=terminal).returncode == 2
    os.close(screen), os.close(terminal)


@pytest.mark.parametrize(
    ("arguments", "also_unwanted"),
    [
        ("--help", {"numpy"}),
        ("segment --help", {"numpy"}),
        ("segment a.png -c 3", set()),
        ("add-noise a.png --gaussian 5", {"llvmlite"}),
        ("evaluate truth.png --truth truth.png", {"llvmlite"}),
        ("sweep-window a.png -c 3 --gaussian 5 --windows 3 --truth truth.png --json", set()),
    ],
)
def test_common_commands_import_nothing_slow(arguments, also_unwanted):
    save("a.png"), save("truth.png", bands()[1])
    script = "import sys; from fuzzyseg.cli.group import run; assert not run(); print(*sys.modules)"
    for _ in range(2):  # the first run may have kernels to compile
        run = subprocess.run(
            [sys.executable, "-c", script, *arguments.split()], capture_output=True, check=True
        )
    slow = {"scipy", "skimage", "matplotlib", "tqdm", "psutil", "dask", "nibabel", "pydicom"}
    assert not set(run.stdout.decode().splitlines()[-1].split()) & (slow | also_unwanted)


@pytest.mark.parametrize(
    ("words", "offered"),
    [
        ("sw", "sweep-window"),
        ("segment --method agwr", "agwrfcm"),
        ("compare --methods fcm,agwr", "fcm,agwrfcm"),
    ],
)
def test_shell_completion(words, offered):
    variables = {"_FUZZYSEG_COMPLETE": "bash_complete", "COMP_WORDS": f"fuzzyseg {words}"}
    variables["COMP_CWORD"] = str(len(words.split()))
    run = subprocess.run(COMMAND, env=os.environ | variables, capture_output=True, text=True, check=True)
    assert run.stdout.split() == [f"plain,{offered}"]
