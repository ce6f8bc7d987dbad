import imagecodecs
import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import uid
from pydicom.encaps import encapsulate

from fuzzyseg import formats
from fuzzyseg.errors import InputError
from fuzzyseg.formats import read_image
from tests.formats.samples import dicom, labels_for, noise, plane, save_dicom, save_series

VOLUME = noise(5, 6, 7, dtype="i2", low=-50, high=2000)


def itk_series(folder):
    return sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))


def assert_same_place(ours, theirs):
    assert ours.GetSize() == theirs.GetSize()
    for property_ in ("GetOrigin", "GetSpacing", "GetDirection"):
        np.testing.assert_allclose(getattr(ours, property_)(), getattr(theirs, property_)(), atol=1e-4)


def item(**tags):
    dataset = pydicom.Dataset()
    dataset.update(tags)
    return [dataset]


def test_a_series_and_its_labels_lie_where_itk_puts_the_series(tmp_path):
    folder = save_series(tmp_path / "ct", VOLUME, RescaleSlope=0.5, RescaleIntercept=-1024)
    (folder / "notes.txt").write_text("not a slice")
    image, expected = read_image(folder), itk_series(folder)
    assert formats.is_dicom_series(folder)
    np.testing.assert_array_equal(image.pixels[0, 0], VOLUME * 0.5 - 1024)
    assert (image.spacing, formats.default_label_suffix(folder)) == ((2.5, 0.5, 0.75), ".nii.gz")
    formats.write(tmp_path / "a.nii.gz", image.pixels, image, "image")
    written = sitk.ReadImage(tmp_path / "a.nii.gz")
    assert_same_place(written, expected)
    np.testing.assert_array_equal(sitk.GetArrayFromImage(written), sitk.GetArrayFromImage(expected))


def test_the_public_series_agrees_with_itk(tmp_path, real_data):
    folder = real_data / "formats/dicom/ct_series"
    image, expected = read_image(folder), itk_series(folder)
    np.testing.assert_array_equal(image.pixels[0, 0], sitk.GetArrayFromImage(expected))
    formats.write(tmp_path / "a.nii", labels_for(image), image, "labels")
    assert_same_place(sitk.ReadImage(tmp_path / "a.nii"), expected)
    assert not formats.is_dicom_series(folder.parent)


@pytest.mark.parametrize("name", ["a.nii", "a.tif", "a.ome.tif", "a.npy"])
def test_the_patient_is_in_no_output(tmp_path, name):
    image = read_image(save_series(tmp_path / "ct", VOLUME))
    formats.write(tmp_path / name, image.pixels, image, "image")
    assert b"Secret" not in (tmp_path / name).read_bytes()


def test_a_tilted_gantry_gives_a_sheared_affine(tmp_path):
    for z, pixels in enumerate(VOLUME):
        place = {"ImagePositionPatient": [0, 0, 2 * z], "ImageOrientationPatient": [1, 0, 0, 0, 0.8, 0.6]}
        save_dicom(tmp_path / f"{z}.dcm", pixels, PixelSpacing=[1, 1], **place)
    image = read_image(tmp_path)
    formats.write(tmp_path / "a.nii", labels_for(image), image, "labels")
    assert image.spacing == pytest.approx((1.6, 1, 1))
    np.testing.assert_allclose(
        nibabel.load(tmp_path / "a.nii").affine @ [0, 5, 4, 1], [0, -4, 11, 1], atol=1e-5
    )


def test_repeated_positions_are_time_points(tmp_path):
    save_series(tmp_path, VOLUME + 1, TemporalPositionIdentifier=2)
    save_series(tmp_path, VOLUME, TemporalPositionIdentifier=1)
    np.testing.assert_array_equal(read_image(tmp_path).pixels[:, 0], [VOLUME, VOLUME + 1])


@pytest.mark.parametrize(
    ("heights", "second_series", "cause"),
    [
        ([0, 1, 2, 4, 5], None, "unevenly spaced"),
        ([0, 1, 2, 3, 3], None, "repeated"),
        (None, {"SeriesInstanceUID": "1.2.4"}, "2 DICOM series"),
        (None, {"ImageOrientationPatient": [0, 1, 0, 0, 0, 1]}, "not parallel"),
    ],
)
def test_a_folder_that_is_not_one_volume_is_refused(tmp_path, heights, second_series, cause):
    save_series(tmp_path, VOLUME, heights)
    if second_series:
        save_series(tmp_path, VOLUME, **second_series)
    assert formats.is_dicom_series(tmp_path)
    with pytest.raises(InputError, match=cause):
        read_image(tmp_path)


@pytest.mark.parametrize("length", [0, 100, 300, -10])
def test_a_truncated_slice_is_named(tmp_path, length):
    path = min(save_series(tmp_path, VOLUME).iterdir())
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(InputError, match=path.name):
        read_image(tmp_path)


def test_enhanced_frames_have_their_own_positions_and_rescaling(tmp_path):
    frames = [
        item(
            PlanePositionSequence=item(ImagePositionPatient=[0, 0, -3 * z]),
            PixelValueTransformationSequence=item(RescaleSlope=z + 1, RescaleIntercept=0),
        )[0]
        for z in range(5)
    ]
    shared = item(
        PlaneOrientationSequence=item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0]),
        PixelMeasuresSequence=item(PixelSpacing=[1, 2], SliceThickness=9),
    )
    groups = {"PerFrameFunctionalGroupsSequence": frames, "SharedFunctionalGroupsSequence": shared}
    image = read_image(save_dicom(tmp_path / "a", VOLUME, **groups))
    np.testing.assert_array_equal(image.pixels[0, 0], (VOLUME * np.arange(1, 6)[:, None, None])[::-1])
    assert image.spacing == (3, 1, 2)


def test_cine_frames_are_time_points(tmp_path):
    assert read_image(save_dicom(tmp_path / "a", VOLUME, FrameTime=40)).shape == (5, 1, 1, 6, 7)


@pytest.mark.parametrize("rescale", [{}, {"RescaleSlope": 1, "RescaleIntercept": -1024}])
def test_padding_is_masked(tmp_path, rescale):
    dataset = dicom(np.array([[-2000, 0, 5]], np.int16), **rescale)
    dataset.add_new("PixelPaddingValue", "SS", -2000)
    dataset.save_as(tmp_path / "a", enforce_file_format=True)
    assert read_image(tmp_path / "a").valid.ravel().tolist() == [False, True, True]


@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (uid.JPEGLosslessSV1, lambda a: imagecodecs.jpeg8_encode(a, lossless=True, bitspersample=16)),
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode),
    ],
)
def test_lossless_jpeg(tmp_path, syntax, encode):
    dataset = dicom(VOLUME[0])
    dataset.PixelData = encapsulate([bytes(encode(VOLUME[0].view(np.uint16)))])
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.save_as(tmp_path / "a", enforce_file_format=True)
    np.testing.assert_array_equal(plane(read_image(tmp_path / "a")), VOLUME[0], strict=True)


def test_a_palette_gives_colours(tmp_path):
    indices, table = noise(6, 7), noise(3, 256, dtype="<u2", high=65536)
    dataset = dicom(indices, "PALETTE COLOR")
    for colour, values in zip(("Red", "Green", "Blue"), table, strict=True):
        dataset.add_new(f"{colour}PaletteColorLookupTableDescriptor", "US", [256, 0, 16])
        dataset.add_new(f"{colour}PaletteColorLookupTableData", "OW", values.tobytes())
    dataset.save_as(tmp_path / "a", enforce_file_format=True)
    np.testing.assert_array_equal(plane(read_image(tmp_path / "a")), table.T[indices])


def test_a_file_without_preamble(tmp_path):
    dataset = dicom(VOLUME[0])
    del dataset.file_meta
    dataset.save_as(tmp_path / "a", implicit_vr=True, little_endian=True)
    np.testing.assert_array_equal(plane(read_image(tmp_path / "a")), VOLUME[0])


def test_run_length_encoding(tmp_path):
    dataset = dicom(VOLUME)
    dataset.compress(uid.RLELossless)
    dataset.save_as(tmp_path / "a", enforce_file_format=True)
    np.testing.assert_array_equal(read_image(tmp_path / "a").pixels[0, 0], VOLUME)


@pytest.mark.parametrize(
    ("syntax", "photometric", "options"),
    [
        (uid.JPEGBaseline8Bit, "YBR_FULL_422", {}),
        (uid.JPEGExtended12Bit, "YBR_FULL_422", {}),
        (uid.JPEGLosslessSV1, "RGB", {"lossless": True}),
    ],
)
def test_colour_jpeg_is_rgb(tmp_path, syntax, photometric, options):
    rgb = np.full((16, 32, 3), (200, 30, 90), np.uint8)
    dataset = dicom(rgb, "RGB", PhotometricInterpretation=photometric)
    dataset.PixelData = encapsulate([bytes(imagecodecs.jpeg8_encode(rgb, **options))])
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.save_as(tmp_path / "a", enforce_file_format=True)
    np.testing.assert_allclose(plane(read_image(tmp_path / "a")), rgb, atol=3)
