import csv
from pathlib import Path

import pytest

from lightning_symnoise._export import csv as _csv
from tests.report.made import random_report, small_report


def read(report):
    report.to_csv("report.csv")
    with open("report.csv", newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_every_kind_of_row():
    small_report().to_csv("report.csv")
    assert Path("report.csv").read_text(encoding="utf-8").splitlines() == [
        "index,id,label,suggested,score,flagged,action,label_name,suggested_name",
        "2,12,2,0,1,true,drop,émeu,cat",
        "1,11,1,2,0.75,true,relabel,dog,émeu",
        "5,15,1,2,0.75,true,review,dog,émeu",
        "0,10,0,0,0.125,false,keep,cat,cat",
        "3,13,,1,0,false,keep,,dog",
        "4,14,,,0,false,keep,,",
    ]


def test_the_order_is_a_stable_sort_across_chunks(monkeypatch):
    monkeypatch.setattr(_csv, "_ROWS_AT_ONCE", 64)
    report = random_report(1_000)
    rows, scores = read(report), report.score.tolist()
    order = sorted(range(1_000), key=lambda row: -scores[row])
    assert [int(row["index"]) for row in rows] == order
    assert [int(row["id"]) for row in rows] == report.ids[order].tolist()
    assert [float(row["score"]) for row in rows] == pytest.approx([scores[row] for row in order])


def test_no_rows_give_the_header():
    random_report(0).to_csv("report.csv")
    assert Path("report.csv").read_text() == "index,id,label,suggested,score,flagged,action\n"


def test_a_class_without_a_name_goes_by_its_number():
    assert read(small_report(class_names=["cat", "dog"]))[0]["label_name"] == "2"


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t1", "\r=1", "-1\n"])
def test_a_formula_becomes_text(text):
    row = read(small_report(ids=[text] * 6, class_names=[text] * 3))[0]
    assert [row["id"], row["label_name"], row["suggested_name"]] == [f"'{text}"] * 3


@pytest.mark.parametrize("text", ["007", "NA", "-1", "+2.5", 'a,"b"\n=c', "a\rb", "a=b", "猫", ""])
def test_other_text_is_kept_exactly(text):
    row = read(small_report(ids=[text] * 6, class_names=[text] * 3))[0]
    assert [row["id"], row["label_name"], row["suggested_name"]] == [text] * 3


def test_a_file_name_that_is_not_utf8_is_spelt_out():
    assert read(small_report(ids=["a\udcff"] * 6))[0]["id"] == r"a\udcff"


TEXTS = ["=SUM(A1) is the total", 'a "b",\nc', "猫", "", "x" * 5_000, "one two three four"]


@pytest.mark.parametrize(
    "form", [str, lambda text: (text, 1), lambda text: {"id": "a", "body": text, "n": 1}]
)
def test_texts_come_last_and_stay_text(form):
    rows = read(small_report(_samples=lambda row: form(TEXTS[row])))
    assert list(rows[0]) == [*read(small_report())[0], "text"]
    assert {int(row["index"]): row["text"] for row in rows} == dict(
        enumerate([f"'{TEXTS[0]}", *TEXTS[1:]])
    )


@pytest.mark.parametrize("sample", [[1.0, 2.0], {"colour": "dark red", "size": 3}, None])
def test_other_samples_give_no_text(sample):
    assert "text" not in read(small_report(_samples=lambda row: sample))[0]


def test_a_text_that_cannot_be_loaded_costs_only_its_cell():
    with pytest.warns(UserWarning, match="1 of the texts.*row 0"):
        rows = read(small_report(_samples=lambda row: f"text {1 // row}"))
    assert [row["index"] for row in rows if not row["text"]] == ["0"]
