"""What a report knows of its dataset besides the verdict, in a form that a checkpoint can hold."""

import hashlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_symnoise._datasets import Content, resolve
from lightning_symnoise._report import AnyReport, fingerprint, ids_at
from lightning_symnoise._samples import DatasetInspector, dataset_content
from lightning_symnoise._state import DatasetFingerprint, Ids

_WHOLE_ROWS = 8


@dataclass(frozen=True)
class Origin:
    """Where a run's rows come from.

    Attributes:
        recorded: A digest of the ids under which they were recorded.
        ids: The user's own, if they replace those.
        data: What the ids are, for `Identity.data`.
    """

    recorded: str
    ids: Ids | None
    data: dict[str, Any]
    content: Content | None

    def fits(self, ids: Ids) -> bool:
        return self.recorded == digest_of(ids)

    def given_to(self, report: AnyReport) -> AnyReport:
        ids = report.ids if self.ids is None else self.ids
        return replace(report, ids=ids, _data=report._data | self.data, _content=self.content)

    def state(self) -> dict[str, Any]:
        return {**vars(self), "content": self.content and self.content.state()}

    @staticmethod
    def from_state(state: dict[str, Any]) -> "Origin":
        content = state["content"] and Content.from_state(state["content"])
        ids = state["ids"].cpu() if isinstance(state["ids"], Tensor) else state["ids"]
        return Origin(state["recorded"], ids, state["data"], content)


def digest_of(ids: Ids) -> str:
    return fingerprint(ids, torch.empty(0))


def describe_ids(dataset: Any, ids: Ids, places: Tensor, load: bool) -> dict[str, Any]:
    """Indices come with a digest of the dataset under any Subsets, which k folds share."""
    whole, indices = resolve(dataset)
    if not isinstance(ids, Tensor) or not ids.equal(indices[places]):
        return {"ids": "own"}
    rows = np.unique(np.linspace(0, len(whole) - 1, _WHOLE_ROWS).astype(np.int64))
    content = dataset_content(DatasetInspector(whole), rows, np.arange(len(rows)), load)
    digest = content and hashlib.sha256(content.keys.tobytes()).hexdigest()[:16]
    return {"ids": "dataset", "size": len(whole), "whole": digest}


def with_source(report: AnyReport, source: DatasetFingerprint | None) -> AnyReport:
    """Keep a run's checksums of its first batch, where its ids are indices in the dataset."""
    if source is not None and source.nodes:
        return replace(report, _data={**report._data, "ids": "node"})
    if source is None or source.size is None or max(source.rows, default=0) >= len(report):
        return report
    inputs = {
        "rows": source.rows,
        "ids": ids_at(report, torch.tensor(source.rows, dtype=torch.long)),
        "sums": source.sums.nan_to_num().tolist(),
        "size": source.size,
        "batch": True,
    }
    return replace(report, _data={**report._data, "inputs": inputs})
