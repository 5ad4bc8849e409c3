"""Out-of-fold predictions of tags or numbers, each output with a loss of its own."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.data import DataLoader
from tqdm.auto import tqdm

from lightning_symnoise._audit.cross_fitted import DECAY, FOLDS, FoldNetworks, learning_rate
from lightning_symnoise._audit.folds import deal
from lightning_symnoise._audit.training import jitter_for, schedule
from lightning_symnoise._maths import row_chunks

# Hidden widths and jitter. They suit a precise target, a noisy one, and few rows.
_MEMBERS = (((192, 96), 0.1), ((256,), 0.65), ((), 0.1))
_HUBER = 0.1  # of the targets' spread, beyond which a wrong one pulls no harder


def predict_tags(
    features: Tensor, targets: Tensor, unit: Tensor, progress: bool, device: torch.device
) -> Tensor:
    """``[N, K]`` probabilities. Draws from torch's global stream."""
    return _blend(features, targets, unit, progress, device, tags=True).sigmoid_()


def predict_numbers(
    features: Tensor, targets: Tensor, unit: Tensor, progress: bool, device: torch.device
) -> Tensor:
    """``[N, D]`` medians, which a monotone change of scale leaves as they are."""
    centre = targets.nanmedian(0).values.nan_to_num()
    distances = (targets - centre).abs()
    spread = 2 * distances.masked_fill(distances == 0, torch.nan).nanmedian(0).values.nan_to_num(1)
    tamed = ((targets - centre) / spread).asinh()
    found = _blend(features, tamed, unit, progress, device, tags=False)
    low, high = tamed.nan_to_num().aminmax(dim=0)
    return found.clamp(low, high).sinh() * spread + centre


def _blend(
    features: Tensor,
    targets: Tensor,
    unit: Tensor,
    progress: bool,
    device: torch.device,
    tags: bool,
) -> Tensor:
    """For each output, whichever fits best of the members and their mean."""
    size, epochs = schedule(len(features))
    batches: Any = DataLoader(range(len(features)), size, shuffle=True)  # type: ignore[arg-type]
    steps, features, on_device = epochs * len(batches), features.to(device), targets.to(device)
    found = []
    with tqdm(
        total=len(_MEMBERS) * steps, desc="audit", leave=False, disable=None if progress else True
    ) as bar:
        for hidden, level in _MEMBERS:
            folds = deal(unit, targets.isfinite().any(1).long(), FOLDS).to(device)
            member = _Member(features, on_device, folds, hidden, level, tags)
            for _ in range(epochs):
                for index in torch.cat(list(batches)).to(device).split(size):
                    member.step(index, steps, size)
                    bar.update()
                member.end_epoch()
            found.append(member.best.cpu())
    found.append(sum(found[1:], found[0]) / len(found))
    best = torch.stack([_misfit(one, targets, tags) for one in found]).argmin(0)
    for number, one in enumerate(found):
        found[0][:, best == number] = one[:, best == number]
    return found[0]


class _Member:
    """Networks for each fold, and their held-out outputs from the epoch in which those fit best."""

    def __init__(
        self,
        features: Tensor,
        targets: Tensor,
        folds: Tensor,
        hidden: tuple[int, ...],
        level: float,
        tags: bool,
    ) -> None:
        self._features, self._targets, self._folds, self._tags = features, targets, folds, tags
        rows, width = features.shape
        self._networks = FoldNetworks((width, *hidden, targets.shape[1])).to(folds.device)
        if tags:  # or rare tags would spend their steps on becoming rare
            self._networks.biases[-1].data += targets.nanmean(0).nan_to_num().logit(1e-4)
        self._adam = torch.optim.AdamW(self._networks.parameters(), weight_decay=DECAY, fused=True)
        self._normals = (jitter_for(level, rows, width) * torch.randn(8192, width)).to(folds.device)
        self._step, self._lowest, self.best = 0, torch.inf, torch.zeros_like(targets)

    def step(self, index: Tensor, steps: int, size: int) -> None:
        self._adam.param_groups[0]["lr"] = learning_rate(self._step, steps, size)
        self._step += 1
        start = int(torch.randint(8192 - size, ()))
        inputs = self._features[index] + self._normals[start : start + len(index)]
        outputs = self._networks.each(inputs.expand(FOLDS, -1, -1))
        allowed = self._folds[index] != torch.arange(FOLDS, device=index.device)[:, None]
        losses = _losses(outputs, self._targets[index].expand_as(outputs), self._tags)
        self._adam.zero_grad()
        ((losses.sum(2) * allowed).sum() / size).backward()
        self._adam.step()

    @torch.no_grad()
    def end_epoch(self) -> None:
        batches = (one.split(2048) for one in (self._features, self._folds))
        outputs = torch.cat(list(map(self._networks, *batches)))
        if (misfit := float(_misfit(outputs, self._targets, self._tags).sum())) < self._lowest:
            self._lowest, self.best = misfit, outputs


def _losses(outputs: Tensor, targets: Tensor, tags: bool) -> Tensor:
    """0 for an unknown target."""
    if tags:
        losses = F.binary_cross_entropy_with_logits(outputs, targets.nan_to_num(), reduction="none")
    else:
        losses = F.smooth_l1_loss(outputs, targets.nan_to_num(), reduction="none", beta=_HUBER)
    return losses * ~targets.isnan()


def _misfit(outputs: Tensor, targets: Tensor, tags: bool) -> Tensor:
    """``[K]`` each output's loss."""
    sums = [
        _losses(outputs[rows], targets[rows], tags).sum(0) for rows in row_chunks(*targets.shape)
    ]
    return torch.stack(sums).sum(0)
