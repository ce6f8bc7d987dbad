from __future__ import annotations

from typing import Any

import click

from fuzzyseg.cli import options
from fuzzyseg.cli.console import Console
from fuzzyseg.errors import UsageError


@click.command("add-noise", short_help="Write noisy copies of images, reproducibly.")
@options.inputs()
@options.path(
    "-o", "--output", help="A file, a folder, a template or -.  [default: STEM.noisy.EXT beside the input]"
)
@options.noise(lists=False)
@options.value_range
@options.nodata
@options.axes
@options.skip_existing
@options.overwrite
@options.running
def command(**flags: Any) -> int:
    """Write a noisy copy of each INPUT, with its size, sample type and geometry.

    The kinds combine, in this order: bias, speckle, Gaussian, Rician, salt and pepper.

    \b
        fuzzyseg add-noise clean.png --gaussian 25 -o noisy.png
        fuzzyseg add-noise scans/ --gaussian 20 --salt-pepper 0.02 --seed 1 -o mixed/
    """
    from fuzzyseg.cli.planning import BESIDE, check_stdout, plan
    from fuzzyseg.noise import Noise
    from fuzzyseg.workflows.add_noise import NoiseJob, add_noise_to_file
    from fuzzyseg.workflows.files import NOTES, STDOUT

    noise = Noise(**options.noise_from(flags))
    if not noise.amounts:
        raise UsageError("no noise was asked for; give --gaussian, --salt-pepper or another kind from --help")
    console = Console(flags["quiet"])
    planned = plan(console, flags["inputs"], outputs={"noisy": flags["output"] or BESIDE})
    check_stdout(planned)
    reading, runner = options.reading_from(flags), options.runner_from(flags, console)
    jobs = [
        NoiseJob(files, reading, noise, flags["value_range"], flags["seed"] or 0, runner.max_memory)
        for files in planned
        if not (flags["skip_existing"] and files.outputs_exist())
    ]
    for job, record in console.run(add_noise_to_file, jobs, runner):
        for note in record[NOTES]:
            console.note(f"{job.files.name}: {note}")
        if STDOUT in record:
            console.write(record[STDOUT])
        elif not flags["output"]:
            console.note(f"wrote {job.files.output_name('noisy')}")
    return console.exit_code
