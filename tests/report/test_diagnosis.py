from dataclasses import replace

import pytest
import torch

from lightning_symnoise.functional._verdict import judge
from lightning_symnoise.report._diagnosis import _listed, diagnose
from tests.trainings import digits, record, train


def warnings(run, window="auto", names=None):
    return dict(diagnose(run, judge(run, window), window, names))


@pytest.mark.parametrize("length", [10, 20, 40])
def test_good_runs_have_no_warning(length):
    slow = digits("clean", 40, rate=1e-3, batch=256)
    for run, _ in (digits("symmetric"), digits("clean", 40), slow):
        assert warnings(run.between(0, length)) == {}
    assert warnings(digits("clean", 40)[0].between(0, length), "all") == {}


def test_one_epoch_is_too_short():
    assert "too_short" in warnings(digits("symmetric")[0].between(0, 1))


def test_a_slow_run_is_still_learning():
    run, _ = digits("clean", 5, rate=5e-4, batch=256)
    assert "still_learning" in warnings(run)
    assert not judge(run, "auto").relabel.any()


@pytest.mark.parametrize(("width", "classes"), [(20, 2), (32, 5), (300, 4)])
def test_features_that_say_nothing_give_a_warning_and_no_list(width, classes):
    generator = torch.Generator().manual_seed(0)
    labels = torch.randint(classes, (600,), generator=generator)
    run = train(torch.randn(600, width, generator=generator), labels, 40)
    assert (run.margins[-1] > 0).float().mean() > 0.95
    for length in (3, 10, 40):
        assert {"nothing_learnt", "memorised_at_once"} & set(warnings(run.between(0, length)))
        assert not judge(run.between(0, length), "auto").flagged.any()


def test_one_positive_in_500_is_named_as_the_cause():
    labels = (torch.arange(1000) % 500 == 0).long()
    run = train(torch.randn(1000, 8, generator=torch.Generator().manual_seed(0)), labels, 5)
    assert "99.8% of the rows have the same label" in warnings(run)["nothing_learnt"]
    assert not judge(run, "auto").flagged.any()


def test_a_record_that_begins_after_memorisation():
    labels = torch.arange(300) % 3
    run = record(6 * torch.eye(3)[labels].expand(10, -1, -1), labels)
    assert list(warnings(replace(run, epochs=run.epochs + 50))) == ["memorised_at_once"]


def test_a_window_that_includes_memorisation_is_given_a_better_one():
    run, _ = digits("symmetric")
    start, stop = judge(run, "auto").window
    assert f"window=({start}, {stop})" in warnings(run, (50, 100))["window_includes_memorisation"]
    assert warnings(run, (start, stop)) == {}


def test_a_window_without_weight():
    run, _ = digits("symmetric")
    assert "no_votes" in warnings(replace(run, zero_loss_fractions=torch.zeros(100, 10)), "all")


@pytest.mark.parametrize(
    ("recognised", "code"), [(0, "class_never_predicted"), (3, "class_mostly_flagged")]
)
def test_a_lost_class_is_named_and_kept(recognised, code):
    labels = (torch.arange(400) % 2).index_fill(0, torch.arange(20), 2)
    predicted = labels.index_fill(0, torch.arange(recognised, 20), 0)
    jitter = torch.rand(10, 400, 3, generator=torch.Generator().manual_seed(0))
    run = record(4 * torch.eye(3)[predicted] + jitter, labels)
    for window in ("auto", "all"):
        assert "'owl'" in warnings(run, window, ["cat", "dog", "owl"])[code]
    assert not judge(run, "auto").relabel.any()


def test_a_weak_network_is_named_and_relabels_nothing():
    generator = torch.Generator().manual_seed(0)
    truth = torch.arange(3000) % 10
    lean = 1.5 * torch.eye(10)[truth] + torch.randn(3000, 10, generator=generator)
    run = record(lean + 0.3 * torch.randn(20, 3000, 10, generator=generator), truth)
    verdict = judge(run, "auto")
    assert verdict.flagged.float().mean() > 0.2
    assert "weak_model" in warnings(run)
    assert not verdict.relabel.any()


def test_a_class_past_the_end_of_the_names_goes_by_its_number():
    assert _listed(torch.tensor([True, False, True]), ["cat"]) == "classes 'cat', 2"


def test_a_gradual_fit_without_suspects_is_no_sign_of_right_labels():
    """The shares follow a small CNN that memorised 160 pictures with crowd workers' labels."""
    labels = torch.arange(160) % 4
    right = torch.tensor([38, 47, 51, 58, 60, 66, 75, 82, 84, 86, 91, 95, 96, 98, 100]) / 100
    turn = torch.rand(15, 160, generator=torch.Generator().manual_seed(0)).argsort(1) / 160
    predicted = torch.where(turn < right[:, None], labels, labels ^ 1)
    logits = torch.eye(4)[predicted] * torch.linspace(0.3, 3.2, 15)[:, None, None]
    logits[0] = 0.1 * torch.eye(4)[torch.where(turn[0] < 0.25, labels, labels ^ 1)]
    run = record(logits, labels)
    assert not judge(run, "auto").flagged.any()
    assert "gradually" in warnings(run)["memorised_at_once"]
