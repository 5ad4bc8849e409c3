"""Users' own modules as detectors."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau

from lightning_symnoise._capture import own_network
from lightning_symnoise.detectors import Batch, Detector, Sweep


def as_detector(member: Any) -> Detector:
    if isinstance(member, Detector):
        return member
    if not isinstance(member, nn.Module):
        raise TypeError(
            "A member must be a Detector, a LightningModule or an nn.Module, but one is a "
            f"{type(member).__name__}."
        )
    if any(base.__name__ == "LightningModule" for base in type(member).__mro__):
        return LightningMember(member)
    return ModuleMember(member)


class ModuleMember(Detector):
    """A finished network, trained with cross-entropy. Its outputs decide the number of classes."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__(lambda _: module, num_classes=0)
        self._title = type(module).__name__

    @property
    def title(self) -> str:
        return self._title


class LightningMember(ModuleMember):
    """A LightningModule with its own step, optimiser and schedule, but not its hooks or logs.

    Its step makes its own forward pass, so the ensemble runs its network only to predict.
    """

    own_forward = True

    def __init__(self, module: Any) -> None:
        if not module.automatic_optimization:
            raise ValueError(
                f"{type(module).__name__} optimises manually, so it cannot share a Trainer. Train "
                "it with a CRTCallback, and use NoiseReport.pool on the reports."
            )
        super().__init__(module)
        self.module: LightningModule = module
        self.networks = nn.ModuleList([own_network(module)])
        self._arguments = min(2, len(inspect.signature(module.training_step).parameters))
        self._schedules: list[tuple[Any, str, int]] = []

    def loss(self, batch: Batch) -> Tensor:
        module = self.module
        vars(module).update(log=_discard, log_dict=_discard)
        try:
            output: Any = module.training_step(*(batch.raw, batch.number)[: self._arguments])
        finally:
            del vars(module)["log"], vars(module)["log_dict"]
        loss = output["loss"] if isinstance(output, Mapping) else output
        return batch.labels.new_zeros(()).float() if loss is None else loss

    def optimizer(self) -> Optimizer:
        optimizers, schedules = _unpack(self.module.configure_optimizers())
        configs = [item if isinstance(item, dict) else {"scheduler": item} for item in schedules]
        if len(optimizers) != 1 or any(
            isinstance(config["scheduler"], ReduceLROnPlateau) for config in configs
        ):
            raise ValueError(
                f"In an ensemble, {self.title} must have one optimiser, and no scheduler that "
                "monitors a logged value."
            )
        self._schedules = [
            (config["scheduler"], config.get("interval", "epoch"), config.get("frequency", 1))
            for config in configs
        ]
        self._restore_schedules()
        optimizers[0].register_step_post_hook(lambda *_: self._advance("step"))
        return optimizers[0]

    def end_epoch(self, sweep: Sweep) -> None:
        self._advance("epoch")

    def get_extra_state(self) -> dict[str, Any]:
        if self._schedules:
            self.state["schedules"] = [schedule.state_dict() for schedule, *_ in self._schedules]
        return super().get_extra_state()

    def _restore_schedules(self) -> None:
        for (schedule, *_), saved in zip(
            self._schedules, self.state.get("schedules", ()), strict=False
        ):
            schedule.load_state_dict(saved)

    def _advance(self, unit: str) -> None:
        self.state[unit] = self.state.get(unit, 0) + 1
        for schedule, interval, frequency in self._schedules:
            if interval == unit and self.state[unit] % frequency == 0:
                schedule.step()


def _unpack(config: Any) -> tuple[Sequence[Optimizer], Sequence[Any]]:
    """The forms that ``configure_optimizers`` may return."""
    if isinstance(config, Optimizer):
        return [config], []
    if isinstance(config, Mapping):
        return [config["optimizer"]], [config["lr_scheduler"]] if "lr_scheduler" in config else []
    if config and isinstance(config[0], list | tuple):
        return config[0], config[1]
    return _unpack(config[0]) if config and len(config) == 1 else (config or [], [])


def _discard(*args: Any, **kwargs: Any) -> None:
    pass
