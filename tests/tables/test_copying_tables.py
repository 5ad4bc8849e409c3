from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from openpyxl.styles import Font
from openpyxl.workbook.defined_name import DefinedName
from openpyxl.worksheet.table import Table as ExcelTable
from PIL import Image

from lightning_symnoise._tables import Edits, Reading, read_table, write_copy

# Row 0 takes the label of row 2, and row 1 goes.
EDITS = Edits("kind", {0: 2}, {1})


def copy(name, edits=EDITS, **options):
    out, reading = Path(f"fixed-{name}"), Reading(edits.label, **options)
    write_copy(read_table(Path(name), reading), reading, edits, out)
    return out


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
def test_a_csv_keeps_every_other_byte(encoding):
    def text(label, row):
        return (
            f'\ufeffSurvey\r\n\r\ncode;"note";kind;size\r\n007;"two\nlines; ""é""";{label};1,50\r\n'
            f';;;\r\n{row}009; x ;"a;b";3,0'
        ).encode(encoding)

    Path("t.csv").write_bytes(text("NA", '008;"gone\r\nfor good";NA;2\r\n'))
    assert copy("t.csv", encoding=encoding).read_bytes() == text('"a;b"', "")


def test_a_short_row_can_be_labelled():
    Path("t.csv").write_text("a,b,kind\n1,2\n3,4,x\n5,6,y\n")
    assert copy("t.csv").read_text() == "a,b,kind\n1,2,y\n5,6,y\n"


@pytest.mark.parametrize(("old", "new"), [(' , "kind" :1 ', ' , "kind" :7 '), ("", ', "kind": 7')])
def test_json_lines_keep_every_other_byte(old, new):
    start, end = '{"a":1.50,"in":{"kind":"\\u00e9}"}', '{"kind": 7, "a": 1e3}'
    Path("t.jsonl").write_bytes(f'{start}{old}}}\r\n\r\n{{"kind": 1}}\r\n{end}'.encode())
    assert copy("t.jsonl").read_bytes() == f"{start}{new}}}\r\n\r\n{end}".encode()


def test_parquet_keeps_its_types():
    columns = {
        "kind": pa.array(["a", "a", "b"]).dictionary_encode(),
        "count": pa.array([None, 2, 2**60 + 1]),
        "price": pa.array([Decimal("1.10")] * 3),
    }
    pq.write_table(pa.table(columns, metadata={"by": "me"}), "t.parquet")
    before, after = pq.read_table("t.parquet"), pq.read_table(copy("t.parquet"))
    assert after.schema.equals(before.schema, check_metadata=True)
    assert after.to_pylist() == [before.to_pylist()[0] | {"kind": "b"}, before.to_pylist()[2]]


def test_an_npz_keeps_its_other_arrays():
    x, rest = np.eye(3, dtype=np.float16), {"classes": list("abc"), "x_test": np.eye(3), "n": 5}
    np.savez_compressed("t.npz", x=x, kind=np.int8([0, 1, 2]), **rest)
    expected = {"x": x[[0, 2]], "kind": np.int8([2, 2]), **rest}
    with np.load(copy("t.npz")) as after:
        assert after.files == list(expected)
        for name, array in expected.items():
            np.testing.assert_array_equal(after[name], array, strict=True)


def test_a_workbook_keeps_its_sheets_formats_and_formulas():
    book = openpyxl.Workbook()
    sheet, other = book.active, book.create_sheet("Sums")
    sheet.title = "My data"
    sheet.append(["Survey"])
    sheet.append(["size", "kind", "twice"])
    for row, kind in enumerate(["a", "b", "007", "a"], 3):
        sheet.append([row / 2, kind, f"=A{row}*2"])
    sheet["A5"].number_format, sheet["B3"].font = "0.000", Font(bold=True)
    sheet["A6"].hyperlink = "other.xlsx"
    sheet.row_dimensions[6].height = 40
    sheet.merge_cells("A1:C1")
    sheet.merge_cells("D6:E6")
    sheet.add_table(ExcelTable(displayName="Rows", ref="A2:C6"))
    other.append(["=SUM('My data'!$A$3:$A$6)+A6", "='My data'!A4", '="A6"'])
    book.defined_names["last"] = DefinedName("last", attr_text="'My data'!$A$6")
    book.save("t.xlsx")

    book = openpyxl.load_workbook(copy("t.xlsx"))
    sheet = book["My data"]
    rows = [row[:3] for row in sheet.values][2:]
    assert rows == [(1.5, "007", "=A3*2"), (2.5, "007", "=A4*2"), (3, "a", "=A5*2")]
    assert sheet["A4"].number_format == "0.000" and sheet["B3"].font.bold
    assert sheet["A5"].hyperlink.target == "other.xlsx" and sheet.row_dimensions[5].height == 40
    assert set(map(str, sheet.merged_cells.ranges)) == {"A1:C1", "D5:E5"}
    assert sheet.tables["Rows"].ref == "A2:C5"
    sums = ("=SUM('My data'!$A$3:$A$5)+A6", "='My data'!#REF!", '="A6"')
    assert next(book["Sums"].values) == sums
    assert book.defined_names["last"].attr_text == "'My data'!$A$5"


def test_a_folder_is_copied_without_losing_a_namesake():
    for shade, name in enumerate(["f/a/1.png", "f/a/2.png", "f/b/1.png"]):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), shade).save(name)
    Path("f/notes.txt").write_text("mine")
    out = copy("f", EDITS._replace(label="label"))
    files = {p.relative_to(out).as_posix(): p.read_bytes() for p in out.rglob("*") if p.is_file()}
    sources = {"b/1-from-a.png": "f/a/1.png", "b/1.png": "f/b/1.png", "notes.txt": "f/notes.txt"}
    assert files == {name: Path(source).read_bytes() for name, source in sources.items()}
