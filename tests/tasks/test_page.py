"""The review page of each task, in a browser."""

import json
from functools import cache

import numpy as np
import pytest
import torch
from playwright.sync_api import expect
from torch.nn import functional as F

from lightning_symnoise import NoiseReport
from tests.review.page.conftest import browser, reviewer  # noqa: F401
from tests.tasks.planted import Module, fit, planted

# ruff: noqa: F811

NAMES = {"multilabel": ["cat", "dog", "<b>fox", "owl"], "tokens": ["O", "B-X", "I-X", "B-Y"]}


@cache
def made(task):
    """From predictions that know the truth."""
    data = planted(task, 120)
    noise = torch.rand(data.true.shape, generator=torch.Generator().manual_seed(1))
    if task == "tokens":
        shares = ((5 + noise[..., None]) * F.one_hot(data.true.clamp(min=0))).softmax(-1)
    elif task == "multilabel":
        shares = (data.true - 0.05 * noise).abs()
    else:
        shares = data.true + 0.1 * noise
    return data, NoiseReport.from_probabilities(shares, data.y, class_names=NAMES.get(task))


def edits(report):
    return {row: [list(one) for one in found] for row, found in report._edits.items()}


def test_tags_are_toggled_kept_over_a_reload_and_read_back(reviewer):
    data, report = made("multilabel")
    page = reviewer.open(report)
    first = reviewer.current()
    (tag,) = (data.y != data.true)[first].nonzero()[0].tolist()
    verb = "add" if data.true[first, tag] else "remove"
    expect(page.locator("#detail .heading")).to_have_text(f"{verb} {NAMES['multilabel'][tag]}")
    expect(page.locator("#grid-tab")).to_be_hidden()
    reviewer.press("a")

    second = reviewer.current()
    (wrong,) = (data.y != data.true)[second].nonzero()[0].tolist()
    other = (wrong + 1) % 4
    reviewer.press(str(wrong + 1), str(other + 1), "a")
    third = reviewer.current()
    page.click("#detail .tag.suspect")
    reviewer.press("a")
    reviewer.reload()
    reviewer.expect_decisions(3)

    fixed = report.with_fixes(reviewer.download())
    given = data.y.int().tolist()
    assert edits(fixed) == {
        first: [[tag, given[first][tag], 1 - given[first][tag]]],
        second: [[other, given[second][other], 1 - given[second][other]]],
    }
    assert third in fixed.decided and not fixed.flagged[third]

    page.select_option("#finding", "add <b>fox")
    missing = (data.true[:, 2] > data.y[:, 2]).nonzero()[:, 0].tolist()
    assert sorted(reviewer.listed()) == missing != []


def test_any_of_thousands_of_tags_can_be_added(reviewer):
    data, _ = made("multilabel")
    shares, given = (F.pad(one, (0, 2996)) for one in ((data.true - 0.02).abs(), data.y))
    report = NoiseReport.from_probabilities(shares, given)
    page = reviewer.open(report)
    row = reviewer.current()
    assert page.locator("#detail .tag").count() <= 4
    reviewer.relabel("2718")
    expect(page.locator("#detail .tag").last).to_contain_text("+ tag 2718")
    reviewer.press("a")
    assert edits(report.with_fixes(reviewer.download()))[row][1:] == [[2718, 0, 1]]


def test_different_edits_are_disputed_as_in_python(reviewer):
    data, report = made("multilabel")
    page = reviewer.open(report)
    agreed, disputed = reviewer.listed()[:2]
    reviewer.press("a", "a")
    theirs = report.decide([agreed, disputed], [data.true[agreed], 1 - data.y[disputed]], by="Bo")
    reviewer.take(theirs)
    expect(page.locator("#disputed")).to_have_text("1 disputed")
    assert report.with_fixes(reviewer.download()).disputed.tolist() == [disputed]

    page.click("#disputed")
    expect(page.locator("#detail .standing li")).to_have_count(2)
    reviewer.press("r")
    assert report.with_fixes(reviewer.download()).disputed.tolist() == []

    damaged = json.loads((reviewer.folder / "theirs.json").read_text())
    damaged["decisions"][0]["edits"] = [[0, "1", 0]]
    (reviewer.folder / "bad.json").write_text(json.dumps(damaged))
    page.set_input_files("#file", reviewer.folder / "bad.json")
    expect(page.locator("#toast")).to_contain_text("no sound list of edits")
    (reviewer.folder / "theirs.json").unlink()
    reviewer.take(made("regression")[1].decide([0], [None]))
    expect(page.locator("#toast")).to_contain_text("other data")


def test_edits_follow_tags_that_were_renumbered_or_since_made(reviewer):
    data, _ = made("multilabel")
    ids = [f"{chr(97 + row % 26)}{row}" for row in range(len(data.y))]

    def report_of(given, order):
        shares, names = (data.true - 0.02).abs()[:, order], np.array(NAMES["multilabel"])[order]
        return NoiseReport.from_probabilities(shares, given[:, order], ids=ids, class_names=names)

    waiting, done = data.wrong.nonzero()[:2, 0].tolist()
    theirs = report_of(data.y, [0, 1, 2, 3]).decide([waiting, done], data.true[[waiting, done]])
    report = report_of(data.y.index_put((torch.tensor(done),), data.true[done]), [3, 2, 1, 0])
    page = reviewer.open(report)
    reviewer.take(theirs)
    page.select_option("#state", "decided")
    page.click(f'.row[data-index="{waiting}"]')
    fixed = report.with_fixes(reviewer.download())
    assert list(edits(fixed)) == [waiting]
    expect(page.locator("#detail .made")).to_have_text(f"✓ {fixed.to_pandas().findings[waiting]}")


def test_a_span_is_retagged_in_the_list_and_in_the_spot_check(reviewer):
    data, report = made("tokens")
    page = reviewer.open(report, [[f"w{word}" for word in row if word] for row in data.x.tolist()])
    row = reviewer.current()
    (place,) = (data.y != data.true)[row].nonzero()[0].tolist()
    expect(page.locator("#detail .token")).to_have_count(int((data.x[row] > 0).sum()))
    expect(page.locator("#detail .token.suspect bdi")).to_have_text(f"w{data.x[row, place]}")
    reviewer.press("g")
    page.click('#detail [data-part="0"]')
    reviewer.press("Shift+ArrowRight", "Shift+ArrowRight")
    reviewer.relabel("B-X")
    reviewer.press("a")

    page.click("#spot-tab")
    asked = reviewer.asked()
    expect(page.locator("#question :is(.suspect, ins)")).to_have_count(0)
    new = (int(data.y[asked, 1]) + 1) % 4
    reviewer.press("ArrowRight")
    reviewer.relabel(NAMES["tokens"][new])
    reviewer.press("a")
    right = reviewer.asked()
    reviewer.press("r")

    fixed = report.with_fixes(reviewer.download())
    pairs = zip(data.y[row, :3].tolist(), (1, 2, 2), strict=True)
    assert edits(fixed) == {
        row: [[part, old, tag] for part, (old, tag) in enumerate(pairs) if old != tag],
        asked: [[1, int(data.y[asked, 1]), new]],
    }
    answers = dict(zip(fixed.checked.tolist(), fixed.answers.tolist(), strict=True))
    assert answers == {asked: 1, right: 0}


def test_a_value_is_typed_and_nothing_else_is_taken_for_one(reviewer):
    data, report = made("regression")
    page = reviewer.open(report)
    row = reviewer.current()
    true = float(data.true[row])
    assert np.float32(page.inner_text("#detail td.given")) == data.y[row]
    assert float(page.inner_text("#detail td.rival")) == pytest.approx(true, abs=0.2)
    reviewer.relabel("1,5")
    expect(page.locator("#toast")).to_contain_text("not a number")
    reviewer.press("Escape", "a")
    reviewer.expect_decisions(0)
    reviewer.relabel("-0.1")
    dropped = reviewer.current()
    reviewer.press("d")
    reviewer.take(report.decide([row], [-0.1], by="Bo"))
    expect(page.locator("#disputed")).to_be_hidden()

    fixed = report.with_fixes(reviewer.download())
    assert edits(fixed) == {row: [[0, float(data.y[row]), -0.1]]}
    assert fixed.decisions[fixed.decided == dropped].tolist() == [-1]


_OPAQUE = """async (image) => {
  await image.decode();
  const [width, height] = [image.naturalWidth, image.naturalHeight];
  const canvas = new OffscreenCanvas(width, height).getContext("2d");
  canvas.drawImage(image, 0, 0);
  return [...canvas.getImageData(0, 0, width, height).data].filter((_, k) => k % 4 === 3);
}"""


def test_masks_show_where_they_differ_and_outlast_a_saved_report(reviewer):
    data = planted("pixels", 60)
    report = fit(Module("pixels"), data.dataset, epochs=12).report()
    page = reviewer.open(report)
    row = reviewer.current()
    drawn = torch.tensor(page.get_by_alt_text("Difference").evaluate(_OPAQUE)) > 0
    assert drawn.any() and drawn.equal((data.y != data.true)[row].flatten())
    reviewer.press("l", "d")
    kept = reviewer.current()
    reviewer.press("r")
    assert reviewer.decisions() == {row: "drop", kept: "keep"}
    page.click("#spot-tab")
    expect(page.locator("#question figcaption")).to_have_text(["Image", "Given"])

    report.save("elsewhere.safetensors")
    reviewer.open(NoiseReport.load("elsewhere.safetensors"))
    expect(page.locator("#detail figcaption")).to_have_count(4)
    (reviewer.folder / "report.html").unlink()
    reviewer.open(NoiseReport.load("elsewhere.safetensors"))
    expect(page.locator("#detail")).to_contain_text("No masks to show")
