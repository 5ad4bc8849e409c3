import csv
import gzip
import json
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from lightning_symnoise import NoiseReport
from lightning_symnoise._review import identity_of
from lightning_symnoise._review.fixes_file import header
from lightning_symnoise.cli import main
from tests.data import tiny_models

NAMES = ["NA", "007", "=1+1"]
WRONG = [3, 40, 77, 110]
AUDIT = ["audit", "t.csv", "--label", "Kind", "--out", "out"]
SAVED = "out/report.safetensors"


@pytest.fixture(autouse=True)
def _quick(monkeypatch, tmp_path):
    monkeypatch.setattr("lightning_symnoise._audit.training._FEWEST_STEPS", 1)
    monkeypatch.setattr("lightning_symnoise._audit.training._MOST_EPOCHS", 8)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def write_table(wrong=WRONG, name="t.csv"):
    random, lines = np.random.default_rng(0), ["id,a,b,note,kind"]
    for row in range(150):
        a, b = random.normal([8 * (row % 3 == 1), 8 * (row % 3 == 2)])
        kind = NAMES[(row + (row in wrong)) % 3]
        lines.append(f"r{row:03},{a:.2f},{b:.2f},<b>bold</b>{row % 2},{kind}")
    Path(name).write_text("\n".join(lines) + "\n")
    return Path(name).read_text()


def ranked():
    with open("out/report.csv", newline="") as file:
        return list(csv.DictReader(file))


def decide(*decisions):
    report = NoiseReport.load(SAVED)
    entries = [
        {"index": row, "id": report.ids[row], "label": int(report.labels[row]), **rest}
        for row, rest in decisions
    ]
    Path("fixes.json").write_text(json.dumps(header(identity_of(report)) | {"decisions": entries}))


def refused(capsys, *arguments):
    assert main(list(arguments)) == 1
    return capsys.readouterr().err


def test_a_messy_table_gives_the_clean_report_in_the_users_words(capsys):
    text = write_table()
    assert main(AUDIT) == 0
    printed, rows = capsys.readouterr().out, ranked()
    assert "Ids: 'id'" in printed and "Used as numbers: 'a', 'b'" in printed
    assert sorted(int(row["index"]) for row in rows[:4]) == WRONG
    found = next(row for row in rows if row["index"] == "40")
    assert (found["id"], found["label"], found["suggested"]) == ("r040", "'=1+1", "007")
    page = Path("out/report.html").read_text()
    assert "bold" in page and "<b>bold" not in page

    messy = text.replace(",", ";").replace(".", ",").replace("\n", "\r\n\r\n")
    Path("t.csv").write_bytes(f"\ufeffA title\r\n{messy}".encode())
    assert main(AUDIT) == 0
    assert ranked() == rows


def test_review_recalibrate_and_apply(capsys, monkeypatch):
    text = write_table()
    assert main([*AUDIT, "--ignore", "note"]) == 0
    to = NoiseReport.load(SAVED).class_names.index("007")
    checks = [(row, {"action": "keep", "spot_check": True}) for row in range(10, 30)]
    decide(
        (3, {"action": "keep"}),
        (40, {"action": "relabel", "to": to}),
        (77, {"action": "drop"}),
        *checks,
    )
    fixes = Path("fixes.json").read_bytes()

    with monkeypatch.context() as patch:
        patch.setattr("lightning_symnoise._commands.audit.audit", None)
        assert main(["audit", "t.csv", "--fixes", "fixes.json", "--out", "out"]) == 0
    assert NoiseReport.load(SAVED).noise_rate_interval is not None
    assert main([*AUDIT, "--seed", "1", "--id", "ID"]) == 0
    actions = {row["id"]: row["action"] for row in ranked()}
    assert [actions[one] for one in ("r003", "r040", "r077")] == ["keep", "relabel", "drop"]

    assert main(["apply", "t.csv", "--fixes", "fixes.json", "--out", "fixed.csv"]) == 0
    expected = write_table([3, 77, 110], "expected.csv").splitlines()
    assert Path("fixed.csv").read_text().splitlines() == expected[:78] + expected[79:]
    assert (Path("t.csv").read_text(), Path("fixes.json").read_bytes()) == (text, fixes)

    assert main(["audit", "fixed.csv", "--fixes", "fixes.json", "--out", "again"]) == 0
    assert 3 in NoiseReport.load("again/report.safetensors").decided


def test_apply_takes_a_reports_proposals_and_only_for_its_table(capsys):
    top, *lines = write_table(range(10, 150, 5)).splitlines()
    assert main(AUDIT) == 0
    apply = ["apply", "t.csv", "--fixes", SAVED, "--out"]
    assert main([*apply, "fixed.csv"]) == 0
    report = NoiseReport.load(SAVED)
    labels = [line.rpartition(",")[2] for line in Path("fixed.csv").read_text().splitlines()[1:]]
    assert labels == [report.class_names[k] for k in report.corrected]
    assert not report.corrected.equal(report.labels)

    assert "already exists" in refused(capsys, *apply, "t.csv")
    assert "already exists" in refused(capsys, *apply, "fixed.csv")
    assert "must end in .csv" in refused(capsys, *apply, "new.xlsx")
    # These two rows have one label, so only their other cells show the swap.
    lines[0], lines[6] = lines[6], lines[0]
    Path("t.csv").write_text("\n".join([top, *lines]))
    assert main([*apply, "new.csv"]) == 0
    old, new = (sorted(Path(name).read_text().splitlines()) for name in ("fixed.csv", "new.csv"))
    assert old == new
    assert main([*apply, "clean.csv", "--policy", "clean"]) == 0
    waiting = int((report.action == 3).sum())
    assert len(Path("clean.csv").read_text().splitlines()) == len(new) - waiting < len(new)


def test_mistakes_are_refused_before_anything_is_written(capsys):
    text = write_table()
    assert "'id', 'a', 'b', 'note', 'kind'" in refused(capsys, *AUDIT, "--label", "sort")
    assert "only once" in refused(capsys, *AUDIT, "--label", "id")
    assert "use --group" in refused(capsys, *AUDIT, "--id", "note")
    assert "'007', '=1+1', 'NA'" in refused(capsys, *AUDIT, "--trusted", "7")
    assert "No column" in refused(capsys, *AUDIT, "--ignore", "a", "b", "note")
    assert not Path("out").exists()
    Path("report.csv").write_text(text)
    assert "already holds report.csv" in refused(capsys, *AUDIT, "--out", ".")
    assert "is an input" in refused(capsys, "audit", "report.csv", "--label", "kind", "--out", ".")
    assert Path("report.csv").read_text() == text


def test_text_beside_numbers(capsys, tmp_path):
    pytest.importorskip("transformers")
    random = np.random.default_rng(1)
    top, *lines = write_table().replace("NA\n", "na\n", 1).splitlines()
    for row, line in enumerate(lines):
        words = [tiny_models.WORDS[row % 3]] * 8 + list(random.choice(tiny_models.WORDS, 3))
        lines[row] = f"{line},{' '.join(words)}"
    Path("t.csv").write_text("\n".join([f"{top},story", *lines]))
    model = tiny_models.text_model(tmp_path / "model")
    assert main([*AUDIT, "--model", model, "--trusted", "na", "--group", "id"]) == 0
    printed = capsys.readouterr().out
    assert "Used as text: 'story'" in printed and "'NA', 'na'" in printed
    assert len({int(row["index"]) for row in ranked()[:6]} & set(WRONG)) >= 3
    assert NoiseReport.load(SAVED).trusted_classes == (3,)


def test_a_folder_of_pictures(capsys, tmp_path, monkeypatch):
    pytest.importorskip("transformers")
    # An epoch of so few rows is one step.
    monkeypatch.setattr("lightning_symnoise._audit.training._FEWEST_STEPS", 60)
    monkeypatch.setattr("lightning_symnoise._audit.training._MOST_EPOCHS", 60)
    random = np.random.default_rng(0)
    for row in range(80):
        folder = Path("f", ["red", "blue"][(row + (row == 6)) % 2])
        folder.mkdir(parents=True, exist_ok=True)
        pixels = random.integers(0, 50, (9, 12, 3)) + [[200, 0, 0], [0, 0, 200]][row % 2]
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{row}.png")
    Path("f/red/bad.png").write_text("no picture")
    model = tiny_models.image_model(tmp_path / "model")
    assert main(["audit", "f", "--out", "out", "--model", model]) == 0
    assert "Skipped 'red/bad.png'" in capsys.readouterr().out
    first = ranked()[0]
    assert (first["id"], first["suggested"]) == ("blue/6.png", "red")
    assert "data:image/" in Path("out/report.html").read_text()
    decide((int(first["index"]), {"action": "relabel", "to": 1}))
    assert "inside" in refused(capsys, "apply", "f", "--fixes", "fixes.json", "--out", "f/copy")
    assert main(["apply", "f", "--fixes", "fixes.json", "--out", "fixed"]) == 0
    assert Path("fixed/red/6.png").read_bytes() == Path("f/blue/6.png").read_bytes()


def test_a_user_of_the_command_is_sent_to_no_python(capsys):
    write_table()
    assert main(AUDIT) == 0
    printed, page = capsys.readouterr().out, Path("out/report.html").read_text()
    assert "spot check" in printed and f"--fixes {SAVED} --out t-fixed.csv" in printed
    assert "symnoise audit PATH" in page
    for call in ("spot_check()", "calibrate(", "with_fixes(", "Relabelled("):
        assert call not in printed + page
    assert list(ranked()[0])[:4] == ["index", "id", "label", "suggested"]
    assert "label_name" not in ranked()[0]


def test_decisions_that_a_command_would_miss_are_pointed_out(capsys):
    write_table()
    assert main(AUDIT) == 0
    apply = ["apply", "t.csv", "--fixes", "fixes.json", "--out"]
    assert "downloads folder" in refused(capsys, *apply, "a.csv")
    decide((3, {"action": "keep"}), (77, {"action": "drop"}))
    Path("fixes.json").rename("fixes (1).json")
    Path("fixes (2).json").write_text("of another program")
    decide((3, {"action": "drop"}))
    os.utime("fixes.json", (0, 0))
    assert main([*apply, "a.csv"]) == 0
    assert "fixes (1).json is a newer download" in capsys.readouterr().out
    assert main(["apply", "t.csv", "--fixes", SAVED, "--out", "b.csv"]) == 0
    assert "holds no decisions from the page" in capsys.readouterr().out
    assert main([*AUDIT, "--fixes", "fixes.json"]) == 0
    assert "fixes (1).json is a newer download" in capsys.readouterr().out
    assert main([*AUDIT, "--fixes", "fixes (1).json"]) == 0
    assert main(["apply", "t.csv", "--fixes", SAVED, "--out", "c.csv"]) == 0
    printed = capsys.readouterr().out
    assert "newer download" not in printed and "People disagree on 1 row." in printed


def test_decisions_follow_pictures_into_the_corrected_copy(monkeypatch):
    def colours(roles, *models):
        return np.array([Image.open(one).getpixel((0, 0)) for one in roles[0].values], float)

    monkeypatch.setattr("lightning_symnoise._commands.audit.build_matrix", colours)
    for number in range(30):
        for name, colour in {"red": (200, number, 0), "blue": (0, number, 200)}.items():
            Path("f", name).mkdir(parents=True, exist_ok=True)
            Image.new("RGB", (4, 4), colour).save(f"f/{name}/{number}.png")
    Path("f/blue/2.png").rename("f/blue/own.png")
    assert main(["audit", "f", "--out", "out"]) == 0
    row, to_red = NoiseReport.load(SAVED).ids.index, {"action": "relabel", "to": 1}
    decide(
        (row("blue/own.png"), to_red),
        (row("blue/1.png"), to_red),
        (row("red/1.png"), {"action": "drop"}),
    )
    assert main(["apply", "f", "--fixes", "fixes.json", "--out", "fixed"]) == 0
    assert main(["audit", "fixed", "--fixes", "fixes.json", "--out", "again"]) == 0
    later = NoiseReport.load("again/report.safetensors")
    decided = dict(zip(later.decided.tolist(), later.decisions.tolist(), strict=True))
    assert {later.ids[one]: to for one, to in decided.items()} == {
        "red/own.png": 1,
        "red/1-from-blue.png": 1,
    }


def test_options_for_reading_carry_over_from_a_report(capsys):
    lines = write_table().replace(",NA\n", ",-1\n", 1).splitlines(keepends=True)[1:]
    Path("t.csv.gz").write_bytes(gzip.compress("".join(lines).encode()))
    audit = ["audit", "t.csv.gz", "--out", "out"]
    assert main([*audit, "--label", "5", "--no-header", "--unlabelled", "-1"]) == 0
    assert "--out t-fixed.csv.gz" in capsys.readouterr().out
    assert sorted(int(row["index"]) for row in ranked()[:4]) == WRONG
    assert main([*audit, "--fixes", SAVED]) == 0
    assert "Reusing" in capsys.readouterr().out
    decide((77, {"action": "drop"}))
    assert main(["apply", "t.csv.gz", "--fixes", "fixes.json", "--out", "fixed.csv.gz"]) == 0
    copied = gzip.decompress(Path("fixed.csv.gz").read_bytes()).decode()
    assert copied == "".join(lines[:77] + lines[78:])

    text = Path("fixes.json").read_text()
    for damage in ('"label": 5', '"label": "5", "ignore": [4]'):
        Path("fixes.json").write_text(text.replace('"label": "5"', damage))
        assert "is damaged: its option" in refused(capsys, *audit, "--fixes", "fixes.json")
