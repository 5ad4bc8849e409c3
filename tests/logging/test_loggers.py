import csv
import importlib
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch.loggers import CSVLogger

from lightning_symnoise._logging import log_zero_loss
from lightning_symnoise._logging.loggers import log_curves
from lightning_symnoise._logging.wandb import log_report
from tests.report.made import small_report


def logged(logger):
    with (Path(logger.log_dir) / "metrics.csv").open(newline="") as file:
        return [(int(row["step"]), float(row["crt/x"])) for row in csv.DictReader(file)]


class Unruly(CSVLogger):
    """Draws random numbers, and spoils its argument and fails at every step but the last."""

    def log_metrics(self, metrics, step=None):
        random.random(), np.random.rand(), torch.rand(1)
        if step < 2:
            metrics.clear()
            raise ConnectionError("the server is away")
        super().log_metrics(metrics, step)


@pytest.mark.parametrize("namespace", ["lightning.pytorch", "pytorch_lightning"])
def test_curves_reach_the_disk_at_once_and_tables_stay_out(namespace):
    logger = importlib.import_module(f"{namespace}.loggers").CSVLogger("logs")
    log_curves([logger], {"crt/x": 0.5}, 7)
    assert logged(logger) == [(7, 0.5)]
    log_report([logger], "crt", {"report": small_report()}, 8)
    log_zero_loss([logger], "crt", small_report(), torch.arange(2), torch.ones(2, 3), 8)
    logger.save()
    assert logged(logger) == [(7, 0.5)]


def test_a_failing_logger_warns_once_and_disturbs_nothing():
    def draws():
        return random.random(), np.random.rand(), torch.rand(1).item()

    def seed():
        random.seed(0), np.random.seed(0), torch.manual_seed(0)

    def log():
        for step in range(3):
            log_curves([unruly, sound], {"crt/x": step / 2}, step)

    unruly, sound = Unruly("unruly"), CSVLogger("sound")
    seed()
    expected = draws()
    seed()
    with pytest.warns(UserWarning, match="Unruly failed.*the server is away") as caught:
        log()
    assert draws() == expected
    assert len(caught) == 1
    assert logged(sound) == [(0, 0), (1, 0.5), (2, 1)]
    assert logged(unruly) == [(2, 1)]
