"""What an audit is given: features, or the texts and images that an encoder makes them from."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from lightning_symnoise._audit.datasets import DatasetRows, is_dataset
from lightning_symnoise._datasets import (
    Content,
    Reader,
    are_codes,
    content_of,
    digests,
    is_free_text,
    is_image_name,
    is_sparse_tensor,
    reader_of,
    reference_rows,
    tensor_reader,
)
from lightning_symnoise._embedding import IMAGE_ENCODERS, TEXT_ENCODERS, Embedding, Encoders
from lightning_symnoise._report import BaseReport, ReportWarning
from lightning_symnoise._samples import (
    DatasetInspector,
    as_image,
    dataset_content,
    lookup,
    viewable,
)

_SAMPLE = 1_000


@dataclass(frozen=True)
class Inputs:
    """``values`` are features or an `Embedding`, unless ``encoders`` make those from them.

    Attributes:
        class_names, inspector: Of a dataset.
        unused: A dataset's fields that were left out in favour of its texts.
    """

    values: Any
    encoders: Encoders | None
    labels: Any
    class_names: list[str] | None = None
    inspector: DatasetInspector | None = None
    unused: Sequence[str] = ()

    @staticmethod
    def read(features: Any, labels: Any, model: str | None) -> "Inputs":
        rows = DatasetRows(features) if is_dataset(features) else None
        if rows is None and labels is None:
            raise TypeError("audit needs labels, unless it is given a Dataset that holds them.")
        if rows is None:
            return Inputs(*_by_kind(features, model), labels)
        labels, names = (rows.labels(), rows.names()) if labels is None else (labels, None)
        return Inputs(*_by_kind(rows.inputs(), model), labels, names, rows.inspector, rows.unused)

    def embedded(self, rows: int, *options: Any) -> Embedding:
        """``rows`` is the number of labels, and ``options`` are those of `Encoders.embed`."""
        if self.encoders is None:
            return self.values if isinstance(self.values, Embedding) else Embedding(self.values)
        if len(self.values) != rows:
            raise ValueError(f"There are {len(self.values):,} rows for {rows:,} labels.")
        values = self.values if isinstance(self.values, Sequence) else _pixels(self.values)
        return self.encoders.embed(values, *options)

    def warnings(self) -> list[ReportWarning]:
        message = (
            f"Only the dataset's texts were used, and not its fields {list(self.unused[:10])}. To "
            "use both, save it as a table and run `symnoise audit`."
        )
        return [ReportWarning("columns_ignored", message)] * bool(self.unused)

    def content(self, report: BaseReport) -> Content | None:
        """By which decisions find these rows again, in a dataset that holds them too."""
        if isinstance(self.values, Embedding):
            return None  # whoever made it knows the rows
        if self.inspector is None:
            return content_of(self._reader(), report.ids, report.labels)
        rows = reference_rows(report.ids, report.labels)
        content = dataset_content(self.inspector, np.arange(len(report)), rows)
        read = None if content is None else content.read
        return None if read is None else content_of(read, report.ids, report.labels)

    def samples(self, report: BaseReport) -> Callable[[int], Any] | None:
        """The rows themselves, not a copy. Embeddings show nothing, and are not kept alive."""
        import pandas as pd

        values = self.values if self.inspector is None else self.inspector.sample
        if isinstance(values, pd.DataFrame | pd.Series):
            values = values.copy(deep=False)  # the same cells, in an order that stays
        with suppress(Exception):  # a sparse matrix, say
            fetch = lookup(report, values.detach() if isinstance(values, torch.Tensor) else values)
            if fetch is not None and viewable(fetch(0)) is not None:
                return fetch
        return None

    def _reader(self) -> Reader:
        if self.encoders is not None and isinstance(self.values, list):
            return lambda rows: digests([self.values[row] for row in rows.tolist()])
        return (tensor_reader if is_sparse_tensor(self.values) else reader_of)(self.values)


def _by_kind(values: Any, model: str | None) -> tuple[Any, Encoders | None]:
    if isinstance(values, str | os.PathLike):
        raise TypeError(
            "audit takes a row for each label, and not one path or text. The command "
            "`symnoise audit` reads a file or a folder."
        )
    if getattr(values, "ndim", 1) > 2 and model is not None:
        return values, IMAGE_ENCODERS
    sample = _sample(values)
    # By the majority, since a file may have an odd ending, and a text such as "1984" be a number.
    if 2 * sum(map(_is_image, sample)) > len(sample):
        return _found(values), IMAGE_ENCODERS
    if 2 * sum(isinstance(one, str) for one in sample) > len(sample):
        texts, sample = [*map(_text, values)], [*map(_text, sample)]
        counts = Counter(filter(None, texts))
        if model is not None or (is_free_text(counts, sample) and not are_codes(sample)):
            return texts, TEXT_ENCODERS
    if model is not None:
        raise ValueError("model= is for texts and images, and these features are neither.")
    return values, None


def _sample(values: Any) -> list[Any]:
    """Of a column, some cells that are not empty. A table or a matrix has none."""
    import pandas as pd

    if not (isinstance(values, Sequence) or getattr(values, "ndim", 0) == 1):
        return []
    if isinstance(values, torch.Tensor | Embedding) or hasattr(values, "tocsr"):
        return []
    cells = getattr(values, "iloc", values)
    sample = (cells[row] for row in range(0, len(values), 1 + len(values) // _SAMPLE))
    return [
        one for one in sample if not pd.api.types.is_scalar(one) or (pd.notna(one) and one != "")
    ]


def _text(cell: Any) -> str:
    import pandas as pd

    return "" if pd.isna(cell) is True else str(cell)


def _is_image(cell: Any) -> bool:
    return is_image_name(cell) if isinstance(cell, str) else isinstance(cell, Image.Image | Path)


def _found(images: Any) -> Any:
    held = isinstance(images, list | tuple) or hasattr(images, "ndim")
    if not held and not isinstance(images[0], str):
        return images  # a dataset's, which are not all held at once
    images = [one if isinstance(one, Image.Image) else Path(str(one)) for one in images]
    if lost := [
        row for row, one in enumerate(images) if isinstance(one, Path) and not one.is_file()
    ]:
        raise FileNotFoundError(
            f"{len(lost):,} of the {len(images):,} images were not found, such as "
            f"{images[lost[0]]} in row {lost[0]}. Relative paths start at {Path.cwd()}."
        )
    return images


def _pixels(arrays: Any) -> list[Any]:
    images = list(map(as_image, arrays))
    if images[0] is None:
        raise ValueError(f"model= takes images, but each row has shape {list(arrays.shape[1:])}.")
    return images
