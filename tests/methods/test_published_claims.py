"""What the papers promise, where it reproduces."""

import imageio.v3 as iio
import numpy as np
import pytest
import skfuzzy
from scipy import ndimage

import fuzzyseg
from tests.images import accuracy, noisy, quadrants


def test_fcm_agrees_with_scikit_fuzzy():
    image = noisy(85 * quadrants((60, 60)), 25)
    centers, memberships, *_ = skfuzzy.cmeans(image.reshape(1, -1).astype(float), 4, 2, 1e-7, 500, seed=0)
    result, order = fuzzyseg.segment(image, 4, method="fcm", tol=1e-7), centers.ravel().argsort()
    np.testing.assert_allclose(result.centers, centers.ravel()[order], atol=0.01)
    np.testing.assert_allclose(result.memberships.reshape(4, -1), memberships[order], atol=1e-3)


@pytest.mark.parametrize(("sigma", "published", "within"), [(25, 0.9995, 0.001), (45, 0.9890, 0.003)])
def test_agwrfcm_on_lu_and_ges_phantom(sigma, published, within):
    truth = np.array([[0, 1], [3, 2]]).repeat(122, 0).repeat(122, 1)
    result = fuzzyseg.segment(noisy(85 * truth, sigma), 4, method="agwrfcm")
    assert accuracy(result, truth) == pytest.approx(published, abs=within)


def test_fcm_s2_outweighs_an_impulse_only_with_alpha_of_5_or_more():
    """The blend keeps 1 / (1 + alpha) of an impulse, and the next class begins a sixth of the range away."""
    truth = np.arange(120).repeat(120).reshape(120, 120) // 40
    image = fuzzyseg.add_noise((85 * truth).astype(np.uint8), salt_pepper=0.3, seed=0)
    weak, strong = (fuzzyseg.segment(image, 3, method="fcm-s2", params={"alpha": a}) for a in (3.8, 6))
    assert accuracy(weak, truth) < 0.96 < 0.98 < accuracy(strong, truth)


@pytest.mark.parametrize(
    ("name", "params", "published"),
    [
        ("fcm", {}, 73.70),
        ("fcm-s1", {}, 98.47),
        ("fcm-s2", {}, 98.23),
        ("enfcm", {}, 98.86),
        ("fgfcm", {"lambda_g": 5}, 98.88),
        ("flicm", {}, 99.10),
        ("kwflicm", {}, 99.78),
        ("ndfcm", {"lambda_g": 5, "lambda_alpha": 3}, 98.81),
        ("frfcm", {}, 99.78),
    ],
)
def test_leis_table(real_data, name, params, published):
    clean, truth = (iio.imread(real_data / "synthetic" / f"sy1_clean{part}.png") for part in ("", ".truth"))
    result = fuzzyseg.segment(noisy(clean, 255 * 0.03**0.5), 3, method=name, params=params)
    assert 100 * accuracy(result, truth) == pytest.approx(published, abs=0.5)


def test_icdfcm_finds_a_disc_that_wipfcm_misses():
    y, x = np.indices((128, 128))
    disc = (y - 60) ** 2 + (x - 70) ** 2 < 0.048 * 128**2 / np.pi
    texture = ndimage.gaussian_filter(np.random.default_rng(1).normal(size=disc.shape), 4)
    image = noisy(np.where(disc, 170, 90) + 12 * texture / texture.std(), 25.5)

    def dice(name):
        found = fuzzyseg.segment(image, 2, method=name).labels == 2
        return 2 * (found & disc).sum() / (found.sum() + disc.sum())

    assert dice("wipfcm") < 0.4
    assert dice("icdfcm") > 0.9


@pytest.mark.parametrize("base", ["kfcm", "kfcm-s1", "kfcm-s2", "kflicm", "kwflicm"])
def test_guided_filter_beats_its_base_under_rician_noise(base):
    truth = quadrants((128, 128))
    image = fuzzyseg.add_noise(85 * truth, rician=45, seed=0)
    plain, guided = (
        1 - accuracy(fuzzyseg.segment(image, 4, method=name), truth) for name in (base, f"gf-{base}")
    )
    assert guided < 0.7 * plain


@pytest.mark.parametrize("sigma", [0, 10, 25, 40])
@pytest.mark.parametrize("count", [3, 5, 7])
def test_aco_watershed_counts_the_colours(count, sigma):
    colours = [
        [200, 40, 40],
        [40, 180, 60],
        [50, 60, 210],
        [230, 220, 60],
        [30, 30, 30],
        [220, 220, 230],
        [170, 60, 190],
    ]
    truth = (np.arange(16).reshape(4, 4) * 3 % 16 % count).repeat(32, 0).repeat(32, 1)
    result = fuzzyseg.segment(
        noisy(np.array(colours)[truth], sigma), "auto", method="aco-watershed", channel_axis=-1
    )
    assert len(result.centers) == count
    assert fuzzyseg.metrics.agreement(result.labels, truth).sa > 0.97


@pytest.mark.parametrize("name", ["bcfcm", "mico"])
def test_bias_field_methods_undo_a_ramp(name):
    truth, ramp = np.tile(quadrants((32, 32)), (4, 4)), np.linspace(0.6, 1.2, 128) * np.ones((128, 1))
    image = noisy((50 + 50 * truth) * ramp, 3)
    result = fuzzyseg.segment(image, 4, method=name)
    assert accuracy(fuzzyseg.segment(image, 4, method="fcm"), truth) < 0.85
    assert accuracy(result, truth) > 0.97
    assert np.corrcoef(result.field.ravel(), ramp.ravel())[0, 1] > 0.97
    assert result.corrected[truth == 3].std() < 0.4 * image[truth == 3].std()
