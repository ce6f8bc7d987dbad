"""Everything that a caller can ask of a segmentation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fuzzyseg.engine.blocks import Halo, is_large
from fuzzyseg.engine.method import Method
from fuzzyseg.engine.model import FittedModel
from fuzzyseg.engine.settings import INITS, STOPS, Settings

DEFAULT_FUZZINESS = 2.0
DEFAULT_TOL = 4e-5  # a hundredth of a grey level in 255
DEFAULT_MAX_ITER = 300


@dataclass(frozen=True, kw_only=True)
class Options:
    """The keywords of `fuzzyseg.segment`, made and checked by `api.make_options`. None is the method's default."""

    method: Method
    classes: int | str | None = None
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
    model: FittedModel | None = None
    device: str = "cpu"

    @property
    def fits_field(self) -> bool:
        return self.model.fits_field if self.model else self.bias_field or self.method.fits_field

    @property
    def asks_for_field(self) -> bool:
        """Whether a field or a background was asked for."""
        return self.fits_field or (self.model or self).flatten

    @property
    def takes_any_range(self) -> bool:
        """Whether each image is brought to the model's range, so that none need be refused for its own."""
        return self.method.adapt is not None and not self.as_is

    @property
    def halo(self) -> Halo:
        """The model's, or else the most that a fit may come to need."""
        return self.model.halo if self.model else self.method.halo_with(self.settings())

    def fits_on_sample(self, shape: Sequence[int]) -> bool:
        """The same for an array, a file and a Dask array, so that the labels are too."""
        is_worthwhile = self.method.fits_on_sample or self.device == "cpu"
        return is_large(shape) and is_worthwhile and self.method.chunkable

    def labels_by_blocks(self, shape: Sequence[int]) -> bool:
        return self.fits_on_sample(shape) and self.device == "cpu"

    @property
    def class_count(self) -> int | None:
        """None if it is left to the image, its scribbles or its priors."""
        if self.model:
            return self.model.classes
        if self.centers is not None:
            return len(self.centers)
        return None if self.classes in (None, "auto") else int(self.classes or 0)

    def settings(self, window: int | None = None) -> Settings:
        """With the defaults filled in. `window` stands in for "auto"."""
        if self.model:
            return self.model.settings
        method, given = self.method, self.params or {}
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
            as_is=bool(self.as_is),
            init=self.init or INITS[0],
            seed=int(self.seed or 0),
            stop=self.stop or STOPS[0],
        )
