"""A run's life: checkpoints, interruptions, second fits, and the report that is left behind."""

import argparse
import copy
import pickle
from pathlib import Path

import fsspec
import lightning as L
import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from torch.nn import functional as F
from torch.utils import data as D

from lightning_symnoise import CRTCallback, NoiseReport, RecordingError
from tests.capture.test_setups import Stream, with_loss
from tests.runs import K, Model, N, Scripted, dataset, loader, model_with, rows, script, trainer

pytestmark = pytest.mark.filterwarnings("ignore:Be aware that when using `ckpt_path`")

SAMPLE = Path(__file__).parent / "samples" / "state-v1.ckpt"


def fit(*callbacks, data=None, ckpt_path=None, first_epoch=0, **options):
    fitter = trainer(*callbacks, **{"max_epochs": 6} | options)
    module = Scripted(script(), first_epoch=first_epoch)
    fitter.fit(module, loader() if data is None else data, ckpt_path=ckpt_path, weights_only=True)
    return fitter


def every(steps=None):
    return ModelCheckpoint("all", "{step}", save_top_k=-1, every_n_train_steps=steps)


@pytest.fixture
def unbroken():
    crt = CRTCallback(save_report=False)
    fit(crt)
    return crt


def test_all_is_the_papers_formula(unbroken):
    labels, guesses = rows()[1], script()
    z = [[(said[labels == k] == k).double().mean() for k in range(K)] for said in guesses]
    report = unbroken.report(window="all")
    for row in range(N):
        votes = np.zeros(K)
        for epoch, guess in enumerate(guesses[:, row]):
            votes[guess] += z[epoch][guess]
        assert report.suggested[row] == votes.argmax()
        assert report.flagged[row] == (votes.argmax() != labels[row])
        assert report.mass[row] == pytest.approx(votes.max() / votes.sum(), abs=1e-6)
    assert report.flagged.any()
    assert unbroken.report(window=(2, 3)).suggested.equal(guesses[2])


@pytest.mark.filterwarnings("ignore:Checkpoint directory")
@pytest.mark.parametrize("sweep", [False, True])
@pytest.mark.parametrize("steps", [None, 5])
def test_resumed_at_an_epochs_end(unbroken, sweep, steps):
    fit(CRTCallback(sweep=sweep), every(steps), max_epochs=3, enable_checkpointing=True)
    resumed = CRTCallback(sweep=sweep)
    fit(resumed, ckpt_path="all/step=10.ckpt")
    assert resumed.predictions.equal(script())
    assert resumed.report() == unbroken.report()


@pytest.mark.filterwarnings("ignore:You're resuming from a checkpoint that ended")
def test_resumed_inside_an_epoch():
    torch.manual_seed(0)
    before, after, crt = Model(), Model(), CRTCallback()
    trainer(CRTCallback(), every(7), max_steps=7, enable_checkpointing=True).fit(before, loader())
    after.said = before.said
    trainer(crt).fit(after, loader(), ckpt_path="all/step=7.ckpt")
    assert crt.epochs.tolist() == [0, 1, 2]
    assert crt.predictions.equal(after.expected())


def test_report_from_a_checkpoint_alone():
    class Fussy(L.Callback):
        def on_save_checkpoint(self, trainer, module, checkpoint):
            checkpoint["own"] = [argparse.Namespace(a=1), Path("data"), Model().net, np.ones(2)]

    crt = CRTCallback(window=(1, 4), class_names=["a", "b", "c"])
    fit(crt, Fussy()).save_checkpoint("last.ckpt", weights_only=False)
    assert NoiseReport.from_checkpoint("last.ckpt") == crt.report()
    assert NoiseReport.from_checkpoint("last.ckpt", window="all") == crt.report("all")
    assert crt.report().class_names == ("a", "b", "c")


def test_a_checkpoint_runs_no_code():
    class Touches:
        def __reduce__(self):
            return open, ("touched", "w")

    crt = CRTCallback()
    fit(crt)
    torch.save({"callbacks": {"CRTCallback": crt.state_dict()}, "own": Touches()}, "last.ckpt")
    assert NoiseReport.from_checkpoint("last.ckpt") == crt.report()
    assert not Path("touched").exists()


def test_checkpoints_that_give_no_report():
    fitter = fit(CRTCallback())
    fitter.save_checkpoint("weights.ckpt", weights_only=True)
    with pytest.raises(ValueError, match="save_weights_only"):
        NoiseReport.from_checkpoint("weights.ckpt")
    Path("cut.ckpt").write_bytes(Path("weights.ckpt").read_bytes()[:500])
    with pytest.raises(ValueError, match="damaged"):
        NoiseReport.from_checkpoint("cut.ckpt")
    with pytest.raises(FileNotFoundError):
        NoiseReport.from_checkpoint("absent.ckpt")
    with pytest.raises(ValueError, match="Upgrade"):
        CRTCallback().load_state_dict({"version": 4})


@pytest.mark.filterwarnings("ignore:You're resuming from a checkpoint that ended")
def test_state_of_version_1_opens_and_resumes():
    """The sample is step 12 of ``fit`` on unshuffled data, saved by ``every(12)``."""
    assert NoiseReport.from_checkpoint(SAMPLE, window=(1, 2)).suggested.equal(script()[1])
    crt = CRTCallback()
    fit(crt, ckpt_path=SAMPLE, data=loader(shuffle=False))
    expected = script()
    expected[2, 24:] = -1  # Lightning restarts the sampler for the three batches that were left
    assert crt.predictions.equal(expected)


@pytest.mark.parametrize(("step", "epochs"), [(2, 1), (12, 2)])
def test_report_mid_run_and_after_ctrl_c(step, epochs, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    crt, reports = CRTCallback(), []

    class Interrupt(L.Callback):
        def on_train_batch_start(self, trainer, *_):
            if trainer.global_step == step:
                reports.append(crt.report())
                raise KeyboardInterrupt

    data = loader()
    with pytest.raises(SystemExit):
        fit(crt, Interrupt(), data=data)
    assert len(crt.epochs) == epochs
    assert crt.report().seen.sum() == min(8 * step, N)
    assert reports == [crt.report()]
    assert NoiseReport.load(f"{crt.report_dir}/report.safetensors") == crt.report()
    assert type(data) is D.DataLoader


def test_a_second_fit_goes_on(unbroken):
    crt = CRTCallback()
    fitter = fit(crt, max_epochs=2)
    fitter.fit_loop.max_epochs = 3
    fitter.fit(fitter.lightning_module, loader())
    fit(crt, max_epochs=3, first_epoch=3)
    assert crt.epochs.tolist() == list(range(6))
    assert crt.report() == unbroken.report()


def other_inputs():
    x, y = rows()
    return D.TensorDataset(x * torch.tensor([1, 2, 2, 2, 2]), y)


OTHER_DATA = {
    "labels": lambda: D.TensorDataset(rows()[0], rows(seed=1)[1]),
    "length": lambda: D.TensorDataset(*(part[:30] for part in rows())),
    "split": lambda: D.Subset(dataset(), range(N - 1, -1, -1)),
    "inputs": other_inputs,
}


@pytest.mark.parametrize("resumed", [False, True])
@pytest.mark.parametrize("name", OTHER_DATA)
def test_other_data_never_mixes_in(name, resumed):
    crt, fresh = CRTCallback(), CRTCallback()
    fit(crt, max_epochs=2).save_checkpoint("last.ckpt")
    options = {"ckpt_path": "last.ckpt"} if resumed else {"max_epochs": 4, "first_epoch": 2}
    with pytest.warns(UserWarning, match="new history"):
        fit(crt, data=loader(OTHER_DATA[name]()), **options)
    fit(fresh, data=loader(OTHER_DATA[name]()), max_epochs=4, first_epoch=2)
    assert crt.predictions.equal(fresh.predictions)
    assert crt.report().fingerprint == fresh.report().fingerprint
    assert "data_changed" in [warning.code for warning in crt.report().warnings]


def test_random_augmentation_is_not_other_data():
    class Augmented(D.TensorDataset):
        def __getitem__(self, index):
            x, y = super().__getitem__(index)
            return x + F.pad(torch.randn(4), (1, 0)), y

    crt = CRTCallback()
    for _ in range(2):
        fit(crt, data=loader(Augmented(*rows())), max_epochs=2)
    assert crt.epochs.tolist() == [0, 1, 2, 3]


def test_streams_go_on_or_start_again_by_their_ids():
    crt, model = CRTCallback(), with_loss(F.cross_entropy, "ids")
    first, second = (
        D.DataLoader(Stream(D.Subset(dataset(), part)), batch_size=8)
        for part in (range(20), range(20, N))
    )
    for _ in range(2):
        trainer(crt).fit(model(), first)
    assert crt.predictions.shape == (6, 20)
    with pytest.warns(UserWarning, match="new history"):
        trainer(crt).fit(model(), second)
    assert crt.report().ids.tolist() == list(range(20, N))


def test_evaluating_an_earlier_checkpoint_keeps_the_history():
    crt = CRTCallback()
    fitter = fit(crt, every(), enable_checkpointing=True)
    fitter.validate(fitter.lightning_module, loader(), ckpt_path="all/step=5.ckpt", verbose=False)
    assert crt.predictions.equal(script())


def test_the_report_is_saved_beside_the_logs_and_never_over_another():
    crt = CRTCallback()
    fit(crt, logger=CSVLogger("logs", version=0))
    first = Path("logs/lightning_logs/version_0/symnoise")
    assert NoiseReport.load(first / "report.safetensors") == crt.report()
    (first / "report.csv").write_text("my notes")
    with pytest.warns(UserWarning, match="exists"):
        fit(crt, logger=CSVLogger("logs", version=0))
    assert (first / "report.csv").read_text() == "my notes"
    assert Path(crt.report_dir) == first.with_name("symnoise-2")


def test_remote_logs():
    crt = CRTCallback()
    fit(crt, default_root_dir="memory://logs")
    with fsspec.open(f"{crt.report_dir}/report.csv", "r") as file:
        assert len(file.readlines()) == N + 1


def test_a_full_disk_only_warns(monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    crt = CRTCallback()
    with pytest.warns(UserWarning, match="No space left"):
        fit(crt)
    assert len(crt.report()) == N


def test_curves_reach_early_stopping_and_end_on_the_reports_values(monkeypatch):
    monkeypatch.setattr("lightning_symnoise.callbacks._curves._SAMPLE_ROWS", 10)
    truth = rows()[1].roll(1)
    crt = CRTCallback(window="all", true_labels=truth)
    stop = EarlyStopping("crt/zero_loss/mean", mode="max", min_delta=1, patience=2)
    logged = fit(crt, stop, data=loader(D.Subset(dataset(), range(5, N)))).callback_metrics
    report = crt.report()
    assert len(crt.epochs) == 3
    assert logged["crt/flagged_fraction"] == pytest.approx(report.flagged.float().mean())
    assert logged["crt/error"] == pytest.approx((report.corrected != truth[5:]).float().mean())
    assert logged["crt/label_churn"] == pytest.approx(
        (script()[1] != script()[2])[5:].float().mean()
    )


def test_true_labels_change_no_verdict(unbroken):
    crt = CRTCallback(true_labels=[0] * 5)
    with pytest.warns(UserWarning, match="5 true_labels for 37 rows"):
        fit(crt)
    assert crt.report() == unbroken.report()
    crt = CRTCallback(true_labels=np.zeros(N))
    fit(crt)
    assert crt.report() == unbroken.report()


def test_logits_that_are_not_numbers_do_not_vote():
    def step(self, batch):
        logits = self.logits(batch[0])
        return F.cross_entropy(logits * torch.nan if self.current_epoch == 2 else logits, batch[1])

    crt, module = CRTCallback(), model_with(step)()
    trainer(crt).fit(module, loader())
    assert crt.predictions.equal(module.expected()[:2])
    assert "not_finite" in [warning.code for warning in crt.report().warnings]


def test_class_names_come_from_the_data_set():
    data, crt = dataset(), CRTCallback()
    data.classes = ["ant", "bee", "cat"]
    fit(crt, data=loader(D.Subset(data, range(20))))
    assert crt.report().class_names == ("ant", "bee", "cat")


def test_trusted_classes_travel_and_the_constructor_wins():
    fit(CRTCallback(trusted_classes=[2]), max_epochs=2).save_checkpoint("last.ckpt")
    stored = torch.load("last.ckpt", weights_only=True)["callbacks"]["CRTCallback"]
    assert stored["trusted_classes"] == [2]
    crt = CRTCallback(trusted_classes=["b"], class_names="abc")
    with pytest.warns(UserWarning, match="new history"):
        fit(crt, ckpt_path="last.ckpt", data=loader(dataset(n=30)))
    assert crt.state_dict()["trusted_classes"] == ["b"]


@pytest.mark.parametrize("trusted", [K, "fraud"])
def test_an_unknown_trusted_class_is_refused_at_the_first_step(trusted):
    fitter = trainer(CRTCallback(trusted_classes=[trusted]))
    with pytest.raises(ValueError, match="classes are 0 to 2"):
        fitter.fit(Model(), loader())
    assert fitter.global_step == 1


def test_copies_stand_alone(unbroken):
    for clone in (copy.deepcopy(unbroken), pickle.loads(pickle.dumps(unbroken))):
        assert clone.report() == unbroken.report()
        fit(clone, max_epochs=1)
        assert (len(clone.epochs), len(unbroken.epochs)) == (7, 6)


def test_a_history_reaches_a_spawned_process(unbroken):
    """A second fit under ddp_spawn starts this way."""
    spawn = torch.multiprocessing.get_context("spawn")
    process = spawn.Process(target=torch.save, args=(unbroken, "sent.pt"))
    process.start()
    process.join()
    assert torch.load("sent.pt", weights_only=False).report() == unbroken.report()


def test_bad_arguments(unbroken):
    for window in ("best", (3, 3), (-1, 2), 5, (0.5, 2)):
        with pytest.raises(ValueError, match="window must be"):
            CRTCallback(window=window)
    with pytest.raises(ValueError, match="from 0 to 5"):
        unbroken.report(window=(10, 20))
    with pytest.raises(RecordingError, match="Nothing has been recorded"):
        CRTCallback().report()


def test_a_larger_budget_counts_on_resume():
    first = trainer(CRTCallback(max_history_mb=1e-6, save_report=False), max_epochs=20)
    first.fit(Model(), loader(batch_size=N))
    first.save_checkpoint("last.ckpt")
    before, crt = first.callbacks[0], CRTCallback(save_report=False)
    trainer(crt, max_epochs=30).fit(Model(), loader(batch_size=N), ckpt_path="last.ckpt")
    assert len(before.epochs) == 16
    assert crt.epochs.tolist() == [*before.epochs.tolist(), *range(20, 30)]
    assert crt.predictions[:16].equal(before.predictions)
