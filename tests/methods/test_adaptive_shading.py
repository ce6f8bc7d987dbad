"""The bias field, and flattening."""

import nibabel
import numpy as np
import pytest
from scipy import ndimage
from skimage import data
from skimage.filters import threshold_sauvola

from fuzzyseg import segment
from tests.images import accuracy, blobs, with_impulses

Y, X = np.mgrid[-1:1:160j, -1:1:160j]
NOISE = np.random.default_rng(0).normal(size=X.shape)
BACKGROUND = 120 * (1 + 0.4 * X + 0.2 * np.cos(3 * Y))


@pytest.mark.parametrize("field", [1 + 0.2 * (X + Y), 1.15 - 0.3 * (X**2 + Y**2)], ids=["ramp", "vignette"])
@pytest.mark.parametrize("truth", [blobs(X.shape, 4, 8), (X * 1.999 + 2).astype(int)], ids=["blobs", "bands"])
def test_recovers_a_field(truth, field):
    image = 50 * (truth + 1) * field + 5 * NOISE
    result = segment(image, 4, bias_field=True)
    assert accuracy(segment(image, 4, as_is=True), truth) < 0.97 < 0.998 < accuracy(result, truth)
    assert accuracy(segment(image, 4), truth) > 0.998
    assert result.field.mean() == pytest.approx(1, abs=0.01)
    assert np.std(result.field / field) < 0.025
    np.testing.assert_allclose(result.corrected * result.field, image, atol=0.01)


def test_the_field_does_not_swallow_noisy_bands():
    truth = (X * 1.499 + 1.5).astype(int)
    field = 0.8 + 0.4 * np.exp(-((X - 0.3) ** 2 + Y**2) / 0.6)
    assert accuracy(segment((truth + 1) * field + 0.4 * NOISE, 3, bias_field=True), truth) > 0.99


def test_invents_no_field():
    truth = blobs(X.shape, 3, 12)
    np.testing.assert_allclose(segment(50 * (truth + 1) + 5 * NOISE, 3, bias_field=True).field, 1, atol=0.02)


def test_recovers_a_field_in_a_volume_with_a_black_background():
    truth = blobs((30, 40, 44), 4, 4)
    field = np.linspace(0.7, 1.3, 30)[:, None, None] * np.linspace(1.1, 0.9, 44)
    image = (60 * truth * field + np.random.default_rng(0).normal(0, 8, truth.shape)) * (truth > 0)
    assert accuracy(segment(image, 4, bias_field=True), truth) > 0.995


def test_a_model_keeps_its_centres_and_fits_each_image_its_own_field():
    truth = blobs(X.shape, 3, 8)
    model = segment(60 * (truth + 1) * (1 + 0.3 * X) + 5 * NOISE, 3, bias_field=True).model
    assert accuracy(segment(60 * (truth + 1) * (1.05 - 0.3 * Y) + 5 * NOISE, model=model), truth) > 0.998


def test_the_field_helps_on_simulated_mri(real_data):
    head = real_data / "brainweb-head"
    image, truth = (
        np.asarray(nibabel.load(head / f"t1_2mm{part}.nii.gz").dataobj) for part in ("", ".truth")
    )
    plain, with_field = (
        np.mean((segment(image, 3, mask=truth, bias_field=fits).labels == truth)[truth > 0])
        for fits in (False, True)
    )
    assert with_field - 0.01 > plain > 0.9


def objects(radius):
    """A disc, and a line two pixels wide."""
    return (np.hypot(X - 0.3, Y) < radius / 80) | (abs(X + 0.6) < 0.013)


def dice(found, wanted):
    return 2 * (found & wanted).sum() / (found.sum() + wanted.sum())


@pytest.mark.parametrize("radius", [0, 5, 18, 26])
@pytest.mark.parametrize("is_dark", [True, False])
def test_flattening_uncovers_dark_and_bright_objects(is_dark, radius):
    wanted = objects(radius)
    image = (BACKGROUND * (1 - 0.5 * wanted) if is_dark else BACKGROUND + 60 * wanted) + 6 * NOISE
    plain, unasked, flat = (
        dice(segment(image, 2, **options).labels == 2 - is_dark, wanted)
        for options in ({"as_is": True}, {}, {"flatten": True})
    )
    assert plain < 0.6 < 0.95 < min(unasked, flat)


@pytest.mark.parametrize("method", ["adaptive", "fcm-s2"])
def test_flattening_copes_with_impulses_and_masks(method):
    wanted, valid = objects(12), np.hypot(X, Y) < 0.95
    image = with_impulses(BACKGROUND * (1 - 0.6 * wanted) + 4 * NOISE, 0.02)
    labels = segment(image, 2, method=method, flatten=True, mask=valid).labels
    assert dice(labels == 1, wanted & valid) > 0.8


@pytest.mark.parametrize(
    "wanted",
    [objects(0), (np.indices(X.shape) % [[[22]], [[6]]] < [[[12]], [[2]]]).all(0)],
    ids=["line", "text"],
)
def test_flattening_keeps_thin_bright_objects_among_impulses(wanted):
    image = with_impulses(0.9 * BACKGROUND + 60 * wanted + 4 * NOISE, 0.05)
    assert dice(segment(image, 2, flatten=True).labels == 2, wanted) > 0.9


def test_flattening_keeps_dim_broad_objects_beside_bright_ones():
    bright, dim = (np.hypot(X - middle, Y) < 0.2 for middle in (-0.4, 0.4))
    labels = segment(BACKGROUND + 100 * bright + 70 * dim + 4 * NOISE, 2, flatten=True).labels
    assert dice(labels == 2, bright | dim) > 0.95


def test_flattening_removes_machining_marks():
    wanted, marks = np.hypot(X - 0.3, Y) < 0.07, 1 + 0.15 * np.repeat(NOISE[0, :80], 2)
    labels = segment(BACKGROUND * marks * (1 - 0.35 * wanted) + 3 * NOISE, 2, flatten=True).labels
    assert dice(labels == 1, wanted) > 0.85


def test_a_flattened_flawless_surface_is_one_class():
    assert segment(BACKGROUND + 6 * NOISE, 2, flatten=True).empty_classes == [2]


def test_a_flattening_model_serves_other_exposures():
    wanted = objects(5)
    image = BACKGROUND * (1 - 0.5 * wanted) + 6 * NOISE
    model = segment(image, 2, flatten=True).model
    assert dice(segment(0.6 * image, model=model).labels == 1, wanted) > 0.95
    assert np.mean(segment(1.3 * (BACKGROUND + 6 * NOISE), model=model).labels == 1) < 0.001


@pytest.mark.parametrize("option", ["flatten", "bias_field"])
@pytest.mark.parametrize(
    "truth", [np.hypot(X, Y) < 0.7, X > 0.1, blobs(X.shape, 2, 20) > 0], ids=["disc", "half", "blobs"]
)
def test_a_forced_correction_does_no_harm_to_broad_objects(truth, option):
    assert accuracy(segment(80 + 70 * truth + 8 * NOISE, 2, **{option: True}), truth) > 0.998


def test_a_shaded_empty_image_is_one_class():
    result = segment(BACKGROUND + NOISE, 2)
    assert result.sizes.max() > 0.97 * X.size
    assert result.estimates["shading"]["span"] > 80


def test_a_page_in_shadow_gives_its_print():
    page = data.page()
    result = segment(page, 2)
    assert dice(result.labels == 1, page < threshold_sauvola(page, 25)) > 0.9
    assert "shading" in result.estimates["notes"][0]


def test_coins_are_told_from_their_shaded_table():
    sizes = np.bincount(ndimage.label(segment(data.coins(), 2).labels == 2)[0].ravel())[1:]
    assert (sizes > 200).sum() == 24


def test_a_signal_that_fades_with_depth_is_followed():
    truth = np.broadcast_to(blobs((48, 48), 4, 3) == 3, (12, 48, 48))
    image = (
        100
        + truth * np.geomspace(900, 150, 12)[:, None, None]
        + np.random.default_rng(0).normal(0, 18, truth.shape)
    )
    assert min(map(dice, segment(image, 2).labels == 2, truth)) > 0.9


@pytest.mark.parametrize("classes", [2, 3])
def test_a_ramp_is_evened_out_under_heavy_noise(classes):
    truth, rng = blobs((256, 256), classes, 25), np.random.default_rng(1)
    image = 100 + 50.0 * truth + np.linspace(-40, 40, 256) + rng.normal(0, 30, truth.shape)
    assert accuracy(segment(image, classes), truth) > 0.97


@pytest.mark.parametrize(("glow", "blur", "is_evened"), [(60.0, 2.5, False), (300.0, 4, True)])
def test_a_dim_ground_of_few_grey_levels_does_not_pass_for_a_drawing(glow, blur, is_evened):
    """A strong haze is evened out, although most of its pixels equal their neighbours."""
    y, x = np.indices((256, 256))
    cells = (np.hypot(y % 32 - 16, x % 32 - 16) < 6) & (x > 160)
    haze = ndimage.gaussian_filter(glow * cells, 20)
    image = (2 + haze + ndimage.gaussian_filter(50.0 * cells, blur)).round().astype(np.uint8)
    result = segment(image, 2)
    assert accuracy(result, cells) > 0.95
    assert ("shading" in result.estimates) == is_evened


def test_a_model_knows_the_impulses_of_an_image_that_it_brings_to_its_exposure():
    truth = blobs((150, 150), 3, 8)
    first, second = (
        with_impulses(gain * (50 + 60 * truth) + np.random.default_rng(seed).normal(0, 4, truth.shape), 0.3)
        for seed, gain in enumerate([1, 0.9])
    )
    result = segment(second, model=segment(first, 3, bias_field=True).model)
    assert "exposure" in result.estimates
    assert list(result.model.correction.limits) == [0, 255]
    assert accuracy(result, truth) > 0.97
