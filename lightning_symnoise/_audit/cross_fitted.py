"""`audit`'s small networks that each judge a fold which they never saw."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lightning_symnoise._audit.anchors import Anchors, even_odds
from lightning_symnoise._maths import TopK, has_bfloat16, seeded, top_k_and_losses
from lightning_symnoise._scoring import TOP_K, Predictions

FOLDS = 4
DECAY, _WARM_STEPS = 0.1, 20
_ANCHORS = 0.8  # the most confident share of each predicted class
# After this share of the steps, Gini impurity is charged, which moves boundaries out of dense
# regions. Entropy would too, but its slope at 0 keeps a class that was lost from coming back.
_UNDECIDED, _DECISIVENESS = 0.3, 0.2
_MOST_PAIRED = 1024  # with more classes, noise is taken to be symmetric
# At even odds, two classes that swap labels would be explained as one.
_HIGHEST_ODDS = 0.5
_FEWEST_PRODUCTS = 1 << 20  # in a batch's first layer, for bfloat16 to repay the conversions


def learning_rate(step: int, steps: int, size: int) -> float:
    """It warms up, falls to 0 at the last step, and is lower for small, jolting batches."""
    return 6e-3 * math.sqrt(size / 512) * min(1, (step + 1) / _WARM_STEPS, 1.4 * (1 - step / steps))


class FoldNetworks(nn.Module):
    """One MLP for each fold, computed together."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.weights = nn.ParameterList(
            torch.empty(FOLDS, a, b).uniform_(-(a**-0.5), a**-0.5) for a, b in pairwise(widths)
        )
        self.biases = nn.ParameterList(torch.zeros(FOLDS, 1, width) for width in widths[1:])

    def each(self, features: Tensor) -> Tensor:
        """``[FOLDS, n, K]`` logits of ``[FOLDS, n, d]`` features, in the precision of those."""
        for depth, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            inputs, dtype = features.relu_() if depth else features, features.dtype
            features = torch.baddbmm(bias.to(dtype), inputs, weight.to(dtype))
        return features.float()

    def forward(self, features: Tensor, fold: Tensor) -> Tensor:
        """``[B, K]`` each row's logits by the network that was not trained on it."""
        places = F.one_hot(fold, FOLDS).cumsum(0).gather(1, fold[:, None])[:, 0] - 1
        dealt = features.new_zeros(FOLDS, int(places.max()) + 1, features.shape[1])
        return self.each(dealt.index_put_((fold, places), features))[fold, places]


class CrossFitted:
    """Trains through an estimated transition matrix, so that wrong labels need not be learnt.

    Args:
        widths: Of the layers, from the features to the classes.
        folds: ``[N]`` each row's fold, on the device to train on.
        jitter: The deviation of the noise that is added to the features.
        steps: How many it will be trained for.
        size: Of a batch.
    """

    def __init__(
        self,
        widths: Sequence[int],
        folds: Tensor,
        *,
        jitter: float,
        steps: int,
        size: int,
        seed: int,
    ) -> None:
        self._folds, self._seed, self._num_classes = folds, seed, widths[-1]
        self._jitter, self._steps, self._size, self._step = jitter, steps, size, 0
        large = size * widths[0] * widths[1] >= _FEWEST_PRODUCTS
        self._dtype = torch.bfloat16 if large and has_bfloat16(folds.device) else torch.float32
        with seeded(seed):
            self._networks = FoldNetworks(widths).to(folds.device)
        with seeded(seed + 1):
            # Drawing normals afresh would cost as much as the networks do.
            self._normals = torch.randn(8192, widths[0]).to(folds.device)
        self._adam = torch.optim.AdamW(self._networks.parameters(), weight_decay=DECAY, fused=True)
        self._predicted_shares = self._shares = torch.tensor(1 / widths[-1]).to(folds.device)
        self._transition: Tensor | None = None  # transposed: [given, true]
        self._odds = 0.0

    def step(self, features: Tensor, labels: Tensor, index: Tensor, key: tuple[int, ...]) -> None:
        """Train on a batch. ``key`` tells it from all others, and seeds its noise."""
        size, generator = len(labels), torch.Generator()
        self._adam.param_groups[0]["lr"] = learning_rate(self._step, self._steps, self._size)
        self._step += 1
        generator.manual_seed(hash((self._seed, *key)) % 2**63)
        start = int(torch.randint(8192 - size, (), generator=generator))
        features = features.add(self._normals[start : start + size], alpha=self._jitter)
        numbers = torch.arange(FOLDS, device=features.device)[:, None]
        allowed = (self._folds[index] != numbers) & (labels >= 0)
        # Every network takes the same number of rows, which spares a wait for the device.
        taken = math.ceil(size * (1 - 1 / FOLDS))
        rows = allowed.argsort(dim=1, descending=True, stable=True)[:, :taken]
        logits = self._networks.each(F.embedding(rows, features.to(self._dtype)))
        predicted = logits.mT.contiguous().softmax(1)  # a short last dimension is slow
        gains = (self._likelihood(predicted, labels[rows].clamp(min=0)) + 1e-12).log()
        if self._step > _UNDECIDED * self._steps:
            gains = gains + _DECISIVENESS * (predicted * predicted * self._balance(predicted)).sum(
                1
            )
        self._adam.zero_grad()
        (-(gains * allowed.gather(1, rows)).sum() / taken).backward()
        self._adam.step()

    @torch.no_grad()
    def end_epoch(self, features: Tensor, labels: Tensor) -> Predictions:
        """Predict every row out of fold, and count the transition matrix on the anchors."""
        batches = (one.split(4 * self._size) for one in (features, self._folds, labels))
        top, own = Predictions.join(list(map(self._predict, *batches)))
        rows, classes = labels >= 0, self._num_classes
        self._shares = labels[rows].bincount(minlength=classes) / rows.sum()
        anchors = Anchors.among(*top.rows(rows), _ANCHORS)
        if classes > _MOST_PAIRED:
            self._odds = even_odds(anchors.rate(labels[rows]), classes)
        else:
            odds = anchors.odds(labels[rows], classes).clamp(max=_HIGHEST_ODDS)
            self._transition = F.normalize(odds.fill_diagonal_(1), p=1).T.contiguous()
        return Predictions(TopK(top.classes.int().cpu(), top.probabilities.cpu()), own.cpu())

    def _predict(self, features: Tensor, folds: Tensor, labels: Tensor) -> Predictions:
        last = self._step == self._steps  # earlier epochs only choose the anchors
        logits = self._networks(features if last else features.to(self._dtype), folds)
        top, losses = top_k_and_losses(logits, labels, TOP_K if last else 2)
        return Predictions(top, (-losses).exp())

    def _balance(self, predicted: Tensor) -> Tensor:
        """Less reward for a class that swallows another, and more for the one that is swallowed."""
        now = predicted.detach().mean(2, keepdim=True)
        self._predicted_shares = self._predicted_shares.to(now).lerp(now, 0.1)
        return (self._shares.view(-1, 1) / self._predicted_shares).clamp(0.25, 1)

    def _likelihood(self, predicted: Tensor, labels: Tensor) -> Tensor:
        """The chance of each given label under ``[FOLDS, K, n]``, up to a constant factor."""
        if self._transition is not None:
            return (predicted * F.embedding(labels, self._transition).mT).sum(1)
        own = predicted.gather(1, labels[:, None])[:, 0]
        return own + self._odds * (1 - own)
