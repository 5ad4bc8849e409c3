"""The members' optimisers behind the single one that automatic optimisation allows."""

from collections import ChainMap
from collections.abc import Callable, Sequence
from typing import Any

from torch.optim import Optimizer


class Optimizers(Optimizer):
    """Steps the optimisers of the members that are still training."""

    def __init__(self, parts: Sequence[Optimizer], active: Callable[[], Sequence[int]]) -> None:
        # The base class would copy the groups, and loading a part replaces its own.
        self.parts, self._active = list(parts), active
        self.defaults: dict[str, Any] = {}

    @property
    def param_groups(self) -> list[dict[str, Any]]:  # type: ignore[override]
        return [group for part in self.parts for group in part.param_groups]

    @property
    def state(self) -> Any:  # type: ignore[override]
        return ChainMap(*(dict(part.state) for part in self.parts))

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None if closure is None else closure()
        for index in self._active():
            self.parts[index].step()
        return loss

    def zero_grad(self, set_to_none: bool = True) -> None:
        for group in self.param_groups:
            for weight in group["params"]:
                weight.grad = None

    def state_dict(self) -> dict[str, Any]:
        return {"members": [part.state_dict() for part in self.parts]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for part, state in zip(self.parts, state_dict["members"], strict=True):
            part.load_state_dict(state)

    def __getstate__(self) -> dict[str, Any]:
        return {"parts": self.parts, "_active": self._active, "defaults": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
