"""Settle every input, side input and output of a run before any work, so that nothing can be overwritten."""

from __future__ import annotations

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fuzzyseg import formats
from fuzzyseg.cli.console import Console
from fuzzyseg.cli.inputs import STREAM, Input, SideInput, entry, fill, find_inputs, is_template
from fuzzyseg.errors import InputError, UsageError
from fuzzyseg.formats.kinds import dicom_files, is_earlier_output, is_zarr
from fuzzyseg.workflows.batch import Failure
from fuzzyseg.workflows.files import CONTENTS, DISCARD, Files, default_suffix

#: An output with no option given: it goes beside the input, or to stdout if that is stdin.
BESIDE = ""
_MAIN_OUTPUTS = ("labels", "binary", "noisy")


@dataclass
class _Candidate:
    item: Input
    sides: dict[str, Path] = field(default_factory=dict)
    outputs: dict[str, Path | None] = field(default_factory=dict)
    failure: Failure | None = None
    # What an earlier run may have written for an input whose header can no longer be read.
    former_outputs: list[Path] = field(default_factory=list)


def plan(
    console: Console,
    arguments: Sequence[str],
    *,
    sides: Mapping[str, str | None] | None = None,
    outputs: Mapping[str, str | None] | None = None,
    tags: tuple[str, ...] = (".noisy",),
    also_read: Iterable[Path | None] = (),
    also_written: Iterable[Path | None] = (),
    needs_tiff: Callable[[Files], bool] = lambda files: False,
) -> list[Files]:
    """The files of each input, in order. Inputs that cannot be planned are reported and left out.

    `sides` and `outputs` hold options by role, None where not given. `also_read` and `also_written` are
    files of the whole run, such as a model or a plot. `tags` are as in `SideInput`. `needs_tiff`
    picks out the inputs whose outputs must not be PNG by default.
    """
    targets = {role: text for role, text in (outputs or {}).items() if text is not None}
    run_outputs = [path for path in also_written if path]
    for path in run_outputs:
        if is_template(str(path)):
            raise UsageError(
                f"{path} is one file for the whole run, so it cannot be a template; give its name"
            )
    everything = [_Candidate(item) for item in _find_all(console, arguments)]
    for role, text in (sides or {}).items():
        if text is not None:
            _pair(everything, SideInput(role, text, tags))
    candidates = _without(
        everything, [path for each in everything for path in _others(each, each.sides.values())]
    )

    is_batch = len(candidates) > 1 or any(candidate.item.is_found for candidate in candidates)

    def suffix_for(role: str, candidate: _Candidate) -> str:
        files = Files(candidate.item.name, candidate.item.source, candidate.sides, dict.fromkeys(targets))
        suffix = default_suffix(role, files.source)
        return ".tif" if suffix == ".png" and needs_tiff(files) else suffix

    for role, text in targets.items():
        _place(candidates, role, text, is_batch, suffix_for)
    for candidate in candidates:
        _refuse_own_output(candidate)
    rerun = [
        path for each in candidates for path in _others(each, [*each.outputs.values(), *each.former_outputs])
    ]
    candidates = _without(candidates, rerun)

    read = [candidate.item.source for candidate in candidates if isinstance(candidate.item.source, Path)]
    read += [path for candidate in candidates for path in candidate.sides.values()]
    _check_outputs(candidates, run_outputs, [*read, *(path for path in also_read if path)])
    if everything and not candidates:
        raise UsageError("every input is also an output or a side input of another; check the paths")
    if passed_over := len(everything) - len(candidates):
        console.note(f"passing over {passed_over} of the files: they are outputs or side inputs of this run")
    for candidate in candidates:
        if candidate.failure:
            console.fail(candidate.item.name, candidate.failure)
    return [Files(c.item.name, c.item.source, c.sides, c.outputs) for c in candidates if not c.failure]


def _find_all(console: Console, arguments: Sequence[str]) -> list[Input]:
    inputs: dict[str, Input] = {}
    for argument in dict.fromkeys(arguments):
        try:
            for item in find_inputs(argument):
                inputs.setdefault(item.name if isinstance(item.source, bytes) else entry(item.path), item)
                if isinstance(item.source, Path) and item.source.is_dir() and not is_zarr(item.source):
                    _note_strays(console, item.source)
        except (InputError, OSError) as error:
            console.fail(argument, Failure.of(error))
    return list(inputs.values())


def _note_strays(console: Console, series: Path) -> None:
    if strays := sorted(set(filter(formats.looks_like_image, series.iterdir())) - set(dicom_files(series))):
        others = f" and {len(strays) - 1} more" * (len(strays) > 1)
        console.note(f"{series} is read as a DICOM series, without {strays[0].name}{others}")


def _pair(candidates: list[_Candidate], side: SideInput) -> None:
    for candidate in candidates:
        try:
            candidate.sides[side.role] = side.for_input(candidate.item)
        except (InputError, OSError) as error:
            candidate.failure = candidate.failure or Failure.of(error)


def _others(candidate: _Candidate, paths: Iterable[Path | None]) -> list[Path]:
    return [path for path in paths if path and not _is_input(path, candidate)]


def _is_input(path: Path, candidate: _Candidate) -> bool:
    return path.name == candidate.item.path.name and entry(path) == entry(candidate.item.path)


def _refuse_own_output(candidate: _Candidate) -> None:
    """Such outputs are named like inputs, so only a signature tells an earlier result from an original."""
    for role, path in candidate.outputs.items():
        is_own = path and _is_input(path, candidate)
        if is_own and not (
            candidate.item.is_found and is_earlier_output(candidate.item.path, CONTENTS[role])
        ):
            raise UsageError(
                f"{candidate.item.name} is an input and would be replaced by the {role} output; "
                "write outside the inputs, or under other names, such as {stem}."
                + role
                + formats.suffix_of(candidate.item.path)
            )


def _without(candidates: list[_Candidate], paths: list[Path]) -> list[_Candidate]:
    names = {candidate.item.path.name for candidate in candidates}
    entries = {entry(path) for path in paths if path.name in names}
    return [candidate for candidate in candidates if not entries or entry(candidate.item.path) not in entries]


def _place(
    candidates: list[_Candidate],
    role: str,
    text: str,
    is_batch: bool,
    suffix_for: Callable[[str, _Candidate], str],
) -> None:
    """Give each candidate its output for this role."""
    option = "-o" if role in _MAIN_OUTPUTS else f"--{role}"
    if Path(text) == DISCARD:
        for candidate in candidates:
            candidate.outputs[role] = DISCARD
        return
    tag = "labels" if role == "binary" else role
    is_folder = text not in (STREAM, BESIDE) and not is_template(text) and _is_folder(text, is_batch)
    if not (is_folder or is_template(text) or text == BESIDE) and len(candidates) > 1:
        raise UsageError(
            f"{option} {text} is one file for {len(candidates)} inputs; "
            "give a folder, or a template with {stem}, {name} or {parent}"
        )
    for candidate in candidates:
        item = candidate.item
        if text == STREAM or (text == BESIDE and isinstance(item.source, bytes)):
            candidate.outputs[role] = None
        elif text == BESIDE or is_folder:
            path = item.path.resolve() if item.path.name in ("", "..") else item.path
            start = f"{(Path(text) if text else path.parent) / item.stem}.{tag}"
            try:
                candidate.outputs[role] = Path(start + suffix_for(role, candidate))
            except (InputError, OSError) as error:
                candidate.failure = candidate.failure or Failure.of(error)
                candidate.former_outputs += [Path(start + suffix) for suffix in formats.IMAGE_SUFFIXES]
        else:
            candidate.outputs[role] = fill(text, item) if is_template(text) else Path(text)


def _is_folder(text: str, is_batch: bool) -> bool:
    suffix = formats.suffix_of(text)
    if suffix.endswith(".zarr"):  # a store is one image
        return False
    return (
        text.endswith(("/", os.sep))
        or Path(text).is_dir()
        or (is_batch and suffix not in formats.IMAGE_SUFFIXES)
    )


def _check_outputs(candidates: list[_Candidate], run_outputs: list[Path], read: list[Path]) -> None:
    written = [(path, "an output of the whole run") for path in run_outputs]
    streams: Counter[str] = Counter()
    for candidate in candidates:
        for role, path in candidate.outputs.items():
            if path is None:
                streams[role] += 1
            elif path != DISCARD:
                formats.check_output(path, CONTENTS[role])
                written.append((path, f"the {role} output of {candidate.item.name}"))
    if streams.total() > 1:
        raise UsageError("only one output can go to standard output; give the others a file")

    writers: dict[str, str] = {}
    existing: dict[tuple[int, int], Path] = {}
    for path, writer in written:
        # Resolved in full, since two outputs may be links to one file.
        resolved = os.path.realpath(path)
        if resolved in writers:
            raise UsageError(
                f"{path} would be both {writers[resolved]} and {writer}; "
                "tell them apart with a template, using {parent} or {name}"
            )
        writers[resolved] = writer
        if identity := _identity(path):
            existing[identity] = path
    replaces_folders = any(path.is_dir() for path in existing.values())
    for source in read if existing else ():
        # A Zarr output replaces a whole folder, and a DICOM input is all the files in one.
        around = source.resolve().parents if replaces_folders else ()
        inside = dicom_files(source) if source.is_dir() else ()
        for file in (source, *around, *inside):
            if (identity := _identity(file)) in existing:
                raise UsageError(
                    f"writing {existing[identity]} would replace {source}, which this run reads; "
                    "choose another output"
                )


def _identity(path: Path) -> tuple[int, int] | None:
    """What is the same for every name and link of one file."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def check_stdout(planned: Sequence[Files], style: str = "text") -> bool:
    """Whether an image goes to stdout, which must then be free and not a terminal."""
    if not any(None in files.outputs.values() for files in planned):
        return False
    if style != "text":
        raise UsageError(
            f"--{style} and the image would share standard output; give the image a file with -o"
        )
    if sys.stdout.isatty():
        raise UsageError("the image would be written to the terminal; redirect it, or give a file with -o")
    return True
