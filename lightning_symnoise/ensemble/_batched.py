"""Run networks of one architecture as one computation."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap

from lightning_symnoise._capture import logits_of
from lightning_symnoise._compat import has_hooks


class Stack:
    """Networks that stay separate modules, and whose weights are stacked for each pass."""

    def __init__(self, networks: Sequence[nn.Module]) -> None:
        self._template = networks[0]
        self._weights = _by_name([dict(network.named_parameters()) for network in networks])
        self._buffers = _by_name([dict(network.named_buffers()) for network in networks])

    def __call__(self, inputs: Any, *, update: bool = True) -> Sequence[Tensor]:
        def one(tensors: dict[str, Tensor]) -> Tensor:
            def network(*args: Any, **kwargs: Any) -> Any:
                return functional_call(self._template, tensors, args, kwargs)

            return logits_of(network, inputs)

        tensors = {
            name: torch.stack(each) for name, each in (self._weights | self._buffers).items()
        }
        logits = vmap(one, randomness="error")(tensors)
        if update and self._template.training:
            with torch.no_grad():  # batch norm has updated the stacked copies of its statistics
                for name, buffers in self._buffers.items():
                    for buffer, value in zip(buffers, tensors[name], strict=True):
                        buffer.copy_(value)
        return logits.unbind()

    def agrees(self, networks: Sequence[nn.Module], inputs: Any) -> bool:
        """Whether stacking works, and gives what the networks give one by one."""
        try:
            with torch.no_grad():
                together = self(inputs, update=False)
                apart = [
                    logits_of(partial(_on_copies_of_buffers, network), inputs)
                    for network in networks
                ]
        except Exception:  # dropout, branches on values, operations that vmap does not know
            return False
        rounding = max(1e-4, 4 * torch.finfo(together[0].dtype).eps)
        return all(
            (one - other).abs().max() <= rounding * other.abs().max()
            for one, other in zip(together, apart, strict=True)
        )


class Runner:
    """Gives each network's logits: stacked where that is safe, and by a plain loop elsewhere."""

    def __init__(self, networks: Sequence[nn.Module], inputs: Any, batched: bool) -> None:
        self._networks = networks
        kinds = defaultdict(list)
        for place, network in enumerate(networks):
            kinds[_kind(network) if batched and _gains(network) else place].append(place)
        self.stacks: list[tuple[list[int], Stack]] = []
        self._alone: list[int] = []
        for places in kinds.values():
            alike = [networks[place] for place in places]
            if len(alike) > 1 and (stack := Stack(alike)).agrees(alike, inputs):
                self.stacks.append((places, stack))
            else:
                self._alone += places

    def __call__(self, inputs: Any, before: Callable[[int], None]) -> list[Tensor]:
        """``before(place)`` is called ahead of a network that runs alone, to seed its dropout."""
        logits: dict[int, Tensor] = {}
        for places, stack in self.stacks:
            logits.update(zip(places, stack(inputs), strict=True))
        for place in self._alone:
            before(place)
            logits[place] = logits_of(self._networks[place], inputs)
        return [logits[place] for place in range(len(self._networks))]


def _by_name(each: Sequence[dict[str, Any]]) -> dict[str, list[Tensor]]:
    return {name: [tensors[name] for tensors in each] for name in each[0]}


def _on_copies_of_buffers(network: nn.Module, *args: Any, **kwargs: Any) -> Any:
    buffers = {name: buffer.clone() for name, buffer in network.named_buffers()}
    return functional_call(network, buffers, args, kwargs)


def _gains(network: nn.Module) -> bool:
    """Hooks would fire for one network only, and sparse or recurrent layers do not stack."""
    return not any(
        has_hooks(part) or isinstance(part, nn.RNNBase) or getattr(part, "sparse", False) is True
        for part in network.modules()
    )


def _kind(network: nn.Module) -> tuple[Any, ...]:
    """Equal for networks that differ in nothing but the values of their tensors."""
    plain = (bool, int, float, str, type(None))
    parts = tuple(
        (name, type(part), *((k, v) for k, v in vars(part).items() if isinstance(v, plain)))
        for name, part in network.named_modules()
    )
    tensors = (*network.named_parameters(), *network.named_buffers())
    return parts, tuple((name, t.shape, t.dtype, t.requires_grad) for name, t in tensors)
