import compileall
import contextlib
import tempfile
from pathlib import Path

import click

import fuzzyseg
from benchmarks import coverage, gpu, kernels, large, targets

_ON_THE_CPU = ("targets", "methods", "options", "formats", "commands", "kernels")
_PATH = click.Path(path_type=Path, resolve_path=True)


@click.command()
@click.argument("sections", nargs=-1, type=click.Choice([*_ON_THE_CPU, "large", "gpu"]))
@click.option("--brain", type=_PATH, help="A skull-stripped T1 NIfTI volume, to time beside ANTs Atropos.")
@click.option("--plot", type=_PATH, help="Draw the methods' errors and times in this file.")
def main(sections: tuple[str, ...], brain: Path | None, plot: Path | None) -> None:
    """Print the tables of docs/performance.md: SECTIONS, or all but large and gpu. Keep the machine idle."""
    compileall.compile_dir(Path(fuzzyseg.__file__).parent, quiet=1)  # as an ordinary install would have
    reports = {
        "targets": lambda: targets.report(brain),
        "methods": lambda: coverage.methods(plot),
        "options": coverage.options,
        "formats": coverage.formats,
        "commands": coverage.commands,
        "kernels": kernels.report,
        "large": large.report,
        "gpu": gpu.report,
    }
    for section in sections or _ON_THE_CPU:
        print(f"## {section}\n", flush=True)
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            reports[section]()


main()
