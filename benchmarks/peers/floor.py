"""The floor: a Python command that only starts, reads each PNG named, and writes a mask of it."""

import sys

import click  # noqa: F401  (any command-line tool pays for this import)
from imageio.v3 import imread, imwrite

for name in sys.argv[1:]:
    mask = imread(name) >= 100
    imwrite("floor.png", mask.astype("uint8"), compress_level=1)
