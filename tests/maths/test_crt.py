import pytest
import torch

from lightning_symnoise._maths import chunks
from lightning_symnoise._maths.crt import tally_votes
from lightning_symnoise.functional import crt_mass, crt_vote, zero_loss_fractions


def ballots(seed, classes, epochs=7, rows=40):
    generator = torch.Generator().manual_seed(seed)
    predictions = torch.randint(-1, classes, (epochs, rows), generator=generator)
    predictions[:, 0] = -1
    return predictions, torch.rand(epochs, classes, generator=generator)


def naive_sums(predictions, fractions):
    sums = torch.zeros(predictions.shape[1], fractions.shape[1], dtype=torch.float64)
    for epoch, voted in enumerate(predictions.tolist()):
        for row, choice in enumerate(voted):
            if choice >= 0:
                sums[row, choice] += fractions[epoch, choice].double()
    return sums


@pytest.mark.parametrize("classes", [2, 5, 300])
@pytest.mark.parametrize("seed", range(3))
def test_vote_and_mass_equal_a_naive_loop(seed, classes, monkeypatch):
    monkeypatch.setattr(chunks, "_CELLS_AT_ONCE", 200)
    predictions, fractions = ballots(seed, classes)
    sums = naive_sums(predictions, fractions)
    vote = crt_vote(predictions, fractions)
    assert vote.tolist() == torch.where(sums.sum(1) > 0, sums.argmax(1), -1).tolist()
    shares = (sums.amax(1) / sums.sum(1)).nan_to_num().float()
    torch.testing.assert_close(crt_mass(predictions, fractions, vote), shares)


@pytest.mark.parametrize("classes", [3, 300])
def test_a_tally_can_be_continued(classes):
    predictions, fractions = ballots(0, classes)
    earlier = tally_votes(predictions[:3], fractions[:3], keep=3)
    tally = tally_votes(predictions[3:], fractions[3:], 3, earlier)
    sums = naive_sums(predictions, fractions)
    torch.testing.assert_close(tally.weights, sums.topk(3).values)
    torch.testing.assert_close(tally.total, sums.sum(1))
    assert ((tally.classes == -1) == (tally.weights == 0)).all()


def test_zero_loss_fractions_equal_a_naive_loop():
    generator = torch.Generator().manual_seed(0)
    labels = torch.randint(-1, 4, (60,), generator=generator)
    zero = torch.rand(60, generator=generator) < 0.5
    expected = [float(zero[labels == c].float().mean()) for c in range(4)] + [0.0]
    assert zero_loss_fractions(zero, labels, 5).tolist() == pytest.approx(expected)


def test_bad_shapes_and_classes_are_named():
    with pytest.raises(ValueError, match=r"got \[3, 2\] and \[2, 4\]"):
        crt_vote(torch.zeros(3, 2).long(), torch.ones(2, 4))
    with pytest.raises(ValueError, match="Class 4 is predicted"):
        crt_vote(torch.full((2, 2), 4), torch.ones(2, 4))
