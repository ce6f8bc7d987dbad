"""Write the pictures of docs/tutorial.md from scikit-image's samples: `python tutorial.py FOLDER`.

`python tutorial.py FOLDER FIGURE.png`, after the tutorial's commands, also draws their result.
"""

import sys
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import skimage.data
from PIL import Image, ImageDraw

FIELDS = {"a": np.s_[256:, :256], "b": np.s_[256:, 256:], "c": np.s_[:256, :256], "d": np.s_[:256, 256:]}
# Stroma, empty space and glands, in the order in which the colours are numbered. Points are (x, y).
STROKES = {
    (0, 90, 255): [
        [(135, 15), (175, 45), (215, 40), (245, 15)],
        [(190, 80), (180, 150), (215, 180), (240, 235)],
    ],
    (0, 200, 80): [[(12, 45), (30, 80), (25, 125)], [(10, 170), (25, 185)]],
    (255, 40, 40): [
        [(25, 10), (75, 30), (115, 85), (85, 125)],
        [(65, 230), (100, 195), (140, 215), (130, 150)],
    ],
}


def write_pictures(folder):
    (folder / "fields").mkdir(parents=True, exist_ok=True)
    iio.imwrite(folder / "coins.png", skimage.data.coins())
    section = skimage.data.immunohistochemistry()
    for name, box in FIELDS.items():
        iio.imwrite(folder / "fields" / f"{name}.png", section[box])
    copy = Image.fromarray(section[FIELDS["a"]])
    for colour, lines in STROKES.items():
        for line in lines:
            ImageDraw.Draw(copy).line(line, colour, width=5, joint="curve")
    copy.save(folder / "a.scribbles.png")


def draw_result(folder, path):
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(2, len(FIELDS), figsize=(9, 4.9), layout="constrained")
    for (above, below), name in zip(axes.T, FIELDS, strict=True):
        picture = iio.imread(folder / "fields" / f"{name}.png")
        labels = np.asarray(Image.open(folder / "labels" / f"{name}.labels.png"))
        above.imshow(iio.imread(folder / "a.scribbles.png") if name == "a" else picture)
        above.set_title("Six strokes" if name == "a" else "No strokes", fontsize=10)
        below.imshow((0.6 * picture.mean(-1, keepdims=True) + 0.4 * np.array([*STROKES])[labels - 1]) / 255)
        below.set_title("Labels" if name == "a" else "Labels from the saved model", fontsize=10)
    for each in axes.flat:
        each.set_axis_off()
    figure.savefig(path, dpi=100)
    Image.open(path).convert("RGB").quantize(256).save(path, optimize=True)


if __name__ == "__main__":
    write_pictures(Path(sys.argv[1]))
    if sys.argv[2:]:
        draw_result(Path(sys.argv[1]), sys.argv[2])
