"""The one rule: only empty files and fuzzyseg's own are replaced without --overwrite, and inputs never."""

from pathlib import Path

import nibabel
import numpy as np
import pytest
import zarr

from tests.cli.conftest import bands, listing, load, save

SEGMENT = "segment --method fcm -c 3"


def contents():
    return {name: Path(name).read_bytes() for name in listing()}


def users_own(name):
    if name.endswith(".zarr"):
        zarr.open_group(name, mode="w", zarr_format=2)["raw"] = np.ones((9, 9))
    elif name.endswith(".nii.gz"):
        nibabel.save(nibabel.Nifti1Image(bands()[0], np.eye(4)), name)
    elif name.endswith((".json", ".html", ".svg", ".pdf", ".csv")):
        Path(name).write_text("input,notes on fuzzyseg labels\n")
    else:
        save(name)


@pytest.mark.parametrize(
    "arguments",
    [
        "a.png -o a.png",
        "a.png -o sub/../a.png",
        "a.png -o soft.png",
        "a.png -o hard.png",
        "soft.png -o a.png",
        "a.png -o here/{name}",
        "a.png b.png -o b.png",
        "[ab].png -o b.png",
        "a.png b.png -o {name}",
        "a.png sub/a.png -o sub/{name}",
        "a.png --truth b.png -o b.png",
        "a.png --mask b.png --overlay b.png",
        "a.png --save-model a.png",
        "a.png --save-model b.png",
        "a.png --save-model {stem}.json",
        "a.* -o {stem}.png",
        "[a].png sub -o sub/{name}",
        "a.* -o {name}.tif --overlay {parent}/{stem}.png",
        "a.png -o x.png --render x.png",
        "a.png sub/a.png -o out",
        "a.png a.bmp",
        "b.png sub/a.png",
        "a.png --mask b.png -o new/../b.png",
        "a.png -o new/../a.png",
        "sub/../a.png -o new/{parent}/../{name}",
        "a.png -o x.zarr --overlay x.zarr/o.png",
        "a.png -o x.zarr --report new/../x.zarr/run.html",
    ],
)
@pytest.mark.parametrize("flag", ["", "--overwrite"])
def test_what_a_run_reads_or_writes_is_never_replaced(fuzzyseg, arguments, flag):
    for name in ("a.png", "b.png", "a.bmp", "sub/a.png"):
        save(name)
    Path("soft.png").symlink_to("a.png")
    Path("hard.png").hardlink_to("a.png")
    Path("here").symlink_to(".")
    Path("b.labels.png").symlink_to("sub/a.png")
    before = contents()
    fuzzyseg(f"{SEGMENT} {arguments} {flag}", code=2)
    assert contents() == before


@pytest.mark.parametrize(
    "command",
    [
        *(f"{SEGMENT} -o x.{suffix}" for suffix in ("png", "tif", "nii.gz", "zarr", "pgm")),
        *(f"{SEGMENT} --overlay x.{suffix}" for suffix in ("jpg", "webp")),
        f"{SEGMENT} --memberships x.tif",
        f"{SEGMENT} --save-model x.json",
        f"{SEGMENT} --report x.html",
        "add-noise --gaussian 5 -o x.png",
        "compare -c 3 --methods fcm --plot x.svg",
        "compare -c 3 --methods fcm --plot x.pdf",
        "compare -c 3 --methods fcm --sheet x.png",
        "compare -c 3 --methods fcm --runs x.csv",
    ],
)
def test_a_users_file_needs_overwrite_and_a_rerun_does_not(fuzzyseg, command):
    save("a.png"), users_own(command.split()[-1])
    before = contents()
    assert "--overwrite" in fuzzyseg(f"{command} a.png", code=2).err
    assert contents() == before
    fuzzyseg(f"{command} a.png --overwrite")
    assert not before.items() <= contents().items()
    fuzzyseg(f"{command} a.png")


@pytest.mark.parametrize("output", ["new/../b.png", "soft.png", "new/{parent}/../b.png"])
def test_a_users_file_is_known_under_any_name(fuzzyseg, output):
    save("a.png"), save("b.png"), Path("soft.png").symlink_to("b.png")
    assert "--overwrite" in fuzzyseg(f"{SEGMENT} a.png -o {output}", code=2).err


def test_empty_files_and_formats_without_room_for_a_signature_are_replaced(fuzzyseg):
    save("a.png"), save("o.bmp"), np.save("u.npy", [1]), Path("l.png").touch()
    fuzzyseg(f"{SEGMENT} a.png -o l.png --overlay o.bmp --memberships u.npy")
    assert (load("l.png").max(), load("o.bmp").ndim, len(np.load("u.npy"))) == (3, 3, 3)


@pytest.mark.parametrize("flag", ["", "--overwrite"])
@pytest.mark.parametrize("suffix", ["png", "bmp"])
def test_a_named_input_is_not_taken_for_anothers_output(fuzzyseg, suffix, flag):
    save(f"a.{suffix}"), save(f"a_2.{suffix}")
    run = fuzzyseg(f"{SEGMENT} a.{suffix} a_2.{suffix} -o {{stem}}_2.{suffix} {flag}", code=2)
    assert "which this run reads" in run.err


def test_a_noisy_copy_is_not_taken_for_earlier_labels(fuzzyseg):
    save("a.png")
    fuzzyseg("add-noise a.png --gaussian 5 -o a_2.png")
    fuzzyseg(f"{SEGMENT} *.png -o {{stem}}_2.png", code=2)


@pytest.mark.parametrize("output", ["{stem}_2.png", "{stem}.labels.npy"])
def test_a_rerun_from_a_shells_glob_passes_over_its_outputs(fuzzyseg, output):
    save("a.png")
    for _ in range(2):
        assert fuzzyseg(f"{SEGMENT} --json -o {output}", *listing()).record["input"] == "a.png"


def test_a_store_that_the_user_added_to_is_no_longer_ours(fuzzyseg):
    save("a.png")
    fuzzyseg(f"{SEGMENT} a.png -o x.zarr")
    save("x.zarr/notes.png")
    fuzzyseg(f"{SEGMENT} a.png -o x.zarr", code=2)


def test_a_rerun_passes_over_its_own_figure(fuzzyseg):
    save("a.png")
    for _ in range(2):
        assert fuzzyseg("compare *.png -c 3 --methods fcm --plot plot.png --json").record["runs"] == 1
