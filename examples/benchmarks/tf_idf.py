"""The time and memory that `audit` takes on TF-IDF features.

    python examples/benchmarks/tf_idf.py

It makes up 20,000 documents from 130,000 words, with 20% of wrong labels, and gives the whole
process's peak (on Linux). The errors are easy to find, so F1 only shows that the audit worked.
"""

import argparse
import resource
import time

import numpy as np
import torch
from _common import f1, table
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer

from lightning_symnoise import audit
from lightning_symnoise.functional import symmetric_noise


def made_up(rows: int = 20_000, words: int = 130_000, length: int = 200, classes: int = 20):
    """Words follow Zipf's law, and each class ranks a fifth of a document's words its own way."""
    random, truth = np.random.default_rng(0), np.arange(rows) % classes
    ranks = (words ** random.random((rows, length))).astype(int) - 1
    topical = random.random(ranks.shape) < 0.2
    drawn = (ranks + topical * random.integers(words, size=classes)[truth, None]) % words
    places = np.arange(rows).repeat(length), drawn.ravel()
    counts = sparse.csr_array((np.ones(drawn.size), places), (rows, words))
    return TfidfTransformer().fit_transform(counts), torch.from_numpy(truth)


def main() -> None:
    argparse.ArgumentParser(description=__doc__.splitlines()[0]).parse_args()
    features, truth = made_up()
    labels, start = symmetric_noise(truth, 0.2), time.process_time()
    report = audit(features, labels)
    line = [
        f"{features.shape[0]:,} by {features.shape[1]:,}, {features.nnz:,} entries",
        f"{f1(report.flagged, labels != truth):.1f}",
        f"{time.process_time() - start:.0f}",
        f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.2f}",
    ]
    table(["Features", "F1", "CPU seconds", "Peak memory, GB"], [line])


if __name__ == "__main__":
    main()
