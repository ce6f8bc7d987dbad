"""Every constant of the default method is noticed: with it doubled, a comparison or a threshold's test fails."""

import collections
import functools
import types

import numpy as np
import pytest

from fuzzyseg import fit, segment
from fuzzyseg.engine.correction import Correction
from fuzzyseg.engine.frame import Frame
from fuzzyseg.methods.adaptive import constants
from fuzzyseg.methods.adaptive.corrections.fading import unfaded
from fuzzyseg.methods.adaptive.corrections.fills import find_fill
from fuzzyseg.methods.adaptive.corrections.overview import Overview
from fuzzyseg.methods.adaptive.picture import reduced
from fuzzyseg.methods.adaptive.search import Candidate, Search
from tests.images import blobs
from tests.methods import test_adaptive_reference
from tests.methods.test_adaptive_reference import Case, normal

Y, X = np.indices((100, 100))
HALVES = 100.0 * (X >= 50)


@pytest.mark.parametrize(
    ("side", "detail", "is_halved"), [(280, 0.25, False), (300, 0.25, True), (300, 0.35, False)]
)
def test_a_large_picture_is_halved_if_that_keeps_most_of_its_variance(side, detail, is_halved):
    y, x = np.indices((1, 1, side, side))[2:]
    values = np.sqrt(1 - detail) * (x < side / 2) + np.sqrt(detail) * ((x + y) % 2)
    picture = reduced(values.astype(np.float32), np.ones((1, side, side), bool), None, 0)
    assert picture.valid.shape[-1] == side / (1 + is_halved)


@pytest.mark.parametrize(
    ("group", "is_class"),
    [
        (np.hypot(X - 25, Y - 50) < 9, False),
        (np.hypot(X - 25, Y - 50) < 14, True),
        (np.maximum(abs(X - 49.5), abs(Y - 49.5)) > 47, False),
        (np.maximum(abs(X - 49.5), abs(Y - 49.5)) > 44, True),
    ],
    ids=["2.5 % inside", "6 % inside", "12 % round the edge", "23 % round the edge"],
)
def test_a_far_off_group_takes_a_class_unless_it_is_small(group, is_class):
    search = Search(Case(np.where(group, 255, 0.4 * HALVES) + normal(2, X.shape), 2).picture())
    assert (search.without_specks(2).leader(2).division.centers.max() > 200) == is_class


@pytest.mark.parametrize(("gap", "has_peaks"), [(3, False), (5, True)])
def test_classes_are_peaks_from_four_deviations_apart(gap, has_peaks):
    values = HALVES + normal(100 / gap, X.shape)
    search = Search(Case(values, 2).picture())
    assert search.divided(search.picture.values, 2).has_peaks == has_peaks


@pytest.mark.parametrize(("length", "real"), [(14, 2), (20, 3)])
def test_a_steep_slope_between_two_classes_is_not_a_third(length, real):
    search = Search(Case(np.interp(X, [40, 40 + length], [0, 255]), 3).picture())
    values = search.picture.values
    assert Candidate(search.judge, values, search.cloud_of(values).even(3)).real_classes == real


@pytest.mark.parametrize(("share", "is_fill"), [(0.13, True), (0.27, False)])
def test_a_value_that_is_also_strewn_over_the_rest_is_no_fill(share, is_fill):
    is_zero = (X < 50) | (np.random.default_rng(0).random(X.shape) < share)
    image = np.where(is_zero, 0, 100 + normal(5, X.shape))
    assert (find_fill(Overview.of(Frame(image[None, None]), X.size)) is not None) == is_fill


@pytest.mark.parametrize(("length", "is_margin"), [(65, False), (85, True)])
def test_a_step_has_to_run_along_most_of_a_line_to_end_a_margin(length, is_margin):
    image = np.where((Y < 10) & (length > X), 20, 100) + normal(2, X.shape) + 30 * (Y > 50)
    assert (find_fill(Overview.of(Frame(image[None, None]), X.size)) is not None) == is_margin


@pytest.mark.parametrize(("share", "directions"), [(0.12, 1), (0.3, 2)])
def test_a_direction_of_colour_is_kept_if_it_holds_a_fifth_of_some_gap(share, directions):
    truth = X * 3 // 100
    colours = 100 * np.array([[-1, 0, 1], [0, np.sqrt(share / (1 - share)), 0]])
    result = segment(colours[:, truth] + normal(8, (2, *X.shape)), 3, channel_axis=0, as_is=True)
    assert len(result.model.fit.statistics["start"]["metric"]) == directions


@pytest.mark.parametrize(("shift", "match"), [(25, None), (40, "levels")])
def test_exposures_are_matched_where_they_differ_by_a_third_of_the_gap(shift, match):
    images = [HALVES + 100 + way * shift + normal(5, X.shape) for way in (-1, 0, 1)]
    assert fit(images, 2).shared["match"] == match


@pytest.mark.parametrize(("fall", "is_evened"), [(1.5, False), (3, True)])
def test_contrast_that_halves_through_a_stack_is_evened_out(fall, is_evened):
    depth, is_object = np.arange(8)[:, None, None], np.hypot(X - 50, Y - 50)[::3, ::3] < 25
    stack = 20 + 200 * fall ** (-depth / 7) * is_object + normal(2, (8, *is_object.shape))
    picture = Case(stack, 2).picture()
    labels = picture.sampled((is_object + 0 * depth)[None])[0]
    correction = unfaded(Correction(stack.shape), picture, picture.sampled(picture.values).T, labels)
    assert (correction.lattice is not None) == is_evened


@pytest.mark.parametrize(("gap", "empty"), [(0.8, []), (0.45, [2])])
def test_centres_within_half_a_deviation_are_one_class(gap, empty):
    assert segment(HALVES + normal(100 / gap, X.shape), 2, as_is=True).empty_classes == empty


def test_the_fit_stops_at_the_first_move_below_a_fiftieth_of_a_deviation():
    """Only large classes are measured that finely, and only without a prior do they creep for long."""
    image = (blobs((200, 200), 4, 8) == 0) + normal(0.6, (200, 200))
    fitted = functools.partial(segment, image, centers=[0, 1], as_is=True, params={"prior": 0})
    last = fitted().model.fit
    earlier = [fitted(max_iter=last.iterations - n).model.fit for n in (2, 1)]
    moves = abs(np.diff([each.centers[:, 0] for each in (*earlier, last)], axis=0))
    before, final = (moves * np.sqrt(2 * np.array(last.statistics["mixture"]["sharpness"]))).max(1)
    assert last.iterations > 3
    assert final < 0.02 < before


def checks():
    """The tests above and the comparisons with the references, each with each of its parameters."""
    for name, test in (vars(test_adaptive_reference) | globals()).items():
        if name.startswith("test_") and callable(test) and test is not test_doubling_a_constant_is_noticed:
            names, cases = test.pytestmark[0].args if hasattr(test, "pytestmark") else ((), [()])
            for case in cases:
                yield functools.partial(test, *([case] if isinstance(names, str) else case))


def doublings():
    """Each number by itself, even within a tuple."""
    for name, value in vars(constants).items():
        if name.isupper() and isinstance(value, tuple):
            for n in np.flatnonzero(value):
                yield pytest.param(name, (*value[:n], 2 * value[n], *value[n + 1 :]), id=f"{name}[{n}]")
        elif name.isupper():
            yield pytest.param(name, 2 * value, id=name)


@pytest.fixture(scope="module")
def readers():
    """For each constant, the checks that read it. This also shows that they pass while nothing is doubled."""
    found = collections.defaultdict(dict)

    class Watched(types.ModuleType):
        def __getattribute__(self, name):
            found[name][check] = None
            return super().__getattribute__(name)

    with pytest.MonkeyPatch.context() as patch:
        check = None
        patch.setattr(constants, "__class__", Watched)
        for check in checks():
            check()
    return found


@pytest.mark.parametrize(("name", "doubled"), list(doublings()))
def test_doubling_a_constant_is_noticed(name, doubled, readers, monkeypatch):
    monkeypatch.setattr(constants, name, doubled)
    with pytest.raises(AssertionError):
        for check in readers[name]:
            check()
