"""One run of the random benchmark: its data, its noise and its training recipe, from a seed."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from _random_data import SET_ASIDE, WEIGHTS, Rows, draw_rows

RUNS = 800
_EASY_RUNS = 80  # on classes that never overlap, which no real dataset here has
_IMAGES = ("mnist", "digits", "cifar10_pixels", "cifar10_jpeg")
_TEXTS = ("news", "hausa", "yoruba")
_PEOPLE = (*_TEXTS, "music", "cifar100n", "cifar10", "cifar10_sharp", *_IMAGES[2:])
# The most rows times epochs that each kind of network is trained on, to keep most runs quick.
_MOST_VISITS = {"linear": 250_000, "mlp": 250_000, "cnn": 40_000, "encoder": 3_000}


@dataclass(frozen=True)
class Run:
    """``unfreeze`` is the share of the epochs in which only the last layer is trained."""

    seed: int
    dataset: str
    size: int
    noise: str
    rate: float
    network: str
    hidden: tuple[int, ...]
    batch_norm: bool
    dropout: float
    augment: bool
    optimizer: str
    learning_rate: float
    weight_decay: float
    schedule: str
    smoothing: float
    balance: str
    unfreeze: float
    batch_size: int
    epochs: int
    validation: bool
    early_stopping: bool
    pool: bool
    audit: bool

    @property
    def set_aside(self) -> bool:
        return self.dataset in SET_ASIDE

    def rows(self, folder: Path) -> tuple[Rows, Rows]:
        """The training rows, and the validation rows, whose labels are as noisy."""
        share = 0.2 * self.validation
        size = round(self.size / (1 - share))
        rows = draw_rows(folder, self.dataset, size, self.noise, self.rate, self.seed)
        split = round(len(rows.labels) * (1 - share))
        return rows.part(slice(split)), rows.part(slice(split, None))


def draw_run(seed: int, number: int) -> Run:
    """A run does not depend on how many others are drawn."""
    rng = np.random.default_rng([seed, number])

    def pick(weights: dict):
        chances = np.array(list(weights.values()), float)
        return list(weights)[rng.choice(len(weights), p=chances / chances.sum())]

    def between(low: float, high: float) -> float:
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    dataset = pick(WEIGHTS) if number % RUNS < RUNS - _EASY_RUNS else "far_blobs"
    kinds = {"clean": 12, "symmetric": 30, "one-way": 22, "instance": 20}
    noise = pick({**kinds, "people": 55 * (dataset in _PEOPLE)})
    deep = {"cnn": 7 * (dataset in _IMAGES), "encoder": 2 * (dataset in _TEXTS)}
    network = pick({"linear": 2.5, "mlp": 6, **deep})
    sizes = {(40, 300): 12, (300, 4_000): 72, (4_000, 12_000): 13, (20_000, 50_000): 3}
    size = min(round(between(*pick(sizes))), _MOST_VISITS[network] // 4)
    batch_size = pick({16: 1, 32: 3, 64: 4, 128: 2, 256: 1}) * (1 + 3 * (size > 12_000))
    epochs = round(between(*pick({(1, 5): 1, (5, 40): 7, (40, 100): 2})))
    epochs = max(min(epochs, min(_MOST_VISITS[network], 2_500 * batch_size) // size), 1)
    optimizer = "adamw" if network == "encoder" else pick({"adam": 3, "adamw": 4, "sgd": 3})
    rates = (0.01, 0.2) if optimizer == "sgd" else (4e-4, 1e-2)
    validation = size >= 200 and rng.random() < 0.5
    return Run(
        seed=int(rng.integers(2**31)),
        dataset=dataset,
        size=size,
        noise=noise,
        rate=between(*pick({(0.005, 0.03): 3, (0.03, 0.15): 4.5, (0.15, 0.4): 2.5})),
        network=network,
        hidden=pick({(32,): 1, (64,): 3, (256,): 2, (128, 64): 3, (256, 256): 1}),
        batch_norm=rng.random() < 0.3,
        dropout=pick({0.0: 6, 0.1: 1, 0.3: 2, 0.5: 1}),
        augment=rng.random() < (0.8 if network == "cnn" else 0.2),
        optimizer=optimizer,
        learning_rate=between(1e-4, 5e-4) if network == "encoder" else between(*rates),
        weight_decay=pick({0.0: 1, 1e-4: 1}) * (100 if optimizer == "adamw" else 1),
        schedule=pick({"constant": 4, "cosine": 3, "one-cycle": 2, "step": 2}),
        smoothing=pick({0.0: 3, 0.1: 1}),
        balance=pick({"none": 8, "weights": 1, "sampler": 1}),
        unfreeze=pick({0.0: 9, 0.3: 0.5, 0.5: 0.5}),
        batch_size=batch_size,
        epochs=epochs,
        validation=validation,
        early_stopping=validation and rng.random() < 0.4,
        pool=network in ("linear", "mlp") and size <= 6_000 and rng.random() < 0.35,
        audit=dataset in SET_ASIDE or number % 2 == 0,  # it is the slowest to record
    )
