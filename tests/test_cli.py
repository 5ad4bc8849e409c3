import csv
import subprocess
import sys
from pathlib import Path

import fsspec
import numpy as np
import pytest
import torch
import yaml
from matplotlib.image import imread

from lightning_symnoise import NoiseReport, cli
from lightning_symnoise._state import EnsembleState
from lightning_symnoise.cli import main
from lightning_symnoise.data import DigitsDataModule
from tests.data import stand_ins
from tests.detectors import tiny_vlm

CONFIGS = Path(__file__).parents[1] / "examples" / "configs"
DIGITS = ["fit", "--config", str(CONFIGS / "digits.yaml")]
SEEDS = ["fit", "--config", str(CONFIGS / "hst_seeds.yaml")]
NLS = "lightning_symnoise.detectors.NLS"
SHORT = ["--trainer.max_epochs=2", "--trainer.enable_progress_bar=false"]

USERS_CODE = """
import lightning as L
import torch

class Model(L.LightningModule):
    def __init__(self, fail: bool = False):
        super().__init__()
        self.layer, self.fail = torch.nn.Linear(4, 2), fail

    def training_step(self, batch, index):
        if self.fail:
            raise ValueError("a slip of the user's")
        return torch.nn.functional.cross_entropy(self.layer(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

    def train_dataloader(self):
        return Data().train_dataloader()

class Data(L.LightningDataModule):
    def setup(self, stage):
        self.true_labels = [0] * 20

    def train_dataloader(self):
        rows = [(torch.randn(4), i % 2) for i in range(20)]
        return torch.utils.data.DataLoader(rows, batch_size=5)
"""


@pytest.fixture(autouse=True)
def _own_process_state(monkeypatch):
    """The command seeds Lightning through the environment, and extends the path."""
    monkeypatch.setattr(sys, "path", [*sys.path])
    for name in ("PL_GLOBAL_SEED", "PL_SEED_WORKERS"):
        monkeypatch.setenv(name, "0")
        monkeypatch.delenv(name)
    yield
    sys.modules.pop("users_code", None)


def saved_reports():
    return sorted(Path().rglob("report.safetensors"))


def logged_keys():
    (path,) = Path().rglob("metrics.csv")
    return path.read_text().splitlines()[0].split(",")


def test_the_parser_needs_no_torch():
    script = (
        "import runpy, sys; sys.modules['torch'] = None\n"
        f"runpy.run_path({cli.__file__!r})['main'](['--help'])"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "demo" in done.stdout


def test_demo_finds_the_planted_flips_and_writes_nothing_else(capsys):
    assert main(["demo", "--out", "out"]) == 0
    files = sorted(path.as_posix() for path in Path().rglob("*"))
    results = ["report.csv", "report.html", "report.safetensors", "suspects.png"]
    assert files == ["out", *(f"out/{name}" for name in results)]

    data = DigitsDataModule(noise_rate=0.2)
    planted = set((data.train_set.labels != data.true_labels).nonzero()[:, 0].tolist())
    with open("out/report.csv", newline="", encoding="utf-8-sig") as file:
        flagged = {int(row["index"]) for row in csv.DictReader(file) if row["flagged"] == "true"}
    assert 2 * len(flagged & planted) / (len(flagged) + len(planted)) > 0.93
    printed = capsys.readouterr().out
    assert f"Found {len(flagged & planted)} of the {len(planted)} planted" in printed
    assert str(NoiseReport.load("out/report.safetensors")) in printed
    assert imread("out/suspects.png").std() > 0.1
    assert Path("out/report.html").read_text().count("data:image/") >= len(flagged)


def test_demo_replaces_its_own_results_only(capsys, monkeypatch):
    monkeypatch.setattr("lightning_symnoise._commands.demo._EPOCHS", 1)
    Path("report.csv").write_text("mine")
    assert main(["demo", "--out", "."]) == 1
    assert "already holds report.csv" in capsys.readouterr().err
    assert Path("report.csv").read_text() == "mine"
    assert [main(["demo", "--out", "again"]) for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("config", sorted(CONFIGS.glob("*.yaml")), ids=lambda path: path.stem)
def test_every_config_runs(config, capsys):
    stand_ins.everything(Path("data"))
    np.savez("features.npz", x=np.random.default_rng(0).random((60, 5)), y=list("abc") * 20)
    if config.stem == "noisegpt":  # a folder of the model's name spares the download
        tiny_vlm.save("HuggingFaceTB/SmolVLM-256M-Instruct")
    assert main(["fit", "--config", str(config), *SHORT]) == 0
    (path,) = saved_reports()
    report, printed = NoiseReport.load(path), capsys.readouterr().out
    assert report.seen.all()
    assert len(report.class_names) == report.num_classes
    assert str(report) in printed
    assert path.parent.name in printed


def test_the_papers_schedule_divides_the_rate_and_stops_at_zero_loss():
    stand_ins.everything(Path("data"))
    config = yaml.safe_load((CONFIGS / "paper_schedule.yaml").read_text())
    # Separable rows with large features reach zero loss within a few epochs.
    np.savez("data/mnist.npz", x=np.eye(2)[[0, 1] * 10] * 1000, y=[0, 1] * 10)
    config["data"]["init_args"]["noise_rate"] = 0.0
    model = config["model"]["init_args"]
    model["network"] = {"class_path": model["network"], "init_args": {"hidden": []}}
    assert model["scheduler"]["init_args"]["step_size"] == 1500
    model["scheduler"]["init_args"]["step_size"] = 1
    Path("run.yaml").write_text(yaml.safe_dump(config))
    assert main(["fit", "--config", "run.yaml", "--trainer.max_epochs=50"]) == 0
    (path,) = Path().rglob("*.ckpt")
    state = torch.load(path, weights_only=True)
    assert state["epoch"] < 10
    rate = state["optimizer_states"][0]["param_groups"][0]["lr"]
    assert rate == pytest.approx(1.1 / 1.1 ** (state["epoch"] + 1))


def test_true_labels_reach_the_curves_and_the_saved_config_repeats_the_run():
    assert main([*DIGITS, *SHORT, "--data.noise_rate=0.3"]) == 0
    assert {"crt/f1", "crt/error"} <= set(logged_keys())
    (first,) = saved_reports()
    assert main(["fit", "--config", str(first.with_name("config.yaml"))]) == 0
    one, other = map(NoiseReport.load, saved_reports())
    assert one == other


def test_a_configured_callback_replaces_the_default(capsys):
    callback = "{class_path: lightning_symnoise.CRTCallback, init_args: {window: [1, 2]}}"
    assert main([*DIGITS, *SHORT, f"--trainer.callbacks=[{callback}]"]) == 0
    (path,) = saved_reports()
    assert NoiseReport.load(path).window == (1, 2)


def test_a_pool_reports_by_itself_and_its_saved_config_repeats_the_run():
    options = ["--model.n=2", "--model.noise_rate=0.3", "--model.substrate=" + NLS]
    assert main([*SEEDS, *SHORT, *options]) == 0
    keys = logged_keys()
    assert "hst/f1" in keys
    assert any("1_NLS" in key for key in keys)
    assert not any(key.startswith("crt/") for key in keys)
    (first,) = saved_reports()
    assert main(["fit", "--config", str(first.with_name("config.yaml"))]) == 0
    one, other = map(NoiseReport.load, saved_reports())
    assert one == other
    state = torch.load(max(Path().rglob("*.ckpt")), weights_only=True)["state_dict"]["_extra_state"]
    assert EnsembleState.from_state(state["pool"]).noise_rate == 0.3


def test_a_pool_with_a_callback_prints_both_reports(capsys):
    callback = "--trainer.callbacks=[lightning_symnoise.CRTCallback]"
    assert main([*SEEDS, *SHORT, "--model.n=2", callback]) == 0
    reports, printed = [*map(NoiseReport.load, saved_reports())], capsys.readouterr().out
    assert sorted(report.source for report in reports) == ["crt", "hst"]
    assert all(str(report) in printed for report in reports)


@pytest.mark.parametrize("data", [[], ["--data=users_code.Data"]])
def test_a_users_classes_in_the_working_folder(data):
    Path("users_code.py").write_text(USERS_CODE)
    assert main(["fit", "--model=users_code.Model", *data, *SHORT]) == 0
    assert len(NoiseReport.load(*saved_reports())) == 20
    assert ("crt/f1" in logged_keys()) == bool(data)


def test_an_error_in_a_users_code_keeps_its_traceback():
    Path("users_code.py").write_text(USERS_CODE)
    with pytest.raises(ValueError, match="a slip of the user's"):
        main(["fit", "--model=users_code.Model", "--model.fail=true", *SHORT])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["demo"], "--out"),
        (["demo", "--out", "out", "--fast"], "--fast"),
        (["fit"], "model"),
        (["fit", "--config", "missing.yaml"], "missing.yaml"),
        ([*DIGITS, "--data.noise_rate=20"], "error: Expected a noise_rate"),
        ([*DIGITS, "--data.noise=uniform"], "symmetric"),
        ([*DIGITS, "--trainer.accelerator=abacus"], "abacus"),
        ([*DIGITS, "--model.num_classes=3"], "10 classes"),
        (["fit", "--config", str(CONFIGS / "npz.yaml")], "features.npz"),
    ],
)
def test_user_errors_are_short(arguments, cause, capsys):
    with pytest.raises(SystemExit) as stop:
        sys.exit(main(arguments))
    message = capsys.readouterr().err
    assert stop.value.code
    assert cause in message
    assert len(message.splitlines()) < 20


KILLER = """
import os, signal
import lightning as L

class Killer(L.Callback):
    def {hook}(self, *_):
        os.kill(os.getpid(), signal.SIGTERM)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows ends the process outright")
@pytest.mark.parametrize("hook", ["on_train_batch_end", "on_train_end"])
def test_a_terminated_fit_says_so(hook, capsys):
    Path("users_code.py").write_text(USERS_CODE + KILLER.format(hook=hook))
    killer = "--trainer.callbacks=[users_code.Killer]"
    assert main(["fit", "--model=users_code.Model", killer, *SHORT]) == 143
    assert "terminated" in capsys.readouterr().err


def test_a_bad_folder_is_noticed_before_training(capsys):
    Path("users_code.py").write_text(USERS_CODE)
    failing = ["fit", "--model=users_code.Model", "--model.fail=true", "--trainer.logger=false"]
    assert main([*failing, "--trainer.default_root_dir=users_code.py/logs"]) == 1
    assert main(["audit", "missing.csv", "--out", "users_code.py/out"]) == 1
    assert capsys.readouterr().err.count("Nothing can be written in") == 2


def test_a_fit_that_cannot_save_its_report_fails(monkeypatch, capsys):
    Path("users_code.py").write_text(USERS_CODE)
    monkeypatch.setattr("lightning_symnoise._logging.files.write_report", lambda *_: 1 / 0)
    with pytest.warns(UserWarning, match="could not save"):
        assert main(["fit", "--model=users_code.Model", *SHORT]) == 1
    assert "NoiseReport" in capsys.readouterr().out


def test_a_remote_run_leaves_nothing_here_and_draws_no_bar_in_a_log(capsys):
    Path("users_code.py").write_text(USERS_CODE)
    root = "--trainer.default_root_dir=memory://fit"
    assert main(["fit", "--model=users_code.Model", root, "--trainer.logger=false", SHORT[0]]) == 0
    assert "Epoch" not in "".join(capsys.readouterr())
    assert {path.name for path in Path().iterdir()} <= {"users_code.py", "__pycache__"}
    files = fsspec.filesystem("memory")
    assert yaml.safe_load(files.cat("fit/symnoise/config.yaml"))["trainer"]["max_epochs"] == 2
    files.get("fit/symnoise/report.safetensors", "report.safetensors")
    (path,) = files.glob("fit/checkpoints/*.ckpt")
    url = f"memory://{path}"
    assert NoiseReport.from_checkpoint(url) == NoiseReport.load("report.safetensors")
    files.pipe(path, files.cat(path)[:-99])
    with pytest.raises(ValueError, match=r"memory://.*cut short"):
        NoiseReport.from_checkpoint(url)
    with pytest.raises(FileNotFoundError):
        NoiseReport.from_checkpoint("memory://fit/missing.ckpt")
