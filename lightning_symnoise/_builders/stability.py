"""Whether an ensemble has enough members."""

from dataclasses import dataclass
from typing import Any

import torch

from lightning_symnoise._maths import agreement, settling, theorem_5
from lightning_symnoise._state import EnsembleState, aligned


@dataclass(frozen=True, kw_only=True)
class Stability:
    """How far an ensemble's verdicts depend on its choice of members. Print it for a reading.

    Attributes:
        errors: Each member's training error, by name, in its last epoch.
        agreement: The share of rows on which two members predict the same class.
        changes: The share of rows whose class changed when the 2nd, 3rd, ... member was added.
        residual_correlation, bound, distance: With true labels: Theorem 5's mean correlation,
            its bound on the mean's distance from the truth, and that distance itself.
    """

    errors: dict[str, float]
    agreement: float
    changes: tuple[float, ...]
    residual_correlation: float | None = None
    bound: float | None = None
    distance: float | None = None

    def __str__(self) -> str:
        lines = [f"Two members agree on {self.agreement:.1%} of the rows."]
        if self.changes:
            steps = ", ".join(f"{change:.2%}" for change in self.changes)
            lines.append(f"Rows whose class changed as each member was added: {steps}.")
            lines.append("Once the last few are small, more members will change little.")
        if self.bound is None:
            lines.append("Agreement cannot show an error that all members share.")
        else:
            lines.append(
                f"Residual correlation {self.residual_correlation:.2f}; the mean is "
                f"{self.distance:.3f} from the truth, and Theorem 5's bound is {self.bound:.3f}."
            )
        return "\n".join(lines)


def stability(ensemble: EnsembleState, true_labels: Any, most_rows: int | None = None) -> Stability:
    assert ensemble.ids is not None and ensemble.seen is not None
    top_ks = ensemble.top_ks()
    rows = (top_ks[0].classes[:, 0] >= 0).nonzero()[:, 0]
    if most_rows is not None:
        rows = rows[
            torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:most_rows]
        ]
    sampled = [top_k.rows(rows) for top_k in top_ks]
    theorem = {}
    if (
        true_labels is not None
        and (known := (truth := aligned(true_labels, ensemble.ids)[rows]) >= 0).any()
    ):
        values = theorem_5([top_k.rows(known) for top_k in sampled], truth[known])
        theorem = dict(zip(("residual_correlation", "bound", "distance"), values, strict=True))
    return Stability(
        errors={member.name: member.errors[-1] for member in ensemble.members if member.errors},
        agreement=agreement(sampled),
        changes=tuple(settling(sampled, ensemble.num_classes)),
        **theorem,
    )
