"""The runs of `random_tasks.py` with a tag for each token, which mark spans as B-, I- and O.

In ``NAME_case`` the spans are a text's capitalised words and its numbers, and the network sees it
in lower case. In ``NAME_spans`` each token is a row of that dataset, and some classes make spans.
"""

import gzip
import json
import re
from collections import Counter
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from _random_data import source
from _task_runs import PEOPLE, Run, between, draw_rate, pick
from torch import Tensor, nn
from torch.nn import functional as F

DATASETS = {
    **{"names": 3, "news_case": 3, "cifar10_spans": 1.5, "mnist_spans": 1.5},
    **{"wikigold": 2, "wikigold_people": 0.5, "hausa_case": 1, "cifar100_spans": 1.5},
}
# Chosen before any run was scored.
SET_ASIDE = frozenset({"wikigold", "wikigold_people", "hausa_case", "cifar100_spans"})
RUNS = 80
MEASURE = "F1 of spans"
IGNORED = -100
_TEST_ROWS, _LONGEST, _WORDS, _WIDTH = 200, 32, 2_000, 32
_MADE = 16  # the most tokens of a sentence that is made or cut here

Span = tuple[int, int, int]  # its first token, the one after its last, and its type


def draw(folder: Path, dataset: str, rng: np.random.Generator) -> Run:
    size = round(between(rng, 900 if dataset.startswith("wikigold") else 300, 1_500))
    noise = pick(rng, {"clean": 12, "missed": 25, "types": 15, "boundaries": 13, "mixed": 35})
    x, truth, given = _rows(folder, dataset, size + _TEST_ROWS, rng)
    size, types = len(x) - _TEST_ROWS, (int(truth.max()) + 1) // 2
    if dataset == "wikigold_people":
        noise, labels = PEOPLE, given
    else:
        labels = _with_noise(rng, truth, types, noise, draw_rate(rng))
    x, truth, labels = map(torch.from_numpy, (x, truth, labels))
    kind, batch_size = pick(rng, {"window": 1, "cnn": 2}), pick(rng, {16: 1, 32: 2})
    columns = x.shape[2] if x.is_floating_point() else 0
    return Run(
        *(noise, x[:size], labels[:size], truth[:size], x[size:], truth[size:]),
        kind=kind,
        network=partial(Tagger, kind, columns, pick(rng, {0.0: 2, 0.3: 1}), 2 * types + 1),
        loss=lambda logits, tags: F.cross_entropy(logits.flatten(0, 1), tags.flatten()),
        epochs=min(max(round(between(rng, 90, 250) * batch_size / size), 3), 30),
        batch_size=batch_size,
        learning_rate=between(rng, 6e-3, 2e-2),
    )


def predictions(outputs: Tensor) -> Tensor:
    return outputs.softmax(2)


def wrong(labels: Tensor, truth: Tensor) -> Tensor:
    return (labels != truth).any(1)


def cleanlab(run: Run, held_out: Tensor) -> tuple[dict[str, Any], dict[str, Any]]:
    from cleanlab.token_classification.filter import find_label_issues
    from cleanlab.token_classification.rank import get_label_quality_scores

    labels = [row[row >= 0].tolist() for row in run.labels]
    shares = [one[row >= 0].double().numpy() for one, row in zip(held_out, run.labels, strict=True)]
    scores = {
        f"{token}, {sentence}": -get_label_quality_scores(
            labels, shares, token_score_method=token, sentence_score_method=sentence
        )[0]
        for token in ("self_confidence", "normalized_margin", "confidence_weighted_entropy")
        for sentence in ("min", "softmin")
    }
    flags = {}
    for name in ("prune_by_noise_rate", "both", "confident_learning"):
        issues = find_label_issues(labels, shares, filter_by=name, n_jobs=1)
        flags[name] = np.isin(np.arange(len(labels)), [row for row, _ in issues])
    return scores, flags


def quality(predictions: Tensor, truth: Tensor) -> float:
    found, true = (
        {(row, *span) for row, tags in enumerate(one.tolist()) for span in _spans(tags)}
        for one in (predictions.argmax(2).masked_fill(truth < 0, 0), truth)
    )
    return 200 * len(found & true) / max(len(found) + len(true), 1)


class Tagger(nn.Module):
    """A token is ``columns`` numbers or, if that is 0, the ids of its word and of its parts."""

    def __init__(self, kind: str, columns: int, dropout: float, classes: int) -> None:
        super().__init__()
        self.first = nn.Linear(columns, _WIDTH) if columns else nn.Embedding(_WORDS, _WIDTH)
        nn.init.normal_(self.first.weight, std=0.1)
        layers: list[nn.Module] = [nn.Dropout(dropout)]
        for _ in range(2 if kind == "cnn" else 1):
            layers += [nn.Conv1d(_WIDTH, _WIDTH, 3, padding=1), nn.ReLU()]
        self.middle, self.head = nn.Sequential(*layers), nn.Linear(_WIDTH, classes)

    def forward(self, tokens: Tensor) -> Tensor:
        states = self.first(tokens) if tokens.is_floating_point() else self.first(tokens).sum(2)
        return self.head(self.middle(states.mT).mT)


def _spans(tags: list[int]) -> list[Span]:
    """O is 0, and each type has an odd B- and the even I- after it."""
    spans: list[Span] = []
    for place, tag in enumerate(tags):
        if tag > 0 and tag % 2 == 0 and spans and spans[-1][1:] == (place, tag // 2 - 1):
            spans[-1] = spans[-1][0], place + 1, spans[-1][2]
        elif tag > 0:
            spans.append((place, place + 1, (tag - 1) // 2))
    return spans


def _tags(types: list[int]) -> list[int]:
    """Neighbours of one type make one span. -1 is no type."""
    pairs = zip([-1, *types], types, strict=False)
    return [0 if one < 0 else 2 * one + 1 + (one == before) for before, one in pairs]


def _padded(rows: list[Any], value: int) -> np.ndarray:
    parts = [torch.as_tensor(np.asarray(row[:_LONGEST])) for row in rows]
    return nn.utils.rnn.pad_sequence(parts, batch_first=True, padding_value=value).numpy()


def _rows(folder: Path, name: str, size: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Inputs, true tags, and people's tags where there are any."""
    if name != "names" and not name.endswith("_spans"):
        columns = _wikigold(folder) if name.startswith("wikigold") else _case(folder, name[:-5])
        rows = rng.permutation(len(columns[0]))[:size]
        return tuple(one[rows] for one in columns)
    count, often = int(rng.integers(1, 6)), rng.uniform(0.05, 0.25)
    types = np.where(rng.random((size, _MADE)) < often, rng.integers(count, size=(size, _MADE)), -1)
    for place in range(1, _MADE):
        goes_on = (types[:, place - 1] >= 0) & (rng.random(size) < 0.45)
        types[goes_on, place] = types[goes_on, place - 1]
    truth = np.array([_tags(row) for row in types.tolist()])
    truth[np.arange(_MADE) >= rng.integers(5, _MADE + 1, (size, 1))] = IGNORED
    x = _names(rng, types) if name == "names" else _frames(rng, folder, name[:-6], types)
    return x * (truth >= 0)[..., None], truth, truth


def _names(rng: np.random.Generator, types: np.ndarray) -> np.ndarray:
    """Each type has its own words, by Zipf's law, and some words also stand for other types."""
    words = int(between(rng, 30, 300))
    shares = 1 / np.arange(1, words + 1)
    borrowed = rng.random(types.shape) < between(rng, 0.001, 0.03)
    lists = np.where(borrowed, rng.integers(-1, types.max() + 1, types.shape), types) + 1
    ids = 3 + lists * words + rng.choice(words, types.shape, p=shares / shares.sum())
    capital = (types >= 0) ^ (rng.random(types.shape) < between(rng, 0.005, 0.1))
    return np.stack([ids, 1 + capital], 2)


def _frames(rng: np.random.Generator, folder: Path, name: str, types: np.ndarray) -> np.ndarray:
    y, x = source(folder, name).y, _components(folder, name)
    classes, rows = rng.permutation(int(y.max()) + 1), np.empty_like(types)
    for one in np.unique(types):
        pool = np.flatnonzero(np.isin(y[: len(x)], classes[one] if one >= 0 else classes[5:10]))
        rows[types == one] = rng.choice(pool, (types == one).sum())
    return x[rows]


@cache
def _components(folder: Path, name: str) -> np.ndarray:
    from sklearn.decomposition import PCA

    x = source(folder, name).x[:30_000]
    x = PCA(_WIDTH, random_state=0).fit_transform(x.reshape(len(x), -1).astype(np.float32))
    return x / x.std()


def _ids(sentences: list[list[str]]) -> np.ndarray:
    """Of each word, its ending and its shape. The rare ones share an id."""

    def parts(word: str) -> tuple[str, ...]:
        shape = re.sub(r"[a-z]+", "a", re.sub(r"[A-Z]+", "A", re.sub(r"\d+", "0", word)))
        return word.lower(), f"ending {word[-3:].lower()}", f"shape {shape}"

    rows = [[parts(word) for word in sentence] for sentence in sentences]
    counts = Counter(part for row in rows for word in row for part in word)
    ids = {part: 2 + k for k, (part, _) in enumerate(counts.most_common(_WORDS - 2))}
    return _padded([[[ids.get(part, 1) for part in word] for word in row] for row in rows], 0)


@cache
def _case(folder: Path, name: str) -> tuple[np.ndarray, ...]:
    texts = source(folder, name).texts[:4_000]
    words = [re.findall(r"\w+|[^\w\s]", text)[-_MADE:] for text in texts]
    types = [[0 if w[0].isupper() else 1 if w[0].isdigit() else -1 for w in row] for row in words]
    truth = _padded([_tags(row) for row in types], IGNORED)
    return _ids([[word.lower() for word in row] for row in words]), truth, truth


@cache
def _wikigold(folder: Path) -> tuple[np.ndarray, ...]:
    with gzip.open(folder / "ner_wikigold.jsonl.gz", "rt", encoding="utf-8") as file:
        rows = list(map(json.loads, file))
    names = ["O", *(f"{at}-{one}" for one in ("PER", "LOC", "ORG", "MISC") for at in "BI")]
    tags = ([list(map(names.index, row[key])) for row in rows] for key in ("y", "distant"))
    return _ids([row["tokens"] for row in rows]), *(_padded(one, IGNORED) for one in tags)


def _with_noise(
    rng: np.random.Generator, truth: np.ndarray, types: int, noise: str, rate: float
) -> np.ndarray:
    """About ``rate`` of the sentences get a span that is missed, mistyped or a token off."""
    labels = truth.copy()
    spans = [(row, *span) for row, tags in enumerate(truth.tolist()) for span in _spans(tags)]
    chance = min(rate * len(truth) / len(spans), 0.4) * (noise != "clean")
    for row, start, end, kind in spans:
        if rng.random() >= chance:
            continue
        error = pick(rng, {"missed": 2, "types": 1, "boundaries": 1}) if noise == "mixed" else noise
        tags = labels[row]
        tags[start:end] = 0
        if error == "missed":
            continue
        if error == "types" and types > 1:
            kind = (kind + rng.integers(1, types)) % types
        else:
            moves = [(start + 1, end), (start, end - 1)] * (end - start > 1)
            moves += [(start - 1, end)] * int(start > 0 and truth[row, start - 1] == 0)
            moves += [(start, end + 1)] * int(end < len(tags) and truth[row, end] == 0)
            start, end = moves[rng.integers(len(moves))] if moves else (start, end)
        tags[start:end], tags[start] = 2 * kind + 2, 2 * kind + 1
    return labels
