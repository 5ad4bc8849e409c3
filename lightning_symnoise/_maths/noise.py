"""Seeded label noise, for experiments in which the true labels are known.

Every function returns new int64 labels on the device of the given ones, leaves negative
labels as they are, and draws from a generator of its own on the CPU.
"""

from collections.abc import Mapping
from typing import Literal

import torch
from torch import Tensor

# Users seed their data and their splits with 0 too. Without a salt, the rows that we flip would
# be the rows on which their own first draws were small.
_SALT = 0x5EED_F11B
_RATE_SPREAD = 0.1

_CIFAR100_SUPERCLASSES = (
    (4, 30, 55, 72, 95),  # aquatic mammals
    (1, 32, 67, 73, 91),  # fish
    (54, 62, 70, 82, 92),  # flowers
    (9, 10, 16, 28, 61),  # food containers
    (0, 51, 53, 57, 83),  # fruit and vegetables
    (22, 39, 40, 86, 87),  # household electrical devices
    (5, 20, 25, 84, 94),  # household furniture
    (6, 7, 14, 18, 24),  # insects
    (3, 42, 43, 88, 97),  # large carnivores
    (12, 17, 37, 68, 76),  # large man-made outdoor things
    (23, 33, 49, 60, 71),  # large natural outdoor scenes
    (15, 19, 21, 31, 38),  # large omnivores and herbivores
    (34, 63, 64, 66, 75),  # medium-sized mammals
    (26, 45, 77, 79, 99),  # non-insect invertebrates
    (2, 11, 35, 46, 98),  # people
    (27, 29, 44, 78, 93),  # reptiles
    (36, 50, 65, 74, 80),  # small mammals
    (47, 52, 56, 59, 96),  # trees
    (8, 13, 48, 58, 90),  # vehicles 1
    (41, 69, 81, 85, 89),  # vehicles 2
)
NAMED_MAPS = {
    "mnist": {7: 1, 2: 7, 3: 8, 5: 6, 6: 5},
    "cifar10": {9: 1, 2: 0, 4: 7, 3: 5, 5: 3},
    "cifar100": {
        source: group[(place + 1) % len(group)]
        for group in _CIFAR100_SUPERCLASSES
        for place, source in enumerate(group)
    },
}


def symmetric_noise(
    labels: Tensor, rate: float, *, num_classes: int | None = None, seed: int = 0
) -> Tensor:
    """Move each label, with probability ``rate``, to one of the other classes, all equally likely.

    A flip always changes the class, so ``rate`` is the expected share of wrong labels.

    Args:
        labels: ``[N]`` classes. Negative ones mark unlabelled rows, and stay so.
        rate: From 0 to 1.
        num_classes: K; the largest label plus one by default.
        seed: The same seed gives the same labels, and flips a superset of the rows at a
            higher rate.

    >>> symmetric_noise(torch.tensor([0, 1, -1]), 1.0)
    tensor([ 1,  0, -1])
    """
    given = _checked(labels, rate)
    classes = _class_count(given, num_classes)
    generator = _generator(seed)
    flip = _chosen(given, rate, generator)
    shift = torch.randint(1, classes, given.shape, generator=generator)
    return torch.where(flip, (given + shift) % classes, given).to(labels.device)


def asymmetric_noise(
    labels: Tensor,
    rate: float,
    mapping: Literal["mnist", "cifar10", "cifar100"] | Mapping[int, int],
    *,
    seed: int = 0,
) -> Tensor:
    """Move each label of a source class, with probability ``rate``, to the class it maps to.

    The MNIST and CIFAR-10 maps (Patrini et al., 2017) have five sources in ten classes, so about
    ``rate / 2`` of all labels end up wrong. The CIFAR-100 map sends every class to the next one
    of its superclass.

    Args:
        labels: ``[N]`` classes. Negative ones mark unlabelled rows, and stay so.
        rate: From 0 to 1.
        mapping: The name of a map, or ``{source: target}``.
        seed: The same seed gives the same labels.

    >>> asymmetric_noise(torch.tensor([7, 2, 0]), 1.0, "mnist")
    tensor([1, 7, 0])
    """
    given = _checked(labels, rate)
    if isinstance(mapping, str) and mapping not in NAMED_MAPS:
        raise ValueError(
            f"Expected one of the maps {list(NAMED_MAPS)} or a dict of classes, "
            f"but got {mapping!r}."
        )
    pairs = NAMED_MAPS[mapping] if isinstance(mapping, str) else mapping
    moved = given.clone()
    for source, target in pairs.items():
        if min(source, target) < 0:
            raise ValueError(f"Classes count from 0, but the map has {source} -> {target}.")
        moved[given == source] = target
    return torch.where(_chosen(given, rate, _generator(seed)), moved, given).to(labels.device)


def instance_noise(
    labels: Tensor,
    rate: float,
    features: Tensor,
    *,
    num_classes: int | None = None,
    seed: int = 0,
) -> Tensor:
    """Move labels to a class that depends on the sample's features (Xia et al., 2020).

    Each sample flips with a probability of its own, drawn from a normal of mean ``rate`` and
    deviation 0.1, cut to [0, 1]. The cut lifts low rates: 0.1 gives 12.9% wrong labels, and 0
    gives 8.0%. The new class follows ``softmax(x @ W)`` over the other classes, with one standard
    normal W for each true class, so the larger the features, the more they alone decide it.

    Args:
        labels: ``[N]`` classes. Negative ones mark unlabelled rows, and stay so.
        rate: From 0 to 1.
        features: ``[N, ...]``, flattened to one vector a sample.
        num_classes: K; the largest label plus one by default.
        seed: The same seed gives the same labels.
    """
    given = _checked(labels, rate)
    classes = _class_count(given, num_classes)
    if features.shape[:1] != given.shape:
        raise ValueError(
            f"Expected features for {len(given)} labels, but got shape {list(features.shape)}."
        )
    if not features.isfinite().all():
        raise ValueError("The features hold NaN or infinite values.")
    generator = _generator(seed)
    rates = torch.nn.init.trunc_normal_(
        torch.empty(len(given), dtype=torch.float64), rate, _RATE_SPREAD, 0, 1, generator
    )
    flip = _chosen(given, rates, generator)
    noisy = given.clone()
    for source in given[flip].unique().tolist():
        rows = (flip & (given == source)).nonzero()[:, 0]
        vectors = features.detach()[rows].reshape(len(rows), -1).cpu().double()
        weights = torch.randn(vectors.shape[1], classes, dtype=torch.float64, generator=generator)
        logits = vectors @ weights
        logits[:, source] = -torch.inf
        noisy[rows] = logits.softmax(1).multinomial(1, generator=generator)[:, 0]
    return noisy.to(labels.device)


def one_sided_noise(
    labels: Tensor, rate: float, *, source: int = 1, target: int = 0, seed: int = 0
) -> Tensor:
    """Hide each member of the class ``source``, with probability ``rate``, under ``target``.

    This is how a rare class is missed: its label is right wherever it is given, and some of its
    members carry the common one.

    >>> one_sided_noise(torch.tensor([0, 1, 1]), 1.0)
    tensor([0, 0, 0])
    """
    if source == target:
        raise ValueError(f"The source and the target must differ, but both are {source}.")
    return asymmetric_noise(labels, rate, {source: target}, seed=seed)


def _checked(labels: Tensor, rate: float) -> Tensor:
    if not isinstance(labels, Tensor):
        raise TypeError(
            f"Expected the labels as a tensor, but got {type(labels).__name__}. "
            "Pass torch.as_tensor(labels)."
        )
    if labels.ndim != 1 or labels.is_floating_point():
        raise ValueError(
            f"Expected integer labels [N], but got {labels.dtype} {list(labels.shape)}."
        )
    if not 0 <= rate <= 1:
        raise ValueError(f"Expected a noise rate from 0 to 1, but got {rate}.")
    return labels.cpu().long()


def _class_count(labels: Tensor, num_classes: int | None) -> int:
    needed = int(labels.max()) + 1 if len(labels) else 0
    classes = needed if num_classes is None else num_classes
    if classes < needed:
        raise ValueError(f"There is a label {needed - 1}, but num_classes is {classes}.")
    if classes < 2:
        raise ValueError("A flip needs another class to go to: pass num_classes of 2 or more.")
    return classes


def _generator(seed: int) -> torch.Generator:
    return torch.Generator().manual_seed(seed ^ _SALT)


def _chosen(labels: Tensor, rate: float | Tensor, generator: torch.Generator) -> Tensor:
    draws = torch.rand(len(labels), dtype=torch.float64, generator=generator)
    return (draws < rate) & (labels >= 0)
