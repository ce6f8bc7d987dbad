import math
from itertools import permutations

import numpy as np
import pytest
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from fuzzyseg import InputError, metrics
from fuzzyseg.metrics import fidelity


def test_agreement_of_a_worked_case():
    truth = np.array([0, 0, 0, 0, 0, 0, 0, 1, 1, 1])
    labels = np.array([2, 2, 2, 2, 2, 2, 1, 1, 1, 2])
    scores = metrics.agreement(labels, truth)
    assert scores.matches == {0: 2, 1: 1}
    assert (scores.sa, scores.me, scores.acc) == pytest.approx((0.8, 0.2, 0.8))
    assert scores.class_dice == pytest.approx({0: 12 / 14, 1: 4 / 6})
    assert scores.class_jaccard == pytest.approx({0: 6 / 8, 1: 2 / 4})
    assert (scores.dice, scores.jaccard) == pytest.approx(((12 / 14 + 4 / 6) / 2, 0.625))
    assert scores.f_measure == pytest.approx(100 * 4 / 6)


def test_a_lost_class_scores_zero_and_one_label_serves_one_class():
    scores = metrics.agreement(np.array([1, 1, 1, 1, 1, 2]), np.array([0, 0, 0, 1, 1, 2]))
    assert scores.matches == {0: 1, 1: None, 2: 2}
    assert scores.class_dice == pytest.approx({0: 0.75, 1: 0, 2: 1})
    assert scores.acc == pytest.approx(np.mean([4 / 6, 4 / 6, 1]))


@pytest.mark.parametrize("seed", range(20))
def test_matching_is_the_best_of_all_permutations(seed):
    random = np.random.default_rng(seed)
    truth = random.integers(0, random.integers(1, 5), 60)
    labels = np.where(random.random(60) < seed / 20, truth, random.integers(0, random.integers(1, 5), 60))
    best = max(np.mean(np.array(order)[labels] == truth) for order in permutations(range(4)))
    assert metrics.agreement(labels, truth).sa == pytest.approx(best)


@pytest.mark.parametrize(
    "recode",
    [lambda t: t.astype("u1") * 85, lambda t: t * 100_000 - 7, lambda t: t.astype("f4"), lambda t: -t],
)
def test_label_values_and_types_do_not_matter(recode):
    random = np.random.default_rng(0)
    truth = random.integers(0, 4, (3, 200, 400))
    labels = np.where(random.random(truth.shape) < 0.1, 0, truth)
    assert metrics.agreement(recode(labels), recode(truth)).sa == pytest.approx(np.mean(labels == truth))


def scores_of(labels, truth, is_mask=None):
    return metrics.Agreement.from_overlap(metrics.overlap(np.array(labels), np.array(truth)), is_mask)


@pytest.mark.parametrize("mark", [1, 255, True])
@pytest.mark.parametrize(
    ("labels", "truth", "dice", "jaccard"),
    [
        ([0, 0, 0, 0, 1, 1], [0, 0, 0, 0, 0, 1], 2 / 3, 1 / 2),
        ([1, 1, 1, 1, 0, 0], [0, 0, 0, 0, 9, 9], 0, 0),
        ([1, 1, 0, 0, 0, 0], [0, 0, 1, 1, 1, 1], 0, 0),
        ([0, 0, 0, 0, 0, 1], [0, 0, 0, 0, 0, 0], 0, 0),
        ([1, 1, 1, 1, 1, 1], [0, 0, 0, 0, 0, 0], 0, 0),
        ([0, 0, 0, 0, 0, 0], [1, 1, 1, 1, 1, 1], 0, 0),
        ([0, 0, 0, 0, 0, 0], [0, 0, 0, 0, 0, 0], 1, 1),
        ([0, 0, 0, 0, 1, 1], [1, 1, 1, 1, 2, 2], 1, 1),
        ([1, 1, 1, 1, 0, 0], [1, 1, 1, 1, 2, 2], 0, 0),
        ([0, 0, 1, 1, 1, 0], [0, 0, 1, 2, 3, 4], 6 / 7, 3 / 4),
    ],
)
def test_a_mask_is_scored_by_its_foreground(mark, labels, truth, dice, jaccard):
    scores = scores_of([mark if label else type(mark)(0) for label in labels], truth)
    assert (scores.dice, scores.jaccard) == pytest.approx((dice, jaccard))


def test_accuracy_is_matched_only_where_the_object_may_be_either_side():
    truth = np.array([0, 0, 0, 0, 1, 1])
    assert scores_of(255 * (1 - truth), truth).sa == 0
    assert scores_of(np.ones(6), np.zeros(6)).sa == 0
    assert scores_of(1 - truth, truth).sa == 1  # two clusters, numbered in any order
    ink = scores_of(255 * truth, 1 - truth)
    assert (ink.sa, ink.f_measure, ink.class_dice) == (1, 100, {0: 0, 1: 0})


def test_labels_that_miss_a_class_are_not_a_mask():
    truth = [0, 0, 1, 1, 1, 2]
    assert scores_of([0, 0, 1, 1, 1, 1], truth).dice == pytest.approx((1 + 6 / 7 + 0) / 3)
    assert scores_of([1] * 6, [0] * 6, is_mask=False).dice == 1
    one_class = scores_of([0, 0, 255, 255, 255, 0], truth)
    assert (one_class.dice, one_class.class_dice[1]) == pytest.approx((6 / 7, 1))


@pytest.mark.parametrize("objects", [9, 3000])
def test_numbered_objects_are_one_class(objects):
    numbers = np.arange(2 * objects) // 2 + 1
    numbers[::2] = 0
    found = numbers > 0
    for labels, truth in [(found, numbers), (255 * found, numbers), (2 - found, numbers), (numbers, found)]:
        scores = metrics.agreement(labels, truth)
        assert (scores.sa, scores.dice) == (1, 1)
    found[1] = False
    assert metrics.agreement(found, numbers).jaccard == pytest.approx(1 - 1 / objects)


def test_overlaps_add_over_chunks():
    labels, truth = np.random.default_rng(0).integers(0, 5, (2, 40, 30))
    halves = metrics.overlap(labels[:7], truth[:7]) + metrics.overlap(labels[7:], truth[7:])
    assert halves == metrics.overlap(labels, truth)
    assert halves[3, 1] == np.sum((labels == 3) & (truth == 1))


def test_mask_and_ignore_exclude_pixels():
    labels, truth = np.array([0, 1, 1, 2, 2]), np.array([1, 0, 1, 2, 2])
    assert metrics.agreement(labels, truth).sa == pytest.approx(0.8)
    assert metrics.agreement(labels, truth, ignore=0).sa == pytest.approx(0.75)
    assert metrics.agreement(labels, truth, mask=np.array([0, 0, 1, 1, 1])).sa == 1
    assert math.isnan(metrics.agreement(labels, truth, mask=np.zeros(5, bool)).sa)


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (np.zeros(3), r"\(3,\).*\(2000,\)"),
        (np.full(2000, 0.5), "whole"),
        (np.arange(1, 2001), "different values"),
    ],
)
def test_what_is_not_a_label_map_is_refused(labels, cause):
    with pytest.raises(InputError, match=cause):
        metrics.agreement(labels, np.zeros(2000, int))


def test_validity_of_a_worked_case():
    # The last pixel is not segmented.
    u, image = np.array([[1, 0.5, 0, 0], [0, 0.5, 1, 0]]), np.array([0, 5, 10, np.nan])
    assert metrics.vpc(u) == pytest.approx(2.5 / 3)
    assert metrics.vpe(u) == pytest.approx(math.log(2) / 3)
    assert metrics.vpe(u, base=2) == pytest.approx(1 / 3)
    assert metrics.vxb(u, image, np.array([0, 10])) == pytest.approx(12.5 / (3 * 100))
    assert metrics.vxb(u, image) == pytest.approx(10 / (3 * 64))  # centres 1 and 9
    assert metrics.vpc(u, mask=np.array([1, 0, 1, 1])) == 1


def test_vxb_of_a_large_colour_image_follows_the_formula():
    random = np.random.default_rng(0)
    u = random.dirichlet([1, 1, 1], (300, 300)).transpose(2, 0, 1).astype("f4")
    image, centers = (
        random.integers(0, 256, (300, 300, 3), "u1"),
        np.array([[0, 0, 0], [3, 4, 0], [90, 9, 9]]),
    )
    scatter = sum((u[k] ** 2 * ((image - centers[k]) ** 2).sum(axis=-1)).sum() for k in range(3))
    assert metrics.vxb(u, image, centers, channel_axis=-1) == pytest.approx(scatter / (90000 * 25), rel=1e-5)


def test_vxb_needs_two_distinct_centres():
    u = np.array([[1.0, 1.0], [0.0, 0.0]])
    assert math.isnan(metrics.vxb(u, np.array([3, 3])))
    assert math.isnan(metrics.vxb(u, np.array([3, 3]), np.array([3, 3])))


@pytest.mark.parametrize(
    ("shape", "channel_axis"), [((70, 45), None), ((40, 45, 3), -1), ((20, 30, 25), None), ((11, 11), None)]
)
def test_fidelity_agrees_with_scikit_image(shape, channel_axis, monkeypatch):
    monkeypatch.setattr(fidelity, "_SSIM_BLOCK_PIXELS", 500)
    random = np.random.default_rng(0)
    clean = random.integers(0, 200, shape, "u1")
    noisy = clean + random.integers(0, 50, shape, "u1")
    expected = structural_similarity(
        noisy, clean, gaussian_weights=True, use_sample_covariance=False, channel_axis=channel_axis
    )
    assert metrics.mssim(noisy, clean, channel_axis=channel_axis) == pytest.approx(expected)
    assert metrics.psnr(noisy, clean) == pytest.approx(peak_signal_noise_ratio(clean, noisy))


def test_fidelity_follows_the_range_and_the_mask():
    clean = np.random.default_rng(0).integers(0, 250, (40, 40), "u1")
    noisy = clean + 5
    for score in (metrics.psnr, metrics.mssim):
        assert score(noisy / 255, clean / 255) == pytest.approx(score(noisy, clean))
    mask = np.ones((40, 40), bool)
    mask[:20] = False
    spoilt = np.where(mask, clean, 0)
    assert metrics.psnr(spoilt, clean, mask=mask) == math.inf
    assert metrics.mssim(spoilt, clean, mask=mask) == pytest.approx(1)
    assert math.isnan(metrics.mssim(clean[:10], clean[:10]))


def test_a_misplaced_axis_is_an_error():
    last = np.full((20, 30, 3), 1 / 3)
    with pytest.raises(InputError, match="class axis first"):
        metrics.vpc(last)
    with pytest.raises(InputError, match="channel_axis"):
        metrics.mssim(last, last)
