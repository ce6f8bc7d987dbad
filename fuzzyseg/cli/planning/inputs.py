"""From command-line arguments to the files they stand for: inputs, and the side input paired with each."""

from __future__ import annotations

import functools
import glob
import itertools
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from fuzzyseg import formats
from fuzzyseg.errors import InputError, UsageError

STREAM = "-"
_PLACEHOLDER = re.compile(r"\{(stem|name|parent)\}")
_WILDCARD = re.compile(r"[*?[]")


@dataclass(frozen=True)
class Input:
    """`is_found` says that a folder or a glob gave it. Templates see stdin as a file called stdin."""

    name: str
    source: Path | bytes
    is_found: bool = False
    alias: Path | None = None
    """What a glob of slices is called, in templates and default names."""

    @property
    def path(self) -> Path:
        return self.alias or (self.source if isinstance(self.source, Path) else Path("stdin"))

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
    elif not _WILDCARD.search(argument):
        raise InputError("no such file or folder; check the name")
    elif not (found := list(_matches(path))):
        raise InputError("no such file, and none matches it as a pattern; check the name")
    return [Input(str(path), path, is_found=True) for path in found]


def find_stacks(argument: str) -> list[Input]:
    """Under --stack: a folder, the folders that a glob matches, or else all the files that it matches."""
    path = Path(argument)
    if argument and path.is_dir():
        return [Input(argument, path)]
    if argument in (STREAM, "") or path.exists():
        raise UsageError(
            f"--stack reads a folder or a glob, and {argument!r} is neither; put a glob in quotes, "
            "such as 'scan/slice_*.tif'"
        )
    matches = _glob(path)
    if not matches:
        raise InputError("no such folder, and no file matches it as a pattern; check the name")
    if folders := [match for match in matches if match.is_dir()]:
        images = (
            path for path in filter(formats.looks_like_image, matches) if not formats.signed_content(path)
        )
        if image := next(images, None):
            raise InputError(
                f"it matches both the folder {folders[0]} and the image {image}; "
                "give a glob for the slices alone, or for the folders alone"
            )
        return [Input(str(folder), folder, is_found=True) for folder in folders]
    if len(parents := {match.parent for match in matches}) > 1 and len(parents) < len(matches):
        patterns = [folder / path.name for folder in sorted(parents)]
        return [Input(str(each), each, is_found=True, alias=_alias(each)) for each in patterns]
    return [Input(argument, path, alias=_alias(path))]


def _alias(pattern: Path) -> Path:
    """`scan/dapi_*.tif` is called `scan/dapi.tif`, and `scan/*.tif` is called `scan.tif`."""
    folder = next(folder for folder in pattern.parents if folder.is_dir())
    stem = re.sub(r"[-_. ]*(\*|\?|\[.*?\])", "", formats.stem(pattern)).strip("-_. ")
    if stem or folder.name in ("", ".."):
        return folder / f"{stem or formats.stem(folder)}.tif"
    return folder.with_name(f"{folder.name}.tif")


def _images_in(folder: Path) -> list[Path]:
    visible = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    return [path for path in visible if formats.looks_like_image(path) or formats.is_image_folder(path)]


def _glob(pattern: Path) -> list[Path]:
    # The leading folders that exist are taken as they are, brackets and all.
    root = next(folder for folder in pattern.parents if folder.is_dir())
    # Unlike Path.glob, glob.glob passes over hidden files, as a shell does.
    matches = glob.glob(str(pattern.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
    return [root / match for match in sorted(matches)]


def _matches(pattern: Path) -> Iterator[Path]:
    image_folders: set[Path] = set()
    for path in _glob(pattern):
        if image_folders and not image_folders.isdisjoint(path.parents):
            continue
        if formats.is_image_folder(path):
            image_folders.add(path)
        # A folder that matches stands for its images, as it does when the shell expands the pattern.
        yield from _images_in(path) if path.is_dir() and path not in image_folders else [path]


def is_template(text: str) -> bool:
    return bool(_PLACEHOLDER.search(text)) and not Path(text).is_dir()


def fill(template: str, item: Input, stem: str | None = None, quote: Callable[[str], str] = str) -> Path:
    """Other braces, and any in the values, stay as they are."""
    values = {"stem": stem or item.stem, "name": item.path.name, "parent": str(item.path.parent)}
    return Path(_PLACEHOLDER.sub(lambda match: quote(values[match[1]]), template))


class Unpaired(InputError):
    """A side input has no file for this input."""


class SideInput:
    """The value of an option such as --truth: one file for all inputs, a template, a glob or a folder.

    With `stacks`, a folder or a glob may also be the slices of one image. `inputs` are all those of the run.
    """

    def __init__(
        self, role: str, text: str, tags: tuple[str, ...], stacks: bool, inputs: Iterable[Input]
    ) -> None:
        self.role, self.text, self.tags, self.stacks = role, text, tags, stacks
        self._inputs = {item.stem: item.path for item in inputs}
        self._listings: dict[Path, dict[str, list[Path]]] = {}

    def for_input(self, item: Input) -> Path:
        """The paired file. A stem that ends in one of `tags`, as `scan.noisy`, is also tried as `scan`."""
        stems = [item.stem]
        while stems[-1].endswith(self.tags):
            stems.append(stems[-1].rpartition(".")[0])
        if self.role == "reference":
            stems.reverse()  # the clean image, not the noisy copy beside it
        if self._is_folder:
            return self._among(Path(self.text), item, stems)
        paths = [fill(self.text, item, stem) for stem in stems]
        for path in [Path(self.text), *sorted(paths, key=lambda path: path == item.path)]:
            if path.exists():
                return path
        if not _WILDCARD.search(self.text):
            raise Unpaired(f"--{self.role} {paths[-1]}: no such file; check the name")
        for pattern in (fill(self.text, item, stem, glob.escape) for stem in stems):
            groups = self._by_stem(pattern).values()
            others = (path for group in groups for path in group if not is_same(path, item.path))
            first = list(itertools.islice(others, 2))
            if len(first) > 1:
                return self._among(pattern, item, stems, first)
            if first and not self._is_anothers(first[0], item):
                return first[0]
        raise Unpaired(f"--{self.role} {paths[-1]}: no file matches it for this input; check the pattern")

    def _is_anothers(self, path: Path, item: Input) -> bool:
        """Whether it is named after another input, so that being a glob's only match does not make it shared."""
        stem = formats.stem(path).removesuffix(f".{self.role}")
        return stem != item.stem and stem in self._inputs and not is_same(self._inputs[stem], path)

    @functools.cached_property
    def _is_folder(self) -> bool:
        return Path(self.text).is_dir() and not formats.is_image_folder(Path(self.text))

    def _by_stem(self, place: Path) -> dict[str, list[Path]]:
        """The images in a folder, or those that a glob matches."""
        if place not in self._listings:
            by_stem = self._listings[place] = {}
            for path in _glob(place / "*" if place.is_dir() else place):
                is_folder = path.is_dir() and (self.stacks or formats.is_image_folder(path))
                if is_folder or formats.looks_like_image(path):
                    by_stem.setdefault(formats.stem(path), []).append(path)
        return self._listings[place]

    def _among(self, place: Path, item: Input, stems: list[str], rivals: Sequence[Path] = ()) -> Path:
        """The one of several files that is named after the input."""
        by_stem = self._by_stem(place)
        for stem in [f"{stem}.{self.role}" for stem in stems] + stems:
            paths = [path for path in by_stem.get(stem, ()) if not is_same(path, item.path)]
            paths = [path for path in paths if path.name == item.path.name] or paths
            if len(paths) == 1:
                return paths[0]
            if paths:
                rivals = paths
                break
        else:
            if self.stacks and any(path.is_file() for paths in by_stem.values() for path in paths):
                return place
        if rivals and (is_template(self.text) or paths):
            raise InputError(
                f"--{self.role} could be {rivals[0]} or {rivals[1]}; give a template that matches one file"
            )
        raise Unpaired(
            f"--{self.role} {self.text} holds no {stems[-1]}.* or {stems[-1]}.{self.role}.*; "
            "add it, or give a template with {stem}"
        )


def is_same(path: Path, other: Path) -> bool:
    return path.name == other.name and entry(path) == entry(other)


def entry(path: Path) -> str:
    """One spelling for each directory entry. A link is an entry of its own, apart from what it points to."""
    if path.name in ("", ".."):
        return os.path.realpath(path)
    return f"{os.path.realpath(path.parent)}{os.sep}{path.name}"
