"""Whatever a row holds becomes something to look at."""

import base64
import io
import json
import re
from collections import namedtuple

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch.utils.data import TensorDataset

from lightning_symnoise._samples import Fields, Text, Thumbnail, lookup, viewable
from tests.report.made import small_report

PIXELS = np.random.default_rng(0).integers(256, size=(8, 6, 3), dtype=np.uint8)
PIXELS[0, 0], PIXELS[0, 1] = 0, 255
CHW = torch.from_numpy(PIXELS).permute(2, 0, 1)


def pixels(item):
    shown = viewable(item)
    assert isinstance(shown, Thumbnail)
    return np.asarray(shown.image).astype(int)


def embedded(page):
    data = json.loads(re.search(r'application/json">(.*?)</script>', page)[1])
    return {row["index"]: row for row in data["rows"]}


@pytest.mark.parametrize(
    "item",
    [
        PIXELS,
        CHW,
        CHW[None] / 255,
        ((CHW / 255 - 0.45) / 0.22).requires_grad_(),
        (CHW / 127.5 - 1).bfloat16(),
        PIXELS.astype(np.int64),
        (CHW, 3),
        Image.fromarray(PIXELS),
    ],
)
def test_any_layout_and_scale_gives_the_same_picture(item):
    assert np.abs(pixels(item) - PIXELS).max() <= 1


def test_grey_dark_and_odd_pictures():
    grey = PIXELS[..., 0]
    for item in (grey, grey[None], grey[..., None], np.stack([grey] * 2)):
        assert (pixels(item) == grey).all()
    assert (pixels(PIXELS // 4) == PIXELS // 4).all()
    assert pixels(Image.fromarray(grey.astype(np.uint16) * 200)).max() == 255
    assert (pixels(torch.full((5, 5), torch.nan)) == 0).all()
    assert (pixels(Image.new("RGBA", (5, 5))) == 255).all()


def test_files_become_thumbnails_and_the_original_stays(tmp_path):
    image, path, exif = Image.new("RGB", (900, 450), "red"), tmp_path / "a.JPG", Image.Exif()
    assert viewable(image).image.size == (224, 112) and image.size == (900, 450)
    exif[0x0112] = 6  # taken with the camera on its side
    image.save(path, exif=exif)
    for item in (path, str(path), {"bytes": path.read_bytes(), "path": None}):
        assert viewable(item).image.size == (112, 224)
    assert viewable("see cat.png") == Text("see cat.png")


def test_vectors_stay_numbers():
    assert viewable(torch.tensor([0.1, 2])) == viewable([0.1, 2]) == Fields({"0": "0.1", "1": "2"})
    assert viewable(torch.zeros(64)).values["…"] == "24 more"
    for item in (torch.zeros(784), torch.zeros(2, 500), None, (), object()):
        assert viewable(item) is None


def test_a_row_shows_its_picture_text_and_fields():
    row = {"x": CHW, "body": "word " * 999, "id": 2**60, "sum": 123456789.5, "gap": pd.NA}
    row |= {"short": torch.tensor([0.5, 2]), "long": torch.zeros(384)}
    for item in (row, pd.Series(row), namedtuple("Row", row)(**row)):
        shown = viewable(item)
        assert (pixels(shown.thumbnail) == PIXELS).all()
        assert len(shown.text.text) == 1200 and shown.text.text.endswith("…")
        assert list(shown.values.values()) == [
            str(2**60),
            "123456789.5",
            "",
            "0.5, 2",
            "array [384]",
        ]


def test_samples_go_by_position():
    report, numbers = small_report(), torch.arange(6) * 2
    table = pd.DataFrame({"n": numbers.numpy() + 2**60, "x": 0.5}, index=range(6, 0, -1))
    assert lookup(report, table)(1) == {"n": 2**60 + 2, "x": 0.5}
    assert lookup(report, table["n"])(1) == 2**60 + 2
    assert lookup(report, TensorDataset(numbers))(1) == (2,)
    assert lookup(report) is None
    assert lookup(small_report(_samples=str))(1) == "1"
    assert lookup(small_report(_samples=str), float)(1) == 1.0
    with pytest.raises(ValueError, match="5 samples for a report of 6 rows"):
        lookup(report, numbers[:5])
    with pytest.raises(TypeError, match="not a str"):
        lookup(report, "images")


def test_a_broken_sample_costs_only_its_picture(tmp_path):
    (tmp_path / "broken.png").write_text("no picture")
    samples = [CHW, tmp_path / "broken.png", tmp_path / "gone.png", None, None, "fine"]
    with pytest.warns(UserWarning, match="2 of the samples could not be loaded") as caught:
        rows = embedded(small_report().to_html(samples=samples))
    assert len(caught) == 1 and rows[5]["text"] == "fine"
    assert "image" not in rows[1] and "image" not in rows[2]
    file = io.BytesIO(base64.b64decode(rows[0]["image"].split(",")[1]))
    assert (np.asarray(Image.open(file).convert("RGB")) == PIXELS).all()


def test_the_page_is_written_only_when_asked_and_whole(tmp_path):
    page, path = small_report().to_html(), tmp_path / "new" / "report.html"
    assert not list(tmp_path.iterdir())
    assert small_report().to_html(path) == page
    with pytest.raises(ValueError, match="max_rows"):
        small_report().to_html(path, max_rows=0)
    assert path.read_text(encoding="utf-8") == page
