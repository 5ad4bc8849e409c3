"""A stream with the user's own ids gives the report of a dataset with the same predictions."""

from dataclasses import replace

import pytest
import torch
from torch.utils.data import DataLoader

from lightning_symnoise import CRTCallback, NoiseReport
from tests.resilience.made import Resumable, Stream, Told, everything, named, saving
from tests.runs import N, Scripted, loader, script, trainer

pytestmark = pytest.mark.filterwarnings("ignore:Checkpoint directory", "ignore:Be aware that")


def watch(data, *callbacks, ckpt_path=None, **options):
    crt = CRTCallback(save_report=False)
    fitter = trainer(crt, *callbacks, enable_checkpointing=bool(callbacks), **options)
    fitter.fit(Told(), data, ckpt_path=ckpt_path)
    return crt


def by_epochs(epochs, text=False):
    """The report of an ordinary loader, under the stream's ids."""
    crt = CRTCallback(save_report=False)
    trainer(crt, max_epochs=epochs).fit(Scripted(script(12)), loader())
    ids = [named(row, text) for row in range(N)]
    return replace(crt.report(), ids=ids if text else torch.tensor(ids))


@pytest.mark.parametrize("text", [False, True])
def test_workers_with_uneven_shares_and_rows_that_come_and_go(text):
    def present(lap):
        return range(20 - 10 * lap, N - 3 * lap)

    stream = DataLoader(Stream(present, text=text), 4, num_workers=2)
    crt, expected = watch(stream), script(12)[:3]
    for lap in range(3):
        expected[lap, [row not in present(lap) for row in range(N)]] = -1
    assert crt.predictions.equal(expected)
    assert list(crt.report().ids) == [named(row, text) for row in range(N)]


@pytest.mark.parametrize("text", [False, True])
def test_each_lap_of_an_endless_stream_is_an_epoch(text):
    stream = DataLoader(Stream(everything, text=text, endless=True), 8)
    crt = watch(stream, max_epochs=-1, max_steps=29)  # six laps, and ten rows of a seventh
    assert crt.epochs.tolist() == list(range(6))
    assert crt.report() == by_epochs(6, text)


def test_a_finite_stream_that_repeats_rows_keeps_its_epochs():
    crt = watch(DataLoader(Stream(lambda lap: [*range(N)] * 2), 8))
    assert crt.predictions.equal(script(12)[:3])


@pytest.mark.parametrize("step", [3, 15, 30])
def test_an_endless_stream_resumes_from_any_step(step):
    def stream():
        return Resumable(Stream(everything, endless=True), 8)

    limits = {"max_epochs": -1, "max_steps": 30}
    unbroken = watch(stream(), saving(3), **limits)
    resumed = watch(stream(), ckpt_path=f"all/step-{step:03d}.ckpt", **limits)
    assert resumed.report() == unbroken.report() == by_epochs(6)
    assert NoiseReport.from_checkpoint("all/step-015.ckpt") == by_epochs(3)


def test_an_endless_stream_that_breaks_off_keeps_its_laps():
    class Breaking(Told):
        def on_train_batch_start(self, batch, batch_idx):
            if batch_idx == 20:
                raise ConnectionError

    crt = CRTCallback()
    with pytest.raises(ConnectionError):
        trainer(crt).fit(Breaking(), DataLoader(Stream(everything, endless=True), 8))
    assert NoiseReport.load("symnoise/report.safetensors") == crt.report() == by_epochs(4)
