"""Finding a plan's rows in a dataset by their inputs or the user's ids, wherever they now are."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_symnoise._datasets import reference_rows, resolve, row_ids
from lightning_symnoise._relabel.label_field import LabelField, label_columns
from lightning_symnoise._report import Identity
from lightning_symnoise._review import Alignment, OtherDataError, Rows, align
from lightning_symnoise._samples import DatasetInspector, dataset_content

_WAY_OUT = "If only the transforms changed, pass check_inputs=False."


class Finder:
    """One dataset, which is read only as far as the plans require."""

    def __init__(self, dataset: Any, ids: Any, check_inputs: bool) -> None:
        self.dataset, self.check_inputs = dataset, check_inputs
        self._ids, self._inspector = ids, DatasetInspector(dataset)
        self._named: dict[str | None, list[Any] | None] = {}

    def alignment(self, identity: Identity) -> Alignment | None:
        """None where neither inputs nor ids say where the rows are."""
        data = identity.data
        own = self._own_ids(data.get("id_field") if data.get("ids") == "own" else None)
        content = self._content if self.check_inputs and data.get("checksums") else None
        indices, alignments = resolve(self.dataset)[1], []
        # A report's ids may be indices under the Subsets, or count the rows of this very set.
        counted = data.get("ids") == "position" and len(self.dataset) >= identity.rows
        ids = own if own is not None else torch.arange(len(indices)) if counted else indices
        size = len(resolve(self.dataset)[0]) if ids is indices else None
        rows = Rows(ids, content, {"ids": "dataset" if own is None else "own", "size": size})
        alignments.append(align(identity, rows))
        if own is None and data.get("ids") == "own" and len(indices) >= identity.rows:
            # The ids are not at hand, but the rows may be where they were.
            rows = Rows(torch.arange(len(indices)), content, {}, by_position=True)
            alignments.insert(0, align(identity, rows))
        found = next((one for one in alignments if one.proven), alignments[0])
        if found.proven or (own is not None and found.proof is None):
            return found
        if found.proof == "differ" and own is not None and data.get("varied_labels"):
            return found
        if found.proof == "differ":
            raise OtherDataError(f"Its rows hold other inputs. {_WAY_OUT}")
        return None

    def labels_at(self, field: LabelField, column: Any, rows: np.ndarray) -> np.ndarray:
        if column is not None:
            return field.numbers([column[row] for row in rows.tolist()])
        return field.numbers([self.dataset[row][field.key] for row in rows.tolist()])

    def column(self, field: LabelField, samples: dict[int, Any]) -> Any:
        """All the labels, if at hand. One that a transform turns into others is of no use."""
        served = {row: field.number(sample[field.key]) for row, sample in samples.items()}
        for column in label_columns(self.dataset, field.key):
            if all(field.number(column[row]) == label for row, label in served.items()):
                return column
        return None

    @cached_property
    def _content(self) -> Any:
        places = np.arange(len(self.dataset))
        content = dataset_content(self._inspector, places, reference_rows(torch.tensor(places)))
        if content is not None:
            content.read_all_if_quick()
        return content

    def _own_ids(self, field: str | None) -> Tensor | list[str] | None:
        size, given = len(self.dataset), field if self._ids is None else self._ids
        if not isinstance(given, str | None):
            return row_ids(given, size)
        if given not in self._named:
            try:
                self._named[given] = self._inspector.ids(range(size), given) if given else None
            except (ValueError, KeyError):
                if self._ids is not None:
                    raise
                self._named[given] = None  # the report's field is not this dataset's
        named = self._named[given]
        return None if named is None else row_ids(named, size)
