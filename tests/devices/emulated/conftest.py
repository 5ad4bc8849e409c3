"""Tests in this folder have a second device. By themselves: pytest tests/devices/emulated"""

import pytest
import torch

from tests.devices import fake_device as fake


@pytest.fixture(autouse=True)
def rules(request, monkeypatch):
    """MPS refuses more than CUDA does, so a test has its rules unless it asks for both.

    CUDA's are those of ``deterministic=True``.
    """
    name = getattr(request, "param", "MPS")
    monkeypatch.setattr(fake.rules, "mps", name == "MPS")
    if name == "CUDA":
        monkeypatch.setattr("lightning_symnoise._maths.devices._COPY_AT_ONCE", {"fake"})
    else:
        blocking = "lightning.fabric.utilities.apply_func._BLOCKING_DEVICE_TYPES"
        monkeypatch.setattr(blocking, ("cpu", "fake"))
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    # Steps are otherwise reduced only at the end of so short an epoch.
    monkeypatch.setattr("lightning_symnoise._capture.buffer._STEPS_AT_ONCE", 1)
    fake.ops.clear()
    torch.use_deterministic_algorithms(name == "CUDA")
    return name


@pytest.fixture
def _one_stream(monkeypatch):
    """The device then draws the numbers that the CPU would."""
    monkeypatch.setattr(fake.rules, "own_stream", False)
