"""Turn the steps of one validation or test loader into predictions of known rows."""

from collections.abc import Mapping
from typing import Any

from lightning.pytorch import Trainer
from torch import Tensor

from lightning_symnoise._capture.buffer import EpochBuffer
from lightning_symnoise._capture.evaluation.hook import StepOutputs
from lightning_symnoise._capture.evaluation.loaders import LoaderRows, Part
from lightning_symnoise._capture.head import Head
from lightning_symnoise._capture.losses import LossCall
from lightning_symnoise._capture.margins import by_class, needs_head
from lightning_symnoise._capture.messages import miscounted, return_hint
from lightning_symnoise._capture.nodes import seed_nodes, split_nodes
from lightning_symnoise._capture.planning import Planner
from lightning_symnoise._capture.reader import StepReader
from lightning_symnoise._capture.shapes import MixedError, class_labels
from lightning_symnoise._capture.terms import same_logits, sort_terms
from lightning_symnoise._datasets import is_graph
from lightning_symnoise._errors import RecordingError
from lightning_symnoise._scoring import TOP_K
from lightning_symnoise._state import CallbackState, Ids

_NAME_BOTH = "End the step with" + return_hint("logits", "labels").rstrip()


class LoaderRecorder(LoaderRows):
    """Where each sample has one class."""

    def __init__(
        self,
        trainer: Trainer,
        run: CallbackState,
        key: tuple[str, int],
        name: str,
        captured: StepOutputs,
        given: Mapping[str, Any],
        batch: Any,
    ) -> None:
        super().__init__(trainer, key)
        rows = self._first_rows
        self._trained_classes = run.history and run.history.num_classes
        self._width: int | None = None
        self._knows_head = run.head is not None
        self._margin, self._split = run.margin and "logits" not in given, key[0]
        self._from_shares = self._unconfirmed = self._one_share = self._from_product = False
        whole = bool(rows) and len(self.tap.loader.dataset) == 1  # type: ignore[arg-type]
        self._planner = Planner(trainer.lightning_module, name, whole, run.label_field)
        if "logits" not in given:
            self._choose(captured, given, batch, run.alters_labels)
        reader, logits, target, ids = self._read(captured, given, batch, len(rows))
        self._reader, self.wants_heads = reader, reader.head is not None or self._from_product
        self._outputs, self.num_classes = logits.shape[1], max(2, logits.shape[1])
        self._buffer: EpochBuffer | None = None

        if (samples := len(rows if ids is None else ids)) and samples != len(logits):
            raise miscounted(samples, len(logits))
        labels = class_labels(target, self.num_classes, self._reader.ignore_index)
        self._identify(run, given, batch, labels, ids)

    def record(self, captured: StepOutputs, given: Mapping[str, Any], batch: Any) -> None:
        rows = self._rows()
        reader, logits, target, ids = self._read(captured, given, batch, len(rows))
        samples = len(rows if ids is None else ids)
        if samples != len(logits):
            raise miscounted(samples, len(logits))
        if self._buffer is None:
            scaled = reader.scaled or self._one_share
            self._buffer = EpochBuffer(self._outputs, reader.ignore_index, TOP_K, scaled)
        traced = len(rows) == samples and reader.nodes is None
        self._buffer.append(logits, target, rows if traced else [-1] * samples, ids)

    def finish_pass(self) -> Part | None:
        buffer, self._buffer = self._buffer, None
        if buffer is None:
            return None
        try:
            visits = buffer.visits()
        except RecordingError:  # its advice is for training
            raise RecordingError(
                f"Some labels are not whole numbers below {self.num_classes}, the number of "
                f"classes. Give class numbers, with -100 if unlabelled. {_NAME_BOTH}"
            ) from None
        other, self._other_inputs = self._other_inputs, False
        return Part(visits, buffer.top_k(), self._unconfirmed, self._one_share, other)

    def _read(
        self, captured: StepOutputs, given: Mapping[str, Any], batch: Any, samples: int
    ) -> tuple[StepReader, Tensor, Tensor, Ids | None]:
        calls, given = self._completed(captured, given)
        if not calls and given.keys() == {"logits"}:
            if self._planner.whole:
                given = split_nodes(batch, given["logits"], self._split)
            elif is_graph(batch):
                given = seed_nodes(batch, given["logits"])
        try:
            reader = self._planner.reader(calls, given, batch, samples)
        except MixedError:
            raise RecordingError(
                f"The step has {len(calls)} losses, with soft or several labels. {_NAME_BOTH}"
            ) from None
        if self._margin and reader.head is None and not self._from_product:
            raise _margin_error()
        logits, target = reader.read(calls, given, batch)
        return reader, logits, target, reader.ids(given, batch, len(target))

    def _choose(
        self, captured: StepOutputs, given: Mapping[str, Any], batch: Any, alters_labels: bool
    ) -> None:
        """Take the logits from a network's output, unless a loss shows that they are others."""
        calls = self._fitting(captured.calls)
        terms = sort_terms(calls, batch)[0]
        if any(needs_head(one.logits, one.labels, one.call.head) for one in terms):
            return
        if self._margin:  # which the network's own output may have too
            product, classes = captured.product, self._trained_classes or 1
            if product is None or product.shape[1] % classes or (alters_labels and not given):
                raise _margin_error()
            self._from_product, self._width = True, classes
            return
        if len(terms) > 1 or (calls and (self._planner.whole or is_graph(batch))):
            return  # the labels of the terms pick a head, or the nodes
        outputs = [one for one in captured.outputs if self._fits(one.shape[1])]
        alike = [one for one in outputs if one.shape[1] == outputs[-1].shape[1]]
        output = alike[0] if len(alike) == 1 else None
        if output is not None and _are_shares(output):
            self._from_shares, output = True, _log(output)
        product = captured.product if self._knows_head else None
        if not calls and not outputs and product is not None and self._fits(product.shape[1]):
            self._from_product, output = True, product  # no hook sees a direct call of forward
        if calls:
            agrees = output is not None and any(same_logits(c.logits, output) for c in calls)
            masked = output is not None and all(
                c.width == output.shape[1] and c.logits.numel() < output.numel() for c in calls
            )
            if not agrees and not masked:
                return
        elif output is None:
            wanted = f" for {self._trained_classes} classes" if self._trained_classes else ""
            raise RecordingError(
                f"No classification loss of torch's was seen in the step, and {len(alike)} outputs "
                f"of its networks could be logits{wanted}. {_NAME_BOTH}"
            )
        elif alters_labels and "labels" not in given:
            raise RecordingError(
                "Training changes the batch's labels before its loss, and no loss was seen here "
                f"that shows how. {_NAME_BOTH}"
            )
        assert output is not None
        self._width = output.shape[1]
        self._unconfirmed = not calls and not self._trained_classes
        self._one_share = self._width == 1 and not (calls and agrees) and not self._from_product

    def _fits(self, width: int) -> bool:
        return self._trained_classes in (None, max(2, width))

    def _fitting(self, calls: list[LossCall]) -> list[LossCall]:
        calls = [call for call in calls if self._fits(call.width)]
        if self._margin:
            heads = [call.head and Head(call.head.output, True, True) for call in calls]  # type: ignore[union-attr]
            return [call._replace(head=head) for call, head in zip(calls, heads, strict=True)]
        return calls

    def _completed(
        self, captured: StepOutputs, given: Mapping[str, Any]
    ) -> tuple[list[LossCall], Mapping[str, Any]]:
        """The step as if it had returned the chosen output itself."""
        calls = captured.calls if "logits" in given else self._fitting(captured.calls)
        if self._width is None:
            return calls, given
        if self._from_product and captured.product is not None:
            return [], {"logits": by_class(captured.product, self._width), **given}
        found = [one for one in captured.outputs if one.shape[1] == self._width]
        if len(found) != 1:
            raise RecordingError(f"A later step gave {len(found)} sets of logits. {_NAME_BOTH}")
        return calls, {"logits": _log(found[0]) if self._from_shares else found[0], **given}


def _margin_error() -> RecordingError:
    return RecordingError(
        "Training puts a margin on the label's logit, and the logits from before it were not seen "
        "here. End the step with" + return_hint("logits").rstrip()
    )


def _are_shares(output: Tensor) -> bool:
    sums = output.float().sum(1)
    return output.shape[1] > 1 and bool((output >= 0).all() and ((sums - 1).abs() < 0.01).all())


def _log(shares: Tensor) -> Tensor:
    return shares.float().clamp(min=1e-30).log()
