"""The numbers that an ensemble logs at the end of each epoch."""

from collections.abc import Sequence
from typing import Any

from lightning_symnoise._scoring.evidence import Predictions
from lightning_symnoise.history._pool import Pool
from lightning_symnoise.history._truth import aligned
from lightning_symnoise.report._from_pool import pool_verdict
from lightning_symnoise.report._stability import stability
from lightning_symnoise.tracking._curves import estimates, scores

_SAMPLE_ROWS = 4096


def hst_curves(pool: Pool, probes: Sequence[Predictions], true_labels: Any) -> dict[str, float]:
    """One epoch's point on each curve. A value that isn't known yet is left out."""
    verdict = pool_verdict(pool, pool.rule, pool.max_entropy, probes)
    assert pool.ids is not None and pool.labels is not None
    steady = stability(pool, true_labels, _SAMPLE_ROWS)
    judged = pool.labels >= 0
    values = {
        "active_members": len(pool.active()),
        "stopping_rate": pool.noise_rate,
        **estimates(verdict, judged),
        "agreement": steady.agreement,
        "residual_correlation": steady.residual_correlation,
        "bound": steady.bound,
        "distance": steady.distance,
        **{f"member_error/{name}": error for name, error in steady.errors.items()},
        **{f"changes/member_{n}": change for n, change in enumerate(steady.changes, 1)},
    }
    if true_labels is not None:
        truth = aligned(true_labels, pool.ids).masked_fill(~judged, -1)
        values.update(scores(verdict, pool.labels, truth))
    return {f"hst/{name}": float(value) for name, value in values.items() if value is not None}
