"""What is flagged, and what is changed."""

import pytest
import torch

from lightning_symnoise._maths import TopK
from lightning_symnoise._scoring import Scores, choose_actions

LABELS = torch.arange(300) % 3
SUSPECTS = torch.arange(300) < 30


def actions(low=0.09, share=0.95, suspects=SUSPECTS, other=(LABELS + 1) % 3, learnt=True):
    others = TopK(other[:, None], torch.full((300, 1), share))
    return choose_actions(
        Scores(0.98 * suspects, LABELS >= 0, others, (low, 1.0), learnt), LABELS, 3
    )


def test_a_lower_bottom_changes_fewer_labels_and_flags_as_many():
    assert actions().relabel.equal(SUSPECTS)
    for low in (0.0, 0.02):
        found = actions(low)
        assert found.flagged.equal(SUSPECTS) and not (found.relabel | found.drop).any()


@pytest.mark.parametrize("changes", [{"share": 0.3}, {"other": torch.full((300,), -1)}])
def test_a_surely_wrong_label_without_a_clear_class_is_dropped(changes):
    found = actions(**changes)
    assert found.drop.equal(SUSPECTS) and not found.relabel.any()


def test_no_change_touches_a_class_that_is_outnumbered_by_the_rows_moved_into_it():
    moved = (LABELS == 0) & (torch.arange(300) >= 120) | (LABELS == 1) & (torch.arange(300) >= 120)
    found = actions(0.45, suspects=moved | SUSPECTS, other=torch.tensor([1, 0, 0])[LABELS])
    assert found.unidentified.tolist() == [True, True, False]
    assert not (found.relabel | found.drop).any()


def test_nothing_is_flagged_where_nothing_was_learnt():
    assert not actions(learnt=False).flagged.any()
