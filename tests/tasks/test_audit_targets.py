"""`audit` on tags and numbers, and the ensemble's refusal of them."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.metrics import average_precision_score
from torch.utils.data import DataLoader, TensorDataset

from lightning_symnoise import HSTEnsemble, RecordingError, Relabelled, audit
from lightning_symnoise._audit import multi_output
from lightning_symnoise._audit.targets import read_targets, task_of_labels
from tests.runs import trainer
from tests.tasks.planted import TASKS, network, planted

pytestmark = pytest.mark.usefixtures("short_audit")
NAN = float("nan")


@pytest.mark.parametrize("task", ["multilabel", "regression"])
def test_planted_errors_are_found_and_mended(task):
    data, state = planted(task), torch.get_rng_state()
    report = audit(data.x, data.y)
    assert (report.task, report.source) == (task, "audit")
    assert average_precision_score(data.wrong, report.score) > 0.85
    assert torch.get_rng_state().equal(state)
    fixed = Relabelled(data.dataset, report, policy="relabel")
    errors = (fixed.targets - data.true[fixed.indices]).abs().reshape(len(fixed), -1).amax(1)
    assert (errors > 0.5).sum() < data.wrong.sum() / 3
    with pytest.raises(ValueError, match="don't fit"):
        Relabelled(TensorDataset(planted(task, seed=1).x, data.y), report)


def test_a_frame_names_the_outputs_and_copies_of_them_are_left_out():
    data = planted("regression")
    frame = pd.DataFrame(data.x.numpy()).add_prefix("x")
    frame = frame.assign(
        price=1e6 + 1e4 * data.y.numpy(), size=data.x[:, 2].exp().numpy() + frame["x3"]
    )
    frame["log_price"] = np.log(frame["price"])
    targets = frame[["price", "size"]].copy()
    targets.loc[::3, "size"] = targets.loc[0] = NAN
    report = audit(frame.drop(columns="size"), targets)
    found = report.findings().query("part_name == 'price'")
    assert data.wrong[found["index"].tolist()].sum() > 0.7 * data.wrong.sum()
    assert (
        found["suggested"] - 1e6 - 1e4 * data.true[found["index"].tolist()].numpy()
    ).abs().median() < 3e3
    assert report.labels[0] == -1
    (leak,) = (one for one in report.warnings if one.code == "labels_among_features")
    assert "['price', 'log_price']" in leak.message


def test_no_row_is_predicted_by_a_network_that_saw_its_group():
    """The targets are random, but a network that saw one row of a pair knows the other."""
    torch.manual_seed(0)
    pairs = torch.arange(120) // 2
    x, y = torch.randn(60, 64)[pairs], torch.randn(60, 1)[pairs]
    apart, together = (
        multi_output.predict_numbers(x, y, unit, False, torch.device("cpu"))
        for unit in (torch.arange(120), pairs)
    )
    guessing = (y - y.median()).abs().mean()
    assert (apart - y).abs().mean() < 0.7 * guessing
    assert (together - y).abs().mean() > 0.9 * guessing


@pytest.mark.parametrize(
    ("labels", "task"),
    [
        ([0, 1, 250, 7], "multiclass"),
        ([0.0, 1.0, NAN, 2.0], "multiclass"),
        (["1.5", "2.5", None], "multiclass"),
        ([["a"], ["b"]], "multiclass"),
        ([0.5, "a"], "multiclass"),
        (torch.tensor([[0], [1]]), "multiclass"),
        (pd.DataFrame({"y": ["a", "b"]}), "multiclass"),
        (pd.Series([1, None], dtype="Int64"), "multiclass"),
        (pd.Series(["a", "b"], dtype="category"), "multiclass"),
        ([0.5, 1, None], "regression"),
        (np.array([[1.5, 0], [1, 0]]), "regression"),
        ([[1, 1, 0], [0, -1, NAN]], "multilabel"),
        (pd.DataFrame({"a": [True, False], "b": [True, True]}), "multilabel"),
        ([["a"], ["a", "b"], []], "multilabel"),
        (pd.Series([{0, 2}, {1}, None]), "multilabel"),
    ],
)
def test_the_labels_tell_the_task(labels, task):
    assert task_of_labels(labels, "auto") == task


@pytest.mark.parametrize(
    "labels",
    [
        [[1, 0, 1], [0, 0, 0], [NAN] * 3],
        [[1, -1, 1], [-1, -1, -1], [NAN] * 3],
        [[0.9, 0.1, 0.8], [0.1, 0, 0], [-1] * 3],
        sparse.csr_array([[1, 0, 1], [0, 0, 0], [-1] * 3]),
        [torch.tensor([2, 0]), [-1], None],
        pd.Series([("c", "a"), [], NAN]),
    ],
)
def test_the_forms_of_tags(labels):
    values, names = read_targets(labels, "multilabel")
    expected = np.array([[1, 0, 1], [0, 0, 0], [NAN] * 3])
    np.testing.assert_array_equal(values, expected[:, ::2] if names else expected)
    assert names in (None, ["a", "c"])


@pytest.mark.parametrize(
    ("labels", "options", "cause"),
    [
        ([[1, 0], [0, 1]], {}, r"argmax\(1\), or pass task="),
        ([[0.2, 0.8], [1, 0]], {}, 'task="regression" if they are numbers'),
        ([[3, 5], [2, 9]], {}, 'task="regression" if they are outputs'),
        ([10, 20], {}, 'pass task="regression"'),
        (np.zeros((2, 4, 4)), {}, "CRTCallback"),
        ([[0, 0, 1], [2, 2]], {}, "CRTCallback"),
        ([0, 1], {"task": "tokens"}, "CRTCallback"),
        ([0, 1], {"task": "ranking"}, "task must be one of"),
        (["a,b", "c"], {"task": "multilabel"}, "Split a text"),
        (["a", "b"], {"task": "regression"}, "takes numbers"),
        ([0.5, 0.5], {}, "targets that differ"),
        ([0.5, 1e300], {}, "infinite"),
        ([0.5, 1.5, 2], {}, "2 rows of features for 3"),
        ([0.5, 1.5], {"groups": [1, 1]}, "one group"),
        ([0.5, 1.5], {"trusted_classes": [0]}, "does not suit"),
    ],
)
def test_labels_that_leave_a_doubt_are_refused(labels, options, cause):
    with pytest.raises(ValueError, match=cause):
        audit(np.array([[0.0, 1], [2, 5]]), labels, **options)


@pytest.mark.parametrize("validates", [False, True])
@pytest.mark.parametrize("task", TASKS)
def test_the_ensemble_is_single_label(task, validates):
    loader = DataLoader(planted(task, 40).dataset, 20)
    ensemble = HSTEnsemble([network(task) for _ in range(2)])
    with pytest.raises((RecordingError, ValueError), match=r"is single-label.*CRTCallback"):
        trainer(max_epochs=1, num_sanity_val_steps=1).fit(ensemble, *[loader] * (1 + validates))
