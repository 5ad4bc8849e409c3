"""What each file of the DATA folder holds. A builder returns arrays by key, or a table."""

import io
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import _data_sources as sources
import numpy as np
import pandas as pd
from _data_features import embed_images, embed_texts, quantised
from _random_data import TABLES
from PIL import Image
from sklearn.preprocessing import scale

from lightning_symnoise.data import (
    CIFAR10DataModule,
    CIFAR10NDataModule,
    CIFAR100DataModule,
    MNISTDataModule,
)

SIDE, SHARP_SIDE = 112, 224
SHARP_ROWS, LOSSLESS_ROWS, TABLE_ROWS = 10_000, 5_000, 8_000
CIFAR100N_CLASSES = (
    *(0, 1, 9, 10, 16, 22, 28, 32, 39, 40, 51, 53, 54),
    *(57, 61, 62, 67, 70, 73, 82, 83, 86, 87, 91, 92),
)
Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Inputs:
    """The folder of the sources' own files, and each encoder's name or folder."""

    downloads: Path
    image_encoder: str
    text_encoder: str


def mnist(inputs: Inputs) -> Arrays:
    data = MNISTDataModule(inputs.downloads)
    x, y = sources.images_and_labels(data.train_set)
    x_test, y_test = sources.images_and_labels(data.test_dataloader().dataset)
    return {"x": x[..., 0], "y": y, "x_test": x_test[..., 0], "y_test": y_test}


def cifar10(inputs: Inputs) -> Arrays:
    crowd = {}
    for name in ("aggregate", "random1", "worst"):
        data = CIFAR10NDataModule(inputs.downloads, labels=name)
        crowd[name] = sources.images_and_labels(data.train_set)[1]
    return _embedded(CIFAR10DataModule(inputs.downloads), inputs.image_encoder) | crowd


def cifar10_jpeg(inputs: Inputs) -> Arrays:
    images, _ = sources.images_and_labels(CIFAR10DataModule(inputs.downloads).train_set)
    stream, offsets = io.BytesIO(), [0]
    for image in images:
        Image.fromarray(image).save(stream, "JPEG", quality=75)
        offsets.append(stream.tell())
    return {"data": np.frombuffer(stream.getvalue(), np.uint8), "offsets": np.array(offsets)}


def cifar10_sharp(inputs: Inputs) -> Arrays:
    images, _ = sources.images_and_labels(CIFAR10DataModule(inputs.downloads).train_set)
    features = embed_images(images[:SHARP_ROWS], inputs.image_encoder, SHARP_SIDE)
    return {**quantised(x=features), "pixels": images[:LOSSLESS_ROWS]}


def cifar100(inputs: Inputs) -> Arrays:
    return _embedded(CIFAR100DataModule(inputs.downloads), inputs.image_encoder)


def cifar100n_part(inputs: Inputs) -> Arrays:
    truth, given = sources.cifar100n(inputs.downloads)
    _, labels = sources.images_and_labels(CIFAR100DataModule(inputs.downloads).train_set)
    if not np.array_equal(truth, labels):
        raise ValueError("The labels of CIFAR-100_human.pt are not in the order of the images.")
    rows = np.flatnonzero(np.isin(truth, CIFAR100N_CLASSES))
    return {"row": rows.astype(np.int32), "y": truth[rows], "given": given[rows]}


def news(inputs: Inputs) -> Arrays:
    train, test = sources.news(inputs.downloads)
    x, x_test = (embed_texts(rows["text"].tolist(), inputs.text_encoder) for rows in (train, test))
    labels = {"y": train["gt"], "human": train["label"], "y_test": test["gt"]}
    return quantised(x=x, x_test=x_test) | {key: y.to_numpy(np.uint8) for key, y in labels.items()}


def news_texts(inputs: Inputs) -> pd.DataFrame:
    train, _ = sources.news(inputs.downloads)
    return train[["text", "label"]]


def whole_table(name: str, inputs: Inputs) -> Arrays:
    ((x, y),) = sources.adbench(inputs.downloads, name)
    return {"x": scale(x).astype(np.float32), "x_scale": np.float32(1), "y": y}


def tables(inputs: Inputs) -> Arrays:
    arrays = {}
    for name, (x, y) in zip(TABLES, sources.adbench(inputs.downloads, *TABLES), strict=True):
        rows = np.random.default_rng(0).permutation(len(y))[:TABLE_ROWS]
        arrays |= {f"{name}_x": scale(x)[rows].astype(np.float16), f"{name}_y": y[rows]}
    return arrays


def music(inputs: Inputs) -> Arrays:
    songs, votes = sources.music(inputs.downloads)
    classes, truth = np.unique(songs["class"].to_numpy(str), return_inverse=True)
    answers = pd.Index(classes).get_indexer(votes.to_numpy().ravel()).reshape(votes.shape)
    rng = np.random.default_rng(0)
    return {
        "x": scale(songs.drop(columns="class")).astype(np.float32),
        "y": truth.astype(np.int8),
        "answers": answers.astype(np.int8),  # -1 where a worker did not hear the song
        "classes": classes,
        "given": np.array([rng.choice(row[row >= 0]) for row in answers], np.int8),
    }


def topics(inputs: Inputs) -> pd.DataFrame:
    return sources.topics(inputs.downloads)


def _embedded(data: CIFAR10DataModule | CIFAR100DataModule, encoder: str) -> Arrays:
    train, y = sources.images_and_labels(data.train_set)
    test, y_test = sources.images_and_labels(data.test_dataloader().dataset)
    x, x_test = (embed_images(images, encoder, SIDE) for images in (train, test))
    labels = {"y": y, "y_test": y_test, "classes": np.array(data.classes)}
    return quantised(x=x, x_test=x_test) | labels


# Those that need an encoder come last, so that a missing download shows early.
BUILDERS = {
    "mnist.npz": mnist,
    "annthyroid.npz": partial(whole_table, "annthyroid"),
    "shuttle.npz": partial(whole_table, "shuttle"),
    "tables.npz": tables,
    "annotators_music.npz": music,
    "topics_african.jsonl.gz": topics,
    "news.csv": news_texts,
    "cifar10_jpeg.npz": cifar10_jpeg,
    "cifar100n_part.npz": cifar100n_part,
    "news.npz": news,
    "cifar10.npz": cifar10,
    "cifar10_sharp.npz": cifar10_sharp,
    "cifar100.npz": cifar100,
}
