"""Steps and files that could be taken for something that they are not."""

import copy
import pickle

import pytest
import torch
from playwright.sync_api import expect
from torch import nn
from torch.nn import functional as F
from torch.utils.data import TensorDataset

from lightning_symnoise import CRTCallback, NoiseReport, RecordingError
from tests.review.page.conftest import browser, reviewer  # noqa: F401
from tests.tasks.planted import D, K, Module, fit, network, planted, trained
from tests.tasks.test_losses import bce, dice, one_channel, one_hot

# ruff: noqa: F811


def parts_of(module, *fields, **options):
    return fit(module, TensorDataset(*fields), epochs=1, **options).report()._parts


class MeanAndVariance(nn.Module):
    def __init__(self, _):
        super().__init__()
        self.mean, self.variance = nn.Linear(D, 1), nn.Linear(D, 1)

    def forward(self, x):
        return self.mean(x)[:, 0], F.softplus(self.variance(x)[:, 0])


def test_the_mean_is_watched_and_not_the_variance():
    data = planted("regression")
    module = Module("regression", lambda o, y: F.gaussian_nll_loss(o[0], y, o[1]), MeanAndVariance)
    report = fit(module, data.dataset, epochs=8).report()
    assert data.wrong[report.score.argsort()[-12:]].all()


def test_a_term_for_each_output_leaves_none_out():
    def loss(out, y):
        return F.mse_loss(out[:, 0], y[:, 0]) + F.mse_loss(out[:, 1], y[:, 1])

    data, module = planted("regression", 40), Module("regression", loss, lambda t: network(t, 2))
    y = torch.stack([data.true, data.y], 1)
    assert parts_of(module, data.x, y).labels.equal(y.flatten())


def test_of_two_heads_one_must_be_named():
    def loss(out, rent, price):
        return F.mse_loss(out[:, 0], rent) + F.mse_loss(out[:, 1], price)

    data, module = planted("regression", 40), Module("regression", loss, lambda t: network(t, 2))
    rows = [{"x": x, "rent": 2 * true, "price": y} for x, y, true in zip(*data, strict=True)]
    with pytest.raises(RecordingError, match='name="price"'):
        fit(module, rows)
    report = fit(module, rows, callback=CRTCallback(name="price"), epochs=1).report()
    assert report._parts.labels.equal(data.y)


def test_a_flag_beside_the_numbers_hides_none():
    data = planted("regression", 80)
    module = Module("regression", lambda out, y, _: F.mse_loss(out[:, 0], y))
    assert parts_of(module, data.x, data.y, torch.arange(80) > 0).labels.isfinite().sum() >= 79
    flags = torch.arange(80) % 10 > 0
    assert len(parts_of(module, data.x, data.y * flags, flags).rows) == 72
    assert len(parts_of(module, data.x, data.y, flags, loading={"batch_size": 2}).rows) >= 79


def test_a_second_labelling_is_no_mask():
    data = planted("multilabel", 40)
    module = Module("multilabel", lambda out, y, _: bce(out, y))
    assert len(parts_of(module, data.x, data.y * data.true, data.true).rows) == 40 * K


def test_tags_with_time_first_are_refused_and_renumbered_ones_are_not():
    def time_first(out, y):
        return F.cross_entropy(out.transpose(0, 1).reshape(-1, K), y.T.reshape(-1))

    def renumbered(out, y):
        return F.cross_entropy(out.view(-1, K), y.where(y < 0, K - 1 - y).view(-1))

    data = planted("tokens", 40)
    with pytest.raises(RecordingError, match="time is its first"):
        parts_of(Module("tokens", time_first), data.x, data.y)
    found = parts_of(Module("tokens", renumbered), data.x, data.y)
    assert found.labels.long().equal(K - 1 - data.y[data.y >= 0])


def test_tags_that_are_handed_over_are_no_text():
    def loss(out, y):
        handed = {"logits": out, "labels": y}
        return {"loss": F.cross_entropy(out.transpose(1, 2), y), "symnoise": handed}

    assert parts_of(Module("tokens", loss), *planted("tokens", 40)[:2]).task.name == "tokens"


def test_tokens_under_sigmoids_are_no_masks():
    data = planted("tokens", 40)
    with pytest.raises(RecordingError, match="each token or frame"):
        parts_of(Module("tokens", bce), data.x, F.one_hot(data.y.clamp(min=0)).float())


def test_the_words_of_a_document_may_have_boxes():
    data = planted("tokens", 40)
    pairs = zip(data.x, data.y, strict=True)
    rows = [{"input_ids": x, "labels": y, "bbox": torch.ones(len(x), 4)} for x, y in pairs]
    module = Module("tokens", lambda out, y, _: F.cross_entropy(out.transpose(1, 2), y))
    assert fit(module, rows, epochs=1).report().task == "tokens"


def test_masks_under_cutmix_are_refused():
    def loss(out, y):
        return F.cross_entropy(out, torch.cat([y[:, :8], y.roll(1, 0)[:, 8:]], 1))

    with pytest.raises(RecordingError, match="CutMix"):
        parts_of(Module("pixels", loss), *planted("pixels", 40)[:2])


def test_a_last_batch_of_one_may_lose_its_first_axis():
    data = planted("pixels", 41)
    module = Module("pixels", lambda out, y: bce(out.squeeze(), y.squeeze()))
    assert len(parts_of(module, data.x, one_hot(data.y)).rows) == 41 * K


@pytest.mark.parametrize("loss", [bce, lambda out, y: dice(out.sigmoid(), y)])
def test_masks_of_0_and_255_are_judged_and_shown_as_those_of_0_and_1(loss):
    data, reports = planted("pixels", 40), []
    for top in (1, 255):
        module = Module("pixels", lambda out, y, top=top: loss(out, y / top), one_channel)
        masks = (data.y[:, None] % 2).byte() * top
        reports.append(fit(module, TensorDataset(data.x, masks), epochs=3).report())
    assert reports[0].score.equal(reports[1].score)
    for row in range(4):
        assert reports[1]._samples(row).given.tolist() == (data.y[row] % 2).tolist()


def test_masks_are_predicted_where_a_sample_also_has_a_name():
    pairs = zip(*planted("pixels", 8)[:2], strict=True)
    rows = [{"image": x, "mask": y, "name": "a.png"} for x, y in pairs]
    module = Module("pixels", lambda out, y, _: F.cross_entropy(out, y))
    assert fit(module, rows, epochs=1).report()._samples(0).predicted is not None


@pytest.mark.parametrize("task", ["tokens", "pixels"])
def test_a_copy_of_a_report_leaves_the_trainer_behind(task):
    report = trained(task)[1]
    assert b"Trainer" not in pickle.dumps(report)
    assert pickle.loads(pickle.dumps(report)) == copy.deepcopy(report) == report


def of_numbers(data, y):
    ids = [f"{chr(97 + row % 26)}{row}" for row in range(len(y))]
    noise = 0.1 * torch.rand(len(y), generator=torch.Generator().manual_seed(1))
    return NoiseReport.from_probabilities(data.true + noise, y, ids=ids, task="regression")


def test_the_page_takes_no_decisions_that_it_cannot_follow(reviewer):
    data = planted("regression", 120)
    report, row = of_numbers(data, data.y), int(data.wrong.nonzero()[0])
    page = reviewer.open(report)
    reviewer.take(of_numbers(data, data.y + 0.01).decide([row], [None]))
    expect(page.locator("#toast")).to_contain_text("other data")
    (reviewer.folder / "theirs.json").unlink()

    report.decide([row], [0.5]).save_fixes("first.json")
    second = of_numbers(data, data.y.index_fill(0, torch.tensor(row), 0.5)).with_fixes("first.json")
    reviewer.take(second.decide([row], [True]))
    expect(page.locator("#toast")).to_contain_text("1 not applied")
    reviewer.expect_decisions(0)
    assert report.with_fixes(reviewer.download())._edits[row][0][2] == 0.5
