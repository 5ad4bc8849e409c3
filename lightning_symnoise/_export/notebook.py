"""A report in a notebook: a table of its rows, and a summary."""

from html import escape
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from lightning_symnoise._maths import class_sizes
from lightning_symnoise._report import Action, BaseReport, class_name, described, feature_columns

if TYPE_CHECKING:
    import pandas as pd


def to_pandas(report: BaseReport) -> "pd.DataFrame":
    import pandas as pd

    def nullable(numbers: Tensor) -> Any:
        return pd.arrays.IntegerArray(numbers.numpy(), (numbers < 0).numpy())

    # From whole arrays: lists of Python numbers would take gigabytes for millions of rows.
    classes = {"label": report.labels, "suggested": report.suggested}
    actions = [one.name.lower() for one in Action]
    table = {
        "index": torch.arange(len(report)).numpy(),
        "id": report.ids.numpy() if isinstance(report.ids, Tensor) else report.ids,
        **{key: nullable(numbers) for key, numbers in classes.items()},
        "score": report.score.numpy(),
        "flagged": report.flagged.numpy(),
        "action": pd.Categorical.from_codes(report.action.numpy(), actions),
    }
    if report._parts is not None:
        del table["label"], table["suggested"]
        table["findings"] = described(report, torch.arange(len(report)))
    elif report.class_names is not None:
        for key, numbers in classes.items():
            used = enumerate(class_sizes(numbers, report.num_classes).tolist())
            names = [class_name(report, k) if size else None for k, size in used]
            table[f"{key}_name"] = pd.Categorical([*names, None])[numbers.numpy()]
    if report.conflicts is not None:
        table["conflict"] = nullable(report.conflicts)
    for name, column in feature_columns(report).items():
        table[name] = nullable(column) if name == "duplicates" else column.numpy()
    return pd.DataFrame(table, index=report._index, copy=True)


def summary_html(report: BaseReport) -> str:
    title, _, rest = str(report).partition("\n")
    # Without these classes, a notebook would read the text between two dollar signs as a formula.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><strong>{escape(title)}</strong>'
        f'<pre style="white-space: pre-wrap">{escape(rest)}</pre></div>'
    )
