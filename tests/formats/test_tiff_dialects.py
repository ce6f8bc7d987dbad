"""TIFFs of microscopes and slide scanners, with their headers as those write them."""

import logging

import numpy as np
import PIL.Image
import pytest
import tifffile

from fuzzyseg import formats
from fuzzyseg.errors import InputError
from fuzzyseg.formats import open_image, read_image
from tests.formats.samples import assert_blocks_equal, labels_for, noise, plane

SCAN = noise(64, 80)


def save_ome(path, *images):
    with tifffile.TiffWriter(path, ome=True) as file:
        for pixels, step in images:
            file.write(pixels, metadata={"PhysicalSizeX": step, "PhysicalSizeY": step})
    return path


@pytest.mark.parametrize("overview", [noise(40, 50), 255 - SCAN])
def test_the_main_ome_image_has_its_own_pixel_size(tmp_path, overview):
    image = read_image(save_ome(tmp_path / "a.tif", (overview, 10), (SCAN, 0.5)))
    np.testing.assert_array_equal(plane(image), SCAN)
    assert image.spacing == (1, 0.5, 0.5)


@pytest.mark.parametrize("step", [0.5, 0.1])
def test_a_small_image_that_is_no_overview_is_not_dropped(tmp_path, step):
    with pytest.raises(InputError, match="2 separate images"):
        read_image(save_ome(tmp_path / "a.tif", (SCAN, 0.5), (noise(8, 8), step)))


def save_scn(path, *images):
    xml = "".join(
        f'<image name="{i}"><pixels><dimension r="0" ifd="{i}"/></pixels>'
        f'<view sizeY="{len(pixels) * nanometres}" sizeX="{len(pixels[0]) * nanometres}"/></image>'
        for i, (pixels, nanometres) in enumerate(images)
    )
    with tifffile.TiffWriter(path) as file:
        for pixels, _ in images:
            text = f'<scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01"><collection>{xml}</collection></scn>'
            file.write(pixels, description=text, metadata=None, tile=(16, 16))
    return path


def test_a_leica_slide_is_its_scan_and_not_its_overview(tmp_path):
    image = read_image(save_scn(tmp_path / "a.scn", (noise(40, 50), 16_000), (SCAN, 500)))
    np.testing.assert_array_equal(plane(image), SCAN)
    assert (image.spacing, image.unit) == ((1, 0.5, 0.5), "um")
    with pytest.raises(InputError, match="2 separate images"):
        read_image(save_scn(tmp_path / "a.scn", (noise(40, 50), 16_000), (SCAN, 500), (SCAN[:16], 500)))


def test_an_aperio_slide_has_its_microns_per_pixel(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.svs") as file:
        head, options = "Aperio Image Library v12\r\n", {"metadata": None, "resolution": (150, 150)}
        file.write(SCAN, description=head + "80x64|AppMag = 20|MPP = 0.4990", tile=(16, 16), **options)
        file.write(SCAN[::2, ::2], description=head + "80x64 -> 40x32", **options)
        file.write(noise(70, 90), description=head + "label 90x70", subfiletype=1, **options)
    image = read_image(tmp_path / "a.svs")
    assert (image.shape[3:], image.spacing, image.unit) == (SCAN.shape, (1, 0.499, 0.499), "um")


def save_ome_files(folder, planes):
    """`planes` gives the time point and channel of each page of each file."""
    listed = "".join(
        f'<TiffData IFD="{ifd}" FirstT="{t}" FirstC="{c}"><UUID FileName="{name}">urn:uuid:{name}</UUID></TiffData>'
        for name, pages in planes.items()
        for ifd, (t, c) in enumerate(pages)
    )
    sizes = f'SizeX="80" SizeY="64" SizeZ="1" SizeC="2" SizeT="{len(planes)}"'
    xml = f'<OME><Image><Pixels DimensionOrder="XYCZT" Type="uint8" {sizes}>{listed}</Pixels></Image></OME>'
    for name in planes:
        tifffile.imwrite(folder / name, noise(2, 64, 80), description=xml, metadata=None)


def test_a_renamed_ome_file_keeps_its_channels(tmp_path):
    save_ome_files(tmp_path, {"a.ome.tif": [(0, 0), (0, 1)]})
    path = (tmp_path / "a.ome.tif").rename(tmp_path / "b.tif")
    for source in (path, path.read_bytes()):
        np.testing.assert_array_equal(read_image(source).pixels, noise(1, 2, 1, 64, 80), strict=True)


def test_one_file_of_an_ome_set_keeps_its_channels(tmp_path):
    save_ome_files(tmp_path, {"a.ome.tif": [(0, 0), (0, 1)], "b.ome.tif": [(1, 0), (1, 1)]})
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(read_image(path).pixels, noise(1, 2, 1, 64, 80), strict=True)
    with pytest.raises(InputError, match="--axes"):  # nothing says any more which planes it holds
        read_image(path.rename(tmp_path / "c.tif"))


def test_pages_described_in_another_file_need_axes(tmp_path):
    xml = '<OME><BinaryOnly MetadataFile="set.companion.ome" UUID="urn:uuid:1"/></OME>'
    tifffile.imwrite(tmp_path / "a.tif", noise(2, 64, 80), description=xml, metadata=None)
    with pytest.raises(InputError, match="--axes"):
        read_image(tmp_path / "a.tif")
    assert read_image(tmp_path / "a.tif", axes="CYX").shape == (1, 2, 1, 64, 80)


@pytest.mark.parametrize(
    ("dtype", "notes", "real"),
    [
        ("u2", {"cf": 0, "c0": -32768.0, "c1": 1.0}, lambda x: x - 32768),
        ("u1", {"cf": 1, "c0": 1, "c1": 2, "c2": 0.5}, lambda x: 1 + 2 * x + x**2 / 2),
        ("u1", {"cf": 21}, lambda x: np.log10(255 / x)),
    ],
)
def test_imagej_values_are_calibrated(tmp_path, dtype, notes, real):
    stored = noise(64, 80, dtype=dtype, low=1)
    tifffile.imwrite(tmp_path / "a.tif", stored, imagej=True, metadata=notes)
    image = read_image(tmp_path / "a.tif")
    np.testing.assert_allclose(plane(image), real(stored.astype(float)), rtol=1e-6)
    assert_blocks_equal(open_image(tmp_path / "a.tif"), image.pixels)


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("f4", {"photometric": "miniswhite"}),
        ("u1", {"photometric": "miniswhite"}),
        ("u1", {"colormap": np.tile(np.arange(256, dtype="u2")[::-1] * 257, (3, 1))}),
    ],
)
def test_an_inverted_imagej_table_is_only_display(tmp_path, dtype, options):
    tifffile.imwrite(
        tmp_path / "a.tif", SCAN.astype(dtype), description="ImageJ=1.54f\n", metadata=None, **options
    )
    np.testing.assert_array_equal(plane(read_image(tmp_path / "a.tif")), SCAN)


def save_micrograph(path, tag, header):
    text = "\r\n".join([*header, ""]).encode("cp1252")
    tifffile.imwrite(path, SCAN, metadata=None, resolution=(64, 64), extratags=[(tag, "s", 0, text, True)])
    return path


FEI = ["[Scan]", "PixelWidth=2e-006", "PixelHeight=2e-006", "[Image]", "ResolutionX=80", "ResolutionY=56"]


@pytest.mark.parametrize(
    ("tag", "header"),
    [
        (34682, FEI),
        (
            34118,
            ["AP_PIXEL_SIZE", "Pixel Size = 156.2 nm", "AP_IMAGE_PIXEL_SIZE", "Image Pixel Size = 2.000 µm"],
        ),
        (34118, ["AP_PIXEL_SIZE", "Pixel Size = 156.2 nm", "AP_WIDTH", "Width = 0.160 mm"]),
    ],
)
def test_an_electron_micrograph_has_the_pixel_size_of_its_header(tmp_path, tag, header):
    image = read_image(save_micrograph(tmp_path / "a.tif", tag, header))
    assert (image.spacing, image.unit) == (pytest.approx((1, 2, 2)), "um")
    for name, step in (("b.tif", 2), ("b.png", 0.002)):
        formats.write(tmp_path / name, labels_for(image), image, "labels")
        assert formats.read_labels(tmp_path / name).spacing[1:] == pytest.approx((step, step))


def test_a_data_bar_is_masked_in_a_picture_and_in_a_stack(tmp_path):
    for name in ("1.tif", "2.tif"):
        save_micrograph(tmp_path / name, 34682, FEI)
    for source in (tmp_path / "1.tif", tmp_path):
        image = read_image(source)
        assert image.valid[..., :56, :].all() and not image.valid[..., 56:, :].any()
        assert_blocks_equal(open_image(source), image.pixels, image.valid)


def test_damage_is_seen_with_logging_off(tmp_path):
    first, *rest = map(PIL.Image.fromarray, noise(6, 64, 80))
    first.save(tmp_path / "pages.tif", save_all=True, append_images=rest, compression="tiff_lzw")
    tifffile.imwrite(tmp_path / "one.tif", noise(6, 64, 80), imagej=True, truncate=True)
    logging.disable()
    try:
        for path in tmp_path.iterdir():
            with pytest.raises(InputError, match="truncated"):
                read_image(path.read_bytes()[: path.stat().st_size // 2])
    finally:
        logging.disable(logging.NOTSET)


@pytest.mark.parametrize("layout", [{"tile": (16, 16)}, {}])
def test_a_tiny_tiff_that_declares_an_enormous_image_is_refused(tmp_path, layout):
    tifffile.imwrite(tmp_path / "a.tif", SCAN * 0, compression="zlib", metadata=None, **layout)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as file:
        for name in {"ImageWidth", "ImageLength", "RowsPerStrip"} & {tag.name for tag in file.pages[0].tags}:
            file.pages[0].tags[name].overwrite(900_000)
    with pytest.raises(InputError, match=r"too few strips or tiles|almost no data"):
        open_image(tmp_path / "a.tif")
