"""Find the classifier head in the autograd graph, which has kept its input anyway.

The head is the stack of linear layers that ends the network: one layer for most backbones, and
the whole of an MLP. No hook is put on the user's module.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lightning_symnoise._compat import LINEAR_NODES, saved_tensor

_BETWEEN_LAYERS = re.compile(
    r"\w*([rR]e|[gG]e|E|Si|Ce)lu|Tanh|Sigmoid|Hard|Mish|Softplus|\w*(Norm|Dropout)|Mul|ToCopy|Clone"
)
_MOVES_ROWS = ("Index", "Flip", "Roll", "Cat", "Stack", "Convolution")
_POOLS_ROWS = re.compile(r"IndexSelect|\w+Add|Sparse|Convolution|Bmm|Mean|Sum|Cat|Stack|Flip|Roll")
_SHIFTS_LOGITS = re.compile(r"Where|ScatterBackward|IndexPut|CopySlices|SubBackward")
_KEEPS_LOGITS = re.compile(r"(Log)?Softmax|\w*View|Reshape|(Uns|S)queeze|ToCopy|Clone|\w*Sigmoid")
_MOST_NODES = 200  # between the loss and the head


class Head(NamedTuple):
    """The output of the last linear layer, where the loss sees something else.

    Attributes:
        shifted: Whether steps follow that could apply a margin to the label's logit.
        cosine: Whether its weights are normalised, as those of margin losses are.
    """

    output: Tensor
    shifted: bool = False
    cosine: bool = False
    weight: Tensor | None = None


def name_of(node: Any) -> str:
    return type(node).__name__


def nodes_from(start: Any, stop: Callable[[Any], Any], most: float = _MOST_NODES) -> Iterator[Any]:
    """The nearest first. A node for which ``stop`` holds is given, but not entered."""
    queue, met = [start] * (start is not None), {None, start}
    for node in queue:
        yield node
        if len(queue) < most and not stop(node):
            for child, _ in node.next_functions:
                if child not in met:
                    met.add(child)
                    queue.append(child)


def is_linear(node: Any) -> bool:
    return name_of(node) in LINEAR_NODES


def nearest_parameter(start: Any) -> Tensor | None:
    nodes = nodes_from(start, lambda _: False)
    return next((node.variable for node in nodes if hasattr(node, "variable")), None)


def head_below(start: Any, outputs: dict[Any, Tensor | None]) -> Head | bool:
    """Or whether a linear layer plainly gives the logits. ``outputs`` caches the products."""
    nodes = list(nodes_from(start, lambda one: is_linear(one) or _POOLS_ROWS.match(name_of(one))))
    linear = next(filter(is_linear, nodes), None)
    between = [node for node in nodes if not is_linear(node)]
    if linear is None or all(_KEEPS_LOGITS.match(name_of(node)) for node in between):
        return linear is not None
    if linear not in outputs:
        outputs[linear] = linear_output(linear)
    if (output := outputs[linear]) is None:
        return False
    weight = linear.next_functions[LINEAR_NODES[name_of(linear)][2] + 1][0]
    cosine = any(name_of(node).startswith("Div") for node in nodes_from(weight, is_linear, 6))
    return Head(output, any(map(_may_shift, between)), cosine, nearest_parameter(weight))


def _may_shift(node: Any) -> bool:
    adds_constant = name_of(node) == "AddBackward0" and (None, 0) in node.next_functions
    return adds_constant or bool(_SHIFTS_LOGITS.match(name_of(node)))


@torch.no_grad()
def linear_output(node: Any) -> Tensor | None:
    """Computed once more, as the graph does not keep it. None for a frozen layer."""
    input_name, weight_name, place = LINEAR_NODES[name_of(node)]
    edges = [child for child, _ in node.next_functions]
    inputs, weight = saved_tensor(node, input_name), saved_tensor(node, weight_name)
    weight = _value(edges[place + 1]) if weight is None else weight
    if inputs is None or weight is None or inputs.ndim != 2 or inputs.layout != torch.strided:
        return None
    if type(weight) is Tensor and not weight.untyped_storage().size():  # FSDP has freed it
        return None
    output = inputs.float() @ (weight.T if weight_name == "weight" else weight).float()
    bias = _value(edges[place - 1]) if len(edges) == 3 else None
    return output if bias is None else output + bias.float()


def _value(node: Any) -> Tensor | None:
    """A weight, which is not saved where the layer's input needs no gradient."""
    if node is None or hasattr(node, "variable"):
        return node and node.variable
    if name_of(node) == "DivBackward0":
        above, below = saved_tensor(node, "self"), saved_tensor(node, "other")
        return None if above is None or below is None else above / below
    if name_of(node) not in ("TBackward0", "ToCopyBackward0"):
        return None
    value = _value(node.next_functions[0][0])
    return value.T if value is not None and name_of(node) == "TBackward0" else value


def head_input(loss: Tensor, any_order: bool = False) -> Tensor | None:
    """``[B, d]`` in the order of the logits, or None where no linear layer plainly gives those.

    Args:
        any_order: Look below steps that move rows too, as a graph network's do.
    """
    moves = () if any_order else _MOVES_ROWS
    nodes = nodes_from(loss.grad_fn, lambda node: name_of(node).startswith(moves))
    node, found = next(filter(is_linear, nodes), None), None
    while node is not None:
        if (linear := LINEAR_NODES.get(name_of(node))) is not None:
            name, _, place = linear
            saved = saved_tensor(node, name)
            if saved is None or saved.ndim != 2 or saved.layout != torch.strided:
                break
            found = saved.detach()
        elif _BETWEEN_LAYERS.match(name_of(node)):
            place = 0
        else:
            break
        node = node.next_functions[place][0]
    return found
