"""A pool's rules and warnings, on beliefs that are made by hand and in real fits."""

import math
from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from lightning_symnoise import HSTEnsemble
from lightning_symnoise._builders import from_ensemble
from lightning_symnoise._state import EnsembleState, Member
from lightning_symnoise.functional import symmetric_noise
from tests.runs import trainer
from tests.trainings import calibration_error

ROWS, K = 2000, 4
TRUTH = torch.arange(ROWS) % K
LABELS = symmetric_noise(TRUTH, 0.2, seed=0)
RULES = ["auto", "mean", "unanimous"]


def normal(seed, *shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def pool_of(logits, labels, rate=0.2, n=3, blur=0.3):
    members = []
    for seed in range(n):
        chances = (logits + blur * normal(seed, *logits.shape)).softmax(1)
        chances, classes = chances.sort(1, descending=True)
        flagged = classes[:, 0] != labels
        members.append(
            Member(str(seed), [rate], "consistent", flagged, flagged.float(), classes, chances)
        )
    rows, classes = logits.shape
    seen = torch.ones(rows, dtype=torch.bool)
    known = {"ids": torch.arange(rows), "labels": labels, "seen": seen, "num_classes": classes}
    return EnsembleState(members, "auto", 0.8, rate, False, epochs=1, **known)


def sure_of(classes, strength=3.0, width=K, hardness=0.5):
    return strength * torch.eye(width)[classes] + hardness * normal(99, len(classes), width)


def codes(report):
    return [warning.code for warning in report.warnings]


def test_the_papers_tests_equal_a_naive_loop_on_the_last_beliefs():
    pool = pool_of(sure_of(TRUTH[:200], 1.5), LABELS[:200], blur=1)
    for member in pool.members:
        member.mean_classes = member.classes.roll(1, 0)
        member.mean_probabilities = member.probabilities
    dense = [torch.zeros(200, K).scatter(1, m.classes, m.probabilities) for m in pool.members]
    by_mean, unanimous = [], []
    for row, label in enumerate(LABELS[:200].tolist()):
        mean = sum(one[row] for one in dense) / 3
        sure = -sum(p * math.log(p) for p in mean.tolist()) <= 0.8 * math.log(K)
        by_mean.append(int(mean.argmax()) if sure else label)
        tops = {int(one[row].argmax()) for one in dense}
        unanimous.append(tops.pop() if len(tops) == 1 else label)
    assert by_mean != unanimous != LABELS[:200].tolist()
    assert from_ensemble(pool, "mean").corrected.tolist() == by_mean
    assert from_ensemble(pool, "unanimous").corrected.tolist() == unanimous


@pytest.mark.parametrize("rule", RULES)
def test_scores_are_probabilities_and_blanks_rank_last(rule):
    labels = LABELS.masked_fill(torch.arange(ROWS) < 50, -1)
    report = from_ensemble(pool_of(sure_of(TRUTH), labels), rule)
    if rule == "auto":
        assert report.score[report.flagged].min() > report.score[~report.flagged].max()
    assert calibration_error(report.score[50:], (labels != TRUTH)[50:]) < 0.02
    assert report.noise_rate == pytest.approx(float(report.score[50:].mean()))
    assert not report.score[:50].any()
    assert (report.corrected != TRUTH)[50:].float().mean() < 0.01
    assert not report.warnings


def test_a_pool_of_one_keeps_its_flags_and_relabels_only_the_clear_ones():
    pool = pool_of(sure_of(TRUTH, hardness=0.9), LABELS, n=1)
    report = from_ensemble(pool)
    assert report.flagged.equal(pool.members[0].flagged)
    assert (report.corrected != TRUTH).sum() < (report.suggested != TRUTH).sum()
    assert calibration_error(report.score, LABELS != TRUTH) < 0.03


@pytest.mark.parametrize(("rule", "n"), [("auto", 1), ("auto", 3), ("mean", 3), ("unanimous", 3)])
def test_a_trusted_label_is_never_doubted(rule, n):
    pool = replace(pool_of(sure_of(TRUTH), LABELS, n=n), class_names=list("abcd"))
    report = from_ensemble(replace(pool, trusted_classes=["b", 3]), rule)
    trusted = LABELS % 2 == 1
    assert report.trusted_classes == (1, 3)
    assert not report.score[trusted].any()
    assert report.corrected[trusted].equal(LABELS[trusted])
    assert report.flagged[~trusted & (LABELS != TRUTH)].float().mean() > 0.9


def test_trusted_classes_are_checked_at_once_and_kept_in_a_checkpoint():
    def network(outputs):
        return nn.Linear(K, outputs)

    data = DataLoader(TensorDataset(sure_of(TRUTH[:80]), LABELS[:80]), 40)
    fitter = trainer(max_epochs=1)
    with pytest.raises(ValueError, match="trusted_classes holds 'fraud'"):
        fitter.fit(HSTEnsemble.from_seeds(network, K, 2, trusted_classes=["fraud"]), data)
    assert fitter.global_step == 0
    fitter = trainer(max_epochs=1)
    fitter.fit(HSTEnsemble.from_seeds(network, K, 2, trusted_classes=[2]), data)
    fitter.save_checkpoint("pool.ckpt")
    loaded = HSTEnsemble.load_from_checkpoint("pool.ckpt", network=network)
    assert loaded.report().trusted_classes == (2,)


def test_errors_that_could_as_well_be_hard_rows_get_a_wide_range():
    logits = sure_of(TRUTH, 9, hardness=0)
    alike = torch.where(normal(1, ROWS) > 0, TRUTH + 1, TRUTH - 1) % K
    logits[torch.arange(ROWS), alike] = 9 - (2 + normal(2, ROWS)).abs()
    labels = logits.softmax(1).multinomial(1, generator=torch.Generator().manual_seed(0))[:, 0]
    report = from_ensemble(pool_of(logits, labels, blur=0.1))
    assert report.noise_rate_range[1] - report.noise_rate_range[0] > 0.08
    assert report.corrected.equal(labels)


def test_a_one_way_flow_moves_the_boundary_back():
    """Members have learnt the noisy labels' odds: 60 to 40 for class 0, and all but sure of 1."""
    labels = TRUTH.masked_fill((TRUTH == 0) & (normal(5, ROWS) > 0.25), 1)
    odds = torch.eye(K) + 0.03
    odds[0, :2] = torch.tensor([0.6, 0.4])
    pool = pool_of(odds[TRUTH].log() + 0.3 * normal(6, ROWS, K), labels, 0.1, blur=0.05)
    errors = {rule: (from_ensemble(pool, rule).corrected != TRUTH).sum() for rule in RULES}
    assert errors["auto"] < min(errors["mean"], errors["unanimous"]) / 3


def test_hard_rows_with_clean_labels_are_not_changed():
    report = from_ensemble(pool_of(sure_of(TRUTH, hardness=0.85), TRUTH, 0.01))
    assert (report.top_classes[:, 0] != TRUTH).float().mean() > 0.015
    assert report.noise_rate_range[0] < 0.01
    assert report.corrected.equal(TRUTH)


@pytest.mark.parametrize("rule", RULES)
def test_a_class_that_no_row_has_is_never_suggested(rule):
    logits = sure_of(TRUTH, width=K + 1)
    logits[:100, K] = 7
    report = from_ensemble(pool_of(logits, LABELS), rule)
    assert report.flagged[:100].any()
    assert report.suggested.max() < K


@pytest.mark.parametrize(("rule", "n"), [("auto", 1), ("auto", 3), ("mean", 3)])
@pytest.mark.parametrize(
    ("learnt", "code"), [(0, "class_never_predicted"), (3, "class_mostly_flagged")]
)
def test_a_rare_class_is_never_relabelled_in_silence(rule, n, learnt, code):
    labels, believed = LABELS.clone(), TRUTH.clone()
    labels[:30], believed[:learnt] = K, K
    report = from_ensemble(pool_of(sure_of(believed, width=K + 1), labels, n=n), rule)
    assert codes(report) == [code]
    assert (report.corrected[:30] == K).all() == (rule == "auto")


@pytest.mark.parametrize("rate", [0.2, 0.45])  # the true one, and one inflated by weak features
@pytest.mark.parametrize("n", [1, 3])
def test_an_underfit_pool_warns_and_does_not_relabel(rate, n):
    report = from_ensemble(pool_of(sure_of(TRUTH, 0.6), LABELS, rate, n, blur=0.1))
    assert (report.top_classes[:, 0] != LABELS).float().mean() > 0.45
    assert codes(report) == ["weak_model"]
    assert report.flagged.any()
    assert report.corrected.equal(LABELS)


@pytest.mark.parametrize("rate", [None, 0.2])
@pytest.mark.parametrize("classes", [2, 5])
def test_features_that_say_nothing_give_a_warning_and_no_list(rate, classes):
    def network(outputs):
        return nn.Sequential(nn.Linear(30, 128), nn.ReLU(), nn.Linear(128, outputs))

    pool = HSTEnsemble.from_seeds(network, classes, 2, seed=0, noise_rate=rate)
    data = TensorDataset(normal(0, 300, 30), torch.arange(300) % classes)
    trainer(max_epochs=25).fit(pool, DataLoader(data, 30))
    assert codes(pool.report())[0] == "nothing_learnt"
    assert not pool.report().flagged.any()
