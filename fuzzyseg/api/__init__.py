"""`segment` and `fit`, which Python users and the commands both call.

In place of an array, the commands pass a `Source`: a frame that they have read, or a file that stays on disk.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from fuzzyseg.api.arrays import ImageAxes, as_frame, is_lazy
from fuzzyseg.api.model import Model
from fuzzyseg.api.options import chunk_obstacle, make_options, names_of_methods
from fuzzyseg.api.segmentation import Segmentation
from fuzzyseg.engine.driver import OUTPUTS
from fuzzyseg.engine.fitting import Fitter
from fuzzyseg.engine.frame import Frame, Source
from fuzzyseg.engine.method import Method
from fuzzyseg.engine.options import Options
from fuzzyseg.engine.solvers.base import Solver
from fuzzyseg.errors import UsageError
from fuzzyseg.methods.adaptive import count_classes
from fuzzyseg.methods.adaptive.corrections.examine import examine
from fuzzyseg.methods.adaptive.corrections.exposure import pooled
from fuzzyseg.methods.auto_window import choose_window
from fuzzyseg.runtime.devices import is_on_gpu
from fuzzyseg.runtime.loading import working_clock
from fuzzyseg.runtime.threads import use_threads

__all__ = ["Model", "Segmentation", "fit", "make_options", "names_of_methods", "prepare", "segment"]


def segment(
    image: Any,
    classes: int | str | None = None,
    *,
    method: str | Method | None = None,
    mask: Any = None,
    scribbles: Any = None,
    priors: Any = None,
    channel_axis: int | None = None,
    own_channels: int | None = None,
    spacing: Sequence[float] | None = None,
    window: int | str | None = None,
    fuzziness: float | None = None,
    tol: float | None = None,
    max_iter: int | None = None,
    params: Mapping[str, str | float] | None = None,
    centers: Sequence[Any] | None = None,
    init: str | None = None,
    seed: int | None = None,
    stop: str | None = None,
    as_is: bool = False,
    bias_field: bool = False,
    flatten: bool = False,
    color_space: str | None = None,
    value_range: tuple[float, float] | None = None,
    model: Model | None = None,
    outputs: Collection[str] | None = None,
    device: str | None = None,
    threads: int | None = None,
) -> Segmentation:
    """Divide an image into classes by fuzzy c-means.

    Parameters
    ----------
    image
        A 2-D or 3-D array of real numbers, with one more axis if `channel_axis` is given. NaN and
        infinity are not segmented. A Dask array gives lazy labels, and a CUDA array gives CUDA labels.
    classes
        From 2 to 255, or "auto". Not needed with `centers`, `scribbles`, `priors` or `model`.
    method
        A name that `fuzzyseg methods` lists, or a `Method` of your own; by default "adaptive".
    mask
        Nonzero at the pixels to segment. The others join neither the fit nor any neighbourhood.
    scribbles
        0 where unmarked, and k at pixels of class k. They fix the classes and their labels.
    priors
        A probability map for each class, class axis first. Labels follow their order.
    own_channels
        How many channels come first, if the others are further contrasts or bands on scales of their own.
        Labels are ordered by the brightness of these.
    spacing
        The pixel size along each spatial axis.
    window, fuzziness, params
        The method's odd window size (or "auto"), its exponent m, and its other parameters.
    tol, max_iter
        Stop when no centre moves by this share of the image's spread, or after this many iterations.
    centers
        Where the centres start, in the image's own units.
    init, seed, stop
        For a published method: the start ("optimal", "random" or "random-memberships"), its seed, and
        whose change `tol` limits ("centers", "objective" or "memberships").
    as_is
        Correct nothing unasked: no shading, tone curve or fills, and no clipping of hot pixels.
    bias_field, flatten
        Fit a smooth multiplicative field; remove an uneven background behind small objects.
    color_space
        "gray", "rgb", "lab" or "ohta".
    value_range
        What counts as black and white for the methods that assume 0..255.
    model
        Apply this earlier fit instead of fitting.
    outputs
        The results that you will use, such as ["memberships", "validity"]. They are made in the same pass as
        the labels, and the image is not copied, so leave it unchanged while you use the result.
    device, threads
        "cpu" or "cuda", by default where the image is; the most CPU threads to use.

    Raises
    ------
    UsageError, InputError, DeviceError
        For options, an image or a GPU that cannot serve. The first two are ValueErrors.

    Examples
    --------
    >>> import numpy as np
    >>> segment(np.array([[10, 12, 200, 205]]), 2, method="fcm").labels
    array([[1, 1, 2, 2]], dtype=uint8)
    """
    sides = image.sides if isinstance(image, Frame) else {}
    options = make_options(
        classes,
        method=method,
        window=window,
        fuzziness=fuzziness,
        tol=tol,
        max_iter=max_iter,
        params=params,
        centers=centers,
        init=init,
        seed=seed,
        stop=stop,
        as_is=as_is,
        bias_field=bias_field,
        flatten=flatten,
        color_space=color_space,
        value_range=value_range,
        model=model,
        device=device or ("cuda" if is_on_gpu(image) else "cpu"),
        has_scribbles=scribbles is not None or "scribbles" in sides,
        has_priors=priors is not None or "priors" in sides,
    )
    if not set(outputs or ()) <= set(OUTPUTS):
        raise UsageError(f"`outputs` must be a list of names from {', '.join(OUTPUTS)}, not {outputs!r}")
    source, axes = _as_source(options, image, channel_axis, own_channels, spacing, mask, scribbles, priors)
    kind = Segmentation
    if not isinstance(source, Frame):
        from fuzzyseg.api.dask_arrays import LazySegmentation

        kind = LazySegmentation
    elif (
        outputs is None and not source.is_on_gpu
    ):  # the other results are made later, from the image as it is now
        source = replace(source, pixels=source.pixels.copy())
    with use_threads(threads):
        started = working_clock()
        model, solver = prepare(source, options)
        result = kind(source, axes, model, options.device, solver, outputs or ())
    result.seconds = working_clock() - started
    return result


def fit(
    images: Iterable[Any],
    classes: int | str | None = None,
    *,
    masks: Iterable[Any] | None = None,
    scribbles: Iterable[Any] | None = None,
    priors: Iterable[Any] | None = None,
    channel_axis: int | None = None,
    own_channels: int | None = None,
    spacing: Sequence[float] | None = None,
    threads: int | None = None,
    **keywords: Any,
) -> Model:
    """One fit for all of `images`, which are read one at a time. The other arguments are those of `segment`.

    `masks`, `scribbles` and `priors` have an entry for each image. Those of the first two may be None.
    """
    guidance: dict[str, Any] = {"has_scribbles": scribbles is not None, "has_priors": priors is not None}
    options = make_options(classes, **guidance | keywords)
    sources = (
        _as_source(options, image, channel_axis, own_channels, spacing, *sides)[0]
        for image, *sides in _in_step(images, masks=masks, scribbles=scribbles, priors=priors)
    )
    with use_threads(threads):
        return Model.of(_fitter(options).fit_many(sources))


def prepare(source: Source, options: Options) -> tuple[Model, Solver | None]:
    """The first half of `segment`: the model to label this image with. A fit of every pixel also gives its solver."""
    model, solver = _fitter(options).model_for(source)
    return Model.of(model), solver


def _fitter(options: Options) -> Fitter:
    return Fitter(options, count_classes, choose_window, examine, pooled)


def _as_source(options: Options, image: Any, *arguments: Any) -> tuple[Source, ImageAxes]:
    if isinstance(image, Source):
        return image, ImageAxes()
    if is_on_gpu(image) and options.device != "cuda":
        raise UsageError("the image is on a GPU: use `device='cuda'`, or copy it to the host")
    frame, axes = as_frame(image, *arguments)
    if not is_lazy(frame.pixels):
        return frame, axes
    if obstacle := chunk_obstacle(options):
        raise UsageError(obstacle)
    from fuzzyseg.api.dask_arrays import DaskSource

    return DaskSource(frame), axes


def _in_step(images: Iterable[Any], **sides: Iterable[Any] | None) -> Iterator[tuple[Any, ...]]:
    """Each image with its entry of every side, which is None for a side that was not given."""
    given = {name: side for name, side in sides.items() if side is not None}
    missing = object()
    for image, *entries in itertools.zip_longest(images, *given.values(), fillvalue=missing):
        by_name = dict(zip(given, entries, strict=True))
        for name, entry in by_name.items():
            if (entry is missing) != (image is missing):
                raise UsageError(f"`{name}` must have one entry for each image; None stands for no entry")
        yield image, *map(by_name.get, sides)
