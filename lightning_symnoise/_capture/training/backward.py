"""What a training step's backward passes show of it, noted before they free the graph."""

from contextlib import suppress
from dataclasses import dataclass, field

from torch import Tensor

from lightning_symnoise._capture.head import head_input
from lightning_symnoise._capture.losses import LossCall, calls_behind
from lightning_symnoise._capture.outputs import Output, outputs_behind
from lightning_symnoise._capture.training.inputs import Inputs, first_inputs


@dataclass
class Backward:
    """One step's. Only a step that plans may read values.

    Attributes:
        heads, thorough: As for `calls_behind`.
        features, nodes: Whether to look for the head's input, and whether below a graph's layers.
        every_pass: Whether later backward passes may be other heads'. Planning finds that out.
        classes, parts: Whether to look for ``calls``, and whether for ``outputs``.
        calls: None until there is a backward pass.
    """

    planning: bool = False
    heads: bool = False
    thorough: bool = False
    features: bool = False
    nodes: bool = False
    every_pass: bool = False
    classes: bool = True
    parts: bool = False
    calls: list[LossCall] | None = None
    outputs: list[Output] = field(default_factory=list)
    head_input: Tensor | None = None
    node_input: Tensor | None = None
    inputs: Inputs = field(default_factory=dict)

    def note(self, loss: Tensor) -> None:
        # LBFGS and SAM go backward again on the same samples, and the first pass is the one that
        # predicts. A pass with other targets is another head.
        earlier = self.calls or []
        if earlier and not self.planning and not self.every_pass:
            return
        with suppress(Exception):  # the trajectory alone will do
            if self.features and self.head_input is None:
                self.head_input = head_input(loss)
                self.node_input = head_input(loss, any_order=True) if self.nodes else None
            if self.planning and not earlier:
                self.inputs = first_inputs(loss)
        if self.parts and not self.outputs:
            self.outputs = outputs_behind(loss, self.heads)
        found = calls_behind(loss, self.heads, self.thorough) if self.classes else []
        if earlier and self.planning:
            found = [one for one in found if not any(_same(one, other) for other in earlier)]
            self.every_pass |= bool(found)
        self.calls = earlier + found


def _same(one: LossCall, other: LossCall) -> bool:
    return one.target.dtype == other.target.dtype and one.target.equal(other.target)
