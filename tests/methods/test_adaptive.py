import nibabel
import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from fuzzyseg import Model, segment
from tests.images import accuracy, blobs, noisy, quadrants, with_impulses

TRUTH = blobs((160, 160), 4, 8)
CLEAN = 50.0 + 50 * TRUTH
COLOURS = np.array([[60, 60, 140], [200, 40, 40], [190, 60, 90], [120, 190, 60]])
Y, X = np.indices(TRUTH.shape)


def normal(sigma, shape=TRUTH.shape, seed=1):
    return np.random.default_rng(seed).normal(0, sigma, shape)


def uniform(seed):
    return np.random.default_rng(seed).random(TRUTH.shape)


def dice(found, wanted):
    return 2 * (found & wanted).sum() / (found.sum() + wanted.sum())


def best_blur_error(image, truth):
    """Of a median or none, then the best blur, then thresholds between the true class means."""
    errors = []
    for source in (image.astype(float), ndimage.median_filter(image.astype(float), 3)):
        means = np.array([source[truth == k].mean() for k in range(truth.max() + 1)])
        for sigma in (0, 0.7, 1.2, 2):
            labels = np.digitize(ndimage.gaussian_filter(source, sigma), (means[1:] + means[:-1]) / 2)
            errors.append(np.mean(labels != truth))
    return min(errors)


NOISY = {
    "Gaussian": CLEAN + normal(30),
    "impulses": with_impulses(CLEAN, 0.4),
    "mixed": with_impulses(noisy(CLEAN, 25), 0.2),
    "random impulses": np.where(uniform(1) < 0.2, 255 * uniform(2), CLEAN + normal(5)),
    "Rician": np.hypot(CLEAN - 30 + normal(25), normal(25, seed=2)),
    "speckle": CLEAN * (1 + normal(0.2)),
    "clipped": noisy(85 * TRUTH, 70),
    "correlated": CLEAN + ndimage.gaussian_filter(normal(70), 1),
    "flat background": (CLEAN + normal(25)) * (TRUTH > 0),
    "hot pixels": CLEAN + normal(20) + 6e4 * (uniform(3) < 3e-4),
}


@pytest.mark.parametrize("name", NOISY)
def test_makes_half_the_errors_of_the_best_blur(name):
    assert 1 - accuracy(segment(NOISY[name], 4), TRUTH) < best_blur_error(NOISY[name], TRUTH) / 2


@pytest.mark.parametrize("sigma", [5, 30])
@pytest.mark.parametrize(
    "truth",
    [X % 25 == 3, X % 50 < 2, (X + Y) // 4 % 3, np.hypot(X - 60, Y - 70) < 6.4],
    ids=["lines", "two-pixel lines", "diagonal stripes", "half a percent"],
)
def test_keeps_thin_and_small_classes(truth, sigma):
    found = segment(100.0 * truth + normal(sigma), truth.max() + 1).labels == truth.max() + 1
    assert dice(found, truth == truth.max()) > 0.9


@pytest.mark.parametrize("kind", ["clean", "colour", "saturated", "impulses"])
def test_keeps_the_strokes_of_anti_aliased_text(kind):
    page = Image.new("L", (300, 150), 255)
    for line in range(7):
        font = ImageFont.load_default(12 + line)
        ImageDraw.Draw(page).text((4, 20 * line), "The quick brown fox jumps over it", 0, font)
    grey = np.array(page)
    image = {
        "clean": [grey],
        "colour": [grey, grey, grey // 2 + 128],
        "saturated": [noisy(1.05 * grey, 6)],
        "impulses": [with_impulses(grey, 0.05)],
    }[kind]
    assert dice(segment(np.array(image), 2, channel_axis=0).labels == 1, grey < 128) > 0.85


def test_soft_edges_are_neither_a_class_nor_part_of_the_object():
    truth = np.hypot(X - 70, Y - 80) < 30
    result = segment(ndimage.gaussian_filter(200.0 * truth, 1).round(), "auto")
    assert len(result.centers) == 2
    assert dice(result.labels == 2, truth) > 0.99


def test_random_impulses_on_a_flat_image_are_not_taken_for_its_noise():
    truth = blobs((160, 160), 6, 8)
    result = segment(np.where(uniform(1) < 0.2, 255 * uniform(2), 30 + 39 * truth).astype(np.uint8), 6)
    assert result.estimates["noise"] == 0
    assert accuracy(result, truth) > 0.98


def test_keeps_every_class_of_an_intricate_image_under_heavy_noise():
    truth = blobs((160, 160), 4, 3)
    assert accuracy(segment(truth + normal(1), 4), truth) > 0.75


def test_finds_broad_regions_whose_contrast_is_far_below_the_noise():
    truth = blobs((160, 160), 2, 12)
    speckle = np.random.default_rng(0).exponential(size=truth.shape)
    assert accuracy(segment((1 + truth) * speckle, 2), truth) > 0.9


def test_a_masked_brain_slice_is_not_taken_for_grain(real_data):
    image, truth = (
        np.asarray(nibabel.load(real_data / f"brainweb-head/t1_2mm{part}.nii.gz").dataobj)[:, 30]
        for part in ("", ".truth")
    )
    assert np.mean((segment(image, 3, mask=truth > 0).labels == truth)[truth > 0]) > 0.88


def test_finds_a_small_class_beside_large_ones_even_when_asked_for_too_many():
    truth = np.where(np.hypot(X - 40, Y - 70) < 6.4, 2, X > 80)
    for classes in (3, 6):
        result = segment(80.0 * truth + normal(25), classes)
        assert accuracy(result, truth) > 0.999
        assert result.empty_classes == list(range(4, classes + 1))


@pytest.mark.parametrize("seed", range(3))
def test_does_not_split_the_brightest_class_of_single_look_speckle(seed):
    truth = blobs((200, 200), 3, 12, seed)
    image = np.array([20, 60, 180])[truth] * np.random.default_rng(seed).exponential(size=truth.shape)
    assert accuracy(segment(image, 3), truth) > 0.9


def test_separates_two_close_classes_far_from_a_third():
    truth = blobs((160, 160), 3, 12)
    assert accuracy(segment(np.array([0, 200, 225])[truth] + normal(20), 3), truth) > 0.98


@pytest.mark.parametrize("classes", [4, 6, "auto"])
def test_a_noise_free_image_comes_back_exactly(classes):
    truth = TRUTH.copy()
    truth[::17], truth[100, 30:90:7] = 1, 3
    result = segment(np.array([3, 4, 90, 255], np.uint8)[truth], classes)
    assert accuracy(result, truth) == 1
    np.testing.assert_allclose(result.centers[:4], [3, 4, 90, 255], atol=1e-3)


def test_impulses_on_a_two_level_image_are_not_taken_for_its_classes():
    assert accuracy(segment(with_impulses(255 * (TRUTH > 1), 0.2), 2), TRUTH > 1) > 0.99


FEATURELESS = {
    "Gaussian": normal(1),
    "Rayleigh": np.hypot(normal(1), normal(1, seed=2)),
    "counts": np.random.default_rng(0).poisson(2, TRUTH.shape),
    "clipped": normal(1).clip(0),
    "correlated": ndimage.gaussian_filter(normal(1), 1),
    "enlarged": np.kron(normal(1, (80, 80)), np.ones((2, 2))),
    "faint shading": normal(1) + X / 50,
    "vignetting": np.random.default_rng(0).poisson(2000 - ((X - 80) ** 2 + (Y - 80) ** 2) / 20),
    "impulses": with_impulses(np.full(TRUTH.shape, 100), 0.1),
    "hot pixels": normal(1) + 1000 * (uniform(3) < 3e-4),
}


@pytest.mark.parametrize("classes", [2, 3, "auto"])
@pytest.mark.parametrize("name", FEATURELESS)
def test_noise_alone_is_one_class(name, classes):
    assert (segment(FEATURELESS[name], classes).labels == 1).all()


@pytest.mark.parametrize("noise", [0.05, 0.5])
@pytest.mark.parametrize("classes", range(2, 7))
def test_counts_the_classes(classes, noise):
    result = segment(blobs((160, 160), classes, 14) + normal(noise), "auto")
    scores = result.estimates["class_scores"]
    assert len(result.centers) == int(max(scores, key=scores.get)) == classes


@pytest.mark.parametrize("sigma", [10, 30])
def test_counts_and_separates_colours(sigma):
    result = segment(noisy(COLOURS[TRUTH], sigma), "auto", channel_axis=-1)
    assert accuracy(result, TRUTH) > 0.99
    np.testing.assert_allclose(result.centers, COLOURS, atol=4)


def test_a_band_of_loud_noise_does_not_decide():
    bands = np.stack([CLEAN + normal(10), normal(300, seed=2)])
    assert accuracy(segment(bands, 4, channel_axis=0), TRUTH) > 0.99


def test_thick_slices_lean_less_on_each_other():
    truth = np.stack([blobs((48, 48), 2, 5, seed) for seed in range(8)])
    image = truth + normal(0.7, truth.shape)
    thick, thin = (accuracy(segment(image, 2, spacing=(depth, 1, 1)), truth) for depth in (10, 1))
    assert thick > max(thin, 0.95)


def test_reports_what_it_estimated_and_sees_through_clipping():
    truth = quadrants((160, 160))
    calm = segment(1000 + 500.0 * truth + normal(40), 4).estimates
    assert calm["noise"] == pytest.approx(40, rel=0.05)
    assert calm["smoothing"] == calm["outliers"] == 0
    loud = segment(with_impulses(noisy(85 * truth, 40), 0.1), 4)
    assert loud.estimates["smoothing"] > 0
    assert loud.estimates["outliers"] > 0.005
    np.testing.assert_allclose(loud.centers, [0, 85, 170, 255], atol=4)


def test_the_prior_follows_the_regions_unless_it_is_given():
    broad, fine = (segment(blobs((160, 160), 3, size) + normal(0.3), 3) for size in (20, 2))
    assert broad.estimates["prior"] > 2 * fine.estimates["prior"]
    image = NOISY["Gaussian"]
    without = segment(image, 4, params={"prior": 0})
    assert without.estimates["prior"] == 0
    assert accuracy(without, TRUTH) < 0.8 < accuracy(segment(image, 4, params={"prior": 1.5}), TRUTH)


def test_a_given_centre_that_no_pixel_is_near_keeps_its_label():
    result = segment(np.where(X < 80, 20, 220) + normal(5), centers=[10, 120, 230])
    np.testing.assert_array_equal(result.labels, np.where(X < 80, 1, 3))


@pytest.mark.parametrize("centers", [[0, 5, 10, 15], [100, 200, 300, 400], [900, 910, 920, 930]])
def test_rough_centres_still_lead_to_the_classes(centers):
    assert accuracy(segment(CLEAN + normal(15), centers=centers), TRUTH) > 0.99


def test_given_centres_do_not_split_a_shaded_empty_image():
    assert (segment(100 + X / 8 + normal(0.3), centers=[20, 110]).labels == 2).all()


def test_the_tolerance_and_iteration_limit_are_honoured():
    image = NOISY["correlated"]
    assert segment(image, 4, tol=1e-6).iterations > segment(image, 4).iterations
    stopped = segment(image, 4, tol=0, max_iter=2)
    assert (stopped.iterations, stopped.converged) == (2, False)


def test_a_saved_model_labels_other_images_and_volumes():
    model = Model.from_json(segment(NOISY["Gaussian"], 4).model.to_json())
    truth = blobs((20, 40, 40), 2, 6) + 2
    assert accuracy(segment(50.0 + 50 * truth + normal(30, truth.shape), model=model), truth) > 0.97


@pytest.mark.parametrize("shape", [(1, 1), (1, 7), (3, 3), (2, 2, 2), (9, 1, 9)])
@pytest.mark.parametrize(
    "options", [{"classes": "auto"}, {"centers": [0, 1]}, {"classes": 2, "bias_field": True, "flatten": True}]
)
def test_tiny_images(shape, options):
    result = segment(normal(1, (2, *shape)), channel_axis=0, **options)
    np.testing.assert_allclose(result.memberships.sum(0), 1, atol=1e-5)
