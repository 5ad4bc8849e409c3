"""What reaches W&B or a remote folder when a real run ends, and what must not."""

import json
import re
from pathlib import Path

import fsspec
import pandas as pd
import pytest
from lightning.pytorch.loggers import CSVLogger, WandbLogger
from lightning.pytorch.loggers.logger import DummyLogger
from PIL import Image
from torch import nn

from lightning_symnoise import CRTCallback, HSTEnsemble, NoiseReport, PersistenceCallback
from tests.callbacks.test_held_out import Judged
from tests.callbacks.test_samples import wrong_about_some
from tests.runs import K, N, loader, seed, trainer
from tests.wandb_offline import finish_and_read

SECRET = b"confidential"
SIZE = (7, 9)


def sample(row):
    return {"scan": Image.new("L", SIZE, row), "note": f"{SECRET.decode()} {row}"}


def uploads():
    """Every file in W&B's run folders and among its staged artifacts."""
    homes = Path("wandb"), Path("wandb-home")
    return [path for home in homes for path in home.rglob("*") if path.is_file()]


def leaks():
    def tells(path):
        data = path.read_bytes()
        if data.startswith(b"\x89PNG"):
            return Image.open(path).size == SIZE
        return SECRET in data or re.search(rb"data:image/\w+;base64,\w", data)

    return [path for path in uploads() if tells(path)]


@pytest.mark.parametrize(
    ("route", "inside", "asked"),
    [("crt", False, False), ("crt", True, False), ("hst", True, False), ("crt", False, True)],
)
def test_samples_go_to_wandb_only_when_asked_for(route, inside, asked):
    seed()
    board, options = WandbLogger(), {"samples": sample} | ({"log_samples": True} if asked else {})
    loggers = [CSVLogger(board.experiment.dir if inside else "logs"), board]
    if route == "crt":
        reporter = CRTCallback("all", **options)
        trainer(reporter, logger=loggers).fit(Judged(wrong_about_some()), loader(), loader())
    else:
        reporter = HSTEnsemble([nn.Linear(5, K), nn.Linear(5, K)], 0.2, "mean", 1, **options)
        trainer(logger=loggers).fit(reporter, loader())
    run, report = finish_and_read(board), reporter.report()

    (table,) = run.tables(f"{route}/suspects")
    assert sorted(row["index"] for row in table) == report.flagged.nonzero()[:, 0].tolist() != []
    ((_, heat_map),) = run.series(f"{route}/confusion.path")
    assert min(Image.open(run.files / heat_map).size) > 300
    files = run.artifacts[f"{route}-report-{board.version}"]
    assert {"report.csv", "report.html", "report.safetensors"} <= set(files)
    assert NoiseReport.load(files["report.safetensors"]) == report
    assert (SECRET in Path(reporter.report_dir, "report.html").read_bytes()) != inside
    assert SECRET.decode() in report.to_html()
    if not asked:
        assert leaks() == []
        return
    assert files["report.html"].resolve() in [path.resolve() for path in leaks()]
    (staged,) = (parts for name, parts in run.artifacts.items() if "crtsuspects" in name)
    whole = json.loads(staged["crt/suspects.table.json"].read_text("utf-8"))
    assert whole["columns"][:3] == ["picture", "fields", "index"]
    for picture, fields, index, *_ in whole["data"]:
        assert Image.open(staged[picture["path"]]).getpixel((0, 0)) == index
        assert fields == f"note: confidential {index}"


@pytest.mark.parametrize("asked", [False, True])
def test_a_remote_page_has_samples_only_when_asked_for(asked):
    crt = CRTCallback(samples=sample, log_samples=asked)
    trainer(crt, default_root_dir="memory://far").fit(Judged(wrong_about_some()), loader())
    with fsspec.open(f"{crt.report_dir}/report.html") as file:
        assert (SECRET in file.read()) == asked


@pytest.mark.parametrize(("root", "asked"), [("logs", 0), ("memory://a", 0), ("memory://b", 1)])
def test_texts_are_in_the_csv_unless_it_leaves_the_machine(root, asked):
    texts = [f"confidential words in row {row} " * (1 + 99 * (row == 3)) for row in range(N)]
    crt = CRTCallback(samples=lambda row: {"body": texts[row], "a": 1}, log_samples=bool(asked))
    trainer(crt, default_root_dir=root).fit(Judged(wrong_about_some()), loader())
    table = pd.read_csv(f"{crt.report_dir}/report.csv").sort_values("index")
    assert list(table.get("text", [])) == (texts if asked or root == "logs" else [])


def test_wandb_shows_every_splits_verdict_in_a_few_panels():
    seed()
    board = WandbLogger()
    crt = CRTCallback("all", name="colour", samples=lambda row: f"{SECRET.decode()} {row}")
    run = trainer(crt, PersistenceCallback(), logger=board)
    model = Judged(wrong_about_some())
    model.head = nn.Linear(3, 3)
    run.fit(model, loader(), loader())
    run, reports = finish_and_read(board), [crt.report(), crt.report(split="val")]

    (lines,) = run.tables("colour/verdict")
    assert [line["split"] for line in lines] == ["train", "val"]
    assert any(report.warnings for report in reports)
    for line, report, key in zip(lines, reports, ["colour", "colour/val"], strict=True):
        assert (line["noise_rate_low"], line["noise_rate_high"]) == report.noise_rate_range
        for warning in report.warnings:
            assert warning.message in line["warnings"]
            assert warning.code in run.summary[f"{key}/warnings"]
        rows = [row["index"] for row in run.tables(f"{key}/suspects")[0]]
        assert sorted(rows) == report.flagged.nonzero()[:, 0].tolist()
    assert run.summary["colour/val/noise_rate_high"] == reports[1].noise_rate_range[1]

    hidden = {key for key, one in run.metrics.items() if one["options"].get("hidden")}
    assert {run.metrics[key]["step_metric"] for key in hidden} == {"trainer/global_step"}
    logged = {key for row in run.history for key in row if "/" in key}
    assert {"colour/zero_loss/class_0", "persistence/layer/head"} <= logged & hidden
    # The parts of a table or an image follow its key, after a dot.
    panels = {key.partition(".")[0] for key in logged - hidden} - hidden
    ours = "noise_rate noise_rate_low noise_rate_high verdict suspects val/suspects confusion"
    others = {"persistence/mean", "persistence/diagrams", "trainer/global_step"}
    assert panels == {f"colour/{key}" for key in ours.split()} | others
    assert Path(crt.report_dir).name == f"symnoise-colour-{board.version}"
    assert leaks() == []


def test_the_report_stays_out_of_mlflows_store():
    class MLFlowLogger(DummyLogger):
        save_dir, version = "mlruns", "5f3a"

    crt = CRTCallback()
    trainer(crt, logger=MLFlowLogger()).fit(Judged(wrong_about_some()), loader())
    assert [path.as_posix() for path in Path().rglob("*.csv")] == ["symnoise-5f3a/report.csv"]


def test_a_failing_artifact_only_warns(monkeypatch):
    board, crt = WandbLogger(), CRTCallback()
    monkeypatch.setattr(board.experiment, "log_artifact", lambda *_, **__: 1 / 0)
    with pytest.warns(UserWarning, match="WandbLogger failed"):
        trainer(crt, logger=board).fit(Judged(wrong_about_some()), loader())
    assert NoiseReport.load(f"{crt.report_dir}/report.safetensors") == crt.report()
