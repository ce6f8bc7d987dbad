"""The default method beside ANTs Atropos, which must be on the PATH. BRAIN is a skull-stripped T1 NIfTI file."""

from pathlib import Path

import click
import nibabel
import numpy as np

from benchmarks.inputs import EXISTING_PATH
from benchmarks.timing import Ratio, command, print_ratios, process

ONLY_BY_NAME = True
_OPTIONS = "-d 3 -x mask.nii.gz -i KMeans[3] -m [0.3,1x1x1] -c [5,0] -o atropos.nii.gz"


@click.argument("brain", type=EXISTING_PATH)
def report(brain: Path) -> None:
    volume = nibabel.load(brain)
    mask = (np.asarray(volume.dataobj) > 0).astype(np.uint8)
    nibabel.Nifti1Image(mask, volume.affine).to_filename("mask.nii.gz")
    atropos = process("Atropos", "-a", brain, *_OPTIONS.split()).seconds
    ours = command("segment", brain, "-c", 4, "-o", "brain.nii.gz").seconds
    print_ratios([Ratio("ANTs Atropos s / `segment`", atropos, ours, ">= 8")])
