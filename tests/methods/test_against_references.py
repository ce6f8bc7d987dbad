"""Every published method against a literal transcription of its formulas."""

import numpy as np
import pytest
from skimage import color, segmentation

import fuzzyseg
from fuzzyseg.core.morphology import watershed
from fuzzyseg.methods.colony import ant_colony
from fuzzyseg.methods.registry import METHODS
from tests import reference
from tests.images import quadrants

PUBLISHED = [name for name in METHODS if name != "adaptive"]
COLOURS = np.array([[35.0, 50, 30], [140, 60, 90], [110, 170, 150], [215, 205, 190]])
OHTA = np.array([[1 / 3, 1 / 3, 1 / 3], [1 / 2, 0, -1 / 2], [-1 / 4, 1 / 2, -1 / 4]])
ITERATIONS = 6

# shape, channels, masked, fuzziness, window
CASES = {
    "plane": ((20, 24), 1, False, 2.0, 3),
    "crisp": ((20, 24), 1, False, 1.1, 3),
    "soft-wide": ((20, 24), 1, False, 3.0, 5),
    "masked": ((21, 23), 1, True, 2.0, 5),
    "colour": ((20, 24), 3, False, 2.0, 3),
    "volume": ((5, 12, 14), 1, False, 2.0, 3),
    "everything": ((5, 12, 14), 3, True, 1.5, 5),
}


def example(shape, channels, masked):
    rng = np.random.default_rng(6)  # no filtered value is within float32 rounding of half a grey level
    levels = COLOURS if channels == 3 else COLOURS.mean(1, keepdims=True)
    image = np.moveaxis(levels[quadrants(shape)], -1, 0) + rng.normal(0, 12, (channels, *shape))
    valid = np.ones(shape, bool)
    if masked:
        valid = rng.random(shape) > 0.15
        valid[..., 2:7, 3:8] = False
        valid[..., 4, 5] = True  # no valid neighbour in its plane
    return image.clip(1, 254), valid, levels + 6


def to_features(name, colours):
    """Of colours whose channels come last."""
    if colours.shape[-1] == 1 or name not in reference.RELIEFS:
        return colours
    return colours @ OHTA.T if name == "aco-watershed" else color.rgb2lab(colours / 255)


def check(name, case, params):
    shape, channels, masked, fuzziness, window = CASES[case]
    image, valid, start = example(shape, channels, masked)
    window = window if METHODS[name].window else None
    options = {"method": name, "fuzziness": fuzziness, "window": window, "params": params}
    result = fuzzyseg.segment(
        image, centers=start, mask=valid, channel_axis=0, tol=0, max_iter=ITERATIONS, **options
    )
    if name in reference.RELIEFS:
        params = params | {"regions": result._whole_solver().regions.reshape(shape)}
    if name == "aco-watershed":
        image = np.moveaxis(to_features(name, np.moveaxis(image, 0, -1)), -1, 0)
    centers, memberships = reference.REFERENCES[name](
        image, valid, to_features(name, start), m=fuzziness, window=window, iterations=ITERATIONS, **params
    )

    order = result.model.order
    found = to_features(name, result.centers.reshape(centers.shape))
    np.testing.assert_allclose(found, centers[order], rtol=0, atol=1e-4 * 255)
    memberships = memberships[order]
    runner_up, best = np.sort(memberships, 0)[-2:]
    is_clear = best - runner_up > 0.02
    np.testing.assert_array_equal(result.labels[is_clear], memberships.argmax(0)[is_clear] + 1)
    np.testing.assert_allclose(result.memberships, memberships, rtol=0, atol=5e-3)
    assert not result.labels[~valid].any()

    if name == "sfcm":
        assert result.objective is None
    else:
        # These references work on 0..1 and in CIELAB's 0..100, and ours is in the image's own units.
        unit = 255 if name == "fcm-gf" else 2.55 if name == "sffcm" and channels == 3 else 1
        expected = np.array(reference.OBJECTIVES[:ITERATIONS]) * unit**2
        np.testing.assert_allclose(result.objective, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("name", PUBLISHED)
def test_method_follows_its_formulas(name, case):
    check(name, case, {})


@pytest.mark.parametrize(
    ("name", "parameter"),
    [
        (name, parameter)
        for name in PUBLISHED
        if name not in reference.RELIEFS
        for parameter in METHODS[name].parameters
    ],
    ids=lambda value: getattr(value, "name", value),
)
def test_parameter_reaches_the_formulas(name, parameter):
    value = parameter.choices[-1] if parameter.choices else 0.7 * (parameter.default or 5)
    check(name, "masked", {parameter.name: value})


@pytest.mark.parametrize("case", ["plane", "masked", "colour", "everything"])
@pytest.mark.parametrize("name", reference.RELIEFS)
def test_relief_follows_its_formulas(name, case):
    image, valid, _ = example(*CASES[case][:3])
    result = fuzzyseg.segment(image, 4, method=name, mask=valid, channel_axis=0)
    relief = result._whole_solver().relief().reshape(valid.shape)
    if name == "aco-watershed":
        image = np.moveaxis(to_features(name, np.moveaxis(image, 0, -1)), -1, 0)
        relief = relief / result.model.scale.gain
    expected = reference.RELIEFS[name](image, valid)
    np.testing.assert_allclose(relief[valid], expected[valid], rtol=0, atol=1e-3 * expected.max())


@pytest.mark.parametrize("shape", [(1, 40, 50), (9, 12, 14)])
def test_watershed_agrees_with_scikit_image(shape):
    relief = np.random.default_rng(0).random(shape, np.float32)
    ours = watershed(relief, np.ones(shape, bool)).squeeze()
    theirs = segmentation.watershed(relief.squeeze(), connectivity=ours.ndim)
    assert len(set(zip(ours.flat, theirs.flat, strict=True))) == ours.max() == theirs.max()


def test_watershed_shares_a_plateau_and_joins_a_flat_minimum():
    relief = np.array([[[0, 0, 5, 5, 5, 5, 1, 1]]], np.float32)
    assert watershed(relief, relief >= 0).ravel().tolist() == [1, 1, 1, 1, 2, 2, 2, 2]


@pytest.mark.parametrize("spread", [4, 12, 25])
def test_colony_follows_its_rules(spread):
    rng = np.random.default_rng(spread)
    ants, weights = (
        COLOURS[rng.integers(0, 4, 400)] + rng.normal(0, spread, (400, 3)),
        rng.uniform(1, 20, 400),
    )
    np.testing.assert_allclose(
        ant_colony(ants, weights, 25, 0.01), reference.ant_colony(ants, weights), atol=1e-6
    )
