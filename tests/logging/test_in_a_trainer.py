"""What a real run with the callback leaves in W&B and in a CSV log."""

import csv
import random
from pathlib import Path

import lightning as L
import numpy as np
import pytest
import torch
from lightning.pytorch.loggers import CSVLogger, WandbLogger
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from lightning_symnoise import CRTCallback, NoiseReport
from lightning_symnoise.functional import symmetric_noise
from tests.wandb_offline import finish_and_read

NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
EPOCHS, STEPS = 12, 15


class Classifier(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Dropout(0.1), nn.Linear(32, 10))

    def training_step(self, batch):
        return nn.functional.cross_entropy(self.net(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.01)


@pytest.fixture(scope="module")
def digits():
    from sklearn.datasets import load_digits

    pixels, true = map(torch.tensor, load_digits(return_X_y=True))
    return TensorDataset(pixels.float() / 16, symmetric_noise(true, 0.2)), true


def train(data, loggers, callbacks):
    """The Trainer, and everything that watching must leave as it is."""
    random.seed(0), np.random.seed(0), torch.manual_seed(0)
    model = Classifier()
    trainer = L.Trainer(
        max_epochs=EPOCHS,
        accelerator="cpu",
        logger=loggers,
        callbacks=callbacks,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(model, DataLoader(data, batch_size=120, shuffle=True))
    weights = nn.utils.parameters_to_vector(model.parameters()).tolist()
    return trainer, (weights, random.random(), np.random.rand(), torch.rand(1).item())


def csv_series(logger, key):
    with (Path(logger.log_dir) / "metrics.csv").open(newline="") as file:
        return [(int(row["step"]), float(row[key])) for row in csv.DictReader(file) if row[key]]


def test_both_loggers_tell_the_story_of_the_report(digits):
    from sklearn import metrics

    data, true = digits
    crt, board, table = (
        CRTCallback(true_labels=true, class_names=NAMES),
        WandbLogger(),
        CSVLogger("."),
    )
    trainer, outcome = train(data, [table, board], [crt])
    run, report = finish_and_read(board), crt.report()
    assert outcome == train(data, False, [])[1]
    assert NoiseReport.from_checkpoint(trainer.checkpoint_callback.best_model_path) == report

    wrong, z = data.tensors[1] != true, crt.zero_loss_fractions
    last = {
        "flagged_fraction": report.flagged.float().mean(),
        "noise_rate": report.noise_rate,
        "steady_state_epoch": report.window[1] - 1,
        "label_churn": (crt.predictions[-1] != crt.predictions[-2]).float().mean(),
        "zero_loss/min": z[-1].min(),
        "zero_loss/mean": z[-1].mean(),
        "zero_loss/max": z[-1].max(),
        **{f"zero_loss/class_{k}": z[-1, k] for k in range(10)},
        "error": metrics.zero_one_loss(true, report.corrected),
        "precision": metrics.precision_score(wrong, report.flagged),
        "recall": metrics.recall_score(wrong, report.flagged),
        "f1": metrics.f1_score(wrong, report.flagged),
    }
    assert last["f1"] > 0.8
    epoch_ends = list(range(STEPS - 1, EPOCHS * STEPS, STEPS))
    for name, value in last.items():
        series = run.series(f"crt/{name}")
        assert series == csv_series(table, f"crt/{name}")
        steps, values = map(list, zip(*series, strict=True))
        assert steps == (epoch_ends[1:] if name == "label_churn" else epoch_ends), name
        assert values[-1] == pytest.approx(float(value), abs=1e-6), name

    (suspects,) = run.tables("crt/suspects")
    rows = [row["index"] for row in suspects]
    assert sorted(rows) == report.flagged.nonzero()[:, 0].tolist()
    assert [row["score"] for row in suspects] == sorted(report.score[rows].tolist(), reverse=True)
    assert [row["label_name"] for row in suspects] == [NAMES[k] for k in data.tensors[1][rows]]
    (chart,) = run.tables("crt/zero_loss_chart_table")
    assert {(point["lineKey"], point["step"]): point["lineVal"] for point in chart} == {
        (f"{k} {name}", epoch): float(z[epoch, k])
        for k, name in enumerate(NAMES)
        for epoch in range(EPOCHS)
    }


def test_training_outlasts_a_failing_logger(digits):
    class Failing(CSVLogger):
        def log_metrics(self, metrics, step=None):
            raise ConnectionError("the server is away")

    crt, sound = CRTCallback(), CSVLogger("sound")
    with pytest.warns(UserWarning, match="Failing failed") as caught:
        train(digits[0], [Failing("failing"), sound], [crt])
    assert sum("the server is away" in str(one.message) for one in caught) == 1
    assert len(csv_series(sound, "crt/noise_rate")) == EPOCHS
    assert NoiseReport.load(Path(crt.report_dir, "report.safetensors")) == crt.report()
