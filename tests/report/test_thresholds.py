from math import isnan

import pytest
import torch

from tests.report.made import posterior_report, random_report, small_report


def test_without_a_wish_the_cut_is_the_flags():
    report = small_report()
    cut = report.cut()
    assert report.expected_wrong == 2.625
    assert cut.rows.tolist() == [2, 1, 5]
    assert (cut.threshold, cut.expected_wrong) == (0.75, 2.5)
    assert (cut.precision, cut.recall) == (2.5 / 3, 2.5 / 2.625)
    assert "3 rows with score >= 0.750" in repr(cut)


@pytest.mark.parametrize("wish", [0.0, 0.333, 0.777, 0.955, 1.0])
def test_cuts_equal_a_loop(wish):
    report = random_report(300)
    score = report.score.tolist()
    order = sorted((row for row in range(300) if score[row]), key=lambda row: -score[row])
    found = [sum(score[row] for row in order[:size]) for size in range(len(order) + 1)]
    longest = max(size for size, wrong in enumerate(found) if wrong >= wish * size)
    shortest = min(size for size, wrong in enumerate(found) if wrong >= wish * found[-1])
    assert report.cut(precision=wish).rows.tolist() == order[:longest]
    assert report.cut(recall=wish).rows.tolist() == order[:shortest]
    assert report.cut(score=wish).rows.tolist() == [row for row in order if score[row] >= wish]
    assert report.cut(budget=int(400 * wish)).rows.tolist() == order[: int(400 * wish)]


def test_a_cuts_threshold_gives_the_cut_again():
    report, _ = posterior_report()
    cut = report.cut(precision=0.8)
    assert torch.equal(report.cut(score=cut.threshold).rows, cut.rows)


@pytest.mark.parametrize("wish", [{}, {"precision": 0.7}, {"recall": 0.6}, {"budget": 5_000}])
def test_expectations_come_true_when_scores_are_chances(wish):
    report, truth = posterior_report(20_000, sharpness=2)
    wrong, cut = report.labels != truth, report.cut(**wish)
    hits = int(wrong[cut.rows].sum())
    assert cut.precision == pytest.approx(hits / len(cut), abs=0.02)
    assert cut.recall == pytest.approx(hits / int(wrong.sum()), abs=0.02)


def test_an_empty_cut_promises_nothing():
    cut = small_report(score=torch.zeros(6)).cut(budget=3)
    assert (len(cut), cut.expected_wrong, repr(cut)) == (0, 0, "<Cut: no rows>")
    assert isnan(cut.threshold) and isnan(cut.precision) and isnan(cut.recall)


@pytest.mark.parametrize(
    ("wish", "words"),
    [
        ({"score": 0.5, "budget": 3}, "score and budget"),
        ({"precision": 90}, "between 0 and 1"),
        ({"recall": float("nan")}, "between 0 and 1"),
        ({"budget": 0.1}, "number of rows"),
        ({"budget": -1}, "number of rows"),
    ],
)
def test_impossible_wishes_are_refused(wish, words):
    with pytest.raises(ValueError, match=words):
        small_report().cut(**wish)
