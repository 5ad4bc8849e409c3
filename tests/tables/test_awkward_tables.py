"""Files and columns that can be taken for something else."""

import json
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from PIL import Image

from lightning_symnoise._commands.options import AuditOptions
from lightning_symnoise._commands.plan import make_plan
from lightning_symnoise._tables import Edits, Kind, Reading, read_table, write_copy

RANDOM = np.random.default_rng(0)
KINDS = ["a", "b", "c"] * 20
FRAME = pd.DataFrame({"size": RANDOM.random(60).round(3), "kind": KINDS})
# Row 0 takes the label of row 2, and row 1 goes.
EDITS = Edits("kind", {0: 2}, {1})
FIXED = FRAME.assign(kind=["c", *KINDS[1:]]).drop(1)


def plan(name, label="kind", **options):
    settings = AuditOptions(label=label, **options)
    return make_plan(read_table(Path(name), settings.reading), Path(name), settings)


def plan_with(more, **options):
    FRAME.assign(**more).to_csv("t.csv", index=False)
    return plan("t.csv", **options)


def warned(made):
    return {one.code: one.message for one in made.warnings(())}


def copy(name, edits=EDITS, **options):
    out, reading = Path(f"fixed-{name}"), Reading(edits.label, **options)
    write_copy(read_table(Path(name), reading), reading, edits, out)
    return out


def pictures(*names):
    for shade, name in enumerate(names):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), shade).save(name)


@pytest.mark.parametrize("dropped", [{1}, set()])
@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(1000, 1060, name="patient"),
        pd.RangeIndex(60, name="size"),
        pd.RangeIndex(600, 0, -10),
        pd.MultiIndex.from_arrays([range(60), KINDS], names=["visit", "ward"]),
    ],
)
def test_parquet_keeps_the_index_of_its_frame(index, dropped):
    FRAME.set_axis(index).to_parquet("t.parquet")
    expected = FRAME.assign(kind=["c", *KINDS[1:]]).set_axis(index).drop(index[list(dropped)])
    copied = pd.read_parquet(copy("t.parquet", EDITS._replace(dropped=dropped)))
    pd.testing.assert_frame_equal(copied, expected)


@pytest.mark.parametrize("separator", "\t,")
def test_stray_quotation_marks_join_no_rows(separator):
    rows = [["text", "kind"], ["x", "a"], ['"big', "a"], ["y", "b"], ['tv 32"', "b"], ["z", "a"]]
    lines = [separator.join(row) + "\n" for row in rows]
    Path("t.txt").write_text("".join(lines))
    options = {"quotes": False} if separator == "," else {}
    if options:
        with pytest.raises(ValueError, match=r"lines 3 to 5.*--no-quotes"):
            plan("t.txt")
        with pytest.raises(ValueError, match="--no-quotes"):
            copy("t.txt")
    assert plan("t.txt", **options).labels == list("aabba")
    assert copy("t.txt", EDITS._replace(donors={}), **options).read_text() == "".join(
        lines[:2] + lines[3:]
    )
    assert len(read_table(Path("t.txt"), Reading("kind", quotes=True))) == 3


def test_labels_that_are_formulas_keep_their_values():
    book = openpyxl.Workbook()
    book.active.append(["size", "kind"])
    for row in range(2, 6):
        book.active.append([row, f'=IF(A{row}>3,"big","small")'])
    book.save("bare.xlsx")
    with pytest.raises(ValueError, match="no saved values"):
        plan("bare.xlsx")
    # The values that a spreadsheet program would have saved.
    with zipfile.ZipFile("bare.xlsx") as bare, zipfile.ZipFile("t.xlsx", "w") as saved:
        for name in bare.namelist():
            xml = bare.read(name).decode().replace("<v/>", "<v></v>").replace("<v />", "<v></v>")
            for row, value in enumerate(["small", "small", "big", "big"], 2):
                xml = xml.replace(f'<c r="B{row}"', f'<c r="B{row}" t="str"')
                xml = xml.replace("<v></v>", f"<v>{value}</v>", 1)
            saved.writestr(name, xml)
    out = copy("t.xlsx")
    assert pd.read_excel(out).to_dict("list") == {"size": [2, 4, 5], "kind": ["big"] * 3}
    assert openpyxl.load_workbook(out).active["B3"].value == '=IF(A3>3,"big","small")'


def test_a_workbook_needs_no_settings_for_calculation():
    with pd.ExcelWriter("t.xlsx", engine="openpyxl") as writer:
        FRAME.to_excel(writer, index=False)
        writer.book.calculation = None
    assert pd.read_excel(copy("t.xlsx")).values.tolist() == FIXED.values.tolist()


@pytest.mark.parametrize(
    ("damaged", "cause"),
    [
        (FIXED[:-1], "58 rows in place of 59"),
        (FIXED.round(1), "'size' holds other values"),
        (FRAME.drop(1), "'kind' holds other values"),
        (FIXED[["kind"]], "'size' holds other values"),
    ],
)
def test_a_damaged_copy_is_not_left_behind(damaged, cause):
    FRAME.to_csv("t.csv", index=False)
    table = read_table(Path("t.csv"), Reading("kind"))
    table.write = lambda edits, out: damaged.to_csv(out, index=False)
    with pytest.raises(ValueError, match=f"did not read back.*{cause}"):
        write_copy(table, Reading("kind"), EDITS, Path("fixed.csv"))
    assert list(Path().iterdir()) == [Path("t.csv")]


@pytest.mark.parametrize("name", ["t.csv", "t.xlsx"])
def test_a_file_without_a_header_keeps_its_first_row(name):
    (FRAME.to_csv if name == "t.csv" else FRAME.to_excel)(name, header=False, index=False)
    for label in ("a", "kind", "2"):
        with pytest.raises(ValueError, match="--no-header"):
            plan(name, label)
    assert plan(name, "2", header=False).labels == KINDS
    out = copy(name, EDITS._replace(label="2"), header=False)
    copied = (pd.read_csv if name == "t.csv" else pd.read_excel)(out, header=None)
    assert copied.values.tolist() == FIXED.values.tolist()


def test_numbers_can_name_columns():
    FRAME.set_axis([0, 1], axis=1).to_csv("t.csv", index=False)
    assert plan("t.csv", "1").labels == KINDS


@pytest.mark.parametrize("separator", ", ")
def test_a_data_file_has_no_header(separator):
    FRAME.to_csv("t.data", sep=separator, header=False, index=False)
    assert plan("t.data", "2").labels == KINDS
    out = copy("t.data", EDITS._replace(label="2"))
    assert out.read_text() == FIXED.to_csv(sep=separator, header=False, index=False)


@pytest.mark.parametrize("separator", ",\t ")
def test_row_names_as_r_writes_them(separator):
    def text(frame):
        named = frame.set_axis([f"r{n}" for n in frame.index])
        return named.to_csv(sep=separator, index_label=False, quoting=2, lineterminator="\n")

    Path("t.txt").write_text(text(FRAME))
    made = plan("t.txt")
    assert (made.labels, made.ids[:2], list(made.roles)) == (KINDS, ["r0", "r1"], ["size"])
    assert copy("t.txt").read_text() == text(FIXED)


@pytest.mark.parametrize("ending", ["csv.gz", "csv.bz2", "csv.xz", "csv.zip"])
def test_a_compressed_file_gets_a_compressed_copy(ending):
    FRAME.to_csv(f"t.{ending}", index=False)
    assert pd.read_csv(copy(f"t.{ending}")).values.tolist() == FIXED.values.tolist()
    Path(f"t.{ending}").write_bytes(Path(f"t.{ending}").read_bytes()[:100])
    with pytest.raises(ValueError, match="unpacked"):
        plan(f"t.{ending}")


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("wrap", [lambda rows: rows, lambda rows: {"data": rows, "version": 1}])
def test_a_json_array_keeps_its_layout(wrap, indent):
    def text(frame):
        return json.dumps(wrap(frame.to_dict("records")), indent=indent)

    Path("t.json").write_text(text(FRAME))
    assert plan("t.json").labels == KINDS
    assert copy("t.json", EDITS._replace(dropped={1, 58, 59})).read_text() == text(FIXED[:-2])


def test_json_by_columns_says_how_to_save_it():
    FRAME.to_json("t.json")
    with pytest.raises(ValueError, match='orient="records"'):
        plan("t.json")


@pytest.mark.parametrize(
    "cells",
    [
        ["", "y", "z"] + ["x", "y", "z"] * 19,
        ["x", "y", "z", "X", "y", "z"] * 10,
        [np.nan, 2, 3] + [1, 2, 3] * 19,
    ],
    ids=["a gap", "two marks", "a gap in numbers"],
)
def test_a_near_copy_of_the_labels_is_left_out_by_name(cells):
    made = plan_with({"code": cells})
    assert made.roles["code"].kind is Kind.LEAK
    assert "'code'" in warned(made)["labels_among_features"]
    chosen = plan_with({"code": cells}, columns=["code", "size"])
    assert chosen.roles["code"].kind.used and "'code'" in warned(chosen)["column_gives_labels"]


def test_a_column_that_may_just_be_good_is_used_with_a_warning():
    score = np.tile([0, 1, 2], 20) + RANDOM.random(60)
    made = plan_with({"score": score, "guess": ["y", "y", "z"] + ["x", "y", "z"] * 19})
    assert all(role.kind.used for role in made.roles.values())
    assert "'score', 'guess' each" in warned(made)["column_gives_labels"]
    assert not warned(plan_with({"score": score + 2 * RANDOM.random(60)}))


def test_one_number_is_one_class():
    made = plan_with({"kind": ["0", "1", "1.0", "0.0", "-1.0"] * 12})
    assert made.labels[:5] == ["0", "1", "1", "0", "-1.0"]
    assert "--unlabelled -1" in warned(made)["minus_one_is_a_class"]
    assert "'1', '1.0'" in warned(made)["labels_alike"]
    made = plan("t.csv", unlabelled=["-1"])
    assert made.labels[4] == "" and "minus_one_is_a_class" not in warned(made)
    assert not warned(plan_with({"kind": [-1, 1] * 30}))


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (["0.2", "0.4", "1"], "ratings"),
        (["['a']", "['a', 'b']", "['b']"], "lists"),
        (["a", "a|b", "b"], "lists"),
    ],
)
def test_ratings_and_lists_are_classes_only_on_request(labels, cause):
    with pytest.raises(ValueError, match=f"{cause}.*--as-classes"):
        plan_with({"kind": labels * 20})
    assert plan("t.csv", as_classes=True).labels[:3] == labels


@pytest.mark.parametrize(
    "labels", [["[0, 5)", "[5, 9)"], ["Paris, France", "Lyon, France"], ["blue", "blue green"]]
)
def test_a_name_with_parts_is_no_list(labels):
    assert plan_with({"kind": labels * 30}).labels[:2] == labels


def test_splits_are_read_together_and_images_stay_in_theirs():
    inside = [f"{split}/{kind}/1.png" for split in ("train", "val") for kind in ("cat", "dog")]
    pictures(*(f"f/{name}" for name in [*inside, "test/1.png"]))
    made = plan("f", "label")
    assert (made.ids, made.labels) == (inside, ["cat", "dog"] * 2)
    assert "Skipped 'test'" in str(made)
    out = copy("f", Edits("label", {2: 1}, {0}))
    files = {one.relative_to(out).as_posix() for one in out.rglob("*.png")}
    assert files == {inside[1], inside[3], "val/dog/1-from-cat.png", "test/1.png"}


def test_a_train_beside_a_bus_is_a_class():
    pictures("f/train/1.png", "f/train/old/2.png", "f/bus/1.png", "f/bus/2.png")
    assert plan("f", "label").labels == ["bus", "bus", "train", "train"]


def test_images_that_are_not_found_stop_the_audit():
    names = [f"{row}.png" for row in range(60)]
    with pytest.raises(ValueError, match=r"60 of the 60 images in 'photo'.*--image-root"):
        plan_with({"photo": names})
    assert list(plan("t.csv", id="photo").roles) == ["size"]
    assert not plan("t.csv", ignore=["photo"]).roles.get("photo")
    pictures(*(f"images/{name}" for name in names))
    assert plan("t.csv", image_root="images").roles["photo"].kind is Kind.IMAGES
    Path("images/7.png").unlink()
    with pytest.raises(ValueError, match=r"1 of the 60 .* at index 7"):
        plan("t.csv", image_root="images")


def test_measurements_are_not_taken_for_ids():
    values, price = RANDOM.integers(100, 10**4, 60) / 100, np.arange(60) ** 2 + 99
    made = plan_with(
        {
            "weight": [f"{one}kg" for one in values],
            "balance": [f"{one}-" for one in values],
            "price": price,
            "mixed": [f"{one} {unit}" for one, unit in zip(values, ["g", "kg"] * 30, strict=True)],
        }
    )
    assert made.id is None and made.roles["mixed"].kind is Kind.MIXED_UNITS
    for name, expected in {"weight": values, "balance": -values, "price": price}.items():
        np.testing.assert_array_equal(made.roles[name].values, expected)
    # In a table that is sorted by class, it would vouch for every label.
    assert plan_with({"kind": sorted(KINDS), "serial": price}).id == "serial"
