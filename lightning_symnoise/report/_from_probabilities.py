"""The report of predictions for rows that a model never saw."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_symnoise.functional._held_out import Finding, judge_held_out
from lightning_symnoise.functional._hst import Belief
from lightning_symnoise.functional._sheets import HeldOut
from lightning_symnoise.functional._vote import row_chunks
from lightning_symnoise.report._assemble import assemble
from lightning_symnoise.report._diagnosis import _listed
from lightning_symnoise.report._labels import encode
from lightning_symnoise.report._report import NoiseReport
from lightning_symnoise.report._trails import with_views

_KEPT_CLASSES = 10


@contextmanager
def usual_torch() -> Iterator[None]:
    """Single precision with gradients, whatever the caller's own model needs."""
    dtype = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False):
            yield
    finally:
        torch.set_default_dtype(dtype)


@usual_torch()
def from_probabilities(
    probabilities: Any,
    labels: Any,
    *,
    ids: Any = None,
    class_names: Iterable[Any] | None = None,
    trusted_classes: Iterable[int | str] = (),
) -> NoiseReport:
    table = _table(probabilities)
    rows, classes = table.shape
    encoded = encode(labels, _column_names(probabilities) if class_names is None else class_names)
    given, names = encoded.labels, encoded.names
    if len(given) != rows:
        raise ValueError(f"There are {rows:,} rows of probabilities for {len(given):,} labels.")
    if names is not None and len(names) != classes:
        raise ValueError(
            f"There are {classes} columns of probabilities for {len(names)} class names. Pass "
            "class_names with one name for each column, in their order."
        )
    if given.max() >= classes:
        raise ValueError(
            f"There is a label {int(given.max())}, but only {classes} columns of probabilities. "
            "Column k must belong to class k, counting from 0, unless class_names gives each "
            "column's class."
        )
    leading = min(classes, _KEPT_CLASSES)
    belief = Belief(torch.empty(rows, leading, dtype=torch.long), torch.empty(rows, leading))
    own = torch.empty(rows)
    for chunk in row_chunks(rows, classes):
        part = _checked(table[chunk].float().cpu(), chunk.start)
        own[chunk] = part.gather(1, given[chunk, None].clamp(min=0))[:, 0]
        belief.probabilities[chunk], best = part.topk(leading)
        belief.classes[chunk] = best.masked_fill(belief.probabilities[chunk] == 0, -1)
    return from_views(
        [HeldOut(belief, own)],
        given,
        num_classes=classes,
        ids=row_ids(ids, rows),
        seen=belief.classes[:, 0] >= 0,
        class_names=names,
        trusted_classes=encoded.trusted(trusted_classes, classes),
        source="probabilities",
    )


@usual_torch()
def from_views(
    views: Sequence[HeldOut],
    labels: Tensor,
    *,
    num_classes: int,
    ids: Tensor | list[str],
    seen: Tensor,
    class_names: Sequence[str] | None,
    trusted_classes: Sequence[int],
    source: str,
    notes: Iterable[tuple[str, str]] = (),
) -> NoiseReport:
    found = judge_held_out(views, labels, num_classes, trusted_classes)
    report = assemble(
        found.verdict,
        [*_diagnose(found, class_names), *notes],
        ids=ids,
        labels=labels,
        seen=seen,
        num_classes=num_classes,
        class_names=class_names,
        source=source,
        trusted_classes=trusted_classes,
    )
    return with_views(report, views)


def row_ids(ids: Any, rows: int) -> Tensor | list[str]:
    """Whole numbers stay numbers, anything else becomes text, and the default is the position."""
    if ids is None:
        return torch.arange(rows)
    array = np.asarray(ids.cpu() if isinstance(ids, Tensor) else ids)
    if array.shape != (rows,):
        raise ValueError(f"Expected {rows:,} ids, one a row, but got shape {list(array.shape)}.")
    if array.dtype.kind in "iu" and array.max(initial=0) < 2**63:
        return torch.from_numpy(array.astype(np.int64))
    return list(map(str, array.tolist()))


def _column_names(probabilities: Any) -> list[Any] | None:
    """The classes that a data frame's header names. Read from a file, its numbers are text."""
    header = list(getattr(probabilities, "columns", ()))
    names = [int(one) if str(one).removeprefix("-").isdecimal() else one for one in header]
    if len(names) < 2 or names == list(range(len(names))):
        return None
    return names if list(map(str, names)) == list(map(str, header)) else header


def _table(probabilities: Any) -> Tensor:
    import pandas as pd

    if not isinstance(probabilities, Tensor):
        try:
            if isinstance(probabilities, pd.DataFrame | pd.Series):
                probabilities = probabilities.to_numpy(np.float32, na_value=np.nan)
            probabilities = torch.from_numpy(np.require(probabilities, np.float32, ["C", "W"]))
        except (TypeError, ValueError) as error:
            raise TypeError(f"Expected probabilities [N, K], all numbers ({error}).") from error
    if not probabilities.numel():
        raise ValueError(f"There are no probabilities: the shape is {list(probabilities.shape)}.")
    table = probabilities.detach()
    if table.ndim == 1 or table.shape[1:] == (1,):
        return torch.stack([1 - table.flatten().float(), table.flatten().float()], 1)
    if table.ndim != 2:
        raise ValueError(f"Expected probabilities [N, K], but got shape {list(table.shape)}.")
    return table


def _checked(part: Tensor, start: int) -> Tensor:
    """A row of NaN has no prediction, and becomes zeros."""
    missing = part.isnan().all(1, keepdim=True)
    part, sums = part.masked_fill(missing, 0), part.sum(1, keepdim=True)
    sound = missing | (((sums - 1).abs() < 0.05) & (part >= 0).all(1, keepdim=True))
    if not sound.all():
        row = int((~sound).nonzero()[0, 0])
        raise ValueError(
            f"Expected probabilities from 0 to 1 that add up to 1, but row {start + row} starts "
            f"with {[round(p, 3) for p in part[row, :4].tolist()]} and adds up to "
            f"{float(sums[row]):.3g}. Of logits, pass their softmax or sigmoid."
        )
    return part / sums.nan_to_num(1.0)


def _diagnose(found: Finding, names: Sequence[str] | None) -> Iterator[tuple[str, str]]:
    noise, rate = found.noise, found.verdict.noise_rate
    if noise is None:
        yield (
            "nothing_learnt",
            "The predictions fit the labels no better than by chance, so no label can be judged. "
            "Check that rows and labels are in the same order, or use better features or more "
            "rows.",
        )
        return
    settle = "The ranking stands. To settle the rate, do a spot check."
    unchanged = "" if noise.firm else " Until then no label is changed."
    if noise.disputed - noise.plain_rate > 0.2 and not noise.firm:
        yield (
            "weak_model",
            f"The predictions differ from {noise.disputed:.0%} of the labels, and cannot tell how "
            f"many of those are their own errors. Better features would help. {settle}{unchanged}",
        )
    elif (noise.human or not noise.firm) and rate > 0.01:
        yield (
            "rate_may_be_low",
            "Many suspects are close calls. People's errors on hard samples pass for difficulty, "
            f"and the other way round, so the noise rate of {rate:.1%} may be too low, or too "
            f"high. {settle}{unchanged}",
        )
    if found.unlearnt.any():
        yield (
            "class_never_predicted",
            f"No row of {_listed(found.unlearnt, names)} is predicted as labelled, so those "
            "labels were not judged. Such a class may be too rare to learn, lie within one group, "
            "or be the same as another. Check its rows by eye.",
        )
