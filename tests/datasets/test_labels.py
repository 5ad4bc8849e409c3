import numpy as np
import pandas as pd
import pytest
import torch

from lightning_symnoise._datasets import encode

PETS = ["dog", "cat", None, "dog"]


@pytest.mark.parametrize(
    ("labels", "numbers", "names"),
    [
        (PETS, [1, 0, -1, 1], ["cat", "dog"]),
        (pd.Series(PETS, index=[9, 3, 5, 0]), [1, 0, -1, 1], ["cat", "dog"]),
        (pd.Series(PETS, dtype="string"), [1, 0, -1, 1], ["cat", "dog"]),
        (pd.Categorical(PETS, ["emu", "dog", "cat"]), [1, 0, -1, 1], ["cat", "dog"]),
        (pd.DataFrame({"pet": PETS}), [1, 0, -1, 1], ["cat", "dog"]),
        (np.array([b"dog", b"cat", b" "]), [1, 0, -1], ["cat", "dog"]),
        (["dog", -1, float("nan"), "", "cat"], [1, -1, -1, -1, 0], ["cat", "dog"]),
        ([1.0, "1", "x", 2], [0, 0, 2, 1], ["1", "2", "x"]),
        (np.array([2.0, np.nan, 0.0]), [2, -1, 0], None),
        (pd.Series([2, None, 0], dtype="Int64"), [2, -1, 0], None),
        (pd.Series([True, None, False], dtype="boolean"), [1, -1, 0], None),
        (torch.tensor([True, False]), [1, 0], None),
        (torch.tensor([[7], [-100], [90]]), [7, -1, 90], None),
        (torch.tensor([1.0, 0.0], requires_grad=True), [1, 0], None),
        (list(torch.tensor([1, 0, 1])), [1, 0, 1], None),
        ([10**12, 200_000, -1, 5], [2, 1, -1, 0], ["5", "200000", "1000000000000"]),
        ([1, -1, None], [1, 0, -1], ["-1", "1"]),
    ],
)
def test_labels_in_any_form(labels, numbers, names):
    encoded = encode(labels)
    assert (encoded.labels.tolist(), encoded.names) == (numbers, names)
    assert encoded.labels.dtype == torch.int64


@pytest.mark.parametrize(
    ("labels", "names", "numbers"),
    [
        (["a", "b"], ["b", "a"], [1, 0]),
        ([0, 1, -1], ["b", "a"], [0, 1, -1]),
        ([1, 2], np.array([1, 2, 3]), [0, 1]),
        ([1, 3], ["1", "2", "3"], [0, 2]),
        ([0, 1, 2], ["0", "2", "1"], [0, 1, 2]),
        ([-1, 0, 1], [-1, 0, 1], [0, 1, 2]),
        ([True, False], [True, False], [0, 1]),
    ],
)
def test_given_names_set_the_order(labels, names, numbers):
    assert encode(labels, names).labels.tolist() == numbers


@pytest.mark.parametrize(
    ("labels", "names", "words"),
    [
        (np.eye(3), None, "argmax"),
        ([[0], [1, 2]], None, "several labels"),
        ([0, (1, 2)], None, "several labels"),
        ([0.5, 1], None, "whole numbers"),
        ([np.inf, 1], None, "whole numbers"),
        (["a", "c"], ["a", "b"], "'c' is not among"),
        (["a"], ["a", "a"], "name of its own"),
    ],
)
def test_what_is_no_label_is_refused(labels, names, words):
    with pytest.raises(ValueError, match=words):
        encode(labels, names)


@pytest.mark.parametrize(
    ("labels", "trusted", "numbers"),
    [
        ([5, 200_000, 10**12], [200_000], (1,)),
        ([1, 2, 10**6], np.array([1]), (0,)),
        ([1, -1], [-1], (0,)),
        (["1", "2", "3"], [1], (0,)),
        (["a", "b", "c"], np.array(["c", "a"]), (0, 2)),
        (["a", "b", "c"], torch.tensor([1]), (1,)),
        ([0.0, np.nan, 2.0], np.array([2.0]), (2,)),
        ([True, False], np.array([True]), (1,)),
        ([0, 1, 2], {2}, (2,)),
    ],
)
def test_trusted_classes_are_read_like_labels(labels, trusted, numbers):
    assert encode(labels).trusted(trusted, 3) == numbers


def test_unknown_trusted_classes_are_refused():
    with pytest.raises(ValueError, match=r"holds 'c'.*'a', 'b'"):
        encode(["a", "b"]).trusted(["c"], 2)
    with pytest.raises(TypeError, match="must be a list"):
        encode(["a", "b"]).trusted("a", 2)
