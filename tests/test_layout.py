"""The shape of the package. The order of its layers is a contract in pyproject.toml, which `lint-imports` holds."""

import graphlib
import re
import sys
import tomllib
from collections import Counter
from importlib.metadata import packages_distributions
from pathlib import Path

import grimp
import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def imports():
    """What each module imports, inside functions and for type hints too."""
    graph = grimp.build_graph("fuzzyseg", include_external_packages=True, cache_dir=None)
    return {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}


def test_no_imports_go_in_a_circle(imports):
    graphlib.TopologicalSorter(imports).prepare()  # its error lists the circle


def test_no_folder_has_more_than_twenty_modules():
    sizes = Counter(module.parent for module in (ROOT / "fuzzyseg").rglob("*.py"))
    assert {folder: size for folder, size in sizes.items() if size > 20} == {}


def test_every_library_that_is_imported_is_a_dependency(imports):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    requirements = project["dependencies"] + project["optional-dependencies"]["cluster"]
    declared = {re.match(r"[\w-]+", each)[0] for each in requirements} | {
        "distributed",
        "llvmlite",
    }  # come along
    providers = packages_distributions()
    for library in {name.split(".")[0] for name in imports} - sys.stdlib_module_names - {"fuzzyseg"}:
        assert declared & {name.lower().replace("_", "-") for name in providers[library]}, library
