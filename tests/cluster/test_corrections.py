"""Fills, shading and exposure are found for each image, and give the same labels on every route."""

import dask.array as da
import imageio.v3 as iio
import numpy as np
import pytest

from fuzzyseg import Model, fit, segment
from tests.cluster.conftest import PLANE, SMALL_LIMIT, VOLUME, winding
from tests.images import noisy, quadrants


def spots(shape):
    waves = sum(np.cos(axis / 9) for axis in np.ix_(*map(np.arange, shape)))
    return waves > 1.2


def shaded(shape):
    """Dark spots under a light that falls to a third."""
    return noisy(np.where(spots(shape), 110, 200) * np.linspace(0.35, 1.1, shape[-1]), 4).clip(1)


@pytest.mark.parametrize(
    ("shape", "options", "flags"),
    [
        (PLANE, {}, ""),
        (PLANE, {"flatten": True}, "--flatten"),
        (PLANE, {"bias_field": True, "method": "fcm"}, "--bias-field --method fcm"),
        (VOLUME, {"bias_field": True}, "--bias-field"),
    ],
)
def test_every_route_corrects_alike(fuzzyseg, shape, options, flags):
    image, inside = shaded(shape), np.ones(shape, bool)
    if not options:
        inside[:60] = inside[:, -45:] = False
        image *= inside
    result = segment(image, 2, **options)
    assert np.mean(result.labels == (2 - spots(shape)) * inside) > 0.99

    lazy = segment(da.from_array(image, 300), 2, **options)
    np.testing.assert_array_equal(lazy.labels.compute(), result.labels)
    saved = Model.from_json(result.model.to_json())
    np.testing.assert_array_equal(segment(image, model=saved).labels, result.labels)

    np.save("a.npy", image)
    flags += " --field f.npy --corrected c.npy" * bool(options)
    record = fuzzyseg(f"segment a.npy -c 2 -o cut.npy --json {flags} {SMALL_LIMIT}").record
    assert record["chunked"]
    assert record["estimates"]["shading"] == pytest.approx(result.estimates["shading"])
    np.testing.assert_array_equal(np.load("cut.npy"), result.labels)
    if options:
        np.testing.assert_allclose(np.load("f.npy"), result.field, rtol=1e-5)
        np.testing.assert_allclose(np.load("c.npy"), result.corrected, rtol=1e-5)


def test_a_pool_evens_out_exposure():
    truth = spots((150, 170))
    images = [noisy(gain * np.where(truth, 200, 60), 5, seed) for seed, gain in enumerate((0.25, 0.5, 1.1))]
    model = fit(images, 2)
    for image in images:
        assert np.mean(segment(image, model=model).labels == truth + 1) > 0.995


def test_an_image_that_lacks_a_class_keeps_the_pools_labels():
    truths = [quadrants((90, 100)), quadrants((90, 100))[::-1], quadrants((90, 100)).clip(1)]
    images = [noisy(40 + 60 * truth, 8, seed) for seed, truth in enumerate(truths)]
    model = fit(images, 4)
    for image, truth in zip(images, truths, strict=True):
        assert np.mean(segment(image, model=model).labels == truth + 1) > 0.99


def test_a_fill_that_most_images_set_aside_is_no_class_of_the_pool():
    truth = spots((150, 170))
    inside = np.zeros_like(truth)
    inside[25:-25, 25:-25] = True
    framed = [noisy(np.where(truth, 200, 150), 5, seed) * inside for seed in range(3)]
    plain = np.zeros_like(framed[0])
    plain[40:110, 40:130] = noisy(np.full((70, 90), 150), 5)
    np.testing.assert_allclose(fit([*framed, plain], 2).centers, [150, 200], atol=3)


def test_pooling_uneven_nuclei_is_as_good_as_fitting_each(real_data):
    paths = sorted((real_data / "field" / "uneven-nuclei").glob("*.truth.png"))
    truths = [iio.imread(path) > 0 for path in paths]
    images = [iio.imread(str(path).replace(".truth", "")) for path in paths]

    def dice(**options):
        found = [segment(image, **options).labels == 2 for image in images]
        return np.mean([2 * (a & b).sum() / (a.sum() + b.sum()) for a, b in zip(found, truths, strict=True)])

    each, pooled = dice(classes=2), dice(model=fit(images, 2))
    assert pooled > each - 0.02


def test_priors_order_the_labels_on_every_route(fuzzyseg):
    image, truth = winding(PLANE)
    labels = np.uint8([0, 2, 3, 1])[truth]
    priors = np.stack([np.where(labels == k, 0.6, 0.2) for k in (1, 2, 3)]).astype(np.float32)
    result = segment(image, priors=priors)
    assert np.mean(result.labels == labels) > 0.97
    lazy = segment(da.from_array(image, 400), priors=da.from_array(priors, 500))
    np.testing.assert_array_equal(lazy.labels.compute(), result.labels)
    np.save("a.npy", image), np.save("p.npy", priors)
    assert fuzzyseg(f"segment a.npy --priors p.npy -o cut.npy --json {SMALL_LIMIT}").record["chunked"]
    np.testing.assert_array_equal(np.load("cut.npy"), result.labels)
