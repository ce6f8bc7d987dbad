from __future__ import annotations

from typing import Any

import click

from fuzzyseg.cli import experiments, options, values

# Beside the default method: the baseline, and a well-known method of each family.
_USUAL_RIVALS = ("fcm", "fgfcm", "agwrfcm", "flicm", "frfcm")


@click.command("compare", short_help="Compare methods and their parameters on your images.")
@options.inputs()
@options.classes
@click.option(
    "--methods",
    type=values.list_of(values.METHOD),
    metavar="NAME,...|all",
    help=f"The methods to run.  [default: the default method, {', '.join(_USUAL_RIVALS)}]",
)
@click.option(
    "--window",
    "--windows",
    "windows",
    type=experiments.WINDOWS,
    metavar="N,...",
    help="For the methods that have one.",
)
@experiments.shared
def command(**flags: Any) -> int:
    """Add each level of noise to each INPUT, segment it with each method, and tabulate scores and times.

    Every noise option takes a list, and two lists give all their combinations. With none, the inputs are
    used as they are.

    \b
        fuzzyseg compare scan.png -c 3 --sheet sheet.png
        fuzzyseg compare clean.png -c 2 --methods wipfcm,icdfcm --param b=0.2,0.6 --gaussian 25,35
    """
    from fuzzyseg.methods.registry import DEFAULT_METHOD, METHODS

    methods = flags["methods"] or tuple(dict.fromkeys([DEFAULT_METHOD, *_USUAL_RIVALS]))
    rows = experiments.variants(
        flags, list(METHODS) if methods == ("all",) else methods, flags["windows"] or (), named=True
    )
    return experiments.run(flags, rows, in_full=True)
