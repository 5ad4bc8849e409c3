"""The chart and the table that W&B gets at the end of a run."""

from collections.abc import Iterable
from typing import Any

import torch
from lightning.pytorch.utilities import rank_zero_info
from torch import Tensor

from lightning_symnoise.report import NoiseReport
from lightning_symnoise.report._rows import class_name, columns, suspects
from lightning_symnoise.tracking._curves import MOST_CLASSES_SHOWN
from lightning_symnoise.tracking._loggers import harmless

# W&B silently cuts a table at 10,000 rows, and a chart is a table with one row a point.
_MOST_SUSPECTS = 1_000
_MOST_POINTS_A_LINE = 200
_QUANTILES = {"min": 0, "lower quartile": 0.25, "median": 0.5, "upper quartile": 0.75, "max": 1}


def log_crt_summary(
    loggers: Iterable[Any], report: NoiseReport, epochs: Tensor, fractions: Tensor, step: int
) -> None:
    """Give each W&B logger the top suspects and a chart of ``[E, K]`` zero-loss fractions."""
    for logger in filter(is_wandb, loggers):
        with harmless(logger):
            logger.log_metrics(
                {**_suspects(report), **_zero_loss_chart(report, epochs, fractions)}, step=step
            )


def is_wandb(logger: Any) -> bool:
    # By name, because each Lightning namespace has its own class.
    return any(base.__name__ == "WandbLogger" for base in type(logger).__mro__)


def _suspects(report: NoiseReport) -> dict[str, Any]:
    import wandb

    rows = suspects(report)
    shown = rows[:_MOST_SUSPECTS]
    table = columns(report, shown)
    del table["flagged"]
    # A browser rounds whole numbers beyond 2**53, which hashed ids are.
    table["id"] = [str(name) for name in table["id"]]
    if len(shown) < len(rows):
        rank_zero_info(
            f"The W&B table crt/suspects holds the top {len(shown):,} of {len(rows):,} suspects. "
            "The report has them all."
        )
    data = [list(row) for row in zip(*table.values(), strict=True)]
    return {
        "crt/suspects": wandb.Table(columns=list(table), data=data),
        "crt/suspects_not_shown": len(rows) - len(shown),
    }


def _zero_loss_chart(report: NoiseReport, epochs: Tensor, fractions: Tensor) -> dict[str, Any]:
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
        keys, lines = list(_QUANTILES), lines.quantile(torch.tensor([*_QUANTILES.values()]), dim=0)
        title = f"Zero-loss fraction over {len(used):,} classes"
    chart = wandb.plot.line_series(
        epochs[kept].tolist(), lines.tolist(), keys=keys, title=title, xname="epoch"
    )
    return {"crt/zero_loss_chart": chart}
