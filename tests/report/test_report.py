import dataclasses
import pickle

import numpy as np
import pytest
import torch

from lightning_symnoise.report import Action, ReportWarning
from tests.report.made import checked_report, random_report, small_report


def test_only_relabelled_rows_are_corrected():
    report = small_report()
    assert [Action(code).name for code in report.action[[1, 2, 5]].tolist()] == [
        "RELABEL",
        "DROP",
        "REVIEW",
    ]
    assert report.corrected.tolist() == [0, 2, 2, -1, -1, 1]
    assert len(report) == 6


def test_the_fingerprint_follows_ids_and_labels_alone():
    report = small_report()
    assert small_report(score=torch.zeros(6), window=None).fingerprint == report.fingerprint
    assert small_report(ids=report.ids.int()).fingerprint == report.fingerprint
    others = [
        small_report(ids=report.ids.flip(0)),
        small_report(labels=report.labels.flip(0)),
        small_report(ids=[str(one) for one in report.ids.tolist()]),
        small_report(ids=["ab", "c", "d", "e", "f", "g"]),
        small_report(ids=["a", "bc", "d", "e", "f", "g"]),
    ]
    assert len({one.fingerprint for one in [report, *others]}) == 6


def test_reports_are_frozen_values():
    report = small_report()
    assert report == small_report() == pickle.loads(pickle.dumps(report))
    assert report != small_report(mass=torch.zeros(6))
    assert report != small_report(ids=list("abcdef"))
    assert report != small_report(warnings=())
    with pytest.raises(dataclasses.FrozenInstanceError):
        report.noise_rate = 0


def test_fields_settle_into_one_form():
    plain = small_report()
    report = small_report(
        ids=np.arange(10, 16, dtype=np.int32),
        score=plain.score.double().requires_grad_(),
        action=plain.action.long(),
        class_names=np.array(plain.class_names),
        window=[2, 9],
    )
    assert report == plain
    assert (report.score.dtype, report.action.dtype) == (torch.float32, torch.int8)
    assert not report.score.requires_grad


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"score": torch.zeros(5)}, ValueError, r"`score` must have shape \[6\], but has \[5\]"),
        ({"top_weights": torch.zeros(6, 3)}, ValueError, r"`top_weights` must have shape \[6, 2\]"),
        ({"score": torch.full((6,), torch.nan)}, ValueError, "`score` must lie between 0 and 1"),
        ({"num_classes": 2}, ValueError, "`labels` must lie between -1 and 1, but holds 2"),
        ({"action": torch.full((6,), 4)}, ValueError, "`action`"),
        ({"checked": [6], "answers": [0]}, ValueError, "`checked` must lie between 0 and 5"),
        ({"checked": [1], "answers": [3]}, ValueError, "`answers` must lie between -1 and 2"),
        ({"checked": [1]}, ValueError, "equally long"),
        ({"noise_rate": 20}, ValueError, "`noise_rate`"),
        ({"labels": torch.zeros(6)}, TypeError, "`labels` must hold torch.int64"),
    ],
)
def test_impossible_fields_are_refused(changes, error, words):
    with pytest.raises(error, match=words):
        small_report(**changes)


def test_the_summary_counts_and_ranks():
    text = str(small_report())
    for words in (
        "NoiseReport: 0.0% to 100.0% of 4 labels are wrong; 3 worth reviewing\n",
        "Best estimate within that 90% range: 62.5%",
        "epochs 2 to 8",
        "Proposed: 1 relabel, 1 drop, 1 review",
        "Not judged: 1 never seen, 1 unlabelled",
        "Warning (too_short): Train for longer.",
        "about 3 wrong",
        "Expected of the flags: precision 83%, recall 95%",
        "Other cuts: top 1 for 90% precision, top 3 for 90% recall",
        "Noisiest labels: émeu (100%), dog (75%)\n",
        "  dog -> émeu: about 2\n  émeu -> cat: about 1\n",
        "  id 12: émeu -> cat (score 1.000)\n  id 11: dog -> émeu (score 0.750)\n  id 15:",
        "not a proven error",
        "report.spot_check()",
    ):
        assert words in text


def test_the_summary_of_a_checked_report():
    text = str(checked_report())
    assert text.startswith("NoiseReport: 50.0% to 75.0% of 4 labels are wrong")
    assert "Checked by a person: 1 right, 1 wrong" in text
    assert "spot_check" not in text
    assert "id 11:" in text and "id 12:" not in text


def test_a_summary_without_suspects_keeps_its_warnings():
    warning = ReportWarning("nothing_learnt", "The network learnt nothing.")
    text = str(random_report(5, flagged=torch.zeros(5, dtype=torch.bool), warnings=[warning]))
    assert "of 5 labels are wrong; 0 worth" in text
    assert warning.message in text
    assert "Top suspects" not in text
    assert "of 0 labels" in str(random_report(0))


def test_the_summary_stays_short_whatever_the_data():
    ids = [f"\x1b[2J\n{'folder/' * 50}{row}.png" for row in range(5_000)]
    report = random_report(5_000, classes=3_000, ids=ids, class_names=["long\nname " * 20] * 3_000)
    lines = str(report).split("\n")
    assert len(lines) < 25
    assert all(line.isprintable() and len(line) < 120 for line in lines)
    assert len(repr(report)) < 100
