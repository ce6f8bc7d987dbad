"""Keeps docs/methods.md in step with the registry. Run this module to rewrite the page's catalogue."""

import re
from pathlib import Path

from fuzzyseg.methods.registry import METHODS, built_in

PAGE = Path(__file__).parents[2] / "docs" / "methods.md"
END_OF_PROSE = "-->\n"


def reconstructions():
    section = PAGE.read_text(encoding="utf-8").partition("## Reconstructions")[2].partition("\n## ")[0]
    return re.findall(r"`([\w-]+)`", section)


def entry(method):
    abilities = {f"window {method.window}": method.window, "chunks": method.chunkable, "GPU": method.gpu}
    lines = [
        f"\n### {method.name}\n",
        f"{method.summary}.{' **A reconstruction.**' * (method.name in reconstructions())}\n",
        f"- Use: {method.use}",
        f"- Source: {method.citation}",
    ]
    if method.reading:
        lines.append(f"- Our reading: {method.reading}")
    for parameter in method.parameters:
        default = "" if parameter.default is None else f" = {parameter.default}"
        lines.append(f"- `{parameter.name}`{default}: {parameter.meaning} ({parameter.allowed})")
    if any(abilities.values()):
        lines.append(f"- Takes: {', '.join(name for name, able in abilities.items() if able)}")
    return "\n".join(lines) + "\n"


def page():
    prose = PAGE.read_text(encoding="utf-8").partition(END_OF_PROSE)[0]
    return prose + END_OF_PROSE + "".join(map(entry, built_in()))


def test_catalogue_is_current():
    assert PAGE.read_text(encoding="utf-8") == page(), "run `python -m tests.methods.test_catalogue`"


def test_each_reconstruction_says_what_it_assumes():
    assert {bool(METHODS[name].reading) for name in reconstructions()} == {True}


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
