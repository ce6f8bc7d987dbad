import doctest
import json
import pickle
from dataclasses import astuple
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest

import fuzzyseg
from fuzzyseg import InputError, Model, UsageError, api, metrics, segment
from fuzzyseg.engine import blocks, driver
from tests.images import accuracy, noisy, quadrants

TRUTH = quadrants((64, 72))
IMAGE = noisy(40 + 60 * TRUTH, 10)


def test_docstring_example():
    assert doctest.testmod(api) == (0, 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": 1}, "from 2 to 255"),
        ({"classes": 256}, "from 2 to 255"),
        ({"classes": 2.5}, "whole number"),
        ({"classes": None}, "number of classes"),
        ({"method": "flcim"}, "did you mean flicm"),
        ({"method": "flicm", "window": 4}, "odd number"),
        ({"method": "flicm", "fuzziness": 1}, "above 1"),
        ({"method": "flicm", "fuzziness": float("nan")}, "above 1"),
        ({"method": "fcm", "window": 3}, "has no window"),
        ({"bias_field": True, "color_space": "lab"}, "cannot be fitted in lab"),
        ({"method": "fcm-s", "params": {"beta": 1}}, "it takes alpha"),
        ({"method": "fcm-s", "params": {"alpha": "-1"}}, "from 0 to"),
        ({"method": "sffcm", "params": {"radius": 2.5}}, "whole number"),
        ({"method": "csifcm", "params": {"variant": "x"}}, "noordam or sums"),
        ({"method": "sffcm", "color_space": "ohta"}, "works in lab"),
        ({"centers": [1, 2]}, "2 centers are given"),
        ({"centers": [1, 1, 2, 3]}, "must all differ"),
        ({"classes": None, "centers": [None, 1]}, "finite numbers"),
        ({"max_iter": 0}, "^`max_iter` .* 1 or more"),
        ({"init": "random"}, "adaptive takes no `init`"),
        ({"outputs": "memberships"}, "a list of names"),
        ({"own_channels": 1}, "fewer than the image's channels"),
        ({"method": "fcm", "scribbles": TRUTH}, "only taught can"),
        ({"scribbles": TRUTH, "flatten": True}, "no use for `flatten`"),
        ({"value_range": (5, 5)}, "the lower first"),
        ({"spacing": (1, 0)}, "positive"),
        ({"channel_axis": 2}, "has 2 axes"),
        ({"spacing": 1.0}, "2 positive numbers"),
        ({"threads": -1}, "1 or more"),
        ({"device": "tpu"}, "cpu or cuda"),
    ],
)
def test_bad_option_is_a_usage_error(options, message):
    with pytest.raises(UsageError, match=message):
        segment(IMAGE, **{"classes": 4} | options)


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        (np.zeros(5), {}, "1 spatial axes"),
        (np.zeros((0, 5)), {}, "no pixels"),
        (np.zeros((9, 9), complex), {}, "real numbers"),
        (np.zeros((9, 9, 3)), {}, "channel_axis=-1"),
        (np.zeros((9, 9)), {"mask": np.ones((9, 8))}, r"\(9, 8\).*\(9, 9\)"),
        (np.zeros((9, 9)), {"scribbles": np.full((9, 9), 0.5)}, "whole numbers"),
        (np.zeros((9, 9)), {"priors": np.ones((9, 9, 2))}, "after an axis of classes"),
        (np.zeros((9, 9)), {"priors": np.ones((3, 9, 9))}, "has 3 classes, not 2"),
        (np.zeros((9, 9)), {"priors": np.full((2, 9, 9), -0.7)}, "logarithm"),
        (np.zeros((9, 9, 5)), {"channel_axis": -1, "color_space": "lab"}, "needs 3"),
        (np.zeros((9, 9, 9)), {"method": "flicm", "window": 15}, "at most 13"),
    ],
)
def test_bad_image_is_an_input_error(image, options, message):
    with pytest.raises(InputError, match=message):
        segment(image, 2, **options)


def test_stopping_early_is_reported():
    stopped, finished = (
        segment(IMAGE, centers=[0, 1, 2, 3], method="fcm", max_iter=limit) for limit in (2, None)
    )
    assert (stopped.iterations, stopped.converged, finished.converged) == (2, False, True)


def test_strides_masked_arrays_and_read_only_input_make_no_difference():
    valid = TRUTH > 0
    expected = segment(IMAGE, 3, method="flicm", mask=valid).labels
    strided = np.asfortranarray(IMAGE[::-1])[::-1]
    strided.flags.writeable = False
    np.testing.assert_array_equal(
        segment(np.ma.array(strided, mask=~valid), 3, method="flicm").labels, expected
    )


@pytest.mark.parametrize("space", ["rgb", "lab", "ohta"])
def test_centres_come_back_in_the_images_own_colours(space):
    colours = np.array([[20, 30, 40], [200, 30, 60], [40, 190, 120], [230, 220, 90]])
    result = segment(noisy(colours[TRUTH], 3), 4, method="fcm", channel_axis=-1, color_space=space)
    np.testing.assert_allclose(result.centers, colours, atol=1)


@pytest.mark.parametrize("name", ["adaptive", "gf-kflicm"])
def test_result_can_be_pickled(name):
    result = segment(IMAGE, 4, method=name, value_range=np.array([0, 255]))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(result)).memberships, result.memberships)


def test_nan_in_a_mask_is_outside():
    np.testing.assert_array_equal(segment(IMAGE, 3, mask=np.where(TRUTH, -1, np.nan)).labels > 0, TRUTH > 0)


def test_floats_on_two_scales_share_no_model():
    with pytest.raises(InputError, match="one scale"):
        segment(IMAGE / 255, model=fuzzyseg.fit([IMAGE / 1], 4))
    with pytest.raises(InputError, match="one scale"):
        fuzzyseg.fit([IMAGE / 255, IMAGE / 1], 4, method="fcm")


def test_pooling_needs_a_mask_for_each_image():
    with pytest.raises(UsageError, match="one entry for each image"):
        fuzzyseg.fit([IMAGE, IMAGE], 4, masks=[TRUTH])


def test_the_most_classes():
    ramp = np.arange(255, dtype=np.uint8) * np.ones((3, 1), np.uint8)
    np.testing.assert_array_equal(segment(ramp, 255, method="fcm").labels, ramp + 1)


@pytest.mark.parametrize("name", ["agwrfcm", "fcm-s1", "flicm"])
def test_auto_window_grows_with_the_noise(name):
    truth = quadrants((200, 200))
    mild, heavy = (segment(noisy(85 * truth, sigma), 4, method=name, window="auto") for sigma in (15, 80))
    assert mild.window == 3 < heavy.window
    assert accuracy(heavy, truth) > accuracy(segment(noisy(85 * truth, 80), 4, method=name), truth)


@pytest.mark.parametrize("name", ["adaptive", "agwrfcm", "flicm"])
def test_pooled_fit_gives_labels_one_meaning(name):
    halves = [IMAGE[:32], IMAGE[32:]]
    model = fuzzyseg.fit(iter(halves), 4, method=name)
    labels = np.concatenate([segment(half, model=model).labels for half in halves])
    assert np.mean(labels == TRUTH + 1) > 0.98


def test_pooling_refuses_mixed_sample_types():
    with pytest.raises(InputError, match=r"uint8 and .* uint16"):
        fuzzyseg.fit([IMAGE, IMAGE.astype(np.uint16)], 4)


def test_large_image_is_fitted_as_if_whole(monkeypatch):
    image = noisy(40 + 60 * quadrants((1100, 1200)), 25)
    by_blocks = segment(image, 4, method="agwrfcm")
    monkeypatch.setattr(blocks, "SAMPLE_PIXELS", image.size)
    whole = segment(image, 4, method="agwrfcm")
    image[:] = 0  # memberships are made later, and must not see this
    np.testing.assert_allclose(by_blocks.centers, whole.centers, atol=1e-3)
    np.testing.assert_allclose(by_blocks.memberships, whole.memberships, atol=1e-3)


def test_one_small_object_in_a_large_image_is_sampled():
    image = np.full((2000, 2100), 60, np.uint8)
    image[1234:1244, 777:787] = 200
    np.testing.assert_array_equal(segment(noisy(image, 5), 2).labels == 2, image == 200)


class TestModel:
    @pytest.fixture
    def stored(self):
        return segment(IMAGE, 4, method="kfcm").model.to_json()

    def test_may_be_reformatted(self, stored):
        compact = json.dumps(json.loads(stored), sort_keys=True).replace(".0,", ",")
        assert (
            Model.from_json(("\ufeff" + compact).encode()).centers.tolist() == json.loads(stored)["centers"]
        )

    @pytest.mark.parametrize("name", ["adaptive", "sffcm", "flicm", "v1-adaptive", "v1-kwflicm"])
    @pytest.mark.parametrize(
        "respell",
        [
            {"parse_int": float},
            {"parse_float": lambda text: float(text) if float(text) % 1 else int(float(text))},
        ],
    )
    def test_whole_numbers_may_be_respelt(self, name, respell):
        path = Path(__file__).with_name("models") / f"{name}.json"
        stored = path.read_text() if path.exists() else segment(IMAGE, 4, method=name).model.to_json()
        models = [Model.from_json(text) for text in (stored, json.dumps(json.loads(stored, **respell)))]
        assert models[0].to_json() == models[1].to_json()
        assert accuracy(segment(IMAGE, model=models[1]), TRUTH) > 0.9

    @pytest.mark.parametrize(
        ("change", "message"),
        [
            (lambda text: text[:99], "truncated"),
            (lambda text: "[]", "not a fuzzyseg model"),
            (lambda text: text.replace('"version": 2', '"version": 3'), "upgrade"),
            (lambda text: text.replace('"classes": 4', '"classes": 3'), "edited or damaged"),
        ],
    )
    def test_damage_is_named(self, stored, change, message):
        with pytest.raises(InputError, match=message):
            Model.from_json(change(stored))

    def test_refuses_another_kind_of_image(self, stored):
        with pytest.raises(InputError, match="fitted on uint8"):
            segment(IMAGE / 255, model=Model.from_json(stored))
        with pytest.raises(InputError, match="has 3 channels"):
            segment(np.dstack([IMAGE] * 3), model=Model.from_json(stored), channel_axis=-1)

    def test_refuses_options_that_it_fixes(self, stored):
        with pytest.raises(UsageError, match="fixes `fuzziness`"):
            segment(IMAGE, model=Model.from_json(stored), fuzziness=3)

    @pytest.mark.parametrize(
        "path", sorted(Path(__file__).with_name("models").glob("*.json")), ids=lambda p: p.stem
    )
    def test_every_released_format_gives_its_old_labels(self, path):
        """The .npz holds an image, and the labels that the model's own version of fuzzyseg gave it."""
        model, then = Model.from_json(path.read_bytes()), np.load(path.with_suffix(".npz"))
        now = segment(then["image"], model=model, channel_axis=-1 if model.channels > 1 else None)
        is_corrected_anew = path.name.startswith("v1") and (model.flatten or model.fits_field)
        assert np.mean(now.labels == then["labels"]) >= (0.98 if is_corrected_anew else 0.995)


@pytest.mark.parametrize("name", ["adaptive", "fcm"])
@pytest.mark.parametrize("shape", [(64, 72), (1100, 1000)])
def test_added_channels_keep_their_precision_and_do_not_order_the_labels(name, shape):
    truth = quadrants(shape)
    rng = np.random.default_rng(0)
    own = 1e-3 * (np.array([0, 0.2, 3, 3.2])[truth] + rng.normal(0, 0.2, shape))
    added = 1e9 + 50 * (np.array([1, 0, 1, 0])[truth] + rng.normal(0, 0.05, shape))
    image = np.stack([own, added])
    result = segment(image, 4, method=name, channel_axis=0, own_channels=1)
    assert np.mean(result.labels == truth + 1) > 0.999
    np.testing.assert_allclose(result.centers[:, 1] - 1e9, [50, 0, 50, 0], atol=1)
    again = segment(image, model=Model.from_json(result.model.to_json()), channel_axis=0)
    np.testing.assert_array_equal(again.labels, result.labels)


@pytest.mark.parametrize(
    ("name", "gain", "offset"), [("adaptive", 1, 1e9), ("fcm", 1, 1e9), ("adaptive", 1e6, 0)]
)
def test_unlike_bands_both_count(name, gain, offset):
    noise = np.random.default_rng(0).normal(0, 0.05, (2, *TRUTH.shape))
    first, second = np.stack([TRUTH // 2, TRUTH % 2]) + noise
    result = segment(np.stack([first, gain * second + offset]), 4, method=name, channel_axis=0)
    assert sorted(result.centers[:, 0].round(1)) == [0, 0, 1, 1]
    assert metrics.agreement(result.labels, TRUTH).sa > 0.999


@pytest.mark.parametrize("name", ["adaptive", "flicm"])
@pytest.mark.parametrize("shape", [(64, 72), (1100, 1000)])
def test_outputs_come_from_one_pass_and_change_no_label(name, shape, monkeypatch):
    image = noisy(40 + 60 * quadrants(shape), 30)
    plain = segment(image, 4, method=name)
    result = segment(image, 4, method=name, outputs=["memberships", "validity"])
    monkeypatch.setattr(driver, "results_of", lambda *_: pytest.fail("labelled again"))
    np.testing.assert_array_equal(result.labels, plain.labels)
    expected = metrics.partition_sums(result.memberships, *result.clustered)
    assert astuple(result.validity) == pytest.approx(astuple(expected), rel=1e-4)


def test_a_notebook_shows_the_labels():
    picture = iio.imread(segment(IMAGE, 3, mask=TRUTH > 0)._repr_png_())[..., :3]
    assert (picture == (253, 231, 36)).all(-1).mean() > 0.05  # the colour of the brightest class
