"""DivideMix (Li, Socher and Hoi, 2020)."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Beta

from lightning_symnoise._capture import NetworkFactory, OptimizerFactory, logits_of
from lightning_symnoise._maths import rank_within
from lightning_symnoise.detectors._base import mean_over
from lightning_symnoise.detectors._losses import mean_where, row_losses
from lightning_symnoise.detectors._mixture import low_posterior
from lightning_symnoise.detectors._stages import Staged
from lightning_symnoise.detectors._types import Batch, Detection, Sweep

_LISTED = 10


class DivideMix(Staged):
    """Two networks divide the rows into trusted and unlabelled for each other, and mix them.

    The inputs must be one floating-point tensor.

    Args:
        alpha: Mixup's weights are drawn from Beta(alpha, alpha).
        unlabelled_weight: Of the unlabelled rows' squared error, summed over the classes.
        confidence_penalty: The weight of the entropy that the warm-up rewards. The authors use 1
            for asymmetric noise.

    The other arguments are those of `Detector`.
    """

    own_forward = True

    def __init__(
        self,
        network: NetworkFactory,
        num_classes: int,
        *,
        seed: int | None = None,
        optimizer: OptimizerFactory | None = None,
        alpha: float = 0.2,
        unlabelled_weight: float = 1.0,
        confidence_penalty: float = 0.0,
    ) -> None:
        if not (alpha > 0 and unlabelled_weight >= 0 and confidence_penalty >= 0):
            raise ValueError(
                "alpha must be above 0, and unlabelled_weight and confidence_penalty 0 or more."
            )
        super().__init__(network, num_classes, seed=seed, optimizer=optimizer)
        self._alpha, self._unlabelled_weight = float(alpha), unlabelled_weight
        self._confidence_penalty = confidence_penalty

    def build(self, network: NetworkFactory) -> Sequence[nn.Module]:
        return [network(self.num_classes) for _ in range(2)]

    def loss(self, batch: Batch) -> Tensor:
        _refuse_unmixable(batch.inputs)
        if not self._warm:
            first, second = (self._warm_up_loss(network, batch) for network in self.networks)
            return first + second
        guesses = self._guesses(batch)
        return self._mixed_loss(0, guesses, batch) + self._mixed_loss(1, guesses, batch)

    def measure(self, batch: Batch) -> Mapping[str, Tensor]:
        logits = torch.stack(list(batch.logits), 1).float()
        chances, classes = logits.softmax(2).topk(min(_LISTED, logits.shape[2]))
        losses = torch.stack([row_losses(each, batch.labels) for each in batch.logits], 1)
        return {"losses": losses, "classes": classes, "chances": chances}

    def end_epoch(self, sweep: Sweep) -> None:
        self._advance(sweep)
        labelled = sweep.labels >= 0
        labels, losses = sweep.labels[labelled], sweep.measured["losses"]
        sizes = labels.bincount(minlength=self.num_classes)
        clean, trust = torch.zeros_like(losses), torch.zeros_like(losses)
        for number, own in enumerate(losses[labelled].T):
            clean[labelled, number] = posterior = low_posterior(own)
            # A rare or hard class has high losses throughout, and would lose all of its labels.
            kept = rank_within(labels, own) < sizes[labels] * (1 - sweep.errors[-1]) / 2
            trust[labelled, 1 - number] = posterior.masked_fill(kept, 1)
        prior = losses.new_zeros(self.num_classes).index_add_(0, labels, trust[labelled].mean(1))
        self.state.update(
            clean=clean.mean(1),
            trust=trust,
            prior=prior / prior.sum().clamp(min=1e-12),
            classes=sweep.measured["classes"],
            chances=sweep.measured["chances"],
        )
        self._slow_down(sweep.optimizer)

    def detect(self, sweep: Sweep) -> Detection:
        # Two Gaussians split even clean losses, so a flag also needs the networks to disagree.
        doubt = 1 - self.state["clean"]
        flagged = (doubt > 0.5) & (sweep.classes[:, 0] != sweep.labels)
        # The posterior saturates, and the loss orders the rows where it does.
        return Detection(flagged=flagged, score=(doubt - torch.expm1(-sweep.losses)) / 2)

    def _warm_up_loss(self, network: nn.Module, batch: Batch) -> Tensor:
        logits = logits_of(network, batch.inputs).float()
        losses = row_losses(logits, batch.labels)
        if self._confidence_penalty:
            logs = logits.log_softmax(1)
            losses = losses + self._confidence_penalty * (logs.exp() * logs).sum(1)
        return mean_over(losses, batch)

    def _guesses(self, batch: Batch) -> Tensor:
        """``[B, 2, K]`` each network's mean over two views: this one, and the latest sweep's."""
        # Detached rather than under no_grad, where autocast would cache weights without gradients.
        now = [logits_of(network, batch.inputs).detach() for network in self.networks]
        classes, chances = (self.state[key][batch.index] for key in ("classes", "chances"))
        both = torch.stack(now, 1).float().softmax(2).scatter_add(2, classes, chances.float())
        return both / both.sum(2, keepdim=True)

    def _mixed_loss(self, number: int, guesses: Tensor, batch: Batch) -> Tensor:
        trust = self.state["trust"][batch.index, number, None].float()
        trusted = trust > 0.5
        refined = ((1 - trust) * guesses[:, number]).scatter_add(
            1, batch.labels.clamp(min=0)[:, None], trust
        )
        targets = torch.where(trusted, refined, guesses.mean(1)).square()
        targets = targets / targets.sum(1, keepdim=True)

        alpha = torch.tensor(self._alpha, dtype=torch.float32, device="cpu")
        weight = float(Beta(alpha, alpha, validate_args=False).sample())
        weight = min(weight, 1 - weight)
        partner = torch.randperm(len(targets), device=targets.device)
        inputs = batch.inputs.lerp(batch.inputs[partner], weight)
        targets = targets.lerp(targets[partner], weight)

        logs = logits_of(self.networks[number], inputs).float().log_softmax(1)
        chances, prior = logs.exp(), self.state["prior"]
        labelled = mean_where(-(targets * logs).sum(1), trusted[:, 0])
        unlabelled = mean_where((chances - targets).square().sum(1), ~trusted[:, 0])
        penalty = (prior.xlogy(prior) - prior * chances.mean(0).clamp(min=1e-12).log()).sum()
        ramp = min(1.0, 2 * (self.state["done"] + 1) / self.state["stage"])
        return labelled + ramp * self._unlabelled_weight * unlabelled + penalty


def _refuse_unmixable(inputs: Any) -> None:
    if not isinstance(inputs, Tensor) or not inputs.is_floating_point():
        kind = inputs.dtype if isinstance(inputs, Tensor) else f"a {type(inputs).__name__}"
        raise TypeError(
            f"DivideMix blends pairs of inputs, so they must be one floating-point tensor, not "
            f"{kind}. Token ids can't be blended: train on embeddings, or use an ensemble without "
            "it."
        )
