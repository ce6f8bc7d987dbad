import numpy as np
import pytest

from fuzzyseg.workflows.records import METRICS
from tests.cli.conftest import bands, save

TRUTH = bands()[1] - 1


@pytest.fixture
def spoilt():
    """Labels in another order, with the first six rows of the true class 0 wrong."""
    labels = np.array([2, 0, 1], np.uint8)[TRUTH]
    labels[:6, :10] = 1
    save("truth.png", TRUTH), save("a.png", labels)
    return labels


def test_label_maps_of_other_tools_score_alike(fuzzyseg, spoilt):
    save("colour.png", np.array([[255, 0, 0], [0, 255, 0], [0, 0, 255]], np.uint8)[spoilt])
    save("wide.tif", spoilt.astype(np.uint16) * 1000)
    records = fuzzyseg("evaluate a.png colour.png wide.tif --truth truth.png --json").records
    assert [record["sa"] for record in records] == pytest.approx([11 / 12] * 3)
    assert records[0]["matches"] == [2, 0, 1]
    assert records[0]["class_dice"] == pytest.approx([6 / 7, 1, 8 / 9])


def test_mask_and_ignore_leave_pixels_out(fuzzyseg, spoilt):
    save("mask.png", (np.indices(TRUTH.shape)[0] >= 3).astype(np.uint8) * 255)
    command = "evaluate a.png --truth truth.png --json"
    assert fuzzyseg(f"{command} --mask mask.png").record["sa"] == pytest.approx(1 - 30 / 630)
    assert fuzzyseg(f"{command} --ignore 0").record["sa"] == 1
    assert fuzzyseg("evaluate a.png --ignore 0 --json").record["sizes"] == [300, 180]
    nothing = fuzzyseg(f"{command} --ignore 0 --ignore 1 --ignore 2 --require me<=1", code=3)
    assert nothing.record["sa"] is None
    assert "undefined" in nothing.err


def test_tables_end_with_the_mean(fuzzyseg, spoilt):
    save("b.png", (TRUTH > 0).astype(np.uint8))
    rows = fuzzyseg("evaluate *.png --truth truth.png --csv").rows
    assert [(row["input"], row["size_2"]) for row in rows] == [("a.png", "180"), ("b.png", ""), ("mean", "")]
    assert float(rows[2]["sa"]) == pytest.approx((11 / 12 + 2 / 3) / 2)
    lines = fuzzyseg("evaluate *.png --truth truth.png").out.splitlines()
    assert [line.split()[:2] for line in lines[::3]] == [["input", "sa"], ["mean", "0.7917"]]


def test_gates(fuzzyseg, spoilt):
    fuzzyseg("evaluate a.png --truth truth.png --require sa>=0.9 --require dice_1==1 --require size_9==0")
    assert "sa is 0.91666" in fuzzyseg("evaluate a.png --truth truth.png --require sa>=0.98", code=3).err


def test_files_give_the_scores_that_segment_gave(fuzzyseg):
    save("a.png", bands(sigma=25)[0]), save("truth.png", TRUTH), save("clean.png", bands(sigma=0)[0])
    scoring = "--truth truth.png --reference clean.png --memberships u.tif --render r.png --log-base 2 --json"
    direct = fuzzyseg(f"segment a.png -c 3 --method fcm {scoring}").record
    later = fuzzyseg(f"evaluate a.labels.png --image a.png {scoring}").record
    assert [later[key] for key in METRICS] == pytest.approx([direct[key] for key in METRICS], rel=0.01)
    assert later["log_base"] == "2"


def test_equal_pictures_have_a_null_psnr_that_passes_a_gate(fuzzyseg, spoilt):
    run = fuzzyseg("evaluate a.png --render truth.png --reference truth.png --json --require psnr>50")
    assert (run.record["psnr"], run.record["mssim"]) == (None, 1)


def test_other_numbers_are_not_taken_for_memberships(fuzzyseg, spoilt):
    np.save("u.npy", np.full((3, *TRUTH.shape), 0.9, np.float32))
    assert "add up to 1" in fuzzyseg("evaluate a.png --memberships u.npy", code=1).err


@pytest.mark.parametrize("flags", ["--image a.png", "--render a.png", "--reference a.png", "--require vpc>0"])
def test_an_option_without_its_partner_is_a_usage_error(fuzzyseg, spoilt, flags):
    assert "needs --" in fuzzyseg(f"evaluate a.png {flags}", code=2).err
