"""PLS-LSA and PLS-LSA+ (Albert et al., 2024)."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Beta
from torch.nn import functional as F
from torch.nn.parameter import is_lazy

from lightning_symnoise._capture import NetworkFactory, OptimizerFactory, logits_of
from lightning_symnoise._maths import rank_within
from lightning_symnoise.detectors._base import mean_over
from lightning_symnoise.detectors._losses import row_losses
from lightning_symnoise.detectors._mixture import low_posterior
from lightning_symnoise.detectors._plslsa import augmentation as _views
from lightning_symnoise.detectors._plslsa.inner_layers import (
    classifier_of,
    early_layer_of,
    logits_and_embedding,
    pooled_output,
)
from lightning_symnoise.detectors._plslsa.separation import separation
from lightning_symnoise.detectors._stages import Staged
from lightning_symnoise.detectors._types import Batch, Detection, Sweep

_ANCHORS, _PROJECTION, _TEMPERATURE = 0.95, 128, 0.2  # the authors'


class PLSLSA(Staged):
    """Suspects rows by their loss and by their early features in turn, and guesses their labels.

    The inputs must be one floating-point tensor: images ``[B, C, H, W]``, or feature vectors.

    Args:
        co_train: Two networks, which is PLS-LSA+, or else one.
        early_layer: The name of the layer whose output is separated. By default, the end of the
            middle stage of convolutions; without any, the inputs themselves.
        alpha: Mixup's weights are drawn from Beta(alpha, alpha).
        contrastive_weight: Of the contrastive term.
        weak_view: Changes a batch of inputs a little, in place of the built-in view.
        strong_view: Changes it much.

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
        co_train: bool = True,
        early_layer: str | None = None,
        alpha: float = 1.0,
        contrastive_weight: float = 1.0,
        weak_view: Callable[[Tensor], Tensor] | None = None,
        strong_view: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        if not (0 < alpha < math.inf and 0 <= contrastive_weight < math.inf):
            raise ValueError("alpha must be above 0, and contrastive_weight 0 or more.")
        self._co_train = co_train
        super().__init__(network, num_classes, seed=seed, optimizer=optimizer)
        layers = [name for name, _ in self.networks[0].named_modules() if name]
        if early_layer is not None and early_layer not in layers:
            outermost = sorted(layers, key=lambda name: name.count("."))[:20]
            raise ValueError(
                f"early_layer={early_layer!r} is no layer of the network. Some that are: "
                f"{outermost}."
            )
        self._early_layer, self._alpha = early_layer, float(alpha)
        self._contrastive_weight = contrastive_weight
        self._weak = _views.weak_view if weak_view is None else weak_view
        self._strong = _views.strong_view if strong_view is None else strong_view

    def build(self, network: NetworkFactory) -> Sequence[nn.Module]:
        networks = [network(self.num_classes) for _ in range(1 + self._co_train)]
        # A plain list, since the networks own these layers.
        self._classifiers = [classifier_of(each, self.num_classes) for each in networks]
        widths = [self.num_classes if one is None else one.in_features for one in self._classifiers]
        self._heads = nn.ModuleList(
            nn.Linear(width, _PROJECTION) if width else nn.LazyLinear(_PROJECTION)
            for width in widths
        )
        return networks

    def start(self, rows: int) -> None:
        super().start(rows)
        self.state["separate"] = False

    def forward(self, inputs: Any) -> Tensor:
        _refuse_unmixable(inputs)
        for number, head in enumerate(self._heads):
            if any(map(is_lazy, head.parameters())):  # the ensemble sizes these by calling forward
                self._project(number, inputs)
        return super().forward(inputs)

    def loss(self, batch: Batch) -> Tensor:
        if not self._warm:
            losses = [
                row_losses(logits_of(each, batch.inputs), batch.labels) for each in self.networks
            ]
            # DDP waits for a gradient of the heads too.
            idle = sum(weight.flatten()[:0].sum() for weight in self._heads.parameters())
            return mean_over(torch.stack(losses).sum(0), batch) + idle
        guessed = self.state["guessed"][batch.index]
        weak = self._view(self._weak, batch.inputs)
        # Detached rather than under no_grad, where autocast would cache weights without gradients.
        chances = [
            logits_of(network, weak).detach().float().softmax(1) for network in self.networks
        ]
        guesses = _sharpen(torch.stack(chances).mean(0))
        given = F.one_hot(batch.labels.clamp(min=0), self.num_classes)
        targets = torch.where(guessed[:, None], guesses, given)
        strong = self._view(self._strong, batch.inputs)
        inputs = torch.where(guessed.view(-1, *[1] * (weak.ndim - 1)), strong, weak)
        losses = [self._mixed_loss(n, inputs, targets, batch) for n in range(len(self.networks))]
        return torch.stack(losses).sum()

    def measure(self, batch: Batch) -> Mapping[str, Tensor]:
        logits = torch.stack(list(batch.logits), 1).float()
        weak, guesses = self._view(self._weak, batch.inputs), logits
        if weak is not batch.inputs:
            guesses = torch.stack(
                [logits_of(network, weak) for network in self.networks], 1
            ).float()
        others = _sharpen(guesses.softmax(2)).flip(1)
        measured = {
            "losses": torch.stack([row_losses(each, batch.labels) for each in batch.logits], 1),
            "pseudo_losses": -(others * logits.log_softmax(2)).sum(2),
        }
        if self.state["separate"]:
            measured["features"] = self._early_features(batch.inputs)
        return measured

    def end_epoch(self, sweep: Sweep) -> None:
        self._advance(sweep)
        labelled = sweep.labels >= 0
        labels, losses = sweep.labels[labelled], sweep.measured["losses"][labelled]
        doubt = torch.stack([1 - low_posterior(own) for own in losses.T], 1)
        suspect = doubt > _ANCHORS
        if self.state["separate"]:
            features = sweep.measured["features"][labelled].expand(-1, len(self.networks), -1)
            pairs = zip(features.unbind(1), suspect.T, strict=True)
            suspect = torch.stack([separation(*pair) > 0 for pair in pairs], 1)
        # A rare or hard class has high losses throughout, and would lose all of its labels.
        sizes = labels.bincount(minlength=self.num_classes)
        kept = rank_within(labels, losses.mean(1)) < sizes[labels] * (1 - sweep.errors[-1]) / 2
        guessed = ~labelled
        guessed[labelled] = suspect.all(1) & ~kept

        judged = guessed & (sweep.classes[:, 0] >= 0)
        pseudo_losses = sweep.measured["pseudo_losses"][judged]
        weights = torch.ones_like(sweep.losses)
        weights[judged] = torch.stack([low_posterior(own) for own in pseudo_losses.T]).mean(0)
        # Counted from the stage's end, so that its last epoch trains on the mixture's choice.
        left = self.state["stage"] - self.state["done"]
        self.state.update(
            doubt=torch.zeros_like(weights).masked_scatter(labelled, doubt.amin(1)),
            guessed=guessed,
            weights=weights,
            separate=left > 1 and left % 2 == 1,
        )
        self._slow_down(sweep.optimizer)

    def detect(self, sweep: Sweep) -> Detection:
        # Random flips leave no trace in features, so the verdict is always the mixture's.
        doubt = self.state["doubt"]
        flagged = (doubt > _ANCHORS) & (sweep.classes[:, 0] != sweep.labels)
        return Detection(flagged=flagged, score=(doubt - torch.expm1(-sweep.losses)) / 2)

    def _view(self, view: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
        changed = view(inputs)
        if changed.shape != inputs.shape:
            raise ValueError(
                f"weak_view and strong_view must keep a batch's shape, but one made "
                f"{list(changed.shape)} of {list(inputs.shape)}."
            )
        return changed

    def _project(self, number: int, inputs: Tensor) -> tuple[Tensor, Tensor]:
        network, classifier = self.networks[number], self._classifiers[number]
        logits, embedding = logits_and_embedding(network, classifier, inputs)
        return logits.float(), F.normalize(self._heads[number](embedding).float())

    def _mixed_loss(self, number: int, inputs: Tensor, targets: Tensor, batch: Batch) -> Tensor:
        alpha = torch.tensor(self._alpha, dtype=torch.float32, device="cpu")
        share = float(Beta(alpha, alpha, validate_args=False).sample())
        partner = torch.randperm(len(targets), device=targets.device)
        logits, mixed = self._project(number, inputs.lerp(inputs[partner], share))
        _, other = self._project(number, self._view(self._strong, batch.inputs))

        weights = self.state["weights"][batch.index, None].float()
        weighted = targets * weights / weights.sum().clamp(min=1e-6)
        supervised = -(weighted.lerp(weighted[partner], share) * logits.log_softmax(1)).sum()
        contrast = contrastive_loss(mixed, other, targets.argmax(1), partner, share)
        return supervised + self._contrastive_weight * contrast

    def _early_features(self, inputs: Tensor) -> Tensor:
        """``[B, networks, D]`` of unit length, or ``[B, 1, D]`` where they are the inputs."""
        name = self._early_layer
        if name is None and inputs.ndim == 4:
            name = early_layer_of(self.networks[0], inputs)
        if name is None:
            features = inputs.reshape(len(inputs), 1, -1).float()
        else:
            features = torch.stack([pooled_output(each, name, inputs) for each in self.networks], 1)
        return F.normalize(features, dim=2).half()  # they are held for all rows at once


def contrastive_loss(
    mixed: Tensor, other: Tensor, classes: Tensor, partner: Tensor, share: float
) -> Tensor:
    """Draws a blend's projection to the other views of both of its classes, by their shares."""
    alike = (classes[:, None] == classes).float()
    alike = alike / alike.sum(1, keepdim=True)
    logs = ((mixed @ other.T).float() / _TEMPERATURE).log_softmax(1)
    return -(alike.lerp(alike[partner], share) * logs).sum(1).mean()


def _sharpen(chances: Tensor) -> Tensor:
    return F.normalize(chances.square(), p=1, dim=-1)


def _refuse_unmixable(inputs: Any) -> None:
    if not isinstance(inputs, Tensor) or not inputs.is_floating_point():
        kind = inputs.dtype if isinstance(inputs, Tensor) else f"a {type(inputs).__name__}"
        raise TypeError(
            f"PLSLSA blends pairs of inputs, so they must be one floating-point tensor, not "
            f"{kind}. Scale images to floats in the dataset; for text, train on embeddings."
        )
