import os
import re
import sys
from functools import cache

import pytest
import torch

from lightning_symnoise.callbacks._outputs import CallbackOutputs
from lightning_symnoise.ensemble._outputs import EnsembleOutputs

os.environ["WANDB_MODE"] = "offline"
os.environ["WANDB_ERROR_REPORTING"] = "false"
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    """Logs, checkpoints and reports that a test doesn't place itself land in its own folder."""
    monkeypatch.chdir(tmp_path)
    for name in ("WANDB_DATA_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "wandb-home"))


@pytest.fixture(autouse=True)
def _own_seed():
    """A test draws the same numbers whichever tests ran before it."""
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _own_wandb():
    """W&B's run and service outlive a test, and the next logger would take them over."""
    yield
    if wandb := sys.modules.get("wandb"):
        wandb.finish()  # teardown alone leaves a dead run as the current one
        wandb.teardown()


@pytest.fixture(autouse=True)
def _curves_only_where_read(request, monkeypatch):
    """A verdict after each epoch takes most of a small run's time.

    So it is left out where the Trainer has no logger, unless the test's file reads the metrics.
    """
    if request.path.parent.name in ("callbacks", "logging") or _reads_metrics(request.path):
        return
    for outputs in (CallbackOutputs, EnsembleOutputs):

        def if_logged(self, trainer, *arguments, log=outputs.log_curves):
            if trainer.loggers:
                log(self, trainer, *arguments)

        monkeypatch.setattr(outputs, "log_curves", if_logged)


@cache
def _reads_metrics(path):
    return bool(re.search(r'"(crt|hst)/', path.read_text(encoding="utf-8")))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True)
def _own_loader_classes():
    """Lightning patches these while it asks for a loader, and leaves them so if that raises."""
    yield
    classes = [torch.utils.data.DataLoader, torch.utils.data.BatchSampler]
    for one in classes:
        classes.extend(one.__subclasses__())
        for name in ("__init__", "__setattr__", "__delattr__"):
            if (original := vars(one).get(f"__old{name}")) is not None:
                setattr(one, name, original)
                delattr(one, f"__old{name}")
