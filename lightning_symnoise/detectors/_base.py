"""The base class of all detectors."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim import Optimizer

from lightning_symnoise._capture import NetworkFactory, OptimizerFactory, logits_of
from lightning_symnoise._maths import draw_seed, seeded
from lightning_symnoise.detectors._types import Batch, Detection, Sweep


class Detector(nn.Module):
    """One way to train on noisy labels and to say which are wrong. An ensemble trains it.

    As it stands it trains one network with cross-entropy and flags where that disagrees. A
    method overrides what it does differently.

    Args:
        network: Builds a fresh network from its number of outputs.
        num_classes: K, the number of classes.
        seed: Decides the first weights, and all that is random in training but the order of the
            data. By default it is drawn from torch's global stream.
        optimizer: Builds the optimiser from the parameters. By default, Adam at 0.001.

    Attributes:
        networks: The ensemble runs these on each batch, together with others of their architecture.
        state: Tensors and plain values that travel in checkpoints. Keep what belongs to rows
            here: buffers have a fixed size, and DDP overwrites them.
        own_forward: Set this while `loss` needs no ``batch.logits``, to spare that pass.
    """

    own_forward = False

    def __init__(
        self,
        network: NetworkFactory,
        num_classes: int,
        *,
        seed: int | None = None,
        optimizer: OptimizerFactory | None = None,
    ) -> None:
        super().__init__()
        if isinstance(network, nn.Module):
            raise TypeError(
                "network must be a function that builds a fresh module from its number of outputs, "
                f"but is a {type(network).__name__}. A finished module can join an ensemble as it "
                "is."
            )
        self.num_classes = num_classes
        self.seed = draw_seed() if seed is None else seed
        self.state: dict[str, Any] = {}
        self._optimizer = optimizer or adam
        with seeded(self.seed):
            self.networks = nn.ModuleList(self.build(network))

    @property
    def title(self) -> str:
        """Its name in logs and warnings."""
        return type(self).__name__

    def build(self, network: NetworkFactory) -> Sequence[nn.Module]:
        """The detector's networks. It is called while the base class is being set up."""
        return [network(self.num_classes)]

    def start(self, rows: int) -> None:
        """Called once before training, with the size of the dataset. Fill ``state`` here."""

    def loss(self, batch: Batch) -> Tensor:
        """The scalar to minimise."""
        return mean_over(F.cross_entropy(batch.logits[0], batch.labels, reduction="none"), batch)

    def combine(self, logits: Sequence[Tensor]) -> Tensor:
        """``[B, K]`` logits from those of the networks. They give the training error."""
        return logits[0] if len(logits) == 1 else torch.stack(list(logits)).mean(0)

    def predict(self, batch: Batch) -> Tensor:
        """``[B, K]`` logits for rows of the training set, where those are known better."""
        return self.combine(batch.logits)

    def measure(self, batch: Batch) -> Mapping[str, Tensor]:
        """Further values for each row, to be collected in `Sweep.measured`."""
        return {}

    def end_epoch(self, sweep: Sweep) -> None:
        """Refit selections, or change stage."""

    def may_stop(self) -> bool:
        """False until the method's own stage has run, however low the training error is."""
        return True

    def detect(self, sweep: Sweep) -> Detection:
        """The verdict, should training stop here. It is called after `end_epoch`."""
        return Detection(
            flagged=sweep.classes[:, 0] != sweep.labels, score=-torch.expm1(-sweep.losses)
        )

    def optimizer(self) -> Optimizer:
        """A fresh optimiser for the detector's parameters."""
        return self._optimizer([weight for weight in self.parameters() if weight.requires_grad])

    def forward(self, inputs: Any) -> Tensor:
        """``[B, K]`` logits: the networks' own, through `combine`."""
        return self.combine([logits_of(network, inputs) for network in self.networks])

    def get_extra_state(self) -> dict[str, Any]:
        state = {k: v.clone() if isinstance(v, Tensor) else v for k, v in self.state.items()}
        return {"seed": self.seed, "state": state}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.seed, self.state = state["seed"], dict(state["state"])


def mean_over(losses: Tensor, batch: Batch) -> Tensor:
    """The mean of ``[B]`` losses over the labelled rows; 0 if there are none."""
    labelled = batch.labels >= 0
    return (losses * labelled).sum() / labelled.sum().clamp(min=1)


def adam(parameters: Iterable[Tensor]) -> Optimizer:
    parameters = list(parameters)
    # One kernel for all weights: with small networks, the step otherwise costs half of training.
    fused = all(weight.device.type in ("cpu", "cuda") for weight in parameters)
    return torch.optim.Adam(parameters, lr=1e-3, fused=fused)
