"""Everything a caller can ask of a segmentation, checked before any image is read."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

from fuzzyseg.engine.method import Method
from fuzzyseg.engine.settings import INITS, STOPS, Settings
from fuzzyseg.errors import UsageError
from fuzzyseg.methods.registry import DEFAULT_METHOD, METHODS, find

if TYPE_CHECKING:
    from fuzzyseg.engine.model import Model

COLOR_SPACES = ("gray", "rgb", "lab", "ohta")
MOST_CLASSES = 255
LARGEST_WINDOW = 51
LARGEST_FUZZINESS = 10
DEFAULT_FUZZINESS = 2.0
DEFAULT_TOL = 4e-5  # a hundredth of a grey level in 255
DEFAULT_MAX_ITER = 300


def _require(condition: object, message: str) -> None:
    if not condition:
        raise UsageError(message)


def _is_finite(value: object) -> bool:
    return isinstance(value, Real) and math.isfinite(value)


def names_of_methods(can: Callable[[Method], object]) -> str:
    return ", ".join(name for name, method in METHODS.items() if can(method))


@dataclass(frozen=True)
class Options:
    """The keywords of `fuzzyseg.segment`. None means the method's default."""

    classes: int | str | None = None
    method: str | None = None
    window: int | str | None = None
    fuzziness: float | None = None
    tol: float | None = None
    max_iter: int | None = None
    params: Mapping[str, str | float] | None = None
    centers: Sequence[Any] | None = None
    init: str | None = None
    seed: int | None = None
    stop: str | None = None
    as_is: bool = False
    bias_field: bool = False
    flatten: bool = False
    color_space: str | None = None
    value_range: tuple[float, float] | None = None
    model: Model | None = None
    device: str = "cpu"

    def __post_init__(self) -> None:
        if self.model is None:
            self._check_classes()
            self._check_numbers()
            self._check_method()
        else:
            self._check_beside_model(self.model)
        self._check_device()

    @property
    def chosen_method(self) -> Method:
        return find(self.model.method if self.model else self.method or DEFAULT_METHOD)

    @property
    def fits_field(self) -> bool:
        return self.model.fits_field if self.model else self.bias_field or self.chosen_method.fits_field

    @property
    def whole_image_reason(self) -> str | None:
        """What stops the image from being labelled block by block, if anything does."""
        if not self.chosen_method.chunkable:
            return f"method {self.chosen_method.name}"
        if self.fits_field:
            return "--bias-field"
        return "--flatten" if (self.model or self).flatten else None

    @property
    def chunk_obstacle(self) -> str | None:
        """Why an image that is not in memory as a whole cannot be segmented, with the remedy."""
        if not self.chosen_method.chunkable:
            able = names_of_methods(lambda method: method.chunkable)
            return f"{self.whole_image_reason} cannot work in chunks; these can: {able}"
        reason = self.whole_image_reason or ("--device cuda" if self.device == "cuda" else None)
        return reason and f"{reason} cannot work in chunks; leave it out, or segment a part of the image"

    @property
    def class_count(self) -> int | None:
        """None if it is left to the image."""
        if self.model:
            return self.model.classes
        if self.centers is not None:
            return len(self.centers)
        return None if self.classes == "auto" else int(self.classes or 0)

    def settings(self, window: int | None = None) -> Settings:
        """With the defaults filled in. `window` stands in for "auto"."""
        if self.model:
            return self.model.settings
        method, given = self.chosen_method, self.params or {}
        window = window if self.window in (None, "auto") else int(self.window or 0)
        return Settings(
            window=window or method.window or 1,
            fuzziness=float(self.fuzziness or DEFAULT_FUZZINESS),
            tol=DEFAULT_TOL if self.tol is None else float(self.tol),
            max_iter=int(self.max_iter or DEFAULT_MAX_ITER),
            params={
                p.name: p.parse(given[p.name]) if p.name in given else p.default for p in method.parameters
            },
            bias_field=bool(self.bias_field),
            init=self.init or INITS[0],
            seed=int(self.seed or 0),
            stop=self.stop or STOPS[0],
        )

    def _check_classes(self) -> None:
        classes = self.classes
        if self.centers is not None:
            rows = [tuple(row) if hasattr(row, "__len__") else (row,) for row in self.centers]
            _require(
                all(_is_finite(value) for row in rows for value in row), "centers must be finite numbers"
            )
            _require(
                len({len(row) for row in rows}) <= 1, "every centre must have the same number of channels"
            )
            _require(len(set(rows)) == len(rows), "centers must all differ: equal ones never part")
            _require(classes in (None, len(rows)), f"{len(rows)} centers are given, but classes is {classes}")
            classes = len(rows)
        _require(classes is not None, "give the number of classes (-c N or -c auto), centers or a model")
        _require(
            classes == "auto" or (isinstance(classes, Integral) and 2 <= int(classes) <= MOST_CLASSES),
            f"classes must be auto or a whole number from 2 to {MOST_CLASSES}, not {classes!r}",
        )

    def _check_numbers(self) -> None:
        window, fuzziness, tol, max_iter = self.window, self.fuzziness, self.tol, self.max_iter
        _require(
            window in (None, "auto")
            or (isinstance(window, Integral) and window in range(3, LARGEST_WINDOW + 1, 2)),
            f"window must be auto or an odd number from 3 to {LARGEST_WINDOW}, not {window!r}",
        )
        _require(
            fuzziness is None or (_is_finite(fuzziness) and 1 < fuzziness <= LARGEST_FUZZINESS),
            f"fuzziness must be above 1 and at most {LARGEST_FUZZINESS}, not {fuzziness!r}",
        )
        _require(tol is None or (_is_finite(tol) and tol >= 0), f"tol must be 0 or more, not {tol!r}")
        _require(
            max_iter is None or (isinstance(max_iter, Integral) and max_iter >= 1),
            f"max-iter must be a whole number, 1 or more, not {max_iter!r}",
        )
        if (limits := self.value_range) is not None:
            is_rising = len(limits) == 2 and all(map(_is_finite, limits)) and limits[0] < limits[1]
            _require(is_rising, f"the range must be two numbers, the lower first, not {limits!r}")

    def _check_method(self) -> None:
        method, space = self.chosen_method, self.color_space
        name, known = method.name, [parameter.name for parameter in method.parameters]
        _require(
            self.window is None or method.window,
            f"{name} has no window: leave it out, or choose another method",
        )
        _require(self.fuzziness is None or method.takes_fuzziness, f"{name} has no fuzziness: leave it out")
        for given in self.params or {}:
            _require(
                given in known, f"{name} has no parameter {given!r}; it takes {', '.join(known) or 'none'}"
            )
        self.settings()
        _require(
            space is None or space in COLOR_SPACES,
            f"the colour space must be one of {', '.join(COLOR_SPACES)}",
        )
        _require(
            space in (None, "gray") or method.color_space in (None, space),
            f"{name} works in {method.color_space} or gray, not in {space}",
        )
        if self.bias_field and not (method.fits_field or method.can_fit_field):
            able = names_of_methods(lambda other: other.fits_field or other.can_fit_field)
            raise UsageError(f"{name} cannot fit a bias field; these can: {able}")
        _require(
            not (self.fits_field and space in ("lab", "ohta")),
            f"a bias field multiplies intensities, so it cannot be fitted in {space}: use rgb or gray",
        )

    def _check_beside_model(self, model: Model) -> None:
        _require(hasattr(model, "to_json"), "model must be a Model: use Model.from_json to read one")
        _require(
            self.classes in (None, model.classes), f"the model has {model.classes} classes: leave -c out"
        )
        _require(
            self.method in (None, model.method), f"the model's method is {model.method}: leave the method out"
        )
        fixed = ("window", "fuzziness", "tol", "max_iter", "centers", "color_space", "value_range")
        given = [name for name in fixed if getattr(self, name) is not None] + ["params"] * bool(self.params)
        given += ["flatten"] * (self.flatten and not model.flatten)
        given += ["bias_field"] * (self.bias_field and not self.fits_field)
        _require(
            not given, f"the model fixes {', '.join(given).replace('_', '-')}: set that when saving the model"
        )

    def _check_device(self) -> None:
        _require(self.device in ("cpu", "cuda"), f"the device must be cpu or cuda, not {self.device!r}")
        if self.device == "cuda":
            if not self.chosen_method.gpu:
                able = names_of_methods(lambda method: method.gpu)
                raise UsageError(f"{self.chosen_method.name} does not run on a GPU; these do: {able}")
            reason = self.whole_image_reason
            _require(reason is None, f"{reason} does not run on a GPU: use the cpu device")
