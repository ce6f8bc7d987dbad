"""The words for what the default method did unasked."""

from types import SimpleNamespace

import pytest

from fuzzyseg.cli.segment import summary

JOB = SimpleNamespace(binary=None)
RECORD = {"method": "adaptive", "classes": 2, "empty_classes": [], "converged": True}


@pytest.mark.parametrize(
    ("estimates", "told"),
    [
        ({"shading": {"scale": 40, "span": 0.4}, "tone": 3, "specks": 0, "set_aside": []}, None),
        ({"shading": {"scale": 40, "span": 1.4}}, "shading stronger than the contrast"),
        ({"set_aside": [{"value": -2000.0, "fraction": 0.214}]}, "a fill of value -2000 (21.4%)"),
        ({"set_aside": [{"value": [0, 0, 9], "fraction": 0.1}] * 2}, "values 0:0:9 (10.0%), 0:0:9"),
        ({"specks": 1e-5}, "under 0.1% of the pixels"),
    ],
)
def test_only_what_changes_the_meaning_is_noted_and_only_once(estimates, told):
    notes = list(summary.notes(RECORD | {"estimates": estimates}, JOB))
    assert [told in note for note in notes] == [True] * bool(told)
    frames = [{"estimates": estimates}] * 2 + [{"estimates": {}}]
    assert list(summary.notes(RECORD | {"frames": frames}, JOB)) == [f"in 2 of 3 frames: {n}" for n in notes]
