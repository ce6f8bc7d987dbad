"""Small seeded pictures, and files of them made by other libraries."""

import itertools
import pickle

import nibabel
import numpy as np
import pydicom
import rasterio
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid

from fuzzyseg.formats import Image

OBLIQUE = np.array([[0, -0.8, 0.6, 10], [2, 0, 0, -20], [0, 0.6, 0.8, 30], [0, 0, 0, 1.0]]) @ np.diag(
    [1, 1, 3, 1]
)
UTM = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 500_000, 0, -20, 4_100_000)}


def noise(*shape, dtype="u1", low=0, high=256, seed=0):
    return np.random.default_rng(seed).integers(low, high, shape).astype(dtype)


def labels_for(image):
    return noise(image.shape[0], 1, *image.shape[2:], high=5, seed=1)


def blank(*shape):
    """An image of this (T, C, Z, Y, X) shape, or the end of one, that has no geometry."""
    return Image(np.zeros((1,) * (5 - len(shape)) + shape, np.uint8))


def plane(image):
    """The only slice, as (Y, X) or (Y, X, C)."""
    assert image.shape[0] == image.shape[2] == 1
    return image.pixels[0, 0, 0] if image.shape[1] == 1 else np.moveaxis(image.pixels[0, :, 0], 0, -1)


def regions(shape, block):
    spans = [
        [slice(i, i + step) for i in range(0, n, step)] for n, step in zip(shape[2:], block, strict=True)
    ]
    return list(itertools.product(range(shape[0]), itertools.product(*spans)))


def assert_blocks_equal(stored, pixels, valid=None):
    stored = pickle.loads(pickle.dumps(stored))
    assert (stored.shape, stored.dtype) == (pixels.shape, pixels.dtype)
    for t, region in regions(stored.shape, (3, 23, 19)):
        block, block_valid = stored.read(t, region)
        np.testing.assert_array_equal(block, pixels[t, :, *region], strict=True)
        assert np.all(
            (True if block_valid is None else block_valid) == (True if valid is None else valid[t, *region])
        )


def save_nifti(path, array, affine=OBLIQUE):
    nibabel.save(nibabel.Nifti1Image(array, affine), path)
    return path


def save_geotiff(path, bands, **profile):
    count, height, width = bands.shape
    with rasterio.open(
        path, "w", "GTiff", width, height, count, dtype=bands.dtype, **{**UTM, **profile}
    ) as file:
        file.write(bands)
    return path


def dicom(pixels, photometric="MONOCHROME2", bits=None, **tags):
    dataset = pydicom.Dataset()
    dataset.file_meta = pydicom.dataset.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    dataset.SOPClassUID, dataset.Modality = CTImageStorage, "CT"
    dataset.PatientName, dataset.SeriesInstanceUID = "Secret^Name", "1.2.3"
    dataset.set_pixel_data(pixels, photometric, bits or 8 * pixels.itemsize)
    for tag, value in tags.items():
        setattr(dataset, tag, value)
    return dataset


def save_dicom(path, pixels, *arguments, **tags):
    dicom(pixels, *arguments, **tags).save_as(path, enforce_file_format=True)
    return path


def save_series(folder, volume, heights=None, **tags):
    """Oblique slices whose names and instance numbers are not in spatial order."""
    folder.mkdir(exist_ok=True)
    heights = 2.5 * np.arange(len(volume)) if heights is None else heights
    for number, pixels, height in zip(
        np.random.default_rng(0).permutation(len(volume)), volume, heights, strict=True
    ):
        geometry = {
            "ImageOrientationPatient": [1, 0, 0, 0, 0.6, 0.8],
            "ImagePositionPatient": (np.array([5, -7, 11]) + height * np.array([0, -0.8, 0.6]))
            .round(4)
            .tolist(),
            "PixelSpacing": [0.5, 0.75],
            "SliceThickness": 4,
            "InstanceNumber": int(number),
        }
        save_dicom(
            folder / generate_uid(entropy_srcs=[str(number), str(tags)]), pixels, **{**geometry, **tags}
        )
    return folder
