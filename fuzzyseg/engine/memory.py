"""How much memory a method works in, from the shape of its image alone."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

from fuzzyseg.engine.blocks import block_shape, grown
from fuzzyseg.engine.options import Options
from fuzzyseg.engine.sampling import MOSAIC_PIXELS

_USUAL_MOST_CLASSES = 8


def likely_classes(options: Options) -> int:
    return options.class_count or _USUAL_MOST_CLASSES


def bytes_per_worked_pixel(shape: Sequence[int], options: Options, outputs: Collection[str]) -> int:
    """For each pixel of a (channel, z, y, x) image that a solver holds at once."""
    method, (per_channel, per_class) = options.method, options.method.plane_count
    per_class += 2 * ("memberships" in outputs) + 2 * ("partial_volumes" in outputs) + ("validity" in outputs)
    planes = (per_channel + 2 * options.fits_field + options.flatten) * shape[0]
    planes += per_class * likely_classes(options) + 6 * options.bias_field
    if method.holds_patches:
        planes += options.settings().window ** (2 + (shape[1] > 1))
    return 4 * planes + 16


def worked_pixels(shape: Sequence[int], options: Options, threads: int) -> int:
    """The most pixels of a (z, y, x) frame that solvers hold on the host at once."""
    settings = options.settings()
    if options.device != "cpu":
        return 0
    if options.labels_by_blocks(shape):
        block = grown(block_shape(shape), options.method.halo_with(settings), shape)
        return max(MOSAIC_PIXELS, min(threads * math.prod(block), 2 * math.prod(shape)))
    return math.prod(side + 2 * options.method.reach_with(settings) * (side > 1) for side in shape)
