"""How much memory a method works in, from the shape of its image alone."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

from fuzzyseg.engine.blocks import block_shape, grown
from fuzzyseg.engine.method import PlaneCount
from fuzzyseg.engine.options import Options
from fuzzyseg.engine.sampling import MOSAIC_PIXELS

_USUAL_MOST_CLASSES = 8
_ALWAYS_ALLOWED, _ALLOWED_A_PIXEL = 320 << 20, 20  # bytes, for the blocks that are under way


def likely_classes(options: Options) -> int:
    return options.class_count or _USUAL_MOST_CLASSES


def bytes_per_worked_pixel(shape: Sequence[int], options: Options, outputs: Collection[str]) -> int:
    """For each pixel of a (channel, z, y, x) image that a solver holds at once."""
    count, (channels, depth) = PlaneCount(*options.method.plane_count), shape[:2]
    per_class = (
        count.per_class + 2 * len({"memberships", "partial_volumes"} & {*outputs}) + ("validity" in outputs)
    )
    planes = (count.per_channel + 1) * channels  # one holds the corrected pixels
    planes += per_class * likely_classes(options)
    planes += count.per_window_member * options.settings().window ** (2 + (depth > 1))
    return 4 * (planes + math.ceil(count.of_one_slice / depth)) + 16


def blocks_at_once(shape: Sequence[int], options: Options, outputs: Collection[str], threads: int) -> int:
    """One for each thread, unless that would take memory out of proportion to the (channel, z, y, x) image."""
    allowed = max(_ALWAYS_ALLOWED, _ALLOWED_A_PIXEL * math.prod(shape[1:]))
    block = _block_pixels(shape[1:], options) * bytes_per_worked_pixel(shape, options, outputs)
    return max(1, min(threads, allowed // block))


def working_bytes(shape: Sequence[int], options: Options, outputs: Collection[str], threads: int) -> int:
    """The most that solvers hold on the host at once, for a (channel, z, y, x) frame."""
    sides, reach = shape[1:], options.method.reach_with(options.settings())
    if options.device != "cpu":
        pixels = 0
    elif options.labels_by_blocks(sides):
        under_way = blocks_at_once(shape, options, outputs, threads) * _block_pixels(sides, options)
        pixels = max(MOSAIC_PIXELS, min(under_way, 2 * math.prod(sides)))
    else:
        pixels = math.prod(side + 2 * reach * (side > 1) for side in sides)
    return pixels * bytes_per_worked_pixel(shape, options, outputs)


def _block_pixels(shape: Sequence[int], options: Options) -> int:
    return math.prod(grown(block_shape(shape), options.halo, shape))
