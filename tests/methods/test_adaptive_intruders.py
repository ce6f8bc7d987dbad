"""What is in an image without being one of its classes, and images whose tone or colour misleads."""

import imageio.v3 as iio
import nibabel
import numpy as np
import pytest
from scipy import ndimage
from skimage import data

from fuzzyseg import fit, segment
from tests.images import accuracy, blobs

TRUTH = blobs((150, 170), 2, 7) > 0
Y, X = np.indices(TRUTH.shape)
RADIUS = np.hypot(Y - 75, X - 85)


def normal(sigma, shape=TRUTH.shape, seed=3):
    return np.random.default_rng(seed).normal(0, sigma, shape)


def agreement(labels, wanted, where):
    return np.mean((labels == wanted)[where])


FILLS = {
    "white frame": ((np.minimum(X, 169 - X) < 3) | (np.minimum(Y, 149 - Y) < 3), 4095),
    "padding outside a circle": (RADIUS > 74, -2000),
    "stuck column": (X == 90, 65535),
    "detector gap": ((Y == 60) | (Y == 61), 2**31 - 1),
    "data bar": (Y >= 135, 0),
}


@pytest.mark.parametrize("enlargement", [1, 4])
@pytest.mark.parametrize("name", FILLS)
def test_a_fill_is_set_aside_and_named(name, enlargement):
    is_fill, truth = (np.kron(part, np.ones((enlargement,) * 2)) > 0 for part in (FILLS[name][0], TRUTH))
    image = np.where(is_fill, FILLS[name][1], 1000 + 90 * truth + normal(12, truth.shape)).astype(np.int32)
    result = segment(image, 2)
    np.testing.assert_array_equal(result.labels == 0, is_fill)
    assert agreement(result.labels, truth + 1, ~is_fill) > 0.995
    assert result.estimates["set_aside"] == [FILLS[name][1]]
    assert segment(image, 2, as_is=True).labels.all()


def as_jpeg(image):
    return iio.imread(iio.imwrite("<bytes>", image, extension=".jpg", quality=85))


@pytest.mark.parametrize("save", [np.copy, as_jpeg])
@pytest.mark.parametrize("margin", ["data bar", "frame"])
def test_a_margin_is_set_aside_with_its_lettering_and_its_noise(margin, save):
    if margin == "frame":
        is_margin, values = np.minimum(np.minimum(X, 169 - X), np.minimum(Y, 149 - Y)) < 5, 240 + normal(3)
    else:
        is_margin, values = Y >= 131, 255 * ((abs(Y - 141) < 5) & (X % 7 < 2))
    image = np.where(is_margin, values, 100 + 30 * TRUTH + normal(4)).astype(np.uint8)
    labels = segment(save(image), 2).labels
    np.testing.assert_array_equal(labels == 0, is_margin)
    assert agreement(labels, TRUTH + 1, ~is_margin) > 0.99


@pytest.mark.parametrize(("level", "classes"), [(100, 2), (200, 3)], ids=["of a class", "the last class"])
def test_a_straight_layer_of_the_specimen_is_no_margin(level, classes):
    image = np.where(Y < 20, level, np.where(Y < 30, 130, 100 + 30 * TRUTH)) + normal(4)
    assert segment(image, classes).labels.all()


def test_a_frame_does_not_take_a_layer_beside_it_along():
    image = np.where(X < 8, 40, 100 + 30 * TRUTH) + normal(4)
    np.testing.assert_array_equal(segment(np.pad(image, 4), 3).labels > 0, np.pad(X >= 0, 4))


def test_a_long_tail_does_not_let_a_rare_class_creep_towards_the_ground():
    glow = 200 * np.exp(-np.hypot(Y % 75 - 37, X % 85 - 42) / 3)
    result = segment(10 + glow + normal(1), 2, as_is=True)
    assert result.centers[1] == pytest.approx(10 + glow[result.labels == 2].mean(), rel=0.05)


RINGS = np.digitize(-RADIUS, [-66, -54, -36])
STRIPPED = (np.array([0, 70, 150, 200])[RINGS] + normal(10)).round() * (RINGS > 0)


@pytest.mark.parametrize(("classes", "first"), [(3, 0), (4, 1), ("auto", 1)])
def test_a_cut_out_ground_is_a_class_only_if_one_is_left_for_it(classes, first):
    assert np.mean(segment(STRIPPED, classes).labels == RINGS + first) > 0.998


def test_a_model_treats_a_ground_as_its_own_images_did():
    without_core = np.where(RINGS == 3, STRIPPED - 50, STRIPPED)
    for classes in (3, 4):
        labels = segment(without_core, model=fit([STRIPPED], classes)).labels
        assert np.mean(labels == RINGS.clip(0, 2) + (classes == 4)) > 0.998


def test_the_darkest_pixel_at_the_tip_of_a_mask_is_not_a_stuck_line():
    mask, image = abs(Y - 75) + abs(X - 85) <= 75, 100 + 60 * TRUTH + normal(8)
    image[0, 85] = 0
    np.testing.assert_array_equal(segment(image, 2, mask=mask).labels > 0, mask)


def test_a_clipped_background_is_not_a_fill():
    truth = blobs(TRUTH.shape, 3, 7)
    assert segment((90.0 * truth - 10 + normal(8)).clip(0).round(), 2).labels.all()


@pytest.mark.parametrize("intruder", [(abs(Y - 40) < 2) & (X > 50), RADIUS > 92], ids=["stroke", "corners"])
def test_far_off_specks_take_no_class_unless_there_is_one_to_spare(intruder):
    image = np.where(intruder, 20, 200 + 30 * TRUTH) + normal(4)
    result = segment(image, 2)
    assert agreement(result.labels, TRUTH + 1, ~intruder) > 0.995
    assert result.estimates["specks"] >= intruder.mean()
    np.testing.assert_allclose(result.centers, [200, 230], atol=1.5)
    assert np.mean((segment(image, 3).labels == 1) == intruder) > 0.999
    assert np.mean((segment(image, 2, as_is=True).labels == 1) == intruder) > 0.99


def test_specks_get_a_note_only_if_they_would_have_taken_a_class():
    stroke = np.where((abs(Y - 40) < 2) & (X > 50), 20, 200 + 30 * TRUTH) + normal(4)
    assert "specks" in segment(stroke, 2).estimates["notes"][0]
    assert "notes" not in segment(data.coins(), 2).estimates


def test_rare_pores_and_rare_inclusions_each_get_a_class_on_a_mottled_ground():
    spots, mottle = np.hypot(Y % 75 - 30, X % 85 - 40) < 4, ndimage.gaussian_filter(normal(1), 3)
    truth = 1 + spots * np.where(X < 85, -1, 1)
    image = (
        ndimage.gaussian_filter(120 + 33.0 * (truth - 1), 1) + 3.6 * mottle / mottle.std() + normal(1, seed=4)
    )
    labels = segment(image, 3).labels
    assert all(agreement(labels, truth + 1, truth == k) > 0.8 for k in range(3))


def test_lone_bright_pixels_are_a_class_if_there_is_nothing_else():
    points = (X % 15 == 4) & (Y % 14 == 9)
    np.testing.assert_array_equal(segment(500 + 300 * points + normal(15), 2).labels == 2, points)


def test_speckle_in_linear_power_is_divided_as_in_decibels():
    rng, water = np.random.default_rng(0), X + Y / 3 < 80
    decibels = np.where(water, -21, np.kron(rng.uniform(-13, -7, (15, 17)), np.ones((10, 10))))
    decibels[20:40, 130:150] = 4
    result = segment(10 ** (decibels / 10) * rng.gamma(5, 1 / 5, water.shape), 2)
    assert np.mean((result.labels == 1) == water) > 0.99
    assert result.centers[0] == pytest.approx(10**-2.1, rel=0.1)


def test_colours_are_told_apart_under_mottled_light():
    truth, mottle = blobs(TRUTH.shape, 3, 8), ndimage.gaussian_filter(normal(1), 2.5)
    colours = np.array([[120, 90, 70], [80, 135, 60], [100, 65, 100]])[truth]
    image = colours * np.exp(0.22 * mottle / mottle.std())[..., None] + normal(4, colours.shape)
    labels = segment(image, 3, channel_axis=-1).labels
    assert sum(np.bincount(labels[truth == k]).max() for k in range(3)) > 0.98 * truth.size


@pytest.mark.parametrize("times", [2, 3])
def test_repeating_pixels_does_not_hide_their_noise(times):
    image, truth = (np.kron(part, np.ones((times, times))) for part in (TRUTH + normal(0.5), TRUTH))
    assert accuracy(segment(image, 2), truth) > 0.95


def test_a_blurred_edge_leaves_no_rim_of_the_class_between():
    truth = np.where(X > 110, 1, 2 * (np.hypot(Y % 50 - 25, X % 55 - 27) < 14))
    labels = segment(ndimage.gaussian_filter(30.0 + 90 * truth, 1.4) + normal(5), 3).labels
    assert np.count_nonzero(labels[:, :105] == 2) < 20
    assert np.mean(labels == truth + 1) > 0.995


def test_a_dense_texture_is_not_taken_for_noise():
    assert segment(data.gravel(), 2).sizes.min() > 0.2 * data.gravel().size


@pytest.mark.parametrize("name", ["coins", "page", "cell"])
def test_a_flip_changes_next_to_nothing(name):
    image = getattr(data, name)()
    for axis in (0, 1):
        assert (
            np.mean(np.flip(segment(np.flip(image, axis), 2).labels, axis) != segment(image, 2).labels)
            < 0.003
        )


@pytest.mark.parametrize("radius", [5, 9])
def test_a_bright_marker_does_not_pass_for_a_skewed_tone(radius):
    truth, marker = TRUTH[:100, :100], np.hypot(X - 25, Y - 50)[:100, :100] < radius
    labels = segment(np.where(marker, 600, 100 * truth) + normal(5, truth.shape), 2).labels
    assert agreement(labels, truth + 1, ~marker) > 0.995


@pytest.mark.parametrize("added", ["bright rim", "unrelated and smooth", "noise"])
def test_an_added_channel_does_not_choose_other_classes(added):
    layers = ndimage.gaussian_filter(normal(1), 4)
    truth = np.digitize(layers / layers.std(), [-1.5, -0.8, 0.3])

    def scan(levels, sigma, seed):
        return ndimage.gaussian_filter(np.array(levels, float)[truth], 0.7) + normal(sigma, seed=seed)

    own, mask = scan([0, 45, 95, 130], 8, 1), truth > 0
    other = {
        "bright rim": scan([0, 2000, 900, 650], 60, 2),
        "unrelated and smooth": ndimage.gaussian_filter(normal(1, seed=2), 8),
        "noise": normal(1, seed=2),
    }[added]
    alone = segment(own, 3, mask=mask).labels
    both = segment(np.stack([own, other]), 3, mask=mask, channel_axis=0, own_channels=1).labels
    assert agreement(both, truth, mask) > agreement(alone, truth, mask) - 0.01 > 0.9


def test_a_second_contrast_with_bright_fluid_does_not_spoil_a_brain(real_data):
    files = (real_data / f"brainweb3d/t1_z084-115{end}.nii.gz" for end in ("", ".truth"))
    t1, truth = (np.asarray(nibabel.load(path).dataobj).T[8:24] for path in files)
    t2 = ndimage.gaussian_filter(np.array([0.0, 1500, 900, 650])[truth], 0.7) + normal(60, truth.shape)
    both = segment(np.stack([t1, t2]), 3, mask=truth > 0, channel_axis=0, own_channels=1).labels
    assert agreement(both, truth, truth > 0) > agreement(
        segment(t1, 3, mask=truth > 0).labels, truth, truth > 0
    )
