from dataclasses import replace

import pytest
import torch

from lightning_symnoise._diagnostics import diagnose_run
from lightning_symnoise._diagnostics.common import _listed
from lightning_symnoise._scoring import judge_run, probe
from tests.trainings import digit_probes, digits, record, train


def warnings(run, window="auto", names=None, probes=()):
    return dict(diagnose_run(run, judge_run(run, probes, window), window, names))


@pytest.mark.parametrize("length", [10, 20, 40])
@pytest.mark.parametrize("noise", ["symmetric", "clean"])
def test_good_runs_have_no_warning(noise, length):
    assert warnings(digits(noise)[0].between(0, length), probes=digit_probes(noise)) == {}


def test_one_epoch_without_features_is_too_short():
    assert "too_short" in warnings(digits("symmetric")[0].between(0, 1))


def test_a_slow_run_without_features_is_still_learning():
    run, _ = digits("clean", 5, rate=5e-4, batch=256)
    assert {"still_learning", "memorised_at_once"} & set(warnings(run))
    assert not judge_run(run).actions.relabel.any()


@pytest.mark.parametrize(("width", "classes"), [(20, 2), (32, 5), (300, 4)])
def test_features_that_say_nothing_give_a_warning_and_no_range(width, classes):
    generator = torch.Generator().manual_seed(0)
    labels = torch.randint(classes, (600,), generator=generator)
    features = torch.randn(600, width, generator=generator)
    run, probes = train(features, labels, 40), probe(features, labels, classes)
    assert (run.margins[-1] > 0).float().mean() > 0.95
    assert list(warnings(run, probes=probes)) == ["nothing_learnt"]
    assert not judge_run(run, probes).actions.flagged.any()
    for part in (run.between(0, length) for length in (3, 10, 40)):
        assert {"nothing_learnt", "memorised_at_once"} & set(warnings(part))
        assert judge_run(part).scores.rate_range == (0, 1)


def test_a_record_that_begins_after_memorisation():
    labels = torch.arange(300) % 3
    run = record(6 * torch.eye(3)[labels].expand(10, -1, -1), labels)
    assert list(warnings(replace(run, epochs=run.epochs + 50))) == ["memorised_at_once"]


def test_a_window_that_includes_memorisation_is_given_a_better_one():
    run, _ = digits("symmetric")
    start, stop = judge_run(run).window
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
    assert not judge_run(run).actions.relabel.any()


def test_a_weak_network_is_named_and_relabels_nothing():
    generator = torch.Generator().manual_seed(0)
    truth = torch.arange(3000) % 10
    lean = 1.5 * torch.eye(10)[truth] + torch.randn(3000, 10, generator=generator)
    run = record(lean + 0.3 * torch.randn(20, 3000, 10, generator=generator), truth)
    verdict = judge_run(run)
    assert verdict.scores.rate_range[0] < 0.02
    assert "weak_model" in warnings(run)
    assert not verdict.actions.relabel.any()


def test_a_class_past_the_end_of_the_names_goes_by_its_number():
    assert _listed(torch.tensor([True, False, True]), ["cat"]) == "classes 'cat', 2"
