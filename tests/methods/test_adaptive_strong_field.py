import numpy as np
import pytest

from fuzzyseg import segment
from tests.images import accuracy, blobs


@pytest.mark.parametrize("shape", [(128, 128), (30, 60, 60)])
def test_a_field_that_outweighs_the_contrast_is_not_taken_for_bare_shading(shape):
    truth = blobs(shape, 3, 6) % 2
    colours = np.array([[90, 90, 120], [130, 110, 120]])[truth] * np.linspace(0.6, 1.3, shape[-1])[:, None]
    noise = np.random.default_rng(1).normal(0, 4, colours.shape)
    assert accuracy(segment(colours + noise, 2, channel_axis=-1), truth) > 0.99
