"""Joins an input's pixels and its side inputs into the frames that the engine takes."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from fuzzyseg.engine.frame import Frame
from fuzzyseg.formats import Image, StoredImage
from fuzzyseg.formats.image import Metadata
from fuzzyseg.workflows.files import common

#: The side inputs by which a user says what the classes are.
GUIDES = ("scribbles", "priors")


def open_guide(role: str, path: Path, like: Image | StoredImage, pens: frozenset[int]) -> StoredImage:
    """`pens` are the colours of all the run's scribbles."""
    from fuzzyseg.formats.scribbles import open_priors, open_scribbles

    return open_scribbles(path, like, pens) if role == "scribbles" else open_priors(path, like)


def frame_of(
    pixels: np.ndarray, image: Metadata, present: np.ndarray | None, mask: np.ndarray | None, **sides: Any
) -> Frame:
    """`present` is where the file has data. It, the mask and the other sides that are not None ride along."""
    sides = {
        name: side for name, side in (sides | {"present": present, "mask": mask}).items() if side is not None
    }
    planes = {name: side if side.ndim == 4 else side[np.newaxis] for name, side in sides.items()}
    return Frame(pixels, common(present, mask), image.spacing, planes, image.own_channels)
