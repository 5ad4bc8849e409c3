"""What a step predicted, in any shape: the candidates for a task whose targets have parts."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from math import inf
from typing import Any, NamedTuple

from torch import Tensor
from torch.nn import functional as F

from lightning_symnoise._capture.head import is_linear, linear_output, name_of, nodes_from
from lightning_symnoise._compat import (
    LOSS_NODES,
    REGRESSION_NODES,
    SOFTMAX_NODES,
    saved_axis,
    saved_target,
    saved_tensor,
)

NETWORK_NODES = ("Convolution", "Embedding", "Compiled", "Checkpoint")
NUMBER = "number"
_KINDS = {**LOSS_NODES, **dict.fromkeys(REGRESSION_NODES, NUMBER)}
_FUNCTIONS: dict[Any, str] = {
    F.cross_entropy: "classes",
    F.nll_loss: "classes",
    F.binary_cross_entropy_with_logits: "logit",
    F.binary_cross_entropy: "probability",
    **dict.fromkeys((F.mse_loss, F.l1_loss, F.smooth_l1_loss, F.huber_loss), NUMBER),
}
_KEEPS_CELLS = re.compile(
    r"(Log)?Softmax|Sigmoid|\w*View|Reshape|(Uns|S)queeze|Permute|Transpose|ToCopy|Clone"
)
_RESIDUALS = ("Pow", "Abs", "Cosh", "Maximum")


class Output(NamedTuple):
    """Predictions, and the target that the loss compared them with, if that is known.

    Attributes:
        kind: "classes" or "probabilities" before or after a softmax, "logit" or "probability"
            before or after a sigmoid, "number" in regression, or "" if nothing tells.
        origin: "loss", "activation", "head", "network" or "step".
        axis: Of the classes, if a softmax tells it.
    """

    values: Tensor
    kind: str
    origin: str
    target: Tensor | None = None
    axis: int | None = None
    ignore_index: int = -100


def output_of_call(func: Callable[..., Any], args: Any, kwargs: Any) -> Output | None:
    """What a function mode is told, if that is one of torch's losses."""
    if (kind := _FUNCTIONS.get(func)) is None:
        return None
    values = (args[0] if args else kwargs["input"]).detach()
    target = (args[1] if len(args) > 1 else kwargs["target"]).detach()
    axis = 1 if kind == "classes" else None
    return Output(values, kind, "loss", target, axis, kwargs.get("ignore_index", -100))


def outputs_behind(loss: Tensor, heads: bool) -> list[Output]:
    """Those of torch's losses, then of softmaxes and sigmoids, and with ``heads`` of linear layers.

    A loss on only some of the cells is passed over: which ones they are is not known.
    """
    nodes = list(nodes_from(loss.grad_fn, _ends_the_loss, inf))
    found = [one for node in nodes if (one := _of_node(node)) is not None]
    found.sort(key=lambda one: one.origin != "loss")
    if heads:
        with suppress(RuntimeError):  # sharded or quantised weights cannot be multiplied here
            found += _heads(loss, nodes)
    return found


def _ends_the_network(node: Any) -> bool:
    return is_linear(node) or name_of(node).startswith(NETWORK_NODES)


def _ends_the_loss(node: Any) -> bool:
    return name_of(node) in _KINDS or name_of(node) in SOFTMAX_NODES or _ends_the_network(node)


def _of_node(node: Any) -> Output | None:
    name = name_of(node)
    if (name not in _KINDS and name not in SOFTMAX_NODES) or _is_masked(node):
        return None
    key, kind = ("self", _KINDS[name]) if name in _KINDS else SOFTMAX_NODES[name]
    if name.startswith("Logsumexp") or (values := saved_tensor(node, key)) is None:
        return None
    if name not in _KINDS:
        return Output(values.detach(), kind, "activation", axis=saved_axis(node))
    target, ignored = saved_target(node)
    return Output(values.detach(), kind, "loss", target, 1 if kind == "classes" else None, ignored)


def _is_masked(node: Any) -> bool:
    node = node.next_functions[0][0]
    while _KEEPS_CELLS.match(name_of(node)):
        node = node.next_functions[0][0]
    return name_of(node).startswith(("Index", "MaskedSelect"))


def _heads(loss: Tensor, above: list[Any]) -> Iterator[Output]:
    names = [name_of(node) for node in above]
    kinds = [_KINDS[name] for name in names if name in _KINDS]
    kinds += [SOFTMAX_NODES[name][1] for name in names if name in SOFTMAX_NODES]
    kinds += [NUMBER for name in names if name.startswith(_RESIDUALS)]
    kind = next(iter(kinds), "")
    kind = {"probabilities": "classes", "probability": "logit"}.get(kind, kind)
    ignored = [saved_target(node)[1] for node in above if name_of(node).startswith("Nll")]
    nodes = list(nodes_from(loss.grad_fn, _ends_the_network, inf))
    heads = [*filter(is_linear, nodes)]
    for node in (_compared(nodes) or heads) if kind == NUMBER else heads:
        if (values := linear_output(node)) is not None:
            values = values + _later_bias(node, nodes, values.shape[1])
            yield Output(values, kind, "head", ignore_index=next(iter(ignored), -100))


def _compared(nodes: list[Any]) -> list[Any]:
    """The linear layers in a residual. One that predicts a variance is in none."""
    inner = (one.next_functions[0][0] for one in nodes if name_of(one).startswith(_RESIDUALS))
    residuals = (one for one in inner if name_of(one).startswith(("Sub", "Rsub")))
    below = (node for one in residuals for node in nodes_from(one, _ends_the_network, inf))
    return list(dict.fromkeys(filter(is_linear, below)))


def _later_bias(linear: Any, nodes: list[Any], width: int) -> Tensor | float:
    """A layer adds it in a step of its own if its input is not contiguous, as an LSTM's output."""
    for node in nodes:
        if name_of(node) == "AddBackward0":
            (view, _), (leaf, _) = node.next_functions
            bias = getattr(leaf, "variable", None)
            on_top = view is not None and (linear, 0) in view.next_functions
            if on_top and bias is not None and bias.shape == (width,):
                return bias.detach().float()
    return 0.0
