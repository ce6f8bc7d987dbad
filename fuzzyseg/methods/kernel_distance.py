"""Kernel fuzzy c-means: the cost 1 - K is bounded, so outliers pull little on a centre."""

from __future__ import annotations

from functools import partial

from fuzzyseg.core.steps import SecondImage, Terms
from fuzzyseg.engine.method import Method, Parameter
from fuzzyseg.engine.scene import Scene
from fuzzyseg.engine.settings import Settings
from fuzzyseg.engine.solvers.fcm import Fcm, Levels, Prefilter, deviation_bandwidth
from fuzzyseg.methods.classical import CHEN_ZHANG, alpha, mean_image, median_image
from fuzzyseg.runtime.lanes import Planes

BANDWIDTH_READING = "The bandwidth is the standard deviation of the squared distances from the image's mean."


def _with_second(second: Prefilter, scene: Scene, settings: Settings) -> tuple[Planes, Terms]:
    params = settings.params
    return scene.image, Terms(
        second=SecondImage(second(scene, settings), params["alpha"], params.get("beta", 0.0))
    )


class _WithSecondImage(Fcm):
    start = Fcm.start_from_median


with_mean = partial(_with_second, mean_image)
with_median = partial(_with_second, median_image)
_kernel_fcm = partial(_WithSecondImage, bandwidth=deviation_bandwidth)
_method = partial(Method, citation=CHEN_ZHANG, reading=BANDWIDTH_READING, gpu=True)

METHODS = [
    _method(
        "kfcm",
        partial(Levels, bandwidth=deviation_bandwidth),
        "Fuzzy c-means with a Gaussian kernel",
        "Centres that outliers do not move. It ignores where pixels are.",
        window=None,
        fits_on_sample=True,
    ),
    _method(
        "kfcm-s1",
        partial(_kernel_fcm, spatial=with_mean),
        "kfcm plus the kernel distance of the window's mean",
        "Gaussian noise on broad regions.",
        parameters=(alpha(3.8),),
    ),
    _method(
        "kfcm-s2",
        partial(_kernel_fcm, spatial=with_median),
        "kfcm plus the kernel distance of the window's median",
        "Impulse noise on broad regions.",
        parameters=(alpha(3.8),),
    ),
    _method(
        "kgfcm-s1",
        partial(_kernel_fcm, spatial=with_mean),
        "kfcm-s1 with a reward for crisp memberships",
        "Gaussian noise on broad regions; a baseline for icdfcm.",
        citation="Zhao, Jiao and Liu 2013, Digital Signal Processing 23(1):184-199",
        reading=f"The paper was unavailable; the update follows its non-kernel form. {BANDWIDTH_READING}",
        parameters=(alpha(4.0), Parameter("beta", 0.9, "strength of the reward", highest=1)),
    ),
]
