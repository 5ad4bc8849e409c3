"""The detector behind `audit`: small networks that each judge a fold which they never saw."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lightning_symnoise.detectors._anchors import Anchors, even_odds
from lightning_symnoise.detectors._base import Detector, seeded
from lightning_symnoise.detectors._types import Batch, Detection, Sweep

FOLDS = 4
DECAY, _WARM_STEPS = 0.1, 20
_SURE = 0.8
# After this share of the steps, Gini impurity is charged, which moves boundaries out of dense
# regions. Entropy would too, but its slope at 0 keeps a class that was lost from coming back.
_UNDECIDED, _DECISIVENESS = 0.3, 0.2
_MOST_PAIRED = 1024  # with more classes, noise is taken to be symmetric
# At even odds, two classes that swap labels would be explained as one.
_HIGHEST_ODDS = 0.5


def learning_rate(step: int, steps: int, size: int) -> float:
    """It warms up, falls to 0 at the last step, and is lower for small, jolting batches."""
    return 6e-3 * math.sqrt(size / 512) * min(1, (step + 1) / _WARM_STEPS, 1.4 * (1 - step / steps))


class FoldNetworks(nn.Module):
    """One MLP for each fold, computed together. ``column`` says which of the splits is theirs."""

    def __init__(self, widths: Sequence[int], column: int) -> None:
        super().__init__()
        self.column = column
        self.weights = nn.ParameterList(
            torch.empty(FOLDS, a, b).uniform_(-(a**-0.5), a**-0.5) for a, b in pairwise(widths)
        )
        self.biases = nn.ParameterList(torch.zeros(FOLDS, 1, width) for width in widths[1:])

    def each(self, features: Tensor) -> Tensor:
        """``[FOLDS, n, K]`` logits of ``[FOLDS, n, d]`` features."""
        for depth, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            features = torch.baddbmm(bias, features.relu_() if depth else features, weight)
        return features

    def forward(self, features: Tensor, folds: Tensor) -> Tensor:
        """``[B, K]`` each row's logits by the network that was not trained on it."""
        fold = folds[:, self.column]
        places = F.one_hot(fold, FOLDS).cumsum(0).gather(1, fold[:, None])[:, 0] - 1
        dealt = features.new_zeros(FOLDS, int(places.max()) + 1, features.shape[1])
        return self.each(dealt.index_put_((fold, places), features))[fold, places]


class CrossFitted(Detector):
    """Trains through an estimated transition matrix, so that wrong labels need not be learnt.

    Args:
        widths: Of the layers, from the features to the classes.
        column: Which column of a batch's ``folds`` to use.
        jitter: The deviation of the noise that is added to the features.
        steps: How many it will be trained for.
        size: Of a batch.
    """

    own_forward = True

    def __init__(
        self, widths: Sequence[int], column: int, *, jitter: float, steps: int, size: int, seed: int
    ) -> None:
        super().__init__(lambda _: FoldNetworks(widths, column), widths[-1], seed=seed)
        self._jitter, self._steps, self._size, self._step = jitter, steps, size, 0
        self._drawn = torch.tensor(1 / widths[-1])
        with seeded(seed + 1):
            # Drawing normals afresh would cost as much as the networks do.
            self.register_buffer("normals", torch.randn(8192, widths[0]), persistent=False)
        self._adam = torch.optim.AdamW(self.parameters(), weight_decay=DECAY, fused=True)

    def optimizer(self) -> torch.optim.Optimizer:
        return self._adam

    def loss(self, batch: Batch) -> Tensor:
        (network,), size = self.networks, len(batch.labels)
        assert isinstance(network, FoldNetworks)
        self._adam.param_groups[0]["lr"] = learning_rate(self._step, self._steps, self._size)
        self._step += 1

        start = int(torch.randint(8192 - size, ()))
        noise = self.get_buffer("normals")[start : start + size]
        features = batch.inputs["features"].add(noise, alpha=self._jitter)
        numbers = torch.arange(FOLDS, device=features.device)[:, None]
        allowed = (batch.inputs["folds"][:, network.column] != numbers) & (batch.labels >= 0)
        # Every network takes the same number of rows, which spares a wait for the device.
        taken = math.ceil(size * (1 - 1 / FOLDS))
        rows = allowed.argsort(dim=1, descending=True, stable=True)[:, :taken]
        beliefs = network.each(F.embedding(rows, features)).softmax(2)
        gains = (self._chances(beliefs, batch.labels[rows].clamp(min=0)) + 1e-12).log()
        if self._step > _UNDECIDED * self._steps:
            gains = gains + _DECISIVENESS * (beliefs.square() * self._balance(beliefs)).sum(2)
        return -(gains * allowed.gather(1, rows)).sum() / taken

    def end_epoch(self, sweep: Sweep) -> None:
        """Count the labels of the rows that are predicted most surely."""
        rows = sweep.labels >= 0
        self.state["shares"] = sweep.labels[rows].bincount(minlength=self.num_classes) / rows.sum()
        anchors = Anchors.among(sweep.classes[rows], sweep.probabilities[rows], _SURE)
        if self.num_classes > _MOST_PAIRED:
            self.state["odds"] = even_odds(anchors.rate(sweep.labels[rows]), self.num_classes)
            return
        odds = anchors.odds(sweep.labels[rows], self.num_classes).clamp(max=_HIGHEST_ODDS)
        self.state["sources"] = F.normalize(odds.fill_diagonal_(1), p=1).T.contiguous()

    def may_stop(self) -> bool:
        return False

    def detect(self, sweep: Sweep) -> Detection:
        self.state["own"] = (-sweep.losses).exp()
        return super().detect(sweep)

    def _balance(self, beliefs: Tensor) -> Tensor:
        """Less reward for a class that swallows another, and more for the one that is swallowed."""
        self._drawn = self._drawn.to(beliefs).lerp(beliefs.detach().mean(1, keepdim=True), 0.1)
        return (self.state["shares"] / self._drawn).clamp(0.25, 1)

    def _chances(self, beliefs: Tensor, labels: Tensor) -> Tensor:
        """The probability of each given label, up to a constant factor."""
        if "sources" in self.state:
            return (beliefs * F.embedding(labels, self.state["sources"])).sum(2)
        own = beliefs.gather(2, labels[..., None])[..., 0]
        return own + self.state.get("odds", 0) * (1 - own)
