"""Hook into a validation or test step, which builds no graph that could be walked."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import torch
from lightning.pytorch import Trainer
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from lightning_symnoise._capture.head import Head
from lightning_symnoise._capture.losses import LossCall, call_of
from lightning_symnoise._capture.networks import possible_logits
from lightning_symnoise._capture.outputs import Output, output_of_call
from lightning_symnoise._compat import (
    forward_hook,
    has_compiled_step,
    is_compiled,
    is_compiled_in_place,
    override,
)
from lightning_symnoise._datasets import tensors

_LARGEST_COPY = 1 << 22
_PRODUCTS = F.linear, torch.mm, torch.matmul, Tensor.mm, Tensor.matmul, Tensor.__matmul__
_MOST_CALLS = 8  # a decoding loop must not fill memory; so many are refused in any case


class StepOutputs(NamedTuple):
    """One step's classification losses, and those outputs of its networks that could be logits.

    Attributes:
        product: If that was asked for, the last matrix product with the weights of the head that
            was trained, or with any if those are unknown. It comes before any margin.
        parts: Those of any shape from torch's losses and, if that was asked for, from the networks.
    """

    calls: list[LossCall]
    outputs: list[Tensor]
    product: Tensor | None
    parts: list[Output]


def _kept(tensor: Tensor) -> Tensor:
    """A copy, as the step may go on to change it in place; but never one that could fill memory."""
    return tensor.clone() if tensor.numel() <= _LARGEST_COPY else tensor


class _Losses(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[LossCall] = []
        self.outputs: list[Output] = []
        self.product: Tensor | None = None
        self.products = False
        self.weights: list[Tensor] = []  # the head's, and what the step has made of them

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        call = None
        if (output := output_of_call(func, args, kwargs)) is not None:
            output = output._replace(values=_kept(output.values))
            call = call_of(func, (output.values, output.target), kwargs)
            if len(self.outputs) < _MOST_CALLS:
                self.outputs.append(output)
        if call is not None and len(self.calls) < _MOST_CALLS:
            self.calls.append(call._replace(target=_kept(call.target)))
            if not torch.compiler.is_compiling() and self.product is not None:
                self.calls[-1] = self.calls[-1]._replace(head=Head(self.product))
        elif not torch.compiler.is_compiling() and self.products and isinstance(result, Tensor):
            own = any(one is weight for one in (*args, *kwargs.values()) for weight in self.weights)
            if func in _PRODUCTS and (own or not self.weights):
                self.product = _kept(result.detach()) if result.ndim == 2 else None
            elif own:
                self.weights = [self.weights[0], *self.weights[1:][-_MOST_CALLS:], result]
        return result


class _Outputs:
    """A forward hook. It holds no module, so a step that copies its model copies little more."""

    def __init__(self) -> None:
        self.noted: list[tuple[int, list[Tensor], list[Tensor]]] = []
        self.any_shape = False

    def __call__(self, module: nn.Module, args: Any, output: Any) -> None:
        if torch.compiler.is_compiling():
            return
        if sum(caller == id(module) for caller, *_ in self.noted) < _MOST_CALLS:
            whole = _floats(output) if self.any_shape else []
            self.noted.append((id(module), _possible_logits(output), whole))


def _floats(output: Any) -> list[Tensor]:
    found = [one for _, one in tensors(output) if one.is_floating_point() and one.ndim]
    return [_kept(one.detach()) for one in found[:_MOST_CALLS]]


def _possible_logits(output: Any) -> list[Tensor]:
    with suppress(Exception):  # most outputs are something else
        found = possible_logits(output)[:_MOST_CALLS]
        return [_kept(logits.detach()).reshape(len(logits), -1) for logits in found]
    return []


def _minds_a_mode(module: nn.Module) -> bool:
    """Under a function mode attention leaves its fast path, and compiled code is built anew."""
    return is_compiled(module) or isinstance(module, nn.MultiheadAttention)


def _takes_a_hook(module: nn.Module) -> bool:
    """A hook, too, takes an encoder layer off its fast path."""
    unfit = isinstance(module, nn.TransformerEncoderLayer | torch.jit.ScriptModule)
    return not unfit and not is_compiled_in_place(module)


class EvalStepHook:
    """Stands in for ``strategy.validation_step`` or ``test_step``, and changes no number in it.

    Attributes:
        wanted: Whether to capture the next step.
        heads, parts: Whether its matrix products too, and its networks' outputs of any shape.
    """

    def __init__(self, trainer: Trainer, step: str) -> None:
        self._strategy, self._module = trainer.strategy, trainer.lightning_module
        self._step = getattr(self._strategy, step)
        self._losses, self._outputs = _Losses(), _Outputs()
        self._hooked: list[nn.Module] = []
        self._head: list[Tensor] = []
        self._owners: set[int] = set()  # the hooked modules that hold the head
        self._with_mode = self.wanted = self.heads = self.parts = False
        self.detach = override(self._strategy, step, self)

    def prepare(self, head: str | None) -> None:
        """Choose the means that leave the model's arithmetic alone, as the model now is."""
        module = self._module
        self._head = [weight for name, weight in module.named_parameters() if name == head]
        # Hooks are lost in there, and the fast path is not taken anyway.
        if has_compiled_step(module):
            self._with_mode, self._hooked = True, []
            return
        self._with_mode = not any(map(_minds_a_mode, module.modules()))
        networks = [one for one in module.children() if next(one.parameters(), None) is not None]
        self._hooked = list(filter(_takes_a_hook, [module, *networks]))
        self._owners = {
            id(one)
            for one in self._hooked
            if any(weight is head for weight in one.parameters() for head in self._head)
        }

    def take(self) -> StepOutputs:
        """The module's own ``forward``, where it was called, speaks for the networks inside it."""
        calls, outputs, root = self._losses.calls, self._outputs.noted, id(self._module)
        product, parts, self._losses.weights = self._losses.product, self._losses.outputs, []
        self._forget()
        if outputs and outputs[-1][0] == root and self._strategy.model is not self._module:
            outputs.pop()  # DDP runs the whole step as a forward call
        if self._head and product is not None and self._owners.isdisjoint(n[0] for n in outputs):
            outputs = []  # the trained head was called where no hook sees it, beside a teacher
        own = [pair for pair in outputs if pair[0] == root]
        parts += [Output(one, "", "network") for *_, whole in own or outputs[::-1] for one in whole]
        logits = [one for _, found, _ in own or outputs for one in found]
        return StepOutputs(calls, logits, product, parts)

    def _forget(self) -> None:
        self._losses.calls, self._losses.outputs, self._losses.product = [], [], None
        self._outputs.noted = []

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self._forget()
        self._outputs.any_shape = self.parts
        self._losses.products, self._losses.weights = self.heads, self._head
        wanted, self.wanted = self.wanted, False
        with ExitStack() as hooks:
            if wanted:
                for module in self._hooked:
                    hooks.enter_context(forward_hook(module, self._outputs))
                if self._with_mode:
                    hooks.enter_context(self._losses)
            return self._step(*args, **kwargs)
