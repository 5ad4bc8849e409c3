"""Find the input of the classifier head in the autograd graph, which has kept it anyway.

The head is the stack of linear layers that ends the network: one layer for most backbones, and
the whole of an MLP. No hook is put on the user's module, and nothing is computed again.
"""

import re
from typing import Any

import torch
from torch import Tensor

from lightning_symnoise._compat import LINEAR_NODES, saved_tensor

_BETWEEN_LAYERS = re.compile(
    r"\w*([rR]e|[gG]e|E|Si|Ce)lu|Tanh|Sigmoid|Hard|Mish|Softplus|\w*(Norm|Dropout)|Mul|ToCopy|Clone"
)
_MOVES_ROWS = ("Index", "Flip", "Roll", "Cat", "Stack", "Convolution")
_MOST_NODES = 200  # between the loss and the head


def head_input(loss: Tensor) -> Tensor | None:
    """``[B, d]`` in the order of the logits, or None where no linear layer plainly gives those."""
    node, found = _last_linear(loss), None
    while node is not None:
        if (linear := LINEAR_NODES.get(type(node).__name__)) is not None:
            name, place = linear
            saved = saved_tensor(node, name)
            if saved is None or saved.ndim != 2 or saved.layout != torch.strided:
                break
            found = saved.detach()
        elif _BETWEEN_LAYERS.match(type(node).__name__):
            place = 0
        else:
            break
        node = node.next_functions[place][0]
    return found


def _last_linear(loss: Tensor) -> Any:
    """The linear node nearest to the loss."""
    queue: list[Any] = [loss.grad_fn] if loss.grad_fn is not None else []
    for node in queue:
        name = type(node).__name__
        if name in LINEAR_NODES:
            return node
        if not name.startswith(_MOVES_ROWS) and len(queue) < _MOST_NODES:
            queue += [child for child, _ in node.next_functions if child and child not in queue]
    return None
