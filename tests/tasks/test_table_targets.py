"""`symnoise audit` and `symnoise apply` on tables of tags and of numbers."""

import json
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from lightning_symnoise import NoiseReport
from lightning_symnoise._commands.options import AuditOptions
from lightning_symnoise._commands.targets import label_columns, targets_of, write_edited
from lightning_symnoise._tables import read_table
from lightning_symnoise._tables.table import Cell
from lightning_symnoise.cli import main
from tests.tasks.planted import planted

TAGS = ["blue", "dark red", "green", "pink"]
SAVED = "out/report.safetensors"
ROWS = 160


@pytest.fixture(autouse=True)
def _here(monkeypatch, tmp_path, short_audit):
    monkeypatch.chdir(tmp_path)


@cache
def data_of(task):
    return planted(task, ROWS)


def csv_text(task, targets, rows=range(ROWS)):
    if task == "regression":
        cells = [f"${100 + 10 * value:.2f}" for value in targets.tolist()]
    else:
        cells = ["|".join(np.array(TAGS)[row > 0]) for row in targets.numpy()]
    features = [",".join(f"{x:.3f}" for x in row) for row in data_of(task).x[:, :4].tolist()]
    return "id,a,b,c,d,y\r\n" + "".join(f'r{n},{features[n]},"{cells[n]}"\r\n' for n in rows)


def run(line):
    assert not main(line.split())


def targets_in(path, task, **options):
    settings = AuditOptions(task=task, **options)
    table = read_table(Path(path), settings.reading)
    return table, settings, targets_of(table, label_columns(table, settings), settings)


@pytest.mark.parametrize("task", ["multilabel", "regression"])
def test_two_rounds_from_a_table_to_its_mended_copy(task, capsys):
    data = data_of(task)
    Path("t.csv").write_bytes(csv_text(task, data.y).encode())
    true = targets_in(_written("true.csv", csv_text(task, data.true)), task, label="y")[2].values
    run("audit t.csv --label y --out out" + " --task multilabel" * (task == "multilabel"))
    assert ("4 tags" if task == "multilabel" else "regression with 1") in capsys.readouterr().out
    report = NoiseReport.load(SAVED)
    assert report.task == task
    assert report.flagged[data.wrong].float().mean() > 0.7

    run(f"apply t.csv --fixes {SAVED} --policy relabel --out ours.csv")
    ours = targets_in("ours.csv", task, label="y")[2].values
    far = np.abs(ours - true).max(1) > (5 if task == "regression" else 0)
    assert far.sum() < data.wrong.sum() / 2
    before, after = (Path(name).read_text().splitlines()[1:] for name in ("t.csv", "ours.csv"))
    assert [a != b for a, b in zip(before, after, strict=True)] == report.flagged.tolist()

    first, second = (rows.tolist() for rows in data.wrong.nonzero()[:, 0].chunk(2))
    dropped = int((~data.wrong).nonzero()[0])
    report.decide(first, true[first]).decide([dropped], [False]).save_fixes("fixes.json")
    run("apply t.csv --fixes fixes.json --out half.csv")
    run("audit half.csv --fixes fixes.json --out again")
    again = NoiseReport.load("again/report.safetensors")
    assert not again.flagged[[again.ids.index(f"r{row}") for row in first]].any()
    rows = [again.ids.index(f"r{row}") for row in second]
    again.decide(rows, true[second]).save_fixes("fixes.json")

    kept = [row for row in range(ROWS) if row != dropped]
    for source in ("t.csv", "half.csv"):
        run(f"apply {source} --fixes fixes.json --out all-{source}")
        text, wanted = Path(f"all-{source}").read_bytes().decode(), csv_text(task, data.true, kept)
        assert _sorted_tags(text) == _sorted_tags(wanted)

    _written("other.csv", csv_text(task, data.y.roll(1, 0)))
    assert main(["apply", "other.csv", "--fixes", "fixes.json", "--out", "no.csv"])
    assert "another target" in capsys.readouterr().err
    assert not Path("no.csv").exists()


def _written(name, text):
    Path(name).write_bytes(text.encode())
    return name


def _sorted_tags(text):
    """An added tag comes last."""
    return [sorted(piece.split("|")) for piece in text.split('"')]


def test_columns_of_tags_are_found_by_a_pattern_and_a_copy_is_left_out(capsys):
    data = data_of("multilabel")
    frame = pd.DataFrame(data.y.bool().numpy()).add_prefix("tag_")
    frame = frame.join(pd.DataFrame(data.x.numpy()).add_prefix("x"))
    frame.assign(no_1=1 - frame["tag_1"]).to_parquet("t.parquet")
    run("audit t.parquet --labels tag_* --out out")
    assert "(repeat the labels): 'no_1'" in capsys.readouterr().out
    run(f"apply t.parquet --fixes {SAVED} --policy relabel --out copy.parquet")
    copy = pd.read_parquet("copy.parquet")
    assert (copy.filter(like="tag_") != data.true.bool().numpy()).sum(
        axis=None
    ) < data.wrong.sum() / 2
    assert copy.filter(like="x").equals(frame.filter(like="x"))
    assert copy["tag_0"].dtype == bool


SWAP = {0: ((0, 1, 0), (2, 0, 1))}  # row 0 loses the first tag, and gains the third
CHANGE = {0: ((0, 0, -1234.5),)}


def edited(path, task, edits, **options):
    table, settings, targets = targets_in(path, task, **options)
    out = Path(f"copy-{path}")
    write_edited(table, replace(settings, task=targets.task), targets, edits, {2}, out)
    return out


@pytest.mark.parametrize(
    ("task", "old", "other", "new"),
    [
        ("multilabel", "a|b", "c", "b|c"),
        ("multilabel", "a b", "c", "b c"),
        ("multilabel", '"a, b b"', "c", '"b b, c"'),
        ("multilabel", "a", '"b,c"', "c"),
        ("multilabel", "\"['a', 'b, b']\"", "['c']", "\"['b, b', 'c']\""),
        ("multilabel", "['a' 'b']", "['c']", "['b' 'c']"),
        ("multilabel", '"[""a"",""b""]"', '"[""c""]"', '"[""b"",""c""]"'),
        ("multilabel", "[3]", '"[4, 5]"', "[5]"),
        ("multilabel", '"[1, 1, 0]"', '"[0, 0, 1]"', '"[0, 1, 1]"'),
        ("regression", "3.25", "4", "-1234.50"),
        ("regression", '"3,5"', '"4,25"', '"-1234,5"'),
        ("regression", "(3) ", "n/a", "-1234.5"),
        ("regression", "3 kg", "4 kg", "-1234.5 kg"),
        ("regression", '"[3.5, 1e-3]"', '"[4, 2]"', '"[-1234.5, 1e-3]"'),
    ],
)
def test_a_text_cell_keeps_its_style(task, old, other, new):
    lines = "x,y,z\n1,{},a\n2,{}, b\n"
    _written("t.csv", lines.format(old, other) + f"3,{other},c\n")
    out = edited("t.csv", task, SWAP if task == "multilabel" else CHANGE, label="y")
    assert out.read_text() == lines.format(new, other)


def test_columns_of_marks_keep_their_spelling():
    _written("t.csv", "x,a,b,c\n1,Yes,,0.0\n2,No,1,0.0\n3,No,-1,0.0\n4,,0,1.0\n")
    out = edited("t.csv", "multilabel", SWAP, labels=["a", "b", "c"])
    assert out.read_text() == "x,a,b,c\n1,No,,1.0\n2,No,1,0.0\n4,,0,1.0\n"


@pytest.mark.parametrize("ending", ["jsonl", "parquet"])
@pytest.mark.parametrize(
    ("task", "cells", "new"),
    [
        ("multilabel", [["a", "b"], ["c"], [], None], ["b", "c"]),
        ("multilabel", [[3], [4, 5], [], [4]], [5]),
        ("multilabel", [[3, 4], [4, 5], [3, 5], [3, 4]], [4, 5]),
        ("multilabel", [[1, 1, 0], [0, 0, 1], [0, 0, 0], None], [0, 1, 1]),
        ("multilabel", [[True, True, False], [False] * 3] * 2, [False, True, True]),
        ("multilabel", ["a;b", "c", "", "a"], "b;c"),
        ("regression", [3.5, 4.0, 5.0, None], -1234.5),
        ("regression", [[3.5, 0.1], [4.0, 0.2]] * 2, [-1234.5, 0.1]),
    ],
)
def test_a_typed_cell_keeps_its_type(ending, task, cells, new):
    import pyarrow as pa
    import pyarrow.parquet as pq

    rows = [{"x": number, "y": cell} for number, cell in enumerate(cells)]
    if ending == "jsonl":
        _written("t.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    else:
        pq.write_table(pa.Table.from_pylist(rows), "t.parquet")
    out = edited(f"t.{ending}", task, SWAP if task == "multilabel" else CHANGE, label="y")
    if ending == "jsonl":
        copy = list(map(json.loads, out.read_text().splitlines()))
    else:
        copy = pq.read_table(out).to_pylist()
    assert repr(copy) == repr([{"x": 0, "y": new}, rows[1], rows[3]])


def test_a_workbook_keeps_its_types():
    book = openpyxl.Workbook()
    for row in [("x", "a", "b", "c"), (1, True, 3.5, 0), (2, False, 4, 1), (3, True, 5, 1)]:
        book.active.append(row)
    book.save("t.xlsx")
    out = edited("t.xlsx", "multilabel", {0: ((0, 1, 0), (1, 0, 1))}, labels=["a", "c"])
    assert repr(list(openpyxl.load_workbook(out).active.values)[1]) == "(1, False, 3.5, 1)"
    out.unlink()
    out = edited("t.xlsx", "regression", CHANGE, label="b")
    assert list(openpyxl.load_workbook(out).active.values)[1:] == [
        (1, True, -1234.5, 0),
        (2, False, 4, 1),
    ]


def test_arrays_keep_their_types_and_their_negative_numbers():
    hot, counts = np.array([[1, 1, 0], [0, 1, 0], [0, 0, 1]], np.uint8), np.array([-3, -4, 5])
    np.savez("t.npz", x=np.eye(3), hot=hot, counts=counts)
    with np.load(edited("t.npz", None, SWAP, label="hot")) as copy:
        assert (copy["hot"].tolist(), copy["hot"].dtype) == ([[0, 1, 1], [0, 1, 0]], np.uint8)
    Path("copy-t.npz").unlink()
    with pytest.raises(ValueError, match="whole numbers"):
        edited("t.npz", "regression", CHANGE, label="counts")
    with np.load(edited("t.npz", "regression", {0: ((0, -3, -7.0),)}, label="counts")) as copy:
        assert copy["counts"].tolist() == [-7, -4]


def test_our_estimate_has_the_columns_decimals():
    _written("t.csv", "a,b\n10,0.25\n20,1.5\n")
    targets = targets_in("t.csv", None, labels=["a", "b"])[2]
    assert targets.rounded(((0, 10, 12.678), (1, 0.25, 0.678))) == ((0, 10, 13), (1, 0.25, 0.68))


def test_a_copy_whose_targets_read_back_wrong_is_not_written(monkeypatch):
    _written("t.csv", "x,y\n1,3.5\n2,4\n3,5\n")
    monkeypatch.setattr("lightning_symnoise._tables.target_cells.Cell", lambda *_: Cell("7", 7))
    with pytest.raises(ValueError, match="did not read back"):
        edited("t.csv", "regression", CHANGE, label="y")
    assert [one.name for one in Path().iterdir()] == ["t.csv"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--label count", "--task regression"),
        ("--label rating", "--task regression"),
        ("--label tags", "--task multilabel"),
        ("--labels hot cold", "No row has more than one 1"),
        ("--labels hot count --task multilabel", "'count' has"),
        ("--labels count tags", "'tags' has"),
        ("--labels hot cold --task multiclass", "one column"),
        ("--labels hot nothing*", "There is no column"),
        ("--labels hot cold --label count", "not both"),
        ("--label rating --task regression --trusted 1", "does not suit"),
    ],
)
def test_a_table_that_leaves_a_doubt_is_refused(options, cause, capsys):
    rows = (f"{n},{n % 3}.5,{['a|b', 'b|a', 'a'][n % 3]},{n % 2},{1 - n % 2}\n" for n in range(12))
    _written("t.csv", "count,rating,tags,hot,cold\n" + "".join(rows))
    assert main(f"audit t.csv --out out {options}".split())
    assert cause in capsys.readouterr().err
