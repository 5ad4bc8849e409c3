"""The new tasks through checkpoints, processes, streams and the other ways in which runs differ."""

import csv
from pathlib import Path

import lightning as L
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from sklearn.metrics import average_precision_score
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, IterableDataset, Subset, TensorDataset, default_collate

from lightning_symnoise import CRTCallback, NoiseReport, RecordingError
from tests.resilience.launching import alone
from tests.runs import trainer
from tests.tasks.planted import LOSSES, TASKS, D, K, Module, fit, network, planted


def finds(data, report):
    return average_precision_score(data.wrong, report.score) > 0.8


def in_order(data):
    return DataLoader(data.dataset, 40)


@pytest.mark.parametrize("task", TASKS)
def test_a_resumed_run_and_its_checkpoint_give_the_whole_runs_reports(task):
    data, whole, resumed = planted(task), CRTCallback(), CRTCallback()
    saver = ModelCheckpoint(".", "{epoch}", save_top_k=-1)
    fitter = trainer(whole, saver, max_epochs=3, enable_checkpointing=True)
    fitter.fit(Module(task), in_order(data), in_order(data))
    fitter.save_checkpoint("last.ckpt")
    trainer(resumed, max_epochs=3).fit(
        Module(task), in_order(data), in_order(data), ckpt_path="epoch=1.ckpt"
    )
    for split in ("train", "val"):
        expected = whole.report(split=split)
        assert resumed.report(split=split).score.equal(expected.score)
        assert NoiseReport.from_checkpoint("last.ckpt", split=split) == expected


def test_a_run_that_stops_inside_its_first_epoch_judges_the_rows_that_it_saw():
    report = fit(Module("tokens"), planted("tokens").dataset, max_steps=2).report()
    assert (report.task, int(report.seen.sum())) == ("tokens", 80)


def in_two_processes():
    for task in ("tokens", "regression"):
        data, held = planted(task, 239), planted(task, 121, seed=1)
        options = {"strategy": "ddp_fork", "devices": 2, "loading": {"batch_size": 20}}
        callback = fit(Module(task), data.dataset, held.dataset, **options)
        for rows, split in (data, "train"), (held, "val"):
            report = callback.report(split=split)
            assert report.seen.all() and finds(rows, report)


def test_two_processes_share_their_rows():
    assert alone(in_two_processes) == 0


def test_curves_are_logged_and_end_at_the_reports_range():
    logger, data = CSVLogger("."), planted("multilabel")
    callback = fit(Module("multilabel"), data.dataset, logger=logger)
    with Path(logger.log_dir, "metrics.csv").open() as file:
        lines = list(csv.DictReader(file))
    ends = [float(lines[-1][f"crt/noise_rate_{end}"]) for end in ("low", "high")]
    assert len(lines) == 6
    assert ends == pytest.approx(callback.report().noise_rate_range)
    assert NoiseReport.load(Path(callback.report_dir, "report.safetensors")) == callback.report()


def test_sentences_padded_to_each_batchs_longest():
    data = planted("tokens")

    def collate(items):
        x, y = default_collate(items)
        longest = int((x > 0).sum(1).max())
        return {"input_ids": x[:, :longest], "labels": y[:, :longest].contiguous()}

    loading = {"batch_size": 3, "collate_fn": collate}
    report = fit(Module("tokens"), data.dataset, epochs=2, loading=loading).report()
    top = report.findings()[:15]
    assert (data.y != data.true)[top["index"].tolist(), top["part"].tolist()].all()


def test_a_hugging_face_token_classifier():
    from transformers import BertConfig, BertForTokenClassification

    class Tagger(L.LightningModule):
        def __init__(self):
            super().__init__()
            torch.manual_seed(0)
            sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 1}
            config = BertConfig(vocab_size=30, num_hidden_layers=1, num_labels=K, **sizes)
            self.model = BertForTokenClassification(config)

        def training_step(self, batch):
            return self.model(**batch).loss

        def validation_step(self, batch):
            self.model(batch["input_ids"], batch["attention_mask"])

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), 0.02)

    def items(data):
        pairs = zip(data.x, data.y, strict=True)
        return [{"input_ids": x, "attention_mask": (x > 0).long(), "labels": y} for x, y in pairs]

    data, held = planted("tokens"), planted("tokens", 120, seed=1)
    callback = fit(Tagger(), items(data), items(held))
    assert finds(data, callback.report()) and finds(held, callback.report(split="val"))


@pytest.mark.parametrize("task", TASKS)
def test_validation_without_a_loss_reads_the_networks_output(task):
    class Quiet(Module):
        def validation_step(self, batch):
            self(batch[0])

    held = planted(task, 120, seed=1)
    assert finds(held, fit(Quiet(task), planted(task).dataset, held.dataset).report(split="val"))


@pytest.mark.parametrize("task", TASKS)
def test_a_trained_network_is_only_validated(task):
    module, held, callback = Module(task), planted(task, 120, seed=1), CRTCallback()
    fit(module, planted(task).dataset, callback=L.Callback())
    trainer(callback).validate(module, in_order(held), verbose=False)
    assert callback.report(split="val").task == task
    assert finds(held, callback.report(split="val"))


@pytest.mark.parametrize("task", ["multilabel", "regression"])
def test_mixed_precision_and_a_subset(task):
    data = planted(task)
    rows = torch.arange(239, 19, -1)
    report = fit(Module(task), Subset(data.dataset, rows), precision="bf16-mixed").report()
    assert average_precision_score(data.wrong[report.ids], report.score) > 0.8


def test_a_compiled_step():
    data = planted("regression")
    module = torch.compile(Module("regression"), backend="eager")
    callback = fit(module, data.dataset, data.dataset)
    assert finds(data, callback.report()) and finds(data, callback.report(split="val"))


@pytest.mark.parametrize("endless", [False, True])
def test_a_stream_with_its_own_ids(endless):
    data = planted("tokens")

    class Stream(IterableDataset):
        def __iter__(self):
            for row in list(range(240)) * (7 if endless else 1):
                yield data.x[row], data.y[row], f"sentence {row:03}"

    class Named(Module):
        def training_step(self, batch):
            return {"loss": super().training_step(batch[:2]), "symnoise": {"ids": batch[2]}}

    callback, length = CRTCallback(), {"max_steps": 36} if endless else {}
    trainer(callback, max_epochs=6, **length).fit(Named("tokens"), DataLoader(Stream(), 40))
    assert callback.report().ids[7] == "sentence 007"
    assert finds(data, callback.report())


def test_two_callbacks_watch_a_class_and_a_number():
    data = planted("regression")
    classes = (data.x[:, 2] > 0).long()

    class TwoHeads(nn.Module):
        def __init__(self, _):
            super().__init__()
            self.kind, self.price = nn.Linear(D, 2), network("regression")

        def forward(self, x):
            return self.kind(x), self.price(x)

    def loss(outputs, kind, price):
        return F.cross_entropy(outputs[0], kind) + LOSSES["regression"](outputs[1], price)

    first, second = CRTCallback(), CRTCallback(name="price", task="regression")
    loader = DataLoader(TensorDataset(data.x, classes, data.y), 40)
    trainer(first, second, max_epochs=6).fit(Module("regression", loss, TwoHeads), loader)
    assert first.report().labels.equal(classes)
    assert finds(data, second.report())


def test_the_step_hands_over_its_own_outputs_and_targets():
    data = planted("multilabel")

    class Handing(Module):
        def training_step(self, batch):
            out, y = self(batch[0]), (batch[1] > 0).float()
            loss = F.multilabel_soft_margin_loss(out, y)
            return {"loss": loss, "symnoise": {"logits": out, "labels": y}}

    signs = TensorDataset(data.x, 2 * data.y - 1)
    assert finds(data, fit(Handing("multilabel"), signs).report())


def test_targets_that_change_stop_the_recording_and_not_the_run():
    class Drifting(TensorDataset):
        def __getitem__(self, row):
            x, y = super().__getitem__(row)
            return x, y + torch.rand(())

    module = Module("regression")
    with pytest.warns(UserWarning, match="more than one target"):
        callback = fit(module, Drifting(*planted("regression")[:2]), epochs=3)
    assert module.trainer.global_step == 18
    with pytest.raises(RecordingError, match="more than one target"):
        callback.report()


@pytest.mark.parametrize("task", TASKS)
def test_predictions_that_are_not_finite_are_left_out_and_named(task):
    class Diverging(Module):
        def forward(self, x):
            return self.net(x) * (torch.nan if self.global_step >= 33 else 1)

    data = planted(task)
    report = fit(Diverging(task), data.dataset).report()
    assert "not_finite" in [warning.code for warning in report.warnings]
    assert finds(data, report)


@pytest.mark.gpu
@pytest.mark.parametrize("task", TASKS)
def test_steps_leave_a_gpu_in_the_background(task):
    data = planted(task)
    callback = fit(Module(task), data.dataset, data.dataset, accelerator="cuda", devices=1)
    assert finds(data, callback.report()) and finds(data, callback.report(split="val"))
