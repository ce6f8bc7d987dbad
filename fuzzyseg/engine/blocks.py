"""Visits a large frame block by block, which keeps the working planes small enough for the cache."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fuzzyseg.engine.frame import Box, Frame, Summand, boxes, with_halo
from fuzzyseg.engine.labelling import block_labels, block_memberships
from fuzzyseg.engine.model import Model
from fuzzyseg.engine.options import Options
from fuzzyseg.engine.sampling import SAMPLE_PIXELS
from fuzzyseg.runtime.threads import map_parallel

# Halos cost a volume far more than they cost a plane, so its blocks are larger.
PLANE_BLOCK, VOLUME_BLOCK = (1, 512, 1024), (128, 256, 256)


def block_shape(shape: Sequence[int]) -> tuple[int, ...]:
    return VOLUME_BLOCK if shape[0] > 1 else PLANE_BLOCK


def fits_on_sample(pixels: int, options: Options) -> bool:
    return pixels > SAMPLE_PIXELS and options.chosen_method.fits_on_sample and not options.whole_image_reason


def goes_by_blocks(pixels: int, options: Options) -> bool:
    """Whether a frame of this many pixels is labelled block by block."""
    return fits_on_sample(pixels, options) and options.device == "cpu"


@dataclass(frozen=True)
class FrameBlocks:
    frame: Frame

    @property
    def shape(self) -> tuple[int, ...]:
        return self.frame.shape

    def read(self, box: Box) -> Frame:
        return self.frame.block(box)

    def _each(self, function: Callable[[Frame, Box], Summand], halo: int) -> Iterator[tuple[Box, Summand]]:
        def visit(box: Box) -> tuple[Box, Summand]:
            outer, inner = with_halo(box, halo, self.shape)
            return box, function(self.frame.block(outer), inner)

        return map_parallel(visit, boxes(self.shape, block_shape(self.shape)))

    def total(self, function: Callable[[Frame, Box], Summand], halo: int) -> Summand:
        return functools.reduce(operator.add, (result for _, result in self._each(function, halo)))

    def labels(self, model: Model) -> tuple[np.ndarray, np.ndarray]:
        labels, sizes = np.empty(self.shape, np.uint8), np.zeros(model.classes, np.int64)
        for box, (block, counts) in self._each(functools.partial(block_labels, model), model.halo):
            labels[box] = block
            sizes += counts
        return labels, sizes

    def memberships(self, model: Model) -> np.ndarray:
        memberships = np.empty((model.classes, *self.shape), np.float32)
        for box, block in self._each(functools.partial(block_memberships, model), model.halo):
            memberships[:, *box] = block
        return memberships
