"""Embeddings on disk, by model and content. Each batch is stored as soon as it is made."""

import os
import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import numpy as np
from tqdm.auto import tqdm

_BATCH = 32
_Embed = Callable[[list[int]], np.ndarray]


def cache_path() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(home, "lightning-symnoise", "embeddings-v1.sqlite")


def cached(
    model: str, keys: list[str], order: list[int], embed: _Embed, progress: bool = True
) -> np.ndarray:
    """``[N, d]`` vectors for the rows in ``order``, and NaN for all others.

    Args:
        model: A digest of everything but the content that decides a vector.
        keys: A digest of each row's content. Equal rows are embedded once.
        embed: From positions to their vectors.
    """
    path = cache_path()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(path, timeout=60)) as store:
            store.execute("CREATE TABLE IF NOT EXISTS vectors (key TEXT PRIMARY KEY, vector BLOB)")
            found = _fill(store, {f"{model}/{keys[row]}": row for row in order}, embed, progress)
    except sqlite3.Error as error:
        raise OSError(
            f"The cache {path} can't be used ({error}). Delete it, or set XDG_CACHE_HOME to "
            "another folder."
        ) from error
    vectors = np.full((len(keys), len(next(iter(found.values()))) // 4), np.nan, np.float32)
    for row in order:
        vectors[row] = np.frombuffer(found[f"{model}/{keys[row]}"], "<f4")
    return vectors


def _fill(
    store: sqlite3.Connection, rows: dict[str, int], embed: _Embed, progress: bool
) -> dict[str, bytes]:
    query = "SELECT key, vector FROM vectors WHERE key = ?"
    found = dict(pair for key in rows for pair in store.execute(query, [key]))
    missing = [key for key in rows if key not in found]
    hidden = None if progress else True
    with tqdm(None, "Embedding", len(rows), initial=len(found), unit="row", disable=hidden) as bar:
        for start in range(0, len(missing), _BATCH):
            batch = missing[start : start + _BATCH]
            vectors = embed([rows[key] for key in batch]).astype("<f4")
            made = {key: vector.tobytes() for key, vector in zip(batch, vectors, strict=True)}
            with store:
                store.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?)", made.items())
            found |= made
            bar.update(len(batch))
    return found
