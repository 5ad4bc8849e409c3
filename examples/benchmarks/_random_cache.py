"""What each run of the random benchmark recorded, trained once and kept on disk."""

import argparse
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import _random_training as training
import torch
from _common import set_up
from _random_runs import RUNS, Run, draw_run
from joblib import Parallel, delayed
from tqdm.auto import tqdm


@dataclass(frozen=True)
class Cache:
    data: Path
    folder: Path
    seed: int

    def run(self, number: int) -> Run:
        return draw_run(self.seed, number)

    def record(self, number: int) -> dict[str, Any]:
        """Labels, true labels, and by route what its verdict rests on."""
        path = self.folder / f"seed{self.seed}-run{number}.pt"
        if not path.exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            torch.save(self._train(self.run(number)), path.with_suffix(".partial"))
            path.with_suffix(".partial").replace(path)
        return torch.load(path, weights_only=True)

    def _train(self, run: Run) -> dict[str, Any]:
        rows, validation = run.rows(self.data)
        record = {"num_classes": rows.num_classes, "labels": rows.labels.clone()}
        record.update(truth=rows.truth.clone(), validation_truth=validation.truth.clone())
        wanted = {"callback": True, "linear": True, "pool": run.pool, "audit": run.audit}
        for route in filter(wanted.get, wanted):
            torch.manual_seed(run.seed)
            record[route] = getattr(training, route)(run, rows, validation)
        return record


def one_thread() -> None:
    """Runs go side by side, one to a core."""
    set_up()
    torch.set_num_threads(1)


def arguments(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder of datasets")
    parser.add_argument("--cache", type=Path, default=Path("runs/random"))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--runs", type=int, default=RUNS, help="how many to draw")
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    return parser


def for_each_run(given: argparse.Namespace, set_aside: bool, work: Callable[..., Any]) -> list[Any]:
    """``work(run, record)`` for the runs on the datasets that are set aside, or on the others."""
    cache = Cache(given.data, given.cache, given.seed)
    numbers = [n for n in range(given.runs) if cache.run(n).set_aside == set_aside]
    results = Parallel(given.workers, return_as="generator")(
        delayed(_work_on)(cache, number, work) for number in numbers
    )
    return list(tqdm(results, total=len(numbers), leave=False, disable=None))


def _work_on(cache: Cache, number: int, work: Callable[..., Any]) -> Any:
    one_thread()
    return work(cache.run(number), cache.record(number))
