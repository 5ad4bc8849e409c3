import pytest

from tests.data import stand_ins


@pytest.fixture
def root(tmp_path):
    return stand_ins.everything(tmp_path / "published")
