"""The flags of `segment`. What they ask for loads numpy, so it is in modules of its own."""

from __future__ import annotations

from typing import Any

import click

from fuzzyseg.cli import options, values


@click.command("segment", short_help="Divide images into classes.")
@options.inputs()
@options.classes
@options.path(
    "-o", "--output", help="A file, a folder, a template or -.  [default: STEM.labels.EXT beside the input]"
)
@click.option("--method", type=values.METHOD, help="One that 'fuzzyseg methods' lists.  [default: adaptive]")
@click.option("--window", type=values.integer_or("auto"), help="Odd side of the method's window, or auto.")
@options.param("NAME=VALUE", "Set a parameter of the method. Repeatable.")
@options.fitting
@options.seed
@options.mask
@click.option(
    "--with",
    "joined",
    type=values.PATH,
    metavar="PATH",
    multiple=True,
    callback=options.not_empty,
    help="Add this image's channels to the input's, as another contrast or band. Repeatable.",
)
@options.stack
@options.spacing
@options.reading
@options.per_slice
@click.option(
    "--centers",
    type=values.Parsed("10,90,...", values.centers),
    help="Where the centres start; R:G:B,... for colour.",
)
@options.path(
    "--scribbles", help="Strokes that show the classes: 0 or transparent is unmarked, k is class k."
)
@options.path(
    "--priors", help="A probability map for each class, such as an atlas, laid out like --memberships."
)
@options.path("--save-model", help="Make one fit for all the inputs, and save it as JSON.")
@options.path("--model", help="Apply a saved fit instead of fitting.")
@click.option(
    "--binary",
    type=values.BINARY,
    help="Write these classes as a 0/255 mask instead of the labels.",
)
@options.path("--memberships", help="Write the memberships (float32).")
@options.path("--partial-volumes", help="Write each class's share of each pixel (float32).")
@options.path("--render", help="Write each pixel painted with its class's centre.")
@options.path("--overlay", help="Write the input with the class boundaries drawn on it.")
@options.path("--field", help="Write the field of --bias-field or --flatten.")
@options.path("--corrected", help="Write the input without that field.")
@options.path("--report", help="Write one HTML page with every result, the doubtful ones first.")
@options.truth
@options.reference
@options.log_base
@options.require
@options.style
@click.option("--by-frame", is_flag=True, help="With --json or --csv: a record for each time point or slice.")
@options.skip_existing
@options.overwrite
@options.running
def command(**flags: Any) -> int:
    """Write a label map for each INPUT: 1..N from dark to bright, and 0 where not segmented.

    An INPUT is a file, a folder, a quoted glob or - for standard input. For many inputs, each PATH is a
    folder, or a template with {stem}, {name} and {parent}. One that is read may also be a glob.

    \b
        fuzzyseg segment scan.png -c 4
        fuzzyseg segment t1.nii.gz -c 3 --mask brain.nii.gz --bias-field
        fuzzyseg segment 'wells/**/*.tif' -c 2 --binary brightest -o 'masks/{stem}.png' --csv
    """
    from fuzzyseg.cli.segment.results import run

    return run(flags)
