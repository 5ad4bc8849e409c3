"""What the page shows can be read, and its counts agree."""

import pytest
import torch
from playwright.sync_api import expect

from tests.report.made import posterior_report, random_report, small_report

LONG = [
    f"Home and garden > Kitchen and dining > Small appliances > Type {n:03}" for n in range(100)
]
CUT_OFF = """node => {
    const range = document.createRange();
    range.selectNodeContents(node);
    const text = range.getBoundingClientRect();
    for (let outer = node; outer !== document.body; outer = outer.parentElement) {
        const box = outer.getBoundingClientRect();
        const clips = getComputedStyle(outer).overflow !== "visible";
        if (clips && (text.right > box.right + 1 || text.bottom > box.bottom + 2)) return true;
    }
    return false;
}"""


def picture(row):
    return torch.rand(3, 32, 32, generator=torch.Generator().manual_seed(row))


@pytest.mark.parametrize(("width", "height"), [(1280, 800), (390, 664)])
def test_the_first_screen_has_the_row_its_buttons_and_long_names(reviewer, width, height):
    reviewer.page.set_viewport_size({"width": width, "height": height})
    ids = [f"datasets/shop/2024/raw/images/train/batch_0007/left/IMG_{n}.jpg" for n in range(6)]
    page = reviewer.open(small_report(class_names=LONG[:3], ids=ids), picture)
    for node in page.locator("#detail .choices button, #detail .sample img").all():
        expect(node).to_be_in_viewport(ratio=0.99)
    assert page.locator("#detail .sample img").bounding_box()["height"] >= 170
    for words in ("the chance that the label is wrong", "of those are wrong", ids[2]):
        expect(page.get_by_text(words).last).to_be_in_viewport()
    for node in page.locator("#detail :is(.heading .name, .id), .row:first-child .name").all():
        assert not node.evaluate(CUT_OFF)
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_the_picker_lists_every_class_and_finds_words_in_any_order(reviewer):
    page = reviewer.open(random_report(50, 100, class_names=[*LONG[:99], "Crème brûlée"]))
    row = reviewer.current()
    reviewer.press("l")
    expect(page.locator("#picker-classes button")).to_have_count(99)
    page.keyboard.type("brulee creme")
    assert page.locator("#picker-classes button").all_inner_texts() == ["Crème brûlée"]
    reviewer.press("Escape")
    reviewer.relabel("087 kitchen")
    assert reviewer.decisions() == {row: 87}


def test_the_score_filter_goes_by_the_score_that_is_shown(reviewer):
    page = reviewer.open(small_report(score=[0, 0.996, 1, 0, 0, 0.994]))
    assert page.locator(".row .score").all_inner_texts() == ["1.00", "1.00", "0.99"]
    page.fill("#least", "1")
    assert reviewer.listed() == [2, 1]


def test_bars_and_choices_count_the_rows_that_they_show(reviewer):
    page = reviewer.open(posterior_report(300)[0])
    bar = page.locator("#pairs .bar").nth(1)
    rows = bar.locator("span").last.inner_text()
    bar.click()
    expect(page.locator("#shown")).to_have_text(f"{rows} shown, {rows} open")
    expect(page.locator("#label :checked")).to_contain_text(f"({rows})")
    reviewer.press("a")
    expect(page.locator('#state [value="decided"]')).to_have_text("decided (1)")


def test_a_persons_decisions_are_not_our_proposals(reviewer):
    page = reviewer.open(small_report().decide([0, 5], [None, None]))
    expect(page.locator("#proposed")).to_have_text("1 relabel 1 drop")
    expect(page.locator("#summary")).to_contain_text("2 of 4 labels")
    page.select_option("#action", "drop")
    assert reviewer.listed() == [2]
    reviewer.press("a")
    expect(page.locator("#proposed")).to_have_text("1 relabel")
