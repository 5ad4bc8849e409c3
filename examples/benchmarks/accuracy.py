"""How well the default verdict finds wrong labels. Prints the tables of docs/accuracy.md.

    python examples/benchmarks/accuracy.py DATA --cache runs/accuracy

DATA holds mnist.npz, cifar10.npz and news.npz. Each training runs once and is cached. The
learning rate is constant, so its first epochs are exactly a shorter run.
"""

import argparse
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np
import torch
from _common import f1, fit, load, set_up
from safetensors.torch import load_file, save_file
from torch import Tensor

from lightning_symnoise import CRTCallback
from lightning_symnoise.functional._trajectory import Trajectory
from lightning_symnoise.functional._verdict import judge

INJECTED = ["sym10", "sym20", "sym40", "asym40"]
HUMAN = [("cifar10", "aggregate"), ("cifar10", "random1"), ("cifar10", "worst"), ("news", "human")]
LENGTHS = [10, 30, 100, 300]
BETWEEN = [15, 20, 50, 200]


@dataclass(frozen=True)
class Lab:
    data: Path
    cache: Path
    seed: int
    long: bool

    def epochs(self, name: str, noise: str) -> int:
        if self.long or name == "digits":
            return 300
        return 100 if name == "mnist" and noise != "clean" else 30

    def run(self, name: str, noise: str) -> tuple[Trajectory, Tensor]:
        """What a CRTCallback recorded of one training, and the true labels."""
        epochs = self.epochs(name, noise)
        path = self.cache / f"{name}-{noise}-seed{self.seed}-{epochs}.safetensors"
        if not path.exists():
            task = load(self.data, name, noise, self.seed)
            crt = CRTCallback(max_history_mb=512, save_report=False)
            fit(task, epochs, self.seed, [crt])
            _store({**vars(crt._trajectory()), "truth": task.truth}, path)
        stored = load_file(path)
        truth = stored.pop("truth")
        return Trajectory(**stored), truth


def _store(tensors: dict[str, Tensor], path: Path) -> None:
    partial = path.with_suffix(".partial")
    save_file({key: value.contiguous() for key, value in tensors.items()}, partial)
    partial.replace(path)


def hindsight(run: Trajectory, truth: Tensor) -> dict[tuple[int, int], float]:
    """F1 of the paper's vote in each window. Past epoch 30, the ends are about 10% apart."""
    count = len(run.epochs)
    ends = {*range(31), *np.geomspace(30, 300, 25).round().astype(int).tolist()}
    ends |= {*LENGTHS, *BETWEEN}
    # A row that is always predicted as labelled is flagged by no window.
    disputed = (run.margins < 0).any(0)
    wrong = run.labels != truth
    part, missed = run.rows(disputed), int((wrong & ~disputed).sum())
    votes = torch.zeros(run.num_classes, len(part.labels), dtype=torch.float64)
    tallies = {0: votes.clone()}
    for epoch, classes in enumerate(part.predictions().long()):
        votes.scatter_add_(0, classes[None], run.zero_loss_fractions[epoch, classes][None].double())
        if epoch + 1 in ends or epoch + 1 == count:
            tallies[epoch + 1] = votes.clone()
    wrong, scores = wrong[disputed], {}
    for start, stop in combinations(tallies, 2):
        votes = tallies[stop] - tallies[start]
        flagged = votes.amax(0) > votes.gather(0, part.labels[None])[0] + 1e-9
        sizes = int(flagged.sum() + wrong.sum()) + missed
        scores[start, stop] = 200 * int((flagged & wrong).sum()) / sizes
    return scores


def error_table(lab: Lab) -> None:
    _head("MNIST, 100 epochs", "Wrong before, %", "After, %", 'After, `window="all"`, %')
    for noise in INJECTED:
        run, truth = lab.run("mnist", noise)
        verdicts = [judge(run.between(0, 100), window) for window in ("auto", "all")]
        fixed = [torch.where(v.relabel, v.suggested, run.labels) for v in verdicts]
        _row(noise, (f"{100 * (x != truth).float().mean():.2f}" for x in [run.labels, *fixed]))


def hindsight_table(lab: Lab) -> None:
    _head("F1 (against hindsight)", *(f"{length} epochs" for length in LENGTHS), "Worst gap")
    injected = [(name, noise) for name in ("digits", "mnist") for noise in INJECTED]
    for name, noise in injected + HUMAN:
        run, truth = lab.run(name, noise)
        windows, cells, gaps = hindsight(run, truth), [], []
        for length in (n for n in sorted(LENGTHS + BETWEEN) if n <= len(run.epochs)):
            score = f1(judge(run.between(0, length), "auto").flagged, run.labels != truth)
            gaps.append(score - max(f for (_, stop), f in windows.items() if stop <= length))
            if length in LENGTHS:
                cells.append(f"{score:.1f} ({gaps[-1]:+.1f})")
        _row(f"{name}, {noise}", [*_padded(cells), f"{min(gaps):+.1f}"])


def clean_table(lab: Lab) -> None:
    _head(
        "Clean, % flagged", *(f"{length} epochs" for length in LENGTHS), "Worst, any length from 10"
    )
    for name in ("digits", "mnist"):
        run, _ = lab.run(name, "clean")
        lengths = range(10, len(run.epochs) + 1)
        flags = {n: judge(run.between(0, n), "auto").flagged for n in lengths}
        shares = {n: 100 * float(flagged.float().mean()) for n, flagged in flags.items()}
        cells = [f"{shares[n]:.2f}" for n in LENGTHS if n in shares]
        _row(name, [*_padded(cells), f"{max(shares.values()):.2f}"])


def short_table(lab: Lab) -> None:
    from sklearn.metrics import average_precision_score

    lengths = [1, 2, 4, 30]
    _head("Average precision of `score`", *(f"After epoch {length}" for length in lengths))
    for name, noise in [("mnist", "sym20"), *HUMAN]:
        run, truth = lab.run(name, noise)
        scores = (judge(run.between(0, length), "auto").score for length in lengths)
        figures = (100 * average_precision_score(run.labels != truth, s) for s in scores)
        _row(f"{name}, {noise}", (f"{figure:.1f}" for figure in figures))


def _padded(cells: list[str]) -> list[str]:
    return cells + ["not run"] * (len(LENGTHS) - len(cells))


def _head(*titles: str) -> None:
    print(f"\n| {' | '.join(titles)} |\n|{'---|' * len(titles)}")


def _row(title: str, cells: Iterable[str]) -> None:
    print(f"| {title} | {' | '.join(cells)} |", flush=True)


TABLES = {
    "error": error_table,
    "clean": clean_table,
    "hindsight": hindsight_table,
    "short": short_table,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder of .npz files")
    parser.add_argument("--cache", type=Path, default=Path("runs/accuracy"))
    parser.add_argument("--seed", type=int, default=11)
    parser.add_argument("--long", action="store_true", help="train everything for 300 epochs")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    arguments = parser.parse_args()
    set_up()
    arguments.cache.mkdir(parents=True, exist_ok=True)
    lab = Lab(arguments.data, arguments.cache, arguments.seed, arguments.long)
    for table in arguments.tables:
        TABLES[table](lab)


if __name__ == "__main__":
    main()
