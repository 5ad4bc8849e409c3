"""Read what a network computes on the way to its logits."""

from contextlib import ExitStack
from functools import partial
from typing import Any

from torch import Tensor, nn

from lightning_symnoise._capture import logits_of


def classifier_of(network: nn.Module, num_classes: int) -> nn.Linear | None:
    """The last linear layer with an output for each class, or with one for two classes."""
    widths = (1, 2) if num_classes == 2 else (num_classes,)
    layers = [part for part in network.modules() if isinstance(part, nn.Linear)]
    return next((layer for layer in reversed(layers) if layer.out_features in widths), None)


def logits_and_embedding(
    network: nn.Module, classifier: nn.Linear | None, inputs: Tensor
) -> tuple[Tensor, Tensor]:
    """The embedding is what the classifier takes in. Without one, the logits stand in."""
    if classifier is None:
        logits = logits_of(network, inputs)
        return logits, logits
    seen: list[Tensor] = []
    with classifier.register_forward_pre_hook(lambda _, given: seen.extend(given[:1])):
        logits = logits_of(network, inputs)
    if not seen:
        raise ValueError(
            f"The input of the network's last layer, {classifier}, could not be read. The "
            "network must call that layer, and must not be compiled."
        )
    return logits, seen[-1].reshape(len(inputs), -1, seen[-1].shape[-1]).mean(1)


def early_layer_of(network: nn.Module, inputs: Tensor) -> str | None:
    """The last layer at the middle one of the convolutions' resolutions: a ResNet's stage 2."""
    sizes: dict[str, tuple[int, ...]] = {}
    stages: set[tuple[int, ...]] = set()

    def note(name: str, layer: nn.Module, _: Any, output: Any) -> None:
        sizes.pop(name, None)  # a layer that runs twice counts where it ran last
        if isinstance(output, Tensor) and output.ndim == 4:
            sizes[name] = size = tuple(output.shape[2:])
            # Squeeze-and-excitation convolves a single pixel, which is no stage.
            if isinstance(layer, nn.Conv2d) and size != (1, 1):
                stages.add(size)

    with ExitStack() as hooks:
        for name, layer in network.named_modules():
            hooks.enter_context(layer.register_forward_hook(partial(note, name)))
        logits_of(network, inputs[:2])
    if not stages:
        return None
    middle = sorted(stages)[len(stages) // 2]
    return next((name for name in reversed(sizes) if sizes[name] == middle), None)


def pooled_output(network: nn.Module, name: str, inputs: Tensor) -> Tensor:
    """``[B, D]`` the layer's output, averaged over pixels or tokens."""
    seen: list[Tensor] = []

    def note(layer: nn.Module, _: Any, output: Any) -> None:
        output = output[0] if isinstance(output, tuple) else output
        if isinstance(output, Tensor) and output.ndim > 1:
            output = output.transpose(1, 2) if output.ndim == 3 else output
            seen.append(output.float().reshape(*output.shape[:2], -1).mean(2))

    with network.get_submodule(name).register_forward_hook(note):
        logits_of(network, inputs)
    if not seen or len(seen[-1]) != len(inputs):
        raise ValueError(
            f"early_layer={name!r} did not run, or gave no tensor with a row for each sample."
        )
    return seen[-1]
