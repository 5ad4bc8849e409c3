import pytest
import torch
from sklearn.metrics import confusion_matrix

from lightning_symnoise._report import confused_pairs
from tests.report.made import checked_report, posterior_report, random_report, small_report

PLANTED = torch.tensor(
    [[0.7, 0.3, 0.0, 0.0], [0.0, 1.0, 0.0, 0.0], [0.05, 0.05, 0.85, 0.05], [0.0, 0.0, 0.15, 0.85]]
)


def test_the_planted_matrix_is_found(monkeypatch):
    monkeypatch.setattr("lightning_symnoise._report.confusion._ROWS_AT_ONCE", 3_000)
    report, truth = posterior_report(20_000, PLANTED)
    assert torch.allclose(report.transition, PLANTED, atol=0.02)
    rates = [(truth[report.labels == k] != k).float().mean().item() for k in range(4)]
    assert report.class_noise_rates.tolist() == pytest.approx(rates, abs=0.01)
    first, second = confused_pairs(report, 2)
    assert first == (1, 0, pytest.approx(int(((report.labels == 1) & (truth == 0)).sum()), abs=40))
    assert second[:2] == (2, 3)


def test_a_spot_check_mends_the_matrix():
    timid = 0.02 * PLANTED + 0.98 * torch.eye(4)
    report, truth = posterior_report(20_000, PLANTED, believed=timid, sharpness=2)
    rows = report.spot_check(400)
    assert (report.transition - PLANTED).abs().max() > 0.15
    assert (report.calibrate(rows, truth[rows]).transition - PLANTED).abs().max() < 0.05


def test_answers_for_all_rows_give_the_exact_matrix():
    report, truth = posterior_report(400, PLANTED, sharpness=0.5)
    exact = torch.tensor(confusion_matrix(truth, report.labels, normalize="true")).float()
    assert torch.allclose(report.calibrate(range(400), truth).transition, exact, atol=1e-6)


def test_a_worked_example():
    joint = torch.tensor([[0.875, 0, 1], [0.125, 0.5, 0], [0, 1.5, 0]])
    assert torch.allclose(small_report().transition, joint / joint.sum(1, keepdim=True))
    assert small_report().class_noise_rates.tolist() == [0.125, 0.75, 1]
    # The row that fits no class leaves the matrix.
    assert checked_report().transition.tolist() == [[1, 0, 0], [0, 1, 0], [0, 1, 0]]


def test_classes_without_rows_and_rows_without_rivals():
    labels = torch.tensor([0, 0, 1, 1])
    score = torch.tensor([0.5, 0.5, 0, 0])
    report = random_report(4, 3, labels=labels, score=score, top_classes=labels[:, None])
    assert torch.allclose(
        report.transition, torch.tensor([[1, 0, 0], [1 / 3, 2 / 3, 0], [0, 0, 1]])
    )
    assert report.class_noise_rates.tolist() == [0.5, 0, 0]
    assert torch.equal(random_report(0).transition, torch.eye(10))


def test_pairs_need_no_square_array():
    report = random_report(50, classes=2_000_000)
    given, true, count = confused_pairs(report, 1)[0]
    assert (true, count) == (given + 1, report.score.max())
    assert "Commonest mistakes" in str(report)


def test_class_numbers_far_apart_give_a_sparse_matrix():
    labels, score = torch.tensor([0, 0, 1, 1]), torch.tensor([0.5, 0.5, 0, 0])
    labels *= 99_999
    report = random_report(4, 100_000, labels=labels, score=score, top_classes=labels[:, None])
    matrix = report.transition
    assert matrix.is_sparse
    cells = [float(matrix[i, j]) for i, j in [(0, 0), (5, 5), (99_999, 0), (99_999, 99_999)]]
    assert cells == pytest.approx([1, 1, 1 / 3, 2 / 3])
