"""Near-duplicates and outliers from each entry point, and through all that is done to a report."""

from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, TensorDataset

from lightning_symnoise import Action, CRTCallback, HSTEnsemble, NoiseReport, Relabelled, audit
from lightning_symnoise._audit import api
from lightning_symnoise._builders import final_probes
from lightning_symnoise._embedding import IMAGE_ENCODERS
from lightning_symnoise._report import screened
from lightning_symnoise._state import Features, features, probed
from lightning_symnoise.cli import main
from lightning_symnoise.models import MLP, Classifier
from tests.runs import trainer
from tests.trainings import blobs

SIZE, JUNK = 400, torch.arange(380, 400)
GROUPS = [*range(4), *[-1] * 372, *range(4), *[-1] * 20]
SPLITS = ["train"] * 378 + ["val"] * 22


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr("lightning_symnoise._audit.training._MOST_EPOCHS", 8)


def planted():
    """Rows 376 to 379 copy the first four, and the first copy has another label."""
    labels, generator = torch.arange(SIZE) % 4, torch.Generator().manual_seed(0)
    x = blobs(labels, 32)
    x[376:380] = x[:4] + 0.02 * torch.randn(4, 32, generator=generator)
    x[JUNK] = 12 * torch.randn(20, 32, generator=generator)
    labels[376], labels[10:70] = 1, labels[11:71].clone()
    return x, labels


@cache
def audited():
    return audit(*planted(), splits=SPLITS)


def assert_found(report):
    assert report.duplicates.tolist() == GROUPS
    assert report.outlier_score[JUNK].min() > max(report.outlier_score[:380].max(), 0.5)
    assert (report.action[JUNK] == Action.DROP).all() and (report.suggested[JUNK] == -1).all()
    assert report.flagged[JUNK].all()


def test_an_audit_lists_them_and_leaves_the_scores_alone(monkeypatch):
    report, calls = audited(), []
    assert_found(report)
    assert "8 rows in 4 groups, 1 whose labels differ, 2 across splits" in str(report)
    assert "20 to drop" in str(report)
    report.to_csv("r.csv")
    for table in (report.to_pandas(), pd.read_csv("r.csv").sort_values("index")):
        assert table.duplicates.fillna(-1).tolist() == GROUPS
        assert table["index"][table.labels_differ].tolist() == [0, 376]
        assert table["index"][table.across_splits].tolist() == [2, 3, 378, 379]
        assert table.outlier.tolist() == (table.outlier_score >= 0.5).tolist()

    deal = api.deal
    monkeypatch.setattr(api, "deal", lambda unit, *rest: calls.append(unit) or deal(unit, *rest))
    monkeypatch.setattr(api, "with_survey", lambda report, _: report)
    plain = audit(*planted())
    assert calls[0][:4].equal(calls[0][376:380]) and len(calls[0].unique()) == SIZE - 4
    assert plain.score.equal(report.score) and plain.noise_rate_range == report.noise_rate_range


def test_a_trusted_class_keeps_its_outliers_and_splits_need_one_value_a_row():
    x, labels = planted()
    report = audit(x, labels, trusted_classes=[3])
    assert (report.action[JUNK] == Action.DROP).equal(labels[JUNK] != 3)
    with pytest.raises(ValueError, match="Expected 400 splits"):
        audit(x, labels, splits=["train"])


@pytest.mark.parametrize("task", ["multilabel", "regression"])
def test_tags_and_numbers_have_them_too(task):
    x, labels = planted()
    report = audit(x, torch.eye(4)[labels] if task == "multilabel" else labels + 0.5, task=task)
    assert_found(report)
    assert ("1 whose labels differ" in str(report)) == (task == "multilabel")


@pytest.mark.parametrize(
    ("task", "seed"), [("multiclass", 0), ("multilabel", 0), ("regression", 0), ("regression", 6)]
)
def test_a_few_far_rows_that_follow_their_labels_are_not_dropped(task, seed):
    """As from another site, or with -999 in several columns that say nothing of the class."""
    labels = torch.arange(SIZE) % 4
    noise = torch.randn(SIZE, 8, generator=torch.Generator().manual_seed(seed))
    x = torch.cat([blobs(labels, 24), noise], 1)
    x[:16, 24:] += 40
    given = {"multilabel": torch.eye(4)[labels], "regression": x[:, :4].sum(1)}.get(task, labels)
    report = audit(x, given, task=task)
    assert report.outlier_score[:16].min() > 0.5
    assert not (report.action == Action.DROP).any()


def test_rows_without_features_are_listed_and_are_neither_copies_nor_relabelled():
    x, labels = planted()
    x[100:103], x[103, :20] = torch.nan, torch.nan
    report = audit(x, labels)
    assert report.duplicates.tolist() == GROUPS and (report.conflicts < 0).all()
    assert (report.outlier_score[100:104] == 1).tolist() == [True, True, True, False]
    sure = replace(report, action=torch.full_like(report.action, Action.RELABEL))
    assert screened(sure).action[100:104].tolist() == [*[Action.REVIEW] * 3, Action.RELABEL]


def test_they_outlast_files_answers_and_decisions():
    report, data = audited(), TensorDataset(*planted())
    report.save("r.safetensors")
    assert NoiseReport.load("r.safetensors") == report
    rows = torch.arange(0, 376, 5)
    checked = report.calibrate(rows, rows % 4)
    assert_found(checked)
    assert torch.isin(JUNK, checked.cut().rows).all()
    checked.calibrate([380], [0]).decide([381, 379], [1, None]).save_fixes("fixes.json")
    fixed = report.with_fixes("fixes.json")
    assert fixed.action[379:383].tolist() == [Action.DROP, Action.KEEP, Action.KEEP, Action.DROP]
    assert fixed.reopen([381]).action[381] == Action.DROP
    assert len(Relabelled(data, report, policy="actions")) == SIZE - 20


def test_a_pool_joins_the_groups_and_drops_only_what_all_its_runs_would():
    x, labels = planted()
    rows = torch.arange(2, 390)
    whole, part = (audit(x[one], labels[one], ids=one + 1000) for one in (torch.arange(SIZE), rows))
    assert_found(NoiseReport.pool([part, whole]))
    linked = torch.full((SIZE,), -1).index_fill(0, torch.tensor([0, 1]), 0)
    other = replace(whole, duplicates=linked, _junk=None)
    pooled = NoiseReport.pool([whole, other])
    assert pooled.duplicates[[0, 1, 376, 377, 2]].tolist() == [0, 0, 0, 0, 1]
    assert (pooled.action[JUNK] != Action.RELABEL).all()
    assert (pooled.suggested[JUNK] >= 0).all()
    bare = NoiseReport.from_probabilities(torch.rand(SIZE, 4).softmax(1), labels)
    assert bare.duplicates is None and bare.outlier_score is None and "Outliers" not in str(bare)


def test_a_run_is_searched_once_and_the_papers_vote_drops_nothing(monkeypatch):
    calls, survey = [], features.survey
    monkeypatch.setattr(features, "survey", lambda *a, **k: calls.append(1) or survey(*a, **k))
    torch.manual_seed(0)
    crt, model = CRTCallback(), Classifier(partial(MLP, in_features=32), num_classes=4)
    fit = trainer(crt, max_epochs=4)
    fit.fit(model, DataLoader(TensorDataset(*planted()), 32, shuffle=True))
    assert_found(crt.report())
    voted = crt.report(window="all")
    assert voted.duplicates.tolist() == GROUPS and not (voted.action == Action.DROP).any()
    assert len(calls) == 1
    fit.save_checkpoint("last.ckpt")
    assert_found(NoiseReport.from_checkpoint("last.ckpt"))


def test_an_ensembles_report_has_them_too():
    pool = HSTEnsemble.from_seeds(partial(MLP, in_features=32), 4, 2, seed=0)
    trainer(max_epochs=4).fit(pool, DataLoader(TensorDataset(*planted()), 32, shuffle=True))
    assert_found(pool.report())


def test_a_near_duplicates_label_does_not_reach_its_twins_probes():
    x, labels = planted()
    x[370:376], labels[[0, *range(370, 377)]] = x[0] + 0.02 * torch.eye(32)[:6], 1
    counts = torch.ones(SIZE, dtype=torch.uint8).index_fill(0, torch.arange(100, 150), 0)
    kept = Features(x.half(), counts)
    assert probed(kept, labels, 4)[-1].top.classes[0, 0] == 1
    assert [int(one.top.classes[0, 0]) for one in final_probes(kept, labels, 4)] == [0, 0, 0]


def across(capsys, *arguments):
    main(["audit", *arguments, "--out", "out"])
    table = pd.read_csv("out/report.csv")
    return sorted(table.id[table.across_splits]), capsys.readouterr().out


def test_the_command_reads_a_column_of_splits(capsys):
    x, labels = planted()
    pd.DataFrame(x.numpy()).add_prefix("x").assign(label=labels.numpy(), part=SPLITS).to_csv(
        "t.csv", index=False
    )
    rows, printed = across(capsys, "t.csv", "--label", "label")
    assert rows == [2, 3, 378, 379] and "Splits: 'part'" in printed and "20 to drop" in printed


def test_the_command_reads_a_folders_splits(capsys, monkeypatch):
    def embed(paths, *_):
        return np.stack([np.ravel(Image.open(path)) for path in paths]).astype(np.float32)

    encoders = IMAGE_ENCODERS._replace(of_rows=embed)
    monkeypatch.setattr("lightning_symnoise._tables.matrix.IMAGE_ENCODERS", encoders)
    for row in range(41):
        pixels = np.random.default_rng(row % 40).integers(100, size=(6, 6)) + 100 * (row % 2)
        folder = Path("f", "val" if row > 30 else "train", "ab"[row % 2])
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.astype(np.uint8) + (row == 40)).save(folder / f"{row}.png")
    assert across(capsys, "f")[0] == ["train/a/0.png", "val/a/40.png"]
