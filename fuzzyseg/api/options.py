"""Checks the keywords of `segment` before any image is read, and finds the method that they name."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from numbers import Integral, Real
from typing import Any

from fuzzyseg.api.model import Model
from fuzzyseg.engine.method import Method
from fuzzyseg.engine.options import Options
from fuzzyseg.engine.settings import INITS, STOPS
from fuzzyseg.errors import UsageError
from fuzzyseg.methods.registry import DEFAULT_METHOD, METHODS, find

COLOR_SPACES = ("gray", "rgb", "lab", "ohta")
MOST_CLASSES = 255
LARGEST_WINDOW = 51
LARGEST_FUZZINESS = 10
_SCRIBBLE_METHOD = "taught"
_FIXED_BY_A_MODEL = (
    "window", "fuzziness", "tol", "max_iter", "centers", "init", "seed", "stop", "color_space", "value_range"
)  # fmt: skip


def make_options(
    classes: int | str | None = None,
    *,
    method: str | Method | None = None,
    model: Model | None = None,
    has_scribbles: bool = False,
    has_priors: bool = False,
    **keywords: Any,
) -> Options:
    """The checked form of the keywords of `segment`. Scribbles and priors come with the images."""
    if model is not None:
        _require(isinstance(model, Model), "`model` must be a Model: use Model.from_json to read one")
        _require(
            method in (None, model.method, model.method.name),
            f"the model's method is {model.method.name}: leave `method` out",
        )
        method, keywords["as_is"] = model.method, keywords.get("as_is") or model.settings.as_is
    if not isinstance(method, Method):
        method = find(method or (_SCRIBBLE_METHOD if has_scribbles else DEFAULT_METHOD))
    options = Options(method=method, classes=classes, model=model, **keywords)
    _check_guidance(options, has_scribbles, has_priors)
    if model is None:
        _check_classes(options, is_implied=has_priors or method.learn is not None)
        _check_numbers(options)
        _check_protocol(options)
        _check_method(options)
    else:
        _check_beside_model(options, model)
    _check_device(options)
    return options


def names_of_methods(can: Callable[[Method], object]) -> str:
    return ", ".join(name for name, method in METHODS.items() if can(method))


def chunk_obstacle(options: Options) -> str | None:
    """Why an image that is not in memory as a whole cannot be segmented, with the remedy."""
    if not options.method.chunkable:
        able = names_of_methods(lambda method: method.chunkable)
        return f"method {options.method.name} cannot work in chunks; these can: {able}"
    if options.device == "cuda":
        return "`device='cuda'` cannot work in chunks; leave it out, or segment a part of the image"
    return None


def _require(condition: object, message: str) -> None:
    if not condition:
        raise UsageError(message)


def _is_finite(value: object) -> bool:
    return isinstance(value, Real) and math.isfinite(value)


def _check_guidance(options: Options, has_scribbles: bool, has_priors: bool) -> None:
    method = options.method
    _require(
        not (has_scribbles and has_priors), "`scribbles` and `priors` both fix the classes: give one of them"
    )
    _require(
        method.learn or not has_scribbles,
        f"{method.name} cannot use `scribbles`: only {_SCRIBBLE_METHOD} can",
    )
    _require(has_scribbles or options.model or not method.learn, f"{method.name} needs `scribbles`")
    _require(
        method.name == DEFAULT_METHOD or not has_priors,
        f"{method.name} cannot use `priors`: only {DEFAULT_METHOD} can",
    )
    for name in (
        ("centers", "bias_field", "flatten", "color_space", "tol", "max_iter") if method.learn else ()
    ):
        value = getattr(options, name)
        _require(
            value is None or value is False, f"a fit to `scribbles` has no use for `{name}`: leave it out"
        )


def _check_classes(options: Options, is_implied: bool) -> None:
    classes = options.classes
    if options.centers is not None:
        rows: list[Any] = [tuple(row) if isinstance(row, Collection) else (row,) for row in options.centers]
        _require(all(_is_finite(value) for row in rows for value in row), "`centers` must be finite numbers")
        _require(len({len(row) for row in rows}) <= 1, "every centre must have the same number of channels")
        _require(len(set(rows)) == len(rows), "`centers` must all differ: equal ones never part")
        _require(classes in (None, len(rows)), f"{len(rows)} centers are given, but `classes` is {classes}")
        classes = len(rows)
    _require(
        classes is not None or is_implied,
        "give the number of classes (`classes`, which may be auto), `centers`, `scribbles` or `model`",
    )
    _require(
        classes in (None, "auto") or (isinstance(classes, Integral) and 2 <= int(classes) <= MOST_CLASSES),
        f"`classes` must be auto or a whole number from 2 to {MOST_CLASSES}, not {classes!r}",
    )


def _check_numbers(options: Options) -> None:
    window, fuzziness, tol, max_iter = options.window, options.fuzziness, options.tol, options.max_iter
    _require(
        window in (None, "auto")
        or (isinstance(window, Integral) and window in range(3, LARGEST_WINDOW + 1, 2)),
        f"`window` must be auto or an odd number from 3 to {LARGEST_WINDOW}, not {window!r}",
    )
    _require(
        fuzziness is None or (_is_finite(fuzziness) and 1 < fuzziness <= LARGEST_FUZZINESS),
        f"`fuzziness` must be above 1 and at most {LARGEST_FUZZINESS}, not {fuzziness!r}",
    )
    _require(tol is None or (_is_finite(tol) and tol >= 0), f"`tol` must be 0 or more, not {tol!r}")
    for name, value, least in (("max_iter", max_iter, 1), ("seed", options.seed, 0)):
        _require(
            value is None or (isinstance(value, Integral) and value >= least),
            f"`{name}` must be a whole number, {least} or more, not {value!r}",
        )
    if (limits := options.value_range) is not None:
        is_rising = len(limits) == 2 and all(map(_is_finite, limits)) and limits[0] < limits[1]
        _require(is_rising, f"`value_range` must be two numbers, the lower first, not {limits!r}")


def _check_protocol(options: Options) -> None:
    """The random starts and other stopping rules are those of the published methods, which all have a fuzziness."""
    method = options.method
    for name, value, choices in (("init", options.init, INITS), ("stop", options.stop, STOPS)):
        _require(value in (None, *choices), f"`{name}` must be one of {', '.join(choices)}, not {value!r}")
        _require(
            value in (None, choices[0]) or method.takes_fuzziness,
            f"{method.name} takes no `{name}`: leave it out",
        )
    _require(
        options.init in (None, INITS[0]) or options.centers is None,
        "`init` and `centers` both set the start: give one of them",
    )


def _check_method(options: Options) -> None:
    method, space = options.method, options.color_space
    name, known = method.name, [parameter.name for parameter in method.parameters]
    _require(
        options.window is None or method.window,
        f"{name} has no window: leave it out, or choose another method",
    )
    _require(options.fuzziness is None or method.takes_fuzziness, f"{name} has no fuzziness: leave it out")
    for given in options.params or {}:
        _require(given in known, f"{name} has no parameter {given!r}; it takes {', '.join(known) or 'none'}")
    options.settings()
    _require(
        space is None or space in COLOR_SPACES, f"`color_space` must be one of {', '.join(COLOR_SPACES)}"
    )
    _require(
        space in (None, "gray") or method.color_space in (None, space),
        f"{name} works in {method.color_space} or gray, not in {space}",
    )
    _require(
        not (options.fits_field and space in ("lab", "ohta")),
        f"a bias field multiplies intensities, so it cannot be fitted in {space}: use rgb or gray",
    )


def _check_beside_model(options: Options, model: Model) -> None:
    _require(
        options.classes in (None, model.classes),
        f"the model has {model.classes} classes: leave `classes` out",
    )
    given = [name for name in _FIXED_BY_A_MODEL if getattr(options, name) is not None]
    given += ["params"] * bool(options.params)
    given += ["flatten"] * (options.flatten and not model.flatten)
    given += ["bias_field"] * (options.bias_field and not options.fits_field)
    names = ", ".join(f"`{name}`" for name in given)
    _require(not given, f"the model fixes {names}: set that when saving the model")


def _check_device(options: Options) -> None:
    _require(options.device in ("cpu", "cuda"), f"`device` must be cpu or cuda, not {options.device!r}")
    if options.device == "cuda" and not options.method.gpu:
        able = names_of_methods(lambda method: method.gpu)
        raise UsageError(f"{options.method.name} does not run on a GPU; these do: {able}")
