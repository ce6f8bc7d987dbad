import base64
import io
import os
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from tests.cli.conftest import bands, save

SEGMENT = "segment --method fcm -c 3 -o out/ --report run.html"


class Page(HTMLParser):
    """Each card's text and pictures, under its heading."""

    def __init__(self):
        super().__init__()
        self.tags, self.cards, self.section = [], {}, None
        self.feed(Path("run.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        for name, value in attributes:
            assert name != "href"
            if name == "src":
                data = base64.b64decode(value.removeprefix("data:image/").split(",")[1])
                self.card["pictures"].append(np.asarray(Image.open(io.BytesIO(data))))
            elif name == "d":
                self.card["histograms"] += 1

    def handle_data(self, data):
        if not data.strip():
            return
        if self.tags[-1:] == ["h2"]:
            self.section = data
        elif self.tags[-1:] == ["h3"]:
            self.card = self.cards[data] = {
                "section": self.section,
                "text": "",
                "pictures": [],
                "histograms": 0,
            }
        elif self.cards:
            self.card["text"] += data + "\n"


def test_the_doubtful_results_come_first_and_say_why(fuzzyseg):
    for seed in range(6):
        save(f"in/{seed}.png", bands(seed=seed)[0])
    save("in/dim.png", bands((4, 12, 20), 0.5)[0])
    save("in/lopsided.png", bands((40, 120, 200, 200, 200))[0])
    save("in/unmet.png", bands((40, 40, 40, 120, 200))[0])
    save("in/vague.png", bands(sigma=30)[0])
    Path("in/wrecked.png").touch()
    fuzzyseg(f"{SEGMENT} in --require fraction_1<0.5", code=1)
    cards = Page().cards
    assert [card["section"] for card in cards.values()] == ["Failed"] * 2 + ["Doubtful"] * 3 + [
        "Without doubts"
    ] * 6
    reasons = {
        "wrecked": "is empty",
        "unmet": "not met",
        "dim": "centre",
        "lopsided": "share",
        "vague": "the confidence",
    }
    for name, reason in reasons.items():
        assert reason in cards[f"in/{name}.png"]["text"]
    picture, lines = cards["in/dim.png"]["pictures"]
    assert picture[:, :8].mean() < 40 < 215 < picture[:, 22:].mean()
    assert np.flatnonzero(lines.any(axis=0)).tolist() == [99, 199]
    assert (cards["in/0.png"]["histograms"], cards["in/0.png"]["text"].count("33.33%")) == (3, 3)


def test_file_names_stay_text(fuzzyseg):
    names = ['<img src=x onerror="alert(1)">.png', "<!-- &amp; é.png", os.fsdecode(b"\xe9.png")]
    for name in names:
        save(name)
    Path("<script>.png").touch()
    fuzzyseg(f"{SEGMENT} --mask", names[0], "<script>.png", *names[1:], code=1)
    page = Page()
    assert list(page.cards) == ["<script>.png", names[1], "\\xe9.png"]
    assert "script" not in page.tags


def test_a_volume_shows_three_planes(fuzzyseg):
    np.save("a.npy", bands(shape=(8, 24, 30))[0])
    fuzzyseg(f"{SEGMENT} a.npy --axes ZYX")
    pictures = Page().cards["a.npy"]["pictures"]
    assert [picture.shape for picture in pictures[::2]] == [(24, 30), (8, 30), (8, 24)]
    assert [lines.any() for lines in pictures[1::2]] == [True, True, False]


@pytest.mark.parametrize("flags", ["--max-memory 4M", "--skip-existing", "--skip-existing --binary 2"])
def test_a_result_that_is_only_on_disk_is_shown_too(fuzzyseg, flags):
    tifffile.imwrite("a.tif", bands(shape=(1100, 1200))[0], tile=(256, 256))
    for _ in range(2):
        record = fuzzyseg(f"{SEGMENT} a.tif --json {flags}").record
    assert record.get("chunked") or record["skipped"]
    picture, lines = Page().cards["a.tif"]["pictures"]
    assert picture.shape == lines.shape == (275, 300)
    assert np.flatnonzero(lines.any(axis=0)).tolist() == [99, 199]


def test_a_speck_is_not_lost_in_a_small_picture(fuzzyseg):
    image = bands((40, 120), 0, shape=(1000, 1000))[0]
    image[201, 201] = 200
    save("a.png", image)
    fuzzyseg(f"{SEGMENT} a.png")
    assert Page().cards["a.png"]["pictures"][1][50, 50]
