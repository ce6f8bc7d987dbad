import numpy as np
import pytest
from scipy import ndimage

import fuzzyseg

Y, X = np.indices((96, 120))
TRUTH = 1 + (40 + 6 * np.sin(Y / 8) < X) + (X > 80).astype(np.uint8)


def atlas(truth=TRUTH, blur=6):
    """Blurred, and registered four pixels off."""
    maps = np.array([ndimage.shift(truth, 4, order=0, mode="nearest") == k for k in (1, 2, 3)], float)
    return ndimage.gaussian_filter(maps, (0, blur, blur))


def image(levels, seed=0):
    return np.array([0, *levels])[TRUTH] + np.random.default_rng(seed).normal(0, 10, TRUTH.shape)


def right(result):
    return np.mean(result.labels == TRUTH)


def test_labels_follow_the_maps_and_edges_the_image():
    result = fuzzyseg.segment(image((200, 50, 120)), priors=atlas())
    assert right(result) > 0.995
    np.testing.assert_allclose(result.centers, [200, 50, 120], atol=2)


def test_classes_of_one_brightness_are_told_apart_by_place():
    assert right(fuzzyseg.segment(image((60, 180, 60)), priors=atlas())) > 0.995


def test_maps_need_not_add_up_to_one():
    pixels = image((100, 130, 160))
    first, second = (fuzzyseg.segment(pixels, priors=scale * atlas()) for scale in (1, 255))
    np.testing.assert_allclose(first.memberships, second.memberships, atol=1e-3)


def test_the_image_decides_where_all_maps_are_zero():
    assert right(fuzzyseg.segment(image((200, 50, 120)), priors=atlas() * (Y < 60))) > 0.995


def test_a_noise_free_image_follows_the_maps_too():
    assert right(fuzzyseg.segment(np.array([0, 60, 180, 60], np.uint8)[TRUTH], priors=atlas())) == 1


def test_a_model_keeps_the_order_and_needs_priors():
    model = fuzzyseg.fit([image((200, 50, 120), seed) for seed in (1, 2)], priors=[atlas()] * 2)
    model = fuzzyseg.Model.from_json(model.to_json())
    assert right(fuzzyseg.segment(image((200, 50, 120)), model=model, priors=atlas())) > 0.995
    with pytest.raises(fuzzyseg.InputError, match="priors"):
        fuzzyseg.segment(image((200, 50, 120)), model=model)
