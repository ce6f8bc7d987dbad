"""The usual script: label the PNG named, and write each object's area, centroid, box and any further properties."""

import csv
import sys

from imageio.v3 import imread
from skimage.measure import label, regionprops_table

properties = ["label", "area", "centroid", "bbox", *sys.argv[2:]]
table = regionprops_table(label(imread(sys.argv[1]) > 0), properties=properties)
with open("regions.csv", "w", newline="") as file:  # noqa: PTH123
    csv.writer(file).writerows([table, *zip(*(column.tolist() for column in table.values()), strict=True)])
