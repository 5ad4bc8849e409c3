"""A spot check that is interrupted, recalibrated and taken up again."""

import re

import pytest
from playwright.sync_api import expect

from tests.report.made import posterior_report


def test_it_resumes_with_its_skips(reviewer):
    report, _ = posterior_report(400)
    rows = report.spot_check().tolist()
    page = reviewer.open(report)
    page.click("#spot-tab")
    reviewer.press("s", "r", "s", "u")
    assert reviewer.asked() == rows[2]
    reviewer.press("s", "d")
    reviewer.reload()
    expect(page.locator("#spot-count")).to_have_text("2 of 200 answered, 1 wrong, 2 skipped")
    assert reviewer.asked() == rows[4]
    reviewer.open(report.with_fixes(reviewer.download()))
    expect(page.locator("#spot-count")).to_have_text("2 of 200 answered, 1 wrong, 2 skipped")
    assert reviewer.asked() == rows[4]
    expect(page.locator("#answer .id")).to_have_text(re.compile(f"id {report.ids[rows[3]]}$"))
    expect(page.locator("#answer .score")).to_have_text(f"{report.score[rows[3]]:.2f}")


def test_the_last_answer_is_the_last_one_given(reviewer):
    report, _ = posterior_report(4)
    first = int(report.spot_check()[0])
    page = reviewer.open(report)
    page.click("#spot-tab")
    reviewer.press("s", "r", "r", "r")
    page.get_by_role("button", name="Back to 1 skipped row").click()
    reviewer.press("d")
    expect(page.locator("#answer .id")).to_have_text(re.compile(f"id {report.ids[first]}$"))
    expect(page.locator("#answer .status")).to_contain_text("Dropped")


def test_rows_that_it_has_yet_to_ask_are_held_back(reviewer):
    report, _ = posterior_report(400)
    first, held = (set(rows.tolist()) for rows in report.spot_check().tensor_split([1]))
    suspects = set(report.cut().rows.tolist())
    page = reviewer.open(report, lambda row: f"Text {row}")
    examples = page.evaluate("JSON.parse(document.getElementById('data').textContent).examples")
    assert len(examples) == 4 and not held & {row["index"] for c in examples.values() for row in c}
    page.click("#spot-tab")
    reviewer.press("r")
    expect(page.locator("#spot .examples")).to_have_count(0)
    page.click("#grid-tab")
    tiles = page.locator(".tile").evaluate_all("tiles => tiles.map(tile => +tile.dataset.index)")
    page.click("#suspects-tab")
    assert tiles and not held & {*tiles, *reviewer.listed()}
    expect(page.locator("#held")).to_contain_text(f"{len(held & suspects)} suspects held back")
    expect(page.locator("#shown")).to_contain_text(f"{len(suspects - held | first)} shown")
    page.click("#release")
    reviewer.reload()
    expect(page.locator("#held")).to_be_hidden()
    expect(page.locator("#shown:visible")).to_contain_text(f"{len(suspects | first)} shown")


def test_earlier_answers_count_and_narrow_the_range(reviewer):
    report, truth = posterior_report(2_000)
    rows = report.spot_check()
    checked = report.calibrate(rows, truth[rows])
    page = reviewer.open(checked)
    page.click("#spot-tab")
    expect(page.locator("#spot-count")).to_contain_text("200 of 200 answered")
    expect(page.locator("#narrowing")).to_contain_text("Stop once")
    ends = [float(end) / 100 for end in re.findall(r"[\d.]+", page.inner_text("#range"))]
    assert ends == pytest.approx(checked.noise_rate_range, abs=0.01)
    page.get_by_role("button", name="Check 200 more").click()
    assert reviewer.asked() not in rows
    reviewer.press("r")
    reviewer.reload()
    expect(page.locator("#spot-count:visible")).to_contain_text("201 of 400 answered")


def test_answers_that_differ_are_settled_in_the_list(reviewer):
    report, _ = posterior_report(400)
    rows = report.spot_check()[:7].tolist()
    assert not report.flagged[rows].all()
    page = reviewer.open(report)
    page.fill("#reviewer", "Ada")
    page.click("#spot-tab")
    reviewer.press(*"rrrrrr")
    reviewer.take(report.calibrate(rows[:6], [None] * 6))
    assert reviewer.asked() == rows[6]
    expect(page.locator("#spot-count")).to_contain_text("0 of 194 answered, 0 wrong, 6 left out")
    page.get_by_role("button", name="6 disputed").click()
    assert sorted(reviewer.listed()) == sorted(rows[:6])
    reviewer.press(*"rrrrrr")
    page.select_option("#state", "decided")
    expect(page.locator("#shown")).to_have_text("6 shown, 0 open")
    reviewer.expect_decisions(6)
    page.click("#spot-tab")
    expect(page.locator("#spot-count")).to_have_text("6 of 200 answered, 0 wrong")
    assert len(report.with_fixes(reviewer.download()).checked) == 6


def test_a_blind_answer_does_not_overrule_a_colleague_without_a_name(reviewer):
    report, _ = posterior_report(400)
    row = int(report.spot_check()[0])
    page = reviewer.open(report)
    reviewer.take(report.decide([row], [None]))
    page.click("#spot-tab")
    reviewer.press("r")
    expect(page.locator("#toast")).to_contain_text("Dropped. It is now disputed")
    assert report.with_fixes(reviewer.download()).disputed.tolist() == [row]
