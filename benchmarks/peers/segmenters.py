"""What people use instead: each function turns a case into labels."""

from collections.abc import Callable

import numpy as np
import skfuzzy
from scipy import ndimage
from skimage import color, filters, morphology, restoration
from sklearn.cluster import KMeans
from sklearn.mixture import GaussianMixture

from benchmarks.labelled import Case

Peer = Callable[[Case], np.ndarray]


def _grey(case: Case, blur: float = 0) -> np.ndarray:
    """From 0 to 1."""
    grey = case.image.mean(-1, np.float32) if case.channel_axis else np.float32(case.image)
    return ndimage.gaussian_filter((grey - grey.min()) / np.ptp(grey), blur)


def _drawn(case: Case, values: np.ndarray, count: int) -> np.ndarray:
    return np.random.default_rng(0).choice(case.inside(values), count).reshape(count, -1)


def _otsu(case: Case, grey: np.ndarray) -> np.ndarray:
    return np.digitize(grey, filters.threshold_multiotsu(case.inside(grey), case.classes, nbins=128))


def _li(case: Case, grey: np.ndarray) -> np.ndarray:
    return grey > filters.threshold_li(case.inside(grey), tolerance=np.ptp(grey) / 1000)


def _sauvola(case: Case) -> np.ndarray:
    grey = _grey(case)
    return grey > filters.threshold_sauvola(grey, 31, r=0.5)


def _top_hat_and_li(case: Case) -> np.ndarray:
    grey = _grey(case, 1)
    return _li(case, grey - ndimage.uniform_filter(ndimage.grey_opening(grey, 101), 51))


def _fuzzy_memberships(case: Case, grey: np.ndarray) -> np.ndarray:
    centers = skfuzzy.cmeans(_drawn(case, grey, 20_000).T, case.classes, 2, 1e-4, 300, seed=0)[0][:, 0]
    nearness = 1 / (np.subtract.outer(centers, grey) ** 2 + 1e-12)
    return nearness / nearness.sum(0)


def _frfcm(case: Case) -> np.ndarray:
    grey = _grey(case)
    grey = morphology.reconstruction(ndimage.grey_erosion(grey, 3), grey)
    grey = morphology.reconstruction(ndimage.grey_dilation(grey, 3), grey, "erosion")
    return np.argmax([ndimage.median_filter(plane, 3) for plane in _fuzzy_memberships(case, grey)], 0)


def _predicted(case: Case, model: KMeans | GaussianMixture, values: np.ndarray, count: int) -> np.ndarray:
    model.set_params(random_state=0).fit(_drawn(case, values, count))
    return model.predict(values.reshape(case.truth.size, -1)).reshape(case.truth.shape)


def _blurred_features(case: Case) -> np.ndarray:
    """Lab for colour, and else the channels themselves."""
    channels = np.atleast_3d(case.image)
    features = color.rgb2lab(channels) if channels.shape[-1] == 3 else channels.astype(float)
    return ndimage.gaussian_filter(features, 1, axes=(0, 1)) / features.std()


def _after_total_variation(weight: float) -> Peer:
    return lambda case: _otsu(case, restoration.denoise_tv_chambolle(_grey(case), weight))


AGAINST_NOISE: dict[str, Peer] = {
    "scikit-fuzzy": lambda case: _fuzzy_memberships(case, _grey(case)).argmax(0),
    "Otsu": lambda case: _otsu(case, _grey(case)),
    "mixture": lambda case: _predicted(case, GaussianMixture(case.classes), _grey(case), 20_000),
    "median, Otsu": lambda case: _otsu(case, ndimage.median_filter(_grey(case), 3)),
    "total variation 0.1, Otsu": _after_total_variation(0.1),
    "total variation 0.3, Otsu": _after_total_variation(0.3),
    "FRFCM": _frfcm,
    "Sauvola": _sauvola,
}
IN_THE_TRADES: dict[str, Peer] = {
    "Otsu": AGAINST_NOISE["Otsu"],
    "blur, Otsu": lambda case: _otsu(case, _grey(case, 1.5)),
    "blur, k-means": lambda case: _predicted(
        case, KMeans(case.classes, n_init=3), _blurred_features(case), 8000
    ),
    "blur, mixture": lambda case: _predicted(
        case, GaussianMixture(case.classes, reg_covar=1e-4), _blurred_features(case), 8000
    ),
    "blur, Li": lambda case: _li(case, _grey(case, 1)),
    "top-hat, Li": _top_hat_and_li,
    "Sauvola": _sauvola,
}
FOR_TWO_CLASSES = ("blur, Li", "top-hat, Li", "Sauvola")
