"""Calling a user's network, and finding the logits in what it returns."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch.optim import Optimizer

from lightning_symnoise._capture.shapes import class_logits
from lightning_symnoise._datasets import tensors

_RESHAPING = ("View", "UnsafeView", "Reshape", "Squeeze", "Unsqueeze", "Select", "Slice", "ToCopy")

NetworkFactory = Callable[[int], nn.Module]
OptimizerFactory = Callable[[Iterable], Optimizer]


def logits_of(network: Callable[..., Any], inputs: Any) -> Tensor:
    """``[B, outputs]`` logits. A dict of inputs goes in as keywords, and one logit becomes two."""
    logits = output_of(network, inputs)
    return class_logits(logits[:, None] if logits.ndim == 1 else logits)


def output_of(network: Callable[..., Any], inputs: Any) -> Tensor:
    output = network(**inputs) if isinstance(inputs, Mapping) else network(inputs)
    logits = output["logits"] if isinstance(output, Mapping) else getattr(output, "logits", output)
    if not isinstance(logits, Tensor) or not logits.is_floating_point():
        kind = logits.dtype if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
        raise TypeError(
            f'A network must return logits, alone or in a field "logits", but one returned {kind}.'
        )
    return logits


def overrides(module: LightningModule, method: str) -> bool:
    """Whether the user's class defines ``method``, in either of Lightning's namespaces."""
    owner = getattr(type(module), method).__module__
    return not owner.startswith(("lightning.", "pytorch_lightning.", "torch."))


def own_network(module: LightningModule) -> nn.Module:
    """The module itself if it has a ``forward``, or else its only network."""
    if overrides(module, "forward"):
        return module
    networks = [child for child in module.children() if list(child.parameters())]
    if len(networks) != 1:
        raise ValueError(f"{type(module).__name__} has no forward method")
    return networks[0]


def logits_in(output: Any) -> Tensor:
    logits = output["logits"] if isinstance(output, Mapping) else getattr(output, "logits", output)
    if isinstance(logits, list | tuple):  # such as (loss, logits), whose loss may be None
        found = [item for item in logits if isinstance(item, Tensor) and item.ndim]
        logits = found[0] if len(found) == 1 else logits
    if not isinstance(logits, Tensor):
        raise ValueError(f"forward returned a {type(logits).__name__}, not logits")
    if not logits.is_floating_point():
        raise ValueError(f"forward returned {logits.dtype}, not logits")
    return logits


def possible_logits(output: Any) -> list[Tensor]:
    """The logits if ``output`` plainly has them, or else each tensor in it that has their shape."""
    try:
        found = [logits_in(output)]
    except (KeyError, ValueError):
        found = [one for _, one in tensors(output) if one.is_floating_point()]
    return [one for one in found if one.ndim and sum(size > 1 for size in one.shape[1:]) <= 1]


def ends_in_sigmoid(output: Tensor) -> bool:
    """Values cannot tell: an untrained network's logits often lie between 0 and 1 as well."""
    node: Any = output.grad_fn
    while node is not None and node.name().startswith(_RESHAPING):
        node = node.next_functions[0][0]
    if node is not None and node.name().startswith("Compiled"):
        raise ValueError("a compiled network's one output could be a logit or a probability")
    return node is not None and node.name().startswith(("Sigmoid", "Softmax"))
