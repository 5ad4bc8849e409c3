"""The one result type that every route returns."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from lightning_symnoise._files import PathLike
from lightning_symnoise._scoring.verdict import Window
from lightning_symnoise.report import _calibration, _confusion, _cuts, _decisions, _fixing
from lightning_symnoise.report._csv import write_csv
from lightning_symnoise.report._fixes import read_fixes, write_fixes
from lightning_symnoise.report._notebook import summary_html, to_pandas
from lightning_symnoise.report._rows import fingerprint
from lightning_symnoise.report._storage import read_fields, write_report
from lightning_symnoise.report._summary import rate_range, summarise
from lightning_symnoise.report._types import (
    COLUMNS,
    Action,
    Cut,
    ReportWarning,
    Scored,
    Trail,
    Uncalibrated,
)

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class NoiseReport:
    """A verdict on each label of a data set. Print it for a summary.

    Rows are CPU tensors in the order of the data set that was trained on. Unseen and unlabelled
    rows are kept, unflagged, with score 0. Two reports are equal when all their fields are.

    Attributes:
        ids: ``[N]`` indices in the underlying data set, or the user's own ids.
        labels: ``[N]`` given classes; -1 for a blank label or a row that was never seen.
        suggested: ``[N]`` our best guess, or -1 where we have none.
        flagged: ``[N]`` whether the label looks wrong. A flag is a suspicion, not a finding.
        score: ``[N]`` the chance that the label is wrong.
        action: ``[N]`` `Action` codes.
        seen: ``[N]`` false for a row that was never trained on.
        mass: ``[N]`` Theorem 4's mass: the share of the vote that went to ``suggested``.
        top_classes: ``[N, M]`` the likeliest classes, -1 for an empty place.
        top_weights: ``[N, M]`` their weights, heaviest first, adding up to at most 1.
        noise_rate: The estimated share of wrong labels among the seen and labelled rows.
        noise_rate_range: A 90% range for that share, which holds ``noise_rate``. ``(0, 1)`` where
            nothing bounds it.
        num_classes: K, the number of classes that the model chooses from.
        source: The route that made the report, such as ``"crt"``.
        class_names: Names by class number. Classes past its end go by their number.
        window: The epochs that voted, from the first up to but not including the second.
        warnings: Reasons to doubt the verdict.
        trusted_classes: Classes whose labels were taken to be right wherever they are given.
        noise_rate_interval: ``noise_rate_range`` once `calibrate` has set it; ``None`` before.
        checked: ``[C]`` the positions of the rows that a person has judged, rising.
        answers: ``[C]`` the true classes that they gave; -1 for "wrong, and no class to give".
        decided: ``[D]`` the positions of the rows that a person settled outside a spot check.
        decisions: ``[D]`` the class that each should have; -1 to drop it.
        conflicts: ``[N]`` from `audit`, a number shared by the rows whose features are the same
            but whose labels are not, and -1 for all others. ``None`` from other routes.
    """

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
    conflicts: Tensor | None = None
    _uncalibrated: Uncalibrated | None = None
    _scored: Scored | None = None
    _trail: Trail | None = None
    # What else is known of the data, in JSON's types. It is saved, and travels in fixes files.
    _data: dict[str, Any] = field(default_factory=dict)
    # From a position to what that row holds. It is neither saved, pickled nor compared.
    _samples: Callable[[int], Any] | None = None

    def __post_init__(self) -> None:
        # One form for each field, so that a report, its fingerprint and its file always agree.
        settled: dict[str, Any] = {
            name: _column(name, getattr(self, name), dtype) for name, dtype in COLUMNS.items()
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
            _data=json.loads(json.dumps(self._data)),
        )
        ends = [*map(float, self.noise_rate_interval or self.noise_rate_range), self.noise_rate]
        settled["noise_rate_range"] = float(min(ends)), float(max(ends))
        if self.noise_rate_interval is not None:
            settled["noise_rate_interval"] = settled["noise_rate_range"]
        if self.conflicts is not None:
            settled["conflicts"] = _column("conflicts", self.conflicts, torch.int64)
        if self._uncalibrated is not None:
            settled["_uncalibrated"] = Uncalibrated(*self._uncalibrated)
        for name, value in settled.items():
            object.__setattr__(self, name, value)
        self._check_shapes()
        self._check_values()

    @property
    def corrected(self) -> Tensor:
        """``[N]`` labels after our fixes: ``suggested`` where the action is relabel."""
        return torch.where(self.action == Action.RELABEL, self.suggested, self.labels)

    @property
    def fingerprint(self) -> str:
        """A SHA-256 digest of ids and labels in their order, the same on every machine."""
        return fingerprint(self.ids, self.labels)

    @property
    def expected_wrong(self) -> float:
        """The expected number of wrong labels: the sum of the scores."""
        return float(self.score.sum(dtype=torch.float64))

    @property
    def transition(self) -> Tensor:
        """``[K, K]`` the chance that a row of true class ``i`` has label ``j``, built on demand."""
        return _confusion.transition(self)

    @property
    def class_noise_rates(self) -> Tensor:
        """``[K]`` the expected share of wrong labels among the rows with each given label."""
        return _confusion.class_noise_rates(self)

    def cut(
        self,
        *,
        score: float | None = None,
        precision: float | None = None,
        recall: float | None = None,
        budget: int | None = None,
    ) -> Cut:
        """The top of the list, with its expected precision and recall. By default, the flags.

        Give at most one argument. Rows with score 0 are never taken.

        Args:
            score: Take the rows with at least this score.
            precision: Take as many rows as keep this expected precision.
            recall: Take as few rows as reach this expected recall.
            budget: Take this many rows.
        """
        return _cuts.cut(self, score=score, precision=precision, recall=recall, budget=budget)

    def spot_check(self, n: int = 200, seed: int = 0) -> Tensor:
        """The positions of ``n`` rows for a person to judge, shuffled, for `calibrate`.

        Blank, unseen, trusted, checked and decided rows are left out, so there may be fewer.
        """
        return _calibration.spot_check(self, n, seed)

    def calibrate(self, rows: Any, true_labels: Any) -> "NoiseReport":
        """A new report whose scores, flags, actions and rate have learnt from a person's answers.

        Answers add to those already in the report, and a row's newest one counts.

        Args:
            rows: Positions in the report, best from `spot_check`.
            true_labels: Each row's true class, by number or name. ``None`` or -1 says that the
                label is wrong and that there is no class to give, which drops the row.
        """
        return _calibration.calibrate(self, rows, true_labels)

    def decide(self, rows: Any, labels: Any) -> "NoiseReport":
        """A new report in which some rows are settled, whatever their scores said.

        Unlike `calibrate`, it learns nothing about other rows, so the rows may be any.

        Args:
            rows: Positions in the report.
            labels: The class that each should have, by number or name: its given label to keep
                it, another to relabel it, and ``None`` or -1 to drop it.
        """
        return _decisions.decide(self, rows, labels)

    def with_fixes(self, path: PathLike) -> "NoiseReport":
        """A new report that follows a fixes file, and is calibrated by its spot-check answers.

        The file may come from an earlier report on the same data; rows are then matched by id.
        Fixes for other data raise a ``ValueError``.
        """
        return _fixing.with_fixes(self, read_fixes(path))

    def save_fixes(self, path: PathLike) -> None:
        """Write the decided and checked rows as a fixes file, atomically."""
        write_fixes(self, _fixing.decisions_of(self), path)

    def save(self, path: PathLike) -> None:
        """Write the whole report to a safetensors file, atomically."""
        write_report(self, path)

    @classmethod
    def load(cls, path: PathLike) -> "NoiseReport":
        """Read what `save` wrote. Any other file raises a ``ValueError`` that says why."""
        return cls(**read_fields(path))

    @classmethod
    def from_checkpoint(
        cls,
        path: PathLike,
        *,
        window: Window | None = None,
        split: str = "train",
        dataloader_idx: int = 0,
    ) -> "NoiseReport":
        """The report of the run that wrote a Lightning checkpoint, without its model or data.

        ``window`` is as for ``CRTCallback``; by default, the one that the run was given. An
        ``HSTEnsemble``'s checkpoint gives its report, unless a window asks for the callback's.
        ``split`` and ``dataloader_idx`` are as for ``CRTCallback.report``.
        """
        # That module builds reports, so it imports this one.
        from lightning_symnoise.report._from_checkpoint import from_checkpoint

        return from_checkpoint(path, window, split, dataloader_idx)

    @classmethod
    def from_probabilities(
        cls,
        probabilities: Any,
        labels: Any,
        *,
        ids: Any = None,
        class_names: Iterable[Any] | None = None,
        trusted_classes: Iterable[int | str] = (),
    ) -> "NoiseReport":
        """The report on ``labels`` ``[N]``, from any model's ``probabilities`` ``[N, K]``.

        They must be held out: from a model that was not trained on the row that it predicts.
        ``class_names``, such as a scikit-learn model's ``classes_``, says which class each column
        is for; by default, a DataFrame's columns do. A single column is the chance of class 1,
        and a row of NaN has no prediction.
        """
        from lightning_symnoise.report._from_probabilities import from_probabilities

        return from_probabilities(
            probabilities, labels, ids=ids, class_names=class_names, trusted_classes=trusted_classes
        )

    @classmethod
    def pool(cls, reports: "Iterable[NoiseReport | PathLike]") -> "NoiseReport":
        """One verdict from finished runs on the same data: reports, their files, or checkpoints.

        Runs on other rows or labels raise a ``ValueError``.
        """
        from lightning_symnoise.report._pooling import pool_reports

        return pool_reports(reports)

    def to_csv(self, path: PathLike) -> None:
        """Write one line a row, most suspect first, atomically."""
        write_csv(self, path)

    def to_html(
        self, path: PathLike | None = None, samples: Any = None, *, max_rows: int = 10_000
    ) -> str:
        """A self-contained page for reviewing the suspects, also written to ``path`` if given.

        Args:
            path: The file to write, atomically.
            samples: A function from a row's position to its picture, text or table row.
            max_rows: The most suspects to show.
        """
        from lightning_symnoise.report._page import write_html

        return write_html(self, path, samples, max_rows=max_rows)

    def to_pandas(self) -> "pd.DataFrame":
        """The columns of `to_csv`, with the rows in the data set's order."""
        return to_pandas(self)

    def _repr_html_(self) -> str:
        return summary_html(self)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_samples": None}

    def __len__(self) -> int:
        return len(self.ids)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, NoiseReport):
            return NotImplemented
        # These two describe the data, not the verdict: a resumed run notes other rows, say.
        names = vars(self).keys() - {"_samples", "_data"}
        return all(_same(getattr(self, name), getattr(other, name)) for name in names)

    def __str__(self) -> str:
        return summarise(self)

    def __repr__(self) -> str:
        return (
            f"<NoiseReport: {int(self.flagged.sum()):,} of {len(self):,} rows flagged, "
            f"noise rate {rate_range(self)}, warnings {[w.code for w in self.warnings]}>"
        )

    def _check_shapes(self) -> None:
        places = self.top_classes.shape[-1:]
        for name in COLUMNS if self.conflicts is None else [*COLUMNS, "conflicts"]:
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
            "score": (0, 1),
            "action": (0, len(Action) - 1),
        }
        for name, (low, high) in limits.items():
            values = getattr(self, name)
            if values.numel() and not low <= values.min().item() <= values.max().item() <= high:
                outside = values[~((values >= low) & (values <= high))]
                raise ValueError(
                    f"`{name}` must lie between {low} and {high}, but holds {outside[0].item()}."
                )
        if not 0 <= self.noise_rate <= 1:
            raise ValueError(f"`noise_rate` must lie between 0 and 1, but is {self.noise_rate}.")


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
    if isinstance(ours, Uncalibrated | Scored | Trail) and isinstance(theirs, type(ours)):
        # A trail may hold NaN where there was no prediction.
        return all(
            torch.equal(one.nan_to_num(-1), other.nan_to_num(-1))
            for one, other in zip(ours, theirs, strict=True)
        )
    return type(ours) is type(theirs) and ours == theirs
