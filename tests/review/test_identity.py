"""Decisions follow their rows, and never reach other data."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy import sparse
from torch.utils.data import ConcatDataset, Dataset, Subset, TensorDataset

from lightning_symnoise import CRTCallback, HSTEnsemble, NoiseReport, Relabelled, audit
from lightning_symnoise._datasets import digests
from lightning_symnoise._review import download_name
from tests import runs
from tests.ensemble import made
from tests.review.people import blobs, decided, held_out, review, shuffled_labels, sorted_labels

pytestmark = pytest.mark.filterwarnings("ignore:Decisions on")
RARE = (torch.rand(400, generator=torch.Generator().manual_seed(0)) < 0.05).long()
LABELS = {"sorted": sorted_labels(), "alternating": torch.arange(400) % 3, "rare": RARE}
Y = shuffled_labels(600)
X = blobs(Y)


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr("lightning_symnoise._audit.training._FEWEST_STEPS", 1)
    monkeypatch.setattr("lightning_symnoise._audit.training._MOST_EPOCHS", 3)


def audited(x, labels, **options):
    return audit(x, labels, progress=False, **options)


class Linear(runs.L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Linear(6, 3)

    def training_step(self, batch, _):
        return runs.F.cross_entropy(self.net(batch[0]), batch[1])

    validation_step = training_step

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.2)


def fit(train, val=None, checkpoint=None, **options):
    torch.manual_seed(0)
    crt = CRTCallback(save_report=False, **options)
    trainer = runs.trainer(crt, max_epochs=2, limit_val_batches=0 if val is None else 1.0)
    loaders = [runs.loader(one, batch_size=100) for one in (train, val) if one is not None]
    trainer.fit(Linear(), *loaders)
    if checkpoint:
        trainer.save_checkpoint(checkpoint)
    return crt


def trained(x, labels):
    return fit(TensorDataset(x, labels)).report()


def changes(fixed, labels, origins):
    """What a `Relabelled` does, by each row's entry in ``origins``."""
    served = dict(zip(fixed.indices.tolist(), (int(one[1]) for one in fixed), strict=True))
    found = ((row, served.get(row, -1)) for row in range(len(labels)))
    return {int(origins[row]): k for row, k in found if k != labels[row]}


@pytest.mark.parametrize("route", [audited, trained, held_out])
@pytest.mark.parametrize("labels", LABELS.values(), ids=LABELS)
def test_another_dataset_with_the_same_labels_is_refused(route, labels):
    x, other = blobs(labels, 1), blobs(labels, 2)
    first, said = review(route(x, labels))
    first.save_fixes("fixes.json")
    assert decided(route(x, labels).with_fixes("fixes.json")) == said
    if route is held_out and labels is RARE:
        return  # it has only the labels to go by, and these are in no simple order
    second = route(other, labels)
    assert download_name(first) != download_name(second)
    with pytest.raises(ValueError, match="other data"):
        second.with_fixes("fixes.json")
    if route is not held_out:
        for source in (first, "fixes.json"):
            with pytest.raises(ValueError, match="other inputs"):
                Relabelled(TensorDataset(other, labels), source)
        with pytest.raises(ValueError, match="one dataset"):
            NoiseReport.pool(
                [first, second]
                if route is trained or labels is not RARE
                else [first, trained(other, labels)]
            )


def test_the_user_can_vouch_for_other_features_of_the_same_rows():
    labels = sorted_labels()
    first, said = review(audited(blobs(labels, 1), labels))
    first.save_fixes("fixes.json")
    audited(blobs(labels, 2), labels).with_fixes("fixes.json", check_inputs=False).save("saved")
    assert decided(NoiseReport.load("saved").decide([], [])) == said


def test_a_validation_sets_fixes_stay_with_it():
    y = (torch.rand(2_000, generator=torch.Generator().manual_seed(1)) < 0.05).long()
    x = blobs(y, noise=0.01)
    train, val = TensorDataset(x[:1_600], y[:1_600]), TensorDataset(x[1_600:], y[1_600:])
    crt = fit(train, val)
    ours, theirs = crt.report(), crt.report(split="val")
    assert (ours.split, theirs.split) == ("training", "validation")
    assert "validation set; ids are indices in the loader's dataset of 400" in str(theirs)
    assert download_name(theirs).startswith("fixes-validation-")
    rows = theirs.spot_check(50)
    theirs.calibrate(rows, theirs.labels[rows]).save_fixes("fixes.json")
    with pytest.raises(ValueError, match="of a validation set, and this is a training set"):
        ours.with_fixes("fixes.json")
    with pytest.raises(ValueError, match="of a validation set"):
        Relabelled(train, "fixes.json")


@pytest.mark.parametrize("route", [audited, trained])
@pytest.mark.parametrize("seed", range(4))
def test_decisions_follow_rows_that_come_go_and_move(route, seed):
    first, said = review(route(X[:400], Y[:400]), seed=seed)
    first.save_fixes("fixes.json")
    first.save("saved")
    generator = torch.Generator().manual_seed(seed)
    rows = torch.randperm(600, generator=generator)[: [600, 600, 450, 150][seed]]
    rows = rows.sort().values if seed % 2 == 0 else rows
    expected = {row: k for row, k in said.items() if row in rows}

    route(X[rows], Y[rows]).save("later")
    later = NoiseReport.load("later").with_fixes("fixes.json")
    assert decided(later, rows) == expected
    assert (f"Decisions on {60 - len(expected)} rows did not" in str(later)) == (seed > 1)
    later.save_fixes("again.json")
    assert len(json.loads(Path("again.json").read_bytes())["decisions"]) == 60
    assert decided(route(X[:400], Y[:400]).with_fixes("again.json")) == said
    for source in ("fixes.json", "again.json", "saved", later):
        fixed = Relabelled(TensorDataset(X[rows], Y[rows]), source, policy="decided")
        assert changes(fixed, Y[rows], rows) == {r: k for r, k in expected.items() if k != Y[r]}


def test_ids_are_enough_without_inputs():
    names = np.array([f"row {row}" for row in range(600)])
    first, said = review(held_out(X[:400], Y[:400], ids=names[:400]))
    first.save_fixes("fixes.json")
    rows = torch.arange(599, -1, -1)
    later = held_out(X[rows], Y[rows], ids=names[rows]).with_fixes("fixes.json")
    assert decided(later, rows) == said
    fixed = Relabelled(TensorDataset(X[rows], Y[rows]), "fixes.json", ids=names[rows])
    assert changes(fixed, Y[rows], rows) == {row: k for row, k in said.items() if k != Y[row]}


def test_a_decision_on_a_duplicate_reaches_no_other_copy():
    x, y = X[:300].clone(), Y[:300].clone()
    x[[1, 2, 3]], y[:4] = x[0].clone(), torch.tensor([0, 0, 1, 2])
    audited(x, y).decide([1, 2], [None, 2]).save_fixes("fixes.json")
    backwards = audited(x.flip(0), y.flip(0)).with_fixes("fixes.json")
    assert sorted((int(y.flip(0)[row]), k) for row, k in decided(backwards).items()) == [
        (0, -1),
        (1, 2),
    ]
    rest = [0, *range(3, 300)]
    assert not decided(audited(x[rest], y[rest]).with_fixes("fixes.json"))


@pytest.mark.filterwarnings("ignore:Proposals for")
@pytest.mark.parametrize(("twin", "added"), [(0, 0), (1, 0), (1, 50)])
def test_a_dropped_rows_decision_stays_off_the_copy_that_takes_its_place(twin, added):
    x, y = X.clone(), Y.clone()
    x[399], y[398], y[399] = x[398], 0, twin
    first = audited(x[:400], y[:400]).decide([398], [None])
    first.save_fixes("fixes.json")
    rest = [*range(398), *range(399, 400 + added)]
    assert not decided(audited(x[rest], y[rest]).with_fixes("fixes.json"))
    for source in (first, "fixes.json"):
        fixed = Relabelled(TensorDataset(x[rest], y[rest]), source, policy="decided")
        assert len(fixed) == len(rest)


@pytest.mark.parametrize("named", [int, "row {}".format])
def test_a_dropped_rows_decision_stays_off_the_row_that_takes_its_number(named):
    ids, rest = [named(row + 1) for row in range(400)], [*range(390), *range(391, 400)]
    audited(X[:400], Y[:400], ids=ids).decide([5, 390], [None, None]).save_fixes("fixes.json")
    assert decided(audited(X[rest], Y[rest], ids=ids[:399]).with_fixes("fixes.json")) == {5: -1}
    assert len(Relabelled(TensorDataset(X[rest], Y[rest]), "fixes.json", ids=ids[:399])) == 398
    edited = X[:400].index_fill(0, torch.tensor([390]), 1)
    assert decided(audited(edited, Y[:400], ids=ids).with_fixes("fixes.json")) == {5: -1, 390: -1}


def test_classes_go_by_name_when_some_are_merged():
    names = np.array(["Zero", "one", "zero"])[Y]
    zeros, one = (Y == 0).nonzero()[:3, 0].tolist(), int((Y == 1).nonzero()[0])
    first = audited(X, names).decide([*zeros, one], ["zero", "one", "Zero", "Zero"])
    first.save_fixes("fixes.json")
    merged = np.char.lower(names)
    with pytest.warns(UserWarning, match="Decisions on 2 rows did not apply"):
        later = audited(X, merged).with_fixes("fixes.json")
    assert decided(later) == {zeros[0]: 1, zeros[1]: 0} and later.class_names == ("one", "zero")
    fixed = Relabelled(list(zip(X, merged.tolist(), strict=True)), "fixes.json")
    assert [fixed[row][1] for row in (*zeros, one)] == ["zero", "one", "zero", "one"]
    # Without names, the last class has become the second, and its number can't be trusted.
    audited(X, Y).decide([one, zeros[0]], [0, 1]).save_fixes("numbers.json")
    assert decided(audited(X, (Y == 2).long()).with_fixes("numbers.json")) == {one: 0}


@pytest.mark.parametrize("route", [audited, held_out])
def test_classes_that_have_other_numbers_are_given_to_no_row(route):
    y = shuffled_labels(600, 100)
    x = 30 * torch.eye(100)[y] + torch.rand(600, 100, generator=torch.Generator().manual_seed(0))
    merged, rows = y - (y >= 93).long(), (y < 90).nonzero()[:7, 0].tolist()
    route(x, y).decide(rows, [5, *range(93, 99)]).save_fixes("fixes.json")
    assert decided(route(x, merged).with_fixes("fixes.json")) == {rows[0]: 5}
    if route is audited:
        fixed = Relabelled(TensorDataset(x, merged), "fixes.json")
        assert changes(fixed, merged, range(600)) == {rows[0]: 5}


def test_an_earlier_rounds_decisions_outlive_a_new_class():
    y = torch.cat([Y[:550] + 1, torch.zeros(50, dtype=torch.long)])
    names, other = np.array(["a", "b", "c", "d"])[y], int(y[1]) % 3 + 1
    audited(X[:550], names[:550]).decide([0, 1], [None, other - 1]).save_fixes("fixes.json")
    audited(X, names).with_fixes("fixes.json").decide([2], ["a"]).save_fixes("fixes.json")
    fixed = Relabelled(TensorDataset(X, y), "fixes.json")
    assert changes(fixed, y, range(600)) == {0: -1, 1: other, 2: 0}
    fixed = Relabelled(list(zip(X, names.tolist(), strict=True)), "fixes.json")
    assert (len(fixed), fixed[0][1], fixed[1][1]) == (599, "abcd"[other], "a")


def test_other_labels_for_the_same_inputs_are_refused():
    review(audited(X, Y))[0].save_fixes("fixes.json")
    other = shuffled_labels(600, seed=1)
    with pytest.raises(ValueError, match="another label"):
        audited(X, other).with_fixes("fixes.json")
    with pytest.raises(ValueError, match="another label"):
        Relabelled(TensorDataset(X, other), "fixes.json")


def test_scaled_inputs_are_the_same_rows():
    labels = sorted_labels()
    x = blobs(labels)
    first, said = review(audited(x, labels))
    first.save_fixes("fixes.json")
    scaled = (x - x.mean(0)) / x.std(0)
    assert decided(trained(scaled, labels).with_fixes("fixes.json")) == said
    with pytest.warns(UserWarning, match="Another transform"):
        Relabelled(TensorDataset(scaled, labels), "fixes.json")


class Files(Dataset):
    def __init__(self, rows):
        self.samples = [(f"{row}.png", int(Y[row])) for row in rows]

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, row):
        path, label = self.samples[row]
        return X[int(path[:-4])] + 0.01 * torch.randn(6), label


class Opaque(Dataset):
    def __init__(self, rows, jitter=0.0):
        self.rows, self.jitter = dict(enumerate(rows)), jitter

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, row):
        return X[self.rows[row]] + self.jitter * torch.randn(6), Y[self.rows[row]]


def halves(rows):
    return ConcatDataset([TensorDataset(X[part], Y[part]) for part in (rows[:50], rows[50:])])


@pytest.mark.parametrize("kind", [Files, Opaque, halves])
def test_rows_are_known_in_any_dataset_that_repeats_them(kind):
    for row in range(200) if kind is Files else ():
        Image.new("RGB", (1, 1), (row, 0, 0)).save(f"{row}.png")
    first, said = review(fit(kind(list(range(150)))).report(), 20)
    first.save_fixes("fixes.json")
    rows = list(range(199, -1, -1))
    assert decided(fit(kind(rows)).report().with_fixes("fixes.json"), rows) == said
    fixed = Relabelled(kind(rows), "fixes.json")
    assert changes(fixed, Y[rows], rows) == {row: k for row, k in said.items() if k != Y[row]}


def test_random_inputs_leave_ids_and_labels_to_go_by():
    first, said = review(fit(Opaque(range(300), 0.1)).report())
    first.save_fixes("fixes.json")
    assert decided(fit(Opaque(range(400), 0.1)).report().with_fixes("fixes.json")) == said
    fixed = Relabelled(Opaque(range(400), 0.1), "fixes.json")
    assert changes(fixed, Y[:400], range(400)) == {r: k for r, k in said.items() if k != Y[r]}
    with pytest.raises(ValueError, match="other data"):
        fit(Opaque(range(399, -1, -1), 0.1)).report().with_fixes("fixes.json")


def test_digests_do_not_depend_on_what_holds_the_numbers():
    x = X[:20].clone()
    x[0, 0], x[1, 1] = -0.0, torch.nan
    expected = digests(x).keys
    assert len(set(expected)) == 20
    for form in (x.double().numpy() + 0, pd.DataFrame(x.numpy()), list(x), x.reshape(20, 2, 3)):
        assert (digests(form).keys == expected).all()
    matrix = sparse.coo_array(x.nan_to_num().relu().numpy())
    assert (digests(matrix).keys == digests(matrix.tocsc()).keys).all()
    cells = pd.DataFrame({"a": [1, 2], "b": ["x", "y"]})
    longer = pd.DataFrame({"a": ["1.0", " 2", None], "b": ["x", "y ", "z"]})
    assert (digests(cells).keys == digests(longer).keys[:2]).all()


def test_a_table_lends_its_index():
    frame = pd.DataFrame(X.numpy()).assign(kind=Y.numpy()).sample(frac=1, random_state=0)
    report = audited(frame.drop(columns="kind"), frame["kind"])
    report.save("saved")
    for one in (report, NoiseReport.load("saved"), held_out(X, frame["kind"])):
        joined = frame.join(one.to_pandas())
        assert (joined["kind"] == joined["label"]).all()


def test_checkpoints_hold_the_users_ids_and_the_digests():
    ids, data = [f"row {row}" for row in range(600)], TensorDataset(X, Y)
    crt = fit(Subset(data, range(400)), Subset(data, range(400, 600)), "crt.ckpt", ids=ids)
    ensemble, trainer = (
        HSTEnsemble.from_seeds(made.mlp, 3, 2, ids=ids[:240], save_report=False),
        runs.trainer(max_epochs=1),
    )
    trainer.fit(ensemble, made.loader())
    trainer.save_checkpoint("hst.ckpt")
    torch.load("crt.ckpt", weights_only=True)
    for live, stored in [
        (crt.report(), NoiseReport.from_checkpoint("crt.ckpt")),
        (crt.report(split="val"), NoiseReport.from_checkpoint("crt.ckpt", split="val")),
        (ensemble.report(), NoiseReport.from_checkpoint("hst.ckpt")),
    ]:
        assert live.fingerprint == stored.fingerprint
        assert download_name(live) == download_name(stored)


@pytest.mark.parametrize("split", ["train", "val"])
def test_k_folds_become_one_list(split):
    data, order = (
        TensorDataset(X, Y),
        torch.randperm(600, generator=torch.Generator().manual_seed(0)),
    )
    folds = [(order[~torch.isin(order, val)].tolist(), val.tolist()) for val in order.chunk(3)]
    parts = [fit(*(Subset(data, one) for one in fold)).report(split=split) for fold in folds]
    total = sum(torch.zeros(600).index_put((one.ids,), one.score) for one in parts)
    pooled = NoiseReport.pool(parts)
    assert pooled.ids.tolist() == list(range(600)) and pooled.labels.equal(Y)
    assert pooled.split == parts[0].split and pooled._samples(7).equal(X[7])
    torch.testing.assert_close(pooled.score, total / (2 if split == "train" else 1))

    asked = parts[0].spot_check(50)
    reviewed, said = review(parts[1], 10)
    again = NoiseReport.pool(
        [parts[0].calibrate(asked, parts[0].labels[asked]), reviewed, parts[2]]
    )
    rows = parts[0].ids[asked]
    assert again.checked.equal(rows.sort().values) and again.noise_rate_interval is not None
    others = ~torch.isin(torch.arange(600), parts[1].ids[list(said)])
    assert again.score[others].equal(pooled.calibrate(rows, Y[rows]).score[others])
    again.save_fixes("fixes.json")
    settled = {int(parts[1].ids[row]): k for row, k in said.items()}
    expected = {r: k for r, k in settled.items() if k != Y[r] and r not in again.disputed}
    for source in (again, "fixes.json"):
        assert changes(Relabelled(data, source, policy="decided"), Y, range(600)) == expected


def test_folds_that_lost_their_ids_are_not_joined():
    with pytest.raises(ValueError, match="Subset of one dataset"):
        NoiseReport.pool([trained(X[:400], Y[:400]), trained(X[200:], Y[200:])])
    other = Subset(TensorDataset(blobs(Y, 1), Y), range(300, 600))
    with pytest.raises(ValueError, match="one dataset"):
        NoiseReport.pool(
            [fit(Subset(TensorDataset(X, Y), range(300))).report(), fit(other).report()]
        )


def test_folds_with_other_classes_are_joined_by_name():
    names, ids = np.array(["a", "b", "c"])[Y], np.arange(600)
    parts = [audited(X[rows], names[rows], ids=ids[rows] + 1) for rows in (Y > 0, Y < 2)]
    pooled = NoiseReport.pool(parts)
    assert [pooled.class_names[k] for k in pooled.labels] == names.tolist()


def test_samples_may_go_by_id():
    report, asked = replace(held_out(X, Y), ids=torch.arange(600) + 1_000), []
    with pytest.warns(UserWarning, match='samples_by="id"'):
        report.to_html(samples=lambda row: "text")
    report.to_html(samples=lambda name: asked.append(name), samples_by="id")
    assert min(asked) >= 1_000
