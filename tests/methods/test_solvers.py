"""The loop that the published methods share: its starts, stopping rules and objective, and large images."""

import numpy as np
import pytest

import fuzzyseg
from fuzzyseg.methods import bias_field
from tests.images import accuracy, blobs, noisy, quadrants

TRUTH = quadrants((48, 56))
IMAGE = noisy(40 + 60 * TRUTH, 15)
ONE_OF_EACH_KIND = ["fcm", "fcm-s2", "kwflicm", "gf-kfcm", "icdfcm", "csifcm", "sffcm", "bcfcm", "mico"]


def start_of(result):
    return result.model.scale.to_own(np.array(result.model.fit.path[0]))


@pytest.mark.parametrize("init", ["random", "random-memberships"])
@pytest.mark.parametrize("name", ONE_OF_EACH_KIND)
def test_random_start_follows_its_seed(name, init):
    first, again, other = (
        fuzzyseg.segment(IMAGE, 3, method=name, init=init, seed=seed, max_iter=2) for seed in (1, 1, 2)
    )
    np.testing.assert_array_equal(first.centers, again.centers)
    assert not np.array_equal(start_of(first), start_of(other))


def test_random_centres_are_different_pixels_under_the_mask():
    image = np.where(TRUTH == 3, 250, 40 + 60 * TRUTH)
    for seed in range(5):
        result = fuzzyseg.segment(image, 3, method="fcm", mask=TRUTH < 3, init="random", seed=seed)
        np.testing.assert_allclose(np.sort(start_of(result), None), [40, 100, 160], atol=1e-3)


def test_random_memberships_start_near_the_mean_and_still_part():
    result = fuzzyseg.segment(IMAGE, 4, method="fcm", init="random-memberships")
    assert abs(start_of(result) - IMAGE.mean()).max() < 5
    assert accuracy(result, TRUTH) > 0.95


@pytest.mark.parametrize("name", ["fcm", "fcm-s", "kfcm-s1", "wipfcm", "mico"])
def test_objective_never_rises_where_both_updates_minimise_it(name):
    objective = fuzzyseg.segment(IMAGE, 4, method=name, init="random").objective
    assert objective[-1] < 0.9 * objective[0]
    assert (np.diff(objective) < 1e-5 * objective[-1]).all()


@pytest.mark.parametrize("name", ONE_OF_EACH_KIND)
def test_asking_for_the_objective_changes_nothing(name):
    asked, plain = (fuzzyseg.segment(IMAGE, 4, method=name, max_iter=4) for _ in range(2))
    assert len(asked.objective) == asked.iterations
    np.testing.assert_array_equal(asked.memberships, plain.memberships)


def test_stops_at_the_first_small_change_of_the_objective():
    options = {"method": "kfcm-s1", "init": "random"}
    changes = abs(np.diff(fuzzyseg.segment(IMAGE, 4, tol=0, max_iter=60, **options).objective))
    result = fuzzyseg.segment(IMAGE, 4, stop="objective", tol=0.1, **options)
    assert result.converged
    assert result.iterations == np.argmax(changes < 0.1) + 1 > 2


def test_stops_at_the_first_small_change_of_the_memberships():
    options = {"method": "flicm", "init": "random"}
    result = fuzzyseg.segment(IMAGE, 4, stop="memberships", tol=1e-3, **options)
    earlier, before = (
        fuzzyseg.segment(IMAGE, 4, tol=0, max_iter=result.iterations - back, **options).memberships
        for back in (2, 1)
    )
    assert abs(result.memberships - before).max() < 1e-3 <= abs(before - earlier).max()


@pytest.mark.parametrize("seed", range(8))
def test_a_tolerance_below_rounding_still_ends(seed):
    image = noisy(85.0 * quadrants((120, 120)), 25 + 2 * seed, seed)
    assert fuzzyseg.segment(
        image, 4, method="fcm-s2", init="random", seed=seed, stop="objective", tol=1e-5
    ).converged


def test_a_method_without_an_objective_cannot_stop_on_it():
    with pytest.raises(fuzzyseg.UsageError, match="has no objective"):
        fuzzyseg.segment(IMAGE, 4, method="sfcm", stop="objective")


def test_a_large_image_reaches_the_same_field_from_its_miniature(monkeypatch):
    truth = blobs((240, 260), 3, 5)
    image = noisy((60 + 50 * truth) * np.linspace(0.6, 1.4, 260), 5)
    options = {"method": "bcfcm", "mask": np.tri(240, 260, 150, bool)}
    plain = fuzzyseg.segment(image, 3, **options)
    monkeypatch.setattr(bias_field, "_MINIATURE_PIXELS", 1 << 13)
    started = fuzzyseg.segment(image, 3, **options)
    assert started.iterations < plain.iterations
    assert np.mean(started.labels == plain.labels) > 0.999
    assert (
        np.mean(fuzzyseg.segment(image, model=started.model, mask=options["mask"]).labels == plain.labels)
        > 0.999
    )
