"""Runs and datasets unlike a tidy benchmark's: each gives the right result or a fitting warning."""

import lightning as L
import pytest
import torch
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from lightning_symnoise import CRTCallback, HSTEnsemble, NoiseReport, Relabelled, audit
from lightning_symnoise.functional import symmetric_noise
from lightning_symnoise.report import Action
from tests.runs import trainer
from tests.trainings import blobs, f1

PIXELS, DIGITS = map(torch.from_numpy, load_digits(return_X_y=True))
PIXELS = PIXELS.float() / 16


def mlp(width, outputs):
    return nn.Sequential(nn.Linear(width, 64), nn.ReLU(), nn.Linear(64, outputs))


class Net(L.LightningModule):
    def __init__(self, width, classes, rate=1e-3, weights=None, unfreeze=0, decay=False):
        super().__init__()
        self.net, self.loss = mlp(width, classes), nn.CrossEntropyLoss(weights)
        self.rate, self.unfreeze, self.decay = rate, unfreeze, decay

    def on_train_epoch_start(self):
        self.net[0].requires_grad_(self.current_epoch >= self.unfreeze)

    def training_step(self, batch, _):
        return self.loss(self.net(batch[0]), batch[1])

    def validation_step(self, batch, _):
        self.loss(self.net(batch[0]), batch[1])

    def configure_optimizers(self):
        if not self.decay:
            return torch.optim.Adam(self.parameters(), self.rate)
        optimizer = torch.optim.SGD(self.parameters(), 0.1, momentum=0.9)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 4, 0.2)]


def fit(x, labels, epochs=12, seed=0, shuffle=True, validation=(), crt=None, **options):
    torch.manual_seed(seed)
    crt, data = crt or CRTCallback(save_report=False), TensorDataset(x, labels)
    model = Net(x.shape[1], int(labels.max()) + 1, **options)
    trainer(crt, max_epochs=epochs).fit(model, DataLoader(data, 64, shuffle), list(validation))
    return crt


def holds(report, truth, slack=0.0):
    low, high = report.noise_rate_range
    return low - slack <= float((report.labels != truth).double().mean()) <= high + slack


def changes(report):
    return int(((report.action == Action.RELABEL) | (report.action == Action.DROP)).sum())


def codes(report):
    return [warning.code for warning in report.warnings]


def test_a_small_head_that_memorises_wide_embeddings():
    truth = torch.arange(1_000) % 10
    labels = symmetric_noise(truth, 0.15)
    crt = fit(blobs(truth, 384, 0.25), labels, 30)
    assert (crt.predictions[-1] == labels).all()
    assert holds(crt.report(), truth) and f1(crt.report().flagged, labels != truth) > 85
    assert crt.report((2, 6)).noise_rate == crt.report().noise_rate


@pytest.mark.parametrize("seed", range(3))
def test_few_flips_between_two_classes_that_overlap(seed):
    truth = torch.arange(1_160) % 2
    assert holds(
        fit(blobs(truth, 100, 0.22), symmetric_noise(truth, 0.03, seed=seed), seed=seed).report(),
        truth,
    )


@pytest.mark.parametrize(("rate", "options"), [(0.03, {"unfreeze": 6}), (0.2, {"decay": True})])
def test_unfreezing_and_step_decay(rate, options):
    labels = symmetric_noise(DIGITS, rate)
    report = fit(PIXELS, labels, **options).report()
    assert holds(report, DIGITS) and f1(report.flagged, labels != DIGITS) > 80


def test_a_long_tail_with_class_weights():
    kept = torch.rand(len(DIGITS), generator=torch.Generator().manual_seed(0)) < 0.1 ** (DIGITS / 9)
    labels = symmetric_noise(DIGITS[kept], 0.03)
    report = fit(PIXELS[kept], labels, 30, weights=1 / labels.bincount()).report()
    assert f1(report.flagged, labels != DIGITS[kept]) > 75


def test_a_loader_that_is_sorted_by_class():
    order = DIGITS.argsort(stable=True)
    labels = symmetric_noise(DIGITS[order], 0.17)
    report = fit(PIXELS[order], labels, shuffle=False).report()
    assert codes(report)[0] == "sorted_by_class"
    assert changes(report) == 0 and report.noise_rate_range == (0, 1)
    assert not fit(PIXELS, symmetric_noise(DIGITS, 0.17), shuffle=False).report().warnings


@pytest.mark.parametrize("seed", range(3))
def test_few_easy_rows(seed):
    truth = torch.arange(256) % 4
    labels = symmetric_noise(truth, 0.21, seed=seed)
    assert f1(fit(blobs(truth), labels, seed=seed).report().flagged, labels != truth) > 90


def test_validation_labels_of_a_model_that_learnt_noise():
    labels = symmetric_noise(DIGITS, 0.2)
    held = DataLoader(TensorDataset(PIXELS[::3], labels[::3]), 256)
    rest = torch.arange(len(labels)) % 3 > 0
    report = fit(PIXELS[rest], labels[rest], 20, validation=[held], rate=3e-3).report(split="val")
    assert holds(report, DIGITS[::3]) and f1(report.flagged, (labels != DIGITS)[::3]) > 85


def test_a_longer_run_gives_much_the_same_verdict():
    labels = symmetric_noise(DIGITS, 0.1)
    early, late = (fit(PIXELS, labels, epochs, rate=1e-2).report() for epochs in (4, 30))
    assert f1(early.flagged, late.flagged) > 92


@pytest.mark.parametrize("seed", range(3))
def test_true_outcomes_that_features_predict_only_in_part(seed):
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(900, 6, generator=generator)
    odds = 2.5 * x[:, 0].sign() * 0.6 + x[:, 1] - 0.6
    outcomes = (torch.rand(900, generator=generator) < odds.sigmoid()).long()
    assert changes(audit(x, outcomes, seed=seed, progress=False)) == 0


def test_forty_rows_are_only_reviewed():
    truth = torch.arange(40) % 2
    assert changes(audit(blobs(truth, 384, 0.12), truth, progress=False)) == 0


@pytest.mark.parametrize("seed", range(2))
def test_ninety_rows(seed):
    truth = torch.arange(90) % 3
    labels = torch.where(torch.arange(90) < 11, (truth + 1 + torch.arange(90) % 2) % 3, truth)
    report = audit(blobs(truth, 384, 0.3), labels, seed=seed, progress=False)
    assert report.flagged[:11].sum() >= 8 and holds(report, truth)


def test_hidden_positives_of_a_very_rare_class():
    truth = (torch.arange(10_020) < 20).long()
    labels = truth.index_fill(0, torch.arange(3), 0)
    report = fit(blobs(truth, 16, 2.0), labels, 3).report()
    assert report.flagged[:3].all() and report.flagged.sum() <= 6


def test_two_swapped_columns_of_probabilities():
    truth = torch.arange(1_200) % 6
    chances = cross_val_predict(LogisticRegression(), blobs(truth), truth, method="predict_proba")
    report = NoiseReport.from_probabilities(chances[:, [1, 0, 2, 3, 4, 5]], truth)
    assert "class_mostly_flagged" in codes(report) and changes(report) == 0


def test_a_linear_model_that_is_sure_and_wrong_about_a_subgroup():
    truth = (torch.arange(3_000) % 5 == 0).long()
    x = torch.randn(3_000, 2, generator=torch.Generator().manual_seed(0))
    x[:, 0] += 6 * truth + 9 * (torch.arange(3_000) % 25 == 1)
    chances = cross_val_predict(LogisticRegression(), x, truth, method="predict_proba")
    report = NoiseReport.from_probabilities(chances, truth)
    assert "model_misspecified" in codes(report) and changes(report) == 0 and holds(report, truth)


def test_a_pool_on_many_hard_classes():
    torch.manual_seed(0)
    truth = torch.arange(3_000) % 50
    data = TensorDataset(blobs(truth, 48, 0.55), symmetric_noise(truth, 0.2))
    pool = HSTEnsemble.from_seeds(lambda outputs: mlp(48, outputs), 50, n=2, save_report=False)
    trainer(max_epochs=12).fit(pool, DataLoader(data, 64, shuffle=True))
    assert holds(pool.report(), truth)


@pytest.mark.parametrize("answers", [1, 2, 5])
def test_few_answers_change_little(answers):
    truth = torch.arange(800) % 3
    report = fit(blobs(truth, 8, 0.8), symmetric_noise(truth, 0.1), 5).report()
    for seed in range(6):
        rows = report.spot_check(answers, seed)
        for said in (report.labels[rows], (report.labels[rows] + 1) % 3):
            after = report.calibrate(rows, said)
            assert after.noise_rate == pytest.approx(report.noise_rate, abs=0.025 * answers)
            assert (after.flagged != report.flagged).sum() <= 0.1 * answers * report.flagged.sum()


def test_relabelled_keeps_a_class_that_is_never_predicted_and_every_row_to_keep():
    truth = torch.arange(1_200) % 3
    x, labels = blobs(truth), symmetric_noise(truth, 0.1).index_fill(0, torch.arange(25), 3)
    report = fit(x, labels).report()
    kept = torch.from_numpy(Relabelled(TensorDataset(x, labels), report).indices)
    assert torch.isin(torch.arange(25), kept).all() and (report.corrected[:25] == 3).all()
    assert torch.isin((report.action == Action.KEEP).nonzero()[:, 0], kept).all()


@pytest.mark.parametrize("options", [{"sweep": True}, {"max_features_mb": 0}])
def test_a_sweep_and_a_run_without_features(options):
    labels = symmetric_noise(DIGITS, 0.2)
    report = fit(
        PIXELS, labels, 20, rate=3e-3, crt=CRTCallback(save_report=False, **options)
    ).report()
    assert holds(report, DIGITS) and f1(report.flagged, labels != DIGITS) > 90


def test_clean_is_said_only_of_a_low_range():
    truth = torch.arange(1_500) % 3
    easy, hard = (fit(blobs(truth, 16, gap), truth, 5).report() for gap in (1.5, 0.4))
    assert "look clean" in str(easy) and easy.noise_rate_range[1] < 0.01
    assert "look clean" not in str(hard) + hard.to_html()
    assert easy.noise_rate_interval is None


def test_random_labels_on_few_wide_rows_are_not_called_clean():
    torch.manual_seed(0)
    assert codes(fit(torch.randn(120, 512), torch.randint(2, (120,)), 5).report()) == [
        "nothing_learnt"
    ]


def test_copies_of_each_row_do_not_hide_its_wrong_label():
    truth = torch.arange(400) % 10
    labels = symmetric_noise(truth, 0.2).repeat(2)
    report = fit(blobs(truth, 384, 0.25).repeat(2, 1), labels, 10).report()
    assert holds(report, truth.repeat(2), 0.02)
    assert f1(report.flagged, labels != truth.repeat(2)) > 80


@pytest.mark.parametrize("model", [GaussianNB(), DecisionTreeClassifier(random_state=0)])
def test_a_classifier_that_is_certain_of_its_own_errors_changes_no_label(model):
    found = cross_val_predict(model, PIXELS.numpy(), DIGITS.numpy(), method="predict_proba")
    report = NoiseReport.from_probabilities(found, DIGITS)
    assert "model_misspecified" in codes(report) and holds(report, DIGITS) and not changes(report)
    assert len(Relabelled(TensorDataset(PIXELS, DIGITS), report)) == len(DIGITS)


def test_the_default_policy_keeps_a_class_that_the_papers_vote_gives_away():
    labels = (torch.arange(1_025) < 25).long()
    data = TensorDataset(torch.zeros(1_025, 4), labels)
    report = fit(*data.tensors, 4, rate=0.02).report("all")
    assert not report.corrected.any()
    assert sum(int(label) for _, label in Relabelled(data, report)) == 25


def test_answers_do_not_flag_every_row_of_a_model_that_learnt_nothing():
    truth = torch.arange(1_500) % 3
    report = NoiseReport.from_probabilities(
        torch.full((1_500, 3), 1 / 3), symmetric_noise(truth, 0.2)
    )
    assert "Best estimate" not in str(report)
    for rows in (report.spot_check(answers) for answers in (39, 40, 100)):
        assert report.calibrate(rows, truth[rows]).flagged.sum() < len(rows)


def test_slow_memorising_without_features_stays_within_the_range():
    torch.manual_seed(0)
    truth, ease = torch.arange(12_000) % 600, torch.randn(12_000)
    labels = symmetric_noise(truth, 0.2)

    class Slow(Net):
        def training_step(self, batch, _):
            rows, given = batch[0][:, 0].long(), batch[1]
            memorised = (
                6 * torch.tensor((self.current_epoch + 0.5) / 6).log() - ease[rows]
            ).sigmoid()
            logits = torch.randn(len(rows), 600)
            logits.scatter_add_(1, truth[rows, None], 8 + 2 * ease[rows, None])
            logits.scatter_add_(1, given[:, None], 16 * memorised[:, None])
            loss = self.net[0].bias.square().sum()
            return {"loss": loss, "symnoise": {"logits": logits, "labels": given}}

    crt, data = (
        CRTCallback(save_report=False),
        TensorDataset(torch.arange(12_000.0)[:, None], labels),
    )
    trainer(crt, max_epochs=12).fit(Slow(1, 600), DataLoader(data, 4_000, shuffle=True))
    assert holds(crt.report(), truth)
