"""A model's answers on disk, by a digest of the question. Each is stored as soon as it is given."""

import json
import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

FILE = "answers-v1.sqlite"


def answered(folder: Path, key: str, ask: Callable[[], list[float]]) -> list[float]:
    path = folder / FILE
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path, timeout=60)) as store:
            store.execute("CREATE TABLE IF NOT EXISTS answers (key TEXT PRIMARY KEY, chances TEXT)")
            for (found,) in store.execute("SELECT chances FROM answers WHERE key = ?", [key]):
                return json.loads(found)
            chances = ask()
            with store:
                store.execute("REPLACE INTO answers VALUES (?, ?)", [key, json.dumps(chances)])
    except sqlite3.Error as error:
        raise OSError(
            f"The cache {path} can't be used ({error}). Delete it, or give cache= another folder."
        ) from error
    return chances
