"""Decide where a step's logits and labels are: at the first, and when a loss takes a new form."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

from torch import Tensor, nn

from lightning_symnoise._capture.head import Head
from lightning_symnoise._capture.losses import LossCall
from lightning_symnoise._capture.margins import has_margin, needs_head, ranks_labels_last
from lightning_symnoise._capture.messages import OTHER_TASKS, return_hint, several_heads
from lightning_symnoise._capture.nodes import Nodes
from lightning_symnoise._capture.reader import StepReader
from lightning_symnoise._capture.shapes import MixedError, has_target_rows, is_multi_hot, per_sample
from lightning_symnoise._capture.terms import (
    Term,
    holds_views,
    is_reversed,
    label_columns,
    same_logits,
    smoothing_of,
    sort_terms,
)
from lightning_symnoise._compat import uncompiled_name
from lightning_symnoise._datasets import Path, follow, label_paths, tensors
from lightning_symnoise._errors import RecordingError

_MOST_FORMS = 16  # each costs one wait for the device


@dataclass
class Planner:
    """Keeps a reader for each form that the loss has had.

    Attributes:
        name: The callback's, which picks one of several heads.
        whole: Whether the loader has a single item, such as one graph.
        label_field: Where the batch has the labels that are watched, once that is known.
    """

    module: nn.Module
    name: str
    whole: bool = False
    label_field: Path | None = None
    _width: int = 0
    _keys: frozenset[str] | None = None
    _readers: dict[Any, StepReader] = field(default_factory=dict)

    def reader(
        self, calls: list[LossCall], given: Mapping[str, Any], batch: Any, samples: int | None
    ) -> StepReader:
        """``samples`` is the batch's size, if the sampler tells it."""
        if self._keys is None:
            self._keys = frozenset(given)
        elif given.keys() != self._keys:
            raise RecordingError(
                f'The first step returned {sorted(self._keys)} under "symnoise", and a later one '
                f"{sorted(given)}. Return the same keys at every step."
            )
        if "logits" in given:
            samples = len(given["logits"]) if getattr(given["logits"], "ndim", 0) else None
        shaping = [] if {"logits", "labels"} <= given.keys() else calls
        if (reader := self._readers.get(self._form(shaping, samples))) is None:
            if len(self._readers) == _MOST_FORMS:
                self._readers.pop(next(iter(self._readers)))
            reader = self._plan(calls, given, batch, samples)
            self._width = self._width or reader.read(calls, given, batch)[0].shape[1]
            self._readers[self._form(shaping, samples)] = reader
            self.label_field = self.label_field or reader.field
        return reader

    def of_one_head(self, terms: list[Term], batch: Any) -> list[Term]:
        """The terms of the head that is watched, whether or not their labels are mixed."""
        heads: dict[int, Term] = {}
        for term in sorted(terms, key=lambda term: term.field is None):
            heads.setdefault(id(term.call.parameter), term)
        if len(heads) < 2:
            return terms
        chosen = self._chosen(list(heads.values()), batch)
        return [term for term in terms if term.call.parameter is chosen.call.parameter]

    def _form(self, calls: list[LossCall], samples: int | None) -> tuple[Any, ...]:
        """Other terms may be as wide as they like: a contrastive one follows the batch's size."""
        return tuple(
            (
                call.width == self._width,
                call.binary,
                call.guessed,
                call.target.ndim,
                call.logits.shape[:1] == (samples,),
            )
            for call in calls
        )

    def _plan(
        self, calls: list[LossCall], given: Mapping[str, Any], batch: Any, samples: int | None
    ) -> StepReader:
        for key in given.keys() - {"ids"}:
            if not isinstance(given[key], Tensor):
                raise RecordingError(f'"{key}" must be a tensor, not {type(given[key]).__name__}.')
        terms, refusal = sort_terms(calls, batch)
        if "logits" in given:
            reader, logits = self._with_logits(calls, terms, given, batch), given["logits"]
        elif "labels" not in given and (by_column := _one_against_rest(calls, batch)):
            return by_column
        else:
            terms = _fitting(terms, given["labels"]) if "labels" in given else _unmixed(terms)
            if not terms:
                raise refusal or _no_loss()
            term = self._chosen(terms, batch)
            if "labels" not in given and is_reversed(term, batch):
                raise RecordingError(
                    "The loss is hand-written, and does not show which of the two classes is the "
                    "label. End training_step with" + return_hint("logits", "labels").rstrip()
                )
            reader, logits = _without_margin(_reader_of(term), term), term.logits
            if "labels" not in given and "ids" not in given:
                reader = _for_each_sample(reader, term, batch, samples)
        if "labels" in given or reader.path is not None:
            target = given["labels"] if "labels" in given else follow(batch, reader.path or ())
            if has_target_rows(logits, target) and is_multi_hot(target):
                per_sample(logits, target)  # which names the task
            reader = replace(reader, smoothing=smoothing_of(logits, target) or reader.smoothing)
        if "ids" not in given and len(target := reader.read(calls, given, batch)[1]) > 1:
            reader = replace(reader, nodes=Nodes.find(batch, target, self.whole))
        return reader

    def _with_logits(
        self, calls: list[LossCall], terms: list[Term], given: Mapping[str, Any], batch: Any
    ) -> StepReader:
        logits = given["logits"]
        places = {place for place, call in enumerate(calls) if same_logits(call.logits, logits)}
        own = [term for term in terms if places.intersection(term.places)]
        shifted = [one for one in terms if has_margin(one.logits, logits.float(), one.labels)]
        scaled = any(calls[place].scaled for place in places) and not _sigmoids(own)
        if "labels" in given:
            ignored = {call.ignore_index for call in calls}
            index = ignored.pop() if len(ignored) == 1 else -100
            return StepReader(ignore_index=index, scaled=scaled, margin=bool(shifted))
        if own := _unmixed(own or shifted):
            reader = _reader_of(self._chosen(own, batch))
            return replace(reader, scaled=scaled, margin=bool(shifted))
        _unmixed([term for term in terms if term.logits.shape == logits.shape])
        rows = len(logits) if logits.ndim else 1
        paths = label_paths(batch, rows, max(2, logits.numel() // rows))
        if self.label_field in dict(tensors(batch)):
            paths = [self.label_field]
        if len(paths) != 1:
            raise RecordingError(
                f"The batch has {len(paths)} fields that could be the labels, so name them too:"
                + return_hint("logits", "labels").rstrip()
            )
        # A loss that left out some of these rows has still given them its scale.
        masked = [one for one in terms if one.call.scaled and len(one.logits) < rows]
        index = masked[0].call.ignore_index if masked else -100
        return StepReader(path=paths[0], field=paths[0], ignore_index=index, scaled=bool(masked))

    def _chosen(self, terms: list[Term], batch: Any) -> Term:
        """Labels that the step makes up, such as a domain or a pseudo-label, are not the user's."""
        terms = [term for term in terms if term.field is not None] or terms
        names = [self._names(term) for term in terms]
        for matching in (
            [term.field is not None and term.field == self.label_field for term in terms],
            [self.name in own for own in names],
            [any(self.name.lower() in one.lower() for one in own) for own in names],
        ):
            if sum(matching) == 1:
                return terms[matching.index(True)]
        fields = [path for path, _ in tensors(batch) if path]
        other = self.label_field in fields or self.name in [path[-1] for path in fields]
        if len(terms) == 1 and not (other and terms[0].field):
            return terms[0]
        distinct = [
            next((name for name in own if sum(name in other for other in names) == 1), None)
            for own in names
        ]
        raise several_heads(self.name, distinct[::-1])

    def _names(self, term: Term) -> list[str]:
        """The key of the term's labels in the batch, and the path of its head in the module."""
        names = [key for key in (term.field or ())[-1:] if isinstance(key, str)]
        for name, weight in self.module.named_parameters():
            if weight is term.call.parameter:
                parts = uncompiled_name(name).split(".")
                names += [".".join(parts[:end]) for end in range(1, len(parts))]
        return names


def head_name(module: nn.Module, call: LossCall, margin: bool) -> str | None:
    """A parameter of the linear layer that gives the term's logits, before a margin if any."""
    wanted = call.parameter if call.head is True else None
    if margin and isinstance(call.head, Head):
        wanted = call.head.weight
    return next((name for name, one in module.named_parameters() if one is wanted), None)


def _sigmoids(terms: list[Term]) -> bool:
    """Logits with a sigmoid for each class do not have the scale of a softmax."""
    return any(term.call.binary and term.logits.shape[1] > 1 for term in terms)


def _reader_of(term: Term) -> StepReader:
    return StepReader(
        tuple(term.places),
        field=term.field,
        smoothing=term.smoothing,
        ignore_index=term.call.ignore_index,
        scaled=term.call.scaled and not _sigmoids([term]),
    )


def _fitting(terms: list[Term], labels: Tensor) -> list[Term]:
    """Those that are about the labels which the step returned."""
    wanted = labels.flatten().clamp(min=-1).tolist() if len(terms) > 1 else None
    same = [term for term in terms if term.labels.tolist() == wanted]
    alike = all(same_logits(term.logits, terms[0].logits) for term in terms)
    return same or (terms[:1] if alike else terms)


def _unmixed(terms: list[Term]) -> list[Term]:
    """The terms with hard labels. Soft ones beside them are another loss, such as a teacher's."""
    hard = [term for term in terms if not term.soft]
    telling = [
        term for term in terms if not term.soft or (term.call.binary and not term.call.guessed)
    ]
    twice = any(
        same_logits(one.logits, other.logits)
        and not any(term.call.guessed and not _permuted(one, other) for term in (one, other))
        for one, other in combinations(telling, 2)
    )
    if twice or (terms and not hard):
        raise MixedError(
            "The loss has soft targets, or several for one sample. Return the class numbers:"
            + return_hint("labels").rstrip()
        )
    return hard


def _permuted(one: Term, other: Term) -> bool:
    return one.labels.sort().values.equal(other.labels.sort().values)


def _without_margin(reader: StepReader, term: Term) -> StepReader:
    if needs_head(term.logits, term.labels, term.call.head):
        return replace(reader, head=term.places[0], scaled=False, margin=True)
    if term.call.head is not True and ranks_labels_last(term.logits, term.labels):
        raise RecordingError(
            "Every sample's label has the lowest logit, so the loss seems to have a margin, as "
            "ArcFace does. Return the logits from before it:" + return_hint("logits").rstrip()
        )
    return reader


def _for_each_sample(reader: StepReader, term: Term, batch: Any, samples: int | None) -> StepReader:
    """For a loss that holds several views of each sample, or leaves out the unlabelled ones."""
    rows, head = len(term.labels), term.call.head
    if not samples or samples in (1, rows):
        return reader
    for path, column in label_columns(batch, term.logits.shape[1], term.call.ignore_index):
        if len(column) != samples:
            continue
        if holds_views(term.labels, column):
            return replace(reader, views=rows // samples, field=path)
        known = column >= 0
        if not isinstance(head, Head) or len(head.output) != samples:
            continue
        if column[known].equal(term.labels) and same_logits(head.output.cpu()[known], term.logits):
            return replace(reader, terms=(), head=term.places[0], path=path, field=path)
    return reader


def _one_against_rest(calls: list[LossCall], batch: Any) -> StepReader | None:
    """For a binary loss on each column of the head in turn, whose targets are one field's."""
    head = calls[0].head if len(calls) > 1 and all(call.binary for call in calls) else None
    if not isinstance(head, Head) or head.output.shape[1] != len(calls):
        return None
    for path, column in label_columns(batch, len(calls)):
        if all(
            any(
                same_logits(call.logits.flatten(), logits)
                and call.target.flatten().tolist() == (column == number).tolist()
                for call in calls
            )
            for number, logits in enumerate(head.output.T)
        ):
            return StepReader(head=0, path=path, field=path)
    return None


def _no_loss() -> RecordingError:
    return RecordingError(
        "No term of the loss compares class logits with labels. If it is hand-written and also "
        "compiled or checkpointed, or of an unusual kind, end training_step with"
        f"{return_hint('logits')}{OTHER_TASKS} "
        'Under a Gaussian or quantile loss, the mean or median is the "logits". '
        "For embeddings without a classifier, use audit(embeddings, labels)."
    )


def alters_labels(terms: list[Term], batch: Any) -> bool:
    """Whether the step's one loss takes labels that no field of the batch holds as they stand."""
    if len(terms) != 1 or terms[0].field is not None or terms[0].soft:
        return False
    labels = terms[0].labels
    columns = [one for _, one in label_columns(batch, terms[0].logits.shape[1])]
    return any(len(column) == len(labels) for column in columns) and not any(
        column.sort().values.equal(labels.sort().values) and terms[0].call.target.ndim == 2
        for column in columns
    )
