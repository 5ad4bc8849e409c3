"""`NoiseReport`, which every entry point returns. Its methods lead to the other packages."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from torch import Tensor

from lightning_symnoise._builders import (
    Stability,
    from_checkpoint,
    from_predictions,
    from_probabilities,
    pool_reports,
    task_of,
)
from lightning_symnoise._export import rate_range, summarise, summary_html, to_pandas, write_csv
from lightning_symnoise._files import PathLike
from lightning_symnoise._report import Action as Action
from lightning_symnoise._report import (
    BaseReport,
    Cut,
    ReportWarning,
    class_noise_rates,
    cut,
    findings,
    read_fields,
    split_of,
    transition,
    unapplied_line,
    write_report,
)
from lightning_symnoise._review import (
    OtherDataError,
    calibrate,
    decide,
    decision_log,
    open_fixes,
    reopen,
    save_fixes,
    spot_check,
    with_fixes,
    write_html,
)
from lightning_symnoise._samples import lookup_by, texts_of
from lightning_symnoise._scoring import Window
from lightning_symnoise._tasks import MULTICLASS

if TYPE_CHECKING:
    import pandas as pd


__all__ = ["Cut", "ReportWarning", "Stability"]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class NoiseReport(BaseReport):
    """A verdict on each label of a dataset. Print it for a summary.

    Rows are CPU tensors in the order of the dataset that was trained on. Unseen and unlabelled
    rows are kept, unflagged, with score 0. Two reports are equal when all their fields are.

    Where ``task`` is not ``"multiclass"``, a row is still a sample, and `findings` has its parts.
    In ``labels``, ``suggested``, ``answers`` and ``decisions``, 0 stands for the target as given,
    and 1 for an edited one. `calibrate` and `decide` take whole targets, a dict from parts to their
    values, True to keep a row, or None to drop it.

    Attributes:
        ids: ``[N]`` indices in the underlying dataset, or the user's own ids.
        labels: ``[N]`` given classes; -1 for a row that is unlabelled or was never seen.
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
        source: The entry point that made the report, such as ``"crt"``.
        class_names: Names by class number. Classes past its end go by their number.
        window: The epochs that voted, from the first up to but not including the second.
        warnings: Reasons to doubt the verdict.
        trusted_classes: Classes whose labels were taken to be right wherever they are given.
        noise_rate_interval: ``noise_rate_range`` once `calibrate` has set it; ``None`` before.
        checked: ``[C]`` the positions of the rows that a person has judged, rising.
        answers: ``[C]`` the true classes that they gave; -1 for "wrong, and no class to give".
        decided: ``[D]`` the positions of the rows that a person settled outside a spot check.
        decisions: ``[D]`` the class that each should have; -1 to drop it.
        disputed: The positions of the rows on which people disagree. Their action is review, and
            nothing is applied to them until someone decides again.
        conflicts: ``[N]`` from `audit`, a number shared by the rows whose features are the same
            but whose labels are not, and -1 for all others. ``None`` from other entry points.
        duplicates: ``[N]`` a number shared by each group of near-duplicates, and -1 for all other
            rows. ``None`` where there are no features.
        outlier_score: ``[N]`` how unlike the rest each row is, from 0 to 1. Outliers have 0.5 or
            more. ``None`` where there are no features.
    """

    @property
    def split(self) -> str | None:
        """``"training"``, ``"validation"`` or ``"test"``; None for rows that no Trainer loaded."""
        return split_of(self)

    @property
    def transition(self) -> Tensor:
        """``[K, K]`` the chance that true class ``i`` has label ``j``; sparse if K > 25,000."""
        self._require_classes("transition")
        return transition(self)

    @property
    def class_noise_rates(self) -> Tensor:
        """``[K]`` the expected share of wrong labels among the rows with each given label."""
        self._require_classes("class_noise_rates")
        return class_noise_rates(self)

    def findings(self) -> "pd.DataFrame":
        """What is wrong within the flagged rows, most suspect first, with a line for each part.

        The columns are ``index``, ``id``, ``part``, ``label``, ``suggested``, ``score`` and
        any names. A part is a tag, a token's position, a mask's class or a regression output.
        """
        return findings(self)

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
        return cut(self, score=score, precision=precision, recall=recall, budget=budget)

    def spot_check(self, n: int = 200, seed: int = 0) -> Tensor:
        """The positions of ``n`` rows for a person to judge, shuffled, for `calibrate`.

        Unlabelled, unseen, trusted, checked and decided rows are left out, so there may be fewer.
        """
        return spot_check(self, n, seed)

    def calibrate(self, rows: Any, true_labels: Any, *, by: str | None = None) -> "NoiseReport":
        """A new report whose scores, flags, actions and rate have learnt from a person's answers.

        Answers add to those already in the report, and a row's newest one counts.

        Args:
            rows: Positions in the report, best from `spot_check`.
            true_labels: Each row's true class, by number or name. ``None`` or -1 says that the
                label is wrong and that there is no class to give, which drops the row.
            by: Who answered, for the record.
        """
        return calibrate(self, rows, true_labels, by)

    def decide(self, rows: Any, labels: Any, *, by: str | None = None) -> "NoiseReport":
        """A new report in which some rows are settled, whatever their scores said.

        Unlike `calibrate`, it learns nothing about other rows, so the rows may be any.

        Args:
            rows: Positions in the report.
            labels: The class that each should have, by number or name: its given label to keep
                it, another to relabel it, and ``None`` or -1 to drop it.
            by: Who decided, for the record.
        """
        return decide(self, rows, labels, by)

    def reopen(self, rows: Any, *, by: str | None = None) -> "NoiseReport":
        """A new report in which these positions are undecided again. Spot-check answers stay."""
        return reopen(self, rows, by)

    def decision_log(self) -> "pd.DataFrame":
        """Every entry of the record by time, with who made it and whether it still stands."""
        return decision_log(self)

    def with_fixes(self, path: PathLike, *, check_inputs: bool = True) -> "NoiseReport":
        """A new report whose record has a file's decisions too, calibrated by its answers.

        The data may have grown, shrunk or been reordered since. A warning counts the decisions
        that then don't apply. Fixes for other data raise a ``ValueError``.

        Args:
            path: A fixes file, or a saved report.
            check_inputs: False says that the rows are the same though their inputs are not, as
                with another encoder. Ids and labels must still agree.
        """
        try:
            report = with_fixes(self, open_fixes(path), check_inputs)
        except OtherDataError as error:
            hint = " If each id does name the same row as then, pass check_inputs=False."
            raise ValueError(f"{error}{hint * error.by_inputs}") from None
        if report._unapplied > self._unapplied:
            warnings.warn(unapplied_line(report._unapplied), stacklevel=2)
        return report

    def save_fixes(self, path: PathLike) -> None:
        """Write the record of decisions, atomically. Those that the file already holds stay."""
        save_fixes(self, path)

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
        name: str | None = None,
    ) -> "NoiseReport":
        """The report of the run that wrote a Lightning checkpoint, without its model or data.

        ``window`` is as for ``CRTCallback``; by default, the one that the run was given. An
        ``HSTEnsemble``'s checkpoint gives its report, unless a window asks for the callback's.
        ``split`` and ``dataloader_idx`` are as for ``CRTCallback.report``, and ``name`` picks one
        of several callbacks.
        """
        return cls(**vars(from_checkpoint(path, window, split, dataloader_idx, name)))

    @classmethod
    def from_probabilities(
        cls,
        probabilities: Any,
        labels: Any,
        *,
        ids: Any = None,
        class_names: Iterable[Any] | None = None,
        trusted_classes: Iterable[int | str] = (),
        task: str = "auto",
    ) -> "NoiseReport":
        """The report on ``labels`` ``[N]``, from any model's ``probabilities`` ``[N, K]``.

        They must be held out: from a model that was not trained on the row that it predicts.
        ``class_names``, such as a scikit-learn model's ``classes_``, says which class each column
        is for; by default, a DataFrame's columns do. A single column is the chance of class 1,
        and a row of NaN has no prediction.

        For the other tasks, each row's prediction and target have parts: ``[K]`` and ``[K]`` or a
        list of tags, ``[T, K]`` and ``[T]`` for tokens, ``[K, H, W]`` and ``[H, W]`` for pixels.
        Regression takes predicted values, and needs ``task`` if its targets are whole numbers.
        """
        if (task := task_of(probabilities, labels, task)) != MULTICLASS:
            if list(trusted_classes):
                raise ValueError(f'trusted_classes does not suit the task "{task}".')
            found = from_predictions(task, probabilities, labels, ids=ids, class_names=class_names)
            return cls(**vars(found))
        found = from_probabilities(
            probabilities, labels, ids=ids, class_names=class_names, trusted_classes=trusted_classes
        )
        return cls(**vars(found))

    @classmethod
    def pool(cls, reports: "Iterable[NoiseReport | PathLike]") -> "NoiseReport":
        """One verdict from finished runs on one dataset: reports, their files, or checkpoints.

        Rows are joined by id, so the runs may cover different ones, as k folds do. All decisions
        and spot-check answers are kept. Runs on other data or labels raise a ``ValueError``.
        """
        return cls(**vars(pool_reports(reports)))

    def to_csv(self, path: PathLike) -> None:
        """Write one line a row, most suspect first, atomically. Samples that are text come last."""
        write_csv(self, path, texts=texts_of(self))

    def to_html(
        self,
        path: PathLike | None = None,
        samples: Any = None,
        *,
        max_rows: int = 10_000,
        samples_by: Literal["position", "id"] | None = None,
    ) -> str:
        """A self-contained page for reviewing the suspects, also written to ``path`` if given.

        Args:
            path: The file to write, atomically.
            samples: A function from a row's position to its image, text or table row.
            max_rows: The most suspects to show.
            samples_by: What ``samples`` takes: the row's position by default, or its id, as the
                callback's ``samples`` does.
        """
        return write_html(self, path, lookup_by(self, samples, samples_by), max_rows=max_rows)

    def to_pandas(self) -> "pd.DataFrame":
        """`to_csv`'s columns but ``text``, in the dataset's order, with a DataFrame's index."""
        return to_pandas(self)

    def _repr_html_(self) -> str:
        return summary_html(self)

    def __str__(self) -> str:
        return summarise(self)

    def __repr__(self) -> str:
        return (
            f"<NoiseReport: {int(self.flagged.sum()):,} of {len(self):,} rows flagged, "
            f"noise rate {rate_range(self)}, warnings {[w.code for w in self.warnings]}>"
        )
