"""Each epoch's curve values, at a cost that does not grow with the data or the run."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lightning_symnoise.functional._verdict import Verdict, Window, judge
from lightning_symnoise.functional._vote import Tally
from lightning_symnoise.history._history import History
from lightning_symnoise.report._from_history import covers
from lightning_symnoise.tracking import crt_curves

_SAMPLE_ROWS = 4096
_EPOCHS_BETWEEN_VERDICTS = 0.02  # as a share of the epochs so far


class Curves:
    """Judges a fixed sample of rows, and less often as the run grows long.

    Attributes:
        exact: Whether the latest values were those of the whole report.
    """

    def __init__(self) -> None:
        self._history: History | None = None
        self._rows: Tensor | slice = slice(None)
        self._size = 0
        self._verdict: Verdict | None = None
        self._due = 0.0
        self.exact = True

    def values(
        self,
        history: History,
        window: Window,
        true_labels: Tensor | None,
        exact: bool,
        trusted: Sequence[int] = (),
    ) -> dict[str, float]:
        if exact or history is not self._history or len(history.labels) != self._size:
            self._history, self._size, self._verdict = history, len(history.labels), None
            self._rows = slice(None)
            if self._size > _SAMPLE_ROWS and not exact:
                order = torch.randperm(self._size, generator=torch.Generator().manual_seed(0))
                self._rows = order[:_SAMPLE_ROWS].sort().values
        rows, trajectory, epoch = self._rows, history.trajectory(), history.epochs[-1]
        self.exact = False
        if self._verdict is None or epoch >= self._due:
            thinned = history.thinned and Tally(*(part[rows] for part in history.thinned))
            window = window if covers(window, history) else "all"
            self._verdict = judge(trajectory.rows(rows), window, thinned, trusted)
            self._due = epoch + (epoch - history.epochs[0]) * _EPOCHS_BETWEEN_VERDICTS
            self.exact = isinstance(rows, slice)
        latest = trajectory.between(history.epochs[-2:][0], epoch + 1).rows(rows).predictions()
        both = (latest >= 0).all(0)
        churn = float((latest[0] != latest[-1])[both].float().mean())
        labelled = history.labels.masked_fill(trajectory.rivals[-1] < 0, -1)
        used = (labelled + 1).bincount()[1:].nonzero()[:, 0]
        fractions = trajectory.zero_loss_fractions[-1, used]
        return crt_curves(
            self._verdict,
            history.labels[rows],
            history.seen[rows],
            dict(zip(used.tolist(), fractions.tolist(), strict=True)),
            churn if len(latest) == 2 and both.any() else None,
            None if true_labels is None else true_labels[rows],
        )
