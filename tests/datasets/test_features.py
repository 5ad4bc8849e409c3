from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from torch.testing import assert_close

from lightning_symnoise._datasets import MOST_COLUMNS, as_matrix, scaled

PIXELS = np.random.default_rng(0).integers(0, 17, (40, 12))
LABELS = torch.arange(40) % 3
FORMS = {
    "float64": lambda x: x.astype(np.float64),
    "half": lambda x: x.astype(np.float16),
    "uint8 images": lambda x: x.astype(np.uint8).reshape(40, 1, 3, 4),
    "big-endian": lambda x: x.astype(">f4"),
    "read-only": lambda x: np.broadcast_to(x.astype(np.float32), x.shape),
    "negative strides": lambda x: x[::-1].astype(np.float32)[::-1],
    "lists": lambda x: x.tolist(),
    "objects": lambda x: x.astype(object),
    "bfloat16": lambda x: torch.tensor(x).bfloat16(),
    "requires_grad": lambda x: torch.tensor(x).float().requires_grad_(),
    "list of tensors": lambda x: list(torch.tensor(x)),
    "scipy sparse": scipy.sparse.csr_matrix,
    "torch sparse": lambda x: torch.tensor(x).to_sparse(),
    "nullable": lambda x: pd.DataFrame(x).astype("Int64"),
    "decimals": lambda x: pd.DataFrame(x).map(Decimal),
    "vectors": lambda x: pd.Series(list(x)),
    "units": lambda x: x * np.logspace(-9, 9, 12),
    "offset": lambda x: x + 1.7e12,
    "offset tensor": lambda x: torch.tensor(x) + 10**12,
}


def prepared(features):
    torch.manual_seed(0)
    return scaled(as_matrix(features, LABELS).values)


def steps(values):
    """Columns may be shifted."""
    return values - values[-1]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", FORMS)
def test_the_form_and_units_of_features_make_no_difference(form):
    assert_close(prepared(FORMS[form](PIXELS)), prepared(torch.tensor(PIXELS).float()))


@pytest.mark.parametrize("first", [np.nan, -1e15])
def test_an_odd_first_row_costs_the_others_no_precision(first):
    values = as_matrix(np.r_[first, 1.7e9 + np.arange(39)], LABELS).values
    assert steps(values)[1:, 0].tolist() == list(range(-38, 1))


def test_gaps_constants_and_width_give_a_tame_matrix():
    wide = np.ma.masked_greater(np.random.default_rng(0).normal(size=(40, 300)), 2)
    wide[:, 0], wide[:, 1] = 7, np.nan
    assert as_matrix(wide, LABELS).values.isnan().sum() == wide.mask.sum() + 40
    result = prepared(wide)
    assert result.shape[1] <= MOST_COLUMNS
    assert float(result.std()) == pytest.approx(1, abs=1e-4)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("cells", "dtype", "expected"),
    [
        (["a", "b", None, "a"], None, [[1, 0], [0, 1], [0, 0], [1, 0]]),
        ([7, 5, None, 7], "category", [[1, 0], [0, 1], [0, 0], [1, 0]]),
        ([True, None, False, True], "boolean", [1, np.nan, 0, 1]),
        ([1.5, pd.NA, 2, 4], object, [1.5, np.nan, 2, 4]),
        (["1.5", "?", "2", "4"], None, [1.5, np.nan, 2, 4]),
        ([None, [1, 2], [3, 4], [5, 7]], object, [[np.nan] * 2, [1, 2], [3, 4], [5, 7]]),
        ([date(2020, 1, 2), None, *[date(2020, 1, 1)] * 2], object, [86400, np.nan, 0, 0]),
        (["2020-01-02", None, *["2020-01-01"] * 2], "datetime64[s, UTC]", [86400, np.nan, 0, 0]),
        ([None] * 4, object, [0] * 4),
    ],
)
def test_each_kind_of_column(cells, dtype, expected):
    values = as_matrix(pd.Series(cells * 10, dtype=dtype), LABELS).values
    expected = torch.tensor(expected * 10).float().view(40, -1)
    assert_close(steps(values), steps(expected), equal_nan=True)


def test_ids_texts_and_the_labels_are_left_out():
    frame = pd.DataFrame({"size": np.arange(40) ** 2, "paid": np.arange(40) * 3, "constant": 1})
    extra = frame.assign(
        row=np.arange(40)[::-1],
        customer_id=np.arange(40) * 7,
        note=[f"note {k}" for k in range(40)],
        pet=np.array(["cat", "dog", "emu"])[LABELS],
        code=LABELS.numpy() + 1,
    )
    before = extra.copy()
    values, ignored, leaks, _ = as_matrix(extra, LABELS)
    assert (ignored, leaks) == (["row", "customer_id", "note"], ["pet", "code"])
    assert torch.equal(values, as_matrix(frame, LABELS).values)
    pd.testing.assert_frame_equal(extra, before)


def test_the_labels_are_left_out_of_an_array_too():
    labels = LABELS.index_fill(0, torch.tensor([4]), -1)
    values, _, leaks, _ = as_matrix(np.c_[PIXELS, LABELS], labels)
    assert leaks == ["12"]
    assert torch.equal(values, as_matrix(PIXELS, labels).values)
    assert as_matrix(np.c_[PIXELS, LABELS.roll(1).clamp(max=1)], LABELS).leaks == []


@pytest.mark.parametrize(
    ("features", "words"),
    [
        (PIXELS.T, "12 rows of features for 40 labels"),
        (np.where(np.arange(40) == 3, np.inf, 0.0), "Row 3 .* infinite"),
        (np.empty((40, 0)), r"shape \[40, 0\]"),
        (pd.DataFrame(columns=["a"]), r"shape \[0, 1\]"),
        ([[1]] * 39 + [[1, 2]], "same shape"),
        ([f"text {k}" for k in range(40)], "pass that one column"),
        (pd.DataFrame({"a": [{}] * 40}), "column 'a'"),
        (PIXELS * 1j, "complex"),
    ],
)
def test_unusable_features_are_refused(features, words):
    with pytest.raises((ValueError, TypeError), match=words):
        as_matrix(features, LABELS)


def test_near_copies_of_the_labels_are_left_out_of_a_frame():
    frame = pd.DataFrame(
        {
            "gap": [None, 2, 3] + [1, 2, 3] * 19,
            "marks": list("xyzXyz") * 10,
            "good": list("yyz") + list("xyz") * 19,
        }
    )
    matrix = as_matrix(frame, torch.arange(60) % 3)
    assert (matrix.leaks, matrix.telling) == (["gap", "marks"], ["good"])


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame, scipy.sparse.csr_array])
def test_one_hot_labels_are_left_out_and_a_near_copy_is_named(form):
    labels, random = torch.arange(600) % 4, np.random.default_rng(0)
    cells = random.integers(3, size=(600, 300)) * (random.random((600, 300)) < 0.3)
    cells[:, 5] = labels == 1  # a feature may well mark one class
    assert as_matrix(form(cells), labels)[2:] == ([], [])
    cells[:, 6], cells[:, 7], cells[:, 8] = labels == 2, labels == 3, labels
    cells[0, 8] = 2
    matrix = as_matrix(form(cells), labels)
    assert (matrix.leaks, matrix.telling) == (["5", "6", "7"], ["8"])
    assert matrix.values.shape == (600, 297)
