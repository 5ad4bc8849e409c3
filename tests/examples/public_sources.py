"""Small made-up files in the layouts that the public sources use, and tiny untrained encoders."""

import io
import socket
import tarfile
import zipfile

import numpy as np
import pandas as pd
import torch
from transformers import BertConfig, BertModel, Dinov2Config, Dinov2Model

CIFAR10_CLASSES = [f"thing{number}" for number in range(10)]
GENRES = ["blues", "jazz", "rock"]
ADBENCH_FILES = [
    *("2_annthyroid", "5_campaign", "8_celeba", "12_fault", "17_InternetAds", "18_Ionosphere"),
    *("20_letter", "28_pendigits", "29_Pima", "32_shuttle", "33_skin", "40_vowels"),
    *("41_Waveform", "47_yeast"),
]
NEWS_WORDS = ["treaty", "goal", "shares", "software"]
WIDTH = 16


def cut_network(patch):
    def refuse(*_, **__):
        raise OSError("no network in this test")

    patch.setattr(socket, "getaddrinfo", refuse)


def images(labels):
    """``[N, 3, 32, 32]`` bytes. Each class has its own colour, and each image its own grain."""
    colours = np.random.default_rng(0).integers(20, 236, (100, 3, 1, 1))
    grain = np.random.default_rng(len(labels)).integers(-20, 21, (len(labels), 3, 32, 32))
    return (colours[labels] + grain).astype(np.uint8)


def shifted(labels, every, classes):
    """Each ``every``-th label becomes some other class."""
    steps = np.random.default_rng(every).integers(1, classes, len(labels))
    return (labels + steps * (np.arange(len(labels)) % every == 0)) % classes


def mnist(folder):
    train, test = np.arange(30, dtype=np.uint8) % 10, np.arange(10, dtype=np.uint8)
    x_train, x_test = (images(labels)[:, 0, :28, :28] for labels in (train, test))
    np.savez(folder / "mnist.npz", x_train=x_train, y_train=train, x_test=x_test, y_test=test)


def cifar10(folder, rows):
    """Also CIFAR-10N, whose ``random_label1`` is wrong in every fifth row."""
    labels = np.random.default_rng(0).permutation(rows) % 10
    batches = np.split(_records(labels), 5)
    files = {f"data_batch_{k}.bin": batch.tobytes() for k, batch in enumerate(batches, start=1)}
    files["test_batch.bin"] = _records(np.arange(rows // 5) % 10).tobytes()
    files["batches.meta.txt"] = "\n".join(CIFAR10_CLASSES).encode()
    _tar(folder / "cifar-10-binary.tar.gz", "cifar-10-batches-bin", files)
    every = {"aggre_label": 10, "worse_label": 2, **{f"random_label{k}": 4 + k for k in (1, 2, 3)}}
    crowd = {key: shifted(labels, step, 10) for key, step in every.items()}
    save_as_numpy_1(folder / "CIFAR-10_human.pt", {"clean_label": labels, **crowd})
    return labels


def cifar100(folder):
    """Also CIFAR-100N, which is wrong in every third row."""
    labels = np.random.default_rng(0).permutation(100)
    files = {
        name: np.column_stack([fine // 5, _records(fine)]).astype(np.uint8).tobytes()
        for name, fine in (("train.bin", labels), ("test.bin", np.arange(20)))
    }
    files["fine_label_names.txt"] = "".join(f"fine{k}\n" for k in range(100)).encode()
    _tar(folder / "cifar-100-binary.tar.gz", "cifar-100-binary", files)
    crowd = {"clean_label": labels, "noisy_label": shifted(labels, 3, 100)}
    save_as_numpy_1(folder / "CIFAR-100_human.pt", crowd)
    return labels


def adbench(folder):
    """The last tenth of a table are anomalies, which its first column gives away."""
    for width, name in enumerate(ADBENCH_FILES, start=2):
        rows = 9000 if name == "33_skin" else 50
        y = (np.arange(rows) >= 0.9 * rows).astype(np.int64)
        x = np.random.default_rng(width).normal(500, 30, (rows, width))
        x[:, 0] += 1000 * y
        np.savez(folder / f"{name}.npz", X=x, y=y)


def music(folder):
    """One worker is always right. Another heard every second song, and always says rock."""
    genres = GENRES[::-1] * 8
    ids = [f"{genre}.{number:05}.au" for number, genre in enumerate(genres)]
    features = {"feature0": np.arange(24.0), "feature1": np.arange(24.0) ** 2}
    songs = pd.DataFrame({"id": ids, **features, "class": genres})
    right, rock = songs.assign(annotator="A1"), songs[::2].assign(annotator="A2")
    answers = pd.concat([right, rock.assign(**{"class": "rock"})]).sample(frac=1, random_state=0)
    tables = {"music_genre_gold.csv": songs, "music_genre_mturk.csv": answers}
    files = {name: table.to_csv(index=False).encode() for name, table in tables.items()}
    _tar(folder / "mturk-datasets.tar.gz", "music_genre_classification", files)


def news(folder):
    """A text depends on its class alone. The workers are wrong in every fifth training row."""
    train, test = np.arange(80) % 4, np.array([3, 2, 1, 0])
    for name, truth, given, group in (
        ("samples10000valMed.csv", train, shifted(train, 5, 4), 6),
        ("samplesTest.csv", test, test, "A"),
    ):
        texts = [f'"{NEWS_WORDS[y]}", ' + "again " * y for y in truth]
        table = pd.DataFrame({"label": given, "gt": truth, "text": texts, "group": group})
        table.to_csv(folder / name, index=False)


def topics(folder):
    """The rules are wrong in every fourth row. Only their file has a column of row numbers."""
    rng, truth = np.random.default_rng(0), np.arange(60) % 3
    names = np.array(["africa", "health", "world"])
    for language, more in (("hausa", {}), ("yoruba", {"date": "3 Oṣù Owewe", "bbc_url_id": 7})):
        words = ["".join(letters) for letters in rng.choice(list("abdẹgiọṣu"), (40, 7))]
        texts = [f'"{language}" {" ".join(rng.choice(words, 6))}' for _ in truth]
        clean = pd.DataFrame({"news_title": texts, "label": names[truth], **more})
        clean.to_csv(folder / f"{language}_train_clean.tsv", sep="\t", index=False)
        noisy = clean.assign(label=names[shifted(truth, 4, 3)])[[*more, "news_title", "label"]]
        noisy.to_csv(folder / f"{language}_train_clean_noisy_labels.tsv", sep="\t")


def encoders(folder):
    """Folders with the real encoders' names, which transformers prefers when run in ``folder``."""
    torch.manual_seed(0)
    small = {"hidden_size": WIDTH, "num_hidden_layers": 1, "num_attention_heads": 1}
    # Wide weights, or the class token would hardly depend on the image.
    config = Dinov2Config(**small, image_size=112, patch_size=56, initializer_range=0.3)
    Dinov2Model(config).save_pretrained(folder / "facebook/dinov2-small")
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "again", *NEWS_WORDS]
    text = folder / "sentence-transformers/all-MiniLM-L6-v2"
    BertModel(BertConfig(**small, vocab_size=len(tokens), intermediate_size=8)).save_pretrained(
        text
    )
    (text / "vocab.txt").write_text("\n".join(tokens))


def save_as_numpy_1(path, arrays):
    """CIFAR-N's files name NumPy's modules as they were before version 2."""
    torch.save(arrays, path)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content.replace(b"numpy._core", b"numpy.core"))


def _records(labels):
    return np.column_stack([labels.astype(np.uint8), images(labels).reshape(len(labels), -1)])


def _tar(path, top, files):
    with tarfile.open(path, "w:gz", compresslevel=0) as archive:
        for name, content in files.items():
            header = tarfile.TarInfo(f"{top}/{name}")
            header.size = len(content)
            archive.addfile(header, io.BytesIO(content))
