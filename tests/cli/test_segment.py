import json
import pickle
from pathlib import Path

import nibabel
import numpy as np
import pytest
import tifffile
from skimage.metrics import peak_signal_noise_ratio

import fuzzyseg as api
from fuzzyseg import formats
from fuzzyseg.workflows import batch
from tests.cli.conftest import bands, listing, load, save

FCM = "segment --method fcm"


def test_a_plain_run_writes_labels_beside_the_input_and_says_so(fuzzyseg):
    save("scan.png")
    run = fuzzyseg("segment scan.png -c 3")
    np.testing.assert_array_equal(load("scan.labels.png"), bands()[1])
    assert run.out.startswith("scan.png -> scan.labels.png: ")
    assert (run.out.count("33.3%"), run.out.count("\n"), run.err) == (3, 1, "")
    assert fuzzyseg("segment scan.png -c 3 -q").out == ""


def test_the_record_and_outputs_are_those_of_the_python_function(fuzzyseg):
    image, truth = bands(sigma=25)
    clean = bands(sigma=0)[0]
    save("a.png", image), save("truth.png", truth * 50), save("clean.png", clean)
    record = fuzzyseg(
        f"{FCM} a.png -c 3 --fuzziness 1.8 --truth truth.png --reference clean.png --json -o l.tif "
        "--memberships u.npy --render r.png --log-base 10"
    ).record
    result = api.segment(image, 3, method="fcm", fuzziness=1.8)
    u = result.memberships
    np.testing.assert_array_equal(tifffile.imread("l.tif"), result.labels)
    np.testing.assert_array_equal(np.load("u.npy"), u)
    np.testing.assert_array_equal(load("r.png"), result.render().round())
    assert (record["input"], record["output"], record["method"]) == ("a.png", "l.tif", "fcm")
    assert record["centers"] == result.centers.tolist()
    assert record["sizes"] == np.bincount(result.labels.ravel())[1:].tolist()
    assert record["volumes"] is None
    assert record["sa"] == pytest.approx(np.mean(result.labels == truth))
    assert record["vpe"] == pytest.approx(-(u * np.log10(u)).sum() / truth.size, rel=1e-4)
    assert record["vxb"] == pytest.approx(api.metrics.vxb(u, image, result.centers), rel=1e-4)
    assert record["psnr"] == pytest.approx(peak_signal_noise_ratio(clean, result.render(), data_range=255))
    assert 0 < record["mssim"] < 1


def test_a_large_image_has_the_validity_of_all_its_memberships(fuzzyseg):
    image = bands(sigma=25, shape=(1100, 1200))[0]
    np.save("a.npy", image)
    record = fuzzyseg("segment a.npy -c 3 --method enfcm -o l.npy --json").record
    result = api.segment(image, 3, method="enfcm")
    u = result.memberships
    expected = api.metrics.vpc(u), api.metrics.vpe(u), api.metrics.vxb(u, *result.clustered, channel_axis=0)
    assert (record["vpc"], record["vpe"], record["vxb"]) == pytest.approx(expected, rel=1e-5)


def test_auto_shows_the_candidates(fuzzyseg):
    save("a.png", bands(sigma=15, shape=(90, 90))[0])
    run = fuzzyseg("segment a.png -c auto --method agwrfcm --window auto --json")
    assert (run.record["classes"], run.record["window"] % 2) == (3, 1)
    assert "-c auto chose 3; the candidates scored 1: " in run.err


def test_the_field_times_the_corrected_image_is_the_input(fuzzyseg):
    gain = np.linspace(0.8, 1.2, 60)[:, None]
    image = (bands((40, 120, 200) * 5, 2, shape=(60, 90))[0] * gain).round().astype(np.uint8)
    save("a.png", image)
    fuzzyseg("segment a.png -c 3 --bias-field --field f.npy --corrected c.npy")
    np.testing.assert_allclose(np.load("f.npy") * np.load("c.npy"), image, atol=0.01)
    assert (np.load("f.npy") / gain).std() < 0.02


def test_the_overlay_marks_only_boundaries(fuzzyseg):
    image = bands()[0]
    save("a.png", image)
    fuzzyseg(f"{FCM} a.png -c 3 --overlay o.png")
    changed = (load("o.png") != image[..., None]).any(axis=-1)
    assert changed.all(axis=0).nonzero()[0].tolist() == changed.any(axis=0).nonzero()[0].tolist() == [9, 19]


@pytest.mark.parametrize(("choice", "labels"), [("2", 2), ("3,1", [1, 3]), ("brightest", 3), ("darkest", 1)])
def test_binary_writes_the_chosen_classes(fuzzyseg, choice, labels):
    chosen = np.isin(bands()[1], labels)
    save("a.png"), save("truth.png", chosen)
    assert fuzzyseg(f"{FCM} a.png -c 3 --binary {choice} -o b.png --truth truth.png --json").record["sa"] == 1
    np.testing.assert_array_equal(load("b.png"), chosen * 255)


@pytest.mark.parametrize("choice", ["brightest", "darkest"])
def test_a_blank_tile_is_one_class_and_an_empty_mask(fuzzyseg, choice):
    save("blank.png", np.full((20, 20), 7, np.uint8))
    run = fuzzyseg(f"segment blank.png -c 2 --json --binary {choice} --require fraction_2<=0.01")
    assert (run.record["sizes"], run.record["vxb"], run.record["empty_classes"]) == ([400, 0], None, [2])
    assert "class 2 is empty" in run.err
    assert not load("blank.labels.png").any()


def test_stopping_early_is_reported(fuzzyseg):
    save("a.png", bands(sigma=40)[0])
    run = fuzzyseg(f"{FCM} a.png --centers 0,10,20 --max-iter 2 --json")
    assert (run.record["iterations"], run.record["converged"]) == (2, False)
    assert "--max-iter" in run.err


def test_a_masked_volume_reports_physical_volumes(fuzzyseg):
    image, truth = bands(shape=(6, 8, 30))
    mask = np.ones(image.shape, np.uint8)
    mask[:3] = 0
    for name, array in {"t1": image, "mask": mask, "truth": truth}.items():
        volume = nibabel.Nifti1Image(array, np.diag([2, 1, 1.5, 1]))
        volume.header.set_xyzt_units("mm")
        nibabel.save(volume, f"{name}.nii.gz")
    record = fuzzyseg(f"{FCM} t1.nii.gz -c 3 --mask mask.nii.gz --truth truth.nii.gz --json").record
    np.testing.assert_array_equal(nibabel.load("t1.labels.nii.gz").dataobj, truth * mask)
    assert (record["volumes"], record["unit"], record["sa"]) == ([720, 720, 720], "mm^3", 1)


@pytest.mark.parametrize("flags", ["--axes TYX", "--axes ZYX --per-slice"])
def test_frames_are_fitted_one_by_one(fuzzyseg, flags):
    (dim, truth), (bright, _) = bands((10, 50), 2), bands((150, 230), 2)
    np.save("stack.npy", np.stack([dim, bright]))
    record = fuzzyseg(f"{FCM} stack.npy -c 2 {flags} -o l.npy --memberships u.npy --json").record
    np.testing.assert_array_equal(np.load("l.npy"), [truth, truth])
    np.testing.assert_array_equal(np.load("u.npy").argmax(axis=0) + 1, [truth, truth])
    assert np.round([frame["centers"] for frame in record["frames"]]).tolist() == [[10, 50], [150, 230]]
    assert (np.round(record["centers"]).tolist(), record["sizes"]) == ([80, 140], [720, 720])


def test_a_pooled_model_gives_labels_one_meaning(fuzzyseg):
    save("in/a.png", bands((40, 120))[0]), save("in/b.png", bands((120, 200))[0])
    Path("in/c.png").write_bytes(b"")
    run = fuzzyseg(f"{FCM} in -c 3 --save-model fit.json -o out", code=1)
    assert len(run.errors) == 1
    assert [np.unique(load(f"out/{name}.labels.png")).tolist() for name in "ab"] == [[1, 2], [2, 3]]
    fuzzyseg("segment in/b.png --model fit.json -o again.png")
    assert Path("again.png").read_bytes() == Path("out/b.labels.png").read_bytes()
    fuzzyseg("segment in/a.png --model fit.json --binary brightest -o none.png")
    assert not load("none.png").any()


def test_resuming_a_pooled_run_keeps_its_model(fuzzyseg):
    save("in/a.png")
    fuzzyseg(f"{FCM} in -c 3 --save-model fit.json -o out")
    saved = Path("fit.json").read_text()
    save("in/b.png", bands((0, 30))[0])
    run = fuzzyseg(f"{FCM} in -c 3 --save-model fit.json -o out --skip-existing --json")
    assert Path("fit.json").read_text() == saved
    assert run.records[1]["centers"] == json.loads(saved)["centers"]


def test_a_damaged_model_is_named(fuzzyseg):
    save("a.png")
    Path("fit.json").write_text("{")
    assert "fit.json: not a fuzzyseg model" in fuzzyseg("segment a.png --model fit.json", code=1).err


def test_jobs_survive_pickling(fuzzyseg, monkeypatch):
    attempt = batch.attempt

    def through_pickle(*call):
        return pickle.loads(pickle.dumps(attempt(*pickle.loads(pickle.dumps(call)))))

    monkeypatch.setattr(batch, "attempt", through_pickle)
    save("a.png"), save("truth.png", bands()[1])
    assert fuzzyseg(f"{FCM} a.png -c 3 --save-model m.json --truth truth.png --json").record["sa"] == 1


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("", "classes"),
        ("-c 1", "-c must be"),
        ("-c 256", "-c must be"),
        ("-c three", "whole number or auto"),
        ("-c 3 --method nope", "unknown method"),
        ("-c 3 --method agwrfcm --window 4", "odd"),
        ("-c 3 --method fcm --window 3", "no window"),
        ("-c 3 --method fcm --fuzziness 1", "fuzziness"),
        ("-c 3 --param nope=1", "nope"),
        ("-c 3 --param a", "NAME=VALUE"),
        ("-c 3 --range 9,1", "lower limit"),
        ("-c 3 --max-memory lots", "512M"),
        ("-c 3 --axes YY", "each once"),
        ("-c 3 -o a.jpg", "lossy"),
        ("-c 3 -o a", "suffix"),
        ("-c 3 --memberships u.png", "floating-point"),
        ("-c 3 --method fcm --field f.tif", "--bias-field"),
        ("-c 3 --binary 4", "no class 4"),
        ("-c 3 --binary 2,4", "no class 4"),
        ("-c 3 --binary 2,darkest", "such as 2 or 2,3"),
        ("-c 3 --report run.png", "run.html"),
        ("-c 3 --by-frame", "--csv"),
        ("-c 3 --json --csv", "one of them"),
        ("-c 3 -o - --json", "standard output"),
        ("-c 3 -o - --overlay -", "standard output"),
        ("-c 3 --model m.json --save-model n.json", "one of them"),
        ("-c 3 --require fractoin_1<1", "unknown key"),
        ("-c 3 --require fraction_4<1", "no class 4"),
        ("-c 3 --require sa>0.9", "needs --truth"),
        ("-c 3 --require sa", "comparison"),
        ("-c 3 --require vpc>nan", "finite"),
        ("-c 3 --colour", "No such option"),
    ],
)
def test_usage_errors_take_one_line_and_write_nothing(fuzzyseg, flags, cause):
    save("a.png")
    assert cause in fuzzyseg(f"segment a.png {flags}", code=2).err
    assert listing() == ["a.png"]


def test_a_colourless_rgb_tile_goes_with_colour_ones(fuzzyseg):
    grey = bands((40, 200))[0]
    save("a-blank.png", np.full((24, 30, 3), 255, np.uint8)), save("grey.png", np.dstack([grey] * 3))
    save("colour.png", np.dstack([grey, grey, grey // 2 + 50]))
    for fit in ("-c 2 --save-model m.json", "--model m.json", "--centers 10:10:10,200:200:200"):
        run = fuzzyseg(f"{FCM} *.png {fit} -o out/ --json")
        assert [sorted(record["sizes"]) for record in run.records] == [[0, 720], [360, 360], [360, 360]]
        assert "the image shows" not in run.err


def test_volumes_of_a_time_series_are_means_and_need_a_z_step(fuzzyseg):
    stack = np.stack([bands((40, 200))[0], bands((40, 200, 200))[0]])
    sizes = {"PhysicalSizeX": 2, "PhysicalSizeY": 2}
    tifffile.imwrite("t.ome.tif", stack, metadata={"axes": "TYX", **sizes})
    tifffile.imwrite("z.ome.tif", stack, metadata={"axes": "ZYX", **sizes})
    series, volume = fuzzyseg(f"{FCM} t.ome.tif z.ome.tif -c 2 --json").records
    assert (series["volumes"], series["unit"]) == ([1200, 1680], "um^2")
    assert [frame["volumes"] for frame in series["frames"]] == [[1440, 1440], [960, 1920]]
    assert volume["volumes"] is volume["unit"] is None


def test_a_mask_of_the_background_fails_its_gate(fuzzyseg):
    image, truth = bands((40, 40, 200))
    (
        save("a.png", image),
        save("object.png", np.uint8(truth == 3)),
        save("ink.png", np.uint8(truth != 3) * 255),
    )
    gated = f"{FCM} a.png -c 2 --require dice>0.9"
    fuzzyseg(f"{gated} --binary darkest --truth object.png", code=3)
    fuzzyseg(f"{gated} --binary brightest --truth object.png")
    fuzzyseg(f"{gated} --binary brightest --truth ink.png", code=3)
    fuzzyseg(f"{FCM} a.png -c 2 --require f_measure>90 --binary brightest --truth ink.png")


def test_one_mask_serves_each_slice_only_with_per_slice(fuzzyseg):
    image, truth = bands()
    np.save("a.npy", np.stack([image] * 5)), save("roi.png", np.uint8(truth > 1))
    assert fuzzyseg(f"{FCM} a.npy -c 2 --mask roi.png --per-slice --json").record["sizes"] == [1200, 1200]
    assert "shape" in fuzzyseg(f"{FCM} a.npy -c 2 --mask roi.png", code=1).err


@pytest.mark.parametrize(
    ("pixels", "option"), [(bands()[0] / 7, "--render"), (np.stack([bands()[0]] * 5), "--overlay")]
)
def test_an_output_that_cannot_be_written_is_refused_before_the_fit(fuzzyseg, monkeypatch, pixels, option):
    np.save("a.npy", pixels)
    monkeypatch.setattr("fuzzyseg.api.prepare", lambda *_, **__: pytest.fail("fitted"))
    assert ".png cannot hold" in fuzzyseg(f"{FCM} a.npy -c 3 {option} x.png", code=1).err


def test_options_without_effect_are_noted(fuzzyseg):
    save("a.png")
    run = fuzzyseg("segment a.png -c auto --binary 7 --nodata 300 --json")
    assert "no class 7" in run.err
    assert "--nodata 300 masks nothing" in run.err
    assert "notes" not in run.record


def test_a_centre_at_zero_prints_as_zero(fuzzyseg):
    save("a.png", np.dstack([bands(levels, 0)[0] for levels in ((0, 255, 0), (0, 0, 255), (255, 0, 0))]))
    assert "e-" not in fuzzyseg("segment a.png -c 3").out


def test_overlay_lines_widen_with_the_image(fuzzyseg):
    for side, width in ((600, 1), (2100, 3)):
        save("a.png", bands((40, 200), shape=(8, side))[0])
        fuzzyseg(f"{FCM} a.png -c 2 --overlay o.png")
        assert (load("o.png")[4] == (255, 0, 96)).all(axis=1).sum() == width


@pytest.mark.parametrize(("dtype", "gain"), [(np.uint8, 0.05), (np.uint16, 2), (np.float32, 1e-6)])
def test_the_overlay_of_a_dim_image_is_stretched(fuzzyseg, dtype, gain):
    np.save("a.npy", (bands()[0] * float(gain)).astype(dtype))
    fuzzyseg(f"{FCM} a.npy -c 3 --overlay o.png")
    assert load("o.png")[:, :8].mean() < 40 < 215 < load("o.png")[:, 22:].mean()


def test_the_summary_stays_short_with_many_bands(fuzzyseg):
    np.save("a.npy", np.dstack([bands(seed=seed)[0] for seed in range(156)]))
    (line,) = fuzzyseg(f"{FCM} a.npy -c 3 --axes YXC").out.splitlines()
    assert "means of 156 channels" in line
    assert len(line) < 120


def test_records_and_outputs_say_what_made_them_and_not_where(fuzzyseg, folder):
    save("a.png"), save("roi.png", bands()[1] > 0)
    words = f"{FCM} -c 3 --fuzziness 1.5 --nodata nan --binary 2,3 --json --mask"
    record = fuzzyseg(words, folder / "roi.png", folder / "a.png", "-o", "l.tif", "--overlay", "o.png").record
    options = {"classes": 3, "method": "fcm", "fuzziness": 1.5, "nodata": "nan", "mask": "roi.png"}
    expected = {"version": api.__version__, "options": options | {"binary": [2, 3]}}
    assert {key: record[key] for key in expected} == expected
    assert formats.provenance_of(Path("l.tif")) == formats.provenance_of(Path("o.png")) == expected
    fuzzyseg(f"{words} roi.png a.png -o again.tif -j 1")
    assert Path("again.tif").read_bytes() == Path("l.tif").read_bytes()


def test_a_result_names_the_model_that_made_it(fuzzyseg):
    save("a.png")
    options = fuzzyseg(f"{FCM} a.png -c 3 --save-model m.json --json").record["options"]
    assert options["model"]["checksum"] == json.loads(Path("m.json").read_text())["checksum"]


def test_each_frame_can_have_a_row(fuzzyseg):
    np.save("a.npy", np.stack([bands((40, 200))[0], bands((40, 200, 200))[0]]))
    rows = fuzzyseg(f"{FCM} a.npy -c 2 --axes ZYX --per-slice --csv --by-frame").rows
    assert [(row["slice"], row["size_1"], row["fraction_1"][:4]) for row in rows] == [
        ("1", "360", "0.5"),
        ("2", "240", "0.33"),
    ]


def test_errors_name_flags_and_leave_file_names_alone(fuzzyseg):
    save("a.png")
    assert "--max-iter" in fuzzyseg(f"{FCM} a.png -c 3 --max-iter 0", code=2).err
    assert "`x`.png: no such" in fuzzyseg(f"{FCM} `x`.png -c 3", code=1).err
