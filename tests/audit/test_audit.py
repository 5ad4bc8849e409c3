import csv
import logging
import signal
import warnings

import numpy as np
import pandas as pd
import pytest
import torch

from lightning_symnoise import NoiseReport, audit
from lightning_symnoise._audit import training
from lightning_symnoise._audit.cross_fitted import CrossFitted
from lightning_symnoise.report import Action

PETS = np.array(["cat", "dog", "emu"], dtype=object)


def blobs(truth, columns=8, spread=1.0):
    generator = np.random.default_rng(0)
    centres = 3 * generator.normal(size=(truth.max() + 1, columns))
    return centres[truth] + spread * generator.normal(size=(len(truth), columns))


def run(features, labels=None, steps=100, **options):
    """An audit on a shorter schedule."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(training, "_FEWEST_STEPS", steps)
        patch.setattr(training, "_EPOCHS", 4)
        return audit(features, labels, **{"progress": False, **options})


def codes(report):
    return {warning.code for warning in report.warnings}


def rows(mask):
    return set(mask.nonzero()[:, 0].tolist())


@pytest.fixture(scope="module")
def table():
    """Rows 0 to 29 are mislabelled, 30 to 35 are blank, and 600 to 606 repeat 0 to 6 rightly."""
    truth = np.arange(600) % 3
    frame = pd.DataFrame(blobs(truth) * np.logspace(-6, 6, 8)).add_prefix("x")
    frame.loc[100::9, "x0"] = np.nan
    frame["shop"] = np.array(["north", "south"])[np.arange(600) % 2]
    frame["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(600) % 7, "D")
    frame["constant"] = 1
    frame["pet"] = PETS[(truth + (np.arange(600) < 30)) % 3]
    frame.loc[30:35, "pet"] = None
    frame = pd.concat([frame, frame[:7].assign(pet=PETS[truth[:7]])], ignore_index=True)
    frame["name"] = [f"row {k}" for k in range(607)]
    return run(frame, frame["pet"], ids=frame["name"]), torch.tensor(np.r_[truth, truth[:7]])


def test_an_untidy_table_gets_its_wrong_labels_fixed(table):
    report, truth = table
    assert rows(report.flagged) == set(range(30))
    assert torch.equal(report.corrected[report.labels >= 0], truth[report.labels >= 0])
    assert report.noise_rate == pytest.approx(30 / 601, abs=0.01)
    assert (report.class_names, report.ids[3], report.source) == (tuple(PETS), "row 3", "audit")
    assert codes(report) == {"conflicting_duplicates", "columns_ignored", "labels_among_features"}


def test_blank_rows_are_kept_and_get_a_suggestion(table):
    report, truth = table
    assert report.labels[30:36].tolist() == [-1] * 6
    assert not report.score[30:36].any() and (report.action[30:36] == Action.KEEP).all()
    assert torch.equal(report.suggested[30:36], truth[30:36])


def test_all_conflicting_duplicates_are_listed_wherever_the_report_goes(table):
    report, truth = table
    assert report.conflicts.tolist() == [*range(7), *[-1] * 593, *range(7)]
    assert "report.conflicts" in "".join(map(str, report.warnings))
    report.save("report.safetensors")
    assert NoiseReport.load("report.safetensors") == report
    asked = report.spot_check(40)
    assert torch.equal(report.calibrate(asked, truth[asked]).conflicts, report.conflicts)
    report.to_csv("report.csv")
    with open("report.csv") as file:
        cells = {int(line["index"]): line["conflict"] for line in csv.DictReader(file)}
    assert [cells[row] for row in (0, 6, 7, 606)] == ["0", "6", "", "6"]


def test_a_group_cannot_vouch_for_its_own_wrong_label():
    groups = np.arange(60).repeat(12)
    truth = np.arange(60) % 2
    # Each group has a signature, by which a network could recall its label.
    signatures = blobs(groups, 60, spread=0.1)
    features = np.c_[blobs(truth[groups], 20), signatures]
    labels = np.where(groups < 3, 1 - truth[groups], truth[groups])
    assert run(features, labels, 200).flagged[:36].sum() < 12
    assert run(features, labels, 200, groups=groups).flagged[:36].sum() > 20


@pytest.mark.parametrize("classes", [(3, 40, 99_000), (7, 200_000, 10**15)])
def test_scattered_classes_and_a_trusted_one(classes):
    truth = np.arange(300) % 3
    labels = np.array(classes)[(truth + ((np.arange(300) < 9) & (truth > 0))) % 3]
    report = run(blobs(truth), labels, 60, trusted_classes=np.array(classes[1:2]))
    assert rows(report.flagged) <= {1, 2, 4, 5, 7, 8} and report.flagged.sum() >= 5
    assert not report.score[labels == classes[1]].any()
    fixed = report.suggested[report.flagged].tolist()
    names = [int(report.class_names[k]) for k in fixed] if report.class_names else fixed
    assert names == [classes[row % 3] for row in sorted(rows(report.flagged))]
    assert str(classes[2]) in str(report)


def test_47_rows_with_a_class_of_one():
    truth = np.r_[np.arange(46) % 2, 2]
    report = run(blobs(truth), np.r_[1, truth[1:]])
    assert rows(report.flagged) - {46} == {0} and report.corrected[46] == 2
    assert "class_never_predicted" in codes(report)


@pytest.mark.parametrize("labels", [[0, 0, 1], [0, 1, 0, 1], [True, None, False, True, False]])
def test_a_handful_of_rows_is_left_alone(labels):
    report = run(np.arange(len(labels)) / 2, labels, 3)
    assert not report.flagged.any() and "nothing_learnt" in codes(report)


def test_one_positive_in_500_is_not_erased():
    truth = (np.arange(4000) % 500 == 0).astype(int)
    assert run(blobs(truth, spread=3), truth == 1).corrected.tolist() == truth.tolist()


def test_features_that_say_nothing_give_a_warning_and_no_list():
    report = run(blobs(np.zeros(300, int)), np.arange(300) % 3)
    assert not report.flagged.any() and "nothing_learnt" in codes(report)


def test_a_hard_subgroup_is_not_relabelled():
    truth = np.arange(900) % 3
    features = blobs(truth)
    features[:150] = blobs(np.zeros(150, int)) + 6  # here the classes look alike
    assert run(features, truth).corrected.tolist() == truth.tolist()


def test_more_than_a_thousand_classes():
    truth = np.arange(1030 * 4) % 1030
    labels = np.r_[truth[:50] + 1, truth[50:]]
    report = run(blobs(truth, 32), labels, 64)
    assert len(rows(report.flagged) ^ set(range(50))) <= 10


@pytest.fixture(scope="module")
def small():
    truth = np.arange(128) % 2
    features, labels = blobs(truth).astype(np.float32), np.r_[1, truth[1:]]
    return features, labels, run(features, labels, 20)


def test_an_audit_leaves_no_trace(small, tmp_path, capfd, caplog):
    features, labels, report = small
    mine, handler = (features.copy(), labels.copy()), signal.getsignal(signal.SIGINT)
    capfd.readouterr()
    state = torch.manual_seed(5).get_state()
    with warnings.catch_warnings(record=True) as caught, caplog.at_level(logging.INFO):
        warnings.simplefilter("always")
        assert run(*mine, 20) == report
    assert torch.equal(torch.get_rng_state(), state)
    assert np.array_equal(mine[0], features) and np.array_equal(mine[1], labels)
    assert signal.getsignal(signal.SIGINT) is handler
    assert (caught, caplog.text, *capfd.readouterr()) == ([], "", "", "")
    assert not list(tmp_path.iterdir())


def test_another_seed_gives_other_scores_and_the_bar_shows(small, capfd, monkeypatch):
    features, labels, report = small
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    assert not torch.equal(run(features, labels, 20, seed=1, progress=True).score, report.score)
    assert "audit" in capfd.readouterr().err


@pytest.mark.parametrize(
    "mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")]
)
def test_the_callers_mode_makes_no_difference(small, mode):
    features, labels, report = small
    torch.set_default_dtype(torch.float64)
    try:
        with mode():
            assert run(torch.tensor(features), torch.tensor(labels), 20) == report
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_ctrl_c_reaches_the_caller(small, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(CrossFitted, "step", interrupted)
    handlers = [signal.getsignal(one) for one in (signal.SIGINT, signal.SIGTERM)]
    with pytest.raises(KeyboardInterrupt):
        run(*small[:2])
    assert [signal.getsignal(one) for one in (signal.SIGINT, signal.SIGTERM)] == handlers


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"labels": []}, "two classes or more"),
        ({"labels": [None] * 6}, "two classes or more"),
        ({"labels": ["a"] * 6}, "two classes or more"),
        ({"labels": range(6)}, "look like ids"),
        ({"features": np.ones((6, 2))}, "same features"),
        ({"groups": ["a"] * 6}, "one group"),
        ({"ids": [1, 2]}, "Expected 6 ids"),
        ({"trusted_classes": [2]}, "trusted_classes holds 2"),
    ],
)
def test_what_cannot_be_audited_is_refused(changes, words):
    with pytest.raises(ValueError, match=words):
        audit(**{"features": np.eye(6), "labels": [0, 1] * 3, **changes})


@pytest.mark.gpu
def test_a_gpu_is_used_and_its_random_stream_is_kept(small):
    features, labels = (torch.tensor(one).cuda() for one in small[:2])
    torch.cuda.reset_peak_memory_stats()
    state, before = torch.cuda.get_rng_state(), torch.cuda.memory_allocated()
    report = run(features, labels)
    assert torch.cuda.max_memory_allocated() > before
    assert torch.equal(torch.cuda.get_rng_state(), state)
    assert rows(report.flagged) == {0}


@pytest.mark.parametrize("device", ["gpu", "cuda:99", "meta", "", 1.5])
def test_a_device_that_cannot_be_used_is_named(small, device):
    with pytest.raises(ValueError, match=r"can't be used .* device= or --device"):
        audit(*small[:2], device=device)


@pytest.mark.gpu
def test_the_current_gpu_stays_the_current_one(small):
    last, current = torch.cuda.device_count() - 1, torch.cuda.current_device()
    report = audit(*small[:2], progress=False, device=f"cuda:{last}")
    assert torch.cuda.current_device() == current and rows(report.flagged) == {0}
