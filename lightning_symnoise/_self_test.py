"""Plant wrong labels in a copy of the user's own, and count how many an entry point finds."""

import textwrap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_symnoise._datasets import is_unlabelled, plain_values
from lightning_symnoise._report import in_doubt
from lightning_symnoise.report import NoiseReport

_CAVEAT = (
    "Random flips are easier to find than people's errors, which fall on hard samples, so expect "
    "a lower recall of those. A spot check measures it: see NoiseReport.spot_check."
)


@dataclass(frozen=True, kw_only=True, eq=False)
class SelfTest:
    """What `self_test` found. Print it for a summary.

    Attributes:
        rows: The positions of the planted flips that count, rising.
        found: How many of them were flagged.
        restored: How many were flagged and had their old label suggested.
        skipped: Further flips, which don't count because their rows were unseen or trusted.
    """

    rows: Tensor
    found: int
    restored: int
    skipped: int

    @property
    def planted(self) -> int:
        """How many flips count."""
        return len(self.rows)

    @property
    def recall(self) -> float:
        """The share of the flips that was flagged."""
        return self.found / self.planted

    @property
    def recall_interval(self) -> tuple[float, float]:
        """Wilson's 90% interval for ``recall``."""
        from scipy.stats import binomtest

        low, high = binomtest(self.found, self.planted).proportion_ci(0.9, "wilson")
        return float(low), float(high)

    def __repr__(self) -> str:
        low, high = self.recall_interval
        lines = [
            f"Self-test: found {self.found:,} of {self.planted:,} planted flips",
            f"  Recall: {self.recall:.0%} (90% interval {low:.0%} to {high:.0%})",
            f"  Old label suggested: {self.restored:,}",
        ]
        if self.skipped:
            lines.append(f"  Not counted: {self.skipped:,} more, in unseen or trusted rows")
        return "\n".join([*lines, "", textwrap.fill(_CAVEAT, 88)])


def self_test(
    judge: Callable[[Any], NoiseReport],
    labels: Any,
    *,
    n: int | None = None,
    seed: int = 0,
    trusted_classes: Iterable[Any] = (),
) -> SelfTest:
    """Flip a few labels in a copy of ``labels``, and see how many of them ``judge`` flags.

    Args:
        judge: Takes the copy and returns a report on its rows, in their order; for instance
            ``lambda y: audit(x, y)``. It is called once.
        labels: A tensor, array, list or pandas Series of numbers or names. Unlabelled rows stay so.
        n: How many to flip; by default 2% of the labels, but from 10 to 200. Fewer are flipped
            where a class would lose or gain more than a quarter of its rows.
        seed: Chooses the flips.
        trusted_classes: Labels, as written in ``labels``, that no flip may produce.
    """
    if n is not None and (not isinstance(n, Integral) or n < 1):
        raise ValueError(f"n must be a positive number of labels, but is {n!r}.")
    codes, classes = _encode(plain_values(labels, "labels"))
    n = min(max(int((codes >= 0).sum()) // 50, 10), 200) if n is None else int(n)
    rows, targets = inject_flips(codes, n, _trusted(trusted_classes, classes), seed)
    if not len(rows):
        raise ValueError(
            "No label can be flipped. That takes a class of at least 4 rows, and another class "
            f"that is not trusted, but the labels have {len(classes)} classes in "
            f"{int((codes >= 0).sum())} rows."
        )
    untouched = codes.index_fill(0, rows, -1)
    donors = _largest(untouched, torch.arange(len(codes)), len(classes))[targets]
    report = judge(_copy_over(labels, rows.tolist(), donors.tolist()))
    if not isinstance(report, NoiseReport):
        raise TypeError(f"judge must return a NoiseReport, but returned {type(report).__name__}.")
    if len(report) != len(codes):
        raise ValueError(
            f"judge was given {len(codes):,} labels, but its report has {len(report):,} rows. "
            "Pass the labels of the rows that it judges, and no others."
        )

    # The report may number the classes in its own way; the untouched rows show how.
    numbers = _largest(untouched, report.labels, len(classes))
    given = report.labels[rows]
    if ((given >= 0) & (numbers[targets] >= 0) & (given != numbers[targets])).any():
        raise ValueError(
            "The report doesn't hold the planted flips. judge must use the labels that it is "
            "given, and keep their order."
        )
    counted = rows[in_doubt(report)[rows]]
    if not len(counted):
        raise ValueError(
            f"All {len(rows)} flips lie in rows that the report has as unseen or trusted. Pass "
            "the same trusted_classes to self_test, or raise n."
        )
    found = counted[report.flagged[counted]]
    old = numbers[codes[found]]
    restored = int(((report.suggested[found] == old) & (old >= 0)).sum())
    return SelfTest(
        rows=counted, found=len(found), restored=restored, skipped=len(rows) - len(counted)
    )


def _encode(values: list[Any]) -> tuple[Tensor, list[Any]]:
    """Number the classes, with -1 if unlabelled. A negative label is one, unless classes are ±1."""
    classes = [value for value in dict.fromkeys(values) if not is_unlabelled(value)]
    if odd := [value for value in classes if isinstance(value, float) and not value.is_integer()]:
        raise ValueError(f"`labels` holds {odd[0]:g}, which is not a class.")
    if set(classes) != {-1, 1}:
        classes = [value for value in classes if not (isinstance(value, Real) and value < 0)]
    numbers = {value: number for number, value in enumerate(classes)}
    return torch.tensor([numbers.get(value, -1) for value in values], dtype=torch.long), classes


def _trusted(trusted: Any, classes: list[Any]) -> list[int]:
    numbers = {key: number for number, value in enumerate(classes) for key in (str(value), value)}
    values = plain_values(trusted, "trusted_classes")
    if unknown := [value for value in values if value not in numbers]:
        raise ValueError(
            f"trusted_classes holds {unknown[0]!r}, which is not among the labels "
            f"({', '.join(map(repr, classes[:10]))}{', ...' * (len(classes) > 10)})."
        )
    return [numbers[value] for value in values]


def _largest(codes: Tensor, values: Tensor, classes: int) -> Tensor:
    """The largest of the values in each class's rows, or -1."""
    return torch.full((classes + 1,), -1).scatter_reduce(0, codes + 1, values, "amax")[1:]


def _copy_over(labels: Any, rows: list[int], donors: list[int]) -> Any:
    """Flips take their labels from other rows, so the container and its dtype stay as they are."""
    if isinstance(labels, Tensor | np.ndarray) or hasattr(labels, "iloc"):
        copy = labels.detach().clone() if isinstance(labels, Tensor) else labels.copy()
        if hasattr(copy, "iloc"):
            copy.iloc[rows] = copy.iloc[donors].to_numpy()
        else:
            copy[rows] = copy[donors]
        return copy
    values = list(labels)
    for row, donor in zip(rows, donors, strict=True):
        values[row] = values[donor]
    return tuple(values) if isinstance(labels, tuple) else values


def inject_flips(
    labels: Tensor, n: int, trusted: Sequence[int], seed: int
) -> tuple[Tensor, Tensor]:
    """Up to ``n`` rising rows and a new label for each. Rows labelled -1 are left alone.

    No class loses or gains more than a quarter of its rows, and trusted ones gain none.
    """
    generator, given = np.random.default_rng(seed), labels.numpy()
    spare = np.bincount(given[given >= 0]) // 4
    room = np.maximum(spare, 1)
    room[list(trusted)] = 0
    flips: dict[int, int] = {}
    for row in generator.permutation(np.flatnonzero(given >= 0)):
        old = given[row]
        if not spare[old]:
            continue
        weights = np.where(np.arange(len(room)) == old, 0, room)
        if not weights.any():
            spare[old] = 0
            continue
        flips[row] = generator.choice(len(room), p=weights / weights.sum())
        spare[old] -= 1
        room[flips[row]] -= 1
        if len(flips) == n:
            break
    rows = sorted(flips)
    return torch.tensor(rows, dtype=torch.long), torch.tensor([flips[row] for row in rows]).long()
