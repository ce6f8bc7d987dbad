from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import zarr

import fuzzyseg
from fuzzyseg.api import dask_arrays
from tests.cluster.conftest import PLANE, VOLUME, winding


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    # The last row of chunks is thinner than a halo.
    monkeypatch.setattr(dask_arrays, "_PLANE_CHUNK", (1, 1088 // 2, 512))
    monkeypatch.setattr(dask_arrays, "_VOLUME_CHUNK", (32, 64, 128))


@pytest.mark.parametrize("method", ["adaptive", "agwrfcm"])
@pytest.mark.parametrize("shape", [PLANE, VOLUME, (90, 70)])
def test_results_are_lazy_and_equal_to_those_in_memory(method, shape):
    image, mask = winding(shape)[0], np.tri(*shape[-2:], 30, bool) & np.ones(shape, bool)
    array = da.from_array(image, 170)
    result = fuzzyseg.segment(array, 3, method=method, mask=mask)
    expected = fuzzyseg.segment(image, 3, method=method, mask=mask)
    assert isinstance(result.labels, da.Array)
    assert result.labels.chunks == array.chunks
    assert result.memberships.chunks[1:] == array.chunks
    np.testing.assert_array_equal(result.labels.compute(), expected.labels)
    np.testing.assert_allclose(result.memberships.compute(), expected.memberships, atol=1e-4)
    np.testing.assert_array_equal(result.sizes.compute(), expected.sizes)


def test_only_the_blocks_asked_for_are_read():
    image, read = winding(PLANE)[0], []
    model = fuzzyseg.fit([image], 3, method="fcm")
    array = da.from_array(image, 100).map_blocks(lambda block: read.append(1) or block, meta=image[:0, :0])
    labels = fuzzyseg.segment(array, model=model).labels
    assert len(read) == 1  # a corner, for the sample type and channels
    labels[:10, :10].compute()
    assert len(read) < array.npartitions / 2


def test_masked_colour_array_is_rendered_lazily():
    grey = winding(PLANE)[0]
    image = np.ma.masked_equal(np.stack([grey, 255 - grey, grey // 2], -1), 0)
    result, expected = (
        fuzzyseg.segment(each, 3, method="fcm", channel_axis=-1)
        for each in (da.from_array(image, (400, 400, 1), asarray=False), image)
    )
    assert (expected.labels == 0).any()
    np.testing.assert_array_equal(result.render().compute(), expected.render())


@pytest.mark.parametrize("count", [1, 2])
def test_fit_takes_dask_arrays(count):
    images = [winding(PLANE, seed=seed)[0] for seed in range(count)]
    model = fuzzyseg.fit([da.from_array(image, 300) for image in images], 3)
    assert model.to_json() == fuzzyseg.fit(images, 3).to_json()


def test_what_needs_the_whole_image_is_refused():
    with pytest.raises(fuzzyseg.UsageError, match="these can: adaptive"):
        fuzzyseg.segment(da.zeros(PLANE), 3, method="sffcm")


def test_an_unknown_shape_is_refused():
    array = da.ones((50, 50))
    with pytest.raises(fuzzyseg.InputError, match="compute_chunk_sizes"):
        fuzzyseg.segment(array[array[:, 0] > 0], 3)


def test_the_documented_example():
    page = (Path(__file__).parents[2] / "docs" / "large-images.md").read_text(encoding="utf-8")
    image = winding(PLANE)[0]
    zarr.create_array("ct.zarr", data=image, chunks=(400, 500))
    exec(page.rpartition("```python")[2].partition("```")[0], {})
    np.testing.assert_array_equal(zarr.open("labels.zarr")[:], fuzzyseg.segment(image, 4).labels)
