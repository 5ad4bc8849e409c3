"""Targets with parts are reduced on the device, without a wait, to what the CPU gets."""

import pytest
import torch
from torch.nn import functional as F
from torch.utils._pytree import tree_leaves
from torch.utils.data import DataLoader

from lightning_symnoise import CRTCallback
from tests.devices import fake_device as fake
from tests.devices.harness import Waits, both_rules, fit
from tests.tasks.planted import TASKS, Module, planted


def flat(out, y):
    """CUDA has no deterministic cross-entropy for whole images."""
    return F.cross_entropy(out.movedim(1, -1).flatten(0, 2), y.flatten())


@both_rules
@pytest.mark.parametrize("task", TASKS)
@pytest.mark.usefixtures("_one_stream")
def test_what_is_recorded(task, monkeypatch):
    monkeypatch.setattr(CRTCallback, "_log_curves", lambda *_, **__: None)  # slow, and on the CPU
    data, states = DataLoader(planted(task, 30).dataset, 10), []
    for device in (None, fake.DEVICE):
        crt, waits = CRTCallback(save_report=False), Waits()
        fit(
            device,
            Module(task, flat if task == "pixels" else None),
            waits,
            crt,
            data=data,
            held=data,
            epochs=1,
        )
        states.append([one for one in tree_leaves(crt.state_dict()) if torch.is_tensor(one)])
    assert crt.report(split="val").task == task
    torch.testing.assert_close(*states, equal_nan=True, atol=1e-3, rtol=1e-3)
    assert fake.ops and waits.steps and not waits.found
