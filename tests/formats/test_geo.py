"""Georeferenced rasters, against the values that were written and areas worked out by formula."""

import math
import os
import socket

import numpy as np
import PIL.Image
import pytest
import rasterio
import rasterio.shutil
import tifffile
from rasterio.control import GroundControlPoint
from rasterio.transform import from_origin

from fuzzyseg import formats
from fuzzyseg.errors import InputError
from fuzzyseg.formats import open_image, read_image, write
from tests.formats.samples import UTM, assert_blocks_equal, labels_for, noise, plane, save_geotiff

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

BANDS = noise(3, 40, 50, low=1)
INSIDE = noise(40, 50, high=2) > 0
TILES = {"tiled": True, "blockxsize": 16, "blockysize": 16}
UNPLACED = {"crs": None, "transform": None}


def read_both_ways(path):
    image = read_image(path)
    assert_blocks_equal(open_image(path), image.pixels, image.valid)
    return image


def assert_labels_line_up(image, path):
    write(path, labels_for(image), image, "labels")
    with rasterio.open(path) as written:
        assert (written.crs, written.transform) == (UTM["crs"], UTM["transform"])


@pytest.mark.parametrize("place", [UTM, UNPLACED])
def test_lerc_keeps_its_missing_pixels(tmp_path, place):
    band = np.where(INSIDE, BANDS[:1], np.nan).astype("f4")
    image = read_both_ways(save_geotiff(tmp_path / "a.tif", band, compress="lerc", **TILES, **place))
    np.testing.assert_array_equal(plane(image), band[0])
    np.testing.assert_array_equal(image.valid[0, 0], INSIDE)


@pytest.mark.parametrize(("dtype", "nodata"), [("f4", np.nan), ("f4", -3.4028234663852886e38), ("i2", -9999)])
def test_tiles_that_are_left_out_are_nodata(tmp_path, dtype, nodata):
    band = BANDS[:1].astype(dtype)
    band[:, :32] = nodata
    image = read_both_ways(save_geotiff(tmp_path / "a.tif", band, nodata=nodata, sparse_ok=True, **TILES))
    np.testing.assert_array_equal(image.valid[0, 0], np.indices(INSIDE.shape)[0] >= 32)


@pytest.mark.parametrize("place", [UTM, UNPLACED])
def test_jpeg_may_be_stored_band_by_band(tmp_path, place):
    bands = np.broadcast_to(np.uint8([200, 30, 90])[:, None, None], BANDS.shape)
    image = read_both_ways(
        save_geotiff(tmp_path / "a.tif", bands, compress="jpeg", interleave="band", **place)
    )
    np.testing.assert_allclose(image.pixels[0, :, 0], bands, atol=2)


def test_a_nodata_colour_is_masked(tmp_path):
    with rasterio.open(
        save_geotiff(tmp_path / "a.tif", np.where(INSIDE, BANDS, [[[9]], [[0]], [[7]]]).astype("u1")), "r+"
    ) as file:
        file.update_tags(NODATA_VALUES="9 0 7")
    np.testing.assert_array_equal(read_both_ways(tmp_path / "a.tif").valid[0, 0], INSIDE)


@pytest.mark.parametrize("scales", [(0.5, 0.5, 0.5), (0.5, 2, 1)])
def test_scale_and_offset_give_real_values(tmp_path, scales):
    with rasterio.open(save_geotiff(tmp_path / "a.tif", BANDS * INSIDE, nodata=0), "r+") as file:
        file.scales, file.offsets = scales, (-10, -10, -10)
    image = read_both_ways(tmp_path / "a.tif")
    np.testing.assert_array_equal(image.valid[0, 0], INSIDE)
    np.testing.assert_array_equal(plane(image)[INSIDE], BANDS[:, INSIDE].T * scales - 10)


@pytest.mark.parametrize("place", [UTM, UNPLACED])
def test_a_side_car_mask_is_masked(tmp_path, place):
    path = save_geotiff(tmp_path / "a.tif", BANDS, **place)
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False), rasterio.open(path, "r+") as file:
        file.write_mask(INSIDE)
    assert tmp_path / "a.tif.msk" in formats.files_of(path)
    np.testing.assert_array_equal(read_both_ways(path).valid[0, 0], INSIDE)


def test_orientation_does_not_turn_a_map(tmp_path):
    with tifffile.TiffFile(save_geotiff(tmp_path / "geo.tif", BANDS[:1])) as file:
        tags = [tag.astuple() for tag in file.pages[0].tags if tag.code > 33000]
    tifffile.imwrite(tmp_path / "a.tif", BANDS[0], extratags=[*tags, (274, "H", 1, 4, True)])
    np.testing.assert_array_equal(plane(read_image(tmp_path / "a.tif")), BANDS[0])


def test_one_bit_is_black_and_white(tmp_path):
    path = save_geotiff(tmp_path / "a.tif", INSIDE[None].astype("u1"), nbits=1, photometric="minisblack")
    np.testing.assert_array_equal(plane(read_both_ways(path)), INSIDE * 255)


def convert(folder, name, driver, **options):
    rasterio.shutil.copy(
        save_geotiff(folder / "source.tif", BANDS * INSIDE, nodata=0), folder / name, driver, **options
    )
    return folder / name


OTHERS = {
    "a.vrt": ("VRT", {}),
    "a.img": ("ENVI", {"interleave": "bil"}),
    "cube": ("ENVI", {}),
    "a.jp2": ("JP2OpenJPEG", {"reversible": True, "quality": 100}),
}


@pytest.mark.parametrize("name", OTHERS)
def test_other_formats_of_gdal(tmp_path, name):
    path = convert(tmp_path, name, OTHERS[name][0], **OTHERS[name][1])
    image = read_both_ways(path)
    np.testing.assert_array_equal(image.pixels[0, :, 0], BANDS * INSIDE, strict=True)
    np.testing.assert_array_equal(image.valid[0, 0], INSIDE)
    assert (image.spacing, image.unit, image.label_suffix) == ((1, 20, 10), "m", ".tif")
    assert {each.name for each in tmp_path.iterdir() if formats.looks_like_image(each)} == {
        name,
        "source.tif",
    }
    assert_labels_line_up(image, tmp_path / "labels.tif")


def test_envi_may_be_named_by_its_header(tmp_path):
    convert(tmp_path, "a.img", "ENVI")
    assert read_image(tmp_path / "a.hdr").shape == (1, 3, 1, 40, 50)
    assert {tmp_path / "a.img", tmp_path / "a.hdr"} <= set(formats.files_of(tmp_path / "a.hdr"))


@pytest.mark.parametrize(("name", "cut"), [("a.img", "a.img"), ("a.jp2", "a.jp2"), ("a.vrt", "source.tif")])
def test_a_truncated_raster_is_refused(tmp_path, capfd, name, cut):
    path = convert(tmp_path, name, OTHERS[name][0], **OTHERS[name][1])
    os.truncate(tmp_path / cut, (tmp_path / cut).stat().st_size - 500)
    with pytest.raises(InputError, match="truncated"):
        read_image(path)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(("name", "driver"), [("a.png", "PNG"), ("a.jpg", "JPEG")])
def test_a_picture_is_placed_by_its_side_cars(tmp_path, name, driver):
    image = read_image(convert(tmp_path, name, driver, worldfile=True))
    assert (image.spacing, image.label_suffix) == ((1, 20, 10), ".png")
    assert_labels_line_up(image, tmp_path / "labels.tif")


def test_statistics_beside_a_tiff_leave_its_calibration(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", BANDS[0], imagej=True, resolution=(4, 4), metadata={"unit": "um"})
    (tmp_path / "a.tif.aux.xml").write_text("<PAMDataset/>")
    assert read_image(tmp_path / "a.tif").spacing == (1, 0.25, 0.25)


@pytest.mark.parametrize("name", ["a!b?c#d%20 e.tif", "zip:a.tif", os.fsdecode(b"\xe9.tif")])
def test_an_odd_name_is_an_ordinary_path(tmp_path, name):
    path = save_geotiff(tmp_path / "a.tif", BANDS).rename(tmp_path / name)
    np.testing.assert_array_equal(read_image(path).pixels[0, :, 0], BANDS)


def vrt(source, tag="SourceFilename"):
    return f"""<VRTDataset rasterXSize="50" rasterYSize="40"><VRTRasterBand dataType="Byte" band="1">
    <SimpleSource><{tag} relativeToVRT="1">{source}</{tag}><SourceBand>1</SourceBand></SimpleSource>
    </VRTRasterBand></VRTDataset>"""


@pytest.fixture
def url():
    """Of a port on this machine, to which nothing may connect."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        yield f"http://127.0.0.1:{server.getsockname()[1]}/a.tif"
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setenv("GDAL_HTTP_TIMEOUT", "1")


def test_a_vrt_reads_only_local_rasters(tmp_path, url):
    (tmp_path / "inner.vrt").write_text(vrt(url))
    (tmp_path / "service.xml").write_text(
        f"<GDAL_WMTS><GetCapabilitiesUrl>{url}</GetCapabilitiesUrl></GDAL_WMTS>"
    )
    (save_geotiff(tmp_path / "masked.tif", BANDS).parent / "masked.tif.msk").write_text(vrt(url))
    sources = (url, f"/vsicurl/{url}", f"WMS:{url}", "inner.vrt", "service.xml", "masked.tif", "absent.tif")
    for text in (*map(vrt, sources), vrt(url, "SOURCEFILENAME")):
        (tmp_path / "a.vrt").write_text(text)
        with pytest.raises(InputError, match="it refers to"):
            read_image(tmp_path / "a.vrt")
    with pytest.raises(InputError, match="cannot be piped"):
        read_image(vrt(url).encode())


@pytest.mark.parametrize("prefix", ["", "/vsicurl/", "/vsicurl_streaming/"])
def test_a_vrt_that_changes_after_it_is_opened_still_fetches_nothing(tmp_path, url, prefix):
    stored = open_image(convert(tmp_path, "a.vrt", "VRT"), channels=(1,))
    (tmp_path / "a.vrt").write_text(vrt(prefix + url).replace('VRT="1"', 'VRT="0"'))
    with pytest.raises(InputError):
        stored.read(0)


def zone_area(south, north, degrees_wide):
    """Between two parallels of the WGS 84 ellipsoid."""
    e, minor = 0.0818191908426, 6_356_752.3142
    sines = np.sin(np.radians([south, north]))
    from_equator = minor**2 * (sines / (1 - (e * sines) ** 2) + np.arctanh(e * sines) / e) / 2
    return math.radians(degrees_wide) * np.diff(from_equator)[0]


def mercator_latitude(y):
    return math.degrees(math.atan(math.sinh(y / 6_378_137)))


@pytest.mark.parametrize(
    ("crs", "transform", "row_area"),
    [
        (
            "EPSG:4326",
            from_origin(179.999, 60, 1e-4, 1e-4),
            lambda i: zone_area(60 - (i + 1) / 1e4, 60 - i / 1e4, 1e-4),
        ),
        ("EPSG:4326", from_origin(0, 80, 1, 1), lambda i: zone_area(79 - i, 80 - i, 1)),
        *(
            (
                "EPSG:3857",
                from_origin(0, 8.4e6, step, step),
                lambda i, s=step: zone_area(
                    *(mercator_latitude(8.4e6 - k * s) for k in (i + 1, i)), math.degrees(s / 6_378_137)
                ),
            )
            for step in (10, 1e5)
        ),
    ],
)
def test_areas_are_ground_areas(tmp_path, crs, transform, row_area):
    image = read_image(save_geotiff(tmp_path / "a.tif", BANDS, crs=crs, transform=transform))
    scale = image.geometry.area_scale or (lambda y, x: np.ones(40))
    areas = scale(np.arange(40), 7) * image.spacing[1] * image.spacing[2]
    assert image.unit == "m"
    np.testing.assert_allclose(areas, list(map(row_area, range(40))), rtol=1e-3)


@pytest.mark.parametrize(
    ("crs", "origin", "step", "unit"),
    [
        ("EPSG:32633", (3e5, 4e6), 10, "m"),
        ("EPSG:2263", (1e6, 2e5), 10.00002, "ft"),
        ('LOCAL_CS["site",UNIT["metre",1]]', (0, 500), 10, "m"),
    ],
)
def test_a_grid_that_is_true_to_scale_keeps_its_own_steps(tmp_path, crs, origin, step, unit):
    image = read_image(
        save_geotiff(tmp_path / "a.tif", BANDS, crs=crs, transform=from_origin(*origin, 10, 10))
    )
    assert (image.spacing, image.unit, image.geometry.area_scale) == (
        pytest.approx((1, step, step)),
        unit,
        None,
    )


def test_a_map_may_reach_past_the_edge_of_the_earth(tmp_path):
    poles = read_image(
        save_geotiff(tmp_path / "a.tif", BANDS, crs="EPSG:4326", transform=from_origin(0, 90.5, 1, 1))
    )
    area = poles.geometry.area_scale(39, 0) * poles.spacing[1] * poles.spacing[2]
    assert area == pytest.approx(zone_area(50.5, 51.5, 1), rel=1e-3)
    place = {"crs": "+proj=ortho +ellps=WGS84", "transform": from_origin(-7.5e6, 6e6, 3e5, 3e5)}
    disc = read_image(save_geotiff(tmp_path / "a.tif", BANDS, **place))
    assert disc.geometry.area_scale(19.5, 35) == pytest.approx(
        1 / math.sqrt(1 - (10.5 * 3e5 / 6_378_137) ** 2), rel=0.02
    )


def test_control_points_are_kept(tmp_path):
    points = [GroundControlPoint(y, x, 10 + x / 99, 50 - y / 99) for y, x in [(0, 0), (0, 50), (40, 0)]]
    image = read_image(save_geotiff(tmp_path / "a.tif", BANDS, gcps=points, crs="EPSG:4326", transform=None))
    write(tmp_path / "b.tif", labels_for(image), image, "labels")
    with rasterio.open(tmp_path / "b.tif") as written:
        assert [(p.row, p.col, p.x, p.y) for p in written.gcps[0]] == [
            (p.row, p.col, p.x, p.y) for p in points
        ]
        assert written.gcps[1] == "EPSG:4326"
    assert image.spacing is None


def test_a_label_geotiff_has_the_colours_of_a_label_png(tmp_path):
    image = read_image(save_geotiff(tmp_path / "a.tif", BANDS))
    labels = labels_for(image)
    write(tmp_path / "b.png", labels, image, "labels")
    write(tmp_path / "b.tif", labels, image, "labels")
    with formats.create_output(tmp_path / "c.tif", image, "labels", block=(1, 40, 50)) as writer:
        writer.write(0, np.s_[:, :, :], labels[0])
    for name in ("b.tif", "c.tif"):
        with rasterio.open(tmp_path / name) as written, PIL.Image.open(tmp_path / "b.png") as picture:
            assert [
                part for entry in written.colormap(1).values() for part in entry[:3]
            ] == picture.getpalette()
        np.testing.assert_array_equal(formats.read_labels(tmp_path / name).pixels, labels)


@pytest.mark.parametrize(("name", "driver"), [("a.png", "PNG"), ("a.jpg", "JPEG")])
def test_a_picture_has_the_missing_pixels_of_its_side_cars(tmp_path, name, driver):
    path, inside = tmp_path / name, np.arange(16 * 24).reshape(16, 24) >= 8 * 24
    with rasterio.open(path, "w", driver, 24, 16, 1, dtype="uint8") as file:
        file.write(np.uint8(np.where(inside, 200, 40)), 1)
    notes = '<PAMDataset><PAMRasterBand band="1"><NoDataValue>40</NoDataValue></PAMRasterBand></PAMDataset>'
    (side_car := tmp_path / f"{name}.aux.xml").write_text(notes)
    np.testing.assert_array_equal(read_image(path).valid[0, 0], inside)
    side_car.unlink()
    with rasterio.open(f"{path}.msk", "w", "GTiff", 24, 16, 1, dtype="uint8") as file:
        file.write(np.uint8(~inside * 255), 1)
        file.update_tags(INTERNAL_MASK_FLAGS_1=2)
    np.testing.assert_array_equal(read_image(path).valid[0, 0], ~inside)
