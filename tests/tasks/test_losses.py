"""The task is told from the losses that people write, and the planted errors are found."""

import lightning as L
import pytest
import torch
from sklearn.metrics import average_precision_score
from torch import nn
from torch.nn import functional as F
from torch.utils.data import TensorDataset

from lightning_symnoise import CRTCallback, RecordingError
from tests.tasks.planted import LOSSES, TASKS, WORDS, D, K, Module, fit, network, planted

bce = F.binary_cross_entropy_with_logits


def focal(out, y):
    right = out.sigmoid() * y + (1 - out.sigmoid()) * (1 - y)
    return (bce(out, y, reduction="none") * (1 - right) ** 2).mean()


def asymmetric(out, y):
    p = out.sigmoid()
    return -(y * p.log() + (1 - y) * p**2 * (1.05 - p).clamp(max=1).log()).mean()


def dice(shares, y):
    return 1 - (2 * (shares * y).sum((0, 2, 3)) / ((shares + y).sum((0, 2, 3)) + 1)).mean()


def one_hot(y):
    return F.one_hot(y, K).movedim(-1, 1).float()


def active(out, y):
    return F.cross_entropy(out[y >= 0], y[y >= 0])


def with_holes(filler):
    def change(y):
        holes = torch.rand(y.shape, generator=torch.Generator().manual_seed(1)) < 0.1
        return (y.masked_fill(holes, filler),)

    return change


class Tagger(nn.Module):
    def __init__(self, _):
        super().__init__()
        self.words, self.head = nn.Embedding(WORDS, D), nn.Linear(2 * D, K)
        self.lstm = nn.LSTM(D, 2 * D, batch_first=True)

    def forward(self, x):
        return self.head(self.lstm(self.words(x))[0])


def one_channel(task):
    return network(task, 1)


def first_class(y):
    return ((y % 2 == 0).float()[:, None],)


# The task, the loss, what the dataset makes of its targets, and the network.
PATTERNS = {
    **{task: (task, None, None, None) for task in TASKS},
    "focal": ("multilabel", focal, None, None),
    "asymmetric": ("multilabel", asymmetric, None, None),
    "smoothed tags": (
        "multilabel",
        lambda o, y: bce(o, 0.9 * y + 0.05),
        lambda y: (y.bool(),),
        None,
    ),
    "tags after a sigmoid": (
        "multilabel",
        F.binary_cross_entropy,
        None,
        lambda task: nn.Sequential(network(task), nn.Sigmoid()),
    ),
    "unknown cells left out": (
        "multilabel",
        lambda o, y: bce(o[y >= 0], y[y >= 0]),
        with_holes(-1),
        None,
    ),
    "unknown cells without weight": (
        "multilabel",
        lambda o, y: bce(o, y.nan_to_num(), y.isfinite().float()),
        with_holes(torch.nan),
        None,
    ),
    "classes first": ("tokens", lambda o, y: F.cross_entropy(o.transpose(1, 2), y), None, None),
    "only the labelled tokens": ("tokens", active, None, Tagger),
    "padding by a mask": (
        "tokens",
        lambda o, y, mask: -(o.log_softmax(2).gather(2, y[..., None])[..., 0] * mask).mean(),
        lambda y: (y.clamp(min=0), (y >= 0).long()),
        None,
    ),
    "dice": ("pixels", lambda o, y: dice(o.softmax(1), one_hot(y)), None, None),
    "dice on one-hot masks": (
        "pixels",
        lambda o, y: dice(o.softmax(1), y),
        lambda y: (one_hot(y),),
        None,
    ),
    "a sigmoid for each class": ("pixels", bce, lambda y: (one_hot(y),), None),
    "one mask": ("pixels", lambda o, y: bce(o, y) + dice(o.sigmoid(), y), first_class, one_channel),
    "a mask of 0 and 255": (
        "pixels",
        lambda o, y: bce(o[:, 0], y / 255),
        lambda y: (255 * (y % 2).byte(),),
        one_channel,
    ),
    "void pixels": (
        "pixels",
        lambda o, y: F.cross_entropy(o, y, ignore_index=255),
        lambda y: (y.index_fill(2, torch.tensor([0, 1]), 255),),
        None,
    ),
    "masks flipped in the step": (
        "pixels",
        lambda o, y: F.cross_entropy(o.flip(3), y.flip(2)),
        None,
        None,
    ),
    "l1": ("regression", lambda o, y: F.l1_loss(o[:, 0], y), None, None),
    "huber": ("regression", F.huber_loss, lambda y: (y[:, None],), None),
    "squares by hand": (
        "regression",
        lambda o, y, _: ((o[:, 0] - y) ** 2).mean(),
        lambda y: (y, torch.arange(len(y))),
        None,
    ),
    "scaled in the step": (
        "regression",
        lambda o, y: F.mse_loss(o[:, 0], (y - 500) / 100),
        lambda y: (500 + 100 * y,),
        None,
    ),
    "two outputs": (
        "regression",
        F.smooth_l1_loss,
        lambda y: (torch.stack([y, -2 * y], 1),),
        lambda task: network(task, 2),
    ),
}


@pytest.mark.parametrize("name", PATTERNS)
def test_the_planted_errors_come_first_in_training_and_validation(name):
    task, loss, change, net = PATTERNS[name]
    splits = {"train": planted(task), "val": planted(task, 120, seed=1)}
    datasets = (
        TensorDataset(data.x, *(change(data.y) if change else [data.y])) for data in splits.values()
    )
    callback = fit(Module(task, loss, net), *datasets)
    for split, data in splits.items():
        report = callback.report(split=split)
        assert report.task == task
        assert average_precision_score(data.wrong, report.score) > 0.7


@pytest.mark.parametrize("task", TASKS)
def test_training_is_bit_identical(task):
    data, modules = planted(task).dataset, []
    for callback in (CRTCallback(), L.Callback()):
        modules.append(Module(task))
        fit(modules[-1], data, data, callback, epochs=2)
    assert all(map(torch.equal, *(module.parameters() for module in modules)))


def test_unknown_cells_are_never_findings():
    data = planted("multilabel")
    (y,) = with_holes(0)(data.y)
    known = with_holes(-1)(data.y)[0] >= 0
    module = Module("multilabel", lambda out, y, known: bce(out, y, known.float()))
    found = fit(module, TensorDataset(data.x, y, known)).report().findings()
    assert len(found) > 10
    assert known[found["index"].tolist(), found["part"].tolist()].all()


def test_values_are_suggested_on_the_datasets_own_scale():
    data = planted("regression")
    module = Module("regression", PATTERNS["scaled in the step"][1])
    found = fit(module, TensorDataset(data.x, 500 + 100 * data.y)).report().findings()[:15]
    true = 500 + 100 * data.true[found["index"].tolist()]
    assert (found["suggested"] - true.numpy()).abs().median() < 25


def test_tags_are_told_from_classes_when_the_first_batch_has_one_for_each_row():
    data = planted("multilabel")
    y = F.one_hot(data.y.argmax(1), K).float()
    assert (
        fit(Module("multilabel"), TensorDataset(data.x, y), epochs=1).report().task == "multiclass"
    )
    y[7] = 1
    callback = fit(
        Module("multilabel"), TensorDataset(data.x, y), epochs=1, loading={"batch_size": 8}
    )
    assert callback.report().task == "multilabel"


def test_soft_targets_ask_for_the_task_and_then_work():
    data = planted("multilabel")
    soft = TensorDataset(data.x, (data.y - 0.3 * torch.rand(data.y.shape)).abs())
    with pytest.raises(RecordingError, match='task="multilabel"'):
        fit(Module("multilabel"), soft)
    report = fit(Module("multilabel"), soft, callback=CRTCallback(task="multilabel")).report()
    assert average_precision_score(data.wrong, report.score) > 0.7


def test_tags_under_mixup_are_refused():
    module = Module("multilabel", lambda out, y: bce(out, 0.7 * y + 0.3 * y.roll(1, 0)))
    with pytest.raises(RecordingError, match="mixup"):
        fit(module, planted("multilabel").dataset)


@pytest.mark.parametrize("kind", ["next word", "labels", "masked"])
def test_a_language_model_is_refused_by_name(kind):
    x = planted("tokens").x.clamp(min=2)
    hidden = torch.rand(x.shape, generator=torch.Generator().manual_seed(0)) < 0.15
    fields = {
        "next word": (x,),
        "labels": (x, x),
        "masked": (x.masked_fill(hidden, 1), x.masked_fill(~hidden, -100)),
    }[kind]

    class Model(Module):
        def training_step(self, batch):
            out, y = self(batch[0]), batch[-1]
            out, y = (out, y) if kind == "masked" else (out[:, :-1], y[:, 1:])
            return F.cross_entropy(out.flatten(0, 1), y.flatten())

    with pytest.raises(RecordingError, match="language-model"):
        fit(Model("tokens", net=lambda task: network(task, WORDS)), TensorDataset(*fields))


def test_detection_is_refused_by_name():
    items = [{"image": x, "boxes": torch.rand(K)} for x in planted("regression").x]
    with pytest.raises(RecordingError, match="object detection"):
        fit(Module("multilabel", F.smooth_l1_loss), items)


def test_an_autoencoder_has_no_labels():
    class Autoencoder(Module):
        def training_step(self, batch):
            return F.mse_loss(self(batch[0]), batch[0])

    module = Autoencoder("regression", net=lambda task: network(task, D))
    with pytest.raises(RecordingError, match="No term of the loss"):
        fit(module, planted("regression").dataset)


def test_rows_that_the_step_reorders_are_refused():
    module = Module("regression", lambda out, y: LOSSES["regression"](out.flip(0), y.flip(0)))
    with pytest.raises(RecordingError, match='"ids"'):
        fit(module, planted("regression").dataset)


def test_a_wrong_task_is_refused_with_the_shapes():
    with pytest.raises(RecordingError, match=r'\[40, 4\].*task="pixels"'):
        fit(Module("multilabel"), planted("multilabel").dataset, None, CRTCallback(task="pixels"))


@pytest.mark.parametrize("option", [{"window": "all"}, {"trusted_classes": [0]}])
def test_options_for_single_labels_are_refused_at_the_first_step(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        fit(Module("tokens"), planted("tokens").dataset, None, CRTCallback(**option))
