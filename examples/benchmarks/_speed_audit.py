"""What `audit` costs, against the five trainings that cleanlab needs and against fewer rows."""

from collections.abc import Iterator
from functools import partial

import torch
from _common import Task
from _timing import Figure, seconds
from _trainings import five_folds
from cleanlab.filter import find_label_issues

from lightning_symnoise import audit
from lightning_symnoise.functional import symmetric_noise


def against_cleanlab(size: float, _: int) -> Iterator[Figure]:
    def ours(task: Task) -> float:
        return seconds(partial(audit, task.features, task.labels, progress=False, device="cpu"))

    def cleanlab() -> None:
        find_label_issues(task.labels.numpy(), five_folds(task, 0).numpy(), n_jobs=1)

    rows = round(50_000 * size)
    task = _blobs(rows)
    once = ours(task)
    yield Figure(f"`audit`, {rows:,} rows of 384", "cleanlab, five folds", once, seconds(cleanlab))
    yield Figure(f"`audit`, {10 * rows:,} rows", "A tenth of them", ours(_blobs(10 * rows)), once)


def _blobs(rows: int) -> Task:
    truth = torch.arange(rows) % 10
    features = 0.2 * torch.randn(10, 384)[truth] + torch.randn(rows, 384)
    return Task(features, symmetric_noise(truth, 0.2), truth)
