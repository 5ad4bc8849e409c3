import pytest

from lightning_symnoise.callbacks._outputs import CallbackOutputs


@pytest.fixture(autouse=True)
def _no_curves(monkeypatch):
    """A verdict after each epoch would take half of these tests' time, and none reads them."""
    monkeypatch.setattr(CallbackOutputs, "log_curves", lambda *args, **kwargs: None)
