"""Settle every input, side input and output of a run before any work, so that nothing can be lost."""

from __future__ import annotations

import itertools
import os
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import click

from fuzzyseg import formats
from fuzzyseg.cli.console import Console
from fuzzyseg.cli.planning import overwriting
from fuzzyseg.cli.planning.inputs import (
    STREAM,
    Input,
    SideInput,
    Unpaired,
    entry,
    fill,
    find_inputs,
    find_stacks,
    is_same,
    is_template,
)
from fuzzyseg.cli.planning.provenance import given_options
from fuzzyseg.errors import InputError, UsageError
from fuzzyseg.formats.kinds import dicom_files, is_zarr
from fuzzyseg.workflows.batch import Failure
from fuzzyseg.workflows.files import CONTENTS, DISCARD, DOCUMENTS, Files, default_suffix

#: An output with no option given: it goes beside the input, or to stdout if that is stdin.
BESIDE = ""
_MAIN_OUTPUTS = ("labels", "binary", "noisy")
_STDIN = Path("/dev/stdin")
_TAGS = {"binary": "labels", "partial_volumes": "partial-volumes"}


@dataclass
class _Candidate:
    item: Input
    sides: dict[str, Path] = field(default_factory=dict)
    joined: list[Path] = field(default_factory=list)
    outputs: dict[str, Path | None] = field(default_factory=dict)
    failure: Failure | None = None
    # What an earlier run may have written for an input whose header can no longer be read.
    former_outputs: list[tuple[str, Path]] = field(default_factory=list)

    @contextmanager
    def noting_failure(self) -> Iterator[None]:
        try:
            yield
        except (InputError, OSError) as error:
            self.failure = self.failure or Failure.of(error)

    @property
    def companions(self) -> list[Path]:
        return [*self.sides.values(), *self.joined]

    @property
    def files(self) -> Files:
        return Files(self.item.name, self.item.source, self.sides, self.outputs, joined=tuple(self.joined))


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
    picks out the inputs whose outputs must not be PNG by default. --stack, --with, --overwrite and
    --skip-existing mean the same in every command that has them, and are taken from the command line.
    """
    context = click.get_current_context()
    flags, stacks = context.params, bool(context.params.get("stack"))
    targets = {role: text for role, text in (outputs or {}).items() if text is not None}
    run_outputs = [path for path in also_written if path]
    for path in run_outputs:
        if is_template(str(path)):
            raise UsageError(
                f"{path} is one file for the whole run, so it cannot be a template; give its name"
            )
    everything = [_Candidate(item) for item in _find_all(console, arguments, stacks)]
    for role, text in [*(sides or {}).items(), *(("with", text) for text in flags.get("joined", ()))]:
        if text is not None:
            _pair(everything, SideInput(role, text, tags, stacks, (each.item for each in everything)))
    candidates = _without_companions(everything)
    if scribbles := (sides or {}).get("scribbles"):
        _settle_scribbles(candidates, scribbles)

    def suffix_for(role: str, candidate: _Candidate) -> str:
        suffix = default_suffix(role, candidate.item.source)
        files = replace(candidate.files, outputs=dict.fromkeys(targets))
        return ".tif" if suffix == ".png" and needs_tiff(files) else suffix

    is_batch = len(candidates) > 1 or any(candidate.item.is_found for candidate in candidates)
    for role, text in targets.items():
        _place(candidates, role, text, is_batch, suffix_for)
    candidates = _without_earlier_outputs(candidates, run_outputs)

    written = [overwriting.Written(path, "an output of the whole run") for path in run_outputs]
    written += _outputs_of(candidates, bool(flags.get("skip_existing")))
    read = itertools.chain(filter(None, also_read), _read_by(candidates))
    overwriting.check(written, read, bool(flags.get("overwrite")))
    if everything and not candidates:
        raise UsageError("every input is also an output or a side input of another; check the paths")
    if passed_over := len(everything) - len(candidates):
        console.note(f"passing over {passed_over} of the files: they are outputs or side inputs of this run")
    for candidate in candidates:
        if candidate.failure:
            console.fail(candidate.item.name, candidate.failure)
    provenance = given_options(context, {*CONTENTS, *DOCUMENTS} - {"binary"})
    return [replace(each.files, provenance=provenance) for each in candidates if not each.failure]


def _find_all(console: Console, arguments: Sequence[str], stacks: bool) -> list[Input]:
    inputs: dict[str, Input] = {}
    for argument in dict.fromkeys(arguments):
        try:
            for item in (find_stacks if stacks else find_inputs)(argument):
                inputs.setdefault(item.name if isinstance(item.source, bytes) else entry(item.source), item)
                if isinstance(item.source, Path) and formats.is_dicom_series(item.source):
                    _note_strays(console, item.source)
        except (InputError, OSError) as error:
            console.fail(argument, Failure.of(error))
    return list(inputs.values())


def _note_strays(console: Console, series: Path) -> None:
    if strays := sorted(set(filter(formats.looks_like_image, series.iterdir())) - set(dicom_files(series))):
        others = f" and {len(strays) - 1} more" * (len(strays) > 1)
        console.note(f"{series} is read as a DICOM series, without {strays[0].name}{others}")


def _pair(candidates: list[_Candidate], side: SideInput) -> None:
    may_lack = (Unpaired,) if side.role == "scribbles" else ()  # such an input is labelled from the others'
    for candidate in candidates:
        with candidate.noting_failure(), suppress(*may_lack):
            path = side.for_input(candidate.item)
            if side.role == "with":
                candidate.joined.append(path)
            else:
                candidate.sides[side.role] = path


def _settle_scribbles(candidates: list[_Candidate], text: str) -> None:
    """Strokes belong to one image, so a file that several inputs found goes to the one it is named after."""
    claimants = defaultdict(list)
    for candidate in candidates:
        if path := candidate.sides.pop("scribbles", None):
            claimants[path].append(candidate)
    for path, rivals in claimants.items():
        if len(rivals) > 1:
            name = formats.stem(path)
            rivals = [each for each in rivals if re.match(rf"{re.escape(each.item.stem)}(?![^\W_])", name)]
            rivals = [each for each in rivals if len(each.item.stem) == max(len(r.item.stem) for r in rivals)]
        if len(rivals) != 1:
            raise UsageError(
                f"--scribbles {path} could belong to several inputs; "
                "name it after its image, such as STEM.scribbles.png, or give a template with {stem}"
            )
        rivals[0].sides["scribbles"] = path
    if not claimants and not all(candidate.failure for candidate in candidates):
        raise InputError(
            f"--scribbles {text}: no input has such a file; check the name "
            "(a folder must hold STEM.* or STEM.scribbles.*)"
        )


def _without_companions(candidates: list[_Candidate]) -> list[_Candidate]:
    """A glob may also find the masks and truths of its images."""
    names = {candidate.item.path.name for candidate in candidates}
    entries = {
        entry(path)
        for each in candidates
        for path in each.companions
        if path.name in names and not is_same(path, each.item.path)
    }
    return [candidate for candidate in candidates if not entries or entry(candidate.item.path) not in entries]


def _without_earlier_outputs(candidates: list[_Candidate], run_outputs: list[Path]) -> list[_Candidate]:
    """A rerun's glob also finds the last run's outputs. Any other input stays one, and so cannot be replaced."""
    by_name = defaultdict(list)
    for candidate in candidates:
        by_name[candidate.item.path.name].append(candidate)
    plots = [path for path in run_outputs if formats.signed_content(path) == "plot"]
    earlier = {id(each) for path in plots for each in candidates if is_same(path, each.item.path)}
    for writer in candidates:
        outputs = [(role, path) for role, path in writer.outputs.items() if path]
        for role, path in outputs + writer.former_outputs:
            for each in by_name.get(path.name, ()):
                if is_same(path, each.item.path) and _is_earlier_output(each.item, role, each is writer):
                    earlier.add(id(each))
    return [candidate for candidate in candidates if id(candidate) not in earlier]


def _is_earlier_output(item: Input, role: str, is_own: bool) -> bool:
    """Whether an input at the place of an output is one. With `is_own`, it would also be its own output."""
    signed_as = formats.signed_content(item.path)
    is_signed = _tag(signed_as or "") == _tag(CONTENTS.get(role, role))
    if is_own:
        return is_signed and item.is_found
    has_no_room = signed_as is None and formats.may_replace(item.path)
    return is_signed or item.stem.endswith(f".{_tag(role)}") or (has_no_room and item.is_found)


def _tag(role: str) -> str:
    return _TAGS.get(role, role)


def _place(
    candidates: list[_Candidate],
    role: str,
    text: str,
    is_batch: bool,
    suffix_for: Callable[[str, _Candidate], str],
) -> None:
    """Give each candidate its output for this role."""
    option = "-o" if role in _MAIN_OUTPUTS else f"--{_tag(role)}"
    if Path(text) == DISCARD:
        for candidate in candidates:
            candidate.outputs[role] = DISCARD
        return
    is_folder = text not in (STREAM, BESIDE) and not is_template(text) and _is_folder(text, role, is_batch)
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
            start = f"{(Path(text) if text else path.parent) / item.stem}.{_tag(role)}"
            with candidate.noting_failure():
                candidate.outputs[role] = Path(start + suffix_for(role, candidate))
            if role not in candidate.outputs:
                candidate.former_outputs += [(role, Path(start + end)) for end in formats.IMAGE_SUFFIXES]
        else:
            candidate.outputs[role] = fill(text, item) if is_template(text) else Path(text)


def _is_folder(text: str, role: str, is_batch: bool) -> bool:
    suffix = formats.suffix_of(text)
    if suffix.endswith(".zarr"):  # a store is one image
        return False
    return (
        text.endswith(("/", os.sep))
        or Path(text).is_dir()
        or (is_batch and suffix not in (*formats.IMAGE_SUFFIXES, *DOCUMENTS.get(role, ())))
    )


def _outputs_of(candidates: list[_Candidate], skips_existing: bool) -> Iterator[overwriting.Written]:
    if sum(path is None for candidate in candidates for path in candidate.outputs.values()) > 1:
        raise UsageError("only one output can go to standard output; give the others a file")
    for candidate in candidates:
        is_kept = bool(candidate.failure) or (skips_existing and candidate.files.outputs_exist())
        for role, path in candidate.outputs.items():
            if path and path != DISCARD:
                _check_format(path, role)
                yield overwriting.Written(path, f"the {_tag(role)} output of {candidate.item.name}", is_kept)


def _check_format(path: Path, role: str) -> None:
    if formats.suffix_of(path) in DOCUMENTS.get(role, ()):
        return
    if role not in CONTENTS:
        raise UsageError(f"--{role} {path}: give a name that ends in {' or '.join(DOCUMENTS[role])}")
    formats.check_output(path, CONTENTS[role])


def _read_by(candidates: list[_Candidate]) -> Iterator[Path]:
    """Every file that the run reads, including the slices of a series or a stack."""
    if any(each.item.name == STREAM for each in candidates) and _STDIN.is_file():
        yield _STDIN
    sources = (path for each in candidates for path in (each.item.source, *each.companions))
    for path in dict.fromkeys(source for source in sources if isinstance(source, Path)):
        yield path
        with suppress(InputError, OSError):  # its job reports that
            if not is_zarr(path):  # whose files may be millions
                yield from (path.is_dir() and dicom_files(path)) or formats.files_of(path)


def check_stdout(planned: Sequence[Files], style: str = "text") -> None:
    """If an image goes to stdout, that must be free and not a terminal."""
    if not any(None in files.outputs.values() for files in planned):
        return
    if style != "text":
        raise UsageError(
            f"--{style} and the image would share standard output; give the image a file with -o"
        )
    if sys.stdout and sys.stdout.isatty():
        raise UsageError("the image would be written to the terminal; redirect it, or give a file with -o")
