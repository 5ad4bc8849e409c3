"""Storage, resuming and downloads from file://, where browsers differ most."""

import re

import pytest

from tests.report.made import posterior_report
from tests.review.page.firefox import Firefox


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    with Firefox(tmp_path_factory.mktemp("firefox")) as one:
        yield one


@pytest.fixture
def report(firefox, tmp_path):
    """Open in Firefox, whose storage is empty for each new path."""
    report, _ = posterior_report(400)
    report.to_html(tmp_path / "report.html")
    firefox.open(tmp_path / "report.html")
    return report


def decided(report, path):
    """Each decided row's class, or -1 where it was dropped."""
    fixed = report.with_fixes(path)
    return dict(zip(fixed.decided.tolist(), fixed.decisions.tolist(), strict=True))


def answered(firefox):
    return int(re.search(r"\d+", firefox.text("#spot-count"))[0])


def test_decisions_survive_a_reload_a_new_page_and_a_restart(firefox, report, tmp_path):
    firefox.press("r", "d", "r")
    made = decided(report, firefox.download())
    assert len(made) == 3 and list(made.values()).count(-1) == 1

    firefox.reload()
    assert decided(report, firefox.download()) == made

    report.to_html(tmp_path / "report.html")
    firefox.reload()
    assert decided(report, firefox.download()) == made

    firefox.press("d")
    firefox.restart()
    later = decided(report, firefox.download())
    assert len(later) == 4 and made.items() < later.items()


def test_a_spot_check_resumes(firefox, report):
    firefox.click("#spot-tab")
    firefox.press("r", "d")
    for count, interrupt in ((2, firefox.reload), (3, firefox.restart)):
        interrupt()
        firefox.click("#spot-tab")
        assert answered(firefox) == count
        firefox.press("r")

    fixed, rows = report.with_fixes(firefox.download()), report.spot_check()[:4]
    expected = dict(zip(rows.tolist(), report.labels[rows].tolist(), strict=True))
    expected[int(rows[1])] = -1
    assert dict(zip(fixed.checked.tolist(), fixed.answers.tolist(), strict=True)) == expected


def test_each_download_holds_the_newest_decisions(firefox, report):
    paths = []
    for key in "rdr":
        firefox.press(key)
        paths.append(firefox.download())
    first, second, third = (decided(report, path) for path in paths)
    assert [len(first), len(second), len(third)] == [1, 2, 3]
    assert first.items() < second.items() < third.items()
