"""`Relabelled` on tags, token labels, masks and numbers."""

import copy
import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset, Subset, TensorDataset

from lightning_symnoise import Action, NoiseReport, Relabelled
from tests.tasks.planted import TASKS, K, Module, fit, planted, trained

EDITED = ("multilabel", "tokens", "regression")
NAMES = ["a", "bb", "ccc", "dddd"]


class Lazy(Dataset):
    """Its targets are only had by loading a row."""

    def __init__(self, x, y):
        self.rows = {row: [x[row], y[row]] for row in range(len(x))}

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, row):
        return self.rows[row]


def predictions(task, true):
    generator = torch.Generator().manual_seed(0)
    if task == "regression":
        return true + 0.05 * torch.randn(true.shape, generator=generator)
    hot = 2 * true - 1 if task == "multilabel" else 1.5 * F.one_hot(true.clamp(min=0), K)
    logits = 4 * hot + 0.5 * torch.randn(hot.shape, generator=generator)
    if task == "multilabel":
        return logits.sigmoid()
    return logits.softmax(-1).movedim(-1, 1 if task == "pixels" else -1)


@cache
def held_out(task):
    """A report that knows no inputs."""
    data, names = planted(task), None if task == "regression" else NAMES
    found = predictions(task, data.true)
    return data, NoiseReport.from_probabilities(found, data.y, task=task, class_names=names)


def served(dataset, key=1):
    return torch.stack([torch.as_tensor(dataset[row][key]) for row in range(len(dataset))])


def decided(data, report, rows=None):
    rows = data.wrong.nonzero()[:, 0] if rows is None else rows
    return report.decide(rows, data.true[rows])


def saved(report, folder):
    report.save_fixes(folder / "fixes.json")
    return folder / "fixes.json"


@pytest.mark.parametrize("task", TASKS)
def test_the_default_leaves_fewer_wrong_targets_and_the_original_as_it_was(task):
    data, report = trained(task)
    dataset = TensorDataset(data.x, data.y.clone())
    if task == "tokens":  # so short a run leaves all suspects for review, until some are checked
        assert served(Relabelled(dataset, report)).equal(data.y)
        rows = report.spot_check(60)
        report = report.calibrate(rows, data.true[rows])
    fixed = pickle.loads(pickle.dumps(Relabelled(dataset, report)))
    targets = torch.cat([y for _, y in DataLoader(fixed, 64)])
    wrong = (targets != data.true[fixed.indices]).reshape(len(fixed), -1).any(1)
    assert wrong.sum() < data.wrong.sum() / 3
    assert len(fixed) > 0.8 * len(dataset)
    assert targets.dtype == data.y.dtype
    assert fixed.dataset.tensors[1].equal(data.y)


@pytest.mark.parametrize("task", EDITED)
def test_relabelling_every_suspect_writes_the_findings(task):
    data, report = trained(task)
    expected = data.y.clone()
    for one in report.findings().itertuples():
        expected.view(len(expected), -1)[one.index, one.part] = one.suggested
    fixed = Relabelled(data.dataset, report, policy="relabel")
    assert not expected.equal(data.y)
    assert served(fixed).equal(expected)
    assert fixed.targets.equal(expected)
    assert served(Relabelled(Lazy(data.x, data.y), report, policy="relabel")).equal(expected)


@pytest.mark.parametrize("task", TASKS)
def test_the_other_policies(task):
    data, report = trained(task)
    kept = Relabelled(data.dataset, report, policy="drop")
    assert kept.indices.tolist() == (~report.flagged).nonzero()[:, 0].tolist()
    kept = Relabelled(data.dataset, report, policy="actions")
    assert kept.indices.tolist() == (report.action != Action.DROP).nonzero()[:, 0].tolist()
    assert served(Relabelled(data.dataset, report, policy="decided")).equal(data.y)
    weighted = Relabelled(data.dataset, report, policy="weight")
    assert served(weighted, 2).equal(1 - report.score[weighted.indices])


def test_masks_are_only_dropped(tmp_path):
    data, report = trained("pixels")
    fixed = Relabelled(data.dataset, report, policy="relabel")
    assert served(fixed).equal(data.y[~report.flagged])
    fixes = saved(report.decide([3, 5], [False, True]), tmp_path)
    assert set(range(240)) - set(Relabelled(data.dataset, fixes).indices) == {3}
    with pytest.raises(ValueError, match="other inputs"):
        Relabelled(planted("pixels", seed=1).dataset, fixes)


def test_dropping_masks_by_their_place_alone_warns():
    data, report = held_out("pixels")
    with pytest.warns(UserWarning, match="by their place"):
        Relabelled(data.dataset, report)
    with pytest.raises(ValueError, match="It has 300 rows"):
        Relabelled(planted("pixels", 300).dataset, report)


def numbers(hot):
    return hot.nonzero()[:, 0].tolist()


def names(values):
    return [NAMES[one] if one >= 0 else None for one in values]


FORMS = {
    "multilabel": [
        lambda y: y.bool(),
        lambda y: y.to_sparse(),
        lambda y: 0.75 * y + 0.125,
        lambda y: y.numpy().astype(np.uint8)[None],
        lambda y: y.bool().tolist(),
        lambda y: tuple(y.long().tolist()),
        lambda y: pd.Series(y.long().numpy(), NAMES),
        numbers,
        lambda y: set(numbers(y)),
        lambda y: y.nonzero()[:, 0],
        lambda y: [*numbers(y), *[-1] * 5][:5],
        lambda y: names(numbers(y)),
        lambda y: np.array(names(numbers(y)), str),
    ],
    "tokens": [
        lambda y: y.int(),
        lambda y: y.numpy(),
        lambda y: y.tolist(),
        lambda y: y[y >= 0].tolist(),
        lambda y: names(y.tolist()),
        lambda y: np.array(names(y[y >= 0].tolist())),
    ],
    "regression": [
        float,
        lambda y: np.float32(y),
        lambda y: y.double()[None],
        lambda y: y.numpy(),
        lambda y: [[float(y)]],
    ],
}


def plain(target, unordered):
    kinds = type(target), getattr(getattr(target, "dtype", None), "kind", None)
    kinds += (target.dtype, target.layout) if isinstance(target, torch.Tensor) else ()
    values = target.to_dense() if isinstance(target, torch.Tensor) else target
    values = values.tolist() if hasattr(values, "tolist") else values
    return kinds, sorted(map(repr, values)) if unordered else repr(values)


@pytest.mark.parametrize(("task", "number"), [(k, n) for k in FORMS for n in range(len(FORMS[k]))])
def test_an_edited_target_keeps_its_type(task, number):
    (data, report), form = held_out(task), FORMS[task][number]
    rows = [(row, form(y)) for row, y in enumerate(data.y)]
    before, unordered = copy.deepcopy(rows), task == "multilabel" and number > 6
    fixed = Relabelled(rows, decided(data, report), policy="decided")
    for row in data.wrong.nonzero()[:, 0].tolist():
        assert plain(fixed[row][1], unordered) == plain(form(data.true[row]), unordered)
        assert plain(rows[row][1], False) == plain(before[row][1], False)


def test_token_labels_among_a_tokenizers_fields():
    datasets = pytest.importorskip("datasets")
    data, report = held_out("tokens")
    columns = {"input_ids": data.x, "attention_mask": (data.x > 0).long(), "ner": data.y}
    dataset = datasets.Dataset.from_dict({k: one.tolist() for k, one in columns.items()})
    fixed = Relabelled(dataset.with_format("torch"), decided(data, report), policy="decided")
    batch = next(iter(DataLoader(fixed, 240)))
    assert batch["ner"].equal(data.true)
    assert batch["input_ids"].equal(data.x)


def test_unknown_cells_and_other_outputs_stay():
    data = planted("regression")
    y = torch.stack([data.y, data.true, data.true], 1).double()
    y[::2, 2] = torch.nan
    found = predictions("regression", data.true)[:, None].expand(-1, 3)
    report = NoiseReport.from_probabilities(found, y)
    fixed = Relabelled(TensorDataset(data.x, y), report, policy="relabel").targets
    assert (fixed[:, 0] - data.true).abs().max() < 0.3
    torch.testing.assert_close(fixed[data.wrong, 1:], y[data.wrong, 1:], equal_nan=True)


def test_whole_numbers_stay_whole():
    data = planted("regression")
    y, dataset = (100 * data.y).long(), TensorDataset(data.x, (100 * data.y).long())
    found = 100 * predictions("regression", data.true)
    report = NoiseReport.from_probabilities(found, y, task="regression")
    fixed, listed = Relabelled(dataset, report, policy="relabel").targets, report.findings()
    assert fixed[listed["index"].tolist()].tolist() == listed["suggested"].round().tolist()
    with pytest.raises(ValueError, match="gives row 3 a fraction"):
        Relabelled(dataset, report.decide([3], [2.5]))


def test_numbers_that_the_run_saw_in_half_precision():
    data = planted("regression")
    report = NoiseReport.from_probabilities(predictions("regression", data.true), data.y.bfloat16())
    fixed = Relabelled(data.dataset, report.decide([3], [0.123456]), policy="decided")
    assert fixed[3][1] == torch.tensor(0.123456)


def test_a_dataset_numbers_its_own_tags(tmp_path):
    data, report = held_out("multilabel")
    dataset = TensorDataset(data.x, F.pad(data.y.flip(1), (0, 1)))
    dataset.classes = [*NAMES[::-1], "new"]
    fixed = Relabelled(dataset, saved(decided(data, report), tmp_path))
    assert served(fixed).equal(F.pad(data.true.flip(1), (0, 1)))


def test_the_last_rows_of_a_rare_tag_stay():
    data = planted("multilabel")
    y, found = (
        F.pad(data.y, (0, 1)),
        F.pad(predictions("multilabel", data.true), (0, 1), value=1e-3),
    )
    y[:2, K] = 1
    report = NoiseReport.from_probabilities(found, y)
    assert report.flagged[:2].all()
    assert Relabelled(TensorDataset(data.x, y), report).targets[:, K].sum() == 2


@pytest.mark.parametrize("made", [trained, held_out])
@pytest.mark.parametrize("task", EDITED)
def test_other_data_and_other_targets_are_refused(task, made, tmp_path):
    (data, report), other = made(task), planted(task, seed=1)
    report = decided(data, report)
    single = TensorDataset(data.x, torch.arange(240) % 2)
    for source in (report, saved(report, tmp_path)):
        for dataset in (
            other.dataset,
            TensorDataset(data.x, other.y),
            Lazy(data.x, other.y),
            single,
        ):
            with pytest.raises(ValueError, match="don't fit this dataset"):
                Relabelled(dataset, source)


@pytest.mark.parametrize("task", EDITED)
def test_a_report_on_other_targets_refuses_even_keeps_and_drops(task, tmp_path):
    data, report = trained(task)
    fixes = saved(report.decide([1, 2], [True, False]), tmp_path)
    other = fit(Module(task), TensorDataset(data.x, data.y.roll(1, 0)), epochs=2).report()
    with pytest.raises(ValueError, match="another target"):
        other.with_fixes(fixes)


@pytest.mark.parametrize("task", EDITED)
def test_fixes_follow_rows_that_moved_among_new_ones(task, tmp_path):
    (data, report), more = trained(task), planted(task, 40, seed=1)
    order = torch.randperm(280, generator=torch.Generator().manual_seed(0))
    x, y, true = (torch.cat(pair)[order] for pair in zip(data, (*more[:2], more.y), strict=True))
    fixes = saved(decided(data, report), tmp_path)
    assert served(Relabelled(TensorDataset(x, y), fixes)).equal(true)
    with pytest.warns(UserWarning, match="did not apply"):
        part = Relabelled(Subset(data.dataset, range(100, 240)), fixes)
    assert served(part).equal(data.true[100:])


@pytest.mark.parametrize("kind", [TensorDataset, Lazy])
def test_a_target_that_has_changed_since_is_left(kind, tmp_path):
    data, report = trained("regression")
    rows = (data.wrong & report.flagged).nonzero()[:, 0]
    y = data.y.index_fill(0, rows[:1], 77)
    expected = data.true.index_fill(0, rows[:1], 77)
    with pytest.warns(UserWarning, match="1 "):
        fixed = Relabelled(kind(data.x, y), saved(decided(data, report), tmp_path))
    assert served(fixed).equal(expected)
    with pytest.warns(UserWarning, match="1 "):
        assert rows[0].item() in Relabelled(kind(data.x, y), report, policy="drop").indices


def test_a_change_that_no_probe_met_is_refused_as_it_is_served():
    data, report = trained("regression")
    dataset = Lazy(data.x, data.y)
    fixed = Relabelled(dataset, report.decide([3], [0.5]))
    dataset.rows[3][1] = torch.tensor(77.0)
    with pytest.raises(ValueError, match=r"Row 3 has the target 77\.0"):
        served(fixed)


def test_a_row_that_two_people_edit_differently_is_left(tmp_path):
    data, report = trained("regression")
    saved(report.decide([3, 4], [0.5, 0.25], by="one"), tmp_path)
    fixes = saved(report.decide([3, 4], [1.5, 0.25], by="other"), tmp_path)
    with pytest.warns(UserWarning, match="1 "):
        assert served(Relabelled(data.dataset, fixes))[3:5].tolist() == [data.y[3], 0.25]


@pytest.mark.parametrize("task", EDITED)
def test_two_rounds_of_review_add_up_on_the_original_data(task, tmp_path):
    data, report = trained(task)
    first, second = data.wrong.nonzero()[:, 0].chunk(2)
    fixes = saved(decided(data, report, first).decide([0], [False]), tmp_path)
    assert report.with_fixes(fixes).decided.tolist() == sorted({0, *first.tolist()})
    mended = Relabelled(data.dataset, fixes)

    with pytest.warns(UserWarning, match="1 row did not apply"):  # as it has been dropped
        again = fit(Module(task), mended, epochs=4).report().with_fixes(fixes)
    ids = again.ids.tolist()
    first, second = ([ids.index(row) for row in rows.tolist() if row] for rows in (first, second))
    assert not again.flagged[first].any()
    assert again.flagged[second].float().mean() > 0.7
    true = data.true[1:].clone()
    # One row is edited a second time, in another part if it has one, and one is confirmed.
    target = true.view(len(true), -1)[first[0]]
    part = int((target == data.y[ids[first[0]]]).int().argmax())
    target[part] = target[part] == 0
    rows = [first[0], *second]
    again = again.decide(rows, true[rows]).decide([first[1]], [True])
    again.save_fixes(fixes)

    with pytest.warns(UserWarning, match="1 row did not apply"):
        assert served(Relabelled(mended, fixes)).equal(true)
    assert served(Relabelled(data.dataset, fixes)).equal(true)
    assert served(Relabelled(data.dataset, again, policy="decided")).equal(true)
