"""How well HSTEnsemble finds wrong labels. Prints the tables of docs/results.md.

    python examples/benchmarks/pool_accuracy.py DATA --cache runs/accuracy

DATA holds mnist.npz, cifar10.npz and news.npz. Each ensemble trains once and its state is cached,
so a broken-off run resumes, and a change to the verdict alone is scored in seconds.
"""

import argparse
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import lightning as L
import torch
from _common import Task, f1, load, set_up
from torch import Tensor
from torch.utils.data import DataLoader

from lightning_symnoise import HSTEnsemble
from lightning_symnoise._builders import from_ensemble
from lightning_symnoise._state import EnsembleState
from lightning_symnoise.data._rows import Rows, collate
from lightning_symnoise.models import MLP

INJECTED = ["sym10", "sym20", "sym40", "asym40"]
HUMAN = [("cifar10", "aggregate"), ("cifar10", "random1"), ("cifar10", "worst"), ("news", "human")]
SUBSET = "mnist@10000"


class NotCachedError(Exception):
    pass


@dataclass(frozen=True)
class Lab:
    data: Path
    cache: Path
    seed: int
    n: int
    train: bool

    def task(self, name: str, noise: str) -> Task:
        """``mnist@10000`` is the first 10,000 rows of ``mnist``."""
        name, _, rows = name.partition("@")
        task = load(self.data, name, noise, self.seed)
        return Task(*(column[: int(rows) if rows else None] for column in vars(task).values()))

    def run(
        self, name: str, noise: str, n: int | None, repeat: int = 0, factor: float | None = None
    ) -> tuple[EnsembleState, Tensor]:
        """A finished ensemble of ``n`` seeds, or the paper's for None, and the true labels.

        ``repeat`` changes the weights and the order of the data, but not the labels. With a
        ``factor`` the ensemble is given that multiple of the true rate, and otherwise estimates it.
        """
        path = self.cache / f"{name}-{noise}-seed{self.seed}-{n or 'paper'}-{repeat}-{factor}.pt"
        if not path.exists():
            if not self.train:
                raise NotCachedError
            task = self.task(name, noise)
            rate = factor and factor * float((task.labels != task.truth).float().mean())
            build = partial(HSTEnsemble.from_seeds, n=n) if n else HSTEnsemble.from_paper
            network = partial(MLP, in_features=task.features.shape[1])
            torch.manual_seed(self.seed + repeat)
            pool = build(network, task.num_classes, noise_rate=rate, save_report=False)
            rows = Rows(task.features, task.labels, [str(c) for c in range(task.num_classes)])
            L.Trainer(
                accelerator="cpu",
                max_epochs=100,
                logger=False,
                enable_checkpointing=False,
                enable_progress_bar=False,
                enable_model_summary=False,
            ).fit(pool, DataLoader(rows, batch_size=256, shuffle=True, collate_fn=collate))
            unfinished = path.with_suffix(".partial")
            torch.save({"pool": pool.get_extra_state()["pool"], "truth": task.truth}, unfinished)
            unfinished.replace(path)
        stored = torch.load(path, weights_only=True)
        return EnsembleState.from_state(stored["pool"]), stored["truth"]


def error(pool: EnsembleState, truth: Tensor, rule: str = "auto") -> float:
    """The percentage of wrong labels after correction."""
    return _percent(from_ensemble(pool, rule).corrected != truth)


def member_errors(pool: EnsembleState, truth: Tensor) -> Tensor:
    """The same for each member, as the only one in the ensemble."""
    return torch.tensor([error(replace(pool, members=[one]), truth) for one in pool.members])


def mnist_table(lab: Lab) -> None:
    def cells(noise: str, n: int | None) -> list[str]:
        pool, truth = lab.run("mnist", noise, n)
        rates = _percent(pool.labels != truth), 100 * pool.noise_rate
        errors = [error(pool, truth, rule) for rule in ("auto", "mean", "unanimous")]
        figures = *rates, *errors, member_errors(pool, truth).min()
        return [*(f"{figure:.2f}" for figure in figures), str(pool.epochs)]

    rules = '`"auto"`', '`"mean"`', '`"unanimous"`'
    _head("MNIST, % wrong", "Before", "Estimated", *rules, "Best member", "Epochs")
    for n in (None, lab.n):
        for noise in INJECTED:
            _row(f"{_named(n)}, {noise}", partial(cells, noise, n))


def clean_table(lab: Lab) -> None:
    def cells(n: int | None) -> list[str]:
        pool, truth = lab.run("mnist", "clean", n)
        figures = 100 * pool.noise_rate, _percent(from_ensemble(pool).flagged), error(pool, truth)
        return [*(f"{figure:.2f}" for figure in figures), str(pool.epochs)]

    _head("Clean MNIST, %", "Estimated", "Flagged", "Relabelled", "Epochs")
    for n in (None, lab.n):
        _row(_named(n), partial(cells, n))


def spread_table(lab: Lab) -> None:
    def cells(score: Callable[[EnsembleState, Tensor], Tensor | float]) -> list[str]:
        runs = (lab.run(SUBSET, "sym20", 10, repeat) for repeat in range(5))
        errors = torch.stack([torch.as_tensor(score(*run)) for run in runs])
        return [f"{errors.mean():.2f}", f"{errors.std(0).mean():.3f}"]

    _head("10,000 rows, sym20, 5 seeds", "Mean error, %", "Standard deviation")
    _row(_named(10), partial(cells, error))
    _row("One member", partial(cells, member_errors))


def rate_table(lab: Lab) -> None:
    def cells(factor: float | None) -> list[str]:
        pool, truth = lab.run(SUBSET, "sym20", 10, factor=factor)
        figures = 100 * pool.noise_rate, error(pool, truth), error(pool, truth, "mean")
        return [*(f"{figure:.2f}" for figure in figures), str(pool.epochs)]

    _head("10,000 rows, sym20, 10 seeds", "Rate, %", '`"auto"`', '`"mean"`', "Epochs")
    factors = {"Estimated": None, "True": 1.0, "A quarter low": 0.75, "A quarter high": 1.25}
    for title, factor in factors.items():
        _row(title, partial(cells, factor))


def human_table(lab: Lab) -> None:
    def cells(name: str, noise: str) -> list[str]:
        pool, truth = lab.run(name, noise, None)
        wrong = pool.labels != truth
        figures = (
            _percent(wrong),
            100 * pool.noise_rate,
            f1(from_ensemble(pool).flagged, wrong),
            max(f1(member.flagged, wrong) for member in pool.members),
        )
        return [f"{figure:.1f}" for figure in figures]

    _head(_named(None), "Wrong, %", "Estimated, %", "F1", "Best member's F1")
    for name, noise in HUMAN:
        _row(f"{name}, {noise}", partial(cells, name, noise))


def _percent(mask: Tensor) -> float:
    return 100 * float(mask.float().mean())


def _named(n: int | None) -> str:
    return f"`from_seeds(n={n})`" if n else "`from_paper`"


def _head(*titles: str) -> None:
    print(f"\n| {' | '.join(titles)} |\n|{'---|' * len(titles)}")


def _row(title: str, cells: Callable[[], Iterable[str]]) -> None:
    try:
        print(f"| {title} | {' | '.join(cells())} |", flush=True)
    except NotCachedError:
        print(f"| {title} | not measured |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    names = ["mnist", "clean", "spread", "rate", "human"]
    parser.add_argument("data", type=Path, help="the folder of .npz files")
    parser.add_argument("--cache", type=Path, default=Path("runs/accuracy"))
    parser.add_argument("--seed", type=int, default=11)
    parser.add_argument("--members", type=int, default=3, help="of from_seeds on all of MNIST")
    parser.add_argument("--cached", action="store_true", help="score finished pools, train none")
    parser.add_argument("--tables", nargs="+", choices=names, default=names)
    arguments = parser.parse_args()
    set_up()
    arguments.cache.mkdir(parents=True, exist_ok=True)
    lab = Lab(
        arguments.data,
        arguments.cache,
        arguments.seed,
        arguments.members,
        train=not arguments.cached,
    )
    tables = mnist_table, clean_table, spread_table, rate_table, human_table
    for name, table in zip(names, tables, strict=True):
        if name in arguments.tables:
            table(lab)


if __name__ == "__main__":
    main()
