import importlib
import logging

import numpy as np
import pytest
import torch
from lightning.pytorch.loggers import WandbLogger

from lightning_symnoise._logging import log_zero_loss
from lightning_symnoise._logging.loggers import log_curves
from lightning_symnoise._logging.wandb import log_report
from tests.report.made import random_report, small_report
from tests.wandb_offline import finish_and_read


def log_crt_summary(loggers, report, epochs, fractions, step):
    log_report(loggers, "crt", {"report": report}, step, interrupted=True)
    log_zero_loss(loggers, "crt", report, epochs, fractions, step)


def lines_of(table):
    lines = {}
    for point in table:
        lines.setdefault(point["lineKey"], {})[point["step"]] = point["lineVal"]
    return lines


@pytest.mark.parametrize("namespace", ["lightning.pytorch", "pytorch_lightning"])
def test_a_small_run_arrives_whole(namespace):
    logger = importlib.import_module(f"{namespace}.loggers").WandbLogger()
    report = small_report(num_classes=4, class_names=["cat", "cat"])
    fractions = torch.arange(8).reshape(2, 4) / 8
    log_curves([logger], {"crt/noise_rate": 0.25}, 5)
    log_crt_summary([logger], report, torch.tensor([0, 4]), fractions, 9)
    run = finish_and_read(logger)

    assert run.series("crt/noise_rate") == [(5, 0.25)]
    assert run.series("crt/suspects_not_shown") == [(9, 0)]
    (suspects,) = run.tables("crt/suspects")
    assert [row["index"] for row in suspects] == [2, 1, 5]
    assert suspects[0] == {
        "index": 2,
        "id": "12",
        "label": 2,
        "suggested": 0,
        "score": 1,
        "action": "drop",
        "label_name": "2",
        "suggested_name": "cat",
    }
    assert "_wandb.visualize.crt/zero_loss_chart" in run.config
    assert lines_of(*run.tables("crt/zero_loss_chart_table")) == {
        "0 cat": {0: 0, 4: 0.5},
        "1 cat": {0: 0.125, 4: 0.625},
        "2": {0: 0.25, 4: 0.75},
    }


def test_a_large_run_is_cut_openly_and_a_clean_one_gives_an_empty_table(caplog):
    logger, report = WandbLogger(), random_report(30_000, classes=50)
    fractions = torch.rand(3_000, 50, generator=torch.Generator().manual_seed(0))
    clean = random_report(9, classes=50, flagged=torch.zeros(9, dtype=torch.bool))
    with caplog.at_level(logging.INFO):
        log_crt_summary([logger], report, torch.arange(3_000), fractions, 1)
    log_crt_summary([logger], clean, torch.arange(1), fractions[:1], 2)
    run = finish_and_read(logger)

    flagged, scores = int(report.flagged.sum()), report.score.tolist()
    suspects, none = run.tables("crt/suspects")
    order = sorted(range(len(report)), key=lambda row: -scores[row])
    assert [row["index"] for row in suspects] == order[:1_000]
    assert none == []
    assert run.series("crt/suspects_not_shown") == [(1, flagged - 1_000), (2, 0)]
    assert f"top 1,000 of {flagged:,} suspects" in caplog.text

    lines = lines_of(run.tables("crt/zero_loss_chart_table")[0])
    epochs = list(lines["median"])
    assert (len(lines), len(epochs), epochs[0], epochs[-1]) == (5, 200, 0, 2_999)
    for name, reference in (("min", np.min), ("median", np.median), ("max", np.max)):
        expected = reference(fractions[epochs].numpy(), axis=1)
        assert list(lines[name].values()) == pytest.approx(expected, abs=1e-6)


def test_a_run_that_was_finished_early_only_warns():
    logger = WandbLogger()
    logger.experiment.finish()
    with pytest.warns(UserWarning, match="WandbLogger failed"):
        log_crt_summary([logger], small_report(), torch.arange(2), torch.ones(2, 3), 0)
