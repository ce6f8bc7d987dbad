"""One set of strokes, saved as people save them."""

import imageio.v3 as iio
import numpy as np
import PIL.Image
import pytest
import tifffile
from scipy import ndimage
from skimage import data

from fuzzyseg.errors import InputError
from fuzzyseg.formats import open_image, read_image
from fuzzyseg.formats.scribbles import open_scribbles, pens_in, read_priors, read_scribbles

GREY, COLOUR = data.camera()[100:228, 200:360], data.astronaut()[100:228, 200:360]
PENS = np.array([[0, 0, 0], [0, 0, 255], [0, 200, 0], [255, 0, 0]], np.uint8)
Y, X = np.indices(GREY.shape)
DISTANCES = np.array([abs(Y - 20), abs(Y - 0.3 * X - 40), abs(np.hypot(Y - 105, X - 40) - 14)])
MARKS = ((DISTANCES < 3) * np.array([1, 2, 3])[:, None, None]).sum(0).astype(np.uint8)


def drawn(ground, softness=1e-6, opacity=1):
    picture = np.zeros((*GREY.shape, 3)) + np.atleast_3d(ground)
    for distance, pen in zip(DISTANCES, PENS[1:], strict=True):
        cover = opacity * ((3 - distance) / softness).clip(0, 1)[..., None]
        picture += cover * (pen - picture)
    return picture.round().astype(np.uint8)


@pytest.fixture
def read(tmp_path):
    def read(drawing, picture=GREY, name="strokes.png"):
        tifffile.imwrite(tmp_path / "picture.tif", picture)
        if isinstance(drawing, PIL.Image.Image):
            drawing.save(tmp_path / name)
        else:
            iio.imwrite(tmp_path / name, drawing)
        like = read_image(tmp_path / "picture.tif")
        return read_scribbles(tmp_path / name, like, pens_in(tmp_path / name, like))[0, 0]

    return read


def indexed(indices, palette):
    picture = PIL.Image.fromarray(indices, "P")
    picture.putpalette(np.ravel(palette).tolist())
    return picture


EXACT = {
    "numbers": (MARKS,),
    "numbers as RGB": (np.dstack([MARKS] * 3),),
    "napari": (MARKS.astype(np.int32), GREY, "strokes.tif"),
    "floats": (MARKS.astype(np.float32), GREY, "strokes.tif"),
    "Fiji's table": (indexed(MARKS, [[255, 255, 255], [255, 0, 0], [0, 255, 0], [0, 0, 255]]),),
    "palette with white last": (indexed((MARKS + 3) % 4, [*PENS[1:], [255, 255, 255]]),),
    "on black": (drawn(0),),
    "on white": (drawn(255), GREY, "strokes.bmp"),
    "on a layer": (np.dstack([drawn(77), 255 * (MARKS > 0)]).astype(np.uint8),),
    "on a faint layer": (np.dstack([drawn(0), 90 * (MARKS > 0)]).astype(np.uint8),),
    "over the picture": (drawn(GREY),),
    "over the colour picture": (drawn(COLOUR), COLOUR),
    "over a dark picture": (drawn(GREY.clip(150) - 150), GREY.clip(150) - 150),
    "over a rendering": (drawn(255 * (GREY / 255) ** 0.6), GREY * np.uint16(13)),
}


@pytest.mark.parametrize("case", EXACT)
def test_hard_strokes_are_read_exactly(read, case):
    assert np.array_equal(read(*EXACT[case]), MARKS)


@pytest.mark.parametrize("softness", [1, 2])
@pytest.mark.parametrize(("ground", "picture"), [(0, GREY), (255, GREY), (GREY, GREY), (COLOUR, COLOUR)])
def test_the_rims_of_soft_strokes_are_no_classes(read, ground, picture, softness):
    core = DISTANCES.min(0) <= 3 - softness
    found = read(drawn(ground, softness), picture)
    assert np.array_equal(found[core], MARKS[core])
    assert np.array_equal(found[found > 0], MARKS[found > 0])


def test_strokes_over_a_picture_of_which_one_channel_is_used(read):
    found = read(drawn(COLOUR), COLOUR[..., 1])
    assert np.array_equal(found[found > 0], MARKS[found > 0])
    assert found[(MARKS > 0) & (abs(PENS[MARKS, 1] - COLOUR[..., 1].astype(int)) > 8)].all()


def test_a_copy_of_the_picture_may_have_been_reduced_to_a_palette(read):
    found = read(PIL.Image.fromarray(drawn(COLOUR)).quantize(256), COLOUR, "strokes.gif")
    assert np.array_equal(found[found > 0], MARKS[found > 0])
    assert np.mean(found[MARKS > 0] > 0) > 0.9


def test_greys_keep_their_values(read):
    greys = np.array([0, 80, 160, 255], np.uint8)[MARKS]
    assert np.array_equal(read(greys), greys)
    soft = ndimage.gaussian_filter(greys, 0.4, output=float).round().astype(np.uint8)
    assert set(np.unique(read(soft))) == {0, 80, 160, 255}


def test_a_black_pen_comes_last(read):
    on_white = np.where(MARKS[..., None] == 1, 0, drawn(255))
    assert np.array_equal(read(on_white), np.array([0, 3, 1, 2])[MARKS])


def test_a_full_map_in_colour_has_no_ground(read):
    full = (X // 60 + 1).astype(np.uint8)
    assert np.array_equal(read(PENS[full]), full)


def test_a_colour_is_one_class_in_all_files(tmp_path):
    iio.imwrite(tmp_path / "all.png", drawn(0))
    iio.imwrite(tmp_path / "red.png", PENS[3 * (MARKS == 3)])
    iio.imwrite(tmp_path / "numbers.png", MARKS)
    like = read_image(tmp_path / "numbers.png")
    pens = pens_in(tmp_path / "all.png", like) | pens_in(tmp_path / "red.png", like)
    assert np.array_equal(read_scribbles(tmp_path / "red.png", like, pens)[0, 0], 3 * (MARKS == 3))
    with pytest.raises(InputError, match="other scribbles are in colour"):
        read_scribbles(tmp_path / "numbers.png", like, pens)


def as_after_jpeg(drawing):
    return iio.imread(iio.imwrite("<bytes>", drawing, extension=".jpg"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((drawn(0), GREY, "strokes.jpg"), "JPEG"),
        ((as_after_jpeg(drawn(COLOUR)), COLOUR), "no flat colours"),
        ((PIL.Image.fromarray(drawn(COLOUR)).convert("P"), COLOUR, "strokes.gif"), "dithering"),
        ((MARKS[::2, ::2],), "same pixel grid"),
        ((drawn(COLOUR, opacity=0.5), COLOUR), "translucent"),
        ((drawn(COLOUR[::-1]), COLOUR), "another picture"),
        ((MARKS * np.uint16(1000),), "from 1 to 255"),
    ],
)
def test_what_cannot_be_read_names_its_cause(read, arguments, cause):
    with pytest.raises(InputError, match=cause):
        read(*arguments)


def test_a_volume_is_read_in_parts(tmp_path):
    marks = np.zeros((6, *MARKS.shape), np.uint8)
    marks[2] = MARKS
    np.save(tmp_path / "marks.npy", marks)
    stored = open_scribbles(tmp_path / "marks.npy", open_image(tmp_path / "marks.npy"), frozenset())
    assert np.array_equal(stored.read(0, np.s_[2:3, 10:50, :])[0][0, 0], MARKS[10:50])


def test_priors_may_be_bytes(tmp_path):
    priors = np.array([GREY, 255 - GREY])
    np.save(tmp_path / "priors.npy", priors)
    np.save(tmp_path / "picture.npy", GREY)
    found = read_priors(tmp_path / "priors.npy", read_image(tmp_path / "picture.npy"))
    assert found.dtype == np.float32
    assert np.array_equal(found[0, :, 0], priors)
