from pathlib import Path

import numpy as np
import pytest
import tifffile

from tests.cli.conftest import listing, load, save

GREY = np.full((100, 100), 120, np.uint8)


@pytest.mark.parametrize(("dtype", "level", "sigma"), [("u1", 120, 10), ("u2", 3000, 100), ("f4", 0.5, 0.05)])
def test_the_copy_keeps_type_and_size(fuzzyseg, dtype, level, sigma):
    tifffile.imwrite("a.tif", np.full((5, 60, 70), level, dtype))
    fuzzyseg(f"add-noise a.tif --gaussian {sigma}")
    noisy = tifffile.imread("a.noisy.tif")
    assert (noisy.dtype, noisy.shape) == (dtype, (5, 60, 70))
    assert noisy.std() == pytest.approx(sigma, rel=0.03)


def test_noise_follows_the_image_and_seed_but_not_the_batch(fuzzyseg):
    save("in/a.png", GREY), save("in/b.png", GREY), save("elsewhere/b.png", GREY)
    fuzzyseg("add-noise in --gaussian 20 --seed 5 -o both")
    fuzzyseg("add-noise elsewhere/b.png --gaussian 20 --seed 5 -o alone.png")
    fuzzyseg("add-noise in/b.png --gaussian 20 --seed 6 -o reseeded.png")
    assert Path("alone.png").read_bytes() == Path("both/b.noisy.png").read_bytes()
    for other in ("both/a.noisy.png", "reseeded.png"):
        assert np.mean(load(other) == load("alone.png")) < 0.1


def test_range_and_nodata_are_honoured(fuzzyseg):
    image = GREY.copy()
    image[:10] = 1
    tifffile.imwrite("a.tif", image)
    fuzzyseg("add-noise a.tif --salt-pepper 0.5 --range 20,200 --nodata 1 -o n.tif")
    noisy = tifffile.imread("n.tif")
    assert (np.unique(noisy[:10]).tolist(), np.unique(noisy[10:]).tolist()) == ([1], [20, 120, 200])


def test_a_jpeg_gets_a_lossless_copy_and_a_rerun_adds_nothing(fuzzyseg):
    save("a.jpg", GREY)
    for _ in range(2):
        fuzzyseg("add-noise . --rician 9")
    assert listing() == ["a.jpg", "a.noisy.png"]
    Path("a.noisy.png").write_bytes(b"kept")
    fuzzyseg("add-noise a.jpg --rician 9 --skip-existing")
    assert Path("a.noisy.png").read_bytes() == b"kept"


@pytest.mark.parametrize(
    "flags", ["", "--gaussian -1", "--gaussian 1 --gaussian-var 1", "--salt-pepper 2", "--bias 1 -o a.png"]
)
def test_usage_errors(fuzzyseg, flags):
    save("a.png")
    fuzzyseg(f"add-noise a.png {flags}", code=2)


def test_a_range_that_clips_the_input_is_noted(fuzzyseg):
    tifffile.imwrite("a.tif", GREY.astype("u2") * 16)
    assert "clips 100%" in fuzzyseg("add-noise a.tif --gaussian 5 --range 0,255").err
    assert "clips" not in fuzzyseg("add-noise a.tif --gaussian 5 --range 0,4095").err
