"""``symnoise demo``: the main job, on data that needs no download."""

import logging
import warnings
from pathlib import Path

import torch
from lightning.fabric.utilities.warnings import PossibleUserWarning
from lightning.pytorch import Trainer

from lightning_symnoise._commands.folders import check_writable
from lightning_symnoise._export import plot_suspects
from lightning_symnoise.callbacks import CRTCallback
from lightning_symnoise.data import DigitsDataModule
from lightning_symnoise.models import Classifier
from lightning_symnoise.report import NoiseReport

_NOISE_RATE = 0.2
_EPOCHS = 60
_FILES = ("report.csv", "report.safetensors", "suspects.png", "report.html")


def demo(out: Path) -> None:
    check_writable(out, "--out")
    data = DigitsDataModule(batch_size=64, noise_rate=_NOISE_RATE)
    table, saved, image, page = (out / name for name in _FILES)
    out.mkdir(parents=True, exist_ok=True)
    images, labels = data.train_set[:]
    _protect(out, labels)

    truth = data.true_labels
    assert truth is not None
    planted = labels != truth
    print(
        f"Planted {int(planted.sum())} wrong labels among {len(labels):,} digits. "
        f"Training a small MLP on them for {_EPOCHS} epochs ...\n",
        flush=True,
    )
    report = _train(data)
    report.to_csv(table)
    report.save(saved)
    plot_suspects(report, images[:, 0], image)
    report.to_html(page, samples=lambda row: images[row, 0])

    found = int((report.flagged & planted).sum())
    restored = int((planted & (report.corrected == truth)).sum())
    print(
        f"{report}\n\n"
        f"Found {found} of the {int(planted.sum())} planted flips, and gave {restored} of them "
        f"their true label back. {int(report.flagged.sum()) - found} other rows are flagged.\n\n"
        f"Review page:   {page}\n"
        f"Ranked rows:   {table}\n"
        f"Top suspects:  {image}\n"
        f"Saved report:  {saved}"
    )


def _protect(out: Path, labels: torch.Tensor) -> None:
    """An earlier demo's results may be replaced, but not a report on other data."""
    taken = [name for name in _FILES if (out / name).exists()]
    saved = out / "report.safetensors"
    if taken and not (saved.exists() and NoiseReport.load(saved).labels.equal(labels)):
        raise FileExistsError(f"{out} already holds {taken[0]}. Choose another folder for --out.")


def _train(data: DigitsDataModule) -> NoiseReport:
    # Lightning's notes on hardware and workers would bury the result.
    logging.getLogger("lightning.pytorch.utilities.rank_zero").setLevel(logging.WARNING)
    warnings.simplefilter("ignore", PossibleUserWarning)
    torch.manual_seed(0)
    crt = CRTCallback(save_report=False)
    Trainer(
        max_epochs=_EPOCHS,
        callbacks=[crt],
        accelerator="cpu",
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    ).fit(Classifier(), data)
    return crt.report()
