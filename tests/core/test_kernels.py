import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage import morphology

from fuzzyseg.core import filters
from fuzzyseg.core.grid import Grid
from fuzzyseg.core.morphology import open_and_close
from fuzzyseg.runtime.compiler import kernel
from fuzzyseg.runtime.lanes import exp, log

SHAPES = st.tuples(st.integers(1, 4), st.integers(1, 12), st.integers(1, 80))


def loaded(image, reach, valid=None):
    grid = Grid(image.shape, reach)
    return grid, grid.load(image[None], valid, None)


@kernel
def exp_and_log(at, work, sums, x, out):
    out[0, at], out[1, at] = exp(x[0, at]), log(abs(x[0, at]) * 1e-5)


def test_exp_and_log_are_accurate_to_float32():
    x = np.linspace(-39, 20, 5000)[None, None]
    grid, planes = loaded(x, 0)
    grid.run(exp_and_log, planes, out := grid.planes(2))
    np.testing.assert_allclose(grid.view(out)[0], np.exp(x), rtol=5e-6)
    np.testing.assert_allclose(grid.view(out)[1], np.log(abs(x) * 1e-5), rtol=1e-6)


@given(SHAPES, st.sampled_from([3, 5, 7]))
def test_masked_mean_and_median_agree_with_scipy(shape, size):
    rng = np.random.default_rng(size)
    image, valid = rng.random(shape), rng.random(shape) > 0.3
    grid, planes = loaded(image, size // 2, valid)
    sizes = (size if shape[0] > 1 else 1, size, size)
    padded = np.pad(np.where(valid, image, np.nan), [(side // 2,) * 2 for side in sizes], "symmetric")
    windows = np.lib.stride_tricks.sliding_window_view(padded, sizes)[valid].reshape(
        valid.sum(), np.prod(sizes)
    )
    for ours, statistic in [
        (filters.box(grid, size)(planes), np.nanmean),
        (filters.median(grid, planes, size), np.nanmedian),
    ]:
        np.testing.assert_allclose(grid.view(ours)[0][valid], statistic(windows, 1), atol=1e-6)
        assert not grid.view(ours)[0][~valid].any()


@pytest.mark.parametrize("radius", [1, 4])
def test_reconstruction_agrees_with_scikit_image(radius):
    image = ndimage.gaussian_filter(np.random.default_rng(0).random((90, 70), np.float32), 1)
    opened = morphology.reconstruction(ndimage.grey_erosion(image, footprint=morphology.disk(radius)), image)
    closed = morphology.reconstruction(
        ndimage.grey_dilation(opened, footprint=morphology.disk(radius)), opened, "erosion"
    )
    np.testing.assert_array_equal(open_and_close(image[None], True, radius, is_round=True)[0], closed)


def test_each_channel_is_loaded_with_its_own_offset_and_gain():
    pixels, grid = np.arange(24).reshape(2, 1, 3, 4), Grid((1, 3, 4), 1)
    planes = grid.load(pixels, None, None, np.array([1.0, 12.0]), np.array([2.0, 0.5]))
    np.testing.assert_array_equal(grid.view(planes), [(pixels[0] - 1) * 2, (pixels[1] - 12) / 2])


def test_masked_pixels_load_as_zero_whatever_they_hold():
    image = np.tile(np.float32([np.nan, np.inf, -np.inf, 2.0]), (1, 2, 10))
    grid, planes = loaded(image, 1, np.isfinite(image))
    np.testing.assert_array_equal(grid.view(planes)[0], np.where(np.isfinite(image), 2, 0))
