"""Time and memory of CRTCallback on millions of rows, and over the paper's 30,579 epochs.

    python examples/benchmarks/scale.py
    python examples/benchmarks/scale.py --rows 100000 --epochs 30 --long-epochs 2000

The Trainer and the callback are real, and the callback reads every logit. Only the network is
made up: a fifth of the labels are wrong, and it learns the classes before it memorises those.
Each run has a process of its own. A run of 10 million rows needs about 4 GB of temporary files.
"""

import argparse
import multiprocessing
import resource
import statistics
import sys
import tempfile
import time
from array import array
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import lightning as L
import torch
from _common import add_results_option, f1, set_up, table
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from lightning_symnoise import CRTCallback, NoiseReport
from lightning_symnoise.data._rows import Rows, collate
from lightning_symnoise.functional import symmetric_noise

BATCH = 8192
PAPER_ROWS, DEFAULT_MB = 50_000, 64


def planted(rows: int, classes: int) -> tuple[Rows, Tensor]:
    """A row's features are its true class and how easy it is. Only the network reads them."""
    torch.manual_seed(0)
    truth = torch.randint(classes, (rows,))
    features = torch.stack([truth.float(), torch.randn(rows)], 1)
    labels = symmetric_noise(truth, 0.2, seed=0)
    return Rows(features, labels, [str(k) for k in range(classes)]), truth


@dataclass
class Shuffled:
    """Batches of indices, without a Python step for each row."""

    rows: int

    def __len__(self) -> int:
        return -(-self.rows // BATCH)

    def __iter__(self) -> Iterator[Tensor]:
        return iter(torch.randperm(self.rows).split(BATCH))


class Network(L.LightningModule):
    """Random logits, raised for the true class, for one of 20 look-alikes and later for the label.

    A row has another place in its batch each epoch, so its rivals wander over all classes.
    """

    def __init__(self, rows: int, classes: int) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.background = torch.randn(min(rows, BATCH), classes)
        self.undo: tuple[Tensor, Tensor] | None = None

    def training_step(self, batch: list[Tensor], batch_idx: int) -> dict[str, Any]:
        (truth, ease), labels = batch[0].T, batch[1]
        rows, classes = len(labels), self.background.shape[1]
        age = torch.tensor(100 * (self.current_epoch + 0.5) / self.trainer.max_epochs)
        skill, luck = 1 - (-age / 1.5).exp(), torch.randn(2, rows)
        alike = (truth.long() + torch.randint(1, 21, (rows,))) % classes
        memorised = (6 * (age / 50).log() - ease).sigmoid()
        columns = torch.stack([truth.long(), alike, labels], 1)
        raised = [skill * (8 + 2 * ease + luck[0]), skill * (4.5 + 1.5 * luck[1]), 16 * memorised]
        # One array serves every step, as filling a new one would take longer than all the rest.
        if self.undo is not None:
            self.background.scatter_(1, *self.undo)
        self.undo = columns, self.background.gather(1, columns)
        logits = self.background.scatter_add_(1, columns, torch.stack(raised, 1))[:rows]
        return {"loss": self.weight.square(), "symnoise": {"logits": logits, "labels": labels}}

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0)


class Mark(L.Callback):
    """Notes the time in the hooks that end an epoch or a fit. One stands on each side of ours."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def on_train_batch_end(self, trainer: L.Trainer, *args: Any) -> None:
        if trainer.is_last_batch:
            self.note()

    def note(self, *args: Any) -> None:
        self.times.append(time.perf_counter())

    on_train_epoch_end = on_train_end = note


class Scales(L.Callback):
    """Weighs the state where it is largest: just before the last epoch closes."""

    def __init__(self, crt: CRTCallback, checkpoint: Path) -> None:
        self.crt, self.checkpoint, self.memory = crt, checkpoint, 0

    def on_train_batch_start(self, trainer: L.Trainer, *args: Any) -> None:
        if trainer.is_last_batch and trainer.current_epoch + 1 == trainer.max_epochs:
            self.memory = held(self.crt, set())
            trainer.save_checkpoint(self.checkpoint)


class NaiveVote(L.Callback):
    """The paper's S(y) as an N x K table, to check against."""

    def __init__(self, rows: int, classes: int) -> None:
        self.sums = torch.zeros(rows, classes, dtype=torch.float64)
        self.steps: list[tuple[Tensor, ...]] = []

    def on_train_batch_end(self, trainer: L.Trainer, module: Any, out: Any, batch: Any, _: int):
        self.steps.append((batch[0][:, 1], batch[1], out["symnoise"]["logits"].argmax(1)))

    def on_train_epoch_end(self, trainer: L.Trainer, module: Any) -> None:
        ease, labels, said = map(torch.cat, zip(*self.steps, strict=True))
        classes, self.steps = self.sums.shape[1], []
        right = labels[said == labels].bincount(minlength=classes)
        z = right / labels.bincount(minlength=classes).clamp(min=1)
        self.sums[torch.arange(len(said)), said[ease.argsort()]] += z[said[ease.argsort()]]


def held(thing: Any, met: set[int]) -> int:
    """The bytes of all arrays that the package's objects refer to, short of the dataset."""
    key = thing.untyped_storage().data_ptr() if isinstance(thing, Tensor) else id(thing)
    if key in met or isinstance(thing, Dataset):
        return 0
    met.add(key)
    if isinstance(thing, Tensor):
        return thing.untyped_storage().nbytes()
    if isinstance(thing, array):
        return sys.getsizeof(thing)
    if isinstance(thing, list | tuple | dict):
        parts = thing.values() if isinstance(thing, dict) else thing
    elif type(thing).__module__.startswith("lightning_symnoise"):
        parts = getattr(thing, "__dict__", {}).values()
    else:
        return 0
    return sum(held(part, met) for part in parts)


def fit(
    data: Rows, epochs: int, crt: CRTCallback, folder: Path, *others: L.Callback
) -> tuple[list[float], float, int]:
    """The seconds of each epoch's close and of the fit's end, and the bytes of the state."""
    before, after, scales = Mark(), Mark(), Scales(crt, folder / "last.ckpt")
    L.Trainer(
        accelerator="cpu",
        max_epochs=epochs,
        callbacks=[*others, scales, before, crt, after],
        default_root_dir=folder,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    ).fit(
        Network(len(data), len(data.classes)),
        DataLoader(data, batch_sampler=Shuffled(len(data)), collate_fn=collate),
    )
    *hooks, end = (stop - start for start, stop in zip(before.times, after.times, strict=True))
    return [sum(hooks[n : n + 2]) for n in range(0, len(hooks), 2)], end, scales.memory


def large(rows: int, classes: int, epochs: int, folder: Path) -> dict[str, str]:
    data, truth = planted(rows, classes)
    crt, checkpoint = CRTCallback(), folder / "last.ckpt"
    closes, end, memory = fit(data, epochs, crt, folder)
    table = {
        "State in memory": size(memory),
        "Checkpoint, inside an epoch": size(checkpoint.stat().st_size),
        "Epoch's close, mean": f"{statistics.mean(closes):.2f} s",
        "Epoch's close, worst": f"{max(closes):.2f} s",
        "End of `fit`: verdict, safetensors, CSV, page": f"{end:.1f} s",
    }

    def timed(name: str, job: Callable[..., Any], *args: Any, **options: Any) -> Any:
        start = time.perf_counter()
        result = job(*args, **options)
        table[f"`{name}`"] = f"{time.perf_counter() - start:.1f} s"
        return result

    report = timed("report()", crt.report)
    table["Peak memory of the process so far"] = peak()
    table["Wrong labels, planted"] = f"{(data.labels != truth).float().mean():.1%}"
    table["Wrong labels, estimated"] = f"{report.noise_rate:.1%}"
    table["Wrong labels, after correction"] = f"{(report.corrected != truth).float().mean():.1%}"
    table["F1"] = f"{f1(report.flagged, data.labels != truth):.1f}"
    table["Warnings"] = codes(report)
    saved, crt = Path(crt.report_dir), None
    timed("save", report.save, saved / "report.safetensors")
    loaded = timed("load", NoiseReport.load, saved / "report.safetensors")
    table["Loads as it was saved"] = "yes" if loaded == report else "NO"
    timed("to_csv", report.to_csv, saved / "report.csv")
    timed("to_html", report.to_html)
    timed("print", str, report)
    timed("cut", report.cut, precision=0.9)
    timed("transition", getattr, report, "transition")
    asked = timed("spot_check", report.spot_check)
    timed("calibrate", report.calibrate, asked, truth[asked])
    timed("decide", report.decide, asked, truth[asked])
    timed("pool", NoiseReport.pool, [report, loaded])
    del report, loaded
    timed("from_checkpoint", NoiseReport.from_checkpoint, checkpoint)
    table["Peak memory of the process"] = peak()
    return table


def long(rows: int, classes: int, epochs: int, folder: Path) -> dict[str, str]:
    """Each row gets the bytes that the default budget gives one of the paper's 50,000."""
    data, truth = planted(rows, classes)
    # The naive vote tells rows apart by their ease, so they stand in its order.
    data.stored[:, 1] = torch.special.ndtri((torch.arange(rows) + 0.5) / rows)
    budget = DEFAULT_MB * rows / PAPER_ROWS
    crt, naive = CRTCallback(max_history_mb=budget), NaiveVote(rows, classes)
    closes, _, _ = fit(data, epochs, crt, folder, naive)
    paper, tenth = crt.report("all"), max(epochs // 10, 1)
    shares = naive.sums / naive.sums.sum(1, keepdim=True)
    return {
        "Budget": size(budget * 2**20),
        "Checkpoint": size((folder / "last.ckpt").stat().st_size),
        "Epochs kept": f"{len(crt.epochs):,}",
        "Epoch's close, second tenth of the run": milliseconds(closes[tenth : 2 * tenth]),
        "Epoch's close, last tenth": milliseconds(closes[-tenth:]),
        "Epoch's close, worst": milliseconds([max(closes)]),
        "Most classes that one row was predicted as": f"{(naive.sums > 0).sum(1).max():,}",
        '`"all"`: rows whose class differs from a naive vote': (
            f"{(paper.suggested != shares.argmax(1)).sum():,}"
        ),
        '`"all"`: largest error in `mass`': f"{(paper.mass - shares.amax(1)).abs().max():.0e}",
        '`"all"`: warnings': codes(paper),
        '`"auto"`: F1': f"{f1(crt.report().flagged, data.labels != truth):.1f}",
    }


def size(count: float) -> str:
    return f"{count / 1e9:.2f} GB" if count >= 1e8 else f"{count / 1e6:.2f} MB"


def milliseconds(seconds: list[float]) -> str:
    return f"{1000 * statistics.mean(seconds):.1f} ms"


def peak() -> str:
    unit = 1 if sys.platform == "darwin" else 1024
    return size(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit)


def codes(report: NoiseReport) -> str:
    return ", ".join(f"`{warning.code}`" for warning in report.warnings) or "none"


def alone(job: Callable[..., dict[str, str]], *sizes: int) -> dict[str, str]:
    spawn = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, spawn, set_up) as process:
        return process.submit(job, *sizes, Path(folder)).result()


def show(title: str, columns: dict[str, dict[str, str]], folder: Path | None, name: str) -> None:
    rows = ([row, *(one[row] for one in columns.values())] for row in next(iter(columns.values())))
    table([title, *columns], rows, folder, name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, nargs="*", default=[1_000_000, 10_000_000])
    parser.add_argument("--classes", type=int, default=1000)
    parser.add_argument("--epochs", type=int, default=100)
    parser.add_argument("--long-rows", type=int, default=1000)
    parser.add_argument("--long-classes", type=int, nargs="*", default=[100])
    parser.add_argument("--long-epochs", type=int, default=30_579)
    add_results_option(parser)
    args = parser.parse_args()
    if args.long_classes:
        show(
            f"{args.long_epochs:,} epochs, {args.long_rows:,} rows",
            {
                f"{classes:,} classes": alone(long, args.long_rows, classes, args.long_epochs)
                for classes in args.long_classes
            },
            args.results,
            "scale-epochs",
        )
    if args.rows:
        show(
            f"{args.classes:,} classes, {args.epochs:,} epochs",
            {f"{rows:,} rows": alone(large, rows, args.classes, args.epochs) for rows in args.rows},
            args.results,
            "scale-rows",
        )


if __name__ == "__main__":
    main()
