"""The words for what the default method did unasked."""

from types import SimpleNamespace

from fuzzyseg.cli.segment import summary

JOB = SimpleNamespace(binary=None)
RECORD = {"method": "adaptive", "classes": 2, "empty_classes": [], "converged": True}


def test_frames_with_like_notes_share_one():
    fits = [{"estimates": {"notes": [f"a fill of value {value} was set aside"]}} for value in (-2000, 0.5)]
    assert list(summary.notes(RECORD | fits[0], JOB)) == ["a fill of value -2000 was set aside"]
    assert list(summary.notes(RECORD | {"frames": [*fits, {"estimates": {}}]}, JOB)) == [
        "in 2 of 3 frames: a fill of value -2000 was set aside"
    ]
