"""A report in a notebook: a table of its rows, and a summary."""

from html import escape
from typing import TYPE_CHECKING

import torch

from lightning_symnoise.report._rows import class_name, columns
from lightning_symnoise.report._types import Action

if TYPE_CHECKING:
    import pandas as pd

    from lightning_symnoise.report._report import NoiseReport


def to_pandas(report: "NoiseReport") -> "pd.DataFrame":
    import pandas as pd

    table = columns(report, torch.arange(len(report)))
    frame = pd.DataFrame(table)
    for key in ("label", "suggested", "conflict"):
        if key in table:
            frame[key] = pd.array(table[key], dtype="Int64")
    frame["action"] = pd.Categorical(table["action"], [one.name.lower() for one in Action])
    if report.class_names is not None:
        for key in ("label", "suggested"):
            names = [None if k is None else class_name(report, k) for k in table[key]]
            frame[f"{key}_name"] = pd.Categorical(names)
    return frame.astype({"index": "int64", "score": "float32", "flagged": "bool"})


def summary_html(report: "NoiseReport") -> str:
    title, _, rest = str(report).partition("\n")
    # Without these classes, a notebook would read the text between two dollar signs as a formula.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><strong>{escape(title)}</strong>'
        f'<pre style="white-space: pre-wrap">{escape(rest)}</pre></div>'
    )
