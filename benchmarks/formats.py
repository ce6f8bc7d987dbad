"""The default method's whole command on 16.8 million pixels in each format, beside a grey PNG."""

import math
from collections.abc import Iterator
from pathlib import Path

import imageio.v3 as iio
import nibabel
import numpy as np
import rasterio
import rasterio.shutil
import tifffile

from benchmarks import inputs
from benchmarks.inputs import LARGE, VOLUME
from benchmarks.timing import command, print_table

_GEOREFERENCED = {
    "geo.tif": {"driver": "GTiff", "tiled": True, "compress": "deflate", "zlevel": 1},
    "lerc.tif": {"driver": "GTiff", "tiled": True, "compress": "lerc"},
    "mosaic.vrt": {"driver": "VRT"},
    "envi.img": {"driver": "ENVI"},
    "geo.jp2": {"driver": "JP2OpenJPEG", "quality": 100, "reversible": True},
}


def _inputs() -> Iterator[str]:
    """Writes each input, and gives the arguments that name it."""
    grey, deep, colour = (inputs.image(LARGE, 4, kind) for kind in ("uint8", "uint16", "rgb"))
    volume = inputs.image(VOLUME)
    for name, write in {
        "grey.png": lambda name: inputs.png(name, grey),
        "16-bit.png": lambda name: inputs.png(name, deep),
        "rgb.png": lambda name: inputs.png(name, colour),
        "rgb.jpg": lambda name: iio.imwrite(name, colour, quality=90),
        "16-bit.tif": lambda name: tifffile.imwrite(name, deep),
        "tiled-deflate.tif": lambda name: tifffile.imwrite(name, deep, tile=(256, 256), compression="zlib"),
        "float.npy": lambda name: np.save(name, inputs.image(LARGE, 4, "float32")),
        "stack.tif": lambda name: tifffile.imwrite(name, volume, imagej=True, metadata={"axes": "ZYX"}),
        "volume.nii.gz": nibabel.Nifti1Image(volume, np.eye(4)).to_filename,
    }.items():
        write(name)
        yield name

    Path("slices").mkdir()
    for z, plane in enumerate(volume):
        inputs.png(f"slices/{z}.png", plane)
    yield "slices --stack"

    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 500_000, 0, -10, 5_000_000)}
    with rasterio.open("source.tif", "w", "GTiff", *LARGE, 1, dtype=grey.dtype, **place) as source:
        source.write(grey, 1)
    for name, options in _GEOREFERENCED.items():
        rasterio.shutil.copy("source.tif", name, **options)
        yield name


def _rows() -> Iterator[list]:
    plain = None
    for arguments in _inputs():
        seconds, peak = command("segment", *arguments.split(), "-c", 4, repeats=2)
        plain = plain or seconds
        yield [f"`{arguments}`", seconds, seconds / plain, round(peak / math.prod(LARGE))]


def report() -> None:
    print_table(["Input", "Seconds", "Over `grey.png`", "Bytes a pixel"], _rows())
