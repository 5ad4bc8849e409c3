"""Train on the emulated device and count its waits. Only for tests in emulated/."""

from collections import Counter

import pytest
import torch
from lightning.pytorch import Callback

from tests.devices import fake_device as fake
from tests.runs import loader, seed, trainer

both_rules = pytest.mark.parametrize("rules", ["CUDA", "MPS"], indirect=True)


class Waits(Callback):
    """From the start of one step to that of the next, so the order of callbacks does not matter."""

    def __init__(self):
        self.found, self.steps, self._counts = Counter(), 0, False

    def on_train_batch_start(self, trainer, module, batch, number, *_):
        if number and self._counts:
            self.found += fake.waits
            self.steps += 1
        fake.waits.clear()
        self._counts = not self.exempt(trainer, number)

    on_validation_batch_start = on_train_batch_start

    def exempt(self, trainer, number):
        return number == 0 and trainer.current_epoch == 0


def fit(device, module, *callbacks, data=None, held=None, epochs=2, **options):
    seed()
    where = fake.on_device() | {"accelerator": "auto"} if device else {}
    run = trainer(*callbacks, max_epochs=epochs, num_sanity_val_steps=0, **where, **options)
    run.fit(module, data or loader(), held)
    return run


def assert_alike(report, expected):
    assert report.labels.equal(expected.labels) and report.flagged.equal(expected.flagged)
    assert report.suggested.equal(expected.suggested)
    torch.testing.assert_close(report.score, expected.score, atol=2e-3, rtol=0)
