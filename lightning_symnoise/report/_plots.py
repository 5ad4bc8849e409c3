"""Pictures of a report. They use no pyplot state, so they need no display and leave no trace."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from lightning_symnoise._files import PathLike, atomic_write
from lightning_symnoise.report._report import NoiseReport
from lightning_symnoise.report._rows import class_name, clip, ids_at, suspects

_COLUMNS = 8


def plot_suspects(report: NoiseReport, images: Any, path: PathLike, n: int = 24) -> None:
    """Draw the ``n`` top suspects, in the format that the suffix of ``path`` names.

    ``images[i]`` is row i's ``[H, W]`` or ``[H, W, C]`` picture, on any scale.
    """
    from matplotlib.figure import Figure

    if n < 1:
        raise ValueError(f"`n` must be at least 1, but is {n}.")
    if len(images) != len(report):
        raise ValueError(f"Expected a picture for each of {len(report)} rows, got {len(images)}.")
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
        axes.set_title(f"label {label}\nsuggested {suggested}", fontsize=8, parse_math=False)
        axes.set_xlabel(f"id {clip(name, 19)}", fontsize=7, parse_math=False)
    with atomic_write(path) as file:
        figure.savefig(file, format=Path(path).suffix[1:] or "png", dpi=120)


def _viewable(image: Any) -> np.ndarray:
    pixels = np.asarray(image)
    if pixels.ndim != 2 and not (pixels.ndim == 3 and pixels.shape[2] in (1, 3, 4)):
        raise ValueError(
            "Expected pictures of shape [H, W] or [H, W, C] with 1, 3 or 4 channels, but got "
            f"{list(pixels.shape)}."
        )
    if pixels.dtype == np.uint8:
        return pixels
    # matplotlib clips colours outside 0 to 1, which ruins a normalised picture.
    pixels = pixels.astype(np.float32)
    return (pixels - pixels.min()) / (np.ptp(pixels) or 1)
