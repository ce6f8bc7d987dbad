"""Methods written on the NumPy base, against the built-in ones that have the same formulas."""

import numpy as np
import pytest

import fuzzyseg
from tests.images import noisy, quadrants


class WithMean(fuzzyseg.NumpyFcm):
    def costs(self, centers):
        return self.distances(centers) + 3.8 * self.distances(centers, self.windows(self.pixels).mean(-1))

    def pulls(self, centers):
        return self.u**self.m, (self.pixels + 3.8 * self.windows(self.pixels).mean(-1)) / 4.8


class LocalInformation(fuzzyseg.NumpyFcm):
    def costs(self, centers):
        steps = np.indices((3,) * self.valid.ndim).reshape(self.valid.ndim, -1) - 1
        weights = steps.any(0) / (1 + np.linalg.norm(steps, axis=0))
        distances = self.distances(centers)
        return distances + self.windows((1 - self.u) ** self.m * distances) @ weights


GREY = noisy(40 + 55 * quadrants((24, 30)), 15)
INPUTS = {
    "grey": (GREY, {}),
    "colour": (np.stack([GREY, GREY // 2, 255 - GREY], -1), {"channel_axis": -1, "color_space": "rgb"}),
    "volume": (np.stack([GREY, GREY, GREY[::-1]]), {}),
}


@pytest.mark.parametrize("kind", INPUTS)
@pytest.mark.parametrize(("name", "solver"), [("fcm-s1", WithMean), ("flicm", LocalInformation)])
def test_it_follows_the_built_in_method(name, solver, kind):
    image, keywords = INPUTS[kind]
    keywords = keywords | {"centers": [50, 90, 160, 190], "fuzziness": 1.8, "tol": 0, "max_iter": 8}
    built_in, written = (
        fuzzyseg.segment(image, method=m, **keywords) for m in (name, solver.as_method("mine"))
    )
    np.testing.assert_allclose(written.centers, built_in.centers, atol=0.01)
    np.testing.assert_allclose(written.objective, built_in.objective, rtol=1e-4)
    assert (written.labels == built_in.labels).all()


def test_it_sees_the_grey_levels_of_any_sample_type():
    seen = []

    class Watching(fuzzyseg.NumpyFcm):
        def filtered(self, pixels):
            seen.append(pixels)
            return pixels

    for image in (GREY, GREY.astype(np.uint16) * 257, GREY / 255):
        fuzzyseg.segment(image, 4, method=Watching.as_method("mine"))
        np.testing.assert_allclose(seen.pop(), GREY[None], atol=1e-3)


def test_masked_pixels_have_no_say_and_a_model_gives_the_same_labels():
    method, mask = LocalInformation.as_method("mine"), np.indices(GREY.shape).sum(0) > 9
    dark, bright = (
        fuzzyseg.segment(np.where(mask, GREY, fill).astype(np.uint8), 4, method=method, mask=mask)
        for fill in (0, 255)
    )
    assert (dark.centers == bright.centers).all()
    assert ((dark.labels > 0) == mask).all()
    assert (fuzzyseg.segment(GREY, model=dark.model, mask=mask).memberships == dark.memberships).all()


@pytest.mark.parametrize(
    ("hook", "returned", "cause"),
    [
        ("costs", np.ones((24, 30)), r"costs gave the shape \(24, 30\); it must give \(4, 24, 30\)"),
        ("filtered", np.full((1, 24, 30), np.nan), "filtered gave NaN"),
        ("pulls", (np.ones((4, 24, 30)), np.full((1, 24, 30), np.inf)), "pulls gave NaN or infinity"),
    ],
)
def test_a_slip_is_named(hook, returned, cause):
    solver = type("Mine", (fuzzyseg.NumpyFcm,), {hook: lambda *_: returned})
    with pytest.raises(fuzzyseg.InputError, match=cause):
        fuzzyseg.segment(GREY, 4, method=solver.as_method("mine"))
