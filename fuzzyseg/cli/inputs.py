"""From command-line arguments to the files they stand for: inputs, and the side input paired with each."""

from __future__ import annotations

import functools
import glob
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from fuzzyseg import formats
from fuzzyseg.errors import InputError, UsageError

STREAM = "-"
_PLACEHOLDER = re.compile(r"\{(stem|name|parent)\}")


@dataclass(frozen=True)
class Input:
    """`is_found` says that a folder or a glob gave it. Templates see stdin as a file called stdin."""

    name: str
    source: Path | bytes
    is_found: bool = False

    @property
    def path(self) -> Path:
        return self.source if isinstance(self.source, Path) else Path("stdin")

    @property
    def stem(self) -> str:
        return formats.stem(self.path)


def find_inputs(argument: str) -> list[Input]:
    """The inputs that one argument names, in order. A name that exists is never read as a pattern."""
    if argument == STREAM:
        if sys.stdin is None or sys.stdin.isatty():
            raise UsageError("'-' reads an image from a pipe, and none is connected")
        return [Input(STREAM, sys.stdin.buffer.read())]
    path = Path(argument)
    if not argument:
        raise UsageError("an input's name is empty")
    if path.is_dir() and not formats.is_image_folder(path):
        found = _images_in(path)
        if not found:
            raise InputError(
                f"this folder holds no images; '{path / '**/*.png'}' would search its subfolders"
            )
    elif path.is_fifo():  # it can be read only once
        return [Input(argument, path.read_bytes())]
    elif path.exists():
        return [Input(argument, path)]
    elif not re.search(r"[*?[]", argument):
        raise InputError("no such file or folder; check the name")
    elif not (found := list(_matches(path))):
        raise InputError("no such file, and none matches it as a pattern; check the name")
    return [Input(str(path), path, is_found=True) for path in found]


def _images_in(folder: Path) -> list[Path]:
    visible = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    return [path for path in visible if formats.looks_like_image(path) or formats.is_image_folder(path)]


def _matches(pattern: Path) -> Iterator[Path]:
    # The leading folders that exist are taken as they are, brackets and all.
    root = next(folder for folder in pattern.parents if folder.is_dir())
    image_folders: set[Path] = set()
    # Unlike Path.glob, glob.glob passes over hidden files, as a shell does.
    for match in sorted(glob.glob(str(pattern.relative_to(root)), root_dir=root, recursive=True)):  # noqa: PTH207
        path = root / match
        if image_folders and not image_folders.isdisjoint(path.parents):
            continue
        if formats.is_image_folder(path):
            image_folders.add(path)
        # A folder that matches stands for its images, as it does when the shell expands the pattern.
        yield from _images_in(path) if path.is_dir() and path not in image_folders else [path]


def is_template(text: str) -> bool:
    return bool(_PLACEHOLDER.search(text)) and not Path(text).is_dir()


def fill(template: str, item: Input, stem: str | None = None) -> Path:
    """Other braces, and any in the values, stay as they are."""
    values = {"stem": stem or item.stem, "name": item.path.name, "parent": str(item.path.parent)}
    return Path(_PLACEHOLDER.sub(lambda match: values[match[1]], template))


class SideInput:
    """The value of an option such as --truth: one file for all inputs, a template or a folder."""

    def __init__(self, role: str, text: str, tags: tuple[str, ...]) -> None:
        self.role, self.text, self.tags = role, text, tags

    def for_input(self, item: Input) -> Path:
        """The paired file. A stem that ends in one of `tags`, as `scan.noisy`, is also tried as `scan`."""
        stems = [item.stem]
        while stems[-1].endswith(self.tags):
            stems.append(stems[-1].rpartition(".")[0])
        if self.role == "reference":
            stems.reverse()  # the clean image, not the noisy copy beside it
        if self._by_stem is not None:
            return self._from_folder(item, stems, self._by_stem)
        if Path(self.text).exists():
            return Path(self.text)
        paths = [fill(self.text, item, stem) for stem in stems]
        for path in sorted(paths, key=lambda path: path == item.path):
            if path.exists():
                return path
        raise InputError(f"--{self.role} {paths[-1]}: no such file; check the name")

    @functools.cached_property
    def _by_stem(self) -> dict[str, list[Path]] | None:
        folder = Path(self.text)
        if not folder.is_dir() or formats.is_image_folder(folder):
            return None
        by_stem = defaultdict(list)
        for path in _images_in(folder):
            by_stem[formats.stem(path)].append(path)
        return by_stem

    def _from_folder(self, item: Input, stems: list[str], by_stem: dict[str, list[Path]]) -> Path:
        for stem in [f"{stem}.{self.role}" for stem in stems] + stems:
            paths = [path for path in by_stem.get(stem, ()) if entry(path) != entry(item.path)]
            paths = [path for path in paths if path.name == item.path.name] or paths
            if len(paths) > 1:
                raise InputError(
                    f"--{self.role} could be {paths[0]} or {paths[1]}; give a template with {{stem}}"
                )
            if paths:
                return paths[0]
        raise InputError(
            f"--{self.role} {self.text} holds no {stems[-1]}.* or {stems[-1]}.{self.role}.*; "
            "add it, or give a template with {stem}"
        )


def entry(path: Path) -> str:
    """One spelling for each directory entry. A link is an entry of its own, apart from what it points to."""
    if path.name in ("", ".."):
        return os.path.realpath(path)
    return f"{os.path.realpath(path.parent)}{os.sep}{path.name}"
