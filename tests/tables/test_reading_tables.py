import csv
import json
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from PIL import Image

from lightning_symnoise._tables import (
    Kind,
    Reading,
    Role,
    Table,
    assign_roles,
    build_matrix,
    classes_of,
    doubts,
    read_table,
)
from lightning_symnoise._tables import table as _table
from lightning_symnoise._tables.formats import folder
from lightning_symnoise._tables.formats import text as _text

CLEAN = 'size,town,kind\n1.5,"a, b",NA\n,Zoë,None\n2.25,c,007\n1200,c,NA\n'
KINDS = ["NA", "None", "007", "NA"]
TOWNS = ["a, b", "Zoë", "c", "c"]
SIZES = [1.5, np.nan, 2.25, 1200]
MESSY = {
    "clean": CLEAN,
    "semicolons": "size;town;kind\n1,5;a, b;NA\n;Zoë;None\n2,25;c;007\n1.200;c;NA\n",
    "tabs": CLEAN.replace(",", "\t").replace('"a\t b"', "a, b"),
    "spaced": CLEAN.replace(",", ", ").replace(",  b", ", b"),
    "mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,\n"),
    "title": "Survey; spring\nMade by,Zoë\n\n" + CLEAN,
    "padded title": "Kind,,\n,,\n" + CLEAN,
    "stated separator": "sep=,\n" + CLEAN,
    "upper case": CLEAN.replace("kind", " KIND "),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "repeated header": CLEAN.replace("2.25", "size,town,kind\n2.25"),
    "units": CLEAN.replace("kind\n", "kind\ncm,,-\n"),
    "footnote": CLEAN + "\nSource: our survey\n",
    "total": CLEAN + "Total,3,\n",
    "thousands": CLEAN.replace("1200", '"$1,200"').replace("\n,", "\nn/a,"),
}


def read(text, name="t.csv", label="kind", **options):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_table(Path(name), Reading(label, **options))


def roles_of(columns, labels=None, forced=()):
    table = Table({k: [str(cell) for cell in v] for k, v in columns.items()}, None)
    labels = labels or ["a", "b"] * (len(table) // 2)
    return assign_roles(table, list(columns), labels, Path(), set(forced))


def assert_same_as_clean(table):
    assert table.texts(table.find("kind", "--label")) == KINDS
    assert table.texts("town") == TOWNS
    size = assign_roles(table, ["size"], KINDS, Path(), set())["size"]
    np.testing.assert_array_equal(size.values, SIZES)


@pytest.mark.parametrize("name", MESSY)
def test_a_messy_file_reads_as_the_clean_one(name):
    assert_same_as_clean(read(MESSY[name]))


def test_every_format_reads_alike():
    frame = pd.DataFrame({"size": SIZES, "town": TOWNS, "kind": KINDS})
    with pd.ExcelWriter("t.xlsx") as book:
        pd.DataFrame({"about": ["nothing"]}).to_excel(book, sheet_name="Cover")
        frame.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)
        book.sheets["Data"]["A1"] = "A title"
    frame.to_parquet("t.parquet")
    frame.to_json("t.jsonl", orient="records", lines=True)
    np.savez("t.npz", size=SIZES, town=TOWNS, kind=KINDS)
    for name in ("t.xlsx", "t.parquet", "t.jsonl", "t.npz"):
        assert_same_as_clean(read_table(Path(name), Reading("Kind")))


def test_random_cells_survive_any_separator():
    random = np.random.default_rng(0)
    for separator in ",;\t|" * 5:
        rows = [
            ["x" + "".join(random.choice(list('a ,;\t|"\né'), 4)) for _ in "abc"] for _ in "12345"
        ]
        with open("t.csv", "w", newline="", encoding="utf-8") as file:
            csv.writer(file, delimiter=separator).writerows([["a", "kind", "c"], *rows])
        columns = read_table(Path("t.csv"), Reading("kind")).columns.values()
        assert list(map(list, zip(*columns, strict=True))) == rows


def test_another_encoding_is_refused_until_it_is_named():
    with pytest.raises(ValueError, match="--encoding cp1252"):
        read(CLEAN.encode("cp1252"))
    assert_same_as_clean(read(CLEAN.encode("cp1252"), encoding="cp1252"))


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("t.csv", "", "empty"),
        ("t.csv", "a,kind\n", "no rows"),
        ("t.csv", CLEAN + "1,5,c,NA\n", "Line 6 .* 4 cells"),
        ("t.csv", CLEAN + '1,"c,NA\n2,c,NA\n', "line 6 .* quotation mark"),
        ("t.jsonl", '{"kind": 1}\n{"kind":\n', "Line 2 .* not valid JSON"),
        ("t.jsonl", "[1]\n", "holds 1. Each row"),
        ("t.xlsx", CLEAN, "not an .xlsx"),
        ("t.parquet", CLEAN, "not a Parquet"),
        ("t.npz", CLEAN, "numpy.savez"),
        ("t.xls", CLEAN, "Save it as"),
    ],
)
def test_a_bad_file_names_its_cause(name, text, cause):
    with pytest.raises(ValueError, match=cause):
        read(text, name)


@pytest.mark.parametrize("wrong", ["sort", "NA", None])
def test_a_wrong_name_gets_the_columns(wrong):
    with pytest.raises(ValueError, match="'size', 'town', 'kind'"):
        read("A title\n" + MESSY["semicolons"], label=wrong).find(wrong, "--label")


def test_an_unquoted_tsv_keeps_its_quotation_marks():
    assert read('text\tkind\n"Hi" she said\ta\n', "t.tsv").columns["text"] == ['"Hi" she said']


def test_two_sheets_with_the_label_need_a_choice():
    book = openpyxl.Workbook()
    for sheet in (book.active, book.create_sheet("Other")):
        sheet.append(["size", "kind"])
        sheet.append([1, sheet.title])
    book.save("t.xlsx")
    with pytest.raises(ValueError, match="--sheet"):
        read_table(Path("t.xlsx"), Reading("kind"))
    assert read_table(Path("t.xlsx"), Reading("kind", sheet="other")).columns["kind"] == ["Other"]


def test_an_npz_offers_its_features_and_not_its_other_labels():
    x = np.zeros((3, 2))
    np.savez("t.npz", x=x, y=[0, 1, 2], noisy=[0, -1, 2], x_test=x, classes=["a", "b", "c"])
    table = read_table(Path("t.npz"), Reading("noisy"))
    assert (table.features, list(table.columns)) == (["x"], ["x", "y", "noisy"])
    assert table.columns["noisy"] == ["a", "", "c"]


def test_lists_of_numbers_are_vectors():
    frame = pd.DataFrame({"v": [[1.0, 2.0], [3.0, 4.0]], "kind": ["a", "b"]})
    frame.to_parquet("t.parquet")
    Path("t.jsonl").write_text("\n".join(map(json.dumps, frame.to_dict("records"))))
    for name in ("t.parquet", "t.jsonl"):
        assert read_table(Path(name), Reading("kind")).columns["v"].tolist() == [[1, 2], [3, 4]]


def test_a_folder_skips_and_lists_what_is_no_picture():
    for name in ("f/cat/1.png", "f/007/deep/2.jpg", "f/loose.png", "f/.hidden/3.png"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.effect_noise((64, 64), 50).save(name)
    Path("f/cat/cut.jpg").write_bytes(Path("f/007/deep/2.jpg").read_bytes()[:900])
    Path("f/cat/Thumbs.db").write_text("x")
    table = read_table(Path("f"), Reading())
    assert table.columns == {"file": ["007/deep/2.jpg", "cat/1.png"], "label": ["007", "cat"]}
    skipped = [note.split("'")[1] for note in table.notes]
    assert skipped == [".hidden/3.png", "cat/Thumbs.db", "cat/cut.jpg", "loose.png"]
    Image.new("L", (8, 8)).save("f/cat/1.png")
    assert read_table(Path("f"), Reading()).digest() != table.digest()


def test_input_past_a_limit_is_refused(monkeypatch):
    monkeypatch.setattr(_table, "MOST_ROWS", 3)
    with pytest.raises(ValueError, match="more than 3 rows"):
        read(CLEAN)
    monkeypatch.setattr(_text, "MOST_TEXT_MB", 0)
    with pytest.raises(ValueError, match="limit is 0 MB"):
        read(b"\xff")
    monkeypatch.setattr(folder, "MOST_FILES", 0)
    with pytest.raises(ValueError, match="more than 0 files"):
        read_table(Path(), Reading())


def test_each_column_gets_its_role():
    random, rows = np.random.default_rng(0), range(40)
    cases = {
        "row": (random.permutation(40), Kind.ID),
        "customerId": (random.integers(0, 9, 40), Kind.ID),
        "code": ([f"x{n}" for n in rows], Kind.ID),
        "heat index": (random.integers(0, 9, 40), Kind.NUMBERS),
        "income": (random.integers(0, 10**7, 40), Kind.NUMBERS),
        "weight": (["unknown", *random.random(39)], Kind.NUMBERS),
        "region": (random.choice(["NA", "EU", ""], 40), Kind.CATEGORIES),
        "review": ([f"it is {n} times as good" for n in rows], Kind.TEXT),
        "chinese": ([f"很好{n}" for n in rows], Kind.TEXT),
        "day": ([f"{n % 28 + 1}/02/2024" for n in rows], Kind.DATES),
        "named": ([f"{n % 9 + 1} Sep 2024" for n in rows], Kind.DATES),
        "diary": ([f"2024-01-02 saw {n} birds" for n in rows], Kind.TEXT),
        "either": ([f"{n % 9 + 1}/02/2024" for n in rows], Kind.UNCLEAR_DATES),
        "copy": ([7, 9] * 20, Kind.LEAK),
        "remark": (["look at this"] + [""] * 39, Kind.REMARKS),
        "void": ([""] * 40, Kind.CONSTANT),
    }
    columns = {name: cells for name, (cells, _) in cases.items()}
    roles = roles_of(columns)
    assert {n: role.kind for n, role in roles.items()} == {n: k for n, (_, k) in cases.items()}
    assert roles["day"].values[:2].tolist() == [0, 86_400]
    assert "'unknown'" in roles["weight"].note
    assert roles_of(columns, forced=["customerId"])["customerId"].kind is Kind.NUMBERS


def test_labels_that_look_alike_are_pointed_out():
    def doubted(cells):
        return doubts(cells, classes_of(cells))

    spaces, case = (message for _, message in doubted(["cat", "cat ", "Dog", "dog", ""]))
    assert "'cat', 'cat '" in spaces and "'Dog', 'dog'" in case
    assert not list(doubted(["NA", "None", "007", "7"]))
    assert [code for code, _ in doubted(["-1", "cat", "dog"])] == ["minus_one_is_a_class"]


def test_a_wide_embedding_leaves_measurements_their_weight():
    roles = [Role(Kind.VECTORS, np.zeros((2, 384))), *[Role(Kind.NUMBERS, np.array([1.0, 3]))] * 6]
    assert (build_matrix(roles).features[0] != 0).mean() == pytest.approx(1 / 3)
