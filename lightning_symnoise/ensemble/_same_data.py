"""Check that an ensemble which has trained before is given the same data again."""

import warnings
from typing import Any

import torch
from lightning.pytorch import Trainer
from torch import Tensor
from torch.utils.data import DataLoader

from lightning_symnoise._capture import (
    CHECKSUM_ROWS,
    IndexTap,
    evaluating,
    fetch_sums,
    mostly_differ,
    preserve_rng,
    same_sums,
)
from lightning_symnoise._datasets import resolve
from lightning_symnoise._diagnostics import OTHER_INPUTS
from lightning_symnoise._state import EnsembleState
from lightning_symnoise.ensemble._members import split, with_ignore_index
from lightning_symnoise.ensemble._predict import batches_of, own_rows, total


def check_same_data(trainer: Trainer, tap: IndexTap, ensemble: EnsembleState) -> None:
    """Every process calls this before a fit's first step, which a finished ensemble never takes."""
    if ensemble.ids is None or not tap.loads:
        return
    refuse_other_rows(ensemble, resolve(tap.loader.dataset)[1] if tap.has_loader else None)
    if ensemble.labels is not None:
        rows, changed = own_rows(trainer, ensemble.labels >= 0), 0
        with preserve_rng(tap.loader.dataset, tap.loader.collate_fn), evaluating(trainer):
            for index, batch in batches_of(trainer, tap.loader, rows):
                changed += int(
                    (with_ignore_index(split(batch)[1]).cpu() != ensemble.labels[index]).sum()
                )
        refuse_other_labels(int(total(trainer, torch.tensor(changed))))
    before, now = ensemble.input_checksums, input_checksums(tap.loader, len(ensemble.ids))
    # Only a warning, as new transforms look the same as new samples.
    if total(trainer, torch.tensor(_differ(before, now)).int()):
        ensemble.inputs_changed = True
        warnings.warn(f"HSTEnsemble: {OTHER_INPUTS}", stacklevel=2)


def refuse_other_rows(ensemble: EnsembleState, ids: Tensor | None) -> None:
    if ids is None or ensemble.ids is None or not ensemble.ids.equal(ids):
        raise ValueError(
            "This ensemble was trained on other rows. Use a new HSTEnsemble for other data, and "
            "seed random_split so that a resumed run gets the same part."
        )


def refuse_other_labels(changed: int) -> None:
    if changed:
        raise ValueError(
            f"{changed} labels differ from those that this ensemble was trained on. Use a new "
            "HSTEnsemble for other data, and a loader without mixup."
        )


def input_checksums(loader: DataLoader[Any], size: int) -> Tensor | None:
    """Checksums of rows from all over the data, or None if two loadings of them differ."""
    rows = list(range(0, size, -(-size // CHECKSUM_ROWS)))
    sums = fetch_sums(loader, rows * 2)
    if sums is None or not same_sums(*sums.chunk(2)).all():
        return None
    return sums[: len(rows)].clone()


def _differ(before: Tensor | None, now: Tensor | None) -> bool:
    if before is None or now is None or before.shape != now.shape:
        return False
    return mostly_differ(before, now)
