"""The description of an output file that each format's writer works from."""

from __future__ import annotations

import colorsys
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from fuzzyseg import __version__
from fuzzyseg.errors import InputError
from fuzzyseg.formats.image import AXES, Metadata, describe_shape

# Black for "not segmented", then colours that differ in lightness as well as hue.
_FIRST_COLOURS = "000000 2b4c9b f2a03d 3aa68a f7ef8a c8402f 8fd0f0 9a5fc0 f5f5f5 7a5230 f09ac0 5f6b23"

Provenance = Mapping[str, Any]


def signature(content: str, provenance: Provenance | None = None) -> str:
    """One line of ASCII that marks a file as fuzzyseg's, with the version and the options that shaped it."""
    return f"fuzzyseg {content} " + json.dumps({"version": __version__, "options": dict(provenance or {})})


@dataclass(frozen=True)
class Output:
    shape: tuple[int, ...]  # (T, C, Z, Y, X), counting an alpha channel
    dtype: np.dtype
    content: str
    suffix: str
    like: Metadata
    signature: str
    is_colour: bool = False
    has_alpha: bool = False
    nodata: float | None = None  # as the file declares it
    fill: float | None = None  # what the missing pixels of a copy are set to
    footprint: np.ndarray | None = None  # (T, Z, Y, X) where there is data, if no value is free to say so

    @property
    def is_label_map(self) -> bool:
        return self.content in ("labels", "binary")

    def size(self, axis: str) -> int:
        return 1 if axis == "1" else self.shape[AXES.index(axis)]

    def shape_as(self, axes: str) -> tuple[int, ...]:
        return tuple(map(self.size, axes))

    def needed(self, axes: str) -> str:
        """`axes` without those of length 1, except rows, columns and the classes of memberships."""
        always = "YXC" if self.content == "memberships" else "YX"
        return "".join(axis for axis in axes if axis in always or self.size(axis) > 1)

    def array_axes(self) -> str:
        """The axis order for a bare array: the input's own where it has one, and classes first."""
        own = self.like.geometry.axes
        if not set(self.needed("TZYX")) <= set(own):
            own = self.needed("TZYXC")
        if self.content == "memberships":
            return "C" + own.replace("C", "")
        if self.size("C") == 1:
            return own.replace("C", "")
        return own if "C" in own else own + "C"

    def picture_axes(self, dtypes: tuple[str, ...]) -> str:
        """The axis order for a format that holds one grey or RGB picture of one of `dtypes`."""
        channels = self.size("C") - self.has_alpha
        if self.size("T") * self.size("Z") > 1:
            problem = f"a stack, {describe_shape(self.shape)}"
        elif channels not in (1, 3):
            problem = f"{channels} channels"
        elif self.dtype.name not in dtypes:
            problem = f"{self.dtype} samples"
        else:
            return self.needed("YXC")
        raise InputError(f"{self.suffix} cannot hold {problem}; write .tif, .nii.gz or .npy instead")


@cache
def label_palette() -> bytes:
    """256 different RGB colours."""
    palette = bytearray.fromhex(_FIRST_COLOURS)
    for label in range(len(palette) // 3, 256):
        colour = colorsys.hsv_to_rgb(label * 0.618034 % 1, 0.5 + label % 3 / 5, 0.95 - label % 4 / 8)
        palette.extend(round(255 * part) for part in colour)
    return bytes(palette)
