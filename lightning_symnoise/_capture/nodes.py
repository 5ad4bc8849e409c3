"""Which nodes of a graph a step predicts, where the samples are nodes and not the loader's rows."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from lightning_symnoise._capture.messages import return_hint
from lightning_symnoise._datasets import Path, follow, is_graph, label_paths, tensors
from lightning_symnoise._errors import RecordingError


@dataclass(frozen=True)
class Nodes:
    """Paths into a batch. Without a ``mask``, the nodes are the first ones.

    Attributes:
        mask: Booleans or indices that pick the step's nodes.
        ids: The nodes' numbers in the whole graph, if the batch is a sample of it.
    """

    labels: Path
    mask: Path | None
    ids: Path | None

    @staticmethod
    def find(batch: Any, target: Tensor, whole: bool) -> "Nodes | None":
        """Those whose labels are ``target``. ``whole`` says that the batch is all the data."""
        if not whole and not (is_graph(batch) or is_graph(next(_items(batch), None))):
            return None
        fields = {path: field for path, field in tensors(batch) if field.squeeze().ndim == 1}
        ids = next((path for path in fields if path[-1] == "n_id"), None)
        if not whole and ids is None:
            return None
        wanted = target.flatten().tolist()
        for labels, column in fields.items():
            masks = [path for path, one in fields.items() if _picks(one, len(wanted), column)]
            for mask in [*masks, None] if ids is None else [None, *masks]:
                nodes = Nodes(labels, mask, ids)
                whole_column = mask is not None or ids is not None or column.numel() == len(wanted)
                if mask == labels or not whole_column or column.numel() < len(wanted):
                    continue
                if column.flatten()[nodes.places(batch, len(wanted))].tolist() == wanted:
                    return nodes
        return None

    def size(self, batch: Any) -> int:
        return follow(batch, self.labels).numel()

    def places(self, batch: Any, count: int) -> Tensor:
        """``[count]`` positions among the batch's nodes. No value is read, so nothing waits."""
        if self.mask is None:
            return torch.arange(count, device=follow(batch, self.labels).device)
        mask = follow(batch, self.mask).flatten()
        return (~mask).byte().argsort(stable=True)[:count] if mask.dtype == torch.bool else mask

    def numbers(self, batch: Any, count: int) -> Tensor:
        places = self.places(batch, count)
        return places if self.ids is None else follow(batch, self.ids)[places]


def split_nodes(batch: Any, logits: Tensor, split: str) -> dict[str, Tensor]:
    """What a step on a whole graph would return, where no loss shows which nodes it is about."""
    fields, labels = dict(tensors(batch)), label_paths(batch, len(logits))
    mask = next((one for path, one in fields.items() if path[-1:] == (f"{split}_mask",)), None)
    if mask is not None and mask.shape == logits.shape[:1] and len(labels) == 1:
        ids = mask.nonzero()[:, 0]
        return {"logits": logits[ids], "labels": fields[labels[0]][ids], "ids": ids}
    if len(logits) > 1:
        raise RecordingError(
            f"No loss or {split}_mask shows which nodes are meant. End the step with"
            + return_hint("logits", "labels", "ids").rstrip()
        )
    return {"logits": logits}


def seed_nodes(batch: Any, logits: Tensor) -> dict[str, Tensor]:
    """The same for a sample of a graph, which starts with the nodes that it was drawn for."""
    fields, labels = dict(tensors(batch)), label_paths(batch, len(logits))
    ids, seeds = fields.get(("n_id",)), fields.get(("input_id",))
    if ids is None or seeds is None or len(labels) != 1 or len(fields[labels[0]]) != len(ids):
        return {"logits": logits}
    count = len(seeds)
    return {"logits": logits[:count], "labels": fields[labels[0]][:count], "ids": ids[:count]}


def _items(batch: Any) -> Any:
    return iter(batch if isinstance(batch, list | tuple) else ())


def _picks(mask: Tensor, count: int, column: Tensor) -> bool:
    if mask.dtype == torch.bool:
        return mask.numel() == column.numel() and int(mask.sum()) == count
    if mask.is_floating_point() or mask.numel() != count or count >= column.numel():
        return False
    return len(mask.unique()) == count and bool(((mask >= 0) & (mask < column.numel())).all())
