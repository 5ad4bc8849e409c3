"""What printing a report shows."""

import textwrap
from typing import TYPE_CHECKING

from torch import Tensor

from lightning_symnoise.report._rows import class_name, clip, ids_at, suspects
from lightning_symnoise.report._types import Action

if TYPE_CHECKING:
    from lightning_symnoise.report._report import NoiseReport

_PAIRS = 3
_SUSPECTS = 5
_ADVICE = (
    "A suspect is not a proven error: hard samples with right labels get flagged too. Before you "
    'change a label, write the list with report.to_csv("report.csv") and look at some samples '
    "from its top and some from where the flags end."
)


def summarise(report: "NoiseReport") -> str:
    rows = suspects(report)
    blocks = [_counts(report)]
    # Warnings come before the suspects, because some say that the list is worthless.
    blocks += [_wrap(f"Warning ({one.code}): {one.message}", "  ") for one in report.warnings]
    if len(rows):
        blocks += [_pairs(report, rows), _top(report, rows[:_SUSPECTS]), _wrap(_ADVICE)]
    return "\n\n".join(blocks)


def _counts(report: "NoiseReport") -> str:
    flagged, seen = int(report.flagged.sum()), int(report.seen.sum())
    judged = int((report.seen & (report.labels >= 0)).sum())
    lines = [
        f"NoiseReport: {flagged:,} of {judged:,} labels flagged as suspect "
        f"({flagged / max(judged, 1):.1%})",
        f"  Estimated noise rate: {report.noise_rate:.1%}",
    ]
    if report.window is not None:
        first, last = report.window[0], report.window[1] - 1
        lines.append(f"  Judged on: epoch{f' {last}' if first == last else f's {first} to {last}'}")
    actions = {a.name.lower(): int((report.action == a).sum()) for a in Action if a != Action.KEEP}
    skipped = {"never seen": len(report) - seen, "unlabelled": seen - judged}
    for title, counts in (("Proposed", actions), ("Not judged", skipped)):
        if parts := [f"{count:,} {name}" for name, count in counts.items() if count]:
            lines.append(f"  {title}: {', '.join(parts)}")
    return "\n".join(lines)


def _pairs(report: "NoiseReport", rows: Tensor) -> str:
    # Shifted by one, so that "no suggestion" has a code too.
    width = report.num_classes + 1
    codes = report.labels[rows] * width + report.suggested[rows] + 1
    codes, counts = codes.unique(return_counts=True)
    lines = ["Commonest among the suspects (label -> suggested):"]
    for place in counts.argsort(descending=True, stable=True)[:_PAIRS]:
        label, shifted = divmod(int(codes[place]), width)
        lines.append(f"  {_change(report, label, shifted - 1)}: {int(counts[place]):,}")
    return "\n".join(lines)


def _top(report: "NoiseReport", rows: Tensor) -> str:
    lines = ["Top suspects:"]
    for row, name in zip(rows.tolist(), ids_at(report, rows), strict=True):
        change = _change(report, int(report.labels[row]), int(report.suggested[row]))
        lines.append(f"  id {clip(name, 40)}: {change} (score {report.score[row]:.3f})")
    return "\n".join(lines)


def _change(report: "NoiseReport", label: int, suggested: int) -> str:
    return " -> ".join(clip(class_name(report, k), 24) or "?" for k in (label, suggested))


def _wrap(text: str, indent: str = "") -> str:
    return textwrap.fill(
        text, 88, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )
