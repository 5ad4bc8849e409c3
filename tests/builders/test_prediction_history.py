"""Every route keeps a bounded trail of its suspects."""

import pytest
import torch

from lightning_symnoise import CRTCallback, NoiseReport
from lightning_symnoise._builders import from_ensemble, from_held_out, prediction_history
from lightning_symnoise._maths import TopK, Trajectory, observe
from lightning_symnoise._scoring import Evidence, Predictions
from lightning_symnoise._state import EnsembleState, Member
from tests.report.made import posterior_report, random_report, symmetric
from tests.runs import N, Scripted, loader, rows, trainer


def opinions(count):
    """Noisy labels, and the probabilities of some models that know the true ones."""
    report, truth = posterior_report(400)
    noise = torch.randn(count, 400, 4, generator=torch.Generator().manual_seed(1))
    return report.labels, (noise + 4 * torch.eye(4)[truth]).softmax(2)


def assert_follows(report, probabilities):
    """``probabilities`` is ``[T, N, K]``, for the trail's own steps."""
    trail = report._prediction_history
    assert set(report.flagged.nonzero()[:, 0].tolist()) <= set(trail.rows.tolist())
    for place, row in enumerate(trail.rows.tolist()):
        assert trail.classes[place].tolist() == probabilities[:, row].argmax(1).tolist()
        chances = probabilities[:, row, report.labels[row]].tolist()
        assert trail.chances[place].tolist() == pytest.approx(chances, abs=2e-3)


@pytest.mark.parametrize("epochs", [2, 24, 25, 300])
def test_epochs_are_thinned_but_keep_both_ends(epochs):
    report = random_report(40, 5)
    logits = torch.randn(epochs, 40, 5, generator=torch.Generator().manual_seed(0))
    best_other, margins, losses = map(
        torch.stack, zip(*(observe(one, report.labels) for one in logits), strict=True)
    )
    numbers, fractions = 2 * torch.arange(epochs), torch.zeros(epochs, 5)
    trajectory = Trajectory(
        report.labels, numbers, best_other.char(), margins.half(), losses.half(), fractions
    )
    report = prediction_history.with_epochs(report, trajectory)
    steps = report._prediction_history.steps
    assert len(steps) == min(epochs, 24) and (steps.diff() > 0).all()
    assert steps[[0, -1]].tolist() == [0, 2 * epochs - 2]
    assert_follows(report, logits[steps // 2].softmax(2))


def test_the_callback_leaves_a_trail_that_is_saved():
    guesses = rows()[1].repeat(3, 1)
    guesses[:2, 4] = (guesses[:2, 4] + 1) % 3
    crt = CRTCallback(window=(0, 2), save_report=False)
    trainer(crt).fit(Scripted(guesses.expand(3, N)), loader())
    report = crt.report()
    assert report._prediction_history.rows[0] == 4
    assert report._prediction_history.classes[0].tolist() == guesses[:, 4].tolist()
    report.save("report")
    assert NoiseReport.load("report") == report


def test_members_keep_their_numbers_when_one_has_diverged():
    labels, probabilities = opinions(2)
    members = [Member("lost", stopped="diverged")]
    for one in probabilities:
        weights, classes = one.topk(4)
        members.append(Member("m", [0.2], "consistent", classes=classes, probabilities=weights))
    seen = torch.ones(400, dtype=torch.bool)
    about = {"num_classes": 4, "ids": torch.arange(400), "labels": labels, "seen": seen}
    report = from_ensemble(EnsembleState(members, "auto", 0.95, 0.2, True, epochs=1, **about))
    assert report._prediction_history.steps.tolist() == [1, 2]
    assert_follows(report, probabilities)


def test_pooled_runs_are_the_steps():
    runs = [posterior_report(300, believed=symmetric(rate))[0] for rate in (0.1, 0.2, 0.4)]
    dense = [torch.zeros(300, 4).scatter(1, one.top_classes, one.top_weights) for one in runs]
    assert_follows(NoiseReport.pool(runs), torch.stack(dense))


def test_several_models_leave_a_trail_and_one_does_not():
    labels, probabilities = opinions(3)
    evidence = Evidence(labels, 4, [Predictions.of(one, labels) for one in probabilities])
    about = {"class_names": None, "source": "audit"}
    report = from_held_out(evidence, ids=torch.arange(400), seen=labels >= 0, **about)
    assert_follows(report, probabilities)
    assert NoiseReport.from_probabilities(probabilities[0], labels)._prediction_history is None


def test_only_the_top_rows_are_kept_in_few_bytes():
    report = random_report(30_000)
    top_k = TopK(report.top_classes, report.top_weights)
    trail = prediction_history.with_members(report, [top_k] * 30, range(30))._prediction_history
    assert trail.rows.equal(report.cut(budget=10_000).rows)
    assert sum(part.nbytes for part in trail) < 1.1e6
