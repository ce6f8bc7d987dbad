import gzip

import nibabel
import numpy as np
import pytest

from fuzzyseg import formats
from tests.formats.samples import labels_for, noise, save_nifti

VOLUME = noise(5, 6, 7, dtype="i2")


def rewrite_header(path, **fields):
    data = path.read_bytes()
    header = nibabel.Nifti1Header(data[:348])
    for name, value in fields.items():
        header[name] = value
    path.write_bytes(header.binaryblock + data[348:])
    return path


@pytest.mark.parametrize(
    ("slope", "intercept", "expected"),
    [(2, np.nan, 2 * VOLUME), (1, np.inf, VOLUME), (np.nan, np.nan, VOLUME), (0, 5, VOLUME)],
)
def test_scaling_that_is_not_a_number_is_no_scaling(tmp_path, slope, intercept, expected):
    path = rewrite_header(save_nifti(tmp_path / "a.nii", VOLUME), scl_slope=slope, scl_inter=intercept)
    np.testing.assert_array_equal(formats.read_image(path).pixels[0, 0], expected.T)


def test_a_sheared_voxel_has_its_own_volume(tmp_path):
    sheared = np.array([[1, 0, 0, 0], [0, 0.8, 0, 0], [0, 0.6, 2, 0], [0, 0, 0, 1]])
    image = formats.read_image(save_nifti(tmp_path / "a.nii", VOLUME, sheared))
    assert image.spacing == pytest.approx((1.6, 1, 1))


@pytest.mark.parametrize("name", ["out.nii", "out.nii.gz"])
def test_outputs_are_signed_and_other_files_are_not(tmp_path, name):
    image = formats.read_image(save_nifti(tmp_path / name, VOLUME))
    assert not formats.may_replace(tmp_path / name)
    options = {"centers": list(range(100))}
    formats.write(tmp_path / name, labels_for(image), image, "labels", provenance=options)
    assert formats.signed_content(tmp_path / name) == "labels"
    assert formats.provenance_of(tmp_path / name)["options"] == options
    np.testing.assert_array_equal(nibabel.load(tmp_path / name).dataobj, labels_for(image)[0, 0].T)


def test_a_file_derived_from_an_output_by_its_header_is_the_users(tmp_path):
    image = formats.read_image(save_nifti(tmp_path / "a.nii", VOLUME))
    formats.write(tmp_path / "a.nii", labels_for(image), image, "labels")
    assert not formats.may_replace(rewrite_header(tmp_path / "a.nii", descrip=b"FSL6.0"))


def test_gzip_in_several_members_under_any_name(tmp_path):
    data = save_nifti(tmp_path / "a.nii", VOLUME).read_bytes()
    (tmp_path / "b.nii").write_bytes(gzip.compress(data[:400]) + gzip.compress(data[400:]))
    np.testing.assert_array_equal(formats.read_image(tmp_path / "b.nii").pixels[0, 0], VOLUME.T)
