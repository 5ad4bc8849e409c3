from pathlib import Path

import numpy as np
import pytest
import torch

from lightning_symnoise.data import NPZDataModule

X = np.arange(8.0).reshape(4, 2)
Y = [0, 1, 1, 0]
NAN = float("nan")


def load(arrays, **options):
    np.savez("file.npz", **arrays)
    module = NPZDataModule("file.npz", **options)
    module.setup("fit")
    return module


def named(module, labels):
    return [None if label == -100 else module.classes[label] for label in labels.tolist()]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (np.array(Y, dtype=">u2"), ["0", "1", "1", "0"]),
        ([True, False, True, True], ["1", "0", "1", "1"]),
        ([[0], [1], [1], [0]], ["0", "1", "1", "0"]),
        ([[0, 1, 1, 0]], ["0", "1", "1", "0"]),
        ([[1, 0], [0, 1], [0, 0], [0, 1]], ["0", "1", None, "1"]),
        ([1.0, NAN, 2.0, NAN], ["1", None, "2", None]),
        ([10**9, 7, -100, 7], ["1000000000", "7", None, "7"]),
        ([-1, 1, 1, -1], ["-1", "1", "1", "-1"]),
        (["cat", "", " dog", "  "], ["cat", None, "dog", None]),
        (["cat", NAN, "dog", "<NA>"], ["cat", None, "dog", None]),
        ([b"cat", b"", "é".encode(), b"cat"], ["cat", None, "é", "cat"]),
        (["10", "2.0", "nan", "2"], ["10", "2", None, "2"]),
        (["01", "1", "1", "01"], ["01", "1", "1", "01"]),
    ],
)
def test_labels_as_users_save_them(labels, expected):
    module = load({"x": X, "y": labels})
    assert named(module, module.train_set.labels) == expected
    assert sorted(module.classes) == sorted(set(expected) - {None})


@pytest.mark.parametrize("labels", [[0, -1, 1, 0], ["0", "None", "1", "0"]])
def test_a_blank_that_might_be_a_class_is_announced(labels):
    with pytest.warns(UserWarning, match="read as unlabelled"):
        module = load({"x": X, "y": labels}, noise_rate=1.0)
    assert module.train_set.labels.tolist() == [1, -100, 0, 1]


@pytest.mark.parametrize("labels", [[2, 0, 2, 0], ["None", "severe", "None", "severe"]])
def test_classes_give_names_and_order(labels):
    module = load({"x": X, "y": labels, "classes": ["severe", "mild", "None"]})
    assert module.train_set.labels.tolist() == [2, 0, 2, 0]
    assert module.classes == ["severe", "mild", "None"]


def test_every_set_of_labels_is_numbered_alike():
    arrays = {"x": X, "human": list("bccb"), "y": list("abcb"), "x_test": X[:1], "y_test": ["c"]}
    module = load(arrays, label_key="human", true_label_key="y")
    assert named(module, module.train_set.labels) == list("bccb")
    assert named(module, module.true_labels) == list("abcb")
    assert named(module, module.test_dataloader().dataset.labels) == ["c"]


@pytest.mark.parametrize(
    "keys", [("X", "Y"), ("X_train", "y_train"), ("Embeddings", "labels"), ("arr_0", "arr_1")]
)
def test_usual_names_are_found(keys):
    module = load(dict(zip(keys, (X, Y), strict=True)))
    assert [part.tolist() for part in module.train_set[:]] == [X.tolist(), Y]
    assert module.true_labels is None


@pytest.mark.parametrize("scale", [0.125, [0.5, 2.0]])
def test_features_are_scaled(scale):
    module = load({"x": X.astype(np.int8), "x_scale": scale, "y": Y, "x_test": -X, "y_test": Y})
    assert module.train_set[:][0].tolist() == (X * scale).tolist()
    assert module.test_dataloader().dataset[:][0].tolist() == (-X * scale).tolist()


def test_other_features_take_neither_scale_nor_test_rows():
    arrays = {"x": X, "x_scale": 9, "mine": X[:, 0], "y": Y, "x_test": X, "y_test": Y}
    assert load(arrays, feature_key="mine").train_set[:][0].tolist() == X[:, :1].tolist()


def test_byte_pictures_become_channels_first():
    pictures = np.random.default_rng(0).integers(256, size=(4, 6, 5, 3), dtype=np.uint8)
    expected = torch.tensor(pictures).permute(0, 3, 1, 2) / 255
    torch.testing.assert_close(load({"x": pictures, "y": Y}).train_set[:][0], expected)


def test_standardize_equals_scikit_learns():
    from sklearn.preprocessing import StandardScaler

    x = np.column_stack([X * [1, 1000], np.full(4, 7)])
    module = load({"x": x, "y": Y, "x_test": x + 1, "y_test": Y}, standardize=True)
    for rows, raw in ((module.train_set, x), (module.test_dataloader().dataset, x + 1)):
        np.testing.assert_allclose(rows[:][0], StandardScaler().fit(x).transform(raw), atol=1e-5)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": X, "kind": Y}, r"no array 'y'. Set label_key to one of \['x', 'kind'\]"),
        ({"x": X, "labels": Y, "target": Y}, "Any of"),
        ({"x": X, "y": Y[:3]}, "'x' has 4 rows, but 'y' has 3"),
        ({"x": X, "y": [0.5, 1, 2, 3]}, "Regression"),
        ({"x": X, "y": [np.inf, 1, 2, 3]}, "not a class"),
        ({"x": X, "y": np.ones((4, 3))}, "Multi-label"),
        ({"x": X, "y": np.ones((4, 3, 3))}, "per-pixel"),
        ({"x": X, "y": np.array(["a", None, "b", "a"])}, "Python objects.*dtype=str"),
        ({"x": X, "y": [NAN] * 4}, "at least 2 classes in 'y', but found 0"),
        ({"x": X, "y": [1, 2, 2, 1], "classes": ["a", "b"]}, "label 2.*from 0 to 1"),
        ({"x": X, "y": Y, "x_test": X, "y_test": list("abba")}, "some are names"),
        ({"x": X, "y": Y, "x_test": X[:, :1], "y_test": Y}, "differ in shape"),
        ({"x": list("abcd"), "y": Y}, "rows of numbers"),
        ({"x": X[:0], "y": Y[:0]}, "found 0"),
        ({"x": np.where(X == 5, NAN, X), "y": Y}, "first in row 2"),
        ({"x": X, "y": Y, "x_scale": [1, 2, 3]}, "one for each column"),
    ],
)
def test_bad_content_names_its_cause(arrays, message):
    with pytest.raises(ValueError, match=rf"file\.npz: .*{message}"):
        load(arrays)


def test_another_kind_of_file():
    Path("table.csv").write_text("x,y\n1,0\n")
    with pytest.raises(ValueError, match=r"not written by numpy\.savez"):
        NPZDataModule("table.csv").setup("fit")


def test_asymmetric_noise_needs_a_map():
    with pytest.raises(ValueError, match="needs a noise_map"):
        NPZDataModule("file.npz", noise="asymmetric", noise_rate=0.2)
