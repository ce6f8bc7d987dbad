import csv
import json
from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile
from rasterio import features, warp
from skimage.measure import label

from tests.cli.conftest import load, save
from tests.formats.samples import save_geotiff, save_nifti

SHAPES = np.zeros((40, 50), np.uint8)
SHAPES[2:12, 5:45] = 1
SHAPES[5:8, 10:13] = 0  # a hole
SHAPES[20:24, 20:24] = SHAPES[24:26, 24:26] = 1  # they meet at a corner
SHAPES[39, 0] = 1
SIZES = [391, 20, 1]


def table(name):
    return list(csv.DictReader(Path(name).read_text().splitlines()))


def outlines(name):
    return json.loads(Path(name).read_text())["features"]


def area(geometry):
    """Signed, so that rings the wrong way round would show."""
    parts = geometry["coordinates"] if geometry["type"] == "MultiPolygon" else [geometry["coordinates"]]
    rings = [np.subtract(ring, ring[0]).T for part in parts for ring in part]
    return sum(x[:-1] @ y[1:] - x[1:] @ y[:-1] for x, y in rings) / 2


def test_the_record_and_the_rows(fuzzyseg):
    save("a.png", SHAPES * 255), save("image.png", np.dstack([SHAPES * 9, SHAPES * 5, SHAPES]))
    record = fuzzyseg(
        "measure a.png --spacing 0.5um --min-size 2 --image image.png --objects o.csv --json"
    ).record
    assert record == {
        "input": "a.png",
        "count": 2,
        "area": 411 / 4,
        "unit": "um^2",
        "fraction": 411 / 2000,
        "size": 391,
        "length": 41 / 2,
        "version": record["version"],
        "options": record["options"] | {"min_size": 2},
    }
    first, second = table("o.csv")
    assert list(first.values())[:6] == ["a.png", "1", "255", "391", "97.75", "20.5"]
    assert (second["mean_1"], second["mean_3"], second["touches_edge"]) == ("9.0", "1.0", "false")
    assert (float(second["pixel_y"]), float(second["centroid_y"])) == pytest.approx((22.1, 11.05))


def test_one_table_for_a_batch_or_one_each(fuzzyseg):
    save("=a.png", SHAPES), save("empty.png", SHAPES * 0), np.save("b.npy", np.stack([SHAPES] * 5))
    for _ in range(2):
        run = fuzzyseg("measure =a.png empty.png b.npy --objects all.csv --csv")
    assert [row["count"] for row in run.rows] == ["3", "0", "3"]
    rows = [(row["input"], row["area"], row["volume"]) for row in table("all.csv")]
    assert rows[2:4] == [("'=a.png", "1.0", ""), ("b.npy", "", "1955.0")]
    fuzzyseg("measure =a.png empty.png --objects each/")
    assert (len(table("each/=a.objects.csv")), table("each/empty.objects.csv")) == (3, [])
    assert [row["size"] for row in fuzzyseg("measure b.npy --objects -").rows] == ["1955", "100", "5"]


def test_a_users_table_is_not_replaced(fuzzyseg):
    save("a.png", SHAPES), Path("wells.csv").write_text("well,dose\n")
    fuzzyseg("measure a.png --objects wells.csv", code=2)
    assert Path("wells.csv").read_text() == "well,dose\n"


@pytest.mark.parametrize("name", ["o.png", "o.tif"])
@pytest.mark.parametrize("pixels", [SHAPES, np.uint8(np.indices((40, 50)).prod(axis=0) % 2)])
def test_numbered_objects_measure_the_same_again(fuzzyseg, name, pixels):
    save("a.png", pixels)
    first = fuzzyseg(f"measure a.png --objects {name} --csv").rows[0]
    np.testing.assert_array_equal(load(name), label(pixels))
    assert fuzzyseg(f"measure {name} --csv").rows[0] == first | {"input": name}


def test_a_row_for_each_time_point_or_slice(fuzzyseg):
    series = np.zeros((2, 3, *SHAPES.shape), np.uint8)
    series[0, :2], series[1, 2] = SHAPES, SHAPES
    metadata = {"axes": "TZYX", "spacing": 3, "unit": "um"}
    tifffile.imwrite("a.tif", series, imagej=True, resolution=(0.5, 0.5), metadata=metadata)
    records = fuzzyseg("measure a.tif --json").records
    assert [(r["time"], r["volume"], r["unit"]) for r in records] == [
        (1, 824 * 12, "um^3"),
        (2, 412 * 12, "um^3"),
    ]
    run = fuzzyseg("measure a.tif --per-slice --objects o.csv --csv --require count>0", code=3)
    assert [row["area"] for row in run.rows] == ["1648.0", "1648.0", "0.0", "0.0", "0.0", "1648.0"]
    assert "a.tif, time 1, slice 3: count>0 is not met" in run.err
    assert [(row["object"], row["time"], row["slice"]) for row in table("o.csv")][-1] == ("9", "2", "3")


def test_a_stack_without_a_z_step_has_no_volume_until_it_is_given(fuzzyseg):
    metadata = {"axes": "ZYX", "PhysicalSizeX": 2, "PhysicalSizeY": 2}
    tifffile.imwrite("a.ome.tif", np.stack([SHAPES] * 5), metadata=metadata)
    record = fuzzyseg("measure a.ome.tif --json --require length<=999", code=3).record
    assert (record["count"], record["volume"], record["length"]) == (3, None, None)
    assert fuzzyseg("measure a.ome.tif --json --spacing 1,2,2um").record["volume"] == 412 * 5 * 4


def test_nifti_is_in_millimetres(fuzzyseg):
    save_nifti("a.nii.gz", np.stack([SHAPES.T] * 2, axis=-1), np.diag([0.5, 1, 4, 1]))
    assert fuzzyseg("measure a.nii.gz").out.split()[-7:-3] == ["a.nii.gz", "3", "1648", "mm^3"]


@pytest.mark.parametrize(("contrast", "code"), [(-70, 3), (70, 3), (0, 0)])
def test_the_inspection_gate_finds_dark_and_bright_defects(fuzzyseg, contrast, code):
    tile = np.random.default_rng(0).normal(120, 6, (96, 96))
    tile[30:36, 20:50] += contrast
    save("tile.png", np.uint8(tile))
    fuzzyseg("segment tile.png -c 2")
    gate = "measure tile.labels.png --class minor --min-size 10 --require count<=0 --json"
    assert fuzzyseg(gate, code=code).record["size"] == pytest.approx(180 * bool(contrast), abs=10)
    if not contrast:
        assert fuzzyseg("measure tile.labels.png --json").record["count"] == 0


def test_pixels_that_were_not_segmented_are_not_in_the_fraction(fuzzyseg):
    save("a.png", 40 + 150 * SHAPES), save("roi.png", np.uint8(np.indices(SHAPES.shape)[0] < 20))
    fuzzyseg("segment a.png -c 2 --method fcm --mask roi.png")
    assert fuzzyseg("measure a.labels.png --json").record["fraction"] == 0.391
    assert fuzzyseg("measure a.png --mask roi.png --json").record["fraction"] == 0.391


def test_a_folder_of_slices_is_a_volume(fuzzyseg):
    for z in (1, 2, 3):
        save(f"core/slice{z}.png", SHAPES * (z > 1))
    record = fuzzyseg("measure core --stack --spacing 2,1,1mm --json").record
    assert (record["count"], record["volume"], record["unit"]) == (3, 412 * 4, "mm^3")


def test_labels_are_known_as_ours_in_a_stack_and_from_a_pipe(fuzzyseg, monkeypatch):
    for z in (1, 2):
        save(f"well{z}.png", SHAPES * 0 + 9)
    fuzzyseg("segment well1.png well2.png -c 2 --method fcm -o labels/")
    assert fuzzyseg("measure labels --stack --json").record["count"] == 0
    with Path("labels/well1.labels.png").open() as piped:
        monkeypatch.setattr("sys.stdin", piped)
        assert fuzzyseg("measure - --json").record["count"] == 0


def test_a_local_grid_keeps_its_coordinates(fuzzyseg):
    save_geotiff("a.tif", SHAPES[None], crs='LOCAL_CS["site",UNIT["metre",1]]')
    fuzzyseg("measure a.tif --polygons p.geojson")
    assert [area(each["geometry"]) / 200 for each in outlines("p.geojson")] == SIZES


def test_polygons_in_pixel_coordinates(fuzzyseg):
    save("a.png", SHAPES)
    for _ in range(2):
        fuzzyseg("measure a.png --polygons p.geojson")
    found = outlines("p.geojson")
    assert (
        [area(each["geometry"]) for each in found] == [each["properties"]["size"] for each in found] == SIZES
    )
    assert [each["geometry"]["type"] for each in found] == ["Polygon", "MultiPolygon", "Polygon"]
    drawn = features.rasterize(
        [(each["geometry"], each["properties"]["object"]) for each in found], SHAPES.shape
    )
    np.testing.assert_array_equal(drawn, label(SHAPES))


@pytest.mark.parametrize(
    ("crs", "transform"),
    [
        ("EPSG:32633", rasterio.Affine(10, 0, 5e5, 0, -20, 4e6)),
        ("EPSG:32633", rasterio.Affine(8, 6, 5e5, 6, -8, 4e6)),
        ("EPSG:2263", rasterio.Affine(3, 0, 1e6, 0, -3, 2e5)),
        ("EPSG:3857", rasterio.Affine(5e4, 0, 1e6, 0, -5e4, 9e6)),
        ("EPSG:4326", rasterio.Affine(0.5, 0, 10, 0, -0.5, 70)),
    ],
)
def test_polygons_and_areas_lie_on_the_ground(fuzzyseg, crs, transform):
    save_geotiff("a.tif", SHAPES[None], crs=crs, transform=transform)
    record = fuzzyseg("measure a.tif --polygons p.geojson --json").record
    found = outlines("p.geojson")
    back = [
        (warp.transform_geom("OGC:CRS84", crs, each["geometry"]), each["properties"]["object"])
        for each in found
    ]
    np.testing.assert_array_equal(features.rasterize(back, SHAPES.shape, transform=transform), label(SHAPES))
    assert [area(shape) / abs(transform.determinant) for shape, _ in back] == pytest.approx(SIZES, rel=1e-4)

    on_ground = [area(warp.transform_geom("OGC:CRS84", "EPSG:6933", each["geometry"])) for each in found]
    metres = {"m^2": 1, "ft^2": 0.3048**2}[record["unit"]]
    assert [each["properties"]["area"] * metres for each in found] == pytest.approx(on_ground, rel=2e-3)
    for limit, is_chunked in (("1G", False), ("4K", True)):
        scored = fuzzyseg(f"evaluate a.tif --json --max-memory {limit}").record
        assert (scored["volumes"][1], scored["chunked"]) == (pytest.approx(record["area"]), is_chunked)
    dot = found[2]["properties"]
    assert (dot["centroid_x"], dot["centroid_y"]) == pytest.approx(rasterio.transform.xy(transform, 39, 0))


@pytest.mark.parametrize(
    "flags",
    ["--class all --class 2", "--class largest", "--require sa>0", "--image a.png", "--polygons p.shp"],
)
def test_usage_errors(fuzzyseg, flags):
    save("a.png", SHAPES)
    fuzzyseg(f"measure a.png {flags}", code=2)
