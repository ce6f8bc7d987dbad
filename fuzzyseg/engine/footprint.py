"""How much memory a segmentation takes, from the shape of its image alone."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fuzzyseg.engine.blocks import block_shape, goes_by_blocks
from fuzzyseg.engine.options import Options
from fuzzyseg.engine.sampling import MOSAIC_PIXELS

_USUAL_MOST_CLASSES = 8  # for memory estimates, when the image decides


def memory_needed(
    shape: Sequence[int], dtype: Any, options: Options, memberships: bool = False, threads: int = 1
) -> int:
    """Roughly the most bytes that segmenting a (channel, z, y, x) frame takes, the frame itself included."""
    channels, pixels = shape[0], math.prod(shape[1:])
    classes = options.class_count or _USUAL_MOST_CLASSES
    held = pixels * (2 * channels * np.dtype(dtype).itemsize + 2 + 4 * classes * memberships)
    if options.device != "cpu":
        return held
    method = options.chosen_method
    reach = method.reach_with(options.settings())
    sides = list(shape[1:])
    if goes_by_blocks(pixels, options):
        halo = method.halo_with(options.settings())
        sides = [min(size, side + 2 * halo) for size, side in zip(sides, block_shape(sides), strict=True)]
        worked = max(MOSAIC_PIXELS, min(threads * math.prod(sides), 2 * pixels))
    else:
        worked = math.prod(side + 2 * reach * (side > 1) for side in sides)
    return held + worked * working_bytes(channels, shape[1] > 1, options, memberships)


def working_bytes(channels: int, is_volume: bool, options: Options, memberships: bool) -> int:
    """Roughly the bytes that a method holds for each pixel that it is working on."""
    method, classes = options.chosen_method, options.class_count or _USUAL_MOST_CLASSES
    per_channel, per_class = method.plane_count
    planes = (per_channel + 2 * options.fits_field + options.flatten) * channels
    planes += (per_class + 2 * memberships) * classes + 6 * options.bias_field
    if method.holds_patches:
        planes += options.settings().window ** (2 + is_volume)
    return 4 * planes + 16
