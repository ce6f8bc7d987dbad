"""The default method's accuracy on FOLDER, beside each row's best peer. docs/data.md has the folder's layout."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import click
import numpy as np

from benchmarks import labelled
from benchmarks.inputs import EXISTING_PATH
from benchmarks.labelled import Case
from benchmarks.timing import print_table
from fuzzyseg import segment

ONLY_BY_NAME = True
_ALSO_WITH = {"brainweb3d": "bias_field", "dibco": "flatten", "cracks": "flatten", "tiles": "flatten"}


def _ours(cases: list[Case], **options: bool) -> float:
    def labels(case: Case) -> np.ndarray:
        return segment(
            case.image, case.classes, mask=case.mask, channel_axis=case.channel_axis, **options
        ).labels

    return np.mean([case.score(labels(case)) for case in cases])


def _best_peer(cases: list[Case], group: str) -> tuple[float, str]:
    from benchmarks.peers import segmenters  # scikit-learn is needed only here

    unfit = () if cases[0].classes == 2 else segmenters.FOR_TWO_CLASSES
    peers = {name: peer for name, peer in getattr(segmenters, group).items() if name not in unfit}
    return max((np.mean([case.score(peer(case)) for case in cases]), name) for name, peer in peers.items())


def _rows(cases: Iterable[Case], peers: str | None, also_with: dict[str, str]) -> Iterator[list]:
    groups, plain_rows = defaultdict(list), []
    for case in cases:
        groups[case.row].append(case)
    for row, group in groups.items():
        ours, (theirs, peer) = _ours(group), _best_peer(group, peers) if peers else (np.nan, "")
        plain_rows.append((ours, theirs))
        yield [row, len(group), group[0].measure, *_figures(ours, theirs), peer]
        if option := also_with.get(row):
            flag, ours = option.replace("_", "-"), _ours(group, **{option: True})
            yield [f"{row}, `--{flag}`", len(group), group[0].measure, *_figures(ours, theirs), peer]
    if plain_rows:
        yield ["mean of the rows with no flag", "", "", *_figures(*np.mean(plain_rows, 0)), ""]


def _figures(*scores: float) -> list[str]:
    return ["" if np.isnan(score) else f"{score:.4f}" for score in scores]


@click.argument("folder", type=EXISTING_PATH)
@click.option("--peers/--no-peers", default=True, help="The peers take most of the time.")
@click.option("--only", help="The rows whose names start with one of these, with commas between them.")
def report(folder: Path, peers: bool, only: str | None) -> None:
    if not any((folder / name).exists() for name in ("manifest.csv", "field/sets.csv")):
        raise FileNotFoundError(f"{folder} has neither manifest.csv nor field/sets.csv")
    for title, cases, group, also_with in (
        ("Images of many trades", labelled.from_many_trades(folder), "IN_THE_TRADES", {}),
        ("Noisy images", labelled.under_noise(folder), "AGAINST_NOISE", _ALSO_WITH),
    ):
        chosen = (case for case in cases if case.row.startswith(tuple((only or "").split(","))))
        header = [title, "Images", "Measure", "`adaptive`", "Best peer", "Which"]
        print_table(header, _rows(chosen, group if peers else None, also_with))
