"""What the package does by hand, beside the library call that could do it."""

import time
from collections.abc import Callable, Iterator

import torch
from _timing import Figure

from lightning_symnoise._audit.folds import deal
from lightning_symnoise._maths import observe, stable_argsort


def _milliseconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return 1000 * (time.perf_counter() - start)


def against_libraries(size: float, _: int) -> Iterator[Figure]:
    from sklearn.model_selection import StratifiedGroupKFold

    scores, groups = torch.rand(int(10**7 * size)), torch.arange(int(50_000 * size))
    logits, labels = torch.randn(len(groups), 1000), groups % 10
    pairs = {
        (f"Ranking {len(scores):,} scores", "torch.argsort"): (
            lambda: stable_argsort(scores),
            lambda: scores.argsort(stable=True),
        ),
        (f"Folds for {len(groups):,} groups", "StratifiedGroupKFold"): (
            lambda: deal(groups, labels, 4),
            lambda: list(StratifiedGroupKFold(4).split(groups, labels.numpy(), groups.numpy())),
        ),
        (f"Reducing {len(groups):,} rows of 1,000 logits", "torch.max and logsumexp"): (
            lambda: observe(logits, labels),
            lambda: (logits.scatter(1, labels[:, None], -torch.inf).max(1), logits.logsumexp(1)),
        ),
    }
    for (what, peer), (ours, theirs) in pairs.items():
        yield Figure(what, peer, _milliseconds(ours), _milliseconds(theirs), "ms")
