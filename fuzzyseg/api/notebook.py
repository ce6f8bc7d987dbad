"""A result as a picture, which is how a notebook shows it."""

from __future__ import annotations

import io
import math

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from fuzzyseg.engine.frame import Frame

_MOST_PIXELS_A_SIDE = 1000
_CLASSES_NAMED = 12


def picture(frame: Frame, labels: np.ndarray, sizes: dict[int, int], title: str) -> bytes:
    """A PNG of the middle slice beside its (z, y, x) labels."""
    step, middle = math.ceil(max(frame.shape[1:]) / _MOST_PIXELS_A_SIDE), len(labels) // 2
    labels, pixels = labels[middle, ::step, ::step], frame.pixels[:, middle, ::step, ::step].astype(float)
    pixels = np.where(labels > 0, pixels[: frame.own_channels], np.nan)
    pixels = pixels if len(pixels) == 3 else pixels.mean(0, keepdims=True)
    low, high = np.nanpercentile(pixels, (0.1, 99.9)) if labels.any() else (0, 1)
    shown = np.nan_to_num((pixels - low) / (high - low or 1)).clip(0, 1)
    palette = np.zeros((256, 3))
    palette[list(sizes)] = colormaps["viridis"](np.linspace(0.1, 1, len(sizes)))[:, :3]

    figure = Figure((8, 3.6), layout="constrained")
    aspect = frame.spacing[1] / frame.spacing[2] if frame.spacing else 1
    panels = np.broadcast_to(np.moveaxis(shown, 0, -1), (*labels.shape, 3)), palette[labels]
    for axes, panel in zip(figure.subplots(1, 2), panels, strict=True):
        axes.imshow(panel, aspect=aspect)
        axes.set_axis_off()
    total = sum(sizes.values()) or 1
    entries = [
        Patch(color=palette[label], label=f"{label}: {size / total:.1%}") for label, size in sizes.items()
    ]
    figure.legend(handles=entries[:_CLASSES_NAMED], loc="outside right center", frameon=False)
    figure.suptitle(title + f", slice {middle}" * (frame.shape[0] > 1), parse_math=False)
    figure.savefig(stream := io.BytesIO(), format="png")
    return stream.getvalue()
