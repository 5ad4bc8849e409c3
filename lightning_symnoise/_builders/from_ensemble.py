"""The report of an ensemble, live or in a checkpoint."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from lightning_symnoise._builders.assemble import assemble
from lightning_symnoise._builders.prediction_history import with_beliefs
from lightning_symnoise._diagnostics import diagnose_pool
from lightning_symnoise._errors import RecordingError
from lightning_symnoise._maths import (
    Belief,
    Rule,
    class_sizes,
    is_trusted,
    low_entropy_test,
    mean_belief,
    unanimous_test,
    usual_torch,
)
from lightning_symnoise._report import BaseReport
from lightning_symnoise._scoring import Evidence, Predictions, Verdict, by_rule, decide, score
from lightning_symnoise._state import Pool, probed


def checked_rule(rule: Any) -> Rule:
    if rule not in ("auto", "mean", "unanimous"):
        raise ValueError(f'rule must be "auto", "mean" or "unanimous", not {rule!r}.')
    return rule


def pool_evidence(pool: Pool, probes: Sequence[Predictions] | None = None) -> Evidence:
    voters, labels, classes = pool.voters(), pool.labels, pool.num_classes
    if labels is None or not voters:
        raise RecordingError(
            "Every member diverged in its first epoch: lower the learning rate."
            if pool.epochs
            else "The pool has not finished an epoch yet. Pass it to Trainer.fit first."
        )
    if probes is None:
        probes = probed(pool.features, labels, classes)
    mean = Predictions.listed(mean_belief(_averaged(pool), classes), labels, classes)
    return Evidence(labels, classes, probes, mean, pool.trusted())


@usual_torch()
def pool_verdict(
    pool: Pool, rule: Rule, max_entropy: float, probes: Sequence[Predictions] | None = None
) -> Verdict:
    """Every rule has the default one's scores."""
    evidence = pool_evidence(pool, probes)
    labels, classes, scores = evidence.labels, evidence.num_classes, score(evidence)
    if not evidence.held_out and not pool.informative:  # the members may only have memorised
        scores = replace(scores.unbounded(), learnt=False)
    actions, top = decide(scores, labels, classes), evidence.models[0].top
    open_to_doubt = scores.judged & ~is_trusted(labels, evidence.trusted)
    if rule != "auto":
        top = mean_belief(pool.beliefs(), classes)
        if rule == "unanimous":
            flagged = unanimous_test(pool.beliefs(), labels)
        else:
            flagged = low_entropy_test(top, labels, classes, max_entropy)
        other = _best_other(top, labels, classes)
        actions = by_rule(
            actions, labels, flagged & open_to_doubt, other, other == top.classes[:, 0]
        )
    elif len(voters := pool.voters()) == 1:  # a detector alone speaks for itself
        assert voters[0].flagged is not None
        flagged = voters[0].flagged & open_to_doubt & scores.learnt
        other = _best_other(top, labels, classes)
        actions = by_rule(
            actions, labels, flagged, other, actions.relabel & (actions.suggested == other)
        )
    return Verdict.listing(top, scores, actions)


def _best_other(mean: Belief, labels: Tensor, num_classes: int) -> Tensor:
    """Each row's likeliest other class, among those that some row has."""
    present = class_sizes(labels, num_classes) > 0
    return Belief(mean.classes, mean.probabilities * present[mean.classes]).best_but(labels)[0]


def from_pool(
    pool: Pool,
    rule: Rule | None = None,
    max_entropy: float | None = None,
    probes: Sequence[Predictions] | None = None,
) -> BaseReport:
    """``probes`` are those of the pool's features, where the caller has them already."""
    rule = pool.rule if rule is None else checked_rule(rule)
    max_entropy = pool.max_entropy if max_entropy is None else max_entropy
    found = pool_verdict(pool, rule, max_entropy, probes)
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
