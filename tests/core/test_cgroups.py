import os

import pytest

from fuzzyseg.runtime import cgroups, threads

V1 = "4:memory:/job\n3:cpu,cpuacct:/job/step\n0::/\n"
UNLIMITED_V1 = {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}


@pytest.fixture
def container(tmp_path, monkeypatch):
    def make(groups, files):
        for name, text in (files | {"groups": groups}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    monkeypatch.setattr(cgroups, "_GROUPS", tmp_path / "groups")
    monkeypatch.setattr(cgroups, "_MOUNT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(64), raising=False)
    monkeypatch.setattr(threads, "_core_limits", cgroups.core_limits)
    return make


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/\n", {"cpu.max": "max 100000\n"}, 64),
        ("0::/\n", {"cpu.max": "50000 100000\n"}, 1),
        ("0::/\n", {"cpu.max": "9900000 100000\n"}, 64),
        ("0::/pod/box\n", {"pod/cpu.max": "250000 100000\n", "pod/box/cpu.max": "max 100000\n"}, 3),
        (V1, UNLIMITED_V1, 64),
        (V1, UNLIMITED_V1 | {"cpu/cpu.cfs_quota_us": "400000"}, 4),
    ],
)
def test_default_threads_follow_the_quota(container, groups, files, expected):
    container(groups, files)
    assert threads.thread_count() == expected


def test_memory_limits_of_both_versions(container):
    container("0::/a/b\n", {"a/memory.max": "4096\n", "a/b/memory.max": "max\n"})
    assert cgroups.memory_limits() == [4096]
    container(V1, {"memory/job/memory.limit_in_bytes": "8192\n"})
    assert cgroups.memory_limits() == [8192]
