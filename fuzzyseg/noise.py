"""Reproducible noise for testing methods: bias field, speckle, Gaussian, Rician and impulses."""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass

import numpy as np

from fuzzyseg.errors import InputError, UsageError
from fuzzyseg.intensity import Range, nominal_range

# Draws are made band by band, so changing this changes the noise that a seed gives.
_BAND_PIXELS = 1 << 16
_UPPER_LIMITS = {"salt_pepper": 1.0, "bias": 2.0}
_UNIT_GAIN = np.ones((), np.float32)


@dataclass(frozen=True)
class Noise:
    """The amounts of each kind of noise, as `add_noise` takes them; None leaves a kind out."""

    gaussian: float | None = None
    gaussian_var: float | None = None
    salt_pepper: float | None = None
    rician: float | None = None
    speckle: float | None = None
    bias: float | None = None

    def __post_init__(self) -> None:
        if self.gaussian is not None and self.gaussian_var is not None:
            raise UsageError("`gaussian` and `gaussian_var` set the same noise; give one of them")
        for kind, amount in self.amounts.items():
            limit = _UPPER_LIMITS.get(kind, math.inf)
            if not (math.isfinite(amount) and 0 <= amount <= limit):
                allowed = f"from 0 to {limit:g}" if kind in _UPPER_LIMITS else "a finite number, 0 or more"
                raise UsageError(f"`{kind}` must be {allowed}, not {amount:g}")

    @property
    def amounts(self) -> dict[str, float]:
        return {kind: amount for kind, amount in asdict(self).items() if amount is not None}

    def __str__(self) -> str:
        return " + ".join(f"{k.replace('_', '-')} {amount:g}" for k, amount in self.amounts.items()) or "none"


def add_noise(
    image: np.ndarray,
    *,
    gaussian: float | None = None,
    gaussian_var: float | None = None,
    salt_pepper: float | None = None,
    rician: float | None = None,
    speckle: float | None = None,
    bias: float | None = None,
    value_range: Range | None = None,
    mask: np.ndarray | None = None,
    channel_axis: int | None = None,
    seed: int | Sequence[int] | np.random.Generator | None = 0,
) -> np.ndarray:
    """Return a noisy copy of `image`, with its shape and sample type, clipped to its range.

    The kinds combine, in this order: bias, speckle, Gaussian, Rician, salt and pepper.

    Parameters
    ----------
    gaussian, rician
        Standard deviations, in the image's own units.
    gaussian_var, speckle
        Variances, on a scale where the range is 0..1.
    salt_pepper
        The share of pixels set to one end of the range or the other, in all their channels.
    bias
        The span of a smooth multiplicative field over the last three axes: 0.2 runs from 0.9 to 1.1.
    value_range
        By default `fuzzyseg.intensity.nominal_range`. Samples outside it are clipped too.
    mask
        Pixels where it is false are copied unchanged, as are NaN and infinity.
    seed
        Mixed with the pixel values, so that one seed gives different images different noise. A generator
        is used as it is, and None gives new noise each time.

    Examples
    --------
    >>> add_noise(np.full((64, 64), 100, np.uint8), gaussian=10, salt_pepper=0.05).dtype
    dtype('uint8')
    """
    noise = Noise(gaussian, gaussian_var, salt_pepper, rician, speckle, bias)
    image = np.asarray(image)
    if image.dtype.kind not in "iuf":
        raise InputError(
            f"noise cannot be added to {image.dtype} samples; convert them to integers or floats"
        )
    noisy = image.copy()
    planes = noisy[np.newaxis] if channel_axis is None else np.moveaxis(noisy, channel_axis, 0)
    if mask is not None:
        mask = np.asarray(mask, bool)
        if mask.shape != planes.shape[1:]:
            raise InputError(f"the mask has shape {mask.shape} and the image {planes.shape[1:]}")
    if planes.ndim < 3:
        raise InputError(f"an image needs at least two axes besides its channels, not shape {image.shape}")
    if not planes.size:
        return noisy
    low, high = value_range or nominal_range(planes, mask)
    if not low <= high:
        raise UsageError(f"the range must run upwards, not from {low:g} to {high:g}")
    if low == high and (gaussian_var or salt_pepper or speckle):
        raise InputError(
            f"every sample is {low:g}, so the image has no range to scale this noise by; give one with `value_range`"
        )

    if seed is not None and not isinstance(seed, np.random.Generator):
        seed = [*np.atleast_1d(seed).tolist(), _checksum(planes)]
    random = np.random.default_rng(seed)
    profiles = _bias_profiles(planes.shape[1:], noise.bias, random) if noise.bias else None
    working_type = np.result_type(image.dtype, np.float32)
    limits = _storable(*((low, high) if low < high else (-math.inf, math.inf)), image.dtype)
    for band in _bands(planes.shape[1:]):
        target = planes[:, *band]
        samples = target.astype(working_type, order="C")
        changed = np.isfinite(samples) if mask is None else np.isfinite(samples) & mask[band]
        field = None if profiles is None else sum((profile[band] for profile in profiles), _UNIT_GAIN)
        with np.errstate(over="ignore", invalid="ignore"):  # clipped below, or masked
            _corrupt(samples, noise, field, (low, high), random)
            np.clip(samples, *limits, out=samples)
            if image.dtype.kind != "f":
                np.rint(samples, out=samples)
            np.copyto(target, samples, casting="unsafe", where=True if changed.all() else changed)
    return noisy


def _corrupt(
    samples: np.ndarray,
    noise: Noise,
    field: np.ndarray | None,
    value_range: Range,
    random: np.random.Generator,
) -> None:
    """Apply the noise, in place, to one (channel, y, x) band."""
    low, high = value_range
    # A gain and a magnitude need a signal that is never negative.
    zero = min(low, 0.0)

    def normal(sigma: float) -> np.ndarray:
        return random.standard_normal(samples.shape, np.float32) * samples.dtype.type(sigma)

    if field is not None:
        samples[...] = (samples - zero) * field + zero
    if noise.speckle:
        spread = math.sqrt(3 * noise.speckle)
        samples += (samples - low) * ((2 * random.random(samples.shape, np.float32) - 1) * spread)
    if sigma := noise.gaussian or math.sqrt(noise.gaussian_var or 0) * (high - low):
        samples += normal(sigma)
    if noise.rician:
        samples[...] = np.hypot(samples - zero + normal(noise.rician), normal(noise.rician)) + zero
    if noise.salt_pepper:
        draw = random.random(samples.shape[1:], np.float32)
        np.copyto(samples, high, where=draw < noise.salt_pepper)
        np.copyto(samples, low, where=draw < noise.salt_pepper / 2)


def _bands(shape: tuple[int, ...]) -> Iterator[tuple[int | slice, ...]]:
    rows = max(1, _BAND_PIXELS // shape[-1])
    for plane in np.ndindex(shape[:-2]):
        for top in range(0, shape[-2], rows):
            yield (*plane, slice(top, top + rows))


def _checksum(planes: np.ndarray) -> int:
    checksum = 0
    for band in _bands(planes.shape[1:]):
        checksum = zlib.crc32(planes[:, *band].tobytes(), checksum)
    return checksum


def _bias_profiles(shape: tuple[int, ...], span: float, random: np.random.Generator) -> list[np.ndarray]:
    """One arc of a cosine for each spatial axis, broadcast to `shape`. Their sum runs over +-span/2."""
    axes = [axis for axis in range(len(shape))[-3:] if shape[axis] > 1]
    profiles = []
    for axis in axes:
        arc = np.cos(
            np.linspace(0, np.pi * random.uniform(0.5, 1), shape[axis]) + random.uniform(0, 2 * np.pi)
        )
        arc = ((arc - arc.min()) / np.ptp(arc) - 0.5) * span / len(axes)
        along_axis = arc.astype(np.float32).reshape(-1, *[1] * (len(shape) - axis - 1))
        profiles.append(np.broadcast_to(along_axis, shape))
    return profiles


def _storable(low: float, high: float, dtype: np.dtype) -> Range:
    """The part of the range that the sample type can hold."""
    if dtype.kind == "f":
        return max(low, float(np.finfo(dtype).min)), min(high, float(np.finfo(dtype).max))
    # The largest 64-bit integers round up as floats, and would wrap round.
    return max(low, np.iinfo(dtype).min), min(high, math.nextafter(np.iinfo(dtype).max + 1, 0) // 1)
