"""The segmentation runs of `random_tasks.py`.

An outline that is off by a pixel is part of a mask's truth: only what was planted counts as wrong.
As a script, ``_task_pixels.py DATA`` scores the crowd's cells by their distance from the mean mask.
"""

import argparse
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from _task_runs import PEOPLE, Run, between, draw_rate, pick
from scipy import ndimage
from torch import Tensor, nn
from torch.nn import functional as F

DATASETS = {
    **{"shapes": 3, "spots": 2, "fields": 1.5, "camvid": 2},
    **{"clutter": 2, "roads": 1.5, "bubil": 2, "bubil_people": 0.7},
}
# Chosen before any run was scored.
SET_ASIDE = frozenset({"clutter", "roads", "bubil", "bubil_people"})
RUNS = 60
MEASURE = "Mean IoU"
IGNORED = 255
_SIDE, _TEST_ROWS = 32, 60
_LEAST_IOU = 0.7  # of a crowd worker's mask that counts as right
_STREET = np.array([1, 0, 0, 2, 3, 4, 0, 0, 5, 0, 0, IGNORED])  # CamVid's large classes


class UNet(nn.Module):
    """Only one layer works at full size, so that a run takes seconds."""

    def __init__(self, channels: int, width: int, classes: int) -> None:
        super().__init__()
        self.first, self.last = _block(channels, width, 2), _block(width, width)
        self.second = nn.Sequential(_block(width, 2 * width, 2), _block(2 * width, width))
        self.coarse, self.fine = nn.Conv2d(width, classes, 1), nn.Conv2d(channels, classes, 1)

    def forward(self, images: Tensor) -> Tensor:
        first = self.first(images := images.contiguous(memory_format=torch.channels_last))
        coarse = self.coarse(self.last(first + F.interpolate(self.second(first), first.shape[-2:])))
        logits = F.interpolate(coarse, images.shape[-2:], mode="bilinear") + self.fine(images)
        return logits.contiguous()


def draw(folder: Path, dataset: str, rng: np.random.Generator) -> Run:
    size = 210 if dataset == "bubil_people" else round(between(rng, 80, 220))
    x, exact, given = _rows(folder, dataset, size + _TEST_ROWS, rng)
    size, classes = len(x) - _TEST_ROWS, int(exact[exact != IGNORED].max()) + 1
    noise = pick(rng, {"clean": 16, "missing": 26, "swapped": 16, "outlines": 20, "mixed": 22})
    if dataset == "bubil_people":
        noise, labels = PEOPLE, given
        truth = np.where(_poor(given, exact)[:, None, None], exact, given)
    else:
        jitter, rate = pick(rng, {0.0: 2, 0.4: 2, 0.7: 1}), draw_rate(rng)
        truth = np.stack([_warped(rng, mask, jitter, 1) for mask in exact])
        if rng.random() < 0.25:
            truth[np.stack([_texture(rng, mask.shape, 3) > 1.3 for mask in exact])] = IGNORED
        spoil = partial(_spoilt, rng, noise=noise, classes=classes)
        labels = np.stack([spoil(one) if rng.random() < rate else one for one in truth])
    x = torch.from_numpy((x - x.mean()) / x.std()).float()
    labels, truth, exact = (
        torch.from_numpy(one.astype(np.uint8)) for one in (labels, truth, exact)
    )
    sigmoid, dice = classes == 2 and rng.random() < 0.6, pick(rng, {0.0: 3, 0.5: 2, 1.0: 1})
    crop = pick(rng, {None: 2, 0: 2, 8: 2})
    return Run(
        *(noise, x[:size], labels[:size], truth[:size], x[size:], exact[size:]),
        kind={None: "whole", 0: "flips", 8: "crops"}[crop],
        network=partial(UNet, x.shape[1], 8, 1 if sigmoid else classes),
        loss=partial(_loss, dice=dice),
        epochs=max(round(between(rng, 1_000, 2_200) / size), 6),
        batch_size=pick(rng, {8: 2, 16: 1}),
        learning_rate=between(rng, 1e-2, 3e-2),
        augment=None if crop is None else partial(_augmented, crop=crop),
    )


def predictions(outputs: Tensor) -> Tensor:
    return (F.pad(outputs, (0, 0, 0, 0, 1, 0)) if outputs.shape[1] == 1 else outputs).softmax(1)


def wrong(labels: Tensor, truth: Tensor) -> Tensor:
    return (labels != truth).flatten(1).any(1)


def cleanlab(run: Run, held_out: Tensor) -> tuple[dict[str, Any], dict[str, Any]]:
    """It takes no ignored pixel, so such a pixel is passed as one that is surely right.

    It flags pixels. An image counts as flagged from some share of them on.
    """
    from cleanlab.segmentation.filter import find_label_issues
    from cleanlab.segmentation.rank import get_label_quality_scores

    ignored = run.labels == IGNORED
    sure = torch.eye(held_out.shape[1])[0, :, None, None]
    given = run.labels.long().masked_fill(ignored, 0), sure.where(ignored[:, None], held_out)
    labels, shares = (one.numpy() for one in given)
    issues = find_label_issues(labels, shares, n_jobs=1, verbose=False).mean((1, 2))
    scores = {
        f"softmin {one}": -get_label_quality_scores(labels, shares, verbose=False, temperature=one)[
            0
        ]
        for one in (0.03, 0.1, 0.3, 1.0)
    }
    flags = {f"over {share}": issues > share for share in (0, 0.005, 0.01, 0.02, 0.05, 0.1)}
    return {**scores, "pixel issues": issues}, flags


def quality(predictions: Tensor, truth: Tensor) -> float:
    from sklearn.metrics import jaccard_score

    known = truth != IGNORED
    return 100 * float(jaccard_score(truth[known], predictions.argmax(1)[known], average="macro"))


def _block(before: int, after: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(before, after, 3, stride, 1), nn.BatchNorm2d(after), nn.ReLU())


def _loss(logits: Tensor, labels: Tensor, dice: float) -> Tensor:
    """``dice`` is the share of that loss, and the rest is cross-entropy."""
    labels, known, loss = labels.long(), (labels != IGNORED)[:, None], logits.new_zeros(())
    if logits.shape[1] == 1:
        target = (labels == 1)[:, None].float()
        if dice < 1:
            loss = F.binary_cross_entropy_with_logits(logits, target, known.float())
    else:
        target = (labels[:, None] == torch.arange(logits.shape[1])[:, None, None]).float()
        if dice < 1:
            loss = F.cross_entropy(logits, labels, ignore_index=IGNORED)
    if not dice:
        return loss
    shares = (logits.sigmoid() if logits.shape[1] == 1 else logits.softmax(1)) * known
    overlap = (2 * (shares * target).sum((0, 2, 3)) + 1) / ((shares + target).sum((0, 2, 3)) + 1)
    return (1 - dice) * loss + dice * (1 - overlap.mean())


def _augmented(batch: list[Tensor], crop: int) -> list[Tensor]:
    (top, left), flip = torch.randint(crop + 1, (2,)).tolist(), torch.rand(()) < 0.5
    height, width = (side - crop for side in batch[0].shape[-2:])
    parts = (one[..., top : top + height, left : left + width] for one in batch)
    return [one.flip(-1) if flip else one.contiguous() for one in parts]


def _rows(folder: Path, name: str, size: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Images, exact masks, and people's masks where there are any."""
    if name.startswith("bubil") or name == "camvid":
        columns = _real(folder, name.removesuffix("_people"))
        rows = rng.permutation(len(columns[0]))[:size]
        return tuple(one[rows] for one in columns)
    classes = {"spots": 2, "roads": 3}.get(name) or int(rng.integers(3, 7))
    masks = np.stack([_made_mask(folder, name, classes, rng) for _ in range(size)])
    colours, hard = rng.normal(size=(classes, 3)), between(rng, 0.15, 0.5)
    colours /= np.median(np.linalg.norm(colours[1:] - colours[:-1], axis=1)) / 2
    own = colours + 0.5 * hard * rng.normal(size=(size, classes, 3))  # no two images agree
    x = np.moveaxis(own[np.arange(size)[:, None, None], masks], -1, 1)
    blur = partial(ndimage.gaussian_filter, axes=(2, 3))
    grain = rng.normal(size=x.shape) + 6 * blur(rng.normal(size=x.shape), 2)
    return (
        blur(x, 0.6) + grain * hard * np.exp(0.3 * rng.normal(size=(size, 1, 1, 1))),
        masks,
        masks,
    )


def _made_mask(folder: Path, name: str, classes: int, rng: np.random.Generator) -> np.ndarray:
    mask, grid = np.zeros((_SIDE, _SIDE), int), np.indices((_SIDE, _SIDE))
    if name == "fields":
        centres = rng.uniform(0, _SIDE, (rng.integers(3, 8), 2, 1, 1))
        return rng.integers(classes, size=len(centres))[((grid - centres) ** 2).sum(1).argmin(0)]
    for _ in range(rng.integers(*((2, 7) if name == "spots" else (1, 4)))):
        down, across = grid - rng.uniform(3, _SIDE - 3, (2, 1, 1))
        turn, sides = (
            rng.uniform(0, np.pi),
            rng.uniform(*((2, 5) if name == "spots" else (3, 8)), 2),
        )
        along = (
            down * np.cos(turn) + across * np.sin(turn),
            across * np.cos(turn) - down * np.sin(turn),
        )
        if name == "roads":
            inside = abs(along[0] + 2 * np.sin(along[1] / 6)) < rng.uniform(1, 3)
        elif name == "clutter":
            digit = np.pad(_digits(folder)[rng.integers(2_000)], 2) > 60
            inside = ndimage.shift(digit, rng.integers(-8, 9, 2), order=0)
        else:
            power = pick(rng, {2: 2, 8: 1})
            inside = abs(along[0] / sides[0]) ** power + abs(along[1] / sides[1]) ** power < 1
        mask[inside] = rng.integers(1, classes)
    return mask


@cache
def _digits(folder: Path) -> np.ndarray:
    return np.load(folder / "mnist.npz")["x"][:2_000].copy()


@cache
def _real(folder: Path, name: str) -> tuple[np.ndarray, ...]:
    """Streets of 30 by 40 pixels, or cells of 32 by 32."""
    file = np.load(folder / f"segmentation_{name}.npz")
    x, step = torch.from_numpy(file["x"]).float(), 2 if name == "camvid" else 3
    x = F.avg_pool2d(x.movedim(-1, 1) if name == "camvid" else x[:, None], step).numpy()
    if name == "camvid":
        return x, *[_STREET[file["y"][:, ::2, ::2]]] * 2
    x = (x - x.mean((2, 3), keepdims=True)) / x.std((2, 3), keepdims=True)
    return x, *((file[key][:, 1::3, 1::3] > 0).astype(int) for key in ("y", "given"))


def _poor(given: np.ndarray, exact: np.ndarray) -> np.ndarray:
    return (given & exact).sum((1, 2)) < _LEAST_IOU * (given | exact).sum((1, 2))


def _texture(rng: np.random.Generator, shape: tuple[int, ...], size: float) -> np.ndarray:
    values = ndimage.gaussian_filter(rng.normal(size=shape), size)
    return values / values.std()


def _warped(rng: np.random.Generator, mask: np.ndarray, pixels: float, size: float) -> np.ndarray:
    moves = np.stack([_texture(rng, mask.shape, size) for _ in range(2)]) * pixels
    return ndimage.map_coordinates(mask, np.indices(mask.shape) + moves, order=0, mode="nearest")


def _spoilt(rng: np.random.Generator, mask: np.ndarray, noise: str, classes: int) -> np.ndarray:
    """With an error in one object of at least 16 pixels, if there is one."""
    kind = rng.choice(["missing", "swapped", "outlines"]) if noise == "mixed" else noise
    found = [ndimage.label(mask == number) for number in range(1, classes)]
    objects = [parts == k + 1 for parts, count in found for k in range(count)]
    objects = [one for one in objects if one.sum() >= 16]
    if kind == "clean" or not objects:
        return mask
    inside, spoilt = objects[rng.integers(len(objects))], mask.copy()
    own = mask[inside][0]
    if kind == "swapped" and classes > 2:
        spoilt[inside] = rng.choice([one for one in range(1, classes) if one != own])
    elif kind == "swapped":
        spoilt = (mask == 0).astype(int)
    elif kind == "missing":
        spoilt[inside] = 0
    else:
        turn, far = rng.uniform(0, 2 * np.pi), rng.uniform(3, 6)
        outlines = (
            ndimage.distance_transform_edt(~inside) <= far,
            ndimage.distance_transform_edt(inside) > far,
            ndimage.shift(inside, (far * np.cos(turn), far * np.sin(turn)), order=0),
        )
        spoilt[inside] = 0
        spoilt[outlines[rng.integers(3)]] = own
    return np.where(mask == IGNORED, IGNORED, spoilt)


if __name__ == "__main__":
    from sklearn.metrics import average_precision_score

    parser = argparse.ArgumentParser(description="Rank BU-BIL's masks by the mean mask alone.")
    parser.add_argument("data", type=Path, help="the folder of datasets")
    _, experts, crowd = _real(parser.parse_args().data, "bubil")
    mean = crowd.mean(0) > 0.5
    distance = -(crowd & mean).sum((1, 2)) / (crowd | mean).sum((1, 2))
    print(
        f"Average precision: {100 * average_precision_score(_poor(crowd, experts), distance):.1f}"
    )
