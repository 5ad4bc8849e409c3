"""Writing a report's record to a fixes file that may already hold decisions."""

import itertools
import warnings
from pathlib import Path

from lightning_symnoise._files import PathLike, locked
from lightning_symnoise._report import BaseReport, Record, merged
from lightning_symnoise._review.decisions import IN_CODE, record_of
from lightning_symnoise._review.fixes_file import read_fixes, write_fixes
from lightning_symnoise._review.matching import Labelled, place


def save_fixes(report: BaseReport, path: PathLike) -> None:
    record, ours, path = record_of(report), Labelled.of(report), Path(path)
    assert ours.identity is not None
    with locked(path.parent):
        if path.is_file() and path.stat().st_size:
            record = _with_file(record, ours, path)
        write_fixes(ours.identity, record, path)


def _with_file(record: Record, ours: Labelled, path: Path) -> Record:
    try:
        earlier = read_fixes(path).record
        placed, refusals = place(earlier, ours)
        related = len(refusals) < len(earlier.datasets) or not earlier.decisions
    except ValueError:
        related = False
    if not related:
        names = (path.with_stem(f"{path.stem}-earlier-{n}") for n in itertools.count(1))
        aside = path.rename(next(name for name in names if not name.exists()))
        warnings.warn(f"{path} held no fixes for this data, and is now {aside}.", stacklevel=4)
        return record
    # A script that is run again corrects itself, and does not disagree with its last run.
    known = {one.uid for one in record.decisions}
    scripted: dict[tuple[int, str | None], list[str]] = {}
    for one, row, *_ in placed:
        if one.uid not in known and one.uid.startswith(IN_CODE):
            scripted.setdefault((row, one.by), []).append(one.uid)
    saved = known & {one.uid for one in earlier.decisions}
    decisions = tuple(
        one._replace(replaces=(*one.replaces, *scripted.get((one.index, one.by), ())))
        if one.uid.startswith(IN_CODE) and one.uid not in saved and _is_on(one.dataset, ours)
        else one
        for one in record.decisions
    )
    return merged([earlier, Record(record.datasets, decisions)])


def _is_on(dataset: str, ours: Labelled) -> bool:
    return ours.identity is not None and dataset == ours.identity.dataset
