import copy
import pickle
from collections import namedtuple
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.functional import one_hot
from torch.utils.data import DataLoader, Dataset, Subset, TensorDataset

from lightning_symnoise import Action, CRTCallback, NoiseReport, Relabelled, audit
from tests import runs
from tests.report.made import random_report

N, NAMES = 300, ["cat", "dog", "ostrich"]
X = torch.randn(N, 5, generator=torch.Generator().manual_seed(0))
Pair = namedtuple("Pair", "x label")


def made(rows=N, **changes):
    """A report with every action among its flagged rows."""
    report = random_report(rows, 3, **{"ids": torch.arange(rows), **changes})
    return replace(report, action=report.flagged * (1 + torch.arange(rows) % 3))


REPORT = made(class_names=NAMES)
Y = REPORT.labels


def naive(report, policy="clean"):
    """Each remaining row's position and label."""
    found = []
    for row in range(len(report)):
        action, flagged = report.action[row], report.flagged[row]
        sure = action == Action.RELABEL and policy in ("clean", "actions")
        gone = {
            "clean": flagged,
            "actions": action == Action.DROP,
            "drop": flagged,
        }.get(policy)
        if sure or (policy == "relabel" and flagged):
            found.append((row, int(report.suggested[row])))
        elif not gone:
            found.append((row, int(report.labels[row])))
    return found


class Lazy(Dataset):
    """Has no column of labels, and counts what is loaded."""

    def __init__(self, labels):
        self.hidden, self.loads = labels.tolist(), 0

    def __len__(self):
        return len(self.hidden)

    def __getitem__(self, row):
        self.loads += 1
        return torch.rand(1), self.hidden[row]


class Folder(Lazy):
    def __init__(self, labels):
        super().__init__(labels)
        self.targets, self.classes = self.hidden, NAMES


@pytest.mark.parametrize("policy", ["clean", "actions", "relabel", "drop", "decided"])
def test_a_policy_does_what_a_loop_does(policy):
    fixed = Relabelled(TensorDataset(X, Y), REPORT, policy=policy)
    rows, labels = map(list, zip(*naive(REPORT, policy), strict=True))
    inputs, served = next(iter(DataLoader(fixed, batch_size=N)))
    assert inputs.equal(X[rows])
    assert served.tolist() == fixed.targets.tolist() == labels


def test_weights_join_the_samples():
    fixed = Relabelled(TensorDataset(X, Y), REPORT.decide([0], [Y[0]]), policy="weight")
    _, labels, weights = next(iter(DataLoader(fixed, batch_size=N)))
    expected = (1 - REPORT.score).index_fill(0, torch.tensor(0), 1)
    assert labels.equal(Y[expected > 0]) and weights.equal(expected[expected > 0])
    samples = [{"label": k} for k in Y.tolist()]
    assert Relabelled(samples, REPORT, policy="weight")[0]["weight"] == 1 - REPORT.score[0]
    assert "weight" not in samples[0]


@pytest.mark.parametrize(
    "form",
    [
        int,
        float,
        np.int32,
        NAMES.__getitem__,
        lambda k: [k],
        lambda k: np.array([k], np.uint8),
        lambda k: torch.tensor(k, dtype=torch.int16),
        lambda k: one_hot(torch.tensor(k), 3).float(),
    ],
)
@pytest.mark.parametrize(
    "sample",
    [Pair, lambda x, y: (y, x), lambda x, y: [x, 1, y], lambda x, y: {"n": 0, "kind": y, "x": x}],
)
def test_samples_and_labels_keep_their_types(sample, form):
    dataset = [sample(f"text {row}", form(k)) for row, k in enumerate(Y.tolist())]
    before = repr(dataset)
    expected = [sample(f"text {row}", form(k)) for row, k in naive(REPORT)]
    assert repr(list(Relabelled(dataset, REPORT))) == repr(expected)
    assert repr(dataset) == before


@pytest.mark.parametrize("values", [[1, 2, 3], [-5, 7, 2_000_000], ["007", "7", "NA"]])
def test_labels_may_be_the_names_of_classes(values):
    dataset = [("text", values[k]) for k in Y.tolist()]
    fixed = Relabelled(dataset, replace(REPORT, class_names=values))
    assert [label for _, label in fixed] == [values[k] for _, k in naive(REPORT)]


def test_names_that_the_report_lacks_are_learnt():
    fixed = Relabelled([("text", NAMES[k]) for k in Y.tolist()], made())
    assert [label for _, label in fixed] == [NAMES[k] for _, k in naive(REPORT)]


def test_a_folder_passes_on_its_classes_and_goes_to_workers():
    folder = Folder(Y)
    fixed = pickle.loads(pickle.dumps(copy.deepcopy(Relabelled(folder, REPORT))))
    served = torch.cat([y for _, y in DataLoader(fixed, batch_size=64, num_workers=1)])
    assert served.tolist() == fixed.targets == [k for _, k in naive(REPORT)]
    assert fixed.classes == NAMES and fixed.dataset.targets == Y.tolist()


@pytest.mark.parametrize("form", [None, "torch", "numpy"])
def test_hugging_face(form):
    from datasets import ClassLabel, Dataset

    dataset = Dataset.from_dict({"row": list(range(N))[::-1], "label": Y.flip(0).tolist()})
    dataset = dataset.cast_column("label", ClassLabel(names=NAMES)).sort("row").with_format(form)
    fixed = Relabelled(dataset, REPORT)
    batch = next(iter(DataLoader(fixed, batch_size=N)))
    assert list(zip(batch["row"].tolist(), batch["label"].tolist(), strict=True)) == naive(REPORT)
    assert fixed.targets == batch["label"].tolist() and fixed.features["label"].names == NAMES
    with pytest.raises(ValueError, match="reordered"):
        Relabelled(dataset.shuffle(seed=0), REPORT)


@pytest.mark.parametrize("size", [N, 200])
def test_a_subset_or_the_whole_set_and_a_report_or_its_files(size):
    ids = torch.randperm(N, generator=torch.Generator().manual_seed(1))[:size]
    report = made(size, ids=ids)
    whole = TensorDataset(X, Y.index_put((ids,), report.labels))
    new = (int(report.labels[7]) + 1) % 3
    report = report.decide([7, 9], [new, None])
    report.save("saved")
    report.save_fixes("fixes")
    for source in (report, "saved", "fixes"):
        part = Relabelled(Subset(whole, ids.tolist()), source, policy="decided")
        assert len(part) == size - 1 and part[7][1] == new and part[9][0].equal(X[ids[10]])
        every = Relabelled(whole, source, policy="decided")
        assert every.targets.equal(whole.tensors[1].index_fill(0, ids[7], new)[every.indices])
        assert set(range(N)) - set(every.indices.tolist()) == {int(ids[9])}
        with pytest.raises(ValueError, match="don't fit"):
            Relabelled(Subset(whole, ids.flip(0).tolist()), source)


@pytest.mark.parametrize("row", [1, 101, 298])
def test_one_changed_label_is_refused(row):
    changed = Y.clone()
    changed[row] = (Y[row] + 1) % 3
    REPORT.decide([0], [None]).save_fixes("fixes")
    for dataset in (TensorDataset(X, changed), Folder(changed)):
        with pytest.raises(ValueError, match=f"row {row} has"):
            Relabelled(dataset, REPORT)
        with pytest.raises(ValueError, match=r"fingerprint|another label"):
            Relabelled(dataset, "fixes")
    with pytest.raises(ValueError, match=f"(?i)row {row} has"):
        list(Relabelled(Lazy(changed), REPORT, policy="decided"))


def test_few_rows_are_loaded_and_no_random_number_is_used():
    report = made(20_000)
    dataset, state = Lazy(report.labels), torch.get_rng_state()
    assert not hasattr(Relabelled(dataset, report), "targets")
    assert dataset.loads < 100 and torch.get_rng_state().equal(state)


def test_unseen_rows_stay_as_they_are():
    seen = torch.arange(N) >= 10
    report = replace(REPORT, labels=Y.masked_fill(~seen, -1), seen=seen)
    report.save_fixes("fixes")
    for source in (report, "fixes"):
        assert Relabelled(TensorDataset(X, Y), source, policy="decided").targets.equal(Y)


@pytest.mark.parametrize(
    ("dataset", "options", "error", "message"),
    [
        (TensorDataset(X[1:], Y[1:]), {}, ValueError, "299 rows, and the report has 300"),
        (TensorDataset(X, Y), {"policy": "best"}, ValueError, "policy must be"),
        (TensorDataset(X, Y), {"label": "y"}, ValueError, "not among"),
        (TensorDataset(X), {}, ValueError, "holds a class"),
        (X, {}, TypeError, "tuples, lists or dicts"),
        (DataLoader(TensorDataset(X, Y)), {}, TypeError, "loader's dataset"),
    ],
)
def test_bad_input_is_refused(dataset, options, error, message):
    with pytest.raises(error, match=message):
        Relabelled(dataset, REPORT, **options)


def test_the_new_rows_of_a_set_that_has_grown_stay_as_they_are():
    report = NoiseReport.from_probabilities(X[:200, :3].softmax(1), Y[:200]).decide([4], [None])
    fixed = Relabelled(TensorDataset(X, Y), report, policy="decided")
    assert fixed.indices.tolist() == [row for row in range(N) if row != 4]
    with pytest.raises(ValueError, match="300 rows, and the report has 200"):
        Relabelled(TensorDataset(X, Y.flip(0)), report)


def trained(dataset):
    torch.manual_seed(0)
    crt = CRTCallback(save_report=False)
    runs.trainer(crt).fit(runs.Model(), runs.loader(dataset, batch_size=32))
    return crt.report()


def within_classes(labels):
    """An order that moves every row, and no label."""
    order = torch.arange(len(labels))
    for k in labels.unique():
        order[labels == k] = order[labels == k].roll(1)
    return order


def test_a_report_without_digests_notices_other_inputs_by_its_checksums():
    x, y = runs.rows(100)
    part = list(range(99, 19, -1))
    replace(trained(Subset(TensorDataset(x, y), part)), _content=None).save_fixes("fixes")
    for wrap in (lambda whole: whole, lambda whole: Subset(whole, part)):
        Relabelled(wrap(TensorDataset(x, y)), "fixes")
        with pytest.raises(ValueError, match="hold other inputs"):
            Relabelled(wrap(TensorDataset(x + (torch.arange(100) % 5 == 0)[:, None], y)), "fixes")
        with pytest.warns(UserWarning, match="Another transform"):
            Relabelled(wrap(TensorDataset(x + 1, y)), "fixes")
    with pytest.raises(ValueError, match="now in other rows"):
        Relabelled(TensorDataset(x[within_classes(y)], y), "fixes")
    Relabelled(TensorDataset(x[within_classes(y)], y), "fixes", check_inputs=False)


def test_an_audit_knows_its_features_but_allows_other_inputs():
    report = audit(X.numpy(), Y, progress=False).decide([7], [None])
    for inputs in (X, torch.ones(N, 2)):
        fixed = Relabelled(TensorDataset(inputs, Y), report, policy="decided")
        assert set(range(N)) - set(fixed.indices.tolist()) == {7}
    order = within_classes(Y)
    fixed = Relabelled(TensorDataset(X[order], Y), report, policy="decided")
    assert set(range(N)) - set(order[fixed.indices].tolist()) == {7}


def test_a_second_round_names_the_original_rows_and_respects_the_person():
    x, y = runs.rows(100)
    part = Subset(TensorDataset(x, y), range(20, 100))
    rows = torch.arange(0, 80, 2)
    classes = torch.randint(-1, 3, (40,), generator=torch.Generator().manual_seed(0))
    trained(part).decide(rows, classes).save_fixes("fixes")
    fixed = Relabelled(part, "fixes")
    later = trained(fixed).with_fixes("fixes")
    assert later.ids.tolist() == [int(runs.index_of(inputs[None])) for inputs, _ in fixed]
    settled = torch.isin(later.ids, rows + 20)
    assert later.labels[settled].equal(classes[classes >= 0])
    assert not later.score[settled].any() and not later.flagged[settled].any()
    again = Relabelled(fixed, later.decide([0], [None]), policy="decided")
    assert again.targets.equal(fixed.targets[1:])
