"""Lu and Ge's methods: an adaptive grey-weighted filter, then one of three distances."""

from __future__ import annotations

from functools import partial

from fuzzyseg.core.grid import Grid
from fuzzyseg.engine.method import Method, Parameter
from fuzzyseg.engine.scene import Scene
from fuzzyseg.engine.solvers.fcm import Levels, variance_bandwidth
from fuzzyseg.methods.window_weights import grey_weighted
from fuzzyseg.runtime.lanes import Planes


def _fixed_bandwidth(grid: Grid, image: Planes, scene: Scene) -> float:
    return (150 * scene.scale.grey) ** 2


def _variance_of_input(grid: Grid, image: Planes, scene: Scene) -> float:
    return variance_bandwidth(scene.grid, scene.image, scene)


_SCALE = (
    "The paper gives no intensity scale or norm. The default softness is fitted to its tables; "
    "1 is its formula on 0..255, and 255 on 0..1."
)
_filtered = partial(Levels, prefilter=grey_weighted)
_method = partial(
    Method,
    use="Gaussian and impulse noise on broad regions. Widen the window to 5 or 7 above sigma 50.",
    citation="Lu and Ge 2018, CAAI Transactions on Intelligent Systems 13(4):584-593",
    parameters=(Parameter("softness", 16.0, "grey levels over which a weight falls by e", lowest=0.001),),
    fits_on_sample=True,
    gpu=True,
)

METHODS = [
    _method(
        "agwrfcm",
        partial(_filtered, bandwidth=_variance_of_input),
        "Adaptive grey weighting with a robust distance",
        reading=f"{_SCALE} The bandwidth is the variance of the input, not of the filtered image.",
    ),
    _method("agwfcm", _filtered, "Adaptive grey weighting with the Euclidean distance", reading=_SCALE),
    _method(
        "agwkfcm",
        partial(_filtered, bandwidth=_fixed_bandwidth),
        "Adaptive grey weighting with a Gaussian kernel",
        reading=f"{_SCALE} Nor does it give the bandwidth; 150 grey levels is used.",
    ),
]
