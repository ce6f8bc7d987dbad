from __future__ import annotations

from typing import Any

import click

from fuzzyseg.cli import experiments, options, values


@click.command("sweep-window", short_help="Find the best window size for each noise level.")
@options.inputs()
@experiments.classes
@click.option(
    "--method", type=values.METHOD, default="agwrfcm", show_default=True, help="A method with a window."
)
@click.option(
    "--windows",
    type=experiments.WINDOWS,
    metavar="N,...",
    default="3,5,7,9,11",
    show_default=True,
    help="Sides to try.",
)
@experiments.shared
def command(**flags: Any) -> int:
    """Add each level of noise to each INPUT, segment it with each window, and tabulate the mean scores.

    Options that take lists give all their combinations. With no noise, the inputs are used as they are.

    \b
        fuzzyseg sweep-window clean.png -c 4 --gaussian 10,30,50 --truth truth.png --plot sweep.png
    """
    return experiments.run(flags, [flags["method"]], in_full=False)
