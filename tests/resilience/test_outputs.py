"""A full disk or a failing logger costs what could not be written, and nothing else."""

import resource
import warnings
from pathlib import Path

import lightning as L
import pytest
from lightning.pytorch.loggers import CSVLogger, WandbLogger

from lightning_symnoise import CRTCallback, NoiseReport, PersistenceCallback
from tests.ensemble.made import weights
from tests.resilience.launching import alone
from tests.resilience.made import data, pool
from tests.runs import trainer


def fit(*callbacks, **options):
    crt, module = CRTCallback(), pool()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        trainer(crt, PersistenceCallback(), *callbacks, **options).fit(module, data()[0])
    outcome = weights(module).tolist(), crt.report(), module.report()
    return outcome, " ".join(str(one.message) for one in caught)


class FillsTheDisk(L.Callback):
    """From the first step on, no file of this process can grow beyond ``size``."""

    def __init__(self, size):
        self.size = size

    def on_train_batch_start(self, *_):
        limit_files(self.size)


def limit_files(size=None):
    most = resource.getrlimit(resource.RLIMIT_FSIZE)[1]
    resource.setrlimit(resource.RLIMIT_FSIZE, (most if size is None else size, most))


def on_a_full_disk():
    expected, _ = fit()
    for size in (0, 2_000, 20_000):  # too little for anything, for a report, and for a page
        try:
            found, said = fit(FillsTheDisk(size), logger=CSVLogger(f"logs-{size}"))
        finally:
            limit_files()
        assert found == expected
        assert "File too large" in said and ("report.html'" in said or "safetensors'" in said)
        left = list(Path(f"logs-{size}").glob("**/symnoise*/*"))
        assert sorted(path.suffix for path in left) == (
            [".csv", ".csv", ".safetensors", ".safetensors"] if size == 20_000 else []
        )
        for path in left:
            assert NoiseReport.load(path.with_suffix(".safetensors")) in expected[1:]


def test_a_full_disk():
    assert alone(on_a_full_disk) == 0


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    return fit(default_root_dir=tmp_path_factory.mktemp("undisturbed"))[0]


class Breaks(L.Callback):
    """Lightning's own calls before and after training would end any run, with or without us."""

    def __init__(self, owner, *methods):
        self.owner, self.methods, self.patch, self.calls = owner, methods, pytest.MonkeyPatch(), []

    def on_train_start(self, trainer, module):
        for name in self.methods:

            def fail(*_, name=name, **__):
                self.calls.append(name)
                raise ConnectionError("the server is away")

            self.patch.setattr(self.owner(trainer.logger), name, fail)

    def on_fit_end(self, trainer, module):
        self.patch.undo()


@pytest.mark.parametrize("method", ["log_metrics", "save"])
def test_a_failing_logger(undisturbed, method):
    breaks = Breaks(lambda logger: logger, method)
    found, said = fit(breaks, logger=CSVLogger("logs"))
    assert found == undisturbed
    assert len(breaks.calls) == 9  # by each of the three, in each epoch
    assert said.count("the server is away") == 1
    assert len(list(Path("logs").glob("**/report.html"))) == 2


def test_a_failing_wandb_run(undisturbed):
    breaks = Breaks(lambda logger: logger.experiment, "log", "log_artifact")
    found, said = fit(breaks, logger=WandbLogger(save_dir="."))
    assert found == undisturbed
    assert set(breaks.calls) == {"log", "log_artifact"}
    assert said.count("the server is away") == 1
    assert len(list(Path().glob("symnoise*/report.html"))) == 2
