import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.distance import pdist
from skimage import data, draw
from skimage.measure import label, regionprops

import fuzzyseg
from fuzzyseg import InputError, UsageError, measure
from tests.test_docs import ROOT, run_examples


def blobs(shape, sigma=2, level=0.6, seed=0):
    smooth = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), sigma)
    return smooth > level * smooth.std()


@pytest.mark.parametrize(
    ("shape", "spacing"), [((90, 120), (1, 1)), ((90, 120), (0.5, 2)), ((20, 30, 40), (3, 0.5, 0.7))]
)
def test_measurements_agree_with_regionprops(shape, spacing):
    inside, image = blobs(shape, level=1), np.random.default_rng(1).random((*shape, 2))
    objects = measure(inside, image=image, channel_axis=-1, spacing=spacing)
    table, regions = objects.table, regionprops(label(inside), image, spacing=spacing)
    np.testing.assert_array_equal(objects.numbered, label(inside))
    assert table["size"].tolist() == [region.num_pixels for region in regions]
    for names, expected in {
        ("area" if len(shape) == 2 else "volume",): "area",
        tuple(f"centroid_{axis}" for axis in "zyx"[-len(shape) :]): "centroid",
        ("mean_1", "mean_2"): "intensity_mean",
    }.items():
        found = np.column_stack([table[name] for name in names]).squeeze()
        np.testing.assert_allclose(found, [region[expected] for region in regions])
    bounds = [
        set(region.bbox[: len(shape)]) & {0} or 0 in np.subtract(shape, region.bbox[len(shape) :])
        for region in regions
    ]
    assert table["touches_edge"].tolist() == list(map(bool, bounds))
    # scikit-image takes the pixels inside the convex hull, which can reach up to half a pixel further.
    solid = [i for i, region in enumerate(regions) if min(region.image.shape) > 1]
    longer = [regions[i].feret_diameter_max for i in solid] - table["length"][solid]
    assert -1e-5 < longer.min() <= longer.max() <= max(spacing) / 2
    assert np.median(longer) < 1e-5


@pytest.mark.parametrize("shape", [(300, 9), (1, 25, 30), (20, 20, 1), (18, 19, 20)])
def test_a_large_or_flat_object_has_the_length_of_its_farthest_sides(shape):
    inside = np.random.default_rng(0).random(shape) < 0.8
    spacing = np.array([2, 0.7, 1.1])[-len(shape) :]
    objects = measure(inside, spacing=spacing, min_size=200)
    outline = (objects.numbered > 0) & ~ndimage.binary_erosion(ndimage.binary_dilation(inside), iterations=2)
    sides = np.argwhere(outline)[:, None] + np.vstack([np.eye(len(shape)), -np.eye(len(shape))]) / 2
    corners = sides.reshape(-1, len(shape))
    corners = corners[(abs(corners - np.array(shape) / 2 + 0.5) / shape > 0.3).sum(axis=1) > 1] * spacing
    assert objects.table["length"] == pytest.approx([pdist(corners).max()])


def test_the_example_in_the_docs(monkeypatch):
    monkeypatch.chdir(ROOT)
    assert run_examples("measure.md")["objects"].count == 1


def test_lines_and_dots():
    labels = np.zeros((400, 9), int)
    labels[:300, 0] = labels[0, 2:7] = labels[5, 5] = 1
    assert measure(labels).table["length"].tolist() == [300, 5, 1]


CLASSES = np.array([[1, 1, 2, 0, 2], [1, 1, 1, 1, 1], [3, 3, 1, 1, 0]])


@pytest.mark.parametrize(
    ("classes", "found"),
    [
        (None, [3]),
        (2, [2, 2]),
        (0, [0, 0]),
        ([1, 2], [1, 2, 2]),
        ("all", [1, 2, 2, 3]),
        ("minor", [2, 0, 2, 3, 0]),
        (7, []),
    ],
)
def test_choosing_classes(classes, found):
    assert measure(CLASSES, classes).table["class"].tolist() == found


def test_numbered_objects_are_all_measured_and_many_classes_are_not():
    y, x = np.indices((40, 40))
    numbers = (y // 10 * 4 + x // 10 + 1) * (x > 2)
    assert measure(numbers).count == 16
    classes = np.random.default_rng(0).integers(0, 12, (40, 40))
    assert set(measure(classes).table["class"]) == {11}


def test_the_summary_leaves_out_small_and_masked_objects():
    summary = measure(
        CLASSES, "all", mask=np.indices(CLASSES.shape)[1] > 0, min_size=2, spacing=(2, 2)
    ).summary()
    assert summary == {
        "count": 1,
        "area": 28,
        "fraction": 7 / 12,
        "size": 7,
        "length": pytest.approx(68**0.5),
    }


@pytest.mark.parametrize("split", [False, True])
def test_nothing_and_everything(split):
    nothing = measure(np.zeros((4, 5), bool), split=split, image=np.ones((4, 5)))
    assert nothing.summary() == {"count": 0, "area": 0, "fraction": 0, "size": 0, "length": 0}
    assert measure(np.ones((4, 5)), split=split).summary()["size"] == 20
    assert measure(np.ones((4, 5)), "minor", split=split, mask=np.zeros((4, 5))).count == 0


def clumps(shape, count, radii, spacing, seed=0):
    """Discs or balls, most of which overlap another by up to 15 % of the distance between their centres."""
    random, extent = np.random.default_rng(seed), np.multiply(shape, spacing)
    centres, sizes = np.array([extent / 2]), np.array([radii[1]], float)
    while len(sizes) < count:
        radius, other, way = (
            random.uniform(*radii),
            random.integers(len(sizes)),
            random.normal(size=len(shape)),
        )
        centre = centres[other] + way / np.linalg.norm(way) * (radius + sizes[other]) * random.uniform(
            0.85, 1
        )
        centre = centre if random.random() < 0.8 else random.uniform(0, extent)
        is_clear = (np.linalg.norm(centres - centre, axis=1) >= 0.85 * (sizes + radius)).all()
        if is_clear and (centre > radius).all() and (centre < extent - radius - spacing).all():
            centres, sizes = np.vstack([centres, centre]), np.append(sizes, radius)
    grid, inside = np.ogrid[tuple(map(slice, shape))], np.zeros(shape, bool)
    for centre, radius in zip(centres, sizes, strict=True):
        inside |= (
            sum((axis * step - at) ** 2 for axis, step, at in zip(grid, spacing, centre, strict=True))
            <= radius**2
        )
    return inside


@pytest.mark.parametrize(
    ("shape", "radii", "spacing"),
    [
        ((300, 300), (6, 10), (1, 1)),
        ((450, 450), (6, 20), (1, 1)),
        ((60, 60, 60), (4, 6), (1, 1, 1)),
        ((40, 80, 80), (6, 8), (2, 1, 1)),
    ],
)
def test_touching_discs_and_balls_are_counted_within_two_percent(shape, radii, spacing):
    inside = clumps(shape, 100, radii, np.array(spacing))
    objects = measure(inside, split=True, spacing=spacing)
    assert measure(inside).count < 60
    assert abs(objects.count - 100) <= 2
    np.testing.assert_array_equal(objects.numbered > 0, inside)


def test_single_objects_stay_whole():
    inside = np.zeros((120, 600), bool)
    for i in range(10):
        inside[draw.ellipse(30.3, 30 + 60 * i, 4 + i, 22, rotation=0.3 * i)] = True
        inside[draw.disk((90, 30 + 60 * i), 25)] = True
    pits = np.random.default_rng(0).random(inside.shape) < 0.01
    assert measure(inside & ~(pits & ndimage.binary_erosion(inside, iterations=2)), split=True).count == 20


def test_splitting_keeps_classes_apart():
    labels = np.zeros((30, 70), int)
    for label_, x in [(1, 12), (1, 28), (5, 44)]:
        labels[draw.disk((15, x), 10)] = label_
    assert sorted(measure(labels, "all", split=True).table["class"]) == [1, 1, 5]


@pytest.mark.parametrize("split", [False, True])
def test_coins_under_a_plain_threshold(split):
    coins = data.coins()
    table = ndimage.gaussian_filter(
        ndimage.grey_opening(ndimage.median_filter(coins, 5), 70).astype(float), 15
    )
    assert measure(coins - table > 50, min_size=200, split=split).count == 24


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ({"labels": np.ones(5)}, InputError, "2-D or 3-D"),
        ({"labels": np.full((2, 2), 0.5)}, InputError, "whole numbers"),
        ({"labels": CLASSES, "image": np.ones((3, 5, 3))}, InputError, "shapes differ"),
        ({"labels": CLASSES, "spacing": (1, 0)}, UsageError, "spacing"),
        ({"labels": CLASSES, "classes": "largest"}, UsageError, "classes"),
    ],
)
def test_bad_arguments(arguments, error, cause):
    with pytest.raises(error, match=cause):
        fuzzyseg.measure(**arguments)
