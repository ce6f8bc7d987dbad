import threading
from pathlib import Path

import numpy as np
import pytest

from fuzzyseg import InputError
from fuzzyseg.runtime.threads import thread_count, use_threads
from fuzzyseg.workflows import batch, memory
from tests.cli.conftest import bands, listing, load, save

SEGMENT = "segment --method fcm -c 3"


def test_bad_files_cost_a_line_each_and_the_rest_are_done(fuzzyseg):
    whole = save("a.png").read_bytes()
    save("e.png")
    for name, content in {"b.png": b"", "c.png": whole[:200], "d.png": b"hello"}.items():
        Path(name).write_bytes(content)
    run = fuzzyseg(f"{SEGMENT} e.png d.png c.png b.png a.png --json --require size_1<1", code=1)
    assert [record["input"] for record in run.records] == ["e.png", "a.png"]
    assert sorted(line.split(": ")[2] for line in run.errors) == ["b.png", "c.png", "d.png"]
    assert [name for name in listing() if len(name) > 5] == ["a.labels.png", "e.labels.png"]


def test_results_do_not_depend_on_the_thread_count(fuzzyseg):
    for number in range(7):
        save(f"in/{number}.png", bands(sigma=30, seed=number, shape=(200 - 25 * number, 90))[0])
    results = []
    for threads in (1, 2, 16):
        run = fuzzyseg(f"segment in -c 3 -o out --memberships out --json -j {threads}")
        files = [Path("out", name).read_bytes() for name in listing("out")]
        results.append(([record | {"seconds": 0} for record in run.records], files))
    assert results[0] == results[1] == results[2]
    assert [record["input"] for record in results[0][0]] == [f"in/{number}.png" for number in range(7)]


def test_csv_keeps_names_as_text_and_columns_aligned(fuzzyseg):
    names = ["=A1.png", "+1.png", "@x.png", "-2.png", "a,b\rc.png"]
    for name in names[:-1]:
        save(name)
    save(names[-1], np.stack([bands()[0], bands()[0], 255 - bands()[0]], axis=-1))
    rows = fuzzyseg(f"{SEGMENT} --csv --", *names).rows
    assert [row["input"] for row in rows] == ["'=A1.png", "'+1.png", "'@x.png", "'-2.png", "a,b\\x0dc.png"]
    assert {(row["size_3"], row["converged"]) for row in rows} == {("240", "true")}
    assert (round(float(rows[0]["center_3"])), rows[0]["center_3_3"]) == (200, "")
    assert (rows[-1]["center_3"], round(float(rows[-1]["center_3_3"]))) == ("", 55)


@pytest.mark.parametrize(
    ("condition", "code"),
    [
        ("fraction_1 <= 0.34", 0),
        ("fraction_1<0.33", 3),
        ("size_2==240", 0),
        ("size_2!=240", 3),
        ("center_3>1.9e2", 0),
        ("converged==true", 0),
        ("vpc>=0.9", 0),
        ("volume_1>=0", 3),
        ("volume_1!=1", 3),
    ],
)
def test_gates_set_the_exit_code_and_undefined_values_fail(fuzzyseg, condition, code):
    save("a.png")
    run = fuzzyseg(f"{SEGMENT} a.png -q --require", condition, code=code)
    assert ("a.png" in run.err and "is not met" in run.err) == bool(code)
    assert Path("a.labels.png").exists()


def test_skipping_keeps_outputs_but_does_not_open_gates(fuzzyseg):
    save("a.png"), save("b.png")
    Path("a.labels.png").write_bytes(b"kept")
    run = fuzzyseg(f"{SEGMENT} *.png --skip-existing --csv")
    assert [(row["input"], row["skipped"], row["size_1"]) for row in run.rows] == [
        ("a.png", "true", ""),
        ("b.png", "false", "240"),
    ]
    assert "cannot be judged" in fuzzyseg(f"{SEGMENT} a.png --skip-existing --require size_1>0", code=1).err
    fuzzyseg(f"{SEGMENT} a.png --skip-existing --overlay o.png", code=2)
    assert Path("a.labels.png").read_bytes() == b"kept"
    fuzzyseg(f"{SEGMENT} a.png --skip-existing --overlay o.png --overwrite")
    np.testing.assert_array_equal(load("a.labels.png"), bands()[1])


@pytest.mark.parametrize(
    ("before", "now", "gate", "code"),
    [
        ("-c 2", "-c 3", "sa>=0.9", 3),
        ("-c 3", "-c 2", "sa>=0.9", 0),
        ("-c 2", "-c 3", "fraction_3>0.3", 3),
        ("-c 2", "-c 3", "size_3==0", 0),
        ("-c 3", "-c 3", "fraction_1>0.5", 3),
        ("-c 3", "-c 3", "center_3>190", 0),
        ("-c 2", "-c 3", "center_3>190", 3),
        ("-c 2", "-c 3", "converged==true", 3),
        ("-c 3 --binary 3", "-c 3", "fraction_3<0.01", 3),
        ("-c 3 --binary 2,3", "-c 3 --binary 2,3", "fraction_3<0.4", 0),
        ("-c 3 --binary 2,3", "-c 3 --binary brightest", "fraction_3<0.4", 3),
    ],
)
def test_a_gate_judges_the_file_that_stays(fuzzyseg, before, now, gate, code):
    save("a.png"), save("truth.png", bands()[1])
    fuzzyseg(f"segment --method fcm a.png {before}")
    kept = Path("a.labels.png").read_bytes()
    fuzzyseg(
        f"segment --method fcm a.png {now} --skip-existing --truth truth.png --require {gate}", code=code
    )
    assert Path("a.labels.png").read_bytes() == kept


@pytest.mark.parametrize("command", [SEGMENT, "add-noise --gaussian 5", "evaluate", "sweep-window -c 3"])
def test_an_oversize_image_is_refused_from_its_header(fuzzyseg, command):
    large = save("large.png", np.zeros((3000, 3000), np.uint8))
    large.write_bytes(large.read_bytes()[:-500])  # decoding it would fail in another way
    save("small.png", bands()[1])
    (error,) = fuzzyseg(f"{command} large.png small.png --max-memory 16M", code=1).errors
    assert "large.png: needs about " in error
    assert "limit is 16M" in error


def test_files_wait_until_their_memory_is_free():
    events, is_waiting = [], threading.Event()

    def second():
        with memory.reservation(200) as claim:
            is_waiting.set()
            claim(60)
            events.append("second started")

    with memory.reservation(200) as claim:
        claim(60)
        thread = threading.Thread(target=second)
        thread.start()
        is_waiting.wait()
        thread.join(0.1)
        events.append("first done")
    thread.join()
    assert events == ["first done", "second started"]
    with memory.reservation(200) as claim, pytest.raises(InputError):
        claim(101)


def test_a_file_gets_only_the_threads_that_its_memory_allows():
    with use_threads(8):
        with memory.reservation(200) as claim:
            claim(lambda threads: 30 * threads)
            assert thread_count() == 3
        assert thread_count() == 8


@pytest.mark.parametrize(("jobs", "threads_each"), [(1, 8), (3, 2), (200, 1)])
def test_threads_are_shared_out_and_never_multiplied(jobs, threads_each):
    from fuzzyseg.runtime.threads import thread_count

    outcomes = batch.run_locally(lambda job: (job, thread_count()), range(jobs), 8)
    assert list(outcomes) == [(job, threads_each) for job in range(jobs)]


def test_a_fault_in_one_job_does_not_stop_the_batch(monkeypatch):
    monkeypatch.delenv("FUZZYSEG_DEBUG")
    failure, result = batch.run_locally(lambda job: 1 / job, [0, 2], 1)
    assert ("ZeroDivisionError" in failure.message, result) == (True, 0.5)
