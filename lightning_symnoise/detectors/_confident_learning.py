"""Confident Learning (Northcutt, Jiang and Chuang, 2021)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lightning_symnoise._capture import NetworkFactory, OptimizerFactory
from lightning_symnoise._maths import blend, rank_within
from lightning_symnoise.detectors._losses import mean_where, row_losses
from lightning_symnoise.detectors._stages import Staged
from lightning_symnoise.detectors._types import Batch, Detection, Sweep


class ConfidentLearning(Staged):
    """Counts confident disagreements in out-of-fold probabilities, and prunes that many rows.

    One network a fold trains on the other folds. The probabilities are kept from the epochs at
    which they predicted the held-out labels best.

    Args:
        folds: The number of folds, and so of networks.

    The other arguments are those of `Detector`.
    """

    def __init__(
        self,
        network: NetworkFactory,
        num_classes: int,
        *,
        seed: int | None = None,
        optimizer: OptimizerFactory | None = None,
        folds: int = 3,
    ) -> None:
        if folds < 2:
            raise ValueError(f"folds must be 2 or more, not {folds}.")
        self._folds = folds
        super().__init__(network, num_classes, seed=seed, optimizer=optimizer)

    def build(self, network: NetworkFactory) -> Sequence[nn.Module]:
        return [network(self.num_classes) for _ in range(self._folds)]

    def start(self, rows: int) -> None:
        super().start(rows)
        self.state.update(fold=torch.randperm(rows) % self._folds, stale=0)

    def loss(self, batch: Batch) -> Tensor:
        fold, labelled = self.state["fold"][batch.index], batch.labels >= 0
        losses = [
            mean_where(row_losses(logits, batch.labels), labelled & (fold != number))
            for number, logits in enumerate(batch.logits)
        ]
        return torch.stack(losses).sum()

    def predict(self, batch: Batch) -> Tensor:
        rows = torch.arange(len(batch.index), device=batch.index.device)
        return torch.stack(list(batch.logits))[self.state["fold"][batch.index], rows]

    def end_epoch(self, sweep: Sweep) -> None:
        self._advance(sweep)
        state, labelled = self.state, sweep.labels >= 0
        listed, own = (sweep.classes, sweep.probabilities), (-sweep.losses).exp()
        if "own" in state:
            before = torch.where(state["classes"][:, 0] < 0, own, state["own"])
            # Held-out loss judges fairly even on noisy labels, and rises as memorising sets in.
            weights = 0.0, 0.25, 0.5, 1.0
            blends = [before.lerp(own, weight) for weight in weights]
            best = int(
                torch.stack([p[labelled].clamp(min=1e-12).log().sum() for p in blends]).argmax()
            )
            own, state["stale"] = blends[best], 0 if best else state["stale"] + 1
            listed = blend((state["classes"], state["probabilities"]), listed, weights[best])
        state.update(classes=listed[0], probabilities=listed[1], own=own)

    def may_stop(self) -> bool:
        """Also once two epochs have added nothing to the kept probabilities."""
        return super().may_stop() or (self._warm and self.state["stale"] >= 2)

    def detect(self, sweep: Sweep) -> Detection:
        classes, chances, own = (self.state[key] for key in ("classes", "probabilities", "own"))
        rows = sweep.labels >= 0
        flagged = torch.zeros_like(rows)
        flagged[rows] = prune_by_noise_rate(
            sweep.labels[rows], own[rows], classes[rows], chances[rows], sweep.num_classes
        )
        return Detection(flagged=flagged, score=1 - own, classes=classes, probabilities=chances)


def prune_by_noise_rate(
    labels: Tensor, own: Tensor, classes: Tensor, chances: Tensor, num_classes: int
) -> Tensor:
    """Flag, for each label i and class j, the C[i, j] rows that prefer j to i by the most.

    ``own`` is the probability of the label, which ``classes`` may not list.
    """
    if not len(labels):
        return labels.bool()
    cells, counts = confident_joint(labels, own, classes, chances, num_classes)
    pairs = (labels[:, None] * num_classes + classes).flatten()
    place = torch.searchsorted(cells, pairs).clamp(max=len(cells) - 1)
    quota = counts[place] * (cells[place] == pairs)
    pruned = rank_within(pairs, (own[:, None] - chances).flatten()) < quota
    pruned = pruned.view_as(classes) & (classes != labels[:, None])
    return pruned.any(1) & (classes[:, 0] != labels)


def confident_joint(
    labels: Tensor, own: Tensor, classes: Tensor, chances: Tensor, num_classes: int
) -> tuple[Tensor, Tensor]:
    """The occupied cells ``label * K + class`` in order, and their calibrated counts."""
    sizes = labels.bincount(minlength=num_classes)
    means = own.new_zeros(num_classes).index_add_(0, labels, own) / sizes
    thresholds = means.nan_to_num(nan=2.0).clamp(min=2e-6) - 1e-6
    confident = chances >= thresholds[classes]
    several = confident.sum(1) > 1
    guesses = classes.gather(1, (confident.int().argmax(1) * ~several)[:, None])[:, 0]
    counted = (labels * num_classes + guesses)[confident.any(1)]
    diagonal = sizes.nonzero()[:, 0] * (num_classes + 1)
    cells, counts = torch.cat([counted, diagonal]).unique(return_counts=True)
    rows = cells // num_classes
    counts = (counts - (rows == cells % num_classes).long()).clamp(min=1)

    # Each row is scaled to its label's size, and the largest remainders are rounded up.
    totals = torch.zeros_like(sizes).index_add_(0, rows, counts)[rows]
    whole, remainder = counts * sizes[rows] // totals, counts * sizes[rows] % totals
    short = sizes - torch.zeros_like(sizes).index_add_(0, rows, whole)
    return cells, whole + (rank_within(rows, -remainder) < short[rows])
