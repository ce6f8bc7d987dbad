"""Write the small example images and their truths: `python make_images.py [FOLDER]`."""

import sys
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import skimage.data
from PIL import Image
from scipy import ndimage

import fuzzyseg


def quadrants():
    y, x = np.mgrid[:244, :244] >= 122
    truth = 2 * y + x
    return 85 * truth, truth


def shapes():
    y, x = np.mgrid[:256, :256]
    truth = (x > 110 + 18 * np.sin(y / 28)).astype(int)
    truth[(abs(x - 185) < 45) & (abs(y - 70) < 40)] = 2
    truth[abs(np.hypot(x - 80, y - 165) - 42) < 14] = 2
    truth[np.hypot(x - 55, y - 55) < 28] = 3
    truth[abs(x - 195) + abs(y - 190) < 42] = 3
    return 85 * truth, truth


def head(depth=1, side=192):
    """Nested, folded shells with the contrast of a T1 scan: 1 fluid, 2 grey matter, 3 white matter."""
    z = np.linspace(-1, 1, depth + 2)[1:-1, None, None]
    y, x = np.meshgrid(*[np.linspace(-1, 1, side)] * 2, indexing="ij")
    radius = np.sqrt((z / 0.95) ** 2 + (y / 0.9) ** 2 + (x / 0.75) ** 2)
    folds = np.sin(11 * np.arctan2(y, x) + 3 * z) * np.hypot(x, y)
    truth = (radius < 1).astype(int) + (radius < 0.88 + 0.06 * folds) + (radius < 0.64 + 0.2 * folds)
    truth[(z / 0.3) ** 2 + (y / 0.28) ** 2 + ((abs(x) - 0.12) / 0.07) ** 2 < 1] = 1
    return np.array([0, 60, 135, 200])[truth], truth


def defect(share=0.048):
    """A bright disc that covers `share` of a textured surface."""
    y, x = np.mgrid[:128, :128]
    truth = np.hypot(x - 76, y - 52) < 128 * np.sqrt(share / np.pi)
    texture = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=truth.shape), 4)
    return np.where(truth, 170, 90) + 12 * texture / texture.std(), truth


def mosaic():
    """Five colours in the cells around twelve points."""
    colours = np.array([(40, 60, 140), (200, 60, 50), (60, 160, 80), (230, 200, 70), (220, 220, 230)])
    points = np.random.default_rng(3).uniform(0, 192, (12, 2, 1, 1))
    truth = ((np.mgrid[:192, :192] - points) ** 2).sum(axis=1).argmin(axis=0) % len(colours)
    return colours[truth], truth


def save(folder, name, image, truth):
    """A truth holds the labels 0, 1, 2, ... with a palette, so that a viewer shows them."""
    iio.imwrite(folder / f"{name}.png", image.round().astype(np.uint8))
    labels = Image.fromarray(truth.astype(np.uint8))
    labels.putpalette(np.linspace(0, 255, int(truth.max()) + 1).astype(np.uint8).repeat(3).tobytes())
    labels.save(folder / f"{name}.truth.png")


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for make in (quadrants, shapes, defect, mosaic):
        save(folder, make.__name__, *make())
    save(folder, "head", *(array[0] for array in head()))
    noisy = fuzzyseg.add_noise(shapes()[0].astype(np.uint8), gaussian=50, salt_pepper=0.05)
    iio.imwrite(folder / "shapes.noisy.png", noisy)
    camera = skimage.data.camera().reshape(256, 2, 256, 2).mean(axis=(1, 3))
    iio.imwrite(folder / "camera.png", camera.round().astype(np.uint8))


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent / "images")
