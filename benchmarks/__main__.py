"""Each module here with a function `report` is a section, which runs in an empty temporary folder.

`report` may have click's options and arguments. A module that sets ONLY_BY_NAME is left out of a plain run.
"""

import compileall
import contextlib
import importlib
import pkgutil
import tempfile
import time
import traceback
from pathlib import Path
from types import ModuleType

import click

import benchmarks
import fuzzyseg
from benchmarks.inputs import EXISTING_PATH

_NAMES = [each.name for each in pkgutil.iter_modules(benchmarks.__path__) if each.name != "__main__"]
_MODULES = {name: importlib.import_module(f"benchmarks.{name}") for name in _NAMES}
_SECTIONS = {name: module for name, module in _MODULES.items() if hasattr(module, "report")}
_USUAL = [name for name, module in _SECTIONS.items() if not getattr(module, "ONLY_BY_NAME", False)]
_failed: list[str] = []


@click.group(chain=True, invoke_without_command=True, epilog=f"A plain run makes: {', '.join(_USUAL)}.")
@click.option(
    "--micrograph", type=EXISTING_PATH, help="A real image to tile; by default one of scikit-image's."
)
@click.pass_context
def main(context: click.Context, micrograph: Path | None) -> None:
    """Print the tables of the docs: the sections named, or the usual ones. Keep the machine idle."""
    compileall.compile_dir(Path(fuzzyseg.__file__).parent, quiet=1)  # as an ordinary install would have
    if context.invoked_subcommand is None:
        for name in _USUAL:
            context.invoke(main.commands[name])


@main.result_callback()
def _conclude(*_: object, **__: object) -> None:
    if _failed:
        raise click.ClickException(f"these sections failed: {', '.join(_failed)}")


def _add_section(name: str, module: ModuleType) -> None:
    def run(**options: object) -> None:
        print(f"## {name}\n", flush=True)
        started = time.perf_counter()
        try:
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                module.report(**options)
        except Exception:  # the other sections are still worth having
            traceback.print_exc()
            _failed.append(name)
        click.echo(f"{name} took {time.perf_counter() - started:.0f} s\n", err=True)

    parameters = getattr(module.report, "__click_params__", [])[::-1]
    main.add_command(click.Command(name, callback=run, params=parameters, help=module.__doc__))


for _name, _module in _SECTIONS.items():
    _add_section(_name, _module)
main()
