"""NaN and infinite logits never stop training, and never vote."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

from lightning_symnoise import CRTCallback, HSTEnsemble, PersistenceCallback, RecordingError
from tests.ensemble.made import K, blobs, mlp, quick
from tests.runs import N, Scripted, index_of, loader, script, trainer

BAD = [torch.nan, torch.inf, -torch.inf]


class Spoilt(Scripted):
    """Follows its script, but for the ``[epoch, row]`` cells that are marked."""

    def __init__(self, marked, value, hands_over=False):
        super().__init__(script())
        self.marked, self.value, self.hands_over = marked, value, hands_over

    def forward(self, x):
        marked = self.marked[self.current_epoch, index_of(x), None]
        return super().forward(x).masked_fill(marked, self.value)

    def training_step(self, batch, batch_idx):
        loss = F.cross_entropy(logits := self(batch[0]), batch[1])
        return {"loss": loss, "symnoise": {"logits": logits}} if self.hands_over else loss

    validation_step = training_step


def fit(marked, value, route="plain"):
    crt = CRTCallback(sweep=route == "sweep")
    x, y = loader().dataset.tensors
    # With a second field that could be the labels, only the loss tells which they are.
    data = TensorDataset(x, y, y.roll(1)) if route == "handed" else TensorDataset(x, y)
    fitter = trainer(crt, max_epochs=6)
    held = loader(TensorDataset(*data.tensors), shuffle=False)
    fitter.fit(Spoilt(marked, value, route == "handed"), loader(data, shuffle=False), held)
    assert fitter.current_epoch == 6
    return crt


def codes(report):
    return [warning.code for warning in report.warnings]


@pytest.mark.parametrize("route", ["plain", "sweep", "handed"])
@pytest.mark.parametrize("value", BAD)
def test_some_rows_and_whole_epochs(route, value):
    marked = torch.rand(6, N, generator=torch.Generator().manual_seed(0)) < 0.1
    marked[[0, 3]] = marked[:, 7] = True
    crt = fit(marked, value, route)
    assert crt.epochs.tolist() == [1, 2, 4, 5]
    assert crt.predictions.equal(script().masked_fill(marked, -1)[crt.epochs])
    for report in (crt.report(), crt.report("all"), crt.report(split="val")):
        assert "not_finite" in codes(report)
        assert report.score.isfinite().all()
        assert not report.flagged[7] and report.score[7] == 0


@pytest.mark.parametrize("route", ["plain", "sweep"])
def test_every_logit(route):
    with pytest.warns(UserWarning, match="could not save its report.*NaN or infinite"):
        crt = fit(torch.ones(6, N, dtype=torch.bool), torch.nan, route)
    for split in ("train", "val"):
        with pytest.raises(RecordingError, match="NaN or infinite"):
            crt.report(split=split)


class Spoiler(nn.Module):
    def __init__(self, outputs, spoil):
        super().__init__()
        self.net, self.spoil = mlp(outputs), spoil

    def forward(self, x):
        return self.spoil(self.net(x), x)


def fit_pool(spoil=lambda logits, x: logits, inputs=None):
    """All five families, with the noise rate to be estimated."""
    x, y, _ = blobs(90)
    data = DataLoader(TensorDataset(x if inputs is None else inputs(x), y), 45)
    pool = HSTEnsemble.from_paper(lambda k: Spoiler(k, spoil), K, seed=0, optimizer=quick)
    fitter = trainer(PersistenceCallback(), max_epochs=3)
    spoil.trainer = fitter
    fitter.fit(pool, data, data)
    return pool


@pytest.mark.filterwarnings("ignore:PersistenceCallback")
@pytest.mark.parametrize(("value", "epoch"), [(torch.nan, 2), (torch.inf, 1), (-torch.inf, 2)])
def test_a_pool_that_diverges_later_votes_with_its_last_sound_epoch(value, epoch):
    """Epoch 2 is the one in which the noise rate must be estimated."""

    def spoil(logits, x):
        spoilt = (x[:, :1] > 3) & (spoil.trainer.current_epoch >= epoch)
        return logits + torch.where(spoilt, value, 0)

    report = fit_pool(spoil).report()
    assert "member_diverged" in codes(report)
    assert report.score.isfinite().all()


@pytest.mark.filterwarnings("ignore:PersistenceCallback")
@pytest.mark.parametrize("value", BAD[:2])
def test_a_pool_with_one_input_that_is_not_a_number(value):
    with pytest.warns(UserWarning, match="could not (save|log).*Every member diverged"):
        pool = fit_pool(inputs=lambda x: x.index_fill(0, torch.tensor(5), value))
    with pytest.raises(RecordingError, match="Every member diverged"):
        pool.report()
