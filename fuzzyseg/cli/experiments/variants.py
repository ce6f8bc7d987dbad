"""From lists of methods and of their options to the rows of an experiment."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product
from typing import Any

from fuzzyseg.api import make_options
from fuzzyseg.cli import options, values
from fuzzyseg.cli.options import Flags
from fuzzyseg.errors import UsageError
from fuzzyseg.methods.registry import find
from fuzzyseg.workflows.experiment.trials import Variant


def variants(flags: Flags, names: Sequence[str], *, named: bool) -> list[Variant]:
    """Each method with every combination of the values that it takes. `named` puts its name in the row's."""
    methods = [find(name) for name in names]
    params = {name: dict.fromkeys(text.split(",")) for name, text in values.unique(flags["params"]).items()}
    known = {parameter.name for method in methods for parameter in method.parameters}
    if len(methods) > 1 and (unknown := sorted(params.keys() - known)):
        raise UsageError(
            f"the methods have no parameter {unknown[0]!r}; they take {', '.join(sorted(known)) or 'none'}"
        )
    counts, windows, exponents = (flags[name] or [None] for name in ("classes", "windows", "fuzziness"))
    # What no method takes is passed on, for its options to refuse.
    has_window = [method for method in methods if method.window] or methods
    has_fuzziness = [method for method in methods if method.takes_fuzziness] or methods
    rows = []
    for method in methods:
        own = {parameter.name for parameter in method.parameters} | (params.keys() - known)
        taken = [name for name in params if name in own]
        fitting = options.fitting_from(flags)
        if method not in has_fuzziness:  # nor has it the papers' starts and rules, whose `tol` is another
            fitting |= {
                "init": None,
                "stop": None,
                "tol": flags["tol"] if flags["stop"] in (None, "centers") else None,
            }
        choices: list[Any] = [
            counts,
            windows if method in has_window else [None],
            exponents if method in has_fuzziness else [None],
            *(params[name] for name in taken),
        ]
        for classes, window, fuzziness, *chosen in product(*choices):
            given = dict(zip(taken, chosen, strict=True))
            words = [method.name] * named + [f"c={classes}"] * (len(counts) > 1)
            words += [f"window {window}"] * (window is not None)
            words += [f"m={fuzziness:.12g}"] if fuzziness and len(exponents) > 1 else []
            words += [f"{name}={value}" for name, value in given.items()]
            keywords = {"classes": classes, "window": window, "fuzziness": fuzziness, "params": given}
            settings = make_options(method=method.name, **fitting | keywords)
            rows.append(Variant(" ".join(words), settings))
    return rows
