"""The report of a recorded run."""

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from lightning_symnoise._builders.assemble import assemble
from lightning_symnoise._builders.from_units import from_units
from lightning_symnoise._builders.origins import with_source
from lightning_symnoise._builders.prediction_history import with_epochs
from lightning_symnoise._builders.surveyed import final_probes, with_features
from lightning_symnoise._datasets import class_numbers
from lightning_symnoise._diagnostics import diagnose_recording, diagnose_run, not_finite
from lightning_symnoise._report import BaseReport
from lightning_symnoise._scoring import Predictions, Verdict, Window, judge_run
from lightning_symnoise._state import SORTED, CallbackState, History
from lightning_symnoise._tasks import Evidence

KnownVerdict = Callable[[CallbackState, Window], Verdict | None]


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


def trusted_numbers(run: CallbackState) -> tuple[int, ...]:
    return class_numbers(run.trusted_classes, run.usable_history().num_classes, run.class_names)


def run_verdict(
    run: CallbackState, window: Window, probes: Sequence[Predictions] | None = None
) -> Verdict:
    history = run.usable_history()
    if probes is None:
        probes = final_probes(history.features, history.labels, history.num_classes)
    return judge_run(
        history.trajectory(),
        probes,
        window,
        thinned=history.thinned,
        trusted=trusted_numbers(run),
        suspect_order=SORTED in run.notes,
    )


def from_run_units(run: CallbackState, rows: Tensor | None = None) -> BaseReport:
    """Where targets have parts. ``rows`` are rising positions, to judge only a sample."""
    history = run.usable_history()
    assert history.units is not None
    units, ids, seen, features = history.units.units, history.row_index.ids, history.seen, None
    if history.features is not None:
        values, counts = history.features.values, history.features.counts
        features = values.masked_fill(counts[:, None] == 0, torch.nan)
    if rows is not None:
        places = torch.full((len(seen),), -1).index_put_((rows,), torch.arange(len(rows)))
        units, ids, seen = units.moved(places), rows, seen[rows]
        features = None if features is None else features[rows]
    return from_units(
        history.units.task,
        Evidence(units, len(seen), False, features),
        ids=ids,
        seen=seen,
        class_names=run.class_names,
        source="crt",
        notes=[*run.notes.items(), *not_finite(history).items()],
    )


def from_run(
    run: CallbackState,
    window: Window | None = None,
    probes: Sequence[Predictions] | None = None,
    known: KnownVerdict | None = None,
) -> BaseReport:
    """``probes`` and ``known`` spare work that the caller has done already."""
    window = run.window if window is None else checked_window(window)
    history = run.usable_history()
    if history.units is not None:
        if window != "auto":
            raise ValueError(f'Only window="auto" suits the task "{history.units.task.name}".')
        return with_source(with_features(from_run_units(run), history.features), run.source)
    if not covers(window, history):
        raise ValueError(
            f"The window {window} holds none of the {len(history.epochs)} kept epochs, which run "
            f"from {history.epochs[0]} to {history.epochs[-1]}."
        )
    trajectory = history.trajectory()
    trusted = trusted_numbers(run)
    verdict = (known and known(run, window)) or run_verdict(run, window, probes)
    names = run.class_names
    if names is not None:
        names = names + [str(number) for number in range(len(names), history.num_classes)]
    notes = [
        *run.notes.items(),
        *diagnose_run(trajectory, verdict, window, names, explained=SORTED in run.notes),
        *diagnose_recording(history, window, verdict).items(),
    ]
    report = assemble(
        verdict,
        notes,
        ids=history.row_index.ids,
        labels=history.labels,
        seen=history.seen,
        num_classes=history.num_classes,
        class_names=names,
        source="crt",
        trusted_classes=trusted,
    )
    report = with_features(report, history.features, act=window == "auto")
    return with_source(with_epochs(report, trajectory), run.source)
