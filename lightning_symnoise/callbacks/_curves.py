"""Each epoch's curve values, at a cost that does not grow with the data or the run."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lightning_symnoise.functional._evidence import class_sizes
from lightning_symnoise.functional._verdict import Verdict, Window, judge
from lightning_symnoise.functional._vote import Tally
from lightning_symnoise.history._history import History
from lightning_symnoise.report._from_history import covers
from lightning_symnoise.tracking import crt_curves

_SAMPLE_ROWS = 4096
_MOST_ROWS_IN_AN_EPOCH = 500_000  # to judge more would hold up an epoch's end for seconds
_EPOCHS_BETWEEN_VERDICTS = 0.1  # as a share of the epochs so far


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
        self._due = 0.0
        self._epoch: int | None = None
        self.exact = True

    def values(
        self,
        history: History,
        window: Window,
        true_labels: Tensor | None,
        exact: bool,
        trusted: Sequence[int] = (),
    ) -> dict[str, float]:
        epoch, size = history.epochs[-1], len(history.labels)
        exact = exact and (size <= _MOST_ROWS_IN_AN_EPOCH or epoch == self._epoch)
        if history is not self._history or size != self._size:
            self._history, self._size, self._verdict = history, size, None
            self._rows = _sample(size)
        rows, trajectory = slice(None) if exact else self._rows, history.trajectory()
        window = window if covers(window, history) else "all"
        verdict, self._epoch, self.exact = self._verdict, epoch, exact
        if exact:
            verdict = judge(trajectory, window, history.thinned, trusted)
            history.verdict, self._verdict = ((window, tuple(trusted)), verdict), None
        elif verdict is None or epoch >= self._due:
            thinned = history.thinned and Tally(*(part[rows] for part in history.thinned))
            verdict = judge(trajectory.rows(rows), window, thinned, trusted, brief=True)
            self._verdict, self.exact = verdict, isinstance(rows, slice)
            self._due = epoch + (epoch - history.epochs[0]) * _EPOCHS_BETWEEN_VERDICTS
        latest = trajectory.between(history.epochs[-2:][0], epoch + 1).rows(rows).predictions()
        both = latest.amin(0) >= 0
        churn = int(((latest[0] != latest[-1]) & both).sum()) / max(int(both.sum()), 1)
        labelled, rivals = history.labels, trajectory.rivals[-1]
        labelled = labelled if rivals.min() >= 0 else labelled.masked_fill(rivals < 0, -1)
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


def _sample(size: int) -> Tensor | slice:
    if size <= _SAMPLE_ROWS:
        return slice(None)
    order = torch.randperm(size, generator=torch.Generator().manual_seed(0))
    return order[:_SAMPLE_ROWS].sort().values
