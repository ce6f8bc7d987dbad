"""The Python in the docs runs, and their links lead somewhere."""

import re
from pathlib import Path

import numpy as np
import pytest

import fuzzyseg
from tests.images import accuracy, quadrants

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "examples" / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def run_examples(page):
    scope = {}
    for code in re.findall(
        r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.DOTALL
    ):
        exec(code, scope)
    return scope


def test_python_page():
    assert run_examples("python.md")["result"].converged


def test_the_kernel_example_works():
    method = run_examples("adding-a-method.md")["MIDRANGE"]
    truth = quadrants((120, 120))
    image = 60 * truth + np.random.default_rng(0).uniform(-50, 50, truth.shape)
    assert accuracy(fuzzyseg.segment(image, 4, method=method), truth) > 0.95


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]
