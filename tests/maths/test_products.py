"""The quick products, softmax and top k beside torch's own."""

import pytest
import torch

from lightning_symnoise._maths import inner_products, leading, softmax_rows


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


@pytest.mark.parametrize(("rows", "columns"), [(5, 30), (5, 480), (200, 1_001), (0, 600)])
def test_leading_is_topk(rows, columns):
    values = torch.randn(rows, columns, generator=torch.Generator().manual_seed(0))
    for ours, theirs in zip(leading(values, 10), values.topk(10), strict=True):
        assert ours.equal(theirs)
