"""Two people's decisions on one page."""

import json

from playwright.sync_api import expect

from tests.report.made import small_report


def test_a_dispute_shows_both_views_until_it_is_decided_again(reviewer, browser):
    with browser.new_context() as context:
        other = type(reviewer)(context.new_page(), reviewer.folder / "other")
        other.open(small_report()).fill("#reviewer", "Grace")
        other.press("Enter", "d", "r")
        theirs = other.download()
    page = reviewer.open(small_report())
    page.fill("#reviewer", "Ada")
    reviewer.press("Enter", "r")
    page.set_input_files("#file", theirs)
    expect(page.locator("#toast")).to_contain_text("added. 1 row disputed")
    reviewer.settle_all("Drop")
    reviewer.reload()
    expect(page.locator("#reviewer")).to_have_value("Ada")
    page.get_by_role("button", name="1 disputed").click()
    assert reviewer.listed() == [2]
    views = sorted(page.locator("#detail li").all_text_contents())
    assert views[0].startswith("DroppedGrace, ") and views[1].startswith("Label keptAda, ")

    disputed = small_report().with_fixes(reviewer.download())
    assert disputed.disputed.tolist() == [2]
    assert json.dumps({"suspects": [2]}, separators=",:")[1:-1] in disputed.to_html(max_rows=1)
    reviewer.press("1")
    expect(page.locator("#disputed")).to_be_hidden()
    settled = disputed.with_fixes(reviewer.download())
    assert not len(settled.disputed) and settled.corrected[2] == 0


def test_the_released_pages_decisions_are_offered(reviewer):
    report = small_report()
    entries = json.dumps([{"index": 0, "id": "10", "label": 0, "action": "drop"}])
    page = reviewer.open(report)  # row 0 is no suspect, so this may be another dataset's
    key = f"lightning-symnoise/1/{report.fingerprint}"
    page.evaluate("([key, text]) => localStorage.setItem(key, text)", [key, entries])
    reviewer.reload()
    expect(page.locator("#unclaimed")).to_contain_text("left 1 decision in this browser")
    reviewer.expect_decisions(0)
    page.click("#claim")
    reviewer.agree()
    expect(page.locator("#unclaimed")).to_be_hidden()
    assert reviewer.decisions() == {0: "drop"}


def test_a_tab_signs_with_the_name_that_it_shows(reviewer):
    page = reviewer.open(small_report())
    page.fill("#reviewer", "Ada")
    other = page.context.new_page()
    other.goto(reviewer.url)
    other.fill("#reviewer", "Grace")
    other.click("#detail .primary")
    reviewer.expect_decisions(1)
    reviewer.press("Enter", "j", "r")
    signed = json.loads(reviewer.download().read_bytes())["decisions"]
    assert [one["by"] for one in signed] == ["Grace", "Ada"]


def test_undo_after_an_import_takes_back_the_import(reviewer):
    reviewer.open(small_report())
    reviewer.press("r")
    theirs = small_report().decide([1, 2], [None, None], by="Ben")
    reviewer.take(theirs)
    reviewer.press("u")
    reviewer.reload()
    assert reviewer.decisions() == {2: "keep"}
    assert theirs.with_fixes(reviewer.download()).disputed.tolist() == [2]
