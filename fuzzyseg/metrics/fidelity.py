"""How closely a picture, such as each pixel painted with its centre, follows a clean reference."""

from __future__ import annotations

import math

import numpy as np

from fuzzyseg.errors import InputError
from fuzzyseg.intensity import Range, nominal_range
from fuzzyseg.metrics.arrays import blocks, channels_first, check_shapes

_SSIM_RADIUS = 5
_SSIM_BLOCK_PIXELS = 1 << 18


def psnr(
    picture: np.ndarray,
    reference: np.ndarray,
    *,
    value_range: Range | None = None,
    mask: np.ndarray | None = None,
    channel_axis: int | None = None,
) -> float:
    """The peak signal-to-noise ratio in dB, infinite for equal images. The peak is the reference's range."""
    picture, reference, peak = _picture_pair(picture, reference, value_range, mask, channel_axis)
    error, count = 0.0, 0
    for block in blocks(picture.shape[1:]):
        with np.errstate(invalid="ignore"):
            difference = np.subtract(picture[:, *block], reference[:, *block], dtype=float)
        chosen = np.isfinite(difference)
        if mask is not None:
            chosen &= np.asarray(mask[block], bool)
        difference = difference if chosen.all() else difference[chosen]
        error, count = error + float(np.square(difference).sum()), count + difference.size
    if not (count and peak):
        return math.nan
    return 10 * math.log10(peak**2 * count / error) if error else math.inf


def mssim(
    picture: np.ndarray,
    reference: np.ndarray,
    *,
    value_range: Range | None = None,
    mask: np.ndarray | None = None,
    channel_axis: int | None = None,
) -> float:
    """The mean structural similarity (Wang et al. 2004) over Gaussian windows of side 11 and sigma 1.5.

    Windows are cubes in a volume of at least 11 slices, and squares otherwise. Those centred outside
    `mask` are left out, and in the others masked pixels count as equal.
    """
    from skimage.metrics import structural_similarity

    if channel_axis is None and np.ndim(picture) > 2 and np.shape(picture)[-1] <= 4:
        raise InputError(f"shape {np.shape(picture)} ends in what look like channels; give channel_axis=-1")
    picture, reference, peak = _picture_pair(picture, reference, value_range, mask, channel_axis)
    shape, side = picture.shape[1:], 2 * _SSIM_RADIUS + 1
    if len(shape) < 2 or min(shape[-2:]) < side or not peak:
        return math.nan
    window_axes = 3 if len(shape) > 2 and shape[-3] >= side else 2
    inner = (slice(_SSIM_RADIUS, -_SSIM_RADIUS),) * window_axes
    step = round(_SSIM_BLOCK_PIXELS ** (1 / window_axes))
    tiles_along = [math.ceil((length - side + 1) / step) for length in shape[-window_axes:]]
    total, count = 0.0, 0
    for channel, *position in np.ndindex(len(picture), *shape[:-window_axes], *tiles_along):
        windows = [slice(n * step, (n + 1) * step + side - 1) for n in position[-window_axes:]]
        tile = (*position[:-window_axes], *windows)
        found, wanted = picture[channel][tile].astype(float), reference[channel][tile].astype(float)
        chosen = np.isfinite(found) & np.isfinite(wanted)
        if mask is not None:
            chosen &= np.asarray(mask[tile], bool)
        if not chosen[inner].any():
            continue
        found[~chosen] = wanted[~chosen] = wanted[chosen].mean()
        _, similarity = structural_similarity(
            found, wanted, data_range=peak, gaussian_weights=True, use_sample_covariance=False, full=True
        )
        scored = similarity[inner][chosen[inner]]
        total, count = total + float(scored.sum()), count + scored.size
    return total / count if count else math.nan


def _picture_pair(
    picture: np.ndarray,
    reference: np.ndarray,
    value_range: Range | None,
    mask: np.ndarray | None,
    channel_axis: int | None,
) -> tuple[np.ndarray, np.ndarray, float]:
    check_shapes(picture=picture, reference=reference)
    picture, reference = channels_first(picture, channel_axis), channels_first(reference, channel_axis)
    check_shapes(picture=picture[0], mask=mask)
    low, high = value_range or nominal_range(reference, None if mask is None else np.asarray(mask, bool))
    return picture, reference, float(high - low)
