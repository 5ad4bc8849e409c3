"""Delora (Yuan, Chen and Zhang, 2025)."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lightning_symnoise._capture import NetworkFactory, OptimizerFactory
from lightning_symnoise.detectors._base import mean_over
from lightning_symnoise.detectors._delora.dual_lora import ADAPTERS, Dual, PeftDual, PlainDual
from lightning_symnoise.detectors._delora.labellers import Labeller, ask, neighbour_vote
from lightning_symnoise.detectors._losses import mean_where, row_losses
from lightning_symnoise.detectors._stages import Staged
from lightning_symnoise.detectors._types import Batch, Detection, Sweep

_LOG_ZERO = -4.0  # what reversed cross-entropy takes for log 0


class FeatureDelora(Staged):
    """Delora for feature vectors: two low-rank updates of each frozen linear layer, without peft.

    Args:
        labeller: From a list of positions in the dataset to a class for each, or -1 for no
            answer. It is called once. By default, each row's neighbours vote.
        rank: Of each adapter.
        regularisation: The weight of the penalty on the adapters' movement in an epoch.
        exponents: In epoch t that penalty is t to the first for the clean adapter, and t to minus
            the second for the noisy one.

    The other arguments are those of `Detector`.
    """

    def __init__(
        self,
        network: NetworkFactory,
        num_classes: int,
        *,
        labeller: Labeller | None = None,
        seed: int | None = None,
        optimizer: OptimizerFactory | None = None,
        rank: int = 32,
        regularisation: float = 0.01,
        exponents: tuple[float, float] = (1.0, 1.0),
    ) -> None:
        if labeller is not None and not callable(labeller):
            raise TypeError("labeller must be a function from a list of rows to their classes.")
        if not (rank >= 1 and regularisation >= 0 and len(exponents) == 2 and min(exponents) >= 0):
            raise ValueError(
                "rank must be 1 or more, and regularisation and the two exponents 0 or more."
            )
        self._rank = rank
        super().__init__(network, num_classes, seed=seed, optimizer=optimizer)
        self._labeller, self._regularisation, self._exponents = labeller, regularisation, exponents

    def build(self, network: NetworkFactory) -> Sequence[nn.Module]:
        return [PlainDual(network(self.num_classes), self._rank)]

    def start(self, rows: int) -> None:
        super().start(rows)
        self.state.update(epoch=1, relabelling=False, answers=torch.full((rows,), -1))
        self._anchor()

    def loss(self, batch: Batch) -> Tensor:
        if self.state["relabelling"]:
            return self._relabelled_loss(batch)
        loss = mean_over(row_losses(batch.logits[0], batch.labels), batch) + self._penalty()
        return loss + self._detection_loss(batch) if self._warm else loss

    def measure(self, batch: Batch) -> Mapping[str, Tensor]:
        if self.state["relabelling"]:
            return {}
        if self._warm:
            odds = self._log_odds(batch.inputs).gather(1, batch.labels.clamp(min=0)[:, None])
            return {"clean": odds[:, 0].sigmoid()}
        if self._labeller is None:
            return {"features": self._dual.features(batch.inputs).float()}
        return {}

    def end_epoch(self, sweep: Sweep) -> None:
        state, was_warm = self.state, self._warm
        self._advance(sweep)
        if self._warm and not was_warm:
            self._consult(sweep)
        if "clean" in sweep.measured:
            # A row that a sampler has not drawn yet has not been judged.
            state["clean"] = sweep.measured["clean"].masked_fill(sweep.labels < 0, 1)
            state["relabelling"] = self._progress >= 0.5
        state["epoch"] += 1
        self._anchor()
        self._choose_adapters()
        self._slow_down(sweep.optimizer)

    def detect(self, sweep: Sweep) -> Detection:
        if "clean" not in self.state:  # the adapters have not been set against each other yet
            return super().detect(sweep)
        return Detection(flagged=self.state["clean"] < 0.5, score=1 - self.state["clean"])

    def set_extra_state(self, state: dict[str, Any]) -> None:
        super().set_extra_state(state)
        self._choose_adapters()

    @property
    def _dual(self) -> Dual:
        return cast(Dual, self.networks[0])

    def _choose_adapters(self) -> None:
        self._dual.active = "clean" if self.state.get("relabelling") else "both"

    def _anchor(self) -> None:
        self.state["anchors"] = torch.stack([self._dual.adapter(n).detach() for n in ADAPTERS])

    def _consult(self, sweep: Sweep) -> None:
        rows = (sweep.labels >= 0).nonzero()[:, 0]
        if not len(rows):
            return
        if self._labeller is None:
            features = sweep.measured["features"][rows]
            answers = neighbour_vote(features, sweep.labels[rows], self.num_classes)
        else:
            answers = ask(self._labeller, rows, sweep)
        self.state["answers"][rows] = answers

    def _penalty(self) -> Tensor:
        """Holds the clean adapter ever more tightly, so that late memorising goes to the noisy."""
        epoch, (rise, fall) = self.state["epoch"], self._exponents
        clean, noisy = (
            torch.linalg.vector_norm(self._dual.adapter(name) - anchor)
            for name, anchor in zip(ADAPTERS, self.state["anchors"], strict=True)
        )
        return self._regularisation * (epoch**rise * clean + epoch**-fall * noisy)

    def _log_odds(self, inputs: Any) -> Tensor:
        """``[B, K]`` for each class, the noisy adapter's loss less the clean one's."""
        clean, noisy = (self._dual.alone(name, inputs).float().log_softmax(1) for name in ADAPTERS)
        return clean - noisy

    def _detection_loss(self, batch: Batch) -> Tensor:
        """A label that the labeller confirms is clean, and a random other label is not."""
        labels, odds = batch.labels.clamp(min=0), self._log_odds(batch.inputs)
        others = (labels + torch.randint_like(labels, 1, odds.shape[1])) % odds.shape[1]
        own, other = odds.gather(1, torch.stack([labels, others], 1)).T
        confirmed = (self.state["answers"][batch.index] == batch.labels) & (batch.labels >= 0)
        return mean_where(F.softplus(-own) + F.softplus(other), confirmed)

    def _relabelled_loss(self, batch: Batch) -> Tensor:
        logits, answers = batch.logits[0], self.state["answers"][batch.index]
        chances = (-row_losses(logits, answers.clamp(min=0))).exp()
        reverse = -_LOG_ZERO * (1 - chances) * (answers >= 0)
        flagged = self.state["clean"][batch.index] < 0.5
        return mean_over(torch.where(flagged, reverse, row_losses(logits, batch.labels)), batch)


class Delora(FeatureDelora):
    """A clean and a noisy LoRA adapter on a frozen pretrained encoder. It needs peft.

    A label is flagged if the noisy adapter explains it better than the clean one.

    Args:
        target_modules: Names of the layers to adapt. By default peft's choice for the
            architecture, usually query and value.

    The other arguments are those of `FeatureDelora`.
    """

    def __init__(
        self,
        network: NetworkFactory,
        num_classes: int,
        *,
        labeller: Labeller | None = None,
        seed: int | None = None,
        optimizer: OptimizerFactory | None = None,
        rank: int = 32,
        regularisation: float = 0.01,
        exponents: tuple[float, float] = (1.0, 1.0),
        target_modules: Sequence[str] | None = None,
    ) -> None:
        self._targets = [target_modules] if isinstance(target_modules, str) else target_modules
        super().__init__(
            network,
            num_classes,
            labeller=labeller,
            seed=seed,
            optimizer=optimizer,
            rank=rank,
            regularisation=regularisation,
            exponents=exponents,
        )

    def build(self, network: NetworkFactory) -> Sequence[nn.Module]:
        return [PeftDual(network(self.num_classes), self._rank, self._targets)]
