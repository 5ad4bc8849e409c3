"""Decisions made on one version of a table, and commands run on another."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from lightning_symnoise import NoiseReport
from lightning_symnoise._commands import audit as command
from lightning_symnoise.cli import main

SAVED = "out/report.safetensors"


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr("lightning_symnoise._audit.training._FEWEST_STEPS", 1)
    monkeypatch.setattr("lightning_symnoise._audit.training._MOST_EPOCHS", 3)


def table(seed=0, ids=False, rows=300):
    kinds = np.arange(rows) * 3 // rows
    values = np.random.default_rng(seed).normal(size=(rows, 2)) + 5 * np.eye(3)[kinds, :2]
    frame = pd.DataFrame(values.round(3), columns=["a", "b"])
    frame["kind"] = np.array(["Zero", "one", "zero"])[kinds]
    return frame.assign(id=[f"r{row}" for row in range(rows)]) if ids else frame


def audit(frame, *options, out="out"):
    frame.to_csv("t.csv", index=False)
    return main(["audit", "t.csv", "--label", "kind", "--out", out, *options])


def applied(frame):
    frame.to_csv("t.csv", index=False)
    Path("copy.csv").unlink(missing_ok=True)
    status = main(["apply", "t.csv", "--fixes", "fixes.json", "--out", "copy.csv"])
    return None if status else pd.read_csv("copy.csv")


@pytest.mark.parametrize("ids", [False, True])
@pytest.mark.parametrize("columns", [{}, {"a": "c", "b": "d"}])
def test_another_table_of_the_same_shape_is_refused(ids, columns, capsys):
    assert audit(table(0, ids)) == 0
    NoiseReport.load(SAVED).decide([5], [None]).save_fixes("fixes.json")
    assert audit(table(0, ids), "--fixes", "fixes.json") == 0
    other = table(1, ids).rename(columns=columns)
    assert applied(other) is None
    assert audit(other, "--fixes", "fixes.json", out="other") == 1
    assert audit(other) == 1
    assert "decisions on other data" in capsys.readouterr().err
    assert NoiseReport.load(SAVED).decided.tolist() == [5] and not Path("other").exists()


CHANGES = {
    "grown": lambda t: pd.concat(
        [table(5, rows=30).assign(**({"id": range(30)} if "id" in t else {})), t]
    ),
    "shuffled": lambda t: t.sample(frac=1, random_state=0),
    "shrunk": lambda t: t.iloc[::2],
    "another column": lambda t: t.assign(c=np.sin(np.arange(len(t)))),
    "columns reversed": lambda t: t[t.columns[::-1]],
}


@pytest.mark.parametrize("ids", [False, True])
@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_decisions_follow_a_table_that_has_changed(ids, change, capsys):
    first = table(0, ids)
    assert audit(first) == 0
    NoiseReport.load(SAVED).decide([4, 7, 120], [None, "one", "zero"]).save_fixes("fixes.json")
    assert audit(first, "--fixes", "fixes.json") == 0
    later = change(first)
    expected = later.copy()
    for row, kind in {7: "one", 120: "zero"}.items():
        expected.loc[(expected["a"] == first["a"][row]).to_numpy(), "kind"] = kind
    capsys.readouterr()
    copy = applied(later)
    assert ("Decisions on 1 row did not apply" in capsys.readouterr().out) == (len(later) < 300)
    assert copy["kind"].tolist() == expected[expected["a"] != first["a"][4]]["kind"].tolist()
    assert audit(later) == 0
    found = later["a"].iloc[NoiseReport.load(SAVED).decided.numpy()]
    assert set(found) == set(first["a"][[4, 7, 120]]) & set(later["a"])


def test_fixes_that_empty_a_class_fit_the_corrected_copy():
    assert audit(table()) == 0
    NoiseReport.load(SAVED).decide(range(100), ["zero"] * 100).save_fixes("fixes.json")
    assert audit(applied(table()), "--fixes", "fixes.json") == 0
    report = NoiseReport.load(SAVED)
    assert report.class_names == ("one", "zero") and report.decisions.tolist() == [1] * 100


@pytest.mark.parametrize("shuffled", [True, False])
def test_released_fixes_follow_the_ids_of_a_corrected_copy(shuffled, capsys):
    first = table(ids=True).sample(frac=1, random_state=0) if shuffled else table(ids=True)
    assert audit(first) == 0
    NoiseReport.load(SAVED).decide([4, 7], [None, "one"]).save_fixes("fixes.json")
    content = json.loads(Path("fixes.json").read_bytes())
    content["data"] = {key: content["data"][key] for key in ("table", "numbered", "witnesses")}
    content["decisions"] = [
        {
            key: value
            for key, value in one.items()
            if key in ("index", "id", "label", "action", "to")
        }
        for one in content["decisions"]
    ]
    Path("fixes.json").write_text(json.dumps(content | {"version": 1, "dataset": None}))
    copy = applied(first)
    assert applied(copy) is None and "An earlier release" in capsys.readouterr().err
    if not shuffled:  # serial ids and sorted labels, which any other table may have
        assert audit(copy, "--fixes", "fixes.json") == 1
        assert "An earlier release" in capsys.readouterr().err
        assert audit(first, "--fixes", "fixes.json") == 0
    assert audit(copy, "--fixes", "fixes.json" if shuffled else SAVED) == 0
    assert NoiseReport.load(SAVED).decided.tolist() == [6]


def test_a_reopened_row_stays_open():
    assert audit(table()) == 0
    NoiseReport.load(SAVED).decide([1, 2], [None, None]).save_fixes("first.json")
    assert audit(table(), "--fixes", "first.json") == 0
    NoiseReport.load(SAVED).reopen([1]).save_fixes("second.json")
    for fixes in ("second.json", "first.json", SAVED):
        assert audit(table(), "--fixes", fixes) == 0
        assert NoiseReport.load(SAVED).decided.tolist() == [2]


def test_a_run_keeps_what_another_wrote_while_it_trained(monkeypatch):
    assert audit(table()) == 0
    NoiseReport.load(SAVED).decide([1], [None]).save_fixes("fixes.json")
    judge = command._judge

    def overtaken(*arguments):
        assert main(["audit", "t.csv", "--fixes", "fixes.json", "--out", "out"]) == 0
        return judge(*arguments)

    monkeypatch.setattr(command, "_judge", overtaken)
    assert audit(table(), "--seed", "1") == 0
    assert NoiseReport.load(SAVED).decided.tolist() == [1]


def test_a_damaged_option_is_named(capsys):
    assert audit(table()) == 0
    NoiseReport.load(SAVED).save_fixes("fixes.json")
    content = json.loads(Path("fixes.json").read_bytes())
    content["data"]["table"]["label"] = 3
    Path("fixes.json").write_text(json.dumps(content))
    assert applied(table()) is None and "option 'label' is 3" in capsys.readouterr().err
