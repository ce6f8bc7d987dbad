"""From stored values to brightness and validity: palettes, alpha, CMYK, inversion, rescaling and nodata."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce

import numpy as np

from fuzzyseg.errors import InputError
from fuzzyseg.formats.raster import Raster
from fuzzyseg.formats.stored import Block


@dataclass(frozen=True)
class Intensities:
    channels: tuple[int, ...] = ()  # counted from 0; empty for all
    nodata: float | None = None  # the user's, in the image's own units

    def __call__(self, raster: Raster, block: np.ndarray) -> Block:
        pixels, alpha = _split_alpha(raster, block)
        checks = [] if alpha is None else [alpha != 0]
        if raster.coding.nodata is not None:
            stored = (
                block
                if raster.coding.palette is not None
                else self._chosen(pixels, raster.coding.colour is None)
            )
            checks.append(_differs(stored, raster.coding.nodata, raster))
        pixels = _brightness(raster, pixels, alpha)
        if self.nodata is not None:
            checks.append(_differs(self._chosen(pixels, raster.coding.colour is None), self.nodata, raster))
        pixels = self._chosen(pixels)
        if pixels.dtype.kind == "f":
            checks.append(np.isfinite(pixels).all(axis=1))
        return pixels, reduce(np.logical_and, checks) if checks else None

    def _chosen(self, pixels: np.ndarray, choose: bool = True) -> np.ndarray:
        if not self.channels or not choose:
            return pixels
        count = pixels.shape[1]
        for channel in self.channels:
            if not 0 <= channel < count:
                raise InputError(f"there is no channel {channel + 1}; give --channel from 1 to {count}")
        first = self.channels[0]
        return pixels[:, first : first + 1] if len(self.channels) == 1 else pixels[:, list(self.channels)]


def full_scale(dtype: np.dtype) -> int:
    return 1 if dtype.kind in "fb" else int(np.iinfo(dtype).max)


def alpha_of(raster: Raster, block: np.ndarray) -> np.ndarray | None:
    """The (T, Z, Y, X) opacity of a block of stored values."""
    if raster.coding.palette is not None and raster.coding.palette.shape[1] == 4:
        return raster.coding.palette[:, 3][block[:, 0]]
    return None if raster.coding.alpha is None else block[:, raster.coding.alpha]


def without_alpha(raster: Raster, block: np.ndarray) -> np.ndarray:
    if raster.coding.alpha is None:
        return block
    return (
        block[:, :-1]
        if raster.coding.alpha == block.shape[1] - 1
        else np.delete(block, raster.coding.alpha, axis=1)
    )


def is_grey(colours: np.ndarray) -> bool:
    """Whether red, green and blue, along axis 1, are equal."""
    return np.array_equal(colours[:, 0], colours[:, 1]) and np.array_equal(colours[:, 0], colours[:, 2])


def _split_alpha(raster: Raster, block: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    alpha, pixels = alpha_of(raster, block), without_alpha(raster, block)
    if raster.coding.palette is not None:
        indices = pixels.view(np.uint8) if pixels.dtype == bool else pixels
        if is_grey(raster.coding.palette):
            grey = raster.coding.palette[:, 0][indices]
            pixels = np.broadcast_to(grey, (len(grey), 3, *grey.shape[2:])) if raster.coding.colour else grey
        else:
            pixels = np.concatenate([column[indices] for column in raster.coding.palette.T[:3]], axis=1)
    return pixels, alpha


def _brightness(raster: Raster, pixels: np.ndarray, alpha: np.ndarray | None) -> np.ndarray:
    if pixels.dtype == bool:
        pixels = pixels * np.uint8(255)
    elif pixels.dtype == np.float16:
        pixels = pixels.astype(np.float32)
    white = raster.coding.white or full_scale(pixels.dtype)
    if raster.coding.premultiplied and alpha is not None:
        opacity = np.where(alpha == 0, white, alpha)[:, None] / np.float32(white)
        pixels = _rounded(pixels / opacity, pixels.dtype)
    if raster.coding.inverted:
        pixels = ~pixels if pixels.dtype.kind == "i" else white - pixels
    if raster.coding.colour == "cmyk":
        light = white - pixels.astype(np.float32)
        pixels = _rounded(light[:, :3] * light[:, 3:4] / white, pixels.dtype)
    if white < 255 and pixels.dtype == np.uint8:
        pixels = _rounded(np.arange(256) * (255 / white), pixels.dtype)[pixels]
    if raster.coding.rescale is not None:
        slope, intercept = raster.coding.rescale
        pixels = pixels.astype(np.result_type(pixels.dtype, np.float32)) * slope
        pixels += intercept
    return pixels


def _rounded(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return (values if dtype.kind == "f" else values.round().clip(0, full_scale(dtype))).astype(dtype)


def _differs(pixels: np.ndarray, nodata: float, raster: Raster) -> np.ndarray:
    """Where the pixels are not nodata. One band of a real pixel can be 0 or 255, but not -9999."""
    differs = ~equals_nodata(pixels, nodata)
    is_ordinary = (
        nodata == 0 or pixels.dtype == np.uint8 or (raster.coding.colour and pixels.dtype.kind == "u")
    )
    return (np.logical_or if is_ordinary else np.logical_and).reduce(differs, axis=1)


def equals_nodata(pixels: np.ndarray, nodata: float) -> np.ndarray:
    if pixels.dtype.kind == "f" and 1e30 < abs(nodata) < np.inf:
        # The largest float32 is declared with too few digits by many programs.
        return pixels >= np.float64(nodata * 0.9999) if nodata > 0 else pixels <= np.float64(nodata * 0.9999)
    return pixels == nodata
