import numpy as np
import pytest
import torch

from lightning_symnoise._maths import persistence as maths
from lightning_symnoise.functional import neural_persistence
from tests.homology import intervals, reference


def chain(rows, columns):
    """A path of rising weights, on which each of Boruvka's rounds makes one long pointer chain."""
    weight = torch.zeros(rows, columns)
    weight.diagonal().copy_(torch.arange(min(rows, columns)) * 2.0 + 1)
    weight.diagonal(1).copy_(torch.arange(len(weight.diagonal(1))) * 2.0 + 2)
    return weight


KINDS = {
    "normal": torch.randn,
    "ties": lambda r, c: torch.randint(-2, 3, (r, c)).float().index_fill(0, torch.tensor(0), 2),
    "constant": torch.ones,
    "pruned": lambda r, c: torch.randn(r, c) * (torch.rand(r, c) < 0.03) + 1e-3 * torch.eye(r, c),
    "blocks": lambda r, c: torch.block_diag(*torch.randn(4, -(-r // 4), -(-c // 4))),
    "rank one": lambda r, c: torch.randn(r, 1) * torch.randn(1, c),
    "chain": chain,
    "a view": lambda r, c: torch.randn(2 * c, r).T[:, ::2],
}


@pytest.mark.parametrize("few", [0, 12])
@pytest.mark.parametrize("kind", KINDS)
def test_equals_gudhi(kind, few, monkeypatch):
    monkeypatch.setattr(maths, "_FEW_VERTICES", few)
    monkeypatch.setattr(maths, "_CELLS_IN_CACHE", 1)
    torch.manual_seed(0)
    shapes = [(1, 1), (1, 40), (40, 1), (2, 2), (70, 150), *torch.randint(2, 70, (20, 2)).tolist()]
    weights = [KINDS[kind](*shape) for shape in shapes]
    before = [weight.clone() for weight in weights]
    assert neural_persistence(weights).tolist() == pytest.approx(reference(weights), abs=1e-5)
    assert all(map(torch.equal, weights, before))


def test_a_worked_example():
    weight = torch.tensor([[1, 0.5], [0.25, -0.75]])
    assert neural_persistence([weight]).item() == pytest.approx((1.3125 / 3) ** 0.5)


@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16, torch.double, torch.int8])
def test_other_types(dtype):
    torch.manual_seed(0)
    weights = [(torch.randn(30, 50) * 20).to(dtype), (torch.randn(8, 3) * 20).to(dtype)]
    assert neural_persistence(weights).tolist() == pytest.approx(reference(weights), abs=1e-5)


def test_diagram_equals_gudhis():
    weight = torch.nn.Linear(12, 7).weight
    ours = maths.diagram(maths.spanning_tree(weight), torch.tensor(0.5))
    np.testing.assert_allclose(ours, np.sort(intervals(weight, 0.5), axis=0), atol=1e-6)


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize("dtype", [torch.float, torch.bfloat16])
def test_weights_that_are_not_finite(value, dtype):
    weight = torch.randn(5, 6, dtype=dtype)
    weight[2, 3] = value
    assert neural_persistence([weight, torch.ones(2, 2)]).isnan().all()


def test_bad_input():
    assert neural_persistence([torch.zeros(3, 4)]).isnan().all()
    with pytest.raises(ValueError, match=r"Layer 1 must be 2-D.*\[2, 2, 3\]"):
        neural_persistence([torch.ones(2, 2), torch.ones(2, 2, 3)])
    with pytest.raises(TypeError, match="single"):
        neural_persistence(torch.ones(2, 2))


@pytest.mark.parametrize(("inputs", "outputs"), [(144, 100), (144, 25), (9, 1), (1000, 4)])
def test_convolutions_follow_the_published_list(inputs, outputs):
    torch.manual_seed(0)
    weight, values = torch.randn(3, 2, 3, 3), []
    for kernel in weight.flatten(0, 1):
        scaled = (kernel.abs() / kernel.abs().max()).flatten().tolist()
        entries = [0] + [scaled[corner] for corner in (0, 2, 6, 8)]
        for place in np.argsort(scaled)[::-1]:
            entries += [scaled[place]] * (outputs - (place in (0, 2, 6, 8)))
        entries = np.array(entries[: inputs + outputs])
        values.append(np.linalg.norm(1 - entries) / np.sqrt(len(entries) - 1))
    ours = maths.convolution_persistence(weight, inputs, outputs)
    assert ours.item() == pytest.approx(np.mean(values), abs=1e-6)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", KINDS)
def test_on_a_gpu(kind):
    weight = KINDS[kind](300, 500)
    found = neural_persistence([weight.cuda()])
    assert found.is_cuda
    assert found.tolist() == pytest.approx(reference([weight]), abs=1e-5)
