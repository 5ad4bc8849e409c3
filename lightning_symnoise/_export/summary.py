"""What printing a report shows."""

import textwrap

import torch
from torch import Tensor

from lightning_symnoise._report import (
    Action,
    BaseReport,
    Cut,
    class_name,
    clip,
    commonest_findings,
    confused_pairs,
    cut,
    cut_size,
    described,
    disputed_line,
    ids_at,
    judged,
    marks,
    noisiest_classes,
    rows_line,
    settled,
    unapplied_line,
)

CLEAN = 0.01
_LISTED = 3
_SUSPECTS = 5
_WISH = 0.9
_GROUPS = {"labels_differ": "whose labels differ", "across_splits": "across splits"}
_ADVICE = (
    "A suspect is not a proven error, and people's errors can pass for hard samples. To narrow "
    "the range and settle the cut, do the spot check on the review page"
)
_IN_PYTHON = (
    ", or judge rows = report.spot_check() and pass your answers to "
    "report.calibrate(rows, true_labels)"
)


def summarise(report: BaseReport, *, python: bool = True) -> str:
    flags = cut(report)
    blocks = ["\n".join([*_estimates(report, flags), *_counts(report), *_of_features(report)])]
    # Warnings come before the suspects, because some say that the list is worthless.
    blocks += [_wrap(f"Warning ({one.code}): {one.message}", "  ") for one in report.warnings]
    if len(flags):
        open_rows = flags.rows[~torch.isin(flags.rows, settled(report)[0])]
        blocks += [
            _classes(report) if report._parts is None else _findings(report),
            _top(report, open_rows[:_SUSPECTS]),
        ]
    if report.noise_rate_interval is None and len(report):
        blocks.append(_wrap(f"{_ADVICE}{_IN_PYTHON if python else ''}."))
    return "\n\n".join(filter(None, blocks))


def rate_range(report: BaseReport) -> str:
    low, high = report.noise_rate_range
    digits = 1 if high >= CLEAN else 2
    return f"{low:.{digits}%} to {high:.{digits}%}"


def looks_clean(report: BaseReport) -> bool:
    return report.noise_rate_range[1] < CLEAN and not (report.warnings or report.flagged.any())


def headline(report: BaseReport) -> str:
    rows, flags = int(judged(report).sum()), int(report.flagged.sum())
    wrong = "labels are wrong" if report._parts is None else "samples have a wrong label"
    return f"{rate_range(report)} of {rows:,} {wrong}; {flags:,} worth reviewing"


def _estimates(report: BaseReport, flags: Cut) -> list[str]:
    wrong = report.expected_wrong
    lines = [f"NoiseReport: {headline(report)}"]
    if report.noise_rate_interval or all(one.code != "nothing_learnt" for one in report.warnings):
        estimate = f"{report.noise_rate:.1%}, about {wrong:,.0f} wrong"
        lines.append(f"  Best estimate within that 90% range: {estimate}")
    if looks_clean(report):
        lines.append(f"  The labels look clean: the whole range is under {CLEAN:.0%}")
    if len(flags) and wrong:
        lines.append(
            f"  Expected of the flags: precision {flags.precision:.0%}, recall {flags.recall:.0%}"
        )
        cuts = {wish: cut_size(report, wish, _WISH) for wish in ("precision", "recall")}
        others = [f"top {size:,} for {_WISH:.0%} {wish}" for wish, size in cuts.items() if size]
        lines.append(f"  Other cuts: {', '.join(others)}")
    return lines


def _counts(report: BaseReport) -> list[str]:
    lines, seen = [_wrap(f"  Rows: {rows_line(report)}", "    ")], int(report.seen.sum())
    is_open = torch.ones_like(report.seen).index_fill(0, settled(report)[0], False)
    if report.window is not None:
        first, last = report.window[0], report.window[1] - 1
        lines.append(f"  Judged on: epoch{f' {last}' if first == last else f's {first} to {last}'}")
    right = (report.answers == report.labels[report.checked])[judged(report)[report.checked]]
    dropped = report.decisions < 0
    kept = ~dropped & (report.decisions == report.labels[report.decided])
    groups = {
        "Proposed": {
            a.name.lower(): int((report.action[is_open] == a).sum()) for a in Action if a.value
        },
        "Checked by a person": {"right": int(right.sum()), "wrong": int((~right).sum())},
        "Decided by a person": {
            "kept": int(kept.sum()),
            "relabelled": int((~kept & ~dropped).sum()),
            "dropped": int(dropped.sum()),
        },
        "Not judged": {
            "never seen": len(report) - seen,
            "unlabelled": seen - int(judged(report).sum()),
        },
    }
    for title, counts in groups.items():
        if parts := [f"{count:,} {name}" for name, count in counts.items() if count]:
            lines.append(f"  {title}: {', '.join(parts)}")
    if disputed := len(report.disputed):
        lines.append(f"  {disputed_line(disputed)}")
    if report._unapplied:
        lines.append(_wrap(f"  {unapplied_line(report._unapplied)}", "    "))
    return lines


def _of_features(report: BaseReport) -> list[str]:
    if report.duplicates is None or report.outlier_score is None:
        return []
    groups, masks = report.duplicates, marks(report)
    copies = ["none"]
    if (grouped := groups >= 0).any():
        copies = [
            f"{int(grouped.sum()):,} rows in {_counted(len(groups[grouped].unique()), 'group')}"
        ]
        for name, words in _GROUPS.items():
            if name in masks:
                copies.append(f"{len(groups[masks[name]].unique()):,} {words}")
    outliers, dropped = masks["outlier"], masks["outlier"] & (report.action == Action.DROP)
    odd = f"{_counted(int(outliers.sum()), 'row')} unlike the rest, {int(dropped.sum()):,} to drop"
    return [
        _wrap(f"  Near-duplicates: {', '.join(copies)}", "    "),
        f"  Outliers: {odd if outliers.any() else 'none'}",
    ]


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _classes(report: BaseReport) -> str:
    noisiest = [f"{_name(report, k)} ({rate:.0%})" for k, rate in noisiest_classes(report, _LISTED)]
    lines = [f"Noisiest labels: {', '.join(noisiest)}"] if noisiest else []
    pairs = [
        f"  {_name(report, label)} -> {_name(report, true)}: about {count:,.0f}"
        for label, true, count in confused_pairs(report, _LISTED)
        if count > 0.5
    ]
    if pairs:
        lines += ["Commonest mistakes (label -> true class):", *pairs]
    return "\n".join(lines)


def _findings(report: BaseReport) -> str:
    kinds = commonest_findings(report, _LISTED)
    lines = [f"  {clip(kind, 60)}: {count:,}" for kind, count in kinds]
    return "\n".join(["Commonest findings (flagged samples):", *lines]) if lines else ""


def _top(report: BaseReport, rows: Tensor) -> str:
    lines = []
    for row, name in zip(rows.tolist(), ids_at(report, rows), strict=True):
        change = " -> ".join(_name(report, int(k[row])) for k in (report.labels, report.suggested))
        if report._parts is not None:
            change = clip(described(report, torch.tensor([row]))[0], 60) or "?"
        lines.append(f"  id {clip(name, 40)}: {change} (score {report.score[row]:.3f})")
    return "\n".join(["Top suspects:", *lines]) if lines else ""


def _name(report: BaseReport, number: int) -> str:
    return clip(class_name(report, number), 24) or "?"


def _wrap(text: str, indent: str = "") -> str:
    return textwrap.fill(
        text, 88, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )
