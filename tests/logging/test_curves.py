import pytest
import torch

from lightning_symnoise._logging import crt_curves
from lightning_symnoise._maths import TopK
from lightning_symnoise._scoring import Actions, Scores, Verdict

# Rows: right and kept, wrong and relabelled, wrong and only flagged, right but relabelled,
# wrong and missed twice, true label unknown, blank, unseen.
LABELS = torch.tensor([0, 0, 1, 1, 2, 2, 0, -1, 1])
TRUE = torch.tensor([0, 1, 0, 1, 0, 1, -1, 2, 2])
SEEN = torch.arange(9) < 8
FLAGGED = torch.tensor([0, 1, 1, 1, 0, 0, 1, 0, 0]).bool()
SUGGESTED = torch.tensor([0, 1, 0, 2, 2, 2, 1, -1, 1])
TOP, NONE = TopK(SUGGESTED[:, None], torch.ones(9, 1)), torch.zeros(9).bool()
VERDICT = Verdict(
    Scores(torch.full((9,), 0.3), ~NONE, TOP, (0.2, 0.5), learnt=True),
    Actions(SUGGESTED, FLAGGED, FLAGGED & (torch.arange(9) != 2), NONE, NONE[:3]),
    TOP,
    mass=torch.ones(9),
    window=(2, 7),
)
SCORES = {"error": 4 / 6, "precision": 2 / 3, "recall": 2 / 4, "f1": 4 / 7}


def test_every_curve_equals_a_count_by_hand():
    values = crt_curves(VERDICT, LABELS, SEEN, {0: 0.5, 1: 1.0, 7: 0.3}, 0.25, TRUE)
    assert all(type(value) is float for value in values.values())
    assert values == pytest.approx(
        {
            "flagged_fraction": 4 / 7,
            "noise_rate": 0.3,
            "noise_rate_low": 0.2,
            "noise_rate_high": 0.5,
            "label_churn": 0.25,
            "steady_state_epoch": 6,
            "zero_loss/min": 0.3,
            "zero_loss/mean": 0.6,
            "zero_loss/max": 1.0,
            "zero_loss/class_0": 0.5,
            "zero_loss/class_1": 1.0,
            "zero_loss/class_7": 0.3,
            **SCORES,
        }
    )


@pytest.mark.parametrize("true", [None, torch.full((9,), -1)])
def test_what_is_unknown_is_left_out(true):
    assert crt_curves(VERDICT, LABELS, SEEN, {}, None, true).keys() == {
        "flagged_fraction",
        "noise_rate",
        "noise_rate_low",
        "noise_rate_high",
        "steady_state_epoch",
    }


@pytest.mark.parametrize(("classes", "curves"), [(20, 23), (21, 3)])
def test_many_classes_are_only_summarised(classes, curves):
    values = crt_curves(VERDICT, LABELS, SEEN, dict.fromkeys(range(classes), 1.0), None, None)
    assert sum(key.startswith("zero_loss/") for key in values) == curves


def test_no_other_process_is_waited_for(monkeypatch):
    # There is no process group, so any attempt to sync would raise.
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    values = crt_curves(VERDICT, LABELS, SEEN, {}, None, TRUE)
    assert {key: values[key] for key in SCORES} == pytest.approx(SCORES)
