"""The charts, the table and the artifact that W&B gets at the end of a run."""

import re
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.utilities import rank_zero_info
from torch import Tensor

from lightning_symnoise._export import headline, plot_confusion, plot_findings
from lightning_symnoise._logging.curves import MOST_CLASSES_SHOWN
from lightning_symnoise._logging.files import write_files
from lightning_symnoise._logging.loggers import harmless, is_wandb
from lightning_symnoise._logging.panels import hide
from lightning_symnoise._report import BaseReport, class_name, columns, suspects
from lightning_symnoise._review import PAGE_ROWS
from lightning_symnoise._samples import Fields, Masks, Text, Thumbnail, side_by_side, viewables

# W&B silently cuts a table at 10,000 rows, and a chart is a table with one row a point.
_MOST_SUSPECTS = 1_000
_MOST_POINTS_A_LINE = 200
_QUANTILES = {"min": 0, "lower quartile": 0.25, "median": 0.5, "upper quartile": 0.75, "max": 1}


def log_report(
    loggers: Iterable[Any],
    prefix: str,
    reports: Mapping[str, BaseReport],
    step: int,
    interrupted: bool = False,
) -> None:
    """Give W&B the verdicts, the top suspects and, unless interrupted, a plot and the files.

    Whatever samples the reports hold are sent. The training set's report is under "report".
    """
    report = reports["report"]
    for logger in filter(is_wandb, loggers):
        with harmless(logger):
            _log_verdict(logger, prefix, reports, step)
        for stem, one in reports.items():
            with harmless(logger):
                _log_suspects(logger, _keys(prefix, stem), one, step)
        if interrupted:
            continue
        with harmless(logger):
            import wandb

            classes = report._parts is None
            key, plot = ("confusion", plot_confusion) if classes else ("findings", plot_findings)
            logger.log_metrics({f"{prefix}/{key}": wandb.Image(plot(report))}, step=step)
        with harmless(logger):
            _log_files(logger.experiment, prefix, reports)


def log_zero_loss(
    loggers: Iterable[Any],
    prefix: str,
    report: BaseReport,
    epochs: Tensor,
    fractions: Tensor,
    step: int,
) -> None:
    """Give each W&B logger a chart of ``[E, K]`` zero-loss fractions."""
    for logger in filter(is_wandb, loggers):
        with harmless(logger):
            hide(logger.experiment, [f"{prefix}/zero_loss_chart_table"])  # the chart's own data
            logger.log_metrics(_zero_loss_chart(prefix, report, epochs, fractions), step=step)


def _log_verdict(logger: Any, prefix: str, reports: Mapping[str, BaseReport], step: int) -> None:
    """A table with a line for each split, and its gist in the summary, to compare runs by."""
    import wandb

    lines = []
    summary: dict[str, Any] = {}
    for stem, report in reports.items():
        low, high = report.noise_rate_range
        numbers = {
            "noise_rate": report.noise_rate,
            "noise_rate_low": low,
            "noise_rate_high": high,
            "worth_reviewing": int(report.flagged.sum()),
        }
        warned = "\n\n".join(f"{one.code}: {one.message}" for one in report.warnings)
        lines.append([_split(stem) or "train", headline(report), warned, *numbers.values()])
        codes = ", ".join(one.code for one in report.warnings) or "none"
        # The training set's numbers are there already, as the ends of its curves.
        gist = {"warnings": codes, **(numbers if _split(stem) else {})}
        summary.update({f"{_keys(prefix, stem)}/{name}": value for name, value in gist.items()})
    hide(logger.experiment, summary)
    logger.experiment.summary.update(summary)
    table = wandb.Table(columns=["split", "verdict", "warnings", *numbers], data=lines)
    logger.log_metrics({f"{prefix}/verdict": table}, step=step)


def _split(stem: str) -> str:
    """Such as "val" or "val-1", and empty for the training set."""
    return stem.removesuffix("report").removesuffix("-")


def _keys(prefix: str, stem: str) -> str:
    return f"{prefix}/{_split(stem)}".removesuffix("/")


def _log_suspects(logger: Any, prefix: str, report: BaseReport, step: int) -> None:
    values = _suspects(report, prefix)
    hide(logger.experiment, values.keys() - {f"{prefix}/suspects"})
    logger.log_metrics(values, step=step)


def _log_files(run: Any, prefix: str, reports: Mapping[str, BaseReport]) -> None:
    import wandb

    report = reports["report"]
    artifact = wandb.Artifact(
        re.sub(r"[^\w.-]", "-", f"{prefix}-report-{run.id}", flags=re.ASCII),
        "noise-report",
        metadata={
            "rows": len(report),
            "flagged": int(report.flagged.sum()),
            "noise_rate": report.noise_rate,
            "noise_rate_range": list(report.noise_rate_range),
        },
    )
    # Written afresh, because the page beside the logs shows samples that may not be sent.
    with tempfile.TemporaryDirectory() as folder:
        write_files(reports, Path(folder), pages=True)
        artifact.add_dir(folder, policy="mutable")  # which copies them
    run.log_artifact(artifact)


def _suspects(report: BaseReport, prefix: str) -> dict[str, Any]:
    import wandb

    rows = suspects(report)
    shown = rows[: _MOST_SUSPECTS if report._samples is None else PAGE_ROWS]
    table = {**_sample_columns(report, shown), **columns(report, shown)}
    del table["flagged"]
    # A browser rounds whole numbers beyond 2**53, which hashed ids are.
    table["id"] = [str(name) for name in table["id"]]
    if len(shown) < len(rows):
        rank_zero_info(
            f"The W&B table {prefix}/suspects holds the top {len(shown):,} of {len(rows):,} "
            "suspects. The report has them all."
        )
    data = [list(row) for row in zip(*table.values(), strict=True)]
    return {
        f"{prefix}/worth_reviewing": len(rows),
        f"{prefix}/suspects": wandb.Table(columns=list(table), data=data),
        f"{prefix}/suspects_not_shown": len(rows) - len(shown),
    }


def _sample_columns(report: BaseReport, rows: Tensor) -> dict[str, list[Any]]:
    """Those of "picture", "text" and "fields" that any row has. A column takes one type."""
    import wandb

    table: dict[str, list[Any]] = {"picture": [], "text": [], "fields": []}
    for shown in viewables(report._samples, rows.tolist()):
        shown = side_by_side(shown) if isinstance(shown, Masks) else shown
        values = shown.values if isinstance(shown, Fields) else {}
        thumbnail, text = (
            (shown.thumbnail, shown.text) if isinstance(shown, Fields) else (shown, shown)
        )
        table["picture"].append(
            wandb.Image(thumbnail.image) if isinstance(thumbnail, Thumbnail) else None
        )
        table["text"].append(text.text if isinstance(text, Text) else None)
        table["fields"].append("\n".join(f"{k}: {value}" for k, value in values.items()) or None)
    return {name: cells for name, cells in table.items() if any(c is not None for c in cells)}


def _zero_loss_chart(
    prefix: str, report: BaseReport, epochs: Tensor, fractions: Tensor
) -> dict[str, Any]:
    import wandb

    used = report.labels[report.labels >= 0].unique()
    if not len(used) or not len(epochs):
        return {}
    kept = torch.linspace(0, len(epochs) - 1, min(len(epochs), _MOST_POINTS_A_LINE)).round().long()
    lines = fractions[kept][:, used].T.float()
    if len(used) <= MOST_CLASSES_SHOWN:
        # With the number, because W&B would join two classes of one name into one line.
        keys = [f"{k} {class_name(report, k)}".removesuffix(f" {k}") for k in used.tolist()]
        title = "Zero-loss fraction by class"
    else:
        keys, lines = (
            list(_QUANTILES),
            lines.quantile(lines.new_tensor([*_QUANTILES.values()]), dim=0),
        )
        title = f"Zero-loss fraction over {len(used):,} classes"
    chart = wandb.plot.line_series(
        epochs[kept].tolist(), lines.tolist(), keys=keys, title=title, xname="epoch"
    )
    return {f"{prefix}/zero_loss_chart": chart}
