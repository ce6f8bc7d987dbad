"""What every method must do. A new registry entry joins these tests by itself."""

import numpy as np
import pytest

import fuzzyseg
from fuzzyseg.engine import blocks, sampling
from fuzzyseg.methods.registry import METHODS
from tests.images import accuracy, blobs, noisy, quadrants

TRUTH = quadrants((48, 56))
IMAGE = noisy(40 + 60 * TRUTH, 8)

pytestmark = pytest.mark.parametrize("name", METHODS)


def assert_is_partition(result, valid=True):
    valid = np.broadcast_to(valid, result.labels.shape)
    assert np.isfinite(result.centers).all()
    assert result.memberships.min() >= 0
    np.testing.assert_allclose(result.memberships.sum(0), valid, atol=1e-5)
    np.testing.assert_array_equal(result.labels > 0, valid)
    strongest = np.take_along_axis(result.memberships, result.labels[None].clip(1) - 1, 0)[0]
    np.testing.assert_array_equal(strongest, result.memberships.max(0))
    np.testing.assert_array_equal(
        result.sizes, np.bincount(result.labels.ravel(), None, len(result.sizes) + 1)[1:]
    )


def test_finds_the_classes_in_order_of_brightness(name):
    result = fuzzyseg.segment(IMAGE, 4, method=name)
    assert_is_partition(result)
    assert accuracy(result, TRUTH) > 0.9
    assert (np.diff(result.centers) > 0).all()


def test_segments_a_colour_volume(name):
    truth = quadrants((8, 36, 40))
    image = noisy(np.array([[30, 40, 50], [150, 60, 70], [90, 180, 130], [220, 210, 200]])[truth], 8)
    result = fuzzyseg.segment(image, 4, method=name, channel_axis=-1)
    assert_is_partition(result)
    assert accuracy(result, truth) > 0.85
    assert result.render().shape == image.shape


def test_gives_the_same_bytes_on_any_number_of_threads(name):
    image = noisy(40 + 60 * quadrants((260, 270)), 25)
    one, three = (fuzzyseg.segment(image, 4, method=name, max_iter=5, threads=count) for count in (1, 3))
    for part in ("labels", "centers", "memberships"):
        assert getattr(one, part).tobytes() == getattr(three, part).tobytes()


def test_ignores_the_sample_type(name):
    image = noisy(40 + 60 * TRUTH, 25)
    expected = fuzzyseg.segment(image, 4, method=name)
    for factor, dtype in [(257, np.uint16), (1 / 255, np.float32), (1 / 255, np.float64), (257, ">i4")]:
        result = fuzzyseg.segment((image * float(factor)).astype(dtype), 4, method=name)
        np.testing.assert_array_equal(result.labels, expected.labels)
        np.testing.assert_allclose(result.centers / factor, expected.centers, atol=1e-3)


def test_masked_values_have_no_effect(name):
    valid = np.random.default_rng(0).random(IMAGE.shape) > 0.2
    valid[:10, :12] = False
    masked = fuzzyseg.segment(np.where(valid, IMAGE, 1e6), 4, method=name, mask=valid)
    missing = fuzzyseg.segment(np.where(valid, IMAGE, np.nan), 4, method=name)
    assert_is_partition(masked, valid)
    np.testing.assert_array_equal(masked.memberships, missing.memberships)


def test_keeps_its_classes_beside_hot_pixels(name):
    image = IMAGE.repeat(2, 0).repeat(2, 1).astype(np.uint16) * 4
    image[[5, 40, 70, 70, 90], [9, 100, 30, 31, 60]] = 65535
    assert (
        accuracy(
            fuzzyseg.segment(image, 4, method=name, value_range=(0, 1023)), TRUTH.repeat(2, 0).repeat(2, 1)
        )
        > 0.9
    )


def test_finds_a_small_object_far_outside_the_spread(name):
    if name in ("aco-watershed", "sffcm"):
        pytest.skip("its regions are blurred across the object's edge")
    image = np.random.default_rng(0).normal(200, 5, (500, 500))
    image[300:314, 100:114] += 1500
    labels = fuzzyseg.segment(image, 2, method=name, max_iter=20).labels
    assert np.count_nonzero((labels == 2) != (image > 1000)) < 80


@pytest.mark.parametrize(
    "image",
    [
        np.full((6, 7), 9),
        np.array([[5]]),
        np.array([[0, 255]]),
        IMAGE[:1],
        IMAGE[:, :1],
        255 * (TRUTH // 2),
        np.eye(9) * 1e-30,
        (IMAGE - 128.0) * 1e30,
    ],
    ids=["blank", "one-pixel", "two-pixels", "row", "column", "two-levels", "tiny", "huge"],
)
def test_survives_a_degenerate_image(name, image):
    assert_is_partition(fuzzyseg.segment(image, 4, method=name))


def test_blank_image_is_one_class_and_a_masked_one_is_none(name):
    blank = fuzzyseg.segment(np.full((6, 7, 3), [10, 90, 200], np.uint8), 3, method=name, channel_axis=-1)
    assert blank.empty_classes == [2, 3]
    np.testing.assert_allclose(blank.centers[0], [10, 90, 200], atol=0.05)
    assert_is_partition(fuzzyseg.segment(IMAGE, 3, method=name, mask=np.zeros(IMAGE.shape)), False)


def test_survives_pixels_on_the_centres_and_a_fuzziness_near_one(name):
    fuzziness = 1.01 if METHODS[name].takes_fuzziness else None
    result = fuzzyseg.segment(40 + 60 * TRUTH, centers=[40, 100, 160, 220], method=name, fuzziness=fuzziness)
    assert_is_partition(result)
    assert accuracy(result, TRUTH) > 0.9


def test_saved_model_labels_alike(name):
    fitted = fuzzyseg.segment(IMAGE, 4, method=name)
    model = fuzzyseg.Model.from_json(fitted.model.to_json())
    agreement = np.mean(fuzzyseg.segment(IMAGE, model=model).labels == fitted.labels)
    assert agreement > 0.995 if METHODS[name].fits_field else agreement == 1  # a field is fitted anew
    assert_is_partition(fuzzyseg.segment(IMAGE, model=model, mask=np.zeros(IMAGE.shape)), False)
    if not METHODS[name].fits_field:  # a field may absorb the level of a flat image
        assert (fuzzyseg.segment(np.full((9, 9), 160, np.uint8), model=model).labels == 3).all()


def test_blocks_leave_no_seams(name, monkeypatch):
    if not METHODS[name].chunkable:
        pytest.skip("it needs the whole image")
    monkeypatch.setattr(blocks, "PLANE_BLOCK", (1, 32, 64))
    image = noisy(40 + 60 * quadrants((120, 150)), 25)
    model = fuzzyseg.fit([image], 4, method=name)
    whole = fuzzyseg.segment(image, model=model)
    monkeypatch.setattr(blocks, "SAMPLE_PIXELS", 0)
    cut = fuzzyseg.segment(image, model=model)
    np.testing.assert_array_equal(cut.labels, whole.labels)
    assert cut.sizes.sum() == image.size


def test_large_image_gets_one_fit_however_it_is_cut(name, monkeypatch):
    if not METHODS[name].chunkable or METHODS[name].fits_on_sample:
        pytest.skip("it has no pass that corrects the sample's fit")
    truth = blobs((192, 256), 3, 6)
    image = noisy(40 + 70 * truth + np.linspace(0, 30, 256), 15)
    whole = fuzzyseg.segment(image, 3, method=name)
    for module in (blocks, sampling):
        monkeypatch.setattr(module, "SAMPLE_PIXELS", 1 << 13)
    uncut = fuzzyseg.segment(image, 3, method=name)
    monkeypatch.setattr(blocks, "PLANE_BLOCK", (1, 96, 64))
    cut = fuzzyseg.segment(image, 3, method=name)
    np.testing.assert_array_equal(cut.centers, uncut.centers)
    np.testing.assert_array_equal(cut.labels, uncut.labels)
    sample_only = fuzzyseg.segment(image, 3, method=name, tol=0, max_iter=cut.iterations)
    assert abs(cut.centers - whole.centers).max() < abs(sample_only.centers - whole.centers).max() / 3
