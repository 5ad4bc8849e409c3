"""The report of an ensemble, live or in a checkpoint."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from lightning_symnoise._builders.assemble import assemble
from lightning_symnoise._builders.prediction_history import with_members
from lightning_symnoise._builders.surveyed import final_probes, with_features
from lightning_symnoise._diagnostics import diagnose_ensemble
from lightning_symnoise._errors import RecordingError
from lightning_symnoise._maths import (
    Rule,
    TopK,
    class_sizes,
    is_trusted,
    low_entropy_test,
    mean_top_k,
    unanimous_test,
    usual_torch,
)
from lightning_symnoise._report import BaseReport
from lightning_symnoise._scoring import (
    Evidence,
    Predictions,
    Verdict,
    by_rule,
    choose_actions,
    score,
)
from lightning_symnoise._state import EnsembleState


def checked_rule(rule: Any) -> Rule:
    if rule not in ("auto", "mean", "unanimous"):
        raise ValueError(f'rule must be "auto", "mean" or "unanimous", not {rule!r}.')
    return rule


def ensemble_evidence(
    ensemble: EnsembleState, probes: Sequence[Predictions] | None = None
) -> Evidence:
    voters, labels, classes = ensemble.voters(), ensemble.labels, ensemble.num_classes
    if labels is None or not voters:
        raise RecordingError(
            "Every member diverged in its first epoch: lower the learning rate."
            if ensemble.epochs
            else "The ensemble has not finished an epoch yet. Pass it to Trainer.fit first."
        )
    if probes is None:
        probes = final_probes(ensemble.features, labels, classes)
    mean = Predictions.listed(mean_top_k(_averaged(ensemble), classes), labels, classes)
    return Evidence(labels, classes, probes, mean, ensemble.trusted())


@usual_torch()
def ensemble_verdict(
    ensemble: EnsembleState,
    rule: Rule,
    max_entropy: float,
    probes: Sequence[Predictions] | None = None,
) -> Verdict:
    """Every rule has the default one's scores."""
    evidence = ensemble_evidence(ensemble, probes)
    labels, classes, scores = evidence.labels, evidence.num_classes, score(evidence)
    if not evidence.held_out and not ensemble.informative:  # the members may only have memorised
        scores = replace(scores.unbounded(), learnt=False)
    actions, top = choose_actions(scores, labels, classes), evidence.models[0].top
    open_to_doubt = scores.judged & ~is_trusted(labels, evidence.trusted)
    if rule != "auto":
        top = mean_top_k(ensemble.top_ks(), classes)
        if rule == "unanimous":
            flagged = unanimous_test(ensemble.top_ks(), labels)
        else:
            flagged = low_entropy_test(top, labels, classes, max_entropy)
        other = _best_other(top, labels, classes)
        actions = by_rule(
            actions, labels, flagged & open_to_doubt, other, other == top.classes[:, 0]
        )
    elif len(voters := ensemble.voters()) == 1:  # a detector alone speaks for itself
        assert voters[0].flagged is not None
        flagged = voters[0].flagged & open_to_doubt & scores.learnt
        other = _best_other(top, labels, classes)
        actions = by_rule(
            actions, labels, flagged, other, actions.relabel & (actions.suggested == other)
        )
    return Verdict.listing(top, scores, actions)


def _best_other(mean: TopK, labels: Tensor, num_classes: int) -> Tensor:
    """Each row's likeliest other class, among those that some row has."""
    present = class_sizes(labels, num_classes) > 0
    return TopK(mean.classes, mean.probabilities * present[mean.classes]).best_but(labels)[0]


def from_ensemble(
    ensemble: EnsembleState,
    rule: Rule | None = None,
    max_entropy: float | None = None,
    probes: Sequence[Predictions] | None = None,
) -> BaseReport:
    """``probes`` are those of the ensemble's features, where the caller has them already."""
    rule = ensemble.rule if rule is None else checked_rule(rule)
    max_entropy = ensemble.max_entropy if max_entropy is None else max_entropy
    found = ensemble_verdict(ensemble, rule, max_entropy, probes)
    assert ensemble.ids is not None and ensemble.labels is not None and ensemble.seen is not None
    report = assemble(
        found,
        diagnose_ensemble(ensemble, found),
        ids=ensemble.ids,
        labels=ensemble.labels,
        seen=ensemble.seen,
        num_classes=ensemble.num_classes,
        class_names=ensemble.class_names,
        source="hst",
        trusted_classes=ensemble.trusted(),
    )
    report = with_features(report, ensemble.features, rule == "auto" and len(ensemble.voters()) > 1)
    top_ks = _averaged(ensemble) if rule == "auto" else ensemble.top_ks()
    numbers = [number for number, one in enumerate(ensemble.members) if one.classes is not None]
    return with_members(report, top_ks, numbers)


def _averaged(ensemble: EnsembleState) -> list[TopK]:
    return [
        one.averaged() or last
        for one, last in zip(ensemble.voters(), ensemble.top_ks(), strict=True)
    ]
