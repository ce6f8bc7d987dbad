"""Memberships that claim as many errors as there are, partial volumes, and thin things."""

import nibabel
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from fuzzyseg import segment
from tests.images import blobs, noisy, quadrants


def normal(sigma, shape, seed=5):
    return np.random.default_rng(seed).normal(0, sigma, shape)


def claimed_over_real(results, truths):
    claimed = sum((1 - result.memberships.max(0)).sum() for result in results)
    return claimed / sum(
        (result.labels != truth + 1).sum() for result, truth in zip(results, truths, strict=True)
    )


@pytest.mark.parametrize(
    ("size", "blur", "sigma"), [(6, 0, 0.4), (6, 0, 0.7), (12, 0, 0.9), (6, 0.7, 0.2), (6, 0.8, 0.4)]
)
def test_memberships_claim_about_as_many_errors_as_there_are(size, blur, sigma):
    truth = blobs((260, 260), 2 if blur else 3, size, seed=4)
    result = segment(ndimage.gaussian_filter(1.0 * truth, blur) + normal(sigma, truth.shape), truth.max() + 1)
    assert claimed_over_real([result], [truth]) == pytest.approx(1, abs=0.25)
    np.testing.assert_array_equal(result.memberships.argmax(0) + 1, result.labels)


def test_a_strong_prior_does_not_spread_doubt_over_broad_regions():
    truth = quadrants((244, 244))
    results = [segment(noisy(85 * truth, 50, seed), 4) for seed in range(4)]
    assert claimed_over_real(results, [truth] * 4) == pytest.approx(1, abs=0.25)


def test_memberships_are_honest_on_brain_slices(real_data):
    truths = sorted((real_data / "brainweb").glob("*.truth.png"))
    images = [np.asarray(Image.open(str(path).replace(".truth", ""))) for path in truths]
    results = [segment(image, 4) for image in images]
    assert claimed_over_real(results, [np.asarray(Image.open(path)) for path in truths]) == pytest.approx(
        1, abs=0.25
    )
    assert [len(segment(image, "auto").centers) for image in images] == [4] * 8


@pytest.mark.parametrize("shape", [(160, 160), (40, 48, 48)])
@pytest.mark.parametrize(
    "levels", [[[50], [120], [170]], [[60, 40], [120, 170], [210, 110]]], ids=["grey", "two"]
)
def test_partial_volumes_recover_known_shares(levels, shape):
    # In one channel, a mixture of the outer two classes is the one between: so there they lie in layers.
    layers = ndimage.gaussian_filter(normal(1, shape, seed=1), 5)
    truth = np.digitize(layers / layers.std(), [-0.6, 0.6]) if len(levels[0]) == 1 else blobs(shape, 3, 4)
    shares = np.array([ndimage.gaussian_filter(1.0 * (truth == k), 1.0) for k in range(3)])
    image = np.tensordot(np.transpose(levels), shares, 1)
    result = segment(image + normal(5, image.shape), 3, channel_axis=0)
    errors = [
        np.sqrt(np.mean((found - shares) ** 2)) for found in (result.partial_volumes, result.memberships)
    ]
    assert errors[0] < min(0.08, errors[1] / 1.5)
    np.testing.assert_allclose(result.partial_volumes.sum(0), 1, atol=1e-4)


@pytest.mark.parametrize("classes", [2, "auto"])
def test_partial_volumes_are_zero_outside_the_mask(classes):
    mask = blobs((64, 64), 2, 6) > 0
    np.testing.assert_allclose(
        segment(normal(1, mask.shape), classes, mask=mask).partial_volumes.sum(0), mask, atol=1e-4
    )


def test_thin_vessels_survive_beside_a_broad_region_in_correlated_noise():
    y, x = np.indices((200, 200))
    vessels = (x > 110) & (np.rint(y + 9 * np.sin(x / 11)) % 40 == 0)
    noise = ndimage.gaussian_filter(normal(1, x.shape), 0.8)
    labels = segment((vessels | (np.hypot(x - 50, y - 100) < 45)) + noise / noise.std() / 6, 2).labels
    assert np.mean(labels[vessels] == 2) > 0.9


@pytest.mark.parametrize(("blur", "sigma"), [(0.5, 2), (0.8, 2), (0.8, 5)])
def test_a_thin_class_does_not_cost_a_blurred_brain_its_two_tissues(real_data, blur, sigma):
    truth = np.asarray(nibabel.load(real_data / "brainweb3d" / "t1_z084-115.truth.nii.gz").dataobj).T
    shares = np.array([ndimage.gaussian_filter(1.0 * (truth == k), blur) for k in range(4)])
    result = segment(np.tensordot([0, 30, 85, 110], shares, 1) + normal(sigma, truth.shape), 4)
    assert np.sqrt(np.mean((result.partial_volumes - shares)[:, truth > 0] ** 2)) < 0.08


@pytest.mark.parametrize("classes", [3, "auto"])
@pytest.mark.parametrize(("blur", "sigma"), [(0, 5), (0, 8), (1, 8)])
def test_the_outline_between_two_classes_is_not_a_third(blur, sigma, classes):
    truth = blobs((200, 200), 2, 12)
    result = segment(ndimage.gaussian_filter(40.0 * truth, blur) + normal(sigma, truth.shape, 0), classes)
    assert np.count_nonzero(result.sizes) == 2
