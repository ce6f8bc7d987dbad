"""Write simulated data for the worked examples: `python make_scans.py FOLDER`."""

import sys
from pathlib import Path

import nibabel
import numpy as np
import tifffile
from make_images import head
from scipy import ndimage

from fuzzyseg import add_noise


def mri(folder):
    """A T1-like volume of 2 x 2 x 3 mm voxels, with Rician noise and a 30 % bias field."""
    image, truth = head(depth=48, side=96)
    image = add_noise((4 * image).astype(np.int16), rician=60, bias=0.3, value_range=(0, 4095))
    volumes = {"t1": image, "t1.truth": truth.astype(np.uint8), "brain": (truth > 0).astype(np.uint8)}
    for name, array in volumes.items():
        volume = nibabel.Nifti1Image(array.T, np.diag([2.0, 2.0, 3.0, 1.0]))
        volume.header.set_xyzt_units("mm")
        nibabel.save(volume, folder / f"{name}.nii.gz")


def wells(folder):
    """Two-channel 12-bit fields of view at 0.65 um a pixel. Channel 1 shows nuclei, some of which touch."""
    folder.mkdir(exist_ok=True)
    random = np.random.default_rng(0)
    y, x = np.mgrid[:256, :256]
    for well, count in {"A01": 8, "A02": 20, "B01": 35, "B02": 0}.items():
        distance = np.full(x.shape, np.inf)
        for _ in range(count):
            row, column = random.choice(np.argwhere(distance[10:-10, 10:-10] > 14)) + 10
            distance = np.minimum(distance, np.hypot(y - row, x - column))
        channels = np.stack([300 + 500 * (distance < 8), 400 + 200 * (distance < 18)]).astype(np.uint16)
        tifffile.imwrite(
            folder / f"{well}.tif",
            add_noise(channels, gaussian=120, value_range=(0, 4095), channel_axis=0),
            imagej=True,
            resolution=(1 / 0.65, 1 / 0.65),
            metadata={"axes": "CYX", "unit": "um"},
        )


def core(folder):
    """CT slices of a rock, a file each and without a pixel size. A fifth of the volume is pores."""
    folder.mkdir(exist_ok=True)
    grains = ndimage.gaussian_filter(np.random.default_rng(2).normal(size=(40, 96, 96)), 3)
    volume = np.where(grains < np.quantile(grains, 0.2), 9000, 21000).astype(np.uint16)
    for number, plane in enumerate(add_noise(volume, gaussian=3500), 1):
        tifffile.imwrite(folder / f"slice_{number}.tif", plane)


def geotiff(folder):
    """Four bands at 10 m in UTM zone 32N: water, forest and bare soil, with a corner of nodata.

    They are written as one file, and as a file for each band.
    """
    relief = ndimage.gaussian_filter(np.random.default_rng(1).normal(size=(300, 400)), 18)
    truth = np.digitize(relief, np.quantile(relief, [0.25, 0.7])) + 1
    truth[np.add(*np.indices(truth.shape)) < 120] = 0
    spectra = np.array([(0, 0, 0, 0), (600, 700, 500, 400), (500, 800, 600, 3000), (1300, 1600, 1900, 2600)])
    scene = add_noise(
        spectra[truth].astype(np.uint16),
        gaussian=400,
        value_range=(1, 10000),
        mask=truth > 0,
        channel_axis=-1,
    )
    georeferencing = [
        (33550, "d", 3, (10, 10, 0)),  # pixel scale
        (33922, "d", 6, (0, 0, 0, 500_000, 5_200_000, 0)),  # tie point
        (34735, "H", 16, (1, 1, 0, 3, 1024, 0, 1, 1, 1025, 0, 1, 1, 3072, 0, 1, 32632)),  # EPSG:32632
        (42113, "s", 0, "0"),  # nodata
    ]
    tifffile.imwrite(
        folder / "scene.tif", scene, photometric="minisblack", planarconfig="contig", extratags=georeferencing
    )
    tifffile.imwrite(folder / "scene.truth.tif", truth.astype(np.uint8), extratags=georeferencing)
    (folder / "bands").mkdir(exist_ok=True)
    for name, band in zip(("blue", "green", "red", "nir"), np.moveaxis(scene, -1, 0), strict=True):
        tifffile.imwrite(folder / "bands" / f"{name}.tif", band, extratags=georeferencing)


if __name__ == "__main__":
    target = Path(sys.argv[1])
    target.mkdir(parents=True, exist_ok=True)
    mri(target)
    wells(target / "wells")
    core(target / "core")
    geotiff(target)
