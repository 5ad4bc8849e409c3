"""How `symnoise audit` fails, and what it writes for text."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from lightning_symnoise._embedding import Embedding, Encoders
from lightning_symnoise.cli import main
from tests.commands.test_audit_and_apply import AUDIT, _quick, decide, write_table  # noqa: F401


def test_texts_are_in_the_csv_and_no_bar_is_in_the_log(monkeypatch, capsys):
    def embedded(_, texts, *options):
        return Embedding(np.random.default_rng(0).random((len(texts), 8)))

    monkeypatch.setattr(Encoders, "embed", embedded)
    texts = [f"=A{row} is what the cell in that row would hold" for row in range(60)]
    pd.DataFrame({"body": texts, "kind": list("ab") * 30}).to_csv("t.csv", index=False)
    assert main(AUDIT) == 0
    assert capsys.readouterr().err == ""
    table = pd.read_csv("out/report.csv").sort_values("index")
    assert table.columns[-1] == "text"
    assert list(table["text"]) == [f"'{text}" for text in texts]


def test_too_many_classes_are_refused_before_any_embedding(monkeypatch, capsys):
    monkeypatch.setattr("lightning_symnoise._audit.limits.MOST_CLASSES", 2)
    monkeypatch.setattr("lightning_symnoise._commands.audit.build_matrix", pytest.fail)
    write_table()
    assert main(AUDIT) == 1
    assert "have 3 classes" in capsys.readouterr().err


def test_numbers_for_names_in_a_fixes_file(capsys):
    write_table()
    assert main(AUDIT) == 0
    decide((3, {"action": "drop"}))
    sound = Path("fixes.json").read_text()
    for name, value in [("label", 4), ("columns", [1]), ("trusted", [7])]:
        fixes = json.loads(sound)
        fixes["data"]["table"][name] = value
        Path("fixes.json").write_text(json.dumps(fixes))
        for command in ("audit", "apply"):
            assert main([command, "t.csv", "--fixes", "fixes.json", "--out", "new.csv"]) == 1
            assert f"its option {name!r}" in capsys.readouterr().err
