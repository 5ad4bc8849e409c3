"""One record of decisions: merging, disputes, reopening and saving."""

import json
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch.utils.data import TensorDataset

from lightning_symnoise import Action, NoiseReport, Relabelled
from tests.report.made import checked_report, small_report
from tests.review.people import blobs, decided, held_out, shuffled_labels

Y = shuffled_labels(120)
X = blobs(Y)
REPORT = held_out(X, Y)


def entries(path):
    return json.loads(Path(path).read_bytes())["decisions"]


def saved(report, name):
    Path(name).unlink(missing_ok=True)
    report.save_fixes(name)
    return name


class Person:
    """Keeps, the naive way, each row's set of (moment, class) that nothing seen has replaced."""

    def __init__(self, name):
        self.name, self.report, self.said, self.dead = name, REPORT, set(), set()

    def say(self, moment, row, target):
        self.dead |= {one for one in self.said if one[1] == row}
        self.said.add((moment, row, target))
        if target == "reopen":
            self.report = self.report.reopen([row], by=self.name)
        else:
            self.report = self.report.decide([row], [target], by=self.name)

    def hear(self, other):
        self.said, self.dead = self.said | other.said, self.dead | other.dead
        self.report = self.report.with_fixes(saved(other.report, "swap.json"))

    def views(self):
        rows = {}
        for _, row, target in self.said - self.dead:
            if target != "reopen":
                rows.setdefault(row, set()).add(target)
        return rows


@pytest.mark.parametrize("seed", range(6))
def test_merging_loses_nothing_in_any_order(seed):
    dice, people = random.Random(seed), [Person("Ana"), Person("Ben"), Person(None)]
    for moment in range(30):
        one, other = dice.sample(people, 2)
        if dice.random() < 0.25:
            one.hear(other)
        else:
            one.say(moment, dice.randrange(6), dice.choice([-1, 0, 1, 2, "reopen"]))
        views = one.views()
        assert decided(one.report) == {r: min(v) for r, v in views.items() if len(v) == 1}
        assert one.report.disputed.tolist() == sorted(r for r, v in views.items() if len(v) > 1)

    files = [saved(one.report, f"{number}.json") for number, one in enumerate(people)]
    results = []
    for order in (files, files[::-1], files[1:] + files * 2):
        report = REPORT
        for file in order:
            report = report.with_fixes(file)
        results.append((report, Path(saved(report, "all.json")).read_text()))
    assert results[0] == results[1] == results[2]
    assert len(entries("all.json")) == len(set().union(*(one.said for one in people)))


@pytest.mark.parametrize("policy", ["clean", "actions", "relabel", "drop", "weight", "decided"])
def test_nothing_is_applied_to_a_disputed_row_until_it_is_settled(policy):
    row = int(REPORT.cut(budget=1).rows)
    theirs = saved(REPORT.decide([row], [None], by="Ana"), "ana.json")
    report = REPORT.decide([row], [(Y[row] + 1) % 3], by="Ben").with_fixes(theirs)
    assert report.action[row] == Action.REVIEW and report.corrected[row] == Y[row]
    assert "People disagree on 1 row" in str(report)
    for source in (report, saved(report, "both.json")):
        with pytest.warns(UserWarning, match="disagree on 1 row"):
            fixed = Relabelled(TensorDataset(X, Y), source, policy=policy)
        sample = fixed[fixed.indices.tolist().index(row)]
        assert sample[1] == Y[row] and sample[2:] in ((), (1,))
    settled = report.decide([row], [None]).with_fixes("both.json")
    assert decided(settled) == {row: -1} and not len(settled.disputed)


def test_an_older_file_reverts_nothing_and_a_reopened_row_is_as_it_was():
    rows = REPORT.cut(budget=2).rows
    first = REPORT.decide(rows, Y[rows])
    first.save("first")
    later = NoiseReport.load("first").reopen(rows)
    assert later.with_fixes(saved(first, "old.json")) == REPORT
    assert first.with_fixes(saved(later, "new.json")) == REPORT
    log = later.decision_log()
    assert log["action"].tolist() == ["keep"] * 2 + ["reopen"] * 2 and log["time"].notna().all()


def test_a_list_decision_leaves_the_spot_checks_answer():
    rows = REPORT.spot_check(50)
    checked = REPORT.calibrate(rows, Y[rows], by="Ana")
    dropped = saved(REPORT.decide(rows[:5], [None] * 5, by="Ben"), "ben.json")
    own = REPORT.with_fixes(saved(checked.decide(rows[:5], [None] * 5), "own.json"))
    for report in (checked.with_fixes(dropped), own):
        assert report.checked.equal(checked.checked) and report.answers.equal(checked.answers)
        rest = ~torch.isin(torch.arange(len(Y)), rows)
        assert report.score[rest].equal(checked.score[rest])
    assert checked.with_fixes(dropped).disputed.equal(rows[:5].sort().values)
    assert own.reopen(rows[:5]) == checked


def test_a_report_saved_without_a_record_merges_with_its_own_version_1_file():
    sample = Path(__file__).parent / "samples" / "fixes-v1.json"
    old = small_report(decided=[2], decisions=[1])
    assert decided(old.decide([2], [0]).with_fixes(sample))[2] == 0
    assert 2 not in decided(old.reopen([2]).with_fixes(sample))
    assert checked_report().decide([1], [1]).checked.tolist() == [0, 2]


def test_saving_keeps_what_the_file_holds():
    REPORT.decide([1, 2], [None, None], by="Ana").save_fixes("fixes.json")
    REPORT.decide([2, 3], [0, 0]).save_fixes("fixes.json")
    again = REPORT.decide([3], [1])  # the same script, corrected
    again.save_fixes("fixes.json")
    again.save_fixes("fixes.json")
    report = REPORT.with_fixes("fixes.json")
    assert decided(report) == {1: -1, 3: 1} and report.disputed.tolist() == [2]

    before, other = Path("fixes.json").read_bytes(), shuffled_labels(120, seed=1)
    with pytest.warns(UserWarning, match="fixes-earlier-1.json"):
        held_out(X, other).save_fixes("fixes.json")
    assert Path("fixes-earlier-1.json").read_bytes() == before


def test_writers_that_overlap_lose_nothing():
    reports = [REPORT.decide([row], [None]) for row in range(8)]
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda one: one.save_fixes("fixes.json"), reports))
    assert REPORT.with_fixes("fixes.json").decided.tolist() == list(range(8))
