"""Generated test images: four classes at 0, 85, 170 and 255 under Gaussian noise."""

import functools
import math
from pathlib import Path

import click
import imageio.v3 as iio
import numpy as np

import fuzzyseg

SMALL, MEDIUM, LARGE, VOLUME = (256, 256), (512, 512), (4096, 4096), (256, 256, 256)
MEGAPIXELS = math.prod(LARGE) / 1e6
EXISTING_PATH = click.Path(exists=True, path_type=Path, resolve_path=True)


@functools.cache
def truth(shape: tuple[int, ...], classes: int = 4) -> np.ndarray:
    """Equal blocks in two rows."""
    y, x = np.ogrid[: shape[-2], : shape[-1]]
    labels = 2 * y // shape[-2] * (classes // 2) + x * (classes // 2) // shape[-1]
    return np.broadcast_to(labels.astype(np.uint8), shape)


@functools.cache
def image(shape: tuple[int, ...], classes: int = 4, kind: str = "uint8", seed: int = 0) -> np.ndarray:
    """The noise is 0.59 of the gap between classes, which is sigma 50 for four."""
    gap = 255 // (classes - 1)
    clean = truth(shape, classes) * np.uint8(gap)
    if kind == "rgb":
        clean = np.stack([clean, 255 - clean, clean], -1)
    noisy = fuzzyseg.add_noise(clean, gaussian=gap * 50 / 85, seed=seed)
    if kind == "uint16":
        return noisy * np.uint16(257)
    return noisy / np.float32(255) if kind == "float32" else noisy


def micrograph(shape: tuple[int, int]) -> np.ndarray:
    """The image of --micrograph, or scikit-image's stained section in grey, mirrored until it fills `shape`."""
    from skimage import data

    path = click.get_current_context().find_root().params["micrograph"]
    tile = iio.imread(path) if path else data.immunohistochemistry()[..., 2]
    missing = [(0, max(0, size - have)) for size, have in zip(shape, tile.shape, strict=False)]
    return np.pad(tile, missing + [(0, 0)] * (tile.ndim - 2), "symmetric")[: shape[0], : shape[1]]


def spectra(shape: tuple[int, int], bands: int) -> np.ndarray:
    """Four materials with smooth spectra, as (y, x, band)."""
    waves = np.sin(np.linspace(0, 3, bands) * np.arange(1, 5)[:, None], dtype=np.float32)
    return waves[truth(shape)] + 0.3 * np.random.default_rng(0).standard_normal((*shape, bands), np.float32)


def disc(shape: tuple[int, ...]) -> np.ndarray:
    return sum(axis**2 for axis in np.ix_(*(np.linspace(-1, 1, size) for size in shape))) < 1


def png(name: str, pixels: np.ndarray) -> str:
    iio.imwrite(name, pixels, compress_level=1)
    return name
