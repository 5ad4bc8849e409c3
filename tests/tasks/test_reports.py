"""A report on targets with parts: its findings, its file, and a person's answers."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors import safe_open
from sklearn.metrics import average_precision_score
from torch.nn import functional as F

from lightning_symnoise import NoiseReport
from tests.tasks.planted import TASKS, K, planted

SAMPLES = Path(__file__).with_name("samples")
EDITABLE = [task for task in TASKS if task != "pixels"]


def predictions(task, data):
    noise = torch.Generator().manual_seed(0)
    if task == "regression":
        return data.true + 0.05 * torch.randn(data.true.shape, generator=noise)
    hot = data.true if task == "multilabel" else F.one_hot(data.true.clamp(min=0), K)
    logits = 10 * hot - 5 + torch.randn(hot.shape, generator=noise)
    shares = logits.sigmoid() if task == "multilabel" else logits.softmax(-1)
    return shares.movedim(-1, 1) if task == "pixels" else shares


_REPORTS = {}


def made(task):
    if task not in _REPORTS:
        data = planted(task)
        _REPORTS[task] = data, NoiseReport.from_probabilities(predictions(task, data), data.y)
    return _REPORTS[task]


@pytest.mark.parametrize("task", TASKS)
def test_held_out_predictions_tell_the_task_and_find_the_errors(task):
    data, report = made(task)
    assert (report.task, len(report)) == (task, 240)
    assert average_precision_score(data.wrong, report.score) > 0.95
    low, high = report.noise_rate_range
    assert low <= report.noise_rate <= high and low <= 0.1 <= high < 0.35


@pytest.mark.parametrize("task", EDITABLE)
def test_findings_name_the_wrong_part_and_its_true_value(task):
    data, report = made(task)
    found = report.findings()
    assert list(found.columns) == ["index", "id", "part", "label", "suggested", "score"]
    assert set(found["index"]) == set(report.flagged.nonzero()[:, 0].tolist())
    rows, parts = (found[name][:15].tolist() for name in ("index", "part"))
    for name, values in ("label", data.y), ("suggested", data.true):
        expected = values.view(240, -1)[rows, parts].tolist()
        assert found[name][:15].tolist() == pytest.approx(expected, abs=0.2)


def test_lists_and_names_give_the_same_verdict_as_tensors():
    names = list("abcd")
    data, report = made("multilabel")
    tags = [[name for name, on in zip(names, row, strict=True) if on] for row in data.y]
    shares = pd.DataFrame(predictions("multilabel", data).numpy(), columns=names)
    named = NoiseReport.from_probabilities(shares, tags)
    assert named.score.equal(report.score) and set(named.findings().part_name) <= set(names)

    data, report = made("tokens")
    lengths = (data.y >= 0).sum(1).tolist()
    shares = [row[:n].numpy() for row, n in zip(predictions("tokens", data), lengths, strict=True)]
    tags = [[names[k] for k in row if k >= 0] for row in data.y]
    assert NoiseReport.from_probabilities(shares, tags, class_names=names).score.equal(report.score)


def test_predictions_that_do_not_fit_are_refused():
    data = planted("multilabel")
    with pytest.raises(ValueError, match="between 0 and 1"):
        NoiseReport.from_probabilities(data.x[:, :K], data.y)
    with pytest.raises(ValueError, match="239 rows of predictions for 240"):
        NoiseReport.from_probabilities(data.true[1:], data.y)
    with pytest.raises(ValueError, match="task must be one of"):
        NoiseReport.from_probabilities(data.true, data.y, task="boxes")


@pytest.mark.parametrize("task", TASKS)
def test_answers_survive_the_reports_file_and_the_fixes_file(task):
    data, report = made(task)
    rows = report.spot_check(40)
    answers = (~data.wrong[rows]).tolist() if task == "pixels" else data.true[rows]
    checked = report.calibrate(rows, answers)
    assert checked.flagged[rows].equal(data.wrong[rows])
    checked.save("report.safetensors")
    with safe_open("report.safetensors", "pt") as file:
        assert file.metadata()["version"] == "2"  # which the reader of version 1 refuses
    assert NoiseReport.load("report.safetensors") == checked
    checked.save_fixes("fixes.json")
    assert report.with_fixes("fixes.json").findings().equals(checked.findings())


def test_a_persons_edits_replace_ours():
    data, report = made("multilabel")
    row = int((~report.flagged).nonzero()[0])
    before = int(data.y[row, 2])
    decided = report.decide([row], [{2: 1 - before}])
    own = decided.findings().query("index == @row")
    assert own[["part", "label", "suggested"]].to_numpy().tolist() == [[2, before, 1 - before]]
    decided.save_fixes("fixes.json")
    (entry,) = json.loads(Path("fixes.json").read_text())["decisions"]
    assert entry["edits"] == [[2, before, 1 - before]]
    with pytest.raises(ValueError, match="task"):
        made("regression")[1].with_fixes("fixes.json")


def test_what_needs_one_class_for_each_sample_says_so():
    report = made("tokens")[1]
    for name in ("corrected", "transition", "class_noise_rates"):
        with pytest.raises(ValueError, match="one class for each sample"):
            getattr(report, name)
    with pytest.raises(ValueError, match="one class for each sample"):
        NoiseReport.pool([report, report])


def test_single_labels_have_findings_too():
    labels = np.arange(200) % 2
    shares = np.eye(2)[labels] * 0.98 + 0.01
    labels[:6] ^= 1
    found = NoiseReport.from_probabilities(shares, labels).findings()
    assert sorted(found["index"]) == list(range(6)) and found.part.isna().all()
    assert (found.label != found.suggested).all()
