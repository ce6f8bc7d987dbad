"""How far each reading of Lu and Ge's AGWRFCM is from their tables: `python readings.py`."""

from pathlib import Path

import imageio.v3 as iio
import numpy as np
from make_images import coins, mr, phantom

import fuzzyseg
from fuzzyseg import metrics

READINGS = {
    "as printed, on 0..255": {},
    "as printed, on 0..1": {"softness": 255},
    "differences over 8": {"softness": 8},
    "differences over 16": {"softness": 16},
    "differences over 32": {"softness": 32},
    "squared differences": {"power": 2},
    "window without its centre": {"without_centre": True},
    "each member's own window mean": {"own_mean": True},
    "bandwidth after the filter": {"of_input": False},
}
# SA by window and sigma. Above sigma 40, Table 6 loses a class.
TABLE_1 = {(3, 25): 0.9995, (3, 35): 0.9991, (3, 45): 0.9890, (3, 50): 0.9847}
TABLE_6 = {
    **{(3, 10): 0.9998, (5, 10): 0.9988, (7, 10): 0.9981, (9, 10): 0.9973, (11, 10): 0.9960},
    **{(3, 40): 0.9934, (5, 40): 0.9924, (7, 40): 0.9904, (9, 40): 0.9864, (11, 40): 0.9845},
}
# Their images are not ours, so these are margins: of Vpc over FCM_S2, and of PSNR over the Euclidean distance.
TABLES_2_AND_3 = [(coins(), 0.02, 0.0018), (mr(), 0.08, 0.0027)]
SHAPES, CAMERA = (
    iio.imread(Path(__file__).parents[1] / f"images/{name}.png") for name in ("shapes", "camera")
)
TABLE_4 = [
    (image, classes, sigma, margin)
    for image, classes, margins in [
        (SHAPES, 4, (0.59, 0.86)),
        (CAMERA, 3, (0.05, 0.10)),
        (mr(), 3, (0.21, 0.13)),
    ]
    for sigma, margin in zip((10, 40), margins, strict=True)
]


def methods(softness=1, power=1, without_centre=False, own_mean=False, of_input=True):
    """One reading, with the Euclidean and with the robust distance."""

    class Euclidean(fuzzyseg.NumpyFcm):
        def members(self, image):
            windows = self.windows(image)
            return np.delete(windows, windows.shape[-1] // 2, -1) if without_centre else windows

        def filtered(self, pixels):  # equations 4 to 9
            members = self.members(pixels)
            mean = members.mean(-1)
            differences = self.members(pixels - mean) if own_mean else members - mean[..., None]
            penalties = abs(differences / softness) ** power
            image = np.average(members, -1, np.exp(penalties.min(-1, keepdims=True) - penalties))
            self.bandwidth = (pixels if of_input else image).var()  # equation 12
            return image

    class Robust(Euclidean):
        def costs(self, centers):  # equations 10 and 11
            return 1 - np.exp(-self.distances(centers) / self.bandwidth)

        def pulls(self, centers):  # equation 16
            return self.u**self.m * (1 - self.costs(centers)), self.pixels

    return Euclidean.as_method("euclidean"), Robust.as_method("robust")


def segmented(clean, classes, method, window=3, **noise):
    noisy = fuzzyseg.add_noise(clean, seed=1, **noise)
    return fuzzyseg.segment(noisy, classes, method=method, window=window, as_is=True, tol=1e-3)


def misses(euclidean, robust):
    """The mean absolute difference from each table."""

    def sa(window, sigma):
        return metrics.agreement(segmented(phantom(), 4, robust, window, gaussian=sigma).labels, phantom()).sa

    def vpc_margin(clean, share):
        own, rival = (segmented(clean, 3, method, salt_pepper=share) for method in (robust, "fcm-s2"))
        return (own.memberships**2 - rival.memberships**2).sum(0).mean()

    def psnr_margin(clean, classes, sigma):
        own, rival = (
            segmented(clean, classes, m, gaussian=sigma, salt_pepper=0.02) for m in (robust, euclidean)
        )
        return metrics.psnr(own.render(), clean) - metrics.psnr(rival.render(), clean)

    tables = [
        *([sa(*case) - published for case, published in table.items()] for table in (TABLE_1, TABLE_6)),
        [vpc_margin(*case) - published for *case, published in TABLES_2_AND_3],
        [psnr_margin(*case) - published for *case, published in TABLE_4],
    ]
    return [np.abs(table).mean() for table in tables]


if __name__ == "__main__":
    print(f"{'mean miss':30}", *(f"{title:>12}" for title in ("1: SA", "6: SA", "2, 3: Vpc", "4: dB")))
    for name, reading in READINGS.items():
        print(f"{name:30}", *(f"{miss:12.4f}" for miss in misses(*methods(**reading))), flush=True)
