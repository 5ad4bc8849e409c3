"""Reports of validation and test sets, over a run's life."""

from pathlib import Path

import lightning as L
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from sklearn.datasets import load_digits
from torch import nn
from torch.nn import functional as F
from torch.utils import data as D

from lightning_symnoise import CRTCallback, NoiseReport, RecordingError
from tests.runs import N, Scripted, dataset, loader, rows, script, trainer

pytestmark = pytest.mark.filterwarnings("ignore:Be aware that when using `ckpt_path`")

SAMPLE = Path(__file__).parent / "samples" / "state-v2.ckpt"


class Judged(Scripted):
    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        return F.cross_entropy(self(batch[0]), batch[1])

    test_step = validation_step


def held(data=None):
    return loader(dataset() if data is None else data, shuffle=False)


def fit(*callbacks, train=None, val=None, ckpt_path=None, **options):
    fitter = trainer(*callbacks, **{"max_epochs": 6} | options)
    data = train or loader(), val or held()
    fitter.fit(Judged(script()), *data, ckpt_path=ckpt_path, weights_only=True)
    return fitter


def codes(report):
    return [warning.code for warning in report.warnings]


@pytest.fixture
def unbroken():
    crt = CRTCallback(save_report=False)
    fit(crt)
    return crt.report(split="val")


class Digits(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))

    def training_step(self, batch, batch_idx):
        return F.cross_entropy(self.net(batch[0]), batch[1])

    def validation_step(self, batch, batch_idx):
        self.log("accuracy", (self.net(batch[0]).argmax(1) == batch[1]).float().mean())

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.01)


def test_planted_flips_are_found_on_digits():
    torch.manual_seed(0)
    x, truth = map(torch.tensor, load_digits(return_X_y=True))
    wrong = torch.rand(len(x)) < 0.2
    labels = (truth + wrong * torch.randint(1, 10, truth.shape)) % 10
    train, val = D.random_split(D.TensorDataset(x.float() / 8 - 1, labels), [1200, 597])
    crt = CRTCallback()
    trainer(crt, max_epochs=40).fit(Digits(), loader(train, batch_size=128), D.DataLoader(val, 256))
    report = crt.report(split="val")
    assert report.ids.tolist() == val.indices
    assert report.labels.equal(labels[report.ids])
    found, planted = report.flagged, wrong[report.ids]
    assert 2 * (found & planted).sum() / (found.sum() + planted.sum()) > 0.88
    assert report.source == "validation"
    assert "not_held_out" not in codes(report)


def test_saved_beside_the_training_report():
    crt = CRTCallback(class_names="abc", trusted_classes=["b"])
    unreadable = held()
    unreadable.collate_fn = lambda samples: D.default_collate(samples + samples)
    fit(crt, val=[held(), unreadable, held(dataset(n=20))])
    stems = {path.stem for path in Path(crt.report_dir).iterdir()}
    assert stems == {"report", "val-report", "val-2-report"}
    saved = NoiseReport.load(f"{crt.report_dir}/val-2-report.safetensors")
    assert saved == crt.report(split="val", dataloader_idx=2)
    assert (len(saved), saved.class_names, saved.trusted_classes) == (20, ("a", "b", "c"), (1,))


@pytest.mark.filterwarnings("ignore:Checkpoint directory")
def test_checkpoints_and_resuming(unbroken):
    first, resumed = CRTCallback(), CRTCallback()
    fit(first, ModelCheckpoint("all", "last"), max_epochs=3, enable_checkpointing=True)
    assert NoiseReport.from_checkpoint("all/last.ckpt", split="val") == first.report(split="val")
    fit(resumed, ckpt_path="all/last.ckpt")
    assert resumed.report(split="val") == unbroken != first.report(split="val")


def test_state_of_version_2_opens_and_resumes(unbroken):
    """The sample was saved after ``fit`` with ``max_epochs=3``."""
    assert NoiseReport.from_checkpoint(SAMPLE, split="val").labels.equal(rows()[1])
    crt = CRTCallback()
    fit(crt, ckpt_path=SAMPLE)
    torch.testing.assert_close(crt.report(split="val").score, unbroken.score)


def test_testing_leaves_the_other_splits_alone(unbroken):
    crt = CRTCallback()
    fitter = fit(crt, ModelCheckpoint("all"), enable_checkpointing=True)
    training = crt.report()
    fitter.test(Judged(script(7)), held(dataset(n=20)), ckpt_path="best", verbose=False)
    report = crt.report(split="test")
    assert (len(report), report.source) == (20, "test")
    assert not report.score.is_inference()
    assert (crt.report(), crt.report(split="val")) == (training, unbroken)


OTHER_DATA = {
    "labels": lambda: D.TensorDataset(rows()[0], rows(seed=1)[1]),
    "split": lambda: D.Subset(dataset(), range(N - 1, -1, -1)),
    "inputs": lambda: D.TensorDataset(rows()[0] * torch.tensor([1, 2, 2, 2, 2]), rows()[1]),
}


@pytest.mark.parametrize("name", OTHER_DATA)
def test_another_set_replaces_the_record(name):
    crt, fresh = CRTCallback(), CRTCallback()
    trainer(crt).validate(Judged(script(), first_epoch=1), held(), verbose=False)
    for callback in (crt, fresh):
        trainer(callback).validate(Judged(script()), held(OTHER_DATA[name]()), verbose=False)
    assert crt.report(split="val") == fresh.report(split="val")


@pytest.mark.parametrize("changing", [False, True])
def test_reloading(changing, unbroken):
    class Reloading(Judged):
        def val_dataloader(self):
            return held(dataset(n=20 if changing and self.current_epoch > 2 else N))

    crt = CRTCallback()
    trainer(crt, max_epochs=6, reload_dataloaders_every_n_epochs=1).fit(
        Reloading(script()), loader()
    )
    report = crt.report(split="val")
    assert (report != unbroken) == ("data_changed" in codes(report)) == changing


def test_rows_that_were_trained_on_are_pointed_out():
    def warnings_with(train, val):
        crt = CRTCallback()
        fit(crt, train=train, val=val, max_epochs=2)
        return {warning.code: warning.message for warning in crt.report(split="val").warnings}

    data = dataset()
    first, one = loader(D.Subset(data, range(20))), held(data)
    assert (
        "5 of these 22" in warnings_with(first, held(D.Subset(data, range(15, N))))["not_held_out"]
    )
    assert "37 of these 37" in warnings_with(one, one)["not_held_out"]
    assert type(one) is D.DataLoader
    by_sampler = loader(data, sampler=range(20)), loader(data, sampler=range(20, N))
    assert "not_held_out" not in warnings_with(*by_sampler)
    assert "not_held_out" not in warnings_with(first, held())


def test_reports_that_do_not_exist():
    crt, off = CRTCallback(), CRTCallback(held_out=False)
    fit(crt, max_epochs=1)
    fit(off, max_epochs=1)
    with pytest.raises(RecordingError, match="held_out=False"):
        off.report(split="val")
    with pytest.raises(RecordingError, match="No test pass"):
        crt.report(split="test")
    with pytest.raises(ValueError, match=r"loaders are \[0\]"):
        crt.report(split="val", dataloader_idx=1)
    with pytest.raises(ValueError, match="split must be"):
        crt.report(split="dev")
    with pytest.raises(ValueError, match="no window"):
        crt.report("all", split="val")
