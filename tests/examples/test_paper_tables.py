"""examples/paper/tables.py and figure5.py, on digits in place of MNIST."""

import contextlib
import io
import logging
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from matplotlib.image import imread
from sklearn.datasets import load_digits
from sklearn.metrics import f1_score, recall_score

from lightning_symnoise.functional import symmetric_noise

FOLDER = Path(__file__).parents[2] / "examples" / "paper"
ROWS = 300
SMALL = ["--epochs", "3", "--steps", "0", "4", "--cells", "mnist:sym20"]


@pytest.fixture(autouse=True)
def _importable(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)


def run(script, folder, *arguments):
    """What it prints. The scripts set process-wide state, which is put back here."""
    level, printed = logging.getLogger("lightning.pytorch").level, io.StringIO()
    with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stdout(printed):
        patch.syspath_prepend(FOLDER)
        patch.setattr(logging.root, "handlers", [])
        patch.setattr(sys, "argv", [script, str(folder), f"--cache={folder / 'cache'}", *arguments])
        try:
            runpy.run_path(str(FOLDER / script), run_name="__main__")
        finally:
            logging.getLogger("lightning.pytorch").setLevel(level)
            torch.set_flush_denormal(False)
    return printed.getvalue()


def cells(printed, title, row):
    table = printed.split(f"### {title}")[1].split("###")[0]
    (line,) = (line for line in table.splitlines() if line.startswith(f"| {row} |"))
    return line.strip("| ").split(" | ")[1:]


def trainings(folder):
    return {path.stem: path for path in folder.glob("cache/*/*.pt")}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder, (x, y) = tmp_path_factory.mktemp("tables"), load_digits(return_X_y=True)
    np.savez(folder / "mnist.npz", x=2 * (x[:ROWS] - x.mean(0)), y=y[:ROWS])
    return folder, run("tables.py", folder, "--seeds", "1", *SMALL)


def test_four_pools_share_eight_members(study):
    members = [name for name in trainings(study[0]) if name[6].isupper()]
    assert len([name for name in members if "oracle" not in name]) == 4 * 2 + 8
    assert len([name for name in members if "oracle" in name]) == 10


def test_a_cell_is_the_mean_of_ten_members_scored_naively(study):
    folder, _ = study
    printed = run("tables.py", folder, "--seeds", "0", "--rules", "paper", "--csv=a.csv", *SMALL)
    truth = torch.from_numpy(load_digits().target[:ROWS])
    labels, mean = symmetric_noise(truth, 0.2, seed=0), torch.zeros(ROWS, 10)
    for family in ("PLSLSA", "ConfidentLearning", "AUM", "DivideMix", "CoTeaching"):
        for copy in (0, 1):
            stored = torch.load(trainings(folder)[f"seed0-{family}{copy}-epochs3"])
            (member,) = stored["pool"]["members"]
            mean.scatter_add_(
                1, member["classes"].long().clamp(min=0), member["probabilities"] / 10
            )
    flagged = (mean.argmax(1) != labels) & (torch.special.entr(mean).sum(1) <= 0.95 * np.log(10))
    assert flagged.any()
    error = (torch.where(flagged, mean.argmax(1), labels) != truth).double().mean()
    row = "PLS-LSA+ with HST"
    assert cells(printed, "Table 1", row)[1] == f"{100 * error:.2f} (4.90 ± 0.05)"
    assert f",{row},0,{100 * error:.2f}," in Path("a.csv").read_text()
    for title, score in ("F1 in each", f1_score), ("Recall in each", recall_score):
        assert cells(printed, title, row) == [f"{100 * score(labels != truth, flagged):.2f}"]


def test_every_other_cell_is_not_measured_beside_the_papers_figure(study):
    _, printed = study
    assert cells(printed, "Table 1", "NLS")[0] == "not measured (6.10 ± 0.95)"
    assert (
        cells(printed, "Table 2: error on cifar100", "Delora")[4] == "not measured (14.27 ± 1.51)"
    )
    assert cells(printed, "Table 3", "NLS with CRT")[3] == "not measured (15.33 ± 0.65)"
    assert cells(printed, "Table 5", "NoiseGPT")[2] == "not measured (87.02 ± 1.80)"
    # One of the four symmetric rates does not make their mean.
    assert cells(printed, "Table 4", "NLS")[0] == "not measured (89.20 ± 0.90)"
    assert cells(printed, "Table 6", "mnist sym20")[0] == "1"
    assert cells(printed, "Table 6", "mnist sym40")[0] == "0"
    assert [cell[0].isdigit() for cell in cells(printed, "Table 8", "Ten seeds")] == [0, 1, 0, 0, 0]


def test_a_broken_off_run_trains_only_what_is_missing_and_ends_the_same(study, tmp_path):
    folder = shutil.copytree(study[0], tmp_path / "copy")
    lost = "seed0-CoTeaching1-epochs3"
    trainings(folder)[lost].unlink()
    before = {name: path.stat().st_mtime_ns for name, path in trainings(folder).items()}
    printed = run("tables.py", folder, "--seeds", "1", *SMALL)
    after = {name: path.stat().st_mtime_ns for name, path in trainings(folder).items()}
    assert after.pop(lost) and after == before
    assert printed.split("### Table 7")[0] == study[1].split("### Table 7")[0]  # that has times


def test_only_the_oracle_knows_the_true_rate(study):
    stored = {name: torch.load(path)["pool"] for name, path in trainings(study[0]).items()}
    first = stored["seed0-NLS0-epochs3"]
    true = float((first["labels"].numpy() != load_digits().target[:ROWS]).mean())
    assert first["estimated"] and first["noise_rate"] != true
    for name, pool in stored.items():
        if name[6].isupper():
            assert pool["noise_rate"] == (true if "oracle" in name else first["noise_rate"])


def test_figure_5_ends_at_the_tables_pool(study, tmp_path):
    folder = shutil.copytree(study[0], tmp_path / "copy")
    printed = run("figure5.py", folder, "--seeds", "2", "--out", str(tmp_path), *SMALL[:5])
    assert imread(tmp_path / "paper-figure5.png").std() > 0
    assert cells(printed, "CRT", "Epochs") == ["4", "6"]
    tables, curve = (
        run("tables.py", folder, "--seeds", "0", *SMALL),
        cells(printed, "HST", "Error, %"),
    )
    assert cells(tables, "Table 1", "NLS")[1].startswith(f"{curve[0]} (")
    assert cells(tables, "Table 1", "NLS with HST")[1].startswith(f"{curve[9]} (")


def test_a_cell_without_its_data_is_refused(study, capsys):
    with pytest.raises(SystemExit):
        run("tables.py", study[0], "--cells", "tfinance:hidden20")
    assert "tfinance, which does not exist" in capsys.readouterr().err


def test_extra_time_is_read_where_each_share_of_the_fall_is_met():
    from _layout import extra_seconds
    from _scores import Curve

    seconds = np.array([[10, 20, 30, 40, 50]])
    assert extra_seconds(Curve(np.array([[12, 4, 3.5, 2.5, 2]]), seconds)) == [10, 30, 40]
    assert extra_seconds(Curve(np.array([[2, 1, 1, 1, 3]]), seconds)) == [None] * 3


def test_claims_count_substrates_and_compare_spreads():
    from _claims import claims
    from _scores import Results, Score

    errors = {"NLS": (5, 8), "NLS with HST": (4, 5), "NLS with CRT": (4, 10)}
    scores = {
        row: {seed: Score(error, 90, 90) for seed, error in enumerate(each)}
        for row, each in errors.items()
    }
    printed = claims({("mnist", "sym20"): Results(20, scores)})
    assert cells(printed, "Claims", "Lower error than alone") == ["1 of 1", "0 of 1"]
    spreads = cells(printed, "Claims", "Spread of the error alone, over that with it")
    assert [cell[:10] for cell in spreads] == ["median 3.0", "median 0.5"]
