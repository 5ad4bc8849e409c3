import pytest

from lightning_symnoise._audit import multi_output


@pytest.fixture
def short_audit(monkeypatch):
    """A fifth of the usual steps, which the planted data does not need."""
    monkeypatch.setattr(multi_output, "schedule", lambda rows: (64, 25))
