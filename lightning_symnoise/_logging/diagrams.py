"""Persistence diagrams for W&B, drawn by gudhi."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any
from unittest.mock import patch

import torch
from torch import Tensor

from lightning_symnoise._logging.loggers import harmless, is_wandb

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_LAYERS, _COLUMNS = 12, 4


def log_diagrams(
    loggers: Iterable[Any], diagrams: Callable[[], Mapping[str, Tensor]], step: int
) -> None:
    for logger in filter(is_wandb, loggers):
        if find_spec("gudhi") is None:
            warnings.warn(
                "PersistenceCallback logs its curves but no diagrams, because gudhi is not "
                "installed. Where pip has no wheel for it, install it from conda-forge.",
                stacklevel=2,
            )
            return
        with harmless(logger):
            import wandb

            if found := diagrams():
                logger.log_metrics({"persistence/diagrams": wandb.Image(plot(found))}, step=step)


def plot(diagrams: Mapping[str, Tensor]) -> "Figure":
    """One panel a layer; of a deep model, evenly spaced layers from the first to the last."""
    import gudhi.persistence_graphical_tools as tools
    import matplotlib
    from matplotlib.figure import Figure

    names = list(diagrams)
    places = torch.linspace(0, len(names) - 1, min(len(names), _MOST_LAYERS)).round().int()
    columns = min(len(places), _COLUMNS)
    rows = -(-len(places) // columns)
    figure = Figure(figsize=(3.2 * columns, 3.2 * rows), layout="constrained")
    # gudhi changes the global fonts, and looks for TeX unless its switch is off.
    no_tex = patch.object(tools, "_gudhi_matplotlib_use_tex", False)
    with matplotlib.rc_context(), no_tex:
        for panel, place in enumerate(places.tolist(), 1):
            axes = figure.add_subplot(rows, columns, panel)
            points = diagrams[names[place]].numpy()
            tools.plot_persistence_diagram(points, axes=axes, fontsize=9, alpha=0.15, legend=False)
            axes.set_title(names[place], fontsize=9, parse_math=False)
    if len(places) < len(names):
        figure.suptitle(f"{len(places)} of {len(names)} layers")
    return figure
