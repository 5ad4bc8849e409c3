"""The quick products and softmax beside torch's own."""

import pytest
import torch

from lightning_symnoise._maths import inner_products, softmax_rows


@pytest.mark.parametrize("rows", [3, 1_100])
def test_inner_products_of_small_and_large_strided_matrices(rows):
    generator = torch.Generator().manual_seed(0)
    a, b = (torch.randn(256, size, generator=generator).T for size in (rows, 250))
    expected = (a.double() @ b.double().T + b[:, 0]).float()
    torch.testing.assert_close(inner_products(a, b, b[:, 0].clone()), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("classes", [3, 40])
def test_softmax_rows(classes):
    logits = torch.randn(50, classes, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(softmax_rows(logits), logits.softmax(1))
