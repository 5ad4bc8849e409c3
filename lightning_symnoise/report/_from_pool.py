"""The report of an ensemble, live or in a checkpoint."""

from dataclasses import replace
from typing import Any

from lightning_symnoise._errors import RecordingError
from lightning_symnoise.functional._hst import Belief, mean_belief
from lightning_symnoise.functional._pool_verdict import (
    Rule,
    has_learnt,
    is_underfit,
    paper_test,
    read_belief,
    rivals_of,
    verdict,
)
from lightning_symnoise.functional._verdict import Verdict
from lightning_symnoise.functional._weighing import decide, examine, is_trusted
from lightning_symnoise.history._pool import Pool
from lightning_symnoise.report._assemble import assemble
from lightning_symnoise.report._pool_diagnosis import diagnose_pool
from lightning_symnoise.report._report import NoiseReport
from lightning_symnoise.report._trails import with_beliefs


def checked_rule(rule: Any) -> Rule:
    if rule not in ("auto", "mean", "unanimous"):
        raise ValueError(f'rule must be "auto", "mean" or "unanimous", not {rule!r}.')
    return rule


def pool_verdict(pool: Pool, rule: Rule, max_entropy: float) -> Verdict:
    """Every rule has the default one's scores."""
    voters, labels, classes = pool.voters(), pool.labels, pool.num_classes
    if labels is None or not voters:
        raise RecordingError(
            "Every member diverged in its first epoch: lower the learning rate."
            if pool.epochs
            else "The pool has not finished an epoch yet. Pass it to Trainer.fit first."
        )
    beliefs = pool.beliefs()
    mean = mean_belief(_averaged(pool), classes)
    readings, trusted = read_belief(mean, labels, classes), pool.trusted()
    # A rate that the user guessed stops the members, but is no evidence.
    estimate = pool.noise_rate if pool.estimated else None
    case = examine(readings, classes, trusted, late=True, known_rate=estimate)
    if is_underfit(case, pool.noise_rate):
        case = replace(case, weak=True, firm=False)
    learnt = has_learnt(case, pool.noise_rate, pool.informative)
    score, flagged, relabel, drop = decide(case, 1.0 if learnt else 0.0)
    if rule == "auto":
        if len(voters) == 1:  # a detector alone speaks for itself
            assert voters[0].flagged is not None
            flagged = voters[0].flagged & ~is_trusted(labels, trusted) & learnt
        found = verdict(mean, labels, readings.rivals, score, flagged, relabel, drop)
    else:
        last = mean_belief(beliefs, classes)
        rivals, _ = rivals_of(last, labels, classes)
        flagged = paper_test(beliefs, last, labels, classes, rule, max_entropy)
        flagged &= ~is_trusted(labels, trusted)
        found = verdict(last, labels, rivals, score, flagged, rivals == last.classes[:, 0])
    return replace(found, case=case)


def from_pool(
    pool: Pool, rule: Rule | None = None, max_entropy: float | None = None
) -> NoiseReport:
    rule = pool.rule if rule is None else checked_rule(rule)
    found = pool_verdict(pool, rule, pool.max_entropy if max_entropy is None else max_entropy)
    assert pool.ids is not None and pool.labels is not None and pool.seen is not None
    report = assemble(
        found,
        diagnose_pool(pool, found),
        ids=pool.ids,
        labels=pool.labels,
        seen=pool.seen,
        num_classes=pool.num_classes,
        class_names=pool.class_names,
        source="hst",
        trusted_classes=pool.trusted(),
    )
    beliefs = _averaged(pool) if rule == "auto" else pool.beliefs()
    numbers = [number for number, one in enumerate(pool.members) if one.classes is not None]
    return with_beliefs(report, beliefs, numbers)


def _averaged(pool: Pool) -> list[Belief]:
    return [one.averaged() or last for one, last in zip(pool.voters(), pool.beliefs(), strict=True)]
