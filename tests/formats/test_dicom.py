import shutil
from pathlib import Path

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
    written = nibabel.load(tmp_path / "a.nii")
    np.testing.assert_allclose(written.affine @ [0, 5, 4, 1], [0, -4, 11, 1], atol=1e-5)
    assert written.header.get_zooms() == pytest.approx((1, 1, 1.6))
    assert sitk.ReadImage(tmp_path / "a.nii").GetSpacing() == pytest.approx((1, 1, 1.6))
    assert formats.read_labels(tmp_path / "a.nii").spacing == pytest.approx((1.6, 1, 1))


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
        (None, {"StationName": "other"}, "no tag tells apart"),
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


@pytest.mark.parametrize("also", [{}, {"ImagePositionPatient": [0, 0, 0]}])
def test_enhanced_frames_have_their_own_positions_and_rescaling(tmp_path, also):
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
    image = read_image(save_dicom(tmp_path / "a", VOLUME, **groups, **also))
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
        (uid.HTJ2KLossless, lambda a: imagecodecs.htj2k_encode(a.view(np.int16), reversible=True)),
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


def test_a_file_with_its_meta_group_but_no_preamble(tmp_path):
    dataset = dicom(VOLUME[0])
    dataset.file_meta = pydicom.dataset.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID, dataset.preamble = uid.ExplicitVRLittleEndian, None
    dataset.save_as(tmp_path / "a")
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


AXIAL = [1, 0, 0, 0, 1, 0]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (
            {"ImageType": ["ORIGINAL", "PRIMARY", "M", "ND"]},
            {"ImageType": ["ORIGINAL", "PRIMARY", "I", "ND"]},
        ),
        ({"ComplexImageComponent": "MAGNITUDE"}, {"ComplexImageComponent": "PHASE"}),
        ({"EchoTime": 9}, {"EchoTime": 80}),
        ({"EchoNumbers": 1}, {"EchoNumbers": 2}),
        ({"TriggerTime": 0}, {"TriggerTime": 40}),
        ({"AcquisitionTime": "095959"}, {"AcquisitionTime": "100001.5"}),
        ({"DiffusionBValue": 0}, {"DiffusionBValue": 800}),
    ],
)
def test_volumes_are_told_apart_by_their_tags(tmp_path, first, second):
    numbers = iter(np.random.default_rng(0).permutation(10).tolist())
    for offset, tags in enumerate([first, second]):
        for z, pixels in enumerate(VOLUME + offset):
            place = {"ImagePositionPatient": [0, 0, z], "ImageOrientationPatient": AXIAL}
            save_dicom(tmp_path / f"{(n := next(numbers))}.dcm", pixels, InstanceNumber=n, **place, **tags)
    np.testing.assert_array_equal(read_image(tmp_path).pixels[:, 0], [VOLUME, VOLUME + 1])


def test_echoes_without_positions_are_volumes_too(tmp_path):
    for number in range(10):
        pixels, echo = VOLUME[number // 2] + number % 2, 1 + number % 2
        save_dicom(tmp_path / f"{9 - number}.dcm", pixels, InstanceNumber=number, EchoNumbers=echo)
    np.testing.assert_array_equal(read_image(tmp_path).pixels[:, 0], [VOLUME, VOLUME + 1])


def test_a_slice_that_has_one_echo_twice_is_refused(tmp_path):
    for number, echo in enumerate([1, 2, 1, 1]):
        place = {"ImagePositionPatient": [0, 0, number // 2], "ImageOrientationPatient": AXIAL}
        save_dicom(tmp_path / f"{number}.dcm", VOLUME[0], InstanceNumber=number, EchoNumbers=echo, **place)
    with pytest.raises(InputError, match="same echoes"):
        read_image(tmp_path)


def test_what_is_exported_beside_a_series_does_not_spoil_it(tmp_path):
    save_series(tmp_path, VOLUME)
    across = {"ImagePositionPatient": [0, 0, 0], "ImageOrientationPatient": [0, 1, 0, 0, 0, -1]}
    marked = {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"], "SeriesInstanceUID": "1.2.5"}
    for number in range(4):
        save_dicom(tmp_path / f"localizer{number}.dcm", noise(9, 9), **across, **marked)
    save_dicom(tmp_path / "unmarked.dcm", VOLUME[0], **across)
    save_dicom(tmp_path / "dose-report.dcm", noise(9, 9), SeriesInstanceUID="1.2.6")
    for name in ("rtstruct", "rtplan", "rtdose", "test-SR", "liver_1frame"):
        shutil.copy(Path(pydicom.__file__).parent / f"data/test_files/{name}.dcm", tmp_path)
    assert formats.is_dicom_series(tmp_path)
    np.testing.assert_array_equal(read_image(tmp_path).pixels[0, 0], VOLUME)


@pytest.mark.parametrize("gap", [4, -4])
def test_a_gated_tomogram_of_nuclear_medicine(tmp_path, gap):
    detector = item(ImagePositionPatient=[10, 20, 30], ImageOrientationPatient=AXIAL)
    tags = {"SliceVector": [1, 2, 3, 4, 5] * 2, "TimeSlotVector": [1] * 5 + [2] * 5, "PixelSpacing": [2, 2]}
    frames = np.concatenate([VOLUME, VOLUME + 1])
    path = save_dicom(
        tmp_path / "a", frames, DetectorInformationSequence=detector, SpacingBetweenSlices=gap, **tags
    )
    image = read_image(path)
    np.testing.assert_array_equal(image.pixels[:, 0], [VOLUME, VOLUME + 1])
    assert image.spacing == (4, 2, 2)
    np.testing.assert_allclose(image.geometry.affine @ [1, 0, 2, 1], [-12, -20, 30 + 2 * gap, 1])


def test_the_views_of_a_gamma_camera_are_not_slices(tmp_path):
    assert read_image(save_dicom(tmp_path / "a", VOLUME[:2], DetectorVector=[1, 2])).shape == (2, 1, 1, 6, 7)


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        ({"ImageType": ["ORIGINAL", "PRIMARY", "M", "MOSAIC"]}, "mosaic"),
        ({"TotalPixelMatrixRows": 6, "TotalPixelMatrixColumns": 35}, "tiled DICOM slide"),
    ],
)
def test_tiles_are_refused_by_name(tmp_path, tags, cause):
    with pytest.raises(InputError, match=cause):
        read_image(save_dicom(tmp_path / "a", VOLUME, **tags))


def save_segmentation(path, labels, shift=0):
    """As `save_series` places them, with only the planes that are not empty, and segment 1 under segment 2."""
    kept = [(n, z) for n in (2, 1) for z in reversed(range(len(labels))) if (labels[z] >= n).any()]
    frames = [
        item(
            PlanePositionSequence=item(
                ImagePositionPatient=[5, -7 - 2 * (z + shift), 11 + 1.5 * (z + shift)]
            ),
            SegmentIdentificationSequence=item(ReferencedSegmentNumber=number),
        )[0]
        for number, z in kept
    ]
    shared = item(
        PlaneOrientationSequence=item(ImageOrientationPatient=[1, 0, 0, 0, 0.6, 0.8]),
        PixelMeasuresSequence=item(PixelSpacing=[0.5, 0.75], SliceThickness=2.5),
    )
    marked = np.array([labels[z] >= number for number, z in kept])
    groups = {"PerFrameFunctionalGroupsSequence": frames, "SharedFunctionalGroupsSequence": shared}
    bits = {"BitsAllocated": 1, "BitsStored": 1, "HighBit": 0, "PixelData": pydicom.pixels.pack_bits(marked)}
    return save_dicom(path, np.uint8(marked), Modality="SEG", SegmentationType="BINARY", **groups, **bits)


SEGMENTS = noise(5, 6, 7, high=3) * np.uint8([0, 1, 0, 1, 0])[:, None, None]


def test_a_segmentation_takes_its_empty_slices_from_the_image(tmp_path):
    image, path = (
        read_image(save_series(tmp_path / "ct", VOLUME)),
        save_segmentation(tmp_path / "a", SEGMENTS),
    )
    np.testing.assert_array_equal(formats.read_labels(path, like=image).pixels[0, 0], SEGMENTS)
    np.testing.assert_array_equal(formats.read_mask(path, image)[0], SEGMENTS > 0)
    alone = formats.read_labels(path)
    np.testing.assert_array_equal(alone.pixels[0, 0], SEGMENTS[1:4])
    assert alone.spacing == (2.5, 0.5, 0.75)

    formats.write(tmp_path / "a.nii", SEGMENTS[None, None], image, "labels")
    nibabel.save(
        nibabel.load(tmp_path / "a.nii").as_reoriented([[2, -1], [0, 1], [1, -1]]), tmp_path / "b.nii"
    )
    turned = formats.read_labels(tmp_path / "b.nii")
    np.testing.assert_array_equal(formats.read_labels(path, like=turned).pixels, turned.pixels)


@pytest.mark.parametrize("shift", [0.5, 3])
def test_a_segmentation_of_other_slices_is_refused(tmp_path, shift):
    image = read_image(save_series(tmp_path / "ct", VOLUME))
    with pytest.raises(InputError, match=r"grid"):
        formats.read_labels(save_segmentation(tmp_path / "a", SEGMENTS, shift), like=image)
