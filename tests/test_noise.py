import numpy as np
import pytest

from fuzzyseg import InputError, UsageError, add_noise

GREY = np.full((400, 400), 120, np.uint8)


@pytest.mark.parametrize(
    ("image", "amounts", "sigma"),
    [
        (GREY, {"gaussian": 20}, 20),
        (GREY, {"gaussian_var": 0.01}, 25.5),
        (GREY, {"speckle": 0.04}, 24),
        (GREY.astype("u2") * 16, {"gaussian": 20}, 20),
        (GREY.astype("u2") * 16, {"gaussian_var": 0.01}, 409.5),
        (GREY / 255, {"gaussian_var": 0.01}, 0.1),
        (GREY.astype(">i2"), {"gaussian_var": 0.01, "value_range": (-500, 500)}, 100),
    ],
)
def test_amounts_are_in_the_stated_units(image, amounts, sigma):
    noisy = add_noise(image, **amounts)
    assert (noisy.dtype, noisy.shape) == (image.dtype, image.shape)
    assert noisy.std() == pytest.approx(sigma, rel=0.01)
    assert noisy.mean() == pytest.approx(image.mean(), abs=sigma / 100)


def test_rician_noise_has_the_right_moments():
    assert add_noise(GREY * 0, rician=20).mean() == pytest.approx(20 * np.sqrt(np.pi / 2), rel=0.01)
    assert np.mean(add_noise(GREY, rician=20) ** 2.0) == pytest.approx(120**2 + 2 * 20**2, rel=0.005)


def test_impulses_come_last_and_take_whole_pixels():
    noisy = add_noise(np.full((300, 300, 3), 2000, "u2"), gaussian=30, salt_pepper=0.2, channel_axis=-1)
    for value in (0, 4095):
        assert (noisy == value).all(axis=-1).mean() == (noisy == value).any(axis=-1).mean()
        assert (noisy == value).mean() == pytest.approx(0.1, abs=0.005)


@pytest.mark.parametrize("shape", [(300, 400), (40, 50, 60), (1, 80)])
def test_bias_is_smooth_and_has_the_stated_span(shape):
    field = add_noise(np.full(shape, 0.5, "f4"), bias=0.2) / 0.5
    assert (field.min(), field.max()) == pytest.approx((0.9, 1.1))
    assert np.abs(np.diff(field)).max() < 0.01


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i8", "u8", "f2"])
def test_noise_clips_and_never_wraps(dtype):
    noisy = add_noise(np.full((50, 50), 100, dtype), gaussian=1e25, value_range=(0, 1e30))
    assert np.isfinite(noisy).all()
    assert noisy.min() == 0
    assert 0.4 < np.mean(noisy > 100) < 0.6


def test_masked_and_non_finite_pixels_are_kept():
    image = np.full((20, 20), 0.5)
    image[0, :3] = np.nan, np.inf, -9999
    noisy = add_noise(image, gaussian=0.1, salt_pepper=0.5, mask=image != -9999)
    np.testing.assert_array_equal(noisy[0, :3], image[0, :3])
    assert (noisy[1:].min(), noisy[1:].max()) == (0, 1)
    assert (image[1:] == 0.5).all()


def test_noise_follows_the_seed_and_the_image_but_not_its_layout():
    other = GREY.copy()
    other[-1, -1] = 0
    first = add_noise(GREY, gaussian=9, seed=1)
    np.testing.assert_array_equal(first, add_noise(np.asfortranarray(GREY), gaussian=9, seed=1))
    assert np.mean(first == add_noise(GREY, gaussian=9, seed=2)) < 0.1
    assert np.mean(first == add_noise(other, gaussian=9, seed=1)) < 0.1


@pytest.mark.parametrize(
    "amounts",
    [
        {"gaussian": -1},
        {"rician": np.nan},
        {"salt_pepper": 1.5},
        {"bias": 20},
        {"gaussian": 1, "gaussian_var": 1},
    ],
)
def test_impossible_amounts_are_refused(amounts):
    with pytest.raises(UsageError):
        add_noise(GREY, **amounts)


def test_a_seed_may_be_a_generator_or_none():
    def noisy(seed):
        return add_noise(GREY, gaussian=10, seed=seed)

    np.testing.assert_array_equal(noisy(np.random.default_rng(1)), noisy(np.random.default_rng(1)))
    assert (noisy(None) != noisy(None)).any()


def test_a_flat_image_without_a_usual_range_is_not_clipped_flat():
    flat = np.full((99, 99), -5.0)
    assert add_noise(flat, gaussian=10).std() == pytest.approx(10, rel=0.05)
    with pytest.raises(InputError, match="no range"):
        add_noise(flat, salt_pepper=0.1)
