"""Scores of a segmentation: agreement with a truth, validity of memberships, fidelity of the picture.

An undefined score is NaN. Arrays are read a block at a time, so scoring needs little memory, and
`overlap` and `partition_sums` give totals that can be added over the frames or chunks of one image.
"""

from fuzzyseg.metrics.fidelity import mssim, psnr
from fuzzyseg.metrics.matching import Agreement, Overlap, agreement, overlap
from fuzzyseg.metrics.validity import PartitionSums, partition_sums, vpc, vpe, vxb

__all__ = [
    "Agreement",
    "Overlap",
    "PartitionSums",
    "agreement",
    "mssim",
    "overlap",
    "partition_sums",
    "psnr",
    "vpc",
    "vpe",
    "vxb",
]
