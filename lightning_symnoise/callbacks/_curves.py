"""Each epoch's curve values, at a cost that does not grow with the data or the run."""

from typing import Any

from torch import Tensor

from lightning_symnoise._builders import (
    covers,
    final_probes,
    from_run_units,
    run_verdict,
    trusted_numbers,
)
from lightning_symnoise._logging import crt_curves, report_curves
from lightning_symnoise._maths import Tally, class_sizes, sample_of
from lightning_symnoise._scoring import Predictions, Verdict, Window, judge_run
from lightning_symnoise._state import SORTED, CallbackState, History, ProbeCache

_SAMPLE_ROWS = 4096
_MOST_ROWS_IN_AN_EPOCH = 500_000  # to judge more would hold up an epoch's end for seconds
_EPOCHS_BETWEEN_VERDICTS = 0.1  # as a share of the epochs so far
_EPOCHS_BETWEEN_UNIT_VERDICTS = 0.5


class Curves:
    """Judges a fixed sample of rows, and less often as the run grows long.

    A large history's ``exact`` values come only once that epoch has had its sampled ones, which
    is when ``fit`` ends.

    Attributes:
        exact: Whether the latest values were those of the whole report.
    """

    def __init__(self) -> None:
        self._history: History | None = None
        self._rows: Tensor | slice = slice(None)
        self._size = 0
        self._verdict: Verdict | None = None
        self._whole: tuple[Any, Verdict] | None = None
        self._probes = ProbeCache()
        self._due, self._estimates = 0.0, dict[str, float]()
        self._epoch: int | None = None
        self.exact = True

    def take_verdict(self, run: CallbackState, window: Window) -> Verdict:
        """The exact verdict: that behind the latest values, if it still holds."""
        whole, self._whole = self._whole, None
        if whole is not None and whole[0] == _key(run, window):
            return whole[1]
        return run_verdict(run, window, self._all_probes(run.usable_history()))

    def values(
        self, run: CallbackState, true_labels: Tensor | None, exact: bool
    ) -> dict[str, float]:
        history, trusted = run.usable_history(), trusted_numbers(run)
        epoch, size = history.epochs[-1], len(history.labels)
        exact = exact and (size <= _MOST_ROWS_IN_AN_EPOCH or epoch == self._epoch)
        if history is not self._history or size != self._size:
            self._history, self._size, self._verdict = history, size, None
            self._rows = sample_of(size, _SAMPLE_ROWS)
        if history.units is not None:
            return self._of_units(run, epoch, exact)
        rows, trajectory = slice(None) if exact else self._rows, history.trajectory()
        window = run.window if covers(run.window, history) else "all"
        verdict, self._epoch, self.exact = self._verdict, epoch, exact
        if exact:
            verdict = run_verdict(run, window, self._all_probes(history))
            self._whole, self._verdict = (_key(run, window), verdict), None
        elif verdict is None or epoch >= self._due:
            verdict = judge_run(
                trajectory.rows(rows),
                self._probes_of_sample(history),
                window,
                thinned=history.thinned and Tally(*(part[rows] for part in history.thinned)),
                trusted=trusted,
                suspect_order=SORTED in run.notes,
                brief=True,
            )
            self._verdict, self.exact = verdict, isinstance(rows, slice)
            self._due = epoch + (epoch - history.epochs[0]) * _EPOCHS_BETWEEN_VERDICTS
        latest = trajectory.between(history.epochs[-2:][0], epoch + 1).rows(rows).predictions()
        both = latest.amin(0) >= 0
        churn = int(((latest[0] != latest[-1]) & both).sum()) / max(int(both.sum()), 1)
        labelled, best_other = history.labels, trajectory.best_other[-1]
        labelled = labelled if best_other.min() >= 0 else labelled.masked_fill(best_other < 0, -1)
        used = class_sizes(labelled, history.num_classes).nonzero()[:, 0]
        fractions = trajectory.zero_loss_fractions[-1, used]
        return crt_curves(
            verdict,
            history.labels[rows],
            history.seen[rows],
            dict(zip(used.tolist(), fractions.tolist(), strict=True)),
            churn if len(latest) == 2 and both.any() else None,
            None if true_labels is None else true_labels[rows],
        )

    def _all_probes(self, history: History) -> list[Predictions]:
        return final_probes(history.features, history.labels, history.num_classes, self._probes)

    def _probes_of_sample(self, history: History) -> list[Predictions]:
        """Once the features are final, these are the probes that the report will need anyway."""
        if not history.wants_features and self._size <= _MOST_ROWS_IN_AN_EPOCH:
            return [one.rows(self._rows) for one in self._all_probes(history)]
        features = history.features and history.features.rows(self._rows)
        return self._probes(features, history.labels[self._rows], history.num_classes)

    def _of_units(self, run: CallbackState, epoch: int, exact: bool) -> dict[str, float]:
        """Where targets have parts, each verdict takes too long to have it at every epoch."""
        history, whole = run.usable_history(), exact or isinstance(self._rows, slice)
        if exact or epoch >= self._due or not self._estimates:
            rows = None if exact or isinstance(self._rows, slice) else self._rows
            report = from_run_units(run, rows)
            self._estimates, self.exact = report_curves(report), whole
            self._due = epoch + (epoch - history.epochs[0]) * _EPOCHS_BETWEEN_UNIT_VERDICTS
        else:
            self.exact = False
        self._epoch = epoch
        return self._estimates


def _key(run: CallbackState, window: Window) -> tuple[Any, ...]:
    history = run.usable_history()
    return history, history.revision, window, trusted_numbers(run)
