"""The report of an ensemble, live or in a checkpoint."""

from typing import Any

from lightning_symnoise._errors import RecordingError
from lightning_symnoise.functional._hst import mean_belief
from lightning_symnoise.functional._pool_verdict import (
    Case,
    Rule,
    default_test,
    paper_test,
    rivals_of,
    spared,
    verdict,
    weigh_pool,
)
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
    return _judged(pool, rule, max_entropy)[0]


def _judged(pool: Pool, rule: Rule, max_entropy: float) -> tuple[Verdict, Case]:
    voters, labels, classes = pool.voters(), pool.labels, pool.num_classes
    if labels is None or not voters:
        raise RecordingError(
            "Every member diverged in its first epoch: lower the learning rate."
            if pool.epochs
            else "The pool has not finished an epoch yet. Pass it to Trainer.fit first."
        )
    beliefs = pool.beliefs()
    averaged = [one.averaged() or last for one, last in zip(voters, beliefs, strict=True)]
    mean = mean_belief(averaged, classes)
    case = weigh_pool(mean, labels, classes, pool.noise_rate, pool.informative)
    if rule != "auto":
        return paper_test(beliefs, labels, classes, rule, max_entropy), case
    if len(voters) > 1:
        return default_test(mean, labels, case), case
    (only,) = voters  # a detector alone speaks for itself
    assert only.flagged is not None and only.score is not None
    own = mean_belief(beliefs, classes)
    rivals, _ = rivals_of(own, labels, classes)
    flagged = only.flagged & case.learnt
    agreed = spared(flagged & (own.classes[:, 0] == rivals), labels, case)
    return verdict(own, labels, flagged, agreed, rivals, only.score), case


def from_pool(
    pool: Pool, rule: Rule | None = None, max_entropy: float | None = None
) -> NoiseReport:
    rule = pool.rule if rule is None else checked_rule(rule)
    found, case = _judged(pool, rule, pool.max_entropy if max_entropy is None else max_entropy)
    assert pool.ids is not None and pool.labels is not None and pool.seen is not None
    return assemble(
        found,
        diagnose_pool(pool, found, case),
        ids=pool.ids,
        labels=pool.labels,
        seen=pool.seen,
        num_classes=pool.num_classes,
        class_names=pool.class_names,
        source="hst",
    )
