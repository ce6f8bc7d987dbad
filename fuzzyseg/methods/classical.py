"""Plain fuzzy c-means, and the classical methods that add a pixel's neighbourhood to it.

A weighted sum of squared distances from a centre is the squared distance of the weighted mean, plus the
weighted variance. So each spatial term here is worked out once, as a mean image and a residual.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from fuzzyseg.core import filters
from fuzzyseg.core.fuzzy import squared_difference
from fuzzyseg.core.steps import Terms
from fuzzyseg.engine.method import Method, Parameter, Settings
from fuzzyseg.engine.scale import SPREAD
from fuzzyseg.engine.scene import Scene
from fuzzyseg.engine.solvers.fcm import Fcm, Levels, Prefilter
from fuzzyseg.methods.window_weights import difference_weighted, noise_chance, similarity_weighted
from fuzzyseg.runtime.compiler import kernel
from fuzzyseg.runtime.lanes import At, Planes, Slots, maximum, rint

_FEWEST_GREY_LEVELS = 32


def mean_image(scene: Scene, settings: Settings) -> Planes:
    return filters.box(scene.grid, settings.window)(scene.image)


def median_image(scene: Scene, settings: Settings) -> Planes:
    return filters.median(scene.grid, scene.image, settings.window)


@kernel
def _blend(
    at: At,
    work: Slots,
    sums: Slots,
    own: Planes,
    other: Planes,
    share: float,
    shares: Planes | None,
    residual: Planes,
) -> None:
    """Move `other` to the weighted mean of the two. `residual` comes in as the variance that `other` stands for."""
    weight = share if shares is None else shares[0, at]
    residual[0, at] = weight * (residual[0, at] + (1.0 - weight) * squared_difference(own, at, other, at))
    for channel in range(own.shape[0]):
        other[channel, at] = own[channel, at] + weight * (other[channel, at] - own[channel, at])


@kernel
def _squared_norm(
    at: At, work: Slots, sums: Slots, image: Planes, taken_from: Planes | None, out: Planes
) -> None:
    total = 0.0
    for channel in range(image.shape[0]):
        total += image[channel, at] * image[channel, at]
    out[0, at] = total if taken_from is None else maximum(taken_from[0, at] - total, 0.0)


def _blended(scene: Scene, settings: Settings, other: Planes, variance: Planes) -> tuple[Planes, Terms]:
    alpha = settings.params["alpha"]
    scene.grid.run(_blend, scene.image, other, alpha / (1 + alpha), None, variance)
    return other, Terms(residual=variance, unit=1.0 + alpha)


def with_neighbours(scene: Scene, settings: Settings) -> tuple[Planes, Terms]:
    grid, squares = scene.grid, scene.grid.planes(1)
    grid.run(_squared_norm, scene.image, None, squares)
    mean, variance = (
        filters.neighbour_mean(grid, planes, settings.window) for planes in (scene.image, squares)
    )
    grid.run(_squared_norm, mean, variance, variance)
    return _blended(scene, settings, mean, variance)


def _with_image(second: Prefilter, scene: Scene, settings: Settings) -> tuple[Planes, Terms]:
    return _blended(scene, settings, second(scene, settings), scene.grid.planes(1))


def _with_weighted_window(scene: Scene, settings: Settings) -> tuple[Planes, Terms]:
    means, variances = difference_weighted(scene, settings)
    return means, Terms(residual=variances)


def _with_noise_detection(scene: Scene, settings: Settings) -> tuple[Planes, Terms]:
    mean, residual = mean_image(scene, settings), scene.grid.planes(1)
    scene.grid.run(
        _blend, similarity_weighted(scene, settings), mean, 0.0, noise_chance(scene, settings), residual
    )
    return mean, Terms(residual=residual)


@kernel
def _round(at: At, work: Slots, sums: Slots, image: Planes, valid: Planes, black: float, grey: float) -> None:
    image[0, at] = (rint((image[0, at] - black) / grey) * grey + black) * valid[at]


def _rounded(scene: Scene, image: Planes) -> Planes:
    """To the 256 grey levels of the nominal range, unless the image spans so few that classes would merge."""
    scale = scene.scale
    if scene.channels == 1 and scale.grey * _FEWEST_GREY_LEVELS <= SPREAD:
        scene.grid.run(
            _round, image, scene.grid.valid, float(np.fmod(scale.black, 2 * scale.grey)), scale.grey
        )
    return image


def _enhanced(scene: Scene, settings: Settings) -> Planes:
    neighbours = filters.neighbour_mean(scene.grid, scene.image, settings.window)
    return _rounded(scene, _blended(scene, settings, neighbours, scene.grid.planes(1))[0])


def _fast_generalised(scene: Scene, settings: Settings) -> Planes:
    return _rounded(scene, similarity_weighted(scene, settings))


def alpha(default: float) -> Parameter:
    return Parameter("alpha", default, "weight of the neighbourhood against the pixel")


_LAMBDA_S = Parameter("lambda_s", 3.0, "distance, in pixels, over which a weight falls by e", lowest=0.001)
_lambda_g = partial(Parameter, "lambda_g", meaning="tolerance of grey differences", lowest=0.001)
AHMED = "Ahmed, Yamany, Mohamed, Farag and Moriarty 2002, IEEE Transactions on Medical Imaging 21(3):193-199"
CHEN_ZHANG = "Chen and Zhang 2004, IEEE Transactions on Systems, Man, and Cybernetics B 34(4):1907-1916"
_on_levels = partial(Method, fits_on_sample=True, gpu=True)
_on_pixels = partial(Method, plane_count=(6, 0), gpu=True)

METHODS = [
    _on_levels(
        "fcm",
        Levels,
        "Plain fuzzy c-means",
        "Clean images, and a baseline. It ignores where pixels are.",
        "Bezdek 1981, Pattern Recognition with Fuzzy Objective Function Algorithms, Plenum",
        window=None,
    ),
    _on_pixels(
        "fcm-s",
        partial(Fcm, spatial=with_neighbours),
        "Adds the neighbours' distances to a pixel's own",
        "Mild Gaussian noise. Set alpha to 3.8 to compare it with fcm-s1.",
        AHMED,
        reading="The default alpha is taken from secondary sources.",
        parameters=(alpha(0.85),),
    ),
    _on_pixels(
        "fcm-s1",
        partial(Fcm, spatial=partial(_with_image, mean_image)),
        "Adds the distance of the window's mean",
        "Gaussian noise on broad regions.",
        CHEN_ZHANG,
        parameters=(alpha(3.8),),
    ),
    _on_pixels(
        "fcm-s2",
        partial(Fcm, spatial=partial(_with_image, median_image)),
        "Adds the distance of the window's median",
        "Impulse noise on broad regions. Raise alpha if impulses survive: a pixel keeps 1/(1 + alpha) of one.",
        CHEN_ZHANG,
        parameters=(alpha(3.8),),
    ),
    _on_levels(
        "enfcm",
        partial(Levels, prefilter=_enhanced),
        "Clusters the histogram of a blend of each pixel and its neighbours",
        "Gaussian noise, when speed matters most.",
        "Szilagyi, Benyo, Szilagyi and Adam 2003, Proceedings of IEEE EMBS, 724-726",
        parameters=(alpha(3.8),),
    ),
    _on_levels(
        "fgfcm",
        partial(Levels, prefilter=_fast_generalised),
        "Clusters the histogram of a similarity-weighted mean",
        "Gaussian or light impulse noise, when speed matters most.",
        "Cai, Chen and Zhang 2007, Pattern Recognition 40(3):825-838",
        reading="The default lambda_g is taken from secondary sources.",
        parameters=(_LAMBDA_S, _lambda_g(6.0)),
    ),
    _on_pixels(
        "wfcm",
        partial(Fcm, spatial=_with_weighted_window),
        "Weighs the window's distances by grey difference",
        "A baseline for Lu and Ge's tables.",
        "Sha, He and Wang 2008, Fire Control and Command Control 33(12):34-36",
        reading="The paper was unavailable. The weights are a stand-in fitted to the accuracy that Lu and Ge report.",
    ),
    _on_pixels(
        "ndfcm",
        partial(Fcm, spatial=_with_noise_detection),
        "Blends the fgfcm image and the mean by each pixel's chance of being noise",
        "Gaussian or light impulse noise. It behaves much like fgfcm.",
        "Guo, Wang and Shen 2016, IET Image Processing 10(4):272-279",
        reading="The paper was unavailable. The formulas are rebuilt from later papers that describe it.",
        parameters=(
            Parameter("lambda_alpha", 1.0, "tolerance of the noise detector", lowest=0.001),
            _LAMBDA_S,
            _lambda_g(3.0),
        ),
    ),
]
