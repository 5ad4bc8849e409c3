"""NoiseGPT's procedure on feature vectors, with a linear head in the place of its model."""

import torch
from torch import Tensor
from torch.nn import functional as F

from lightning_symnoise._capture import NetworkFactory, OptimizerFactory
from lightning_symnoise.detectors._noisegpt.in_context import InContext, mix
from lightning_symnoise.detectors._types import Batch

_MOST_EXEMPLARS, _FEWEST_OF_A_CLASS = 4096, 12
_DECAY = 1e-3


class NoiseGPTStandIn(InContext):
    """A stand-in for `NoiseGPT` on features. It knows nothing beyond the data and their labels.

    A linear head, fitted on exemplars, answers in the place of the vision-language model.

    Args:
        perturbations: How many mixtures an answer is compared with.
        threshold: A label whose in-context discrepancy is below this is flagged.

    The other arguments are those of `Detector`.
    """

    def __init__(
        self,
        network: NetworkFactory,
        num_classes: int,
        *,
        seed: int | None = None,
        optimizer: OptimizerFactory | None = None,
        perturbations: int = 10,
        threshold: float = 0.7,
    ) -> None:
        super().__init__(
            network,
            num_classes,
            seed=seed,
            optimizer=optimizer,
            per_class=max(_FEWEST_OF_A_CLASS, _MOST_EXEMPLARS // num_classes),
            perturbations=perturbations,
            threshold=threshold,
        )

    def _samples(self, batch: Batch) -> Tensor:
        if not isinstance(batch.inputs, Tensor) or not batch.inputs.is_floating_point():
            raise ValueError(
                "NoiseGPTStandIn mixes features, so inputs must be one floating-point tensor. "
                "Train on embeddings."
            )
        return batch.inputs.reshape(len(batch.labels), -1).float()

    def _distrust(self, batch: Batch) -> Tensor:
        """Any row that the network agrees with: the most confident alone would be too alike."""
        lots = (batch.index + self.seed % 2**16) * 2654435761 % 2**24 / 2**24
        agrees = batch.logits[0].argmax(1) == batch.labels
        return torch.where(agrees, lots, 1 + super()._distrust(batch)).float()

    def _adopt(self, samples: Tensor, labels: Tensor) -> None:
        """Fit the head, with the classes weighted alike."""
        super()._adopt(samples, labels)
        centre = samples.mean(0)
        scale = (samples - centre).square().mean().sqrt().clamp(min=1e-12)
        features = F.pad((samples - centre) / scale, (0, 1), value=1)
        balance = 1 / labels.bincount(minlength=self.num_classes).clamp(min=1).float()
        head = features.new_zeros(features.shape[1], self.num_classes).requires_grad_()
        solver = torch.optim.LBFGS([head], max_iter=60, line_search_fn="strong_wolfe")

        def objective() -> Tensor:
            solver.zero_grad()
            loss = F.cross_entropy(features @ head, labels, balance) + _DECAY * head.square().sum()
            loss.backward()
            return loss.detach()

        solver.step(objective)
        weight = head.detach()[:-1] / scale
        self.state.update(weight=weight, bias=head.detach()[-1] - centre @ weight)

    def _answers(self, samples: Tensor, classes: Tensor) -> Tensor:
        labels, order = self.state["exemplar_labels"].sort(stable=True)
        sizes = labels.bincount(minlength=self.num_classes)
        # A class's exemplars lie together, so counting on from their end reaches all others.
        end, others = sizes.cumsum(0)[classes], len(labels) - sizes[classes]
        chances = [self._chances(samples, classes)]
        for lots in torch.randint(2**31, (self._perturbations, len(classes))).to(classes.device):
            hosts = self.state["exemplars"][order[(end + lots % others) % len(labels)]]
            chances.append(self._chances(mix(samples, hosts), classes))
        return torch.stack(chances, 1)

    def _chances(self, samples: Tensor, classes: Tensor) -> Tensor:
        logits = torch.addmm(self.state["bias"], samples, self.state["weight"])
        return logits.softmax(1).gather(1, classes[:, None])[:, 0]
