"""A class for each token. Padding, and word pieces without a label, have no unit."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from lightning_symnoise._maths import observe
from lightning_symnoise._tasks.base import Evidence, Observed, Task, UnitScores, name_of, number_of
from lightning_symnoise._tasks.classes import class_merit, score_classes
from lightning_symnoise._tasks.units import Units


class Tokens(Task):
    """Logits are ``[B, T, K]`` and targets ``[B, T]``."""

    name, names_parts = "tokens", False

    def observe(self, output: Tensor, target: Tensor, ignore_index: int = -100) -> Observed:
        known = (target >= 0) & (target < self.width) & (target != ignore_index)
        labels = target.long().masked_fill(~known, 0)
        others, margins, losses = observe(output.flatten(0, 1), labels.flatten())
        doubt = -(-losses).expm1().masked_fill(others < 0, torch.nan)
        columns = doubt, others.short(), (-losses - margins).exp().half()
        parts = torch.arange(target.shape[1], device=output.device)
        return Observed(known, parts, labels.short(), *(one.view_as(labels) for one in columns))

    def merit(self, units: Units, size: int) -> float:
        sizes = units.labels.long().bincount().double()
        guessing = float(torch.special.entr(sizes / sizes.sum()).sum() * sizes.sum())
        return class_merit(units, guessing) / max(size, 1)

    def score(self, evidence: Evidence) -> UnitScores:
        scores = score_classes(evidence.units, self.width, evidence.held_out)
        return scores.of_rows(evidence.units, evidence.size)

    def describe(self, part: int, label: float, suggested: float, names: Sequence[str]) -> str:
        return f"token {part}: {name_of(label, names)} -> {name_of(suggested, names)}"

    def wanted(
        self, answer: Any, given: Mapping[int, float], names: Sequence[str]
    ) -> dict[int, float]:
        """The answer has a class for each position, or for each of those that have a label."""
        values = answer.tolist() if hasattr(answer, "tolist") else list(answer)
        if len(values) != len(given):
            if len(values) <= max(given, default=-1):
                raise ValueError(f"it has {len(values)} classes for {len(given)} labelled tokens")
            values = [values[part] for part in given]
        return {
            part: number_of(value, names, self.width)
            for part, value in zip(given, values, strict=True)
            if isinstance(value, str) or (value is not None and value >= 0)
        }
