"""T-Finance (Tang et al., 2022): accounts in a graph of transactions, a few of them fraudulent."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.sparse import coo_array
from torch import Tensor

from lightning_symnoise.data._base import ArrayDataModule
from lightning_symnoise.data._rows import Rows, Splits

CLASSES = ["benign", "fraud"]


class TFinanceDataModule(ArrayDataModule):
    """One row for each node, as `read` gives them.

    Args:
        path: The graph file.
    """

    def __init__(self, path: str | Path = "data/tfinance", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._path = Path(path)

    def _read(self) -> Splits:
        return Splits(Rows(*read(self._path), CLASSES))


def read(path: Path) -> tuple[Tensor, Tensor]:
    """``[N, 2d]`` standardised features and ``[N]`` true labels, with 1 for fraud.

    A node's own features come first, and then their mean over the nodes that have an edge to it.
    """
    from sklearn.preprocessing import scale

    graph = _graph(path.expanduser())
    if "feature" not in graph.ndata or "label" not in graph.ndata:
        raise OSError(f"Expected a feature and a label in {path}, but got {sorted(graph.ndata)}.")
    own = graph.ndata["feature"].double().reshape(graph.num_nodes(), -1).numpy()
    if len(broken := np.flatnonzero(~np.isfinite(own).all(1))):
        raise OSError(f"Node {broken[0]} of {path} has a feature that is NaN or infinite.")
    # Centred first, so that a node without neighbours gets the mean of all nodes.
    own = scale(own)
    sources, targets = (ends.numpy() for ends in graph.edges())
    edges = coo_array((np.ones(len(sources)), (targets, sources)), shape=(len(own), len(own)))
    around = edges @ own / np.bincount(targets, minlength=len(own)).clip(min=1)[:, None]
    features = torch.from_numpy(np.hstack([own, scale(around)])).float()
    return features, _labels(graph.ndata["label"], path)


def _graph(path: Path) -> Any:
    if not path.is_file():
        raise FileNotFoundError(
            f"There is no file {path}. Expected T-Finance's graph, unzipped: see docs/paper.md."
        )
    os.environ.setdefault("DGLBACKEND", "pytorch")  # or DGL writes settings into the home folder
    try:
        import dgl
    except (ImportError, OSError) as error:
        raise ImportError(
            "T-Finance is a DGL file. Under Python 3.10 or 3.11, run pip install 'dgl==1.1.*'. "
            "DGL 2 does not load beside a current torch."
        ) from error
    try:
        (graph,), _ = dgl.load_graphs(str(path))
    except (dgl.DGLError, ValueError) as error:
        raise OSError(
            f"{path} is not one whole graph in DGL's format. Is it still zipped, or cut short?"
        ) from error
    return graph


def _labels(stored: Tensor, path: Path) -> Tensor:
    """From the authors' one-hot rows, or from class numbers."""
    columns = stored.reshape(len(stored), -1).double()
    fraud = (columns[:, -1] == 1).double()
    if not (columns.equal(fraud[:, None]) or columns.equal(torch.stack([1 - fraud, fraud], 1))):
        raise OSError(f"Expected each label in {path} to be 0, 1 or a one-hot pair.")
    return fraud.long()
