"""The default method against its plain references, whose constants are their own literals."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage

from fuzzyseg import segment
from fuzzyseg.methods.adaptive.corrections.backgrounds import Backgrounds
from fuzzyseg.methods.adaptive.picture import Picture
from fuzzyseg.methods.adaptive.search import Search
from fuzzyseg.methods.adaptive.tone import tone_offset
from tests.images import blobs, noisy, with_impulses
from tests.reference import adaptive, adaptive_backgrounds, adaptive_classes, adaptive_fit
from tests.reference.notation import distances

COLOURS = np.array([[60, 60, 140], [200, 40, 40], [120, 190, 60]])
PLANE, VOLUME = (41, 47), (7, 17, 18)


def normal(sigma, shape=PLANE, seed=1):
    return np.random.default_rng(seed).normal(0, sigma, shape)


class Case:
    """A small (channel, *spatial) image, as the package and as the references take it."""

    def __init__(self, image, classes, spacing=None, is_colour=False, masked=0.0):
        self.image = np.moveaxis(image, -1, 0) if is_colour else image[None]
        shape = self.image.shape[1:]
        self.classes, self.spacing = classes, spacing or (1,) * len(shape)
        self.space = adaptive.Space(np.random.default_rng(0).random(shape) >= masked, self.spacing)
        self.x = self.space.from_image(self.image)

    def segmented(self, **options):
        geometry = {"channel_axis": 0, "mask": self.space.valid, "spacing": self.spacing}
        result = segment(self.image, self.classes, **geometry, **options)
        return result, result.model.scale.to_working(self.x.T).T

    def picture(self):
        valid = np.array(self.space.valid, ndmin=3)
        values = self.space.to_image(self.x).reshape(-1, *valid.shape).astype(np.float32)
        return Picture(values, valid, (1, *self.spacing)[-3:])

    def rows(self, planes):
        """The valid pixels of the package's (..., z, y, x) planes."""
        return planes[..., np.array(self.space.valid, ndmin=3)]


THREE, THREE_DEEP = blobs(PLANE, 3, 4), blobs(VOLUME, 3, 3)
Y, X = np.indices(PLANE)
IMAGES = {
    "clipped": Case(noisy(20 + 100 * THREE, 35), 3),
    "impulses": Case(with_impulses(noisy(40 + 80 * THREE, 15), 0.2), 3),
    "hot pixels": Case(100 * THREE + normal(15) + 900 * (np.arange(X.size) % 1000 == 300).reshape(PLANE), 3),
    "a few impulses": Case(np.where((X == 20) & (Y % 6 == 2), 900, 100 * THREE + normal(8)), 3),
    "strays": Case(100 * THREE + normal(8) + np.where(X % 13 + Y % 19 == 0, normal(150, seed=2), 0), 3),
    "masked": Case(noisy(40 + 80 * THREE, 20), 3, masked=0.1),
    "oblong pixels": Case(100 * THREE + normal(35), 3, (1, 1.5)),
    "correlated": Case(100 * (THREE > 0) + ndimage.gaussian_filter(normal(80), 1.5), 2),
    "intricate": Case(100 * blobs(PLANE, 2, 1) + normal(25), 2),
    "small class": Case(100 * (np.hypot(X - 20, Y - 15) < 4) + normal(25), 2),
    "unequal noise": Case(100 * (X > 22) + normal(190) * np.where(X > 22, 1, 0.3), 2),
    "soft edges": Case(
        ndimage.gaussian_filter(np.where(X < 18, 100.0, 200 * (Y > 20)), 0.6) + normal(3),
        3,
    ),
    "colour": Case(noisy(COLOURS[THREE[:29, :33]], 45), 3, is_colour=True),
    "two colours": Case(COLOURS[THREE % 2] + normal([20, 90, 40], (*PLANE, 3)), 2, is_colour=True),
    "volume": Case(noisy(20 + 100 * THREE_DEEP, 30), 3),
    "thick slices": Case(100 * THREE_DEEP + normal(25, VOLUME), 3, (3, 1, 1), masked=0.05),
}
IMAGES |= {
    f"noise of {sigma}": Case(100 * (X + Y > 40) + normal(sigma), 2) for sigma in (30, 55, 75, 100, 140)
}


@cache
def reference_leader(name):
    case = IMAGES[name]
    return adaptive_classes.leader(case.x, case.space, case.classes)


@pytest.mark.parametrize("name", IMAGES)
def test_the_search_picks_the_same_division_with_the_same_score(name):
    case, expected = IMAGES[name], reference_leader(name)
    found = Search(case.picture()).leader(case.classes)
    assert found.score == pytest.approx(expected.score, abs=1e-3)
    for verdict in ("real_classes", "is_obvious", "is_clear"):
        assert getattr(found, verdict) == getattr(expected, verdict)
    assert_allclose(np.sort(found.division.centers, 0), np.sort(expected.division.centers, 0), atol=0.05)


@cache
def reference_class_scores(name):
    return adaptive_classes.class_scores(IMAGES[name].x, IMAGES[name].space)


@pytest.mark.parametrize("name", ["soft edges", "small class"])
def test_each_number_of_classes_has_the_same_score(name):
    assert Search(IMAGES[name].picture()).counts() == pytest.approx(reference_class_scores(name), abs=1e-3)


BY_CLASS = (
    "seeds",
    "variances",
    "shares",
    "means",
    "sharpness",
    "peaks",
    "at_low",
    "at_high",
    "favours",
    "pure",
)


@cache
def reference_fit(name):
    case = IMAGES[name]
    return adaptive_fit.fit(case.segmented(as_is=True)[1], case.space, case.classes)


@pytest.mark.parametrize("name", IMAGES)
def test_the_fit_stores_the_same_statistics(name):
    centers, statistics, iterations = reference_fit(name)
    fit = IMAGES[name].segmented(as_is=True)[0].model.fit
    order = distances(np.transpose(fit.centers), centers).argmin(0)  # candidates may tie in all but that
    assert_allclose(fit.centers, centers[order], atol=0.05)
    assert fit.iterations == iterations
    assert_allclose(fit.statistics["schedule"], statistics["schedule"], atol=1e-3)
    for part in ("noise", "start", "mixture", "prior", "edges"):
        for key, expected in statistics[part].items():
            if key in BY_CLASS:
                expected = expected[order]
            if key == "kinship" and len(expected):
                expected = expected[order][:, order]
            assert_allclose(fit.statistics[part][key], expected, 5e-3, 1e-4, err_msg=f"{part}.{key}")


SPECKLE = Case(np.array([20, 60, 180])[THREE] * np.random.default_rng(0).gamma(4, size=PLANE), 3)


@pytest.mark.parametrize("name", [*IMAGES, "speckle"])
def test_labelling_agrees_with_the_reference(name):
    case = IMAGES.get(name, SPECKLE)
    result, x = case.segmented(as_is=case is not SPECKLE)
    statistics, order = result.model.fit.statistics, result.model.order
    assert not result.empty_classes
    assert bool(statistics["tone"]) == (case is SPECKLE)
    memberships, volumes = adaptive.labelled(x, case.space, statistics)
    assert_allclose(case.space.from_image(result.memberships), memberships[order], atol=2e-3)
    assert_allclose(case.space.from_image(result.partial_volumes), volumes[order], atol=2e-3)


@pytest.mark.parametrize("offset", [1e4, 200, 60, 20, 5, 2, 0.1])
def test_the_same_tone_curve_is_chosen(offset):
    """Under ln(x + offset) this picture is a ramp with even noise."""
    ramp = (X + normal(0.5)).clip(0) / X.max()
    case = Case(offset * (255 / offset + 1) ** ramp - offset, 2)
    assert tone_offset(case.picture()) == pytest.approx(adaptive_classes.tone(case.x, case.space))


def discs(radius, apart, shape=PLANE):
    y, x = np.indices(shape) % apart - apart // 2
    return np.hypot(y, x) < radius


RAMP = 0.6 + 0.5 * X / X.max() + 0.2 * (Y / Y.max()) ** 2
SHADED = {
    "even": (IMAGES["clipped"], False),
    "field": (Case((60 + 60 * THREE) * RAMP + normal(5), 3, masked=0.05), False),
    "colour field": (
        Case((COLOURS / 2 + 60)[THREE % 2] * RAMP[..., None] + normal(4, (*PLANE, 3)), 2, is_colour=True),
        False,
    ),
    "field in a volume": (
        Case((60 + 60 * THREE_DEEP) * np.linspace(0.7, 1.3, 18) + normal(5, VOLUME), 3),
        False,
    ),
    "waves": (Case(120 + 30 * np.sin(X / 5) * np.cos(Y / 6) + 50 * discs(2, 11) + normal(4), 2), False),
    "ripples": (Case(120 + 30 * np.sin(X / 3) * np.cos(Y / 3) + 60 * discs(2, 11) + normal(3), 2), False),
    "streaks": (Case(120 + normal(30, PLANE[1], 2) - 70 * discs(3, 15) + normal(4), 2), False),
    "nothing but streaks": (Case(120 + normal(30, PLANE[1], 2) + normal(4), 2), True),
    "nothing but shading": (Case(150 * RAMP + normal(1), 2), False),
    "faint objects": (Case(150 * RAMP - 25 * discs(2, 11) + normal(9), 2), True),
}
SHADED |= {
    f"objects of radius {radius}": (Case(200 * RAMP - 90 * discs(radius, 23) + normal(4), 2), True)
    for radius in (2, 5, 8)
}


@cache
def reference_shading(name):
    case, is_forced = SHADED[name]
    return adaptive_backgrounds.shading(case.x, case.space, case.classes, np.zeros(len(case.x)), is_forced)


@pytest.mark.parametrize("name", SHADED)
def test_the_same_shading_wins_with_the_same_score(name):
    (case, is_forced), expected = SHADED[name], reference_shading(name)
    picture, zero = case.picture(), np.zeros(len(case.x))
    found = Backgrounds(Search(picture), case.classes, zero, picture.smoothed(0.6)).best(is_forced)
    assert found.score == pytest.approx(expected.score, abs=1e-3)
    assert (found.field is None, found.background is None) == (
        expected.field is None,
        expected.background is None,
    )
    if expected.field is not None:
        ratio = case.rows(found.field) / expected.field  # the classes' levels take up any constant factor
        assert_allclose(ratio, ratio.mean(), rtol=1e-3)
    if expected.background is not None:
        assert_allclose(case.rows(found.background), expected.background, atol=0.1)
