"""The page's lists of near-duplicates and outliers."""

from dataclasses import replace

import torch
from playwright.sync_api import expect

from lightning_symnoise._neighbours import JUNK
from lightning_symnoise._report import screened
from tests.report.made import posterior_report


def surveyed():
    """Rows that no one suspects: two pairs, the second with two labels, and two outliers."""
    report = posterior_report(1_000)[0]
    zeros, ones = ((~report.flagged & (report.labels == k)).nonzero()[:, 0] for k in (0, 1))
    rows = torch.stack([zeros[0], zeros[9], zeros[1], ones[9], ones[0], ones[1]])

    def column(values, rest):
        return torch.full((len(report),), rest).index_put((rows,), torch.tensor(values))

    report = replace(
        report,
        duplicates=column([0, 0, 1, 1, -1, -1], -1),
        outlier_score=column([0, 0, 0, 0, 0.6, 0.9], 0.0),
        _junk=column([0, 0, 0, 0, 0, JUNK], 0),
        _splits=column([0, 1, 0, 0, 0, 0], 0),
        _split_names=("train", "val"),
    )
    return screened(report), rows.tolist()


def test_groups_stand_together_and_rows_that_are_no_suspects_can_be_decided(reviewer):
    report, rows = surveyed()
    page = reviewer.open(report, lambda row: f"text {row}")
    page.get_by_role("button", name="4 near-duplicates").click()
    assert reviewer.listed() == [*rows[2:4], *rows[:2]]
    expect(page.locator("#detail .twins")).to_contain_text(f"text {rows[3]}")
    for issue, wanted in (("labels_differ", rows[2:4]), ("across_splits", rows[:2])):
        page.select_option("#issue", issue)
        assert reviewer.listed() == wanted
    page.fill("#search", "val")
    assert reviewer.listed() == [rows[1]]
    page.click("#clear")
    page.select_option("#issue", "copies")
    reviewer.settle_all("Drop")

    page.select_option("#issue", "outliers")
    assert reviewer.listed() == [rows[5], rows[4]]
    expect(page.locator("#detail")).to_contain_text("unlike any class")
    reviewer.press("Escape", "a", "a", "r")
    assert reviewer.decisions() == {
        rows[1]: "drop",
        rows[3]: "drop",
        rows[5]: "drop",
        rows[4]: "keep",
    }


def test_the_lists_need_no_suspect_and_say_when_they_are_cut_short(reviewer):
    report = surveyed()[0]
    clean = replace(report, flagged=report.flagged & False, action=report.action * 0)
    page = reviewer.open(clean, max_rows=2)
    page.select_option("#issue", "duplicates")
    expect(page.locator("#issue-note")).to_contain_text("holds 2 of 4")
    assert len(reviewer.listed()) == 2
    expect(reviewer.open(posterior_report(100)[0]).locator("#issue")).to_be_hidden()
