"""The fields of a report, and their checks."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from torch import Tensor

from lightning_symnoise._datasets import Content
from lightning_symnoise._report.parts import Parts
from lightning_symnoise._report.record import Record
from lightning_symnoise._report.types import (
    COLUMNS,
    OPTIONAL_COLUMNS,
    Action,
    PredictionHistory,
    ReportWarning,
    Scored,
    Uncalibrated,
    Unreviewed,
)
from lightning_symnoise._tasks import MULTICLASS, Edits

# These describe the data and the people, not the verdict: a resumed run notes other rows, say.
_NOT_COMPARED = {"_samples", "_data", "_content", "_record", "_unapplied", "_index", "_file"}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class BaseReport:
    """The value that the package works on. `NoiseReport` documents it, and adds the methods."""

    ids: Tensor | list[str]
    labels: Tensor
    suggested: Tensor
    flagged: Tensor
    score: Tensor
    action: Tensor
    seen: Tensor
    mass: Tensor
    top_classes: Tensor
    top_weights: Tensor
    noise_rate: float
    num_classes: int
    source: str
    class_names: tuple[str, ...] | None = None
    window: tuple[int, int] | None = None
    warnings: tuple[ReportWarning, ...] = ()
    trusted_classes: tuple[int, ...] = ()
    noise_rate_interval: tuple[float, float] | None = None
    noise_rate_range: tuple[float, float] = (0.0, 1.0)
    checked: Tensor = field(default_factory=lambda: torch.empty(0, dtype=torch.int64))
    answers: Tensor = field(default_factory=lambda: torch.empty(0, dtype=torch.int64))
    decided: Tensor = field(default_factory=lambda: torch.empty(0, dtype=torch.int64))
    decisions: Tensor = field(default_factory=lambda: torch.empty(0, dtype=torch.int64))
    disputed: Tensor = field(default_factory=lambda: torch.empty(0, dtype=torch.int64))
    conflicts: Tensor | None = None
    duplicates: Tensor | None = None
    outlier_score: Tensor | None = None
    # Which outliers are dropped or kept from being relabelled, as `junk_marks` gives them.
    _junk: Tensor | None = None
    # Each row's place in the names of the splits, or -1.
    _splits: Tensor | None = None
    _split_names: tuple[str, ...] = ()
    _unreviewed: Unreviewed | None = None
    _unreviewed_warnings: tuple[ReportWarning, ...] = ()
    _uncalibrated: Uncalibrated | None = None
    _scored: Scored | None = None
    _prediction_history: PredictionHistory | None = None
    # Where targets have parts: our verdict on those, and by row the edits that a person asked for.
    _parts: Parts | None = None
    _edits: dict[int, Edits] = field(default_factory=dict)
    # What else is known of the data, in JSON's types. It is saved, and travels in fixes files.
    _data: dict[str, Any] = field(default_factory=dict)
    _content: Content | None = None
    # The source of checked, decided and disputed, and how many of its rows are not in this data.
    _record: Record | None = None
    _unapplied: int = 0
    # The index of the DataFrame that the rows came from.
    _index: Any = None
    # Where it was loaded from.
    _file: str | None = None
    # From a position to what that row holds. It is neither saved, pickled nor compared.
    _samples: Callable[[int], Any] | None = None

    def __post_init__(self) -> None:
        # One form for each field, so that a report, its fingerprint and its file always agree.
        settled: dict[str, Any] = {
            name: _column(name, getattr(self, name), dtype)
            for name, dtype in self._columns().items()
        }
        settled.update(
            ids=_ids(self.ids),
            noise_rate=float(self.noise_rate),
            num_classes=int(self.num_classes),
            class_names=None if self.class_names is None else tuple(map(str, self.class_names)),
            window=None if self.window is None else tuple(map(int, self.window)),
            warnings=tuple(self.warnings),
            trusted_classes=tuple(sorted(set(map(int, self.trusted_classes)))),
            checked=_column("checked", self.checked, torch.int64),
            answers=_column("answers", self.answers, torch.int64),
            decided=_column("decided", self.decided, torch.int64),
            decisions=_column("decisions", self.decisions, torch.int64),
            disputed=_column("disputed", self.disputed, torch.int64),
            _data=json.loads(json.dumps(self._data)),
        )
        ends = [*map(float, self.noise_rate_interval or self.noise_rate_range), self.noise_rate]
        settled["noise_rate_range"] = float(min(ends)), float(max(ends))
        if self.noise_rate_interval is not None:
            settled["noise_rate_interval"] = settled["noise_rate_range"]
        if self._uncalibrated is not None:
            settled["_uncalibrated"] = Uncalibrated(*self._uncalibrated)
        for name, value in settled.items():
            object.__setattr__(self, name, value)
        self._check_shapes()
        self._check_values()

    @property
    def task(self) -> str:
        """``"multiclass"``, ``"multilabel"``, ``"tokens"``, ``"pixels"`` or ``"regression"``."""
        return MULTICLASS if self._parts is None else self._parts.task.name

    @property
    def corrected(self) -> Tensor:
        """``[N]`` labels after our fixes: ``suggested`` where the action is relabel."""
        self._require_classes("corrected")
        return torch.where(self.action == Action.RELABEL, self.suggested, self.labels)

    @property
    def fingerprint(self) -> str:
        """A SHA-256 digest of ids and labels in their order, the same on every machine."""
        rows = fingerprint(self.ids, self.labels)
        return (
            rows
            if self._parts is None
            else hashlib.sha256(f"{rows} {self._parts.digest}".encode()).hexdigest()
        )

    @property
    def expected_wrong(self) -> float:
        """The expected number of wrong labels: the sum of the scores."""
        return float(self.score.sum(dtype=torch.float64))

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_samples": None}

    def __len__(self) -> int:
        return len(self.ids)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, BaseReport):
            return NotImplemented
        names = vars(self).keys() - _NOT_COMPARED
        return all(_same(getattr(self, name), getattr(other, name)) for name in names)

    def _require_classes(self, what: str) -> None:
        if self._parts is not None:
            raise ValueError(
                f'{what} needs one class for each sample, and this task is "{self.task}". '
                "findings() lists what is wrong, and Relabelled applies it."
            )

    def _columns(self) -> dict[str, torch.dtype]:
        return COLUMNS | {k: v for k, v in OPTIONAL_COLUMNS.items() if getattr(self, k) is not None}

    def _check_shapes(self) -> None:
        places = self.top_classes.shape[-1:]
        for name in self._columns():
            expected = [len(self), *places] if name.startswith("top_") else [len(self)]
            if (shape := list(getattr(self, name).shape)) != expected:
                raise ValueError(
                    f"With {len(self)} ids, `{name}` must have shape {expected}, but has {shape}."
                )
        for first, second in (("checked", "answers"), ("decided", "decisions")):
            rows, classes = getattr(self, first), getattr(self, second)
            if rows.ndim != 1 or rows.shape != classes.shape:
                raise ValueError(
                    f"`{first}` and `{second}` must be equally long, but have shapes "
                    f"{list(rows.shape)} and {list(classes.shape)}."
                )

    def _check_values(self) -> None:
        classes = (-1, self.num_classes - 1)
        limits = {
            "labels": classes,
            "suggested": classes,
            "top_classes": classes,
            "answers": classes,
            "checked": (0, len(self) - 1),
            "decisions": classes,
            "decided": (0, len(self) - 1),
            "disputed": (0, len(self) - 1),
            "score": (0, 1),
            "outlier_score": (0, 1),
            "duplicates": (-1, len(self) - 1),
            "action": (0, len(Action) - 1),
        }
        for name, (low, high) in limits.items():
            if (values := getattr(self, name)) is None:
                continue
            if values.numel() and not low <= values.min().item() <= values.max().item() <= high:
                outside = values[~((values >= low) & (values <= high))]
                raise ValueError(
                    f"`{name}` must lie between {low} and {high}, but holds {outside[0].item()}."
                )
        if not 0 <= self.noise_rate <= 1:
            raise ValueError(f"`noise_rate` must lie between 0 and 1, but is {self.noise_rate}.")


AnyReport = TypeVar("AnyReport", bound=BaseReport)


def _column(name: str, values: Any, dtype: torch.dtype) -> Tensor:
    tensor = torch.as_tensor(values)
    if tensor.numel() and not torch.can_cast(tensor.dtype, dtype):
        raise TypeError(f"`{name}` must hold {dtype}, but holds {tensor.dtype}.")
    return tensor.detach().to("cpu", dtype).contiguous()


def _ids(ids: Tensor | list[str]) -> Tensor | list[str]:
    if not isinstance(ids, Tensor) and any(isinstance(one, str) for one in ids):
        return [str(one) for one in ids]
    return _column("ids", ids, torch.int64)


def _same(ours: object, theirs: object) -> bool:
    if isinstance(ours, Tensor) and isinstance(theirs, Tensor):
        return torch.equal(ours, theirs)
    parts = Uncalibrated | Unreviewed | Scored | PredictionHistory
    if isinstance(ours, parts) and isinstance(theirs, type(ours)):
        # A prediction history may hold NaN where there was no prediction.
        return all(
            torch.equal(one.nan_to_num(-1), other.nan_to_num(-1))
            for one, other in zip(ours, theirs, strict=True)
        )
    return type(ours) is type(theirs) and ours == theirs


def fingerprint(ids: Tensor | list[str], labels: Tensor) -> str:
    if isinstance(ids, Tensor):
        digest = hashlib.sha256(b"int:" + ids.numpy().astype("<i8").tobytes())
    else:
        digest = hashlib.sha256(b"str:" + json.dumps(ids).encode())
    digest.update(labels.numpy().astype("<i8").tobytes())
    return digest.hexdigest()
