import pytest
import torch
from torch.testing import assert_close

from lightning_symnoise.functional._noise_model import NoiseModel, Sheet

K = 5


def naive_joint(logs, label, sharpness, bias, odds, pull, doubtful):
    q = (sum(weight * one for weight, one in zip(sharpness, logs, strict=True)) + bias).softmax(0)
    joint = []
    for true in range(K):
        lures = [(1 if y == true else odds[true, y] * doubtful[y]) * q[y] ** pull for y in range(K)]
        joint.append(q[true] * lures[label] / sum(lures))
    return torch.stack(joint)


@pytest.mark.parametrize("pull", [0.0, 0.3])
def test_the_joint_equals_a_loop_and_adds_up_to_one(pull):
    torch.manual_seed(0)
    logs, doubtful = torch.randn(2, K).log_softmax(1), torch.arange(K) != 2
    parts = torch.rand(2), torch.randn(K), torch.rand(K, K), torch.tensor(pull)
    # One row, under each of the labels that it could get.
    sheet = Sheet(logs[:, None].expand(-1, K, -1), torch.arange(K), doubtful[None])
    expected = torch.stack([naive_joint(logs, y, *parts, doubtful) for y in range(K)])
    assert_close(NoiseModel(*parts, 0.0).joint(sheet), expected)
    assert float(NoiseModel(*parts, 0.1).joint(sheet).sum()) == pytest.approx(1)


def test_a_wide_column_stands_for_its_classes():
    logs = torch.tensor([[0.1, 0.6, 0.1, 0.1, 0.1]]).log()
    sharpness, odds, pull = torch.tensor([1.3]), torch.tensor(0.05), torch.tensor(0.3)
    each = naive_joint(logs, 0, sharpness, 0, odds.expand(K, K), pull, [True] * K)
    widths = torch.tensor([[1.0, 1, 3]])
    sheet = Sheet(logs[:, None, :3], torch.tensor([0]), widths > 0, widths)
    joint = NoiseModel(sharpness, torch.zeros(3), odds, pull, 0.0).joint(sheet)
    assert_close(joint, each[:3] * widths)
