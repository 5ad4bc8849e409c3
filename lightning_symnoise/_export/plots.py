"""Plots of a report. They use no pyplot state, so they need no display and leave no trace."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from lightning_symnoise._files import PathLike, atomic_write
from lightning_symnoise._report import (
    BaseReport,
    class_name,
    clip,
    commonest_findings,
    confusion_counts,
    described,
    ids_at,
    suspects,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COLUMNS, _MOST_CLASSES = 8, 20


def plot_suspects(report: BaseReport, images: Any, path: PathLike, n: int = 24) -> None:
    """Draw the ``n`` top suspects, in the format that the suffix of ``path`` names.

    ``images[i]`` is row i's ``[H, W]`` or ``[H, W, C]`` image, on any scale.
    """
    from matplotlib.figure import Figure

    if n < 1:
        raise ValueError(f"`n` must be at least 1, but is {n}.")
    if len(images) != len(report):
        raise ValueError(f"Expected an image for each of {len(report)} rows, got {len(images)}.")
    flagged = suspects(report)
    rows = flagged[:n]
    across = min(max(len(rows), 1), _COLUMNS)
    down = math.ceil(len(rows) / across)
    figure = Figure(figsize=(max(1.4 * across, 4.5), 1.9 * down + 0.5), layout="constrained")
    title = f"Top {len(rows)} of {len(flagged):,} suspect labels"
    figure.suptitle(title if len(rows) else "No label is flagged")
    grid = figure.add_gridspec(max(down, 1), across)
    for place, (row, name) in enumerate(zip(rows.tolist(), ids_at(report, rows), strict=True)):
        label, suggested = (
            clip(class_name(report, int(classes[row])), 13)
            for classes in (report.labels, report.suggested)
        )
        axes = figure.add_subplot(grid[place], xticks=[], yticks=[])
        axes.imshow(_viewable(images[row]), cmap="gray", interpolation="nearest")
        # Dollar signs in users' text would otherwise start a formula.
        caption = f"label {label}\nsuggested {suggested}"
        if report._parts is not None:
            found = described(report, rows[place : place + 1])[0].split("; ")
            caption = "\n".join(clip(one, 23) for one in found[:2])
        axes.set_title(caption, fontsize=8, parse_math=False)
        axes.set_xlabel(f"id {clip(name, 19)}", fontsize=7, parse_math=False)
    with atomic_write(path) as file:
        figure.savefig(file, format=Path(path).suffix[1:] or "png", dpi=120)


def _viewable(image: Any) -> np.ndarray:
    pixels = np.asarray(image)
    if pixels.ndim != 2 and not (pixels.ndim == 3 and pixels.shape[2] in (1, 3, 4)):
        raise ValueError(
            "Expected images of shape [H, W] or [H, W, C] with 1, 3 or 4 channels, but got "
            f"{list(pixels.shape)}."
        )
    if pixels.dtype == np.uint8:
        return pixels
    # matplotlib clips colours outside 0 to 1, which ruins a normalised image.
    pixels = pixels.astype(np.float32)
    return (pixels - pixels.min()) / (np.ptp(pixels) or 1)


def plot_findings(report: BaseReport) -> "Figure":
    """The commonest kinds of finding, where targets have parts."""
    from matplotlib.figure import Figure

    kinds = commonest_findings(report, _MOST_CLASSES)
    figure = Figure(figsize=(6, 1.4 + 0.25 * len(kinds)), layout="constrained")
    axes = figure.add_subplot(xlabel="Flagged samples")
    axes.bar_label(axes.barh(range(len(kinds)), [count for _, count in kinds]), padding=2)
    axes.set_yticks(range(len(kinds)), [clip(kind, 40) for kind, _ in kinds], parse_math=False)
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.set_title("Commonest findings" if kinds else "No label is flagged")
    return figure


def plot_confusion(report: BaseReport) -> "Figure":
    """Expected wrong labels by given and true class; of many classes, the most confused."""
    from matplotlib.figure import Figure

    classes, counts = _most_confused(report)
    size = len(classes)
    side = 3.2 + 0.3 * size
    figure = Figure(figsize=(side + 1, side), layout="constrained")
    axes = figure.add_subplot(xlabel="Given label", ylabel="Likely true class")
    most = max(float(counts.max()), 1)
    cells = np.ma.masked_array(counts.numpy(), np.eye(size, dtype=bool))
    image = axes.imshow(cells, cmap="Blues", vmin=0, vmax=most)
    axes.set_facecolor("0.88")  # shows through the diagonal
    names = [clip(class_name(report, k), 19) for k in classes.tolist()]
    slanted = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    style: dict[str, Any] = slanted if max(map(len, names)) > 3 else {}
    axes.set_xticks(range(size), names, parse_math=False, fontsize=9, **style)
    axes.set_yticks(range(size), names, parse_math=False, fontsize=9)
    for true, given in (counts >= 0.5).nonzero().tolist():
        count = float(counts[true, given])
        text = f"{count:.0f}" if count < 9_999.5 else f"{count / 1000:.0f}k"
        colour = "white" if count > 0.6 * most else "black"
        axes.text(given, true, text, ha="center", va="center", fontsize=7, color=colour)
    cut = f"\nthe {size} most confused of {report.num_classes:,} classes"
    axes.set_title("Expected wrong labels" + (cut if size < report.num_classes else ""))
    figure.colorbar(image, label="Rows", shrink=0.8)
    return figure


def _most_confused(report: BaseReport) -> tuple[Tensor, Tensor]:
    """Classes, and their ``[true, given]`` counts, without a K x K array."""
    codes, counts = confusion_counts(report)
    true, given = codes // report.num_classes, codes % report.num_classes
    # By their largest cell, so that both classes of a pair are in or out together.
    largest = torch.zeros(report.num_classes, dtype=counts.dtype)
    largest.scatter_reduce_(0, torch.cat([true, given]), counts.repeat(2), "amax")
    classes = largest.argsort(descending=True, stable=True)[:_MOST_CLASSES].sort().values
    kept = torch.isin(true, classes) & torch.isin(given, classes)
    cells = torch.searchsorted(classes, true[kept]), torch.searchsorted(classes, given[kept])
    return classes, counts.new_zeros(len(classes), len(classes)).index_put(cells, counts[kept])
