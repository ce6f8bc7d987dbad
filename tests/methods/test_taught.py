import numpy as np
import pytest
from scipy import ndimage

import fuzzyseg
from fuzzyseg.engine import blocks
from fuzzyseg.methods.taught import learning, tiles
from fuzzyseg.methods.taught.network import Examples, train
from tests.reference import taught as reference

Y, X = np.indices((160, 160))
DISC = 1 + (np.hypot(Y - 80, X - 75) < 50).astype(np.uint8)


def noise(seed=0, blur=0, shape=DISC.shape):
    values = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), blur)
    return (values - values.mean()) / values.std()


def strokes(truth, margin=4):
    """Every 25th row and column, away from the edges."""
    y, x = np.indices(truth.shape[-2:])
    size = (1,) * (truth.ndim - 2) + (2 * margin + 1,) * 2
    is_inside = ndimage.minimum_filter(truth, size) == ndimage.maximum_filter(truth, size)
    return truth * (is_inside & ((y % 25 == 10) | (x % 50 == 20)))


def plain(truth=DISC, seed=0):
    return 60.0 * truth + 8 * noise(seed, shape=truth.shape)


def right(result, truth=DISC):
    return np.mean(result.labels == truth)


@pytest.fixture(scope="module")
def model():
    return fuzzyseg.fit([plain()], scribbles=[strokes(DISC)])


@pytest.mark.parametrize(("channels", "is_masked"), [(1, False), (3, True)])
def test_labelling_follows_the_reference(channels, is_masked):
    images = [
        [plain(seed=seed + n) + 25 * noise(seed + n + 9, 2) for n in range(channels)] for seed in (0, 3)
    ]
    valid = (noise(7, 3) < 1) | (not is_masked)
    model = fuzzyseg.fit(np.array(images[:1]), scribbles=[strokes(DISC)], channel_axis=0)
    other = 1.6 * np.array(images[1]) + 20
    result = fuzzyseg.segment(other, model=model, mask=valid, channel_axis=0)
    assert result.estimates["gain"] < 0.8
    expected = reference.memberships(result.model, other, valid)
    assert np.mean((expected > 0.05) & (expected < 0.95)) > 0.01
    np.testing.assert_allclose(result.memberships, expected, atol=2e-3)


@pytest.mark.parametrize(
    ("outside", "inside"),
    [
        (noise(), noise(1, 1.5)),
        (noise(0, (0.5, 3)), noise(1, (3, 0.5))),
        (np.sin(0.6 * (X + Y)) + 0.5 * noise(), np.sin(0.6 * (X - Y)) + 0.5 * noise(1)),
        (np.sign(noise()), noise(1)),
    ],
    ids=["grain", "direction", "slant", "amplitudes"],
)
def test_textures_of_equal_mean_and_variance(outside, inside):
    image = np.where(DISC == 1, outside / outside.std(), inside / inside.std())
    assert right(fuzzyseg.segment(image, scribbles=strokes(DISC))) > 0.97


def test_a_class_may_have_two_modes_and_labels_keep_their_numbers():
    truth = np.array([0, 200, 7], np.uint8)[DISC]
    image = np.where(DISC == 2, 120, np.where(X < 80, 40, 200)) + 8 * noise()
    result = fuzzyseg.segment(image, scribbles=strokes(truth))
    assert right(result, truth) > 0.99
    assert result.centers[0] == pytest.approx(120, abs=2)


def test_a_blurred_edge_lies_at_half_height_though_only_one_class_is_marked_near_it():
    image = 20 + 150 * ndimage.gaussian_filter(DISC - 1.0, 2) + 3 * noise()
    marks = np.where(DISC == 1, strokes(DISC, 20), strokes(DISC, 3))
    sizes = fuzzyseg.segment(image, scribbles=marks).sizes
    assert np.sqrt(sizes[1] / np.pi) == pytest.approx(50, abs=0.7)


def test_marked_pixels_keep_their_class_and_wrong_ones_do_little_harm():
    marks = strokes(DISC)
    marks[80, 60:90], marks[3, 10:40] = 1, 2
    labels = fuzzyseg.segment(plain(), scribbles=marks).labels
    assert np.array_equal(labels[marks > 0], marks[marks > 0])
    assert np.mean(labels[marks == 0] == DISC[marks == 0]) > 0.995


def test_a_full_label_map_serves():
    model = fuzzyseg.fit([plain()], scribbles=[DISC])
    assert right(fuzzyseg.segment(plain(DISC.T, 1), model=model), DISC.T) > 0.995


def test_a_class_may_be_marked_in_only_one_image():
    marks = [strokes(DISC) * (k == DISC) for k in (1, 2)]
    model = fuzzyseg.fit([plain(), plain(seed=1), plain(seed=2)], scribbles=[*marks, None])
    assert right(fuzzyseg.segment(plain(seed=2), model=model)) > 0.99


@pytest.mark.parametrize(("gain", "offset"), [(1, 70), (0.3, 0), (5000, -3e5)])
def test_another_exposure_is_evened_out(model, gain, offset):
    image = gain * plain(seed=1) + offset
    result = fuzzyseg.segment(image, model=model)
    assert right(result) > 0.99
    assert result.estimates["gain"] * gain == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(("grain", "light"), [(7, 1), (13, 1), (7, 0.3), (13, 3)])
def test_the_grain_of_the_common_class_is_not_taken_for_exposure(grain, light):
    crack = 1 + (abs(Y - 60 - X // 4) < 1.5).astype(np.uint8)
    marks = np.where(crack == 2, crack * (X % 40 < 20), strokes(crack))
    model = fuzzyseg.fit([190 - 40.0 * crack + 10 * noise(0, 1)], scribbles=[marks])
    result = fuzzyseg.segment(light * (190 - 40.0 * crack + grain * noise(1, 1)), model=model)
    assert result.estimates["gain"] * light == pytest.approx(1, abs=0.05)


def test_a_lesson_in_even_light_serves_in_uneven_light():
    spots = 1 + (np.hypot(Y % 32 - 16, X % 32 - 16) < 9).astype(np.uint8)
    model = fuzzyseg.fit([plain(spots)], scribbles=[strokes(spots, 1)], as_is=True)
    assert right(fuzzyseg.segment(plain(spots, 1) + 50 * np.cos(X / 50), model=model), spots) > 0.98


def test_as_is_leaves_exposure_alone(model):
    assert right(fuzzyseg.segment(plain() + 70, model=model, as_is=True)) < 0.5
    model = fuzzyseg.fit([plain()], scribbles=[strokes(DISC)], as_is=True)
    assert right(fuzzyseg.segment(plain() + 70, model=model)) < 0.5


@pytest.mark.parametrize("label", [1, 2])
def test_an_image_of_one_class_is_not_stretched_into_two(model, label):
    truth = np.full_like(DISC, label)
    assert right(fuzzyseg.segment(plain(truth, 1), model=model), truth) == 1


def test_few_of_many_bands_tell_the_classes_apart():
    bands = np.array([10 * noise(band) + 20 * noise(99, 4) for band in range(40)])
    bands[11] += 25 * DISC
    bands[30] -= 25 * DISC
    assert right(fuzzyseg.segment(bands, scribbles=strokes(DISC), channel_axis=0)) > 0.98


def test_an_added_channel_in_other_units_tells_the_classes_apart():
    image = np.array([noise(), 1e9 + 1e-3 * plain(seed=1)])
    result = fuzzyseg.segment(image, scribbles=strokes(DISC), channel_axis=0, own_channels=1)
    assert right(result) > 0.99
    evened = result.estimates["gain"] * image.mean((1, 2)) + result.estimates["offset"]
    np.testing.assert_allclose(evened - image.mean((1, 2)), 0, atol=0.02)


def test_a_volume_is_learnt_from_one_slice():
    z = np.arange(8)[:, None, None]
    truth = 1 + (np.hypot(Y - 80, X - 60 - 4 * z) < 45).astype(np.uint8)
    result = fuzzyseg.segment(plain(truth), scribbles=strokes(truth) * (z == 3), spacing=(2, 1, 1))
    assert right(result, truth) > 0.995


def test_masked_pixels_teach_nothing():
    mask, marks, spoilt = X < 120, strokes(DISC), plain()
    spoilt[~mask], marks[5, 130:] = 1e6, 3
    first, second = (fuzzyseg.segment(image, scribbles=marks, mask=mask) for image in (plain(), spoilt))
    assert np.array_equal(first.labels, second.labels)
    assert len(first.centers) == 2
    assert not first.labels[~mask].any()


def test_blocks_threads_and_a_saved_model_change_nothing(monkeypatch):
    image = plain(np.tile(DISC, (2, 2))) + 25 * noise(1, 2, (320, 320))
    marks = np.zeros(image.shape, np.uint8)
    marks[:160, 160:] = strokes(DISC)
    whole = fuzzyseg.segment(image, scribbles=marks, threads=1, outputs=["memberships"])
    monkeypatch.setattr(blocks, "SAMPLE_PIXELS", 1000)
    monkeypatch.setattr(blocks, "PLANE_BLOCK", (1, 96, 192))
    for how in ({}, {"model": fuzzyseg.Model.from_json(whole.model.to_json())}):
        again = fuzzyseg.segment(image, scribbles=marks, threads=2, **how)
        assert np.array_equal(again.memberships, whole.memberships)
    assert len(whole.model.to_json()) < 30_000


def test_a_rare_class_is_learnt_when_only_some_tiles_are_read(monkeypatch):
    monkeypatch.setattr(tiles, "_TILE", (1, 40, 40))
    monkeypatch.setattr(learning, "_MARKED_AREA", 4 * 40 * 40)
    truth = np.where((Y > 135) & (X > 135), 3, DISC).astype(np.uint8)
    result = fuzzyseg.segment(plain(truth), scribbles=strokes(truth, 1) | (3 * ((truth == 3) & (Y == 150))))
    assert np.mean(result.labels[truth == 3] == 3) > 0.95


@pytest.mark.parametrize("shape", [(1, 2), (3, 40), (2, 3, 3)])
@pytest.mark.parametrize("contrast", [0, 100])
def test_tiny_and_blank_images_give_their_marks(shape, contrast):
    truth = 1 + (np.indices(shape)[-1] >= shape[-1] // 2)
    result = fuzzyseg.segment(contrast * truth, scribbles=truth, spacing=(1,) * len(shape))
    assert np.array_equal(result.labels, truth)
    assert np.isfinite(result.memberships).all()


def test_refusals(model):
    with pytest.raises(fuzzyseg.InputError, match=r"only class 2.*draw on the background"):
        fuzzyseg.segment(plain(), scribbles=2 * (DISC == 2))
    with pytest.raises(fuzzyseg.InputError, match="mark nothing"):
        fuzzyseg.segment(plain(), scribbles=0 * DISC)
    with pytest.raises(fuzzyseg.InputError, match="class 3, but the model has 1, 2"):
        fuzzyseg.segment(plain(), scribbles=DISC + 1, model=model)
    with pytest.raises(fuzzyseg.InputError, match="too far to even out"):
        fuzzyseg.segment(1e6 * plain(), model=model)


def test_training_finds_a_product_and_drops_what_does_not_help():
    values = np.random.default_rng(0).normal(size=(2000, 8))
    classes = (values[:, 0] * values[:, 1] > 0).astype(int)
    examples = Examples(values[:1000], np.eye(2)[classes[:1000]], np.ones(1000))
    network = train(examples, np.eye(9, 8), np.full(8, 0.005), 300)
    assert np.mean(network(values[1000:]).argmax(1) == classes[1000:]) > 0.95
    lengths = np.linalg.norm(network.hinges[:8], axis=1)
    assert lengths[2:].max() < 0.1 * lengths[:2].min()
