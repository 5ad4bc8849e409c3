import pytest
import torch
import torch.nn.functional as F

from lightning_symnoise._maths import Trajectory, observe, predicted, trajectory


@pytest.mark.parametrize("scale", [1e-7, 1, 1e6])
def test_predictions_survive_float16_even_with_ties(scale):
    generator = torch.Generator().manual_seed(0)
    logits = torch.randint(-2, 3, (500, 4), generator=generator) * float(scale)
    labels = torch.randint(-1, 4, (500,), generator=generator)
    best_other, margins, losses = observe(logits, labels)
    assert predicted(best_other, margins.half(), labels).tolist() == logits.argmax(1).tolist()
    assert margins.half().isfinite().all()
    assert losses.half().isfinite().all()


def test_margins_and_losses_equal_their_definitions():
    logits = torch.randn(50, 6, generator=torch.Generator().manual_seed(0))
    labels = torch.arange(50) % 6
    best_other, margins, losses = observe(logits, labels)
    torch.testing.assert_close(losses, F.cross_entropy(logits, labels, reduction="none"))
    for row, label, rival, margin in zip(logits.tolist(), labels, best_other, margins, strict=True):
        best = max((c for c in range(6) if c != label), key=row.__getitem__)
        assert rival == best
        assert margin == pytest.approx(row[label] - row[best], abs=1e-4)


def test_logits_that_are_not_numbers_have_no_rival():
    logits = torch.tensor([[torch.nan, 0], [torch.inf, 0], [1, 0]])
    assert observe(logits, torch.zeros(3).long())[0].tolist() == [-1, -1, 1]


def test_observing_never_reads_a_value():
    logits = torch.empty(8, 3, device="meta")
    assert observe(logits, torch.empty(8, dtype=torch.long, device="meta"))[0].shape == (8,)


def test_views_follow_epoch_numbers_and_hide_unseen_cells():
    best_other = torch.tensor([[1, 1, 0], [1, -1, 0], [1, 1, 0]], dtype=torch.int8)
    cells = torch.arange(1.0, 10).view(3, 3).half()
    labels, epochs = torch.tensor([0, 0, -1]), torch.tensor([2, 5, 9])
    run = Trajectory(labels, epochs, best_other, cells, cells, torch.ones(3, 2))
    assert run.between(3, 9).epochs.tolist() == [5]
    assert run.rows(slice(1, 2)).predictions().tolist() == [[0], [-1], [0]]
    seen, margins, _ = run.between(3, 10).readings()
    assert seen.tolist() == [[1, 0, 0], [1, 1, 0]]
    assert margins.tolist() == [[4, 0, 0], [7, 8, 0]]


@pytest.mark.parametrize("classes", [256, 300, 1000])
def test_many_classes_are_read_as_few_are(classes, monkeypatch):
    generator = torch.Generator().manual_seed(0)
    logits = torch.randn(classes, 400, generator=generator).mul(3).round().T  # with many ties
    labels = torch.randint(-1, classes, (400,), generator=generator)
    labels[:60], labels[60:70] = logits[:60].argmax(1), -1
    logits[70, -1], logits[71, 5], logits[72, 5], logits[73] = 99, torch.nan, torch.inf, -torch.inf
    logits[74, 1:], labels[74], logits[75] = -torch.inf, 0, logits[75] * 1e20
    logits[76, labels[76]], logits[77, labels[77]] = torch.nan, torch.inf
    before = logits.clone()
    monkeypatch.setattr(trajectory, "_CELLS_IN_CACHE", 150 * classes)
    best_other, margins, losses = observe(logits, labels)
    monkeypatch.setattr(trajectory, "_MANY_CLASSES", 10**6)
    plain = observe(before, labels)
    assert best_other.equal(plain[0])
    assert (best_other < 0).nonzero()[:, 0].tolist() == [71, 72, 73, 76, 77]
    assert margins[best_other >= 0].equal(plain[1][best_other >= 0])
    torch.testing.assert_close(losses[best_other >= 0], plain[2][best_other >= 0])
    torch.testing.assert_close(logits, before, equal_nan=True)
