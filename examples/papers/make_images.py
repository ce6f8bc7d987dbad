"""Stand-ins for the papers' images that examples/images lacks: `python make_images.py out/phantom.png`."""

import sys
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import skimage.data
from matplotlib.cbook import get_sample_data


def phantom():
    """Lu and Ge's size and levels. Rising clockwise, they give about their baselines' errors at sigma 25."""
    return np.array([[0, 85], [255, 170]], np.uint8).repeat(122, 0).repeat(122, 1)


def mr():
    """A sagittal slice of a head, from Matplotlib's sample data."""
    with get_sample_data("s1045.ima.gz") as file:
        return np.frombuffer(file.read(), ">u2").reshape(256, 256).astype(np.uint8)


coins, photograph = skimage.data.coins, skimage.data.astronaut

if __name__ == "__main__":
    path = Path(sys.argv[1])
    iio.imwrite(path, globals()[path.stem]())
