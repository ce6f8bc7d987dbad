"""Masks and truths whose tones were blended are read as drawn, and true label maps are left alone."""

import io

import numpy as np
import PIL.Image
import PIL.ImageDraw
import pytest
import tifffile
from scipy import ndimage

from fuzzyseg.errors import InputError
from fuzzyseg.formats import open_labels, read_labels, read_mask
from tests.formats.samples import blank, noise, plane

SIDE = 96
Y, X = np.indices((SIDE, SIDE))
DISCS = np.hypot(Y % 32 - 16, X % 32 - 16) <= 9
NUMBERS = ndimage.label(DISCS)[0]
CLASSES = np.uint8([0, 128, 255])[DISCS * (1 + NUMBERS % 2)]
WHITE = DISCS * np.uint8(255)


def jpeg(pixels, quality=75):
    PIL.Image.fromarray(pixels).save(data := io.BytesIO(), "JPEG", quality=quality)
    return data.getvalue()


def once_jpeg(pixels, quality=75):
    return np.array(PIL.Image.open(io.BytesIO(jpeg(pixels, quality))))


def blurred(pixels, sigma=0.7):
    return ndimage.gaussian_filter(pixels.astype("f4"), sigma, axes=(0, 1)).round().astype(pixels.dtype)


def saved(pixels):
    """As PNG if that can hold it."""
    data = io.BytesIO()
    if isinstance(pixels, np.ndarray) and pixels.dtype != np.uint8:
        tifffile.imwrite(data, pixels)
    else:
        (PIL.Image.fromarray(pixels) if isinstance(pixels, np.ndarray) else pixels).save(data, "PNG")
    return data.getvalue()


def layer(colour):
    return np.dstack([np.full((SIDE, SIDE, 3), colour, np.uint8), blurred(WHITE)])


ROUNDING = np.random.default_rng(0).normal(0, 1e-7, DISCS.shape)
DRAWINGS = {
    "soft": lambda: saved(blurred(WHITE)),
    "feathered": lambda: saved(blurred(WHITE, 1.5)),
    "soft in 16 bits": lambda: saved(blurred(DISCS * np.uint16(65535))),
    "soft red": lambda: saved(blurred(DISCS[..., None] * np.uint8([255, 0, 0]))),
    "soft with a palette": lambda: saved(PIL.Image.fromarray(blurred(WHITE)).convert("RGB").quantize(64)),
    "soft on a clear layer": lambda: saved(layer([0, 200, 0])),
    "soft black on a clear layer": lambda: saved(layer(0)),
    "interpolated": lambda: saved(ndimage.shift(DISCS.astype("f4"), 0.2, order=1)),
    "interpolated with overshoot": lambda: saved(ndimage.shift(DISCS.astype("f4"), 0.2, order=3)),
    "rounding errors": lambda: saved(np.float32(DISCS + ROUNDING)),
    "once JPEG": lambda: saved(once_jpeg(WHITE)),
    "once a poor JPEG": lambda: saved(once_jpeg(WHITE, 30)),
    "once a fine JPEG": lambda: saved(once_jpeg(WHITE, 100)),
    "once a grey JPEG": lambda: saved(once_jpeg(WHITE // 2)),
    "once a blue JPEG": lambda: saved(once_jpeg(DISCS[..., None] * np.uint8([0, 0, 255]))),
    "grey JPEG": lambda: jpeg(WHITE // 3),
    "red JPEG": lambda: jpeg(DISCS[..., None] * np.uint8([255, 0, 0])),
}


@pytest.mark.parametrize("name", DRAWINGS)
def test_a_drawing_in_two_tones_is_cut_at_half(name):
    data = DRAWINGS[name]()
    labels, mask = plane(read_labels(data)), read_mask(data, blank(SIDE, SIDE))[0, 0]
    np.testing.assert_array_equal(labels, mask)
    assert (mask != DISCS).sum() <= 0.05 * DISCS.sum()


@pytest.mark.parametrize(("factor", "width"), [(2, 9), (4, 5), (8, 16)])
def test_an_anti_aliased_line_keeps_its_area(factor, width):
    fine = PIL.Image.new("L", (SIDE * factor,) * 2)
    PIL.ImageDraw.Draw(fine).line([5, 20, 90 * factor, 50 * factor], 255, width)
    labels = plane(read_labels(saved(soft := np.array(fine.reduce(factor)))))
    np.testing.assert_array_equal(labels, soft > 127)


def test_in_chunks_the_cut_is_the_same(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", blurred(WHITE), tile=(16, 16))
    part = open_labels(tmp_path / "a.tif").read(0, np.s_[:, :8, :])[0]
    np.testing.assert_array_equal(part[0, 0], blurred(WHITE)[:8] > 127)


def dots():
    numbers = np.zeros((SIDE, SIDE), np.uint8)
    numbers[2::8, 2::8] = np.arange(1, 145).reshape(12, 12)
    return numbers


LABEL_MAPS = {
    "classes": CLASSES,
    "touching objects": np.uint8((Y // 6 * 16 + X // 6) * (X > 30)),
    "numbered dots": dots(),
    "numbered lines": np.uint8((Y + 1) * (Y % 2) * (X > 9)),
    "an outline to ignore": np.uint8(np.where(ndimage.binary_dilation(DISCS) & ~DISCS, 255, NUMBERS % 3)),
    "noisy classes": noise(SIDE, SIDE, high=4) * np.uint8(85) * (X > 40),
    "many noisy classes": noise(SIDE, SIDE, high=40) * (X > 40),
    "many noisy classes as floats": np.float32(noise(SIDE, SIDE, high=40) * (X > 40)),
}


@pytest.mark.parametrize("name", LABEL_MAPS)
def test_labels_are_not_taken_for_blends(name):
    data = saved(LABEL_MAPS[name])
    np.testing.assert_array_equal(plane(read_labels(data)), LABEL_MAPS[name])
    np.testing.assert_array_equal(read_mask(data, blank(SIDE, SIDE))[0, 0], LABEL_MAPS[name] > 0)


def test_rounding_errors_do_not_part_a_class():
    values = np.float32(NUMBERS * np.where(Y % 2, 1, 0.9999999) + ROUNDING)
    np.testing.assert_array_equal(plane(read_labels(saved(values))), NUMBERS)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: saved(blurred(CLASSES)), "more than two tones|fades"),
        (lambda: saved(once_jpeg(CLASSES)), "more than two tones|fades"),
        (lambda: jpeg(CLASSES), "lossy"),
        (lambda: jpeg(np.uint8(DISCS), 95), "reach only"),
    ],
)
def test_what_cannot_be_recovered_is_refused(make, cause):
    with pytest.raises(InputError, match=cause):
        read_labels(make())
    with pytest.raises(InputError, match=cause):
        read_mask(make(), blank(SIDE, SIDE))


@pytest.mark.parametrize(
    "pixels", [np.uint8(1 + DISCS), DISCS + np.float32(0.2), once_jpeg(100 + WHITE // 2)]
)
def test_a_mask_without_an_outside_is_refused(pixels):
    with pytest.raises(InputError, match="outside is unknown"):
        read_mask(saved(pixels), blank(SIDE, SIDE))


@pytest.mark.parametrize("value", [0, 1, 255])
@pytest.mark.parametrize("save", [saved, jpeg])
def test_a_mask_of_one_value_is_all_or_nothing(value, save):
    mask = read_mask(save(np.full((8, 8), value, np.uint8)), blank(8, 8))
    assert mask.mean() == (value > 0)


def test_a_picture_cut_out_on_black_is_a_mask():
    inside = np.hypot(Y - 48, X - 48) < 35
    picture = (np.where(X > 48, 200, 90) + noise(SIDE, SIDE, high=40)) * inside
    np.testing.assert_array_equal(read_mask(saved(np.uint8(picture)), blank(SIDE, SIDE))[0, 0], inside)


def test_public_truths_stay_as_they_are_and_stripped_brains_are_masks(real_data):
    for path in sorted(real_data.glob("**/*.truth.png"))[::5]:
        np.testing.assert_array_equal(plane(read_labels(path)), PIL.Image.open(path), path.name)
    for path in real_data.glob("brainweb/t1_z???.png"):
        brain = np.array(PIL.Image.open(path))
        np.testing.assert_array_equal(read_mask(path, blank(*brain.shape))[0, 0], brain > 0, path.name)
