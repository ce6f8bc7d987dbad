"""The options that several commands share, declared once so that they are spelt and explained alike."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from fuzzyseg.cli import values
from fuzzyseg.cli.requirements import Requirement
from fuzzyseg.cli.values import NUMBER, PATH, Parsed
from fuzzyseg.errors import UsageError

if TYPE_CHECKING:
    from fuzzyseg.cli.console import Console
    from fuzzyseg.cli.running import Runner
    from fuzzyseg.workflows.files import Reading

Decorator = Callable[[Any], Any]
Flags = dict[str, Any]


def together(*decorators: Decorator) -> Decorator:
    def decorate(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def path(*names: str, help: str) -> Decorator:
    return click.option(*names, type=PATH, metavar="PATH", help=help, callback=not_empty)


def not_empty(ctx: click.Context, param: click.Parameter, value: Any) -> Any:
    if "" in (
        value if param.multiple else [value]
    ):  # an unset shell variable must not fall back on a default
        raise click.BadParameter("the path is empty")
    return value


def inputs(metavar: str = "INPUT...") -> Decorator:
    return click.argument("inputs", nargs=-1, required=True, type=PATH, metavar=metavar)


def param(metavar: str, help: str) -> Decorator:
    return click.option("--param", "params", type=Parsed(metavar, values.parameter), multiple=True, help=help)


classes = click.option(
    "-c",
    "--classes",
    type=values.integer_or("auto"),
    help="Number of classes (2 to 255), or auto to choose it.",
)
mask = path("--mask", help="Use only the pixels where this image is not zero.")
truth = path("--truth", help="True labels, for sa, me, acc, dice, jaccard and f_measure.")
reference = path("--reference", help="The clean image, for psnr and mssim.")
per_slice = click.option("--per-slice", is_flag=True, help="Segment each slice of a volume on its own.")
value_range = click.option(
    "--range",
    "value_range",
    type=Parsed("LO,HI", values.value_range),
    help="The samples' nominal range. By default the smallest usual one that holds them.",
)
log_base = click.option("--log-base", type=click.Choice(["e", "2", "10"]), help="Base of vpe.  [default: e]")
seed = click.option(
    "--seed", type=click.IntRange(0), metavar="N", help="Seed of the random draws.  [default: 0]"
)
require = click.option(
    "--require",
    "requirements",
    type=Parsed("'KEY<=X'", Requirement.parse),
    multiple=True,
    help="Exit with code 3 unless every input meets this, such as 'sa>=0.98'. Repeatable.",
)
skip_existing = click.option(
    "--skip-existing", is_flag=True, help="Pass over inputs whose outputs all exist."
)
overwrite = click.option(
    "--overwrite", is_flag=True, help="Also replace files that fuzzyseg did not write, but never an input."
)
stack = click.option(
    "--stack", is_flag=True, help="Read each folder or quoted glob as the numbered slices of one volume."
)
spacing = click.option(
    "--spacing",
    type=Parsed("Z,Y,X", values.spacing),
    help="The pixel size, with its unit, such as 0.65um or 2,0.5,0.5mm. Overrides the file's.",
)

FITTING = {
    "fuzziness": click.option(
        "--fuzziness",
        type=NUMBER,
        metavar="M",
        help="The exponent m, above 1; adaptive has none.  [default: 2 in the other methods]",
    ),
    "tol": click.option(
        "--tol",
        type=NUMBER,
        metavar="T",
        help="Stop when centres move less than this share of the data's spread; or see --stop.",
    ),
    "max_iter": click.option("--max-iter", type=int, metavar="N", help="Stop after this many iterations."),
    "stop": click.option(
        "--stop",
        type=click.Choice(["centers", "objective", "memberships"]),
        help="Whose change --tol limits.  [default: centers]",
    ),
    "init": click.option(
        "--init",
        type=click.Choice(["optimal", "random", "random-memberships"]),
        help="How the fit starts; the random ways follow --seed.  [default: optimal]",
    ),
    "as_is": click.option(
        "--as-is",
        is_flag=True,
        help="Do not correct shading or tone, set fills aside or clip hot pixels unasked.",
    ),
    "bias_field": click.option(
        "--bias-field", is_flag=True, help="Fit a smooth multiplicative field too (MRI, vignetting)."
    ),
    "flatten": click.option(
        "--flatten", is_flag=True, help="Remove an uneven background behind small or thin objects first."
    ),
    "color_space": click.option(
        "--color-space",
        type=click.Choice(["gray", "rgb", "lab", "ohta"]),
        help="Where to cluster a colour image.",
    ),
    "value_range": value_range,
    "device": click.option(
        "--device", type=click.Choice(["cpu", "cuda"]), default="cpu", help="Where to compute."
    ),
}
fitting = together(*FITTING.values())


def fitting_from(flags: Flags) -> Flags:
    """The `fitting` options, as arguments of `Options`."""
    return {name: flags[name] for name in FITTING}


axes = click.option(
    "--axes",
    type=Parsed("YXC|ZYX|...", values.axes),
    help="The axes of the stored array, from T, C, Z, Y and X.",
)
nodata = click.option("--nodata", type=float, metavar="V", help="Leave out pixels with this value.")
reading = together(
    nodata,
    click.option(
        "--channel",
        "channels",
        type=click.IntRange(1),
        metavar="N",
        multiple=True,
        help="Use only this channel, counted from 1. Repeatable.",
    ),
    axes,
)


def reading_from(flags: Flags) -> Reading:
    from fuzzyseg.workflows.files import Reading

    return Reading(flags["axes"], flags.get("channels", ()), flags["nodata"], spacing=flags.get("spacing"))


_NOISES = {
    "gaussian": ("SIGMA", "Gaussian noise of this standard deviation, in the image's units."),
    "gaussian_var": ("VAR", "Gaussian noise of this variance, with the range as 0..1."),
    "salt_pepper": ("P", "Set this share of the pixels to the ends of the range."),
    "rician": ("SIGMA", "Rician (MRI) noise of this sigma, in the image's units."),
    "speckle": ("VAR", "Multiplicative uniform noise of this variance."),
    "bias": ("SPAN", "A smooth multiplicative field: 0.2 runs from 0.9 to 1.1."),
}


def noise(*, lists: bool) -> Decorator:
    kind = values.list_of(NUMBER) if lists else NUMBER
    return together(
        *(
            click.option(
                f"--{name.replace('_', '-')}", type=kind, metavar=metavar + ",..." * lists, help=help
            )
            for name, (metavar, help) in _NOISES.items()
        ),
        seed,
    )


def noise_from(flags: Flags) -> Flags:
    """The `noise` options that were given, as arguments of `Noise`."""
    return {name: flags[name] for name in _NOISES if flags[name] is not None}


as_json = click.option("--json", is_flag=True, help="Print one JSON object a line.")
style = together(as_json, click.option("--csv", is_flag=True, help="Print a CSV table."))


def style_from(flags: Flags) -> str:
    if flags["json"] and flags["csv"]:
        raise UsageError("--json and --csv both print the results; give one of them")
    return "json" if flags["json"] else "csv" if flags["csv"] else "text"


running = together(
    click.option(
        "-j",
        "--jobs",
        "threads",
        type=click.IntRange(1, 1024),
        metavar="N",
        help="Threads in all, across files and within them.  [default: one a core]",
    ),
    click.option(
        "--max-memory",
        type=Parsed("SIZE", values.size),
        help="The limit for the whole run, or for each worker of a cluster, such as 512M or 8G. "
        "segment and evaluate take a larger image in chunks.  [default: 75% of the total]",
    ),
    click.option(
        "--scheduler",
        type=Parsed("ADDRESS", values.address),
        help="Run on a Dask cluster that sees the same files: tcp://HOST:PORT, or local to start one.",
    ),
    click.option("-q", "--quiet", is_flag=True, help="No progress bar and no notes; errors still show."),
)


def runner_from(flags: Flags, console: Console) -> Runner:
    from fuzzyseg.cli.running import Runner

    return Runner(flags, console.note)


def check_needs(flags: Flags, needs: dict[str, str]) -> None:
    """Refuse an option that would do nothing without another."""
    spelt = {param.name: param.opts[-1] for param in click.get_current_context().command.params}
    for name, needed in needs.items():
        if flags[name] and not flags[needed]:
            raise UsageError(f"{spelt[name]} needs {spelt[needed]}")
