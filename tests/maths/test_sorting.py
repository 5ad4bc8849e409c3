import pytest
import torch

from lightning_symnoise._maths import stable_argsort

EDGES = [0.0, -0.0, torch.inf, -torch.inf, 1e-45, -1e-45, 3e38, -3e38]
VALUES = {
    "floats": torch.randn(500, generator=torch.Generator().manual_seed(0)).round(decimals=1),
    "edges": torch.tensor(EDGES * 3),
    "nan": torch.tensor([*EDGES, torch.nan, -torch.nan, 1]),
    "doubles": torch.tensor([1 + 1e-12, 1, 1 + 1e-12], dtype=torch.float64),
    "strided": torch.arange(40.0).sin()[::3],
    "integers": torch.tensor([2**31 - 1, -1, 0, -(2**31), 7, -1, 7]),
    "large": torch.tensor([2**40, 1, -(2**40), 2**32 + 1, 1]),
    "flags": torch.arange(9) % 2 == 0,
    "none": torch.empty(0),
}


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("name", VALUES)
def test_the_order_is_torchs(name, descending):
    values, before = VALUES[name], VALUES[name].clone()
    expected = values.argsort(descending=descending, stable=True)
    assert stable_argsort(values, descending).equal(expected)
    torch.testing.assert_close(values, before, equal_nan=True)
