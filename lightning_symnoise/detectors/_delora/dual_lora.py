"""A frozen network with a clean and a noisy low-rank adapter, through peft or without it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from lightning_symnoise._capture import logits_of

ADAPTERS = "clean", "noisy"
_GAIN = 10  # without pretraining the updates must learn everything, and at 1 they are too slow


class Dual(nn.Module):
    """Runs its model with the adapters that ``active`` names: "clean", "noisy" or "both".

    An adapter is turned off by a scale of 0, so that it still gets the gradient DDP waits for.
    """

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model, self.active = model, "both"
        # A list, because a module that is assigned would be registered a second time.
        self._last = [part for part in model.modules() if isinstance(part, nn.Linear)][-1:]
        if not self._last:
            raise ValueError("Delora adapts nn.Linear layers, and the network has none.")

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        for name in ADAPTERS:
            self._scale(name, float(self.active in (name, "both")))
        return self.model(*args, **kwargs)

    def alone(self, name: str, inputs: Any) -> Tensor:
        """``[B, K]`` logits with one adapter."""
        before, self.active = self.active, name
        try:
            return logits_of(self, inputs)
        finally:
            self.active = before

    def features(self, inputs: Any) -> Tensor:
        """What enters the last linear layer, or the logits where that is not one vector a row."""
        seen: list[Tensor] = []
        with self._last[0].register_forward_pre_hook(lambda _, args: seen.append(args[0])):
            logits = logits_of(self, inputs)
        return seen[-1] if seen and seen[-1].shape[:-1] == logits.shape[:1] else logits

    def adapter(self, name: str) -> Tensor:
        """One adapter's weights as a vector."""
        own = (w for key, w in self.named_parameters() if "lora_" in key and f".{name}." in key)
        return torch.cat([weight.flatten() for weight in own]).float()

    def _scale(self, name: str, scale: float) -> None:
        raise NotImplementedError


class PeftDual(Dual):
    """The encoder is frozen. The head trains, and both adapters share it."""

    def __init__(self, model: nn.Module, rank: int, targets: Sequence[str] | None) -> None:
        try:
            from peft import LoraConfig, get_peft_model
            from peft.tuners.lora import LoraLayer
        except ImportError as error:
            raise ImportError(
                "Delora needs peft: pip install '.[delora]'. FeatureDelora does without it."
            ) from error
        if any(getattr(part, "gradient_checkpointing", False) for part in model.modules()):
            raise ValueError(
                "Turn gradient checkpointing off: it would repeat Delora's passes with the wrong "
                "adapter."
            )
        super().__init__(model)
        encoder: Any = getattr(model, "base_model", model)
        head = set(model.parameters()) - set(encoder.parameters())
        head = head or set(self._last[0].parameters())

        def config() -> LoraConfig:
            names = None if targets is None else list(targets)
            return LoraConfig(r=rank, lora_alpha=rank, target_modules=names)

        adapted: Any = get_peft_model(model, config(), ADAPTERS[0])
        adapted.add_adapter(ADAPTERS[1], config())
        adapted.base_model.set_adapter(list(ADAPTERS))
        for weight in head:
            weight.requires_grad = True
        self.model = adapted
        self._layers = [part for part in adapted.modules() if isinstance(part, LoraLayer)]

    def _scale(self, name: str, scale: float) -> None:
        for layer in self._layers:
            layer.set_scale(name, scale)


class PlainDual(Dual):
    """Every linear layer is frozen and adapted. Other layers train, and are shared."""

    def __init__(self, model: nn.Module, rank: int) -> None:
        super().__init__(model)
        self._layers: list[_LowRank] = []
        for parent in list(self.modules()):
            for key, child in list(parent.named_children()):
                if isinstance(child, nn.Linear):
                    self._layers.append(_LowRank(child, rank))
                    setattr(parent, key, self._layers[-1])

    def _scale(self, name: str, scale: float) -> None:
        for layer in self._layers:
            layer.scales[name] = _GAIN * scale


class _LowRank(nn.Module):
    def __init__(self, base: nn.Linear, rank: int) -> None:
        super().__init__()
        self.base, self.scales = base, dict.fromkeys(ADAPTERS, 1.0)
        base.weight.requires_grad = False
        self.lora_down, self.lora_up = nn.ModuleDict(), nn.ModuleDict()
        width = base.in_features  # 0 in a lazy layer
        for name in ADAPTERS:
            down = nn.Linear(width, rank, bias=False) if width else nn.LazyLinear(rank, bias=False)
            up = nn.Linear(rank, base.out_features, bias=False)
            nn.init.zeros_(up.weight)
            self.lora_down[name], self.lora_up[name] = down, up

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = self.base(inputs)
        for name, scale in self.scales.items():
            outputs = outputs + scale * self.lora_up[name](self.lora_down[name](inputs))
        return outputs
