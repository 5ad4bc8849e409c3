"""Where each public dataset is published, and how its files are laid out.

Every reader takes the downloads folder, and downloads only the files that are not in it.
"""

import tarfile
from http.client import HTTPException
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch.utils.data import DataLoader, Dataset

_GITHUB = "https://raw.githubusercontent.com"
_ADBENCH = "https://github.com/Minqi824/ADBench/raw/main/adbench/datasets/Classical"
_CIFAR100N = f"{_GITHUB}/UCSC-REAL/cifar-10-100n/main/data/CIFAR-100_human.pt"
_MUSIC = "https://fprodrigues.com/mturk-datasets.tar.gz"
_NEWS = f"{_GITHUB}/hhf-hd/NoisyAG-News/ec6fcb77d51960a63936e985ea5a98aa79f7d08e/dataset"
_TOPICS = f"{_GITHUB}/uds-lsv/transfer-distant-transformer-african"
_TOPICS_REVISIONS = {
    "train_clean.tsv": "master",
    "train_clean_noisy_labels.tsv": "d1c4a22418de9f38e6d20ea501bd380c4ec01e89",
}
_ADBENCH_NUMBERS = {
    "annthyroid": 2,
    "campaign": 5,
    "celeba": 8,
    "fault": 12,
    "InternetAds": 17,
    "Ionosphere": 18,
    "letter": 20,
    "pendigits": 28,
    "Pima": 29,
    "shuttle": 32,
    "skin": 33,
    "vowels": 40,
    "Waveform": 41,
    "yeast": 47,
}


def fetch(addresses: dict[Path, str]) -> list[Path]:
    """Download each file that is missing. One error names all those that failed."""
    failures = []
    for path, address in addresses.items():
        if path.exists():
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            torch.hub.download_url_to_file(address, str(path))
        except (OSError, HTTPException) as error:
            failures.append(f"Could not download {address}: {error}. Save it by hand as {path}.")
    if failures:
        raise OSError("\n".join(failures))
    return list(addresses)


def images_and_labels(dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """A data module's images as bytes ``[N, H, W, C]``, and their labels."""
    images, labels = [], []
    for pixels, classes in DataLoader(dataset, batch_size=1000):
        images.append((255 * pixels).round().byte().permute(0, 2, 3, 1).numpy())
        labels.append(classes.byte().numpy())
    return np.concatenate(images), np.concatenate(labels)


def adbench(downloads: Path, *names: str) -> list[tuple[np.ndarray, np.ndarray]]:
    """The features and the labels of each table. A label of 1 marks an anomaly."""
    files = [f"{_ADBENCH_NUMBERS[name]}_{name}.npz" for name in names]
    tables = []
    for path in fetch({downloads / file: f"{_ADBENCH}/{file}" for file in files}):
        with np.load(path) as arrays:
            tables.append((arrays["X"].astype(np.float64), arrays["y"].astype(np.uint8)))
    return tables


def cifar100n(downloads: Path) -> tuple[np.ndarray, np.ndarray]:
    """CIFAR-100's training labels and the crowd workers', both in CIFAR's order."""
    (path,) = fetch({downloads / "CIFAR-100_human.pt": _CIFAR100N})
    # NumPy 1 pickled these arrays. The restricted unpickler may build integer arrays, and no more.
    rebuild = np.empty(0).__reduce__()[0]
    names = [(rebuild, f"numpy.{core}.multiarray._reconstruct") for core in ("core", "_core")]
    integers = {type(np.dtype(code)) for code in np.typecodes["AllInteger"]}
    with torch.serialization.safe_globals([*names, np.ndarray, np.dtype, *integers]):
        labels = torch.load(path, weights_only=True)
    return np.asarray(labels["clean_label"], np.uint8), np.asarray(labels["noisy_label"], np.uint8)


def music(downloads: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The songs' features and true ``class``, and each worker's answers, both by song."""
    (path,) = fetch({downloads / "mturk-datasets.tar.gz": _MUSIC})
    with tarfile.open(path) as archive:
        songs, answers = (
            pd.read_csv(archive.extractfile(f"music_genre_classification/music_genre_{part}.csv"))
            for part in ("gold", "mturk")
        )
    answers = answers.groupby(["id", "annotator"])["class"].last().unstack()
    return songs.set_index("id"), answers.loc[songs["id"]]


def news(downloads: Path) -> list[pd.DataFrame]:
    """Training and test rows: ``text``, the workers' ``label``, and AG News's own as ``gt``."""
    files = ("samples10000valMed.csv", "samplesTest.csv")
    paths = fetch({downloads / file: f"{_NEWS}/{file}" for file in files})
    return [pd.read_csv(path) for path in paths]


def topics(downloads: Path) -> pd.DataFrame:
    """Headlines: ``language``, ``text``, the label ``given`` by rules, and the true one, ``y``."""
    languages = ("hausa", "yoruba")
    paths = fetch(
        {
            downloads / f"{language}_{file}": f"{_TOPICS}/{at}/data/{language}_newsclass/{file}"
            for language in languages
            for file, at in _TOPICS_REVISIONS.items()
        }
    )
    parts = []
    for language, clean_path, noisy_path in zip(languages, paths[::2], paths[1::2], strict=True):
        clean, noisy = pd.read_csv(clean_path, sep="\t"), pd.read_csv(noisy_path, sep="\t")
        texts = clean["news_title"]
        if not texts.equals(noisy["news_title"]):
            raise ValueError(f"{clean_path} and {noisy_path} do not list the same headlines.")
        labels = {"given": noisy["label"], "y": clean["label"]}
        parts.append(pd.DataFrame({"language": language, "text": texts, **labels}))
    return pd.concat(parts)
