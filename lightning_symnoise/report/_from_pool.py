"""The report of an ensemble, live or in a checkpoint."""

from typing import Any

from lightning_symnoise._errors import RecordingError
from lightning_symnoise.functional._hst import mean_belief
from lightning_symnoise.functional._pool_verdict import Rule, judge_pool, verdict
from lightning_symnoise.functional._verdict import Verdict
from lightning_symnoise.history._pool import Pool
from lightning_symnoise.report._assemble import assemble
from lightning_symnoise.report._pool_diagnosis import diagnose_pool
from lightning_symnoise.report._report import NoiseReport


def checked_rule(rule: Any) -> Rule:
    if rule not in ("auto", "mean", "unanimous"):
        raise ValueError(f'rule must be "auto", "mean" or "unanimous", not {rule!r}.')
    return rule


def pool_verdict(pool: Pool, rule: Rule, max_entropy: float) -> Verdict:
    voters = pool.voters()
    if pool.labels is None or not voters:
        raise RecordingError(
            "Every member diverged in its first epoch: lower the learning rate."
            if pool.epochs
            else "The pool has not finished an epoch yet. Pass it to Trainer.fit first."
        )
    if rule == "auto" and len(voters) == 1:  # a detector alone speaks for itself
        (only,) = voters
        assert only.flagged is not None and only.score is not None
        mean = mean_belief(pool.beliefs(), pool.num_classes)
        rivals, _ = mean.best_but(pool.labels)
        agreed = mean.classes[:, 0] == rivals
        return verdict(mean, pool.labels, only.flagged, agreed, rivals, only.score)
    return judge_pool(pool.beliefs(), pool.labels, pool.num_classes, rule, max_entropy)


def from_pool(
    pool: Pool, rule: Rule | None = None, max_entropy: float | None = None
) -> NoiseReport:
    rule = pool.rule if rule is None else checked_rule(rule)
    found = pool_verdict(pool, rule, pool.max_entropy if max_entropy is None else max_entropy)
    assert pool.ids is not None and pool.labels is not None and pool.seen is not None
    return assemble(
        found,
        diagnose_pool(pool, found),
        ids=pool.ids,
        labels=pool.labels,
        seen=pool.seen,
        num_classes=pool.num_classes,
        class_names=pool.class_names,
        source="hst",
    )
