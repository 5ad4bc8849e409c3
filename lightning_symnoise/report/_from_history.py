"""The report of a recorded run."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import torch

from lightning_symnoise._scoring.evidence import Predictions
from lightning_symnoise._scoring.verdict import Verdict, Window, judge_run
from lightning_symnoise.history._features import probed
from lightning_symnoise.history._history import History
from lightning_symnoise.history._run import SORTED, Run
from lightning_symnoise.history._thinned import lost_votes
from lightning_symnoise.history._trusted import class_numbers
from lightning_symnoise.report._assemble import assemble
from lightning_symnoise.report._marks import with_source
from lightning_symnoise.report._report import NoiseReport
from lightning_symnoise.report._run_diagnosis import diagnose_run
from lightning_symnoise.report._trails import with_epochs

_SIGNS = torch.tensor([-1, 1])


def checked_window(window: Any) -> Window:
    if isinstance(window, str) and window in ("auto", "all"):
        return "auto" if window == "auto" else "all"
    if isinstance(window, tuple | list) and [isinstance(n, Integral) for n in window] == [True] * 2:
        start, stop = map(int, window)
        if 0 <= start < stop:
            return start, stop
    raise ValueError(
        f'window must be "auto", "all" or epochs (start, stop) with 0 <= start < stop: {window!r}.'
    )


def covers(window: Window, history: History) -> bool:
    return isinstance(window, str) or any(window[0] <= e < window[1] for e in history.epochs)


def trusted_numbers(run: Run) -> tuple[int, ...]:
    return class_numbers(run.trusted_classes, run.usable_history().num_classes, run.class_names)


def run_verdict(run: Run, window: Window, probes: Sequence[Predictions] | None = None) -> Verdict:
    history = run.usable_history()
    if probes is None:
        probes = probed(history.features, history.labels, history.num_classes)
    return judge_run(
        history.trajectory(),
        probes,
        window,
        thinned=history.thinned,
        trusted=trusted_numbers(run),
        suspect_order=SORTED in run.notes,
    )


def from_run(
    run: Run, window: Window | None = None, probes: Sequence[Predictions] | None = None
) -> NoiseReport:
    """``probes`` are those of the run's features, where the caller has them already."""
    window = run.window if window is None else checked_window(window)
    history = run.usable_history()
    if not covers(window, history):
        raise ValueError(
            f"The window {window} holds none of the {len(history.epochs)} kept epochs, which run "
            f"from {history.epochs[0]} to {history.epochs[-1]}."
        )
    trajectory = history.trajectory()
    trusted = trusted_numbers(run)
    left, history.verdict = history.verdict, None
    if left is not None and left[0] == (window, trusted):
        verdict = left[1]
    else:
        verdict = run_verdict(run, window, probes)
    names = run.class_names
    if names is not None:
        names = names + [str(number) for number in range(len(names), history.num_classes)]
    notes = [
        *run.notes.items(),
        *diagnose_run(trajectory, verdict, window, names, explained=SORTED in run.notes),
        *_recording_notes(history, window, verdict).items(),
    ]
    report = assemble(
        verdict,
        notes,
        ids=history.roster.ids,
        labels=history.labels,
        seen=history.seen,
        num_classes=history.num_classes,
        class_names=names,
        source="crt",
        trusted_classes=trusted,
    )
    return with_source(with_epochs(report, trajectory), run.source)


def _recording_notes(history: History, window: Window, verdict: Verdict) -> dict[str, str]:
    notes = {}
    if history.not_finite:
        notes["not_finite"] = (
            f"{history.not_finite:,} predictions were NaN or infinite and did not vote. If there "
            "are many, training diverged: lower the learning rate or check the inputs."
        )
    if history.num_classes == 2 and (given := history.labels[history.seen]).unique().equal(_SIGNS):
        notes["signed_labels"] = (
            f"No row has label 0, and {int((given < 0).sum()):,} rows count as blank, as negative "
            'labels do. If the classes are -1 and 1, return "labels": labels > 0 under "symnoise", '
            "or from the sweep function."
        )
    thinned = history.thinned
    if thinned is not None and not isinstance(window, str):
        start, stop = max(window[0], history.epochs[0]), min(window[1], history.epochs[-1] + 1)
        kept = sum(start <= epoch < stop for epoch in history.epochs)
        if kept < stop - start:
            notes["history_thinned"] = (
                f"Only {kept} of the window's {stop - start} epochs were kept, and only they "
                "voted. Raise max_history_mb to keep more."
            )
    if thinned is not None and window == "all" and (lost := lost_votes(thinned)).any():
        # The lost votes are among those that no listed class got.
        weights = verdict.top.probabilities[lost]
        close = weights[:, 0] - weights[:, 1] <= 1 + 1e-5 - weights.sum(1)
        notes["history_thinned"] = (
            f"{len(weights):,} rows were predicted as more than {thinned.weights.shape[1]} "
            "classes, and their lightest votes were not kept. Their mass may be too low, and up "
            f"to {int(close.sum()):,} of them may have the wrong class. Raise max_history_mb to "
            "count every vote."
        )
    return notes
