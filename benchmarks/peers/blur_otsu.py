"""The usual script: blur the PNG named with a Gaussian, and cut it into four classes by multi-Otsu."""

import sys

from imageio.v3 import imread, imwrite
from numpy import digitize
from scipy.ndimage import gaussian_filter
from skimage.filters import threshold_multiotsu

blurred = gaussian_filter(imread(sys.argv[1]), sigma=2)
thresholds = threshold_multiotsu(blurred, classes=4)
imwrite("otsu.png", digitize(blurred, thresholds).astype("uint8"), compress_level=1)
