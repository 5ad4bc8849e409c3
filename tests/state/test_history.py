import numpy as np
import pytest
import torch

from lightning_symnoise._builders.from_run import from_run
from lightning_symnoise._maths import observe
from lightning_symnoise._state import (
    CallbackState,
    EpochPredictions,
    History,
    HistorySettings,
    RowIndex,
)
from lightning_symnoise._state.history import FEWEST_EPOCHS


def visits(guesses, labels, classes, positions=None, ids=None):
    best_other, margins, losses = observe(torch.eye(classes)[guesses], labels)
    positions = torch.arange(len(labels)) if positions is None else positions
    return EpochPredictions(positions, ids, labels, best_other.int(), margins.half(), losses)


def long_run(classes, epochs=200, rows=50, seed=0):
    generator = torch.Generator().manual_seed(seed)
    labels = torch.arange(rows) % classes
    guesses = torch.randint(classes, (epochs, rows), generator=generator)
    guesses[:, ::3] = labels[::3]
    history = History(RowIndex.of(torch.arange(rows)), classes, HistorySettings(1e-4, None))
    for epoch in range(epochs):
        history.add(epoch, visits(guesses[epoch], labels, classes))
        if epoch == epochs // 2:
            history = History.from_state(history.state())
    return history, guesses.numpy(), labels.numpy()


@pytest.mark.parametrize("seed", range(3))
def test_thinning_keeps_the_papers_vote_exact(seed):
    history, guesses, labels = long_run(classes=4, seed=seed)
    votes = np.zeros((len(labels), 4))
    for said in guesses:
        z = np.array([(said[labels == k] == k).mean() for k in range(4)])
        votes[np.arange(len(labels)), said] += z[said]
    report = from_run(CallbackState(history), "all")
    assert report.suggested.tolist() == votes.argmax(1).tolist()
    np.testing.assert_allclose(report.mass, votes.max(1) / votes.sum(1), atol=1e-6)
    assert "history_thinned" not in [warning.code for warning in report.warnings]

    assert len(history.epochs) == FEWEST_EPOCHS
    assert history.epochs[:2] + history.epochs[-2:] == [0, 1, 198, 199]
    assert np.diff(np.log(np.array(history.epochs) + 1)).max() < 0.8
    assert history.trajectory().predictions().tolist() == guesses[history.epochs].tolist()


@pytest.mark.parametrize("window", ["all", (0, 100)])
def test_a_report_says_when_thinning_lost_votes(window):
    history, _, _ = long_run(classes=10)
    assert "history_thinned" in [w.code for w in from_run(CallbackState(history), window).warnings]


def test_named_rows_may_join_late_and_in_any_order():
    generator = torch.Generator().manual_seed(0)
    history = History(RowIndex.of(torch.empty(0).long()), 3, HistorySettings(1e-4, None))
    said = {}
    for epoch in range(30):
        ids = torch.randint(5 + epoch, (8,), generator=generator) * -7
        guesses = torch.randint(3, (8,), generator=generator)
        history.add(epoch, visits(guesses, ids % 3, 3, torch.full((8,), -1), ids))
        for name, guess in zip(ids.tolist(), guesses.tolist(), strict=True):
            said.setdefault((epoch, name), guess)
    names = sorted({name for _, name in said})
    assert history.row_index.ids.tolist() == names
    assert history.labels.tolist() == [name % 3 for name in names]
    assert history.trajectory().predictions().tolist() == [
        [said.get((epoch, name), -1) for name in names] for epoch in history.epochs
    ]


def test_padding_comes_last_when_ranks_are_joined():
    labels = torch.zeros(2).long()
    first = visits(torch.tensor([0, 0]), labels, 2, torch.tensor([0, 2]))
    second = visits(torch.tensor([0, 1]), labels, 2, torch.tensor([1, 0]))
    assert EpochPredictions.join([first, second], interleave=True).positions.tolist() == [
        0,
        1,
        2,
        0,
    ]


@pytest.mark.parametrize("classes", [127, 128, 129, 300])
def test_the_highest_class_fits_its_storage(classes):
    history = History(RowIndex.of(torch.arange(2)), classes, HistorySettings(1, None))
    history.add(0, visits(torch.tensor([classes - 1] * 2), torch.tensor([0, classes - 1]), classes))
    assert history.trajectory().predictions().tolist() == [[classes - 1] * 2]
