"""Telling by a few checksums whether inputs changed under labels that still line up."""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import TensorDataset, default_collate

from lightning_symnoise._datasets import resolve, row_sums
from lightning_symnoise._relabel.plan import FixPlan

ADVICE = (
    "It was changed or reordered since, or is another set. Pass the dataset that the report was "
    "made on, or make a new report."
)
_NOTED = 32
_MOST_LOADED, _MOST_SEARCHED = 2_000, 100_000
_WAY_OUT = "If only its transforms changed, pass check_inputs=False."


def note_inputs(features: Any) -> dict[str, Any]:
    """What a report on an array keeps of it, for `compare_inputs`."""
    numbers = isinstance(features, np.ndarray) and features.dtype.kind in "biuf"
    if not numbers and not (isinstance(features, Tensor) and features.layout == torch.strided):
        return {}
    rows = np.unique(np.linspace(0, len(features) - 1, _NOTED).astype(int)).tolist()
    values = torch.from_numpy(np.asarray(features[rows], float)) if numbers else features[rows]
    sums = row_sums(values, len(rows))
    return {"inputs": {"rows": rows, "sums": sums.nan_to_num().tolist(), "batch": False}}


def compare_inputs(dataset: Any, plan: FixPlan, entries: np.ndarray) -> None:
    """For a report that has no digests of its rows."""
    inputs = plan.identity.data.get("inputs")
    if not inputs:
        return
    rows, placed = np.array(inputs["rows"], np.int64), entries >= 0
    moved = (plan.rows.positions[entries[placed]] != placed.nonzero()[0]).any()
    if len(dataset) < plan.identity.rows or moved:
        # This is the set under the report's Subsets.
        own = resolve(dataset)[1].numpy()
        if not np.isin(inputs.get("ids", -1), own).all():
            return
        rows = own.argsort()[np.sort(own).searchsorted(inputs["ids"])]
    sums = torch.tensor(inputs["sums"], dtype=torch.float32).reshape(len(rows), -1)
    _check(dataset, rows.tolist(), sums, inputs["batch"])


def _check(dataset: Any, rows: list[int], noted: Tensor, batch: bool) -> None:
    """Compare ``rows`` with their ``[rows, fields]`` checksums.

    Args:
        batch: Whether they are of the dataset's own batches. Features for `audit` need not be
            what the dataset serves.
    """
    now, again = _sums(dataset, rows), _sums(dataset, rows)
    if now is None or again is None or not now.equal(again):  # as with random augmentation
        return
    width = noted.shape[1]
    if len(rows) < 4 or not width or now.shape[1] < width or (batch and now.shape[1] != width):
        return
    spread = noted.std(0)
    # Wide enough for batches that were cast to half precision.
    changed = ((now[:, :width] - noted).abs() > 0.02 * spread + 1e-3 * noted.abs()).any(1)
    if not changed.any():
        return
    cause = f"{int(changed.sum())} of {len(rows)} rows compared hold other inputs"
    if changed.float().mean() < 0.5:
        raise ValueError(f"The fixes don't fit this dataset. {cause}. {ADVICE} {_WAY_OUT}")
    if (every := _all_sums(dataset)) is not None and every.shape[1] >= width:
        close = 2e-6 * (spread + noted.abs().mean(0))
        moved = [((every[:, :width] - one).abs() <= close).all(1).any() for one in noted[changed]]
        if sum(moved) > 0.75 * len(moved):
            raise ValueError(
                f"The fixes don't fit this dataset. Its labels line up, but {cause}, and theirs "
                f"are now in other rows. {ADVICE}"
            )
    if batch:
        warnings.warn(
            f"The labels fit the report, but {cause} than in training. Another transform, padding "
            "or a transfer hook does that, and check_inputs=False then silences this. If the rows "
            "were reordered or replaced, the fixes will hit the wrong ones.",
            stacklevel=6,
        )


def _sums(dataset: Any, rows: Iterable[int]) -> Tensor | None:
    try:
        return torch.cat([row_sums(default_collate([dataset[row]]), 1) for row in rows])
    except (TypeError, RuntimeError):  # samples that only the user's collate function can stack
        return None


def _all_sums(dataset: Any) -> Tensor | None:
    """Among very many checksums, any value turns up by chance."""
    base, ids = resolve(dataset)
    if type(base) is TensorDataset and len(ids) <= _MOST_SEARCHED:
        return torch.cat([row_sums(base[part], len(part)) for part in ids.split(4096)])
    return _sums(dataset, range(len(ids))) if len(ids) <= _MOST_LOADED else None
