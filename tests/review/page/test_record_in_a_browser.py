"""The page's record of decisions, against Python's and across versions of the data."""

import json
import random
from dataclasses import replace

import pytest
import torch
from playwright.sync_api import expect

from lightning_symnoise import audit
from lightning_symnoise._report import settled
from tests.review.people import blobs, decided, held_out, shuffled_labels, sorted_labels

pytestmark = pytest.mark.filterwarnings("ignore:Decisions on")
Y = shuffled_labels(190)
X = blobs(Y)
STATE = """() => Object.fromEntries(report.rows.map((row) => [row.index, [
    decisions.dispute(row).length > 0, ...[decisions.of(row), decisions.answer(row)].map(
        (view) => view ? targetOf({ ...view, label: row.label }) : null)]]))"""


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr("lightning_symnoise._audit.training._FEWEST_STEPS", 1)
    monkeypatch.setattr("lightning_symnoise._audit.training._MOST_EPOCHS", 3)


def audited(x, labels, **options):
    return audit(x, labels, progress=False, **options)


def opened(reviewer, report):
    """The page with its script's names in reach."""
    reviewer.report, path = report, reviewer.folder / "report.html"
    path.write_text(report.to_html().replace('<script type="module">', "<script>"), "utf-8")
    return reviewer.visit(path)


def drop(page, rows):
    page.evaluate("rows => decisions.decide(rows.map((row) => rowAt.get(row)), () => DROP)", rows)


def on_the_page(page):
    return {int(row): to for row, (_, to, _) in page.evaluate(STATE).items() if to is not None}


@pytest.mark.parametrize("seed", range(3))
def test_the_page_and_python_agree_on_any_record(reviewer, seed):
    dice, report = random.Random(seed), held_out(X, Y)
    page, entries = opened(reviewer, report), []
    file = json.loads(page.evaluate("decisions.toFile()"))
    for number in range(300):
        row = dice.randrange(50)
        earlier = [one["uid"] for one in entries if one["index"] == row and dice.random() < 0.5]
        action = dice.choice(["keep", "keep", "relabel", "drop", "reopen", "skip", "undo"])
        entry = {"index": row, "id": str(row), "label": int(Y[row]), "action": action}
        entry |= {"uid": f"u{number}", "replaces": earlier, "spot_check": dice.random() < 0.4}
        entry |= {"time": f"2026-12-01T10:00:{dice.randrange(60):02}.000Z"}
        entry |= dice.choice([{}, {"by": "Ana"}, {"by": "Ben"}])
        entries.append(entry | ({"to": dice.randrange(3)} if action == "relabel" else {}))
    for part in (dice.sample(entries, 200), entries[::-1]):
        page.evaluate("text => decisions.addFile(text)", json.dumps(file | {"decisions": part}))

    ours = report.with_fixes(reviewer.download())
    assert len(ours.decision_log()) == 300 and len(ours.disputed) and len(ours.checked)
    classes = dict(zip(*(one.tolist() for one in settled(ours)), strict=True))
    answers = dict(zip(ours.checked.tolist(), ours.answers.tolist(), strict=True))
    expected = {str(k): [k in ours.disputed, classes.get(k), answers.get(k)] for k in range(190)}
    assert page.evaluate(STATE) == expected


@pytest.mark.parametrize("route", [audited, held_out])
def test_another_table_with_the_same_labels_shares_nothing(reviewer, route):
    labels = sorted_labels(180)
    drop(opened(reviewer, route(blobs(labels, 1), labels)), [3, 4])
    file = reviewer.download()
    page = opened(reviewer, route(blobs(labels, 2), labels))
    page.set_input_files("#file", file)
    expect(page.locator("#toast")).to_contain_text("other data")
    assert not on_the_page(page)
    assert on_the_page(opened(reviewer, route(blobs(labels, 1), labels))) == {3: -1, 4: -1}


@pytest.mark.parametrize("route", ["inputs", "ids"])
@pytest.mark.parametrize("way", ["storage", "import"])
def test_decisions_follow_their_rows_to_a_later_page(reviewer, route, way):
    def made(rows):
        named = {"ids": [f"row {row}" for row in rows.tolist()]} if route == "ids" else {}
        return (held_out if named else audited)(X[rows], Y[rows], **named)

    first, rows = made(torch.arange(150)), torch.arange(189, 4, -1)
    page = opened(reviewer, first)
    drop(page, [2, 20, 30])
    file = reviewer.download().rename("first.json")
    if way == "import":
        page.evaluate("localStorage.clear()")
    page = opened(reviewer, later := made(rows))
    if way == "import":
        page.set_input_files("#file", file)
        expect(page.locator("#toast")).to_contain_text("first.json")
    assert on_the_page(page) == {169: -1, 159: -1}
    page.evaluate("decisions.reopen(rowAt.get(169))")
    assert decided(later.with_fixes(reviewer.download()), rows) == {30: -1}
    assert decided(first.with_fixes(reviewer.download())) == {2: -1, 30: -1}


@pytest.mark.parametrize("twin", [False, True])
def test_a_dropped_rows_decision_stays_off_the_row_that_takes_its_number(reviewer, twin):
    x, y, ids, rest = X.clone(), Y.clone(), list(range(1, 191)), [*range(188), 189]
    if twin:
        x[189], y[189] = x[188], y[188]
    drop(opened(reviewer, audited(x, y, ids=ids)), [3, 188])
    assert on_the_page(opened(reviewer, audited(x[rest], y[rest], ids=ids[:189]))) == {3: -1}


def test_undo_leaves_what_another_tab_decided(reviewer):
    page = opened(reviewer, held_out(X, Y))
    drop(page, [1, 2])
    other = page.context.new_page()
    other.goto(reviewer.url)
    other.wait_for_function("() => decisions.size === 2")
    other.evaluate("decisions.decide([rowAt.get(1)], () => KEEP)")
    page.wait_for_function("() => decisions.of(rowAt.get(1)).action === 'keep'")
    page.evaluate("decisions.undo()")
    assert reviewer.decisions() == {1: "keep"}


def test_what_the_released_page_stored_outranks_its_reports_decisions(reviewer):
    report = replace(held_out(X, Y), decided=[1], decisions=[-1])
    entries = [{"index": k, "id": str(k), "label": int(Y[k]), "action": "keep"} for k in (1, 2)]
    stored = [f"lightning-symnoise/1/{report.fingerprint}", json.dumps(entries)]
    opened(reviewer, report).evaluate("([key, text]) => localStorage.setItem(key, text)", stored)
    reviewer.reload()
    assert reviewer.decisions() == {1: "keep", 2: "keep"}
