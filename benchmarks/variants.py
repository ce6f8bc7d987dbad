"""Sample types, classes, masks and windows through the API: one change at a time from uint8 and four classes."""

from benchmarks import inputs
from benchmarks.inputs import LARGE, SMALL, VOLUME
from benchmarks.timing import call, print_table
from fuzzyseg import segment

ONLY_BY_NAME = True


def report() -> None:
    variants = {
        "uint8, c = 4": {},
        "uint16": {"kind": "uint16"},
        "float32": {"kind": "float32"},
        "RGB": {"kind": "rgb", "channel_axis": -1},
        "c = 2": {"classes": 2},
        "c = 8": {"classes": 8},
        "masked": {"mask": True},
        "window 11": {"window": 11},
        "m = 1.5": {"fuzziness": 1.5},
    }
    columns = [(name, shape) for name in ("adaptive", "agwrfcm", "flicm") for shape in (SMALL, LARGE, VOLUME)]

    def milliseconds(
        name: str, shape: tuple, classes: int = 4, kind: str = "uint8", mask: bool = False, **more: object
    ) -> object:
        is_foreign = name == "adaptive" and more.keys() & {"window", "fuzziness"}
        if is_foreign or ("window" in more and shape == VOLUME):
            return ""
        image, valid = inputs.image(shape, classes, kind), inputs.disc(shape) if mask else None
        return 1e3 * call(segment, image, classes, method=name, mask=valid, repeats=3, **more)

    header = ["API, ms", *(f"`{name}` {shape[0]}{'²³'[len(shape) - 2]}" for name, shape in columns)]
    print_table(
        header,
        [
            [label, *(milliseconds(*column, **variant) for column in columns)]
            for label, variant in variants.items()
        ],
    )
