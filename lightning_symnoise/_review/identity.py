"""What a fixes file says of its data, so that it is known again without all its rows."""

import hashlib
import json
import re
import zlib
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_symnoise._datasets import REFERENCE_ROWS, Content, lowest, reference_rows
from lightning_symnoise._report import BaseReport, Identity, Parts, ids_at, kind_of_ids, split_of
from lightning_symnoise._tasks import Pixels

# Sorted or alternating labels shrink to less than this, however many there are.
_LEAST_BYTES = 48
_MOST_NOTED = 32


def identity_of(report: BaseReport) -> Identity:
    content, fingerprint, kind = report._content, report.fingerprint, kind_of_ids(report)
    rows = reference_rows(report.ids, report.labels) if content is None else content.rows
    own = report._uncalibrated or report
    # A fix of ours may since have given a suspect any class.
    labels = report.labels.masked_fill((report._unreviewed or report).flagged, -1)
    keys = keys_of(report, rows)
    named = zip(
        rows.tolist(), ids_at(report, torch.tensor(rows)), labels[rows].tolist(), strict=True
    )
    data = {
        **report._data,
        "split": split_of(report),
        "ids": kind,
        "size": report._data.get("size") or _released_size(report, kind),
        "numbered": isinstance(report.ids, Tensor),
        "blank": int((report.labels < 0).sum()),
        **variety(report.ids, report.labels, rows),
        "witnesses": [[row, str(name), label] for row, name, label in named],
        "keys": [[key, *copy] if key else [] for key, copy in keys],
        "lowest_keys": [] if content is None else _lowest_keys(content, labels),
        "checksums": {k: ranks(one) for k, one in (content.checksums if content else {}).items()},
        "scores": ranks(rounded(own.score[rows].numpy())),
    }
    if report._parts is not None:
        data |= _of_targets(report._parts, rows, labels[rows])
    inputs = [key for key, _ in keys] if content else _released_inputs(data)
    if not inputs and not data["varied_labels"]:
        inputs = data["scores"]
    names = None if report.class_names is None else list(report.class_names)
    dataset = _digest(fingerprint, data["split"], names, inputs)
    return Identity(dataset, fingerprint, len(report), names, data)


def _of_targets(parts: Parts, rows: np.ndarray, labels: Tensor) -> dict[str, Any]:
    """A few parts of each reference row that is not suspect. Random crops change a mask's."""
    task = {"task": parts.task.name, "width": parts.task.width}
    if isinstance(parts.task, Pixels):
        return {**task, "varied_labels": False}
    given = (
        parts.given(row) if label >= 0 else {} for row, label in zip(rows, labels, strict=True)
    )
    noted = [sorted(one.items(), key=lambda pair: not pair[1])[:_MOST_NOTED] for one in given]
    targets = [[[part, value if value % 1 else int(value)] for part, value in one] for one in noted]
    return {**task, "targets": targets, "varied_labels": has_varied_targets(parts)}


def has_varied_targets(parts: Parts) -> bool:
    import pandas as pd

    first = slice(parts.span(2_000).start)
    sums = np.bincount(parts.rows[first], (parts.labels[first] * (parts.parts[first] + 1)).numpy())
    return _are_varied(torch.from_numpy(pd.util.hash_array(sums).view(np.int64)))


def released_identity(
    fingerprint: str, rows: int, names: list[str] | None, data: dict[str, Any]
) -> Identity:
    """Of a fixes file of version 1."""
    kind = "position" if data.get("counted") else "dataset" if data.get("size") else None
    data = {**data, "ids": kind if data.get("numbered", True) else "own"}
    return Identity(_digest(1, fingerprint, _released_inputs(data)), fingerprint, rows, names, data)


def download_name(report: BaseReport) -> str:
    parts = "fixes", split_of(report), identity_of(report).dataset[:8]
    return "-".join(filter(None, parts)) + ".json"


def keys_of(report: BaseReport, rows: np.ndarray) -> list[tuple[str | None, tuple[int, ...]]]:
    """The ``key`` and ``copy`` of a decision on each row."""
    if report._content is None:
        return [(None, ())] * len(rows)
    keys = report._content.keys_at(rows)
    copies = copies_of(report._content.keys, report.labels.numpy(), rows).tolist()
    pairs = zip(keys.tolist(), copies, strict=True)
    return [(as_text(key), tuple(copy) if copy[1] else ()) for key, copy in pairs]


def copies_of(keys: np.ndarray, labels: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """``[R, 2]`` each row's ``copy``, or zeros if no other row has its key."""
    import pandas as pd

    table = pd.DataFrame({"key": keys, "label": labels}, copy=False)
    table = table[table["key"].isin(keys[rows]) & (keys != 0)]
    groups = table[table["key"].duplicated(keep=False)].groupby(["key", "label"])["key"]
    copies = pd.concat([groups.cumcount(), groups.transform("size")], axis=1)
    return copies.reindex(rows, fill_value=0).to_numpy(np.int64)


def as_text(key: int) -> str | None:
    return f"{key % 2**64:016x}" if key else None


def as_number(key: str | None) -> int:
    return int.from_bytes(bytes.fromhex(key or ""), "big", signed=True)


def rounded(scores: np.ndarray) -> np.ndarray:
    """Log-odds, without the differences that only rounding makes."""
    return torch.from_numpy(scores).double().logit(eps=1e-12).round(decimals=2).numpy()


def ranks(values: np.ndarray) -> list[int]:
    """From 0, and -1 for NaN. They are all that matching needs, and give no input away."""
    return np.where(np.isnan(values), -1, np.unique(values, return_inverse=True)[1]).tolist()


def _lowest_keys(content: Content, labels: Tensor) -> list[list[Any]]:
    """Datasets that share rows share these, in any order. The page has no other rows to go by."""
    if not content.keys.all():
        return []
    rows = lowest(content.keys, 4 * REFERENCE_ROWS)
    _, first, counts = np.unique(content.keys[rows], return_index=True, return_counts=True)
    rows = rows[first[counts == 1][:REFERENCE_ROWS]]
    return [[as_text(int(content.keys[row])), int(labels[row])] for row in rows.tolist()]


def variety(ids: Tensor | list[str], labels: Tensor, rows: np.ndarray) -> dict[str, bool]:
    """Whether the labels, and the reference rows' ids, could tell this data from other data."""
    texts = [] if isinstance(ids, Tensor) else [ids[row] for row in rows]
    stems = {re.sub(r"\d+", "", one) for one in texts}
    return {"varied_labels": _are_varied(labels), "varied_ids": len(stems) > 1}


def _are_varied(labels: Tensor) -> bool:
    """Whether another dataset is unlikely to have these labels in this order."""
    steps = labels[:2_000].diff().numpy().astype(np.uint8)
    return len(zlib.compress(steps.tobytes())) > _LEAST_BYTES + len(steps) // 100


def _released_size(report: BaseReport, kind: str | None) -> int | None:
    return report._data.get("inputs", {}).get("size") if kind == "dataset" else None


def _released_inputs(data: dict[str, Any]) -> Any:
    return data.get("table", {}).get("digest") or data.get("inputs", {}).get("sums")


def _digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]
