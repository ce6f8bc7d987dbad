from __future__ import annotations

from typing import Any

import click

from fuzzyseg.cli import experiments, options, values
from fuzzyseg.cli.console import Console

# Beside the default method: the baseline, and a well-known method of each family.
_USUAL_RIVALS = ("fcm", "fgfcm", "agwrfcm", "flicm", "frfcm")


@click.command("compare", short_help="Compare methods and their parameters on your images.")
@options.inputs()
@experiments.classes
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

    Options that take lists give all their combinations. With no noise, the inputs are used as they are.

    \b
        fuzzyseg compare scan.png -c 3 --sheet sheet.png
        fuzzyseg compare clean.png -c 2 --methods wipfcm,icdfcm --param b=0.2,0.6 --gaussian 25,35
        fuzzyseg compare clean/ -c 3 --fuzziness 1.5,2 --rician 40 --repeats 10 --truth truths/ --latex
    """
    from fuzzyseg.methods.registry import DEFAULT_METHOD, METHODS, plug_ins

    methods = flags["methods"] or (DEFAULT_METHOD, *_USUAL_RIVALS)
    if methods == ("all",):
        methods = list(METHODS)
        for fault in plug_ins().faults.values():
            Console(flags["quiet"]).note(fault)
    return experiments.run(flags, methods, in_full=True)
