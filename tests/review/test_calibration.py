from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from lightning_symnoise.report import Action, NoiseReport, ReportWarning
from tests.report.made import posterior_report, random_report, small_report, symmetric

NAMES = ("ant", "bee", "cat", "dog")


def timid_report(**changes):
    """A fifth of the labels is wrong, and the report expects far fewer."""
    return posterior_report(believed=symmetric(0.005), sharpness=2, **changes)


def checked(report, truth, n=200, seed=0):
    rows = report.spot_check(n, seed)
    return report.calibrate(rows, truth[rows])


def f1(flagged, wrong):
    return 2 * (flagged & wrong).sum() / (flagged.sum() + wrong.sum())


def codes(report):
    return [warning.code for warning in report.warnings]


def test_a_spot_check_mends_scores_that_are_far_too_low():
    warnings = [ReportWarning("rate_may_be_low", ""), ReportWarning("too_short", "")]
    report, truth = timid_report(warnings=warnings)
    exact, _ = posterior_report(sharpness=2)
    wrong, after = report.labels != truth, checked(report, truth)
    assert report.noise_rate < 0.07 and report.noise_rate_interval is None
    low, high = after.noise_rate_interval
    assert low < wrong.float().mean() < high < low + 0.1
    assert after.noise_rate == pytest.approx(after.score.mean())
    assert (after.score - exact.score).abs().mean() < 0.05
    assert f1(after.flagged, wrong) > f1(exact.flagged, wrong) - 0.01
    assert f1(after.flagged, wrong) > f1(report.flagged, wrong) + 0.2
    assert (after.corrected != truth).sum() < 1.05 * (exact.corrected != truth).sum()
    assert torch.equal(after.flagged, after.action != Action.KEEP)
    assert (after.suggested != after.labels)[after.flagged].all()
    assert codes(after) == ["too_short"]
    assert report == timid_report(warnings=warnings)[0]


def test_only_rows_in_doubt_are_drawn_or_scored():
    report, truth = posterior_report(300, trusted_classes=[1])
    labels, seen = report.labels.clone(), torch.arange(300) >= 20
    labels[10:40] = -1
    doubted = (labels >= 0) & (labels != 1) & seen
    report = replace(report, labels=labels, seen=seen, score=report.score * doubted)
    first = checked(report, truth, 50)
    rest = first.spot_check(1_000)
    assert sorted([*first.checked.tolist(), *rest.tolist()]) == doubted.nonzero()[:, 0].tolist()
    assert not first.score[~doubted].any() and not first.flagged[~doubted].any()
    assert first.noise_rate == pytest.approx(first.score[40:].mean())

    last = first.calibrate(rest, truth[rest])
    rate = int((labels != truth)[doubted].sum()) / 260
    assert last.noise_rate_interval == pytest.approx((rate, rate))
    assert torch.equal(last.corrected[doubted], truth[doubted])
    assert len(last.spot_check()) == len(random_report(0).spot_check()) == 0
    with pytest.raises(ValueError, match="among trusted_classes"):
        report.calibrate((labels == 1).nonzero()[-1], [0])


def test_the_seed_alone_decides():
    report, truth = timid_report()
    state = torch.get_rng_state(), np.random.get_state()[1].copy()
    assert checked(report, truth) == checked(report, truth)
    assert not torch.equal(report.spot_check(), report.spot_check(seed=1))
    assert torch.equal(state[0], torch.get_rng_state())
    assert np.array_equal(state[1], np.random.get_state()[1])


def test_checked_rows_take_the_answer():
    after = small_report().calibrate([5, 0, 1, 2, 3], [None, "émeu", "dog", -1, 0])
    assert after.checked.tolist() == [0, 1, 2, 3, 5]
    assert after.answers.tolist() == [2, 1, -1, 0, -1]
    assert after.score.tolist() == [1, 0, 1, 0, 0, 1]
    assert after.action.tolist() == [1, 0, 2, 0, 0, 2]
    assert after.suggested.tolist() == [2, 1, -1, 1, -1, -1]
    assert after.mass.tolist() == [0, 0.25, 0, 0.5, 0, 0]
    assert after.noise_rate_interval == (0.75, 0.75)


def test_answers_accumulate_and_the_newest_wins():
    report, truth = timid_report()
    rows = report.spot_check()
    once = report.calibrate(rows, truth[rows])
    report.calibrate(rows[:120], (truth[rows[:120]] + 1) % 4).save("report.safetensors")
    twice = NoiseReport.load("report.safetensors").calibrate(rows[100:], truth[rows[100:]])
    assert twice.calibrate(rows[:100], truth[rows[:100]]) == once
    assert once.calibrate(rows, truth[rows]) == once.calibrate([], []) == once
    assert report.calibrate(rows.repeat(2), torch.cat([truth[rows] * 0, truth[rows]])) == once
    assert report.calibrate([], []) == report


def test_answers_come_in_any_container():
    report, truth = timid_report(rows=300, class_names=NAMES)
    rows = report.spot_check(40)
    answers = truth[rows].index_fill(0, torch.tensor([3]), -1)
    names = [NAMES[k] if k >= 0 else None for k in answers.tolist()]
    expected = report.calibrate(rows, answers)
    for form in (
        answers.numpy().astype(np.int8),
        answers[:, None],
        list(answers),
        answers.float().masked_fill(answers < 0, torch.nan),
        names,
        np.array([name or "" for name in names]),
        pd.Series(names, index=rows.tolist(), dtype="string"),
        pd.Series(names, dtype="category"),
    ):
        assert report.calibrate(rows.numpy(), form) == expected


@pytest.mark.parametrize("names", [(1, 2, 3, 4), (0, 10, 2, 1), (-1, 1), (3, 7, 11, 20)])
def test_classes_that_are_named_by_numbers(names):
    report, truth = posterior_report(300, symmetric(0.2, len(names)), class_names=names)
    rows = report.spot_check(60)
    for form in (truth, torch.tensor(names)[truth], np.array(report.class_names)[truth]):
        after = report.calibrate(rows, form[rows])
        assert torch.equal(after.answers, truth[after.checked])


@pytest.mark.parametrize(
    ("rows", "answers", "error", "words"),
    [
        ([0, 1], [0], ValueError, "2 rows and 1 true_labels"),
        ([10], [0], ValueError, "from 0 to 5.*holds 10"),
        ([-1], [0], ValueError, "holds -1"),
        (torch.ones(6, dtype=torch.bool), [0] * 6, ValueError, "mask"),
        ([0], [4], ValueError, "holds 4, which is no class"),
        ([0], [0.5], ValueError, "holds 0.5"),
        ([0, 1], ["1", "cow"], ValueError, "holds 'cow'.*'1', '2', '3'"),
        ([0], [[0, 1, 0]], ValueError, "one value a row"),
        ([0], [2], ValueError, "Give the names as text"),
        (0, "1", TypeError, "must be a sequence"),
    ],
)
def test_bad_answers_are_refused(rows, answers, error, words):
    with pytest.raises(error, match=words):
        small_report(class_names=(1, 2, 3)).calibrate(rows, answers)


def test_no_wrong_answer_clears_the_flags_and_no_right_one_flags_all():
    report, _ = posterior_report()
    clean = checked(report, report.labels)
    assert clean.noise_rate_interval[0] == 0 < clean.noise_rate < 0.01
    assert not clean.flagged.any()
    ruined = checked(report, torch.full((len(report),), -1))
    assert ruined.noise_rate_interval[1] == 1 > ruined.noise_rate > 0.95
    assert ruined.flagged.all()


def test_checking_only_the_top_gives_a_warning_and_a_wide_interval():
    report, truth = timid_report()
    rows = report.cut(budget=200).rows
    top = report.calibrate(rows, truth[rows])
    low, high = top.noise_rate_interval
    assert low < 0.2 < high and high - low > 0.15
    assert codes(top) == ["spot_check_uneven"]
    assert codes(checked(top, truth)) == []


def test_suggestions_that_the_answers_refute_are_not_applied():
    report, truth = posterior_report()
    # Every suggestion is sure, and a third of them are right.
    guess = (report.labels + 1) % 4
    report = replace(
        report, suggested=guess, top_classes=guess[:, None], top_weights=torch.ones(len(guess), 1)
    )
    after = checked(report, truth)
    actions = after.action.index_fill(0, after.checked, Action.KEEP)
    assert (actions == Action.RELABEL).sum() < 20
    assert (actions == Action.DROP).sum() > 500
    assert (after.labels != truth)[actions == Action.DROP].float().mean() > 0.9


def test_a_person_who_names_no_class_does_not_stop_relabelling():
    report, truth = posterior_report()
    after = checked(report, truth.masked_fill(truth != report.labels, -1))
    assert (after.corrected != truth).sum() < 0.4 * (report.labels != truth).sum()


def test_a_class_whose_every_row_is_flagged_is_left_for_review():
    report, truth = posterior_report()
    rows = report.spot_check()
    rare = report.cut(budget=40).rows
    rare = rare[~torch.isin(rare, rows)]
    report = replace(report, labels=report.labels.index_fill(0, rare, 4), num_classes=5)
    after = report.calibrate(rows, truth[rows])
    assert (after.action[rare] == Action.REVIEW).all()
    assert (after.calibrate(rare[:2], truth[rare[:2]]).corrected == 4).sum() == len(rare) - 2
