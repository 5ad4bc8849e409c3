"""Keep the input of a member's classifier head, from which probes give held-out predictions."""

from collections.abc import Mapping

from torch import Tensor, nn

from lightning_symnoise._capture import logits_of
from lightning_symnoise._state import (
    MAX_FEATURES_MB,
    EnsembleState,
    Features,
    Sketch,
    affordable_width,
)
from lightning_symnoise.detectors import Batch, Detector


def sketch_for(ensemble: EnsembleState) -> Sketch | None:
    """None unless this is the first epoch, or one that met new rows."""
    assert ensemble.seen is not None
    if ensemble.epochs and (
        ensemble.features is None or ensemble.features.counts[ensemble.seen].all()
    ):
        return None
    width = affordable_width(len(ensemble.seen), MAX_FEATURES_MB)
    return Sketch(width) if width else None


def measure_features(
    first_member: Detector, batch: Batch, sketch: Sketch | None
) -> dict[str, Tensor]:
    if sketch is None or not (inputs := head_inputs(first_member, batch)):
        return {}
    return {"head_input": sketch.compact(inputs[0])}


def keep_features(ensemble: EnsembleState, measured: Mapping[str, Tensor]) -> None:
    if (values := measured.get("head_input")) is not None:
        assert ensemble.seen is not None
        kept = ensemble.features or Features.empty(*values.shape)
        if kept.values.shape == values.shape:  # or another member has become the first
            rows = (ensemble.seen & (kept.counts == 0)).nonzero()[:, 0]
            ensemble.features = kept.with_rows(rows, values[rows])


def head_inputs(first_member: Detector, batch: Batch) -> list[Tensor]:
    """What enters each of the linear layers that end the network, from the first to the last."""
    network, width = first_member.networks[0], 0
    inputs: list[Tensor] = []

    def note(layer: nn.Module, given: tuple[Tensor, ...]) -> None:
        nonlocal width
        if given and given[0].ndim == 2 and len(given[0]) == len(batch.labels):
            if given[0].shape[1] != width:
                inputs.clear()
            inputs.append(given[0].to_dense())
            width = vars(layer)["out_features"]

    layers = [layer for layer in network.modules() if isinstance(layer, nn.Linear)]
    hooks = [layer.register_forward_pre_hook(note) for layer in layers]
    try:
        if layers:
            logits_of(network, batch.inputs)
    finally:
        for hook in hooks:
            hook.remove()
    return inputs
