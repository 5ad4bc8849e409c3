from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import binomtest
from sklearn.datasets import load_digits
from torch.utils.data import DataLoader, TensorDataset

from lightning_symnoise import CRTCallback, self_test
from lightning_symnoise.models import MLP, Classifier
from tests.report.made import random_report
from tests.runs import trainer

TRUTH = torch.arange(600) % 3
NAMES = np.array(["cat", "ant", "bee"])[TRUTH]


def as_series(labels):
    return pd.Series(labels.tolist() if hasattr(labels, "tolist") else labels, dtype=object)


class Judge:
    """Knows the old labels, and numbers the classes in an order of its own."""

    def __init__(self, old, **changes):
        self.old, self.changes = as_series(old), changes

    def __call__(self, labels):
        self.got = labels
        both = pd.concat([self.old, as_series(labels)])
        both = both.mask(both.map(str).isin(["-100", ""]))
        old, new = torch.tensor(pd.factorize(both[::-1])[0]).flip(0).view(2, -1)
        self.flips = (old != new).nonzero()[:, 0]
        self.before, self.after = old, new
        fields = {"labels": new, "suggested": old, "flagged": old != new}
        return random_report(len(new), **{**fields, **self.changes})


@pytest.mark.parametrize(
    "make",
    [
        lambda: (10 * TRUTH).index_fill(0, torch.arange(300), -100).numpy(),
        lambda: TRUTH.int(),
        lambda: np.where(np.arange(600) < 300, np.nan, TRUTH),
        lambda: np.where(TRUTH == 0, -1, 1),
        lambda: (TRUTH == 0).numpy(),
        lambda: NAMES.copy(),
        lambda: [None, ""] * 150 + NAMES[300:].tolist(),
        lambda: tuple(TRUTH.tolist()),
        lambda: pd.Series(NAMES, index=range(600, 0, -1), dtype="category"),
        lambda: pd.Series([None] * 300 + TRUTH[300:].tolist(), dtype="Int64"),
    ],
)
def test_flips_go_into_a_copy_of_the_same_kind(make):
    labels = make()
    judge = Judge(labels)
    result = self_test(judge, labels, n=30)
    assert pd.Series(labels).equals(pd.Series(make()))
    assert type(judge.got) is type(labels)
    assert getattr(judge.got, "dtype", None) == getattr(labels, "dtype", None)
    assert torch.equal(judge.before < 0, judge.after < 0)
    assert torch.equal(result.rows, judge.flips)
    assert (result.planted, result.found, result.restored, result.recall) == (30, 30, 30, 1)


def test_the_callback_finds_flips_in_digits():
    pixels, classes = map(torch.as_tensor, load_digits(return_X_y=True))

    def judge(labels):
        torch.manual_seed(0)
        crt, network = CRTCallback(), partial(MLP, in_features=64)
        model = Classifier(network, num_classes=10, optimizer=partial(torch.optim.Adam, lr=5e-3))
        loader = DataLoader(TensorDataset(pixels.float() / 16, labels), 128, shuffle=True)
        trainer(crt, max_epochs=20).fit(model, loader)
        return crt.report()

    result = self_test(judge, classes)
    assert result.planted == 35
    assert result.found >= result.restored >= 28


def test_misses_and_unseen_rows_are_counted_apart():
    rows = torch.arange(600)
    judge = Judge(TRUTH, flagged=rows < 300, seen=rows < 500)

    def half_right(labels):
        report = judge(labels)
        return replace(report, suggested=report.suggested.masked_fill(rows < 100, -1))

    result = self_test(half_right, TRUTH, n=100)
    unnamed, found, planted = (int((judge.flips < stop).sum()) for stop in (100, 300, 500))
    assert (result.planted, result.found, result.skipped) == (planted, found, 100 - planted)
    assert result.restored == found - unnamed
    interval = binomtest(found, planted).proportion_ci(0.9, "wilson")
    assert result.recall_interval == pytest.approx(tuple(interval))
    assert f"found {found} of {planted} planted" in str(result)
    assert "easier to find" in str(result)


def test_small_and_trusted_classes_are_spared():
    labels = ["usual"] * 500 + ["fraud"] * 40 + ["rare"] * 8 + ["single"]
    judge = Judge(labels)
    self_test(judge, labels, n=400, trusted_classes=["fraud"])
    old, new = (pd.Series(one)[judge.flips.tolist()].value_counts() for one in (labels, judge.got))
    assert (old["fraud"], old["rare"]) == (10, 2) and "single" not in old
    assert new["rare"] <= 2 and "fraud" not in new


def test_the_seed_chooses_the_flips():
    first, again, other = (self_test(Judge(TRUTH), TRUTH, seed=seed).rows for seed in (0, 0, 1))
    assert len(first) == 12
    assert torch.equal(first, again) and not torch.equal(first, other)


@pytest.mark.parametrize(
    ("judge", "labels", "options", "error", "words"),
    [
        (lambda y: None, TRUTH, {}, TypeError, "must return a NoiseReport"),
        (lambda y: random_report(5), TRUTH, {}, ValueError, "its report has 5 rows"),
        (lambda y: Judge(TRUTH)(TRUTH), TRUTH, {}, ValueError, "doesn't hold the planted flips"),
        (Judge(TRUTH, trusted_classes=[0, 1, 2]), TRUTH, {}, ValueError, "unseen or trusted"),
        (None, [0] * 50, {}, ValueError, "No label can be flipped"),
        (None, [], {}, ValueError, "No label can be flipped"),
        (None, [0.5, 1.0], {}, ValueError, "not a class"),
        (None, TRUTH, {"n": 0}, ValueError, "positive"),
        (None, TRUTH, {"trusted_classes": [7]}, ValueError, "holds 7"),
    ],
)
def test_mistakes_are_named(judge, labels, options, error, words):
    with pytest.raises(error, match=words):
        self_test(judge, labels, **options)
