"""The blend of passes equals a naive loop over whole probability tables."""

import pytest
import torch

from lightning_symnoise._maths import TopK
from lightning_symnoise._state import DatasetFingerprint, EpochPredictions, SplitRecord

N = 60


def empty(classes):
    return SplitRecord.empty(
        DatasetFingerprint("", [], torch.empty(0, 0)), torch.arange(N), classes, None
    )


def with_pass(record, rows, table, labels):
    losses = -table[rows, labels[rows]].log()
    probabilities, classes = table[rows].topk(min(10, table.shape[1]))
    visits = EpochPredictions(rows, None, labels[rows], rows, losses, losses)
    return record.with_pass(visits, TopK(classes.int(), probabilities))


@pytest.mark.parametrize("classes", [2, 10, 200])
def test_against_a_naive_loop(classes):
    torch.manual_seed(classes)
    labels = torch.randint(-1, classes, (N,))
    record, kept, weights = empty(classes), {}, set()
    for skill in (0, 2, 1, 3, 0, 3):
        table = (2 * torch.randn(N, classes) + skill * torch.eye(classes)[labels]).softmax(1)
        rows = torch.randint(N, (N,))  # some twice, some never
        record = with_pass(record, rows, table, labels)
        drawn = set(rows.tolist())
        scored = [row for row in drawn & set(kept) if labels[row] >= 0]
        fits = {
            weight: sum(kept[row].lerp(table[row], weight)[labels[row]].log() for row in scored)
            for weight in (0.0, 0.125, 0.25, 0.5, 1.0)
        }
        weights.add(weight := max(fits, key=fits.get))
        kept |= {row: kept.get(row, table[row]).lerp(table[row], weight) for row in drawn}
    assert len(weights) > 1
    assert record.seen.nonzero()[:, 0].tolist() == sorted(kept)
    for row, expected in kept.items():
        torch.testing.assert_close(record.own[row], expected[labels[row]] * (labels[row] >= 0))
        listed = expected[record.top_k.classes[row].long()]
        # A class loses only what it had in passes that did not list it.
        slack = 1e-6 if classes <= 10 else 0.05
        torch.testing.assert_close(record.top_k.probabilities[row], listed, rtol=0, atol=slack)


def test_a_diverged_pass_changes_nothing():
    torch.manual_seed(0)
    rows, labels, table = torch.arange(N), torch.arange(N) % 3, torch.randn(N, 3).softmax(1)
    lost = with_pass(empty(3), rows, table * torch.nan, labels)
    assert (lost.not_finite, lost.seen.sum()) == (N, 0)
    record = with_pass(with_pass(lost, rows, table, labels), rows, table * torch.nan, labels)
    assert record.not_finite == 0
    torch.testing.assert_close(record.own, table[rows, labels])
