"""The page's own code for the next round, run as it is pasted."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from playwright.sync_api import expect

from lightning_symnoise import NoiseReport
from tests.report.made import posterior_report, small_report

DATA = re.compile(r'(?<=application/json">).*?(?=</script>)')
TEXTS = [f"Secret {row}" for row in range(6)]


def test_the_footers_code_runs_and_keeps_the_images(reviewer, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    report, _ = posterior_report(400)
    report.save("val-report.safetensors")
    report.to_html("val-report.html", torch.rand(400, 8, 8))
    page = reviewer.visit(tmp_path / "val-report.html")
    reviewer.press("a")
    page.click("#spot-tab")
    reviewer.press("r", "r")
    images = page.locator("#question img").get_attribute("src")
    reviewer.download()
    exec(page.inner_text("footer pre"), {})

    reviewer.reload()
    expect(page.locator("#summary")).to_contain_text("Spot-checked")
    expect(page.locator("#question img")).to_have_attribute("src", images)
    page.click("#spot-end")
    expect(page.locator("#detail .sample img")).to_be_visible()
    expect(page.locator("#detail .examples img")).to_have_count(6)


def test_a_loaded_report_takes_its_samples_from_the_page_beside_it(tmp_path):
    small_report().save(tmp_path / "run.safetensors")
    small_report().to_html(tmp_path / "run.html", TEXTS)
    loaded = NoiseReport.load(tmp_path / "run.safetensors").decide([1], [None])
    page = loaded.to_html(tmp_path / "next" / "new.html")
    assert "Secret 2" in page and str(Path("..", "run.safetensors")) in page
    assert "Secret" not in loaded.to_html(samples=[None] * 6)


@pytest.mark.parametrize("released", [False, True])
def test_samples_come_only_from_a_page_on_the_same_data(tmp_path, released):
    path, report = tmp_path / "report.html", small_report()
    page = report.to_html(samples=[torch.rand(8, 8), torch.rand(8, 8), *TEXTS[2:]])
    data = json.loads(DATA.search(page)[0])
    header = json.loads(data["header"])
    if released:
        del header["dataset"], data["examples"]
        for row in data["rows"]:
            if "image" in row:
                row["picture"] = row.pop("image")
    data["header"] = json.dumps(header)
    next(row for row in data["rows"] if row["index"] == 5)["id"] = "another row"
    page = DATA.sub(lambda _: json.dumps(data), page)

    path.write_text(page, encoding="utf-8")
    again = report.to_html(path)
    assert "Secret 2" in again and "Secret 5" not in again and '"image":"data:' in again
    path.write_text(page, encoding="utf-8")
    assert "Secret" not in replace(report, labels=[1, 1, 2, -1, -1, 1]).to_html(path)
    path.write_bytes(b"\xff not a page")
    assert "Secret" not in report.to_html(path)
