from dataclasses import replace
from itertools import combinations

import pytest
import torch
from sklearn.metrics import roc_auc_score

from lightning_symnoise._maths import Trajectory, chunks
from lightning_symnoise._maths.crt import tally_votes
from lightning_symnoise._scoring import judge_run, probe
from lightning_symnoise.functional import crt_mass, crt_vote, symmetric_noise
from tests.trainings import blobs, calibration_error, digit_probes, digits, f1, record, train


def random_run(seed):
    generator = torch.Generator().manual_seed(seed)
    epochs, rows, classes = (
        int(torch.randint(2, most, (), generator=generator)) for most in (12, 60, 9)
    )
    labels = torch.randint(-1, classes, (rows,), generator=generator)
    logits = torch.randn(epochs - 1, rows, classes, generator=generator)
    logits += seed % 4 * torch.eye(classes)[labels]
    run = record(logits, labels)
    unseen = torch.rand(run.best_other.shape, generator=generator) < seed % 5 / 4
    fractions = (run.zero_loss_fractions * 2).round() / 2  # coarse, so that votes tie
    return replace(
        run, best_other=run.best_other.masked_fill(unseen, -1), zero_loss_fractions=fractions
    )


def judge(run, window="auto", thinned=None, probes=(), **options):
    return judge_run(run, probes, window, thinned=thinned, **options)


def fitted(features, labels, epochs, **options):
    """The verdict on a run, with probes on its inputs as the callback has them."""
    run = train(features, labels, epochs, **options)
    return judge(run, probes=probe(features, labels, run.num_classes))


def keeping(run, epochs):
    parts = run.epochs, run.best_other, run.margins, run.losses, run.zero_loss_fractions
    return Trajectory(run.labels, *(part[epochs] for part in parts))


@pytest.mark.parametrize("window", ["all", (0, 3)])
def test_a_given_window_is_the_papers_vote(window):
    for run in map(random_run, range(25)):
        verdict = judge(run, window)
        voters = run.between(*verdict.window)
        predictions, fractions = voters.predictions().tolist(), voters.zero_loss_fractions.tolist()
        for row, label in enumerate(run.labels.tolist()):
            sums = [0.0] * run.num_classes
            for voted, z in zip(predictions, fractions, strict=True):
                sums[voted[row]] += z[voted[row]] if voted[row] >= 0 else 0
            if label >= 0:
                vote = label if sums[label] == max(sums) else sums.index(max(sums))
                assert verdict.actions.suggested[row] == vote
                assert verdict.actions.flagged[row] == (vote != label)
                assert verdict.mass[row] == pytest.approx(sums[vote] / (sum(sums) or 1))


@pytest.mark.parametrize("window", ["auto", "all", (1, 4)])
def test_any_run_gives_a_consistent_verdict(window):
    for run in map(random_run, range(40)):
        verdict = judge(run, window)
        flagged, score = verdict.actions.flagged, verdict.scores.chance
        assert ((score >= 0) & (score <= 1)).all()
        if window == "auto" and flagged.any():
            assert score[flagged].min() > score.masked_fill(flagged, 0).max()
            assert not (verdict.actions.drop & (verdict.actions.relabel | ~flagged)).any()
        judged = (run.labels >= 0) & (run.best_other >= 0).any(0)
        assert verdict.scores.rate == pytest.approx(float(score.sum()) / max(1, int(judged.sum())))
        assert ((verdict.actions.suggested != run.labels) == flagged).all()
        assert not (verdict.actions.relabel & ~flagged).any()
        assert torch.isin(verdict.actions.suggested, run.labels).all()
        assert (score[(run.labels < 0) | (run.best_other < 0).all(0)] == 0).all()
        voters = run.between(*verdict.window)
        mass = crt_mass(voters.predictions(), voters.zero_loss_fractions, verdict.actions.suggested)
        torch.testing.assert_close(verdict.mass, mass)


def test_thinned_epochs_still_vote_in_all():
    run, _ = digits("symmetric")
    early = run.between(0, 3)
    thinned = tally_votes(early.predictions(), early.zero_loss_fractions, 4)
    assert judge(run.between(3, 6), "all", thinned).actions.suggested.equal(
        judge(run.between(0, 6), "all").actions.suggested
    )


@pytest.mark.parametrize("noise", ["symmetric", "asymmetric"])
@pytest.mark.parametrize("length", [10, 30, 100])
def test_auto_is_within_two_points_of_hindsight(noise, length):
    run, truth = digits(noise)
    wrong, best = run.labels != truth, 0
    ends = [end for end in (0, 2, 4, 7, 10, 15, 20, 30, 50, 100) if end <= length]
    for voters in (run.between(*span) for span in combinations(ends, 2)):
        vote = crt_vote(voters.predictions(), voters.zero_loss_fractions)
        best = max(best, f1(vote != run.labels, wrong))
    verdict = judge(run.between(0, length), probes=digit_probes(noise))
    assert f1(verdict.actions.flagged, wrong) > best - 2
    corrected = torch.where(verdict.actions.relabel, verdict.actions.suggested, run.labels)
    assert (corrected != truth).sum() < wrong.sum() / 2


@pytest.mark.parametrize("settings", [{}, {"rate": 1e-3, "batch": 256}])
def test_clean_digits_are_left_alone(settings):
    run, _ = digits("clean", 40, **settings)
    for length in (10, 20, 40):
        verdict = judge(run.between(0, length), probes=digit_probes("clean"))
        assert verdict.scores.rate <= 0.005
        assert verdict.actions.flagged.float().mean() < 0.005


@pytest.mark.parametrize("noise", ["symmetric", "asymmetric"])
@pytest.mark.parametrize("window", ["auto", "all", (3, 9)])
def test_scores_are_probabilities_in_any_window(noise, window):
    run, truth = digits(noise)
    verdict, wrong = judge(run, window, probes=digit_probes(noise)), run.labels != truth
    assert calibration_error(verdict.scores.chance, wrong) < 0.04
    assert verdict.scores.rate == pytest.approx(float(wrong.float().mean()), abs=0.03)
    others = (verdict.top.classes != run.labels[:, None]) & (verdict.top.probabilities > 0)
    assert others.any(1).all()
    assert (verdict.top.probabilities.diff() <= 0).all()


@pytest.mark.parametrize("window", ["auto", (3, 9)])
def test_a_trusted_label_is_never_doubted(window):
    run, _ = digits("symmetric")
    verdict, trusted = judge(run, window, trusted=[3]), run.labels == 3
    assert judge(run, window).actions.flagged[trusted].any()
    assert not verdict.actions.flagged[trusted].any()
    assert not verdict.scores.chance[trusted].any()
    assert (verdict.actions.suggested[verdict.actions.relabel] == 3).any()


@pytest.mark.parametrize("length", [1, 2, 4])
def test_short_runs_rank_well_with_few_ties(length):
    run, truth = digits("symmetric")
    score = judge(run.between(0, length), probes=digit_probes("symmetric")).scores.chance
    assert roc_auc_score(run.labels != truth, score) > 0.99
    assert len(score.unique()) > 0.95 * len(score)


def test_partial_histories_reach_the_same_verdict():
    run, truth = digits("symmetric")
    chance = torch.rand(run.best_other.shape, generator=torch.Generator().manual_seed(0))
    cut_short = run.best_other[:20].clone()
    cut_short[-1, 10:] = -1
    probes = digit_probes("symmetric")
    histories = {
        "thinned": keeping(run, [0, 1, 2, 3, 4, 6, 8, 11, 15, 20, 27, 36, 48, 62, 80, 99]),
        "shortened": replace(run, best_other=run.best_other.masked_fill(chance > 0.2, -1)),
        "cut short": replace(run.between(0, 20), best_other=cut_short),
        "late": replace(run.between(8, 100), epochs=run.epochs[8:] + 42),
        "no z": replace(run, zero_loss_fractions=torch.zeros(100, 10)),
    }
    scores = {
        k: f1(judge(h, probes=probes).actions.flagged, run.labels != truth)
        for k, h in histories.items()
    }
    assert min(scores.values()) > 92, scores


def test_chunks_and_random_state_change_nothing(monkeypatch):
    run, _ = digits("symmetric")
    state, whole = torch.get_rng_state(), judge(run, "auto")
    assert torch.get_rng_state().equal(state)
    monkeypatch.setattr(chunks, "_CELLS_AT_ONCE", 50_000)
    chunked = judge(run, "auto")
    assert chunked.actions.suggested.equal(whole.actions.suggested)
    torch.testing.assert_close(chunked.scores.chance, whole.scores.chance)


@pytest.mark.parametrize(
    ("rows", "classes", "batch"), [(47, 3, 8), (600, 2, 64), (6000, 250, 128)], ids=str
)
def test_few_rows_two_classes_and_many_classes(rows, classes, batch):
    truth = torch.arange(rows) % classes
    labels = symmetric_noise(truth, 0.15)
    verdict = fitted(blobs(truth), labels, 12, batch=batch)
    assert f1(verdict.actions.flagged, labels != truth) > 90


def test_scattered_classes_and_blank_labels():
    names, truth = torch.tensor([3, 14, 15, 42, 65, 89, 97]), torch.arange(700) % 7
    labels = names[symmetric_noise(truth, 0.2)]
    labels[::10] = -1
    run = train(blobs(truth), labels, 12, outputs=100)
    for length in (1, 12):
        verdict = judge(run.between(0, length), "auto")
        suggested = verdict.actions.suggested[labels >= 0]
        assert (torch.isin(suggested, names) | (suggested < 0) & (length == 1)).all()
    assert f1(verdict.actions.flagged, (labels != names[truth]) & (labels >= 0)) > 95


@pytest.mark.parametrize("members", [1, 4])
def test_a_rare_class_is_not_erased(members):
    truth = torch.arange(1000) % 3
    features, labels = blobs(truth), symmetric_noise(truth, 0.1)
    labels[:members] = 3
    verdict = fitted(features, labels, 10)
    assert not verdict.actions.relabel[:members].any()
    assert verdict.actions.relabel.sum() > 70


def test_a_hard_subgroup_is_not_relabelled():
    labels = torch.arange(1200) % 4
    hard = (labels == 0) & (torch.arange(1200) < 160)
    features = blobs(labels.masked_fill(hard, 1))
    features[hard, :2] += 2
    run = train(features, labels, 30, rate=1e-3)
    assert (run.margins[2, hard] < 0).float().mean() > 0.5
    assert not judge(run, probes=probe(features, labels, 4)).actions.relabel[hard].any()
