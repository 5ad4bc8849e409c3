"""The page's range of the noise rate is the one that `calibrate` gives."""

import json
from importlib.resources import files

import pytest
import torch

from lightning_symnoise._review.page.spot_range import range_data
from tests.report.made import posterior_report, random_report, small_report, symmetric

SCRIPT = files("lightning_symnoise._review.page").joinpath("range.js").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def page(browser):
    page = browser.new_page()
    page.add_script_tag(content=f"let report;\n{SCRIPT}")
    return page


def shown(page, report, positions, rows, truth):
    data = json.dumps({"range": range_data(report, positions.tolist())}, allow_nan=False)
    answers = [{"index": k, "wrong": bool(truth[k] != report.labels[k])} for k in rows.tolist()]
    script = "([data, answers]) => (report = JSON.parse(data), rateRange(answers))"
    return page.evaluate(script, [data, answers])


def near(report):
    """Both sides draw at random, so the ends agree only to a share of the width."""
    low, high = report.noise_rate_range
    return pytest.approx([low, high], abs=0.15 * (high - low) + 1e-6)


def partly_judged():
    report, truth = posterior_report()
    labels = report.labels.index_fill(0, torch.arange(500), -1)
    judged = (labels > 0) & (torch.arange(len(report)) < 4_500)
    report, _ = posterior_report(
        labels=labels,
        seen=torch.arange(len(report)) < 4_500,
        score=report.score * judged,
        flagged=report.flagged & judged,
        action=report.action * judged,
        trusted_classes=(0,),
        noise_rate_range=(0.1, 0.2),
    )
    return report, torch.where(labels == 0, 0, truth)


CASES = {
    "exact": lambda: posterior_report(noise_rate_range=(0.15, 0.25)),
    "misled": lambda: posterior_report(believed=symmetric(0.02), sharpness=1.5),
    "clean": lambda: posterior_report(transition=symmetric(0), believed=symmetric(0.05)),
    "many classes": lambda: posterior_report(transition=symmetric(0.3, 30)),
    "partly judged": partly_judged,
}


@pytest.mark.parametrize("case", CASES)
def test_the_range_follows_python(page, case):
    report, truth = CASES[case]()
    spot = report.spot_check()
    for count in (1, 10, 40, 200):
        rows = spot[:count]
        assert shown(page, report, spot, rows, truth) == near(report.calibrate(rows, truth[rows]))


def test_order_and_rows_without_data_change_nothing(page):
    report, truth = partly_judged()
    spot, idle = report.spot_check(), (report.labels <= 0).nonzero()[::50, 0]
    plain = shown(page, report, spot, spot[:60], truth)
    mixed = torch.cat([idle, spot[:60].flip(0)])
    assert shown(page, report, spot, mixed, truth) == plain
    assert shown(page, report, torch.cat([spot, idle]), mixed, truth) == plain
    assert shown(page, report, spot, idle, truth) == list(report.noise_rate_range)


def test_no_answer_counts_twice(page):
    report, truth = CASES["exact"]()
    spot = report.spot_check()
    calibrated = report.calibrate(spot[:20], truth[spot[:20]])
    for rows in (spot[:20], spot[:100]):
        first = shown(page, report, spot, rows, truth)
        assert shown(page, calibrated, spot, rows, truth) == pytest.approx(first, abs=1e-4)


@pytest.mark.parametrize(
    "make", [small_report, lambda: random_report(1), lambda: random_report(50)]
)
def test_all_answers_leave_no_doubt(page, make):
    report = make()
    spot, truth = report.spot_check(), report.suggested
    expected = report.calibrate(spot, truth[spot]).noise_rate_range
    assert shown(page, report, spot, spot, truth) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("make", [lambda: random_report(0), small_report])
def test_without_rows_the_range_is_the_reports_own(page, make):
    report, none = make(), torch.empty(0, dtype=torch.long)
    assert shown(page, report, none, none, none) == list(report.noise_rate_range)
