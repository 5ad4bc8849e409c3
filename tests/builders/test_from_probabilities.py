from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn import functional as F

from lightning_symnoise.report import NoiseReport

judge = NoiseReport.from_probabilities


def symmetric(classes, rate):
    return torch.full((classes, classes), rate / (classes - 1)).fill_diagonal_(1 - rate)


def drawn(transition, rows, gap=3.5):
    """The true class's exact chances among Gaussians, labels, and the chance that each is wrong."""
    generator, classes = torch.Generator().manual_seed(0), len(transition)
    truth = torch.randint(classes, (rows,), generator=generator)
    points = gap * F.one_hot(truth, classes) + torch.randn(rows, classes, generator=generator)
    chances = (gap * points).softmax(1)
    labels = transition[truth].multinomial(1, generator=generator)[:, 0]
    joint = chances * transition.T[labels]
    return chances, labels, 1 - joint[range(rows), labels] / joint.sum(1)


@pytest.fixture(scope="module")
def three():
    chances, labels, _ = drawn(symmetric(3, 0.15), 600)
    return chances, labels, judge(chances, labels)


ASYMMETRIC = 0.7 * torch.eye(5) + 0.3 * torch.eye(5).roll(1, 1)


@pytest.mark.parametrize(
    ("transition", "of_labels"),
    [
        pytest.param(torch.eye(5), False, id="clean"),
        pytest.param(symmetric(5, 0.2), False, id="symmetric"),
        pytest.param(symmetric(5, 0.2), True, id="symmetric, learnt by the model"),
        pytest.param(ASYMMETRIC, False, id="asymmetric"),
        pytest.param(ASYMMETRIC, True, id="asymmetric, learnt by the model"),
    ],
)
def test_a_known_model_is_recovered(transition, of_labels):
    chances, labels, exact = drawn(transition, 5000)
    report = judge(chances @ transition if of_labels else chances, labels)
    assert (report.score - exact).abs().mean() < 0.04
    assert report.noise_rate == pytest.approx(float(exact.mean()), abs=0.02)
    assert (report.transition - transition).abs().max() < 0.06


def test_many_classes_get_scores_near_the_exact_ones():
    chances, labels, exact = drawn(symmetric(200, 0.2), 4000, gap=4.5)
    report = judge(chances, labels, trusted_classes=[7])
    assert (report.score - exact).abs().mean() < 0.03
    assert not report.score[labels == 7].any()
    assert (report.suggested == chances.argmax(1))[report.flagged].float().mean() > 0.95


def test_a_trusted_class_is_never_doubted():
    chances, labels, exact = drawn(torch.tensor([[1, 0], [0.3, 0.7]]), 3000)
    report = judge(chances, labels, class_names=["fine", "fraud"], trusted_classes=["fraud"])
    assert not report.score[labels == 1].any()
    assert (report.score - exact).abs().mean() < 0.02


def test_one_column_is_the_chance_of_class_one():
    chances, labels, _ = drawn(symmetric(2, 0.1), 400)
    one = chances[:, 1]
    both = judge(torch.stack([1 - one, one], 1), labels)
    assert both.flagged.any()
    assert judge(one, labels.bool()) == both == judge(pd.DataFrame({"p": one.numpy()}), labels)


def test_100_columns_with_7_scattered_classes():
    chances, labels, exact = drawn(symmetric(7, 0.2), 2000)
    classes = torch.tensor([3, 11, 12, 40, 77, 90, 98])
    wide = torch.full((2000, 100), 1e-5).index_copy(1, classes, chances)
    report = judge(wide, classes[labels])
    assert (report.score - exact).abs().mean() < 0.03
    assert report.num_classes == 100 and torch.isin(report.suggested, classes).all()


@pytest.mark.parametrize("levels", [1, 5], ids=["one-hot", "votes of five"])
def test_probabilities_of_zero(three, levels):
    chances, labels, report = three
    coarse = F.normalize((chances * levels).round() + 1e-9 * (chances > 0.33), p=1)
    assert (judge(coarse, labels).flagged != report.flagged).float().mean() < 0.03


def test_rows_without_a_prediction_or_a_label_are_kept(three):
    chances, labels, _ = three
    frame = pd.DataFrame(chances.numpy()).astype("Float64")
    frame[:5] = pd.NA
    report = judge(frame, labels.index_fill(0, torch.arange(4, 9), -100))
    assert report.seen.tolist() == [False] * 5 + [True] * 595
    assert not report.score[:9].any() and not report.flagged[:9].any()
    assert torch.equal(report.suggested[5:9], chances[5:9].argmax(1))


@pytest.mark.parametrize("names", [("cat", "dog", "emu"), (1, 2, 3), (5, 200_000, 1_000_000)])
def test_names_give_the_verdict_of_numbers(three, names):
    chances, labels, report = three
    named, expected = np.array(names)[labels], replace(report, class_names=names)
    assert judge(chances, named, class_names=np.array(names)) == expected
    if names != (1, 2, 3):
        assert judge(chances, named) == expected


@pytest.mark.parametrize("names", [("emu", "cat", "dog"), (2, 0, 1)])
def test_a_frames_columns_name_the_classes(three, names):
    chances, labels, report = three
    frame = pd.DataFrame(chances.numpy(), columns=list(map(str, names)))
    assert judge(frame, np.array(names)[labels]) == replace(report, class_names=names)


def test_the_callers_mode_and_data_are_left_alone(three):
    chances, labels, report = three
    mine, state = chances.clone().requires_grad_(), torch.get_rng_state()
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode():
            assert judge(mine, labels.clone(), ids=np.arange(600, dtype=np.uint32)) == report
    finally:
        torch.set_default_dtype(torch.float32)
    assert torch.equal(mine, chances) and torch.equal(torch.get_rng_state(), state)
    assert report.conflicts is None


@pytest.mark.parametrize(
    ("chances", "labels"),
    [
        ([[0.1, 0.9]], [0]),
        ([[0.1, 0.9]] * 2, [None] * 2),
        ([[np.nan] * 2] * 2, [0, 1]),
        ([[0.5, 0.5]] * 100, [0, 1] * 50),
    ],
)
def test_nothing_to_go_by_gives_a_warning_and_no_list(chances, labels):
    report = judge(chances, labels)
    assert not report.flagged.any() and report.warnings[0].code == "nothing_learnt"


@pytest.mark.parametrize(
    ("chances", "labels", "words"),
    [
        ([[2.0, -1.0]], [0], "Of logits"),
        ([3.0], [0], "Of logits"),
        ([[0.5, 0.5], [0.0, 0.0]], [0, 1], "row 1"),
        ([[np.nan, 1.0]], [0], "row 0"),
        ([[0.5, 0.5]], [0, 1], "1 rows of probabilities for 2 labels"),
        ([[0.5, 0.5]], [2], "only 2 columns"),
        ([[0.5, 0.5]], ["a"], "Pass class_names"),
        (np.ones((1, 1, 1)), [0], r"shape \[1, 1, 1\]"),
        ([], [], "no probabilities"),
    ],
)
def test_other_input_is_refused(chances, labels, words):
    with pytest.raises(ValueError, match=words):
        judge(chances, labels)
