"""A screen of suspects at once, and examples to compare them with."""

import json
import re

import torch
from playwright.sync_api import expect

from tests.report.made import posterior_report, random_report, small_report


def tiles(page):
    return page.locator(".tile").evaluate_all("tiles => tiles.map(tile => +tile.dataset.index)")


def test_a_screen_is_settled_but_for_its_exceptions_in_one_step(reviewer):
    report = random_report(300, 2)
    page = reviewer.open(report, lambda row: torch.full((8, 8), row / 300))
    page.select_option("#label", "1")
    page.select_option("#suggested", "0")
    page.click("#grid-tab")
    shown = tiles(page)
    assert len(shown) > 12 and report.labels[shown].eq(1).all()
    expect(page.locator(".tile").last).to_be_in_viewport(ratio=0.99)
    page.locator(".unsure").nth(3).click()
    reviewer.press("ArrowRight", "ArrowRight", "Space", "a", "a")
    wanted = dict.fromkeys(shown[:3] + shown[4:], 0) | {shown[1]: "keep"}
    assert reviewer.decisions() == wanted
    assert tiles(page) and not set(tiles(page)) & set(shown)
    reviewer.press("u")
    reviewer.expect_decisions(0)
    assert tiles(page) == shown
    reviewer.press("i")
    expect(page.locator("#grid-choices")).to_contain_text(f"Relabel 1, keep {len(shown) - 2}")


def test_a_suspect_stands_beside_sure_rows_of_both_classes(reviewer):
    report, truth = posterior_report(1_000)
    page = reviewer.open(report, lambda row: f"{row}")
    row = reviewer.current()
    strips = page.locator("#detail .examples figure").all()
    for strip, number in zip(strips, (report.labels[row], report.suggested[row]), strict=True):
        rows = list(map(int, strip.locator(".gist").all_inner_texts()))
        assert len(rows) == 3 and truth[rows].eq(number).all()
        assert report.labels[rows].eq(number).all() and report.score[rows].max() < 0.01


def test_examples_of_many_classes_keep_the_page_small():
    report = random_report(12_000, 1_500)
    page = report.to_html(samples=lambda row: "word " * 200, samples_by="position")
    examples = json.loads(re.search(r'application/json">(.*?)</script>', page)[1])["examples"]
    assert 900 < sum(map(len, examples.values())) <= 1_000
    assert len(json.dumps(examples)) < 300_000


def test_rows_that_were_left_open_are_offered_again(reviewer):
    page = reviewer.open(small_report(), lambda row: "word " * 100)
    page.click("#grid-tab")
    assert page.locator(".face").first.get_attribute("title").count("word") == 100
    reviewer.press("ArrowRight", "?")
    expect(page.locator('.tile[data-mark="open"]')).to_have_count(1)
    reviewer.press("s", "s")
    page.get_by_role("button", name="Back to 3 open rows").click()
    assert tiles(page)
