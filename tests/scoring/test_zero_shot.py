from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from lightning_symnoise._audit.zero_shot import zero_shot
from lightning_symnoise._embedding import Described
from lightning_symnoise._scoring import Evidence, Predictions, score

ROWS, CLASSES = 4_000, 5


def annotated(seed, careless=1.0):
    """People err where the trained model is unsure. The zero-shot model has errors of its own."""
    torch.manual_seed(seed)
    truth = torch.randint(CLASSES, (ROWS,))
    trained, named = (3.5 * F.one_hot(truth) + torch.randn(ROWS, CLASSES) for _ in range(2))
    drawn = (0.8 * trained).softmax(1).multinomial(1)[:, 0]
    labels = torch.where(torch.rand(ROWS) < careless, drawn, truth)
    trained, named = (Predictions.of(one.softmax(1), labels) for one in (trained, named))
    return Evidence(labels, CLASSES, [trained], zero_shot=named), float(
        (labels != truth).float().mean()
    )


@pytest.mark.parametrize("seed", range(3))
def test_it_tells_errors_on_hard_samples_from_the_models_own(seed):
    evidence, rate = annotated(seed)
    alone, both = score(replace(evidence, zero_shot=None)), score(evidence)
    assert alone.rate < rate - 0.04
    assert both.rate == pytest.approx(rate, abs=0.015)
    assert both.rate_range[0] <= rate <= both.rate_range[1]


@pytest.mark.parametrize("seed", range(3))
def test_clean_labels_stay_clean(seed):
    scores = score(annotated(seed, careless=0)[0])
    assert scores.rate_range[0] < 0.001 and scores.rate < 0.003


@pytest.mark.parametrize("careless", [0, 1])
@pytest.mark.parametrize("names", ["meaningless", "all wrong", "alike", "missing"])
def test_useless_names_change_next_to_nothing(names, careless):
    evidence = annotated(0, careless)[0]
    top = evidence.zero_shot.top
    useless = {
        "meaningless": torch.randn(ROWS, CLASSES).softmax(1),
        "all wrong": torch.zeros(ROWS, CLASSES).scatter(1, top.classes.long(), top[1]).roll(1, 1),
        "alike": torch.full((ROWS, CLASSES), 1 / CLASSES),
        "missing": torch.zeros(ROWS, CLASSES),
    }[names]
    alone = score(replace(evidence, zero_shot=None))
    both = score(replace(evidence, zero_shot=Predictions.of(useless, evidence.labels)))
    assert (both.rate, *both.rate_range) == pytest.approx((alone.rate, *alone.rate_range), abs=0.01)


def test_trusted_labels_stay_right():
    evidence = annotated(0)[0]
    assert not score(replace(evidence, trusted=[1])).chance[evidence.labels == 1].any()


def test_a_name_that_resembles_everything_and_a_large_class_win_no_rows():
    random = np.random.default_rng(0)
    truth = random.choice(3, 500, p=[0.9, 0.05, 0.05])
    rows = np.float32(np.eye(5)[truth] + 5 * np.eye(5)[4] + 0.1 * random.normal(size=(500, 5)))
    names = np.float32([[1, 0, 0, 0, 0], [0, 1, 0, 0, 1], [0, 0, 1, 0, 0], [1, 1, 1, 1, 1]])
    rows[7] = np.nan
    found = zero_shot(Described(rows, names), torch.from_numpy(truth))
    truth[7] = -1
    assert found.top.classes[:, 0].tolist() == truth.tolist()
