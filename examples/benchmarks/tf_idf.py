"""What `audit` takes on TF-IDF features, and what it finds in them, sparse against dense.

    python examples/benchmarks/tf_idf.py memory
    python examples/benchmarks/tf_idf.py news DATA

``memory`` makes up 20,000 documents from 130,000 words, with 20% of wrong labels, and gives the
whole process's peak (on Linux). ``news`` reads the texts and the crowd's labels of ``news.csv``.
"""

import argparse
import resource
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from _common import f1, table
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer, TfidfVectorizer
from sklearn.metrics import average_precision_score

from lightning_symnoise import audit
from lightning_symnoise.functional import symmetric_noise

TITLES = ["Features", "Seed", "F1", "Average precision", "CPU seconds", "Peak so far, GB"]


def made_up(rows: int = 20_000, words: int = 130_000, length: int = 200, classes: int = 20):
    """Words follow Zipf's law, and each class ranks a fifth of a document's words its own way."""
    random, truth = np.random.default_rng(0), np.arange(rows) % classes
    ranks = (words ** random.random((rows, length))).astype(int) - 1
    topical = random.random(ranks.shape) < 0.2
    drawn = (ranks + topical * random.integers(words, size=classes)[truth, None]) % words
    places = np.arange(rows).repeat(length), drawn.ravel()
    counts = sparse.csr_array((np.ones(drawn.size), places), (rows, words))
    return TfidfTransformer().fit_transform(counts), torch.from_numpy(truth)


def measure(features, labels: torch.Tensor, truth: torch.Tensor, seed: int) -> list[str]:
    start, wrong = time.process_time(), labels != truth
    report = audit(features, labels, seed=seed)
    kind = f"sparse, {features.nnz:,} entries" if sparse.issparse(features) else "dense"
    return [
        f"{features.shape[0]:,} by {features.shape[1]:,}, {kind}",
        str(seed),
        f"{f1(report.flagged, wrong):.1f}",
        f"{100 * average_precision_score(wrong, report.score):.1f}",
        f"{time.process_time() - start:.0f}",
        f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.2f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("what", choices=["memory", "news"])
    parser.add_argument("data", type=Path, nargs="?", default=Path("DATA"))
    parser.add_argument("--seeds", type=int, default=2)
    options = parser.parse_args()
    if options.what == "memory":
        features, truth = made_up()
        table(TITLES, [measure(features, symmetric_noise(truth, 0.2), truth, 0)])
        return
    news = pd.read_csv(options.data / "news.csv")
    features = TfidfVectorizer(min_df=2, dtype=np.float32).fit_transform(news["text"])
    labels = torch.tensor(news["label"].to_numpy())
    truth = torch.from_numpy(np.load(options.data / "news.npz")["y"]).long()
    forms = (make() for make in (features.tocsr, features.toarray))
    table(TITLES, (measure(x, labels, truth, k) for x in forms for k in range(options.seeds)))


if __name__ == "__main__":
    main()
