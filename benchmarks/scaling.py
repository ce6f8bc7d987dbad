"""How the API's time follows the threads, bands, classes, pixels, window and fuzziness."""

from collections.abc import Iterator

import numpy as np
import skfuzzy
from skimage import data

from benchmarks import inputs
from benchmarks.inputs import LARGE, MEDIUM, SMALL
from benchmarks.timing import Ratio, call, print_ratios
from fuzzyseg import segment


def _iteration_ms(image: np.ndarray) -> float:
    """Of `flicm`: the cost of 10 more iterations, divided by 10."""
    few, many = (call(segment, image, 4, method="flicm", tol=0, max_iter=count) for count in (2, 12))
    return 1e3 * (many - few) / 10


def _beside_scikit_fuzzy() -> Iterator[Ratio]:
    image = inputs.image(MEDIUM)
    arguments = (image.reshape(1, -1).astype(float), 4, 2, 1e-3, 300)
    peer, iterations = 1e3 * call(skfuzzy.cmeans, *arguments, seed=0), skfuzzy.cmeans(*arguments, seed=0)[5]
    for name, limit in {"fcm": 500, "agwrfcm": 300, "enfcm": 100, "fgfcm": 100, "kfcm": 100}.items():
        ours = 1e3 * call(segment, image, 4, method=name)
        yield Ratio(f"fit, 512², scikit-fuzzy ms / `{name}`", peer, ours, f">= {limit}")
    yield Ratio(
        "one iteration, 512², scikit-fuzzy ms / `flicm`", peer / iterations, _iteration_ms(image), ">= 60"
    )


def _ratios() -> Iterator[Ratio]:
    yield from _beside_scikit_fuzzy()
    large, tenth = inputs.image(LARGE), inputs.image((1295, 1295))
    for name in ("adaptive", "agwrfcm", "flicm", "kwflicm"):
        one, two = (call(segment, large, 4, method=name, threads=count, repeats=3) for count in (1, 2))
        yield Ratio(f"`{name}`, 4096², one thread s / two", one, two, ">= 1.75")

    many, few = (call(segment, inputs.spectra(SMALL, bands), "auto", channel_axis=-1) for bands in (200, 20))
    yield Ratio("`-c auto`, 256², 200 bands s / 20", many, few, "<= 10")
    photo = data.astronaut()[::2, ::2]
    many, few = (call(segment, photo, classes, channel_axis=-1, repeats=1) for classes in (255, 25))
    yield Ratio("a colour photo, 256², c = 255 s / c = 25", many, few, "<= 10")

    yield Ratio(
        "`flicm` iteration, 4096² ms / a tenth of the pixels", *map(_iteration_ms, (large, tenth)), "<= 12"
    )
    fixed = {"tol": 0, "max_iter": 5, "repeats": 3}
    for name in ("fcm-s1", "enfcm", "fcm-gf"):
        wide, narrow = (call(segment, tenth, 4, method=name, window=size, **fixed) for size in (11, 3))
        yield Ratio(f"`{name}`, 1295², window 11 s / window 3", wide, narrow, "<= 1.2")
    for name in ("agwrfcm", "fcm-s1", "flicm"):
        other, two = (call(segment, tenth, 4, method=name, fuzziness=m, **fixed) for m in (1.5, 2))
        yield Ratio(f"`{name}`, 1295², m = 1.5 s / m = 2", other, two, "<= 3")


def report() -> None:
    print_ratios(_ratios())
