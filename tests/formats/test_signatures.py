"""Telling fuzzyseg's own files from the user's."""

import html
import json

import numpy as np
import PIL.Image
import pytest
import tifffile
from PIL.PngImagePlugin import PngInfo

from fuzzyseg import __version__, formats
from tests.formats.samples import blank, noise

OPTIONS = {"classes": 3, "mask": 'Größe "1" <a>\n.png'}


@pytest.mark.parametrize(
    ("name", "channels", "dtype"),
    [
        ("a.png", 1, "u1"),
        ("a.png", 3, "u2"),
        ("a.tif", 1, "f4"),
        ("a.ome.tif", 2, "u2"),
        ("a.jpg", 3, "u1"),
        ("a.webp", 3, "u1"),
        ("a.pgm", 1, "u2"),
    ],
)
def test_output_is_signed_with_its_provenance(tmp_path, name, channels, dtype):
    path, data = tmp_path / name, noise(1, channels, 1, 8, 9, dtype=dtype)
    formats.write(path, data, formats.Image(data, is_colour=channels == 3), "image", provenance=OPTIONS)
    assert formats.may_replace(path)
    assert formats.signed_content(path) == formats.signed_content(path.read_bytes()) == "image"
    assert formats.provenance_of(path) == {"version": __version__, "options": OPTIONS}
    assert formats.read_image(path).shape == data.shape


def test_output_written_in_chunks_is_signed(tmp_path):
    formats.create_output(
        tmp_path / "a.tif", blank(8, 9), "labels", block=(1, 8, 9), provenance=OPTIONS
    ).commit()
    assert formats.provenance_of(f"{tmp_path}/a.tif")["options"] == OPTIONS


def save_png(path, **texts):
    info = PngInfo()
    for key, text in texts.items():
        info.add_text(key, text)
    PIL.Image.fromarray(noise(8, 9)).save(path, pnginfo=info)


def test_signature_without_provenance_is_known(tmp_path):
    save_png(tmp_path / "a.png", Software="fuzzyseg labels")
    tifffile.imwrite(tmp_path / "a.tif", noise(8, 9), software="fuzzyseg binary")
    assert [formats.signed_content(path) for path in sorted(tmp_path.iterdir())] == ["labels", "binary"]
    assert formats.provenance_of(tmp_path / "a.png") is None


def test_users_files_are_kept_even_if_they_mention_fuzzyseg(tmp_path):
    save_png(tmp_path / "a.png", Comment="fuzzyseg labels", Software="GIMP")
    tifffile.imwrite(tmp_path / "a.tif", noise(8, 9), description="Software: fuzzyseg labels")
    for name in ("a.jpg", "a.webp", "a.pgm", "a.gif"):
        PIL.Image.fromarray(noise(8, 9)).save(tmp_path / name)
    (tmp_path / "cut.png").write_bytes((tmp_path / "a.png").read_bytes()[:20])
    for name in ("a.html", "a.txt", "a.md", "a.tex"):
        (tmp_path / name).write_text("<p>Made from fuzzyseg labels</p>")
    (tmp_path / "a.json").write_text('{"command": "fuzzyseg segment"}')
    for name in ("a.zarr", "folder.npy"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "notes").write_text("mine")
    assert not list(filter(formats.may_replace, tmp_path.iterdir()))


def test_what_holds_nothing_or_cannot_be_signed_may_be_replaced(tmp_path):
    (tmp_path / "empty.png").touch()
    (tmp_path / "empty.zarr").mkdir()
    np.save(tmp_path / "a.npy", noise(8, 9))
    PIL.Image.fromarray(noise(8, 9)).save(tmp_path / "a.bmp")
    assert all(map(formats.may_replace, [*tmp_path.iterdir(), tmp_path / "absent.png"]))


def test_signed_documents_are_known(tmp_path):
    from matplotlib.figure import Figure

    line = formats.signature("report", OPTIONS)
    (tmp_path / "a.html").write_text(f'<meta name="generator" content="{html.escape(line)}">')
    (tmp_path / "a.geojson").write_text(json.dumps({"generator": line}))
    for name, key in {"a.png": "Software", "a.svg": "Creator", "a.pdf": "Creator"}.items():
        Figure((1, 1)).savefig(tmp_path / name, metadata={key: line})
    assert {formats.signed_content(path) for path in tmp_path.iterdir()} == {"report"}
