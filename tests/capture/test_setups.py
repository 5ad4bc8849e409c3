"""What cannot be recorded is refused at the first step, and the line that it shows works."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils import data as D
from torch.utils.checkpoint import checkpoint

from lightning_symnoise import CRTCallback, RecordingError
from tests.runs import K, Model, N, dataset, index_of, loader, model_with, rows, trainer

LOGITS = 'return {"loss": loss, "symnoise": {"logits": logits}}'
IDS = 'return {"loss": loss, "symnoise": {"ids": ids}}'


def refusal(model, data=None, **options):
    fitter = trainer(CRTCallback(**options))
    with pytest.raises(RecordingError) as caught:
        fitter.fit(model(), loader() if data is None else data)
    assert fitter.fit_loop.epoch_loop.total_batch_idx == 0
    return str(caught.value)


def recorded(model, data=None):
    crt, module = CRTCallback(), model()
    trainer(crt).fit(module, loader() if data is None else data)
    return crt, module


def with_loss(loss, *keys, **attributes):
    def step(self, batch):
        logits = self.logits(batch[0])
        found = {"logits": logits, "labels": batch[1], "ids": index_of(batch[0])}
        return {"loss": loss(logits, batch[1]), "symnoise": {key: found[key] for key in keys}}

    return model_with(step, **attributes)


def focal(logits, y):
    p = logits.softmax(1).gather(1, y[:, None])
    return -((1 - p) ** 2 * p.log()).mean()


def two_heads(logits, y):
    return F.cross_entropy(logits[:, :2] * 2, y % 2) + F.cross_entropy(logits, y)


def made_up_heads(logits, y):
    return F.cross_entropy(logits[:, :2] * 2, y % 2) + F.cross_entropy(logits[:, 1:], y // 2)


HIDDEN_LOSSES = {
    "squared error": lambda z, y: (z - F.one_hot(y, K)).square().mean(),
    "checkpointed": lambda z, y: checkpoint(F.cross_entropy, z, y, use_reentrant=False),
    "reentrant": lambda z, y: checkpoint(F.cross_entropy, z, y, use_reentrant=True),
}


@pytest.mark.parametrize("name", HIDDEN_LOSSES)
def test_returning_logits_is_enough(name):
    assert LOGITS in refusal(with_loss(HIDDEN_LOSSES[name]))
    crt, module = recorded(with_loss(HIDDEN_LOSSES[name], "logits"))
    assert crt.predictions.equal(module.expected())
    assert crt.report().labels.equal(rows()[1])


def test_compiled_module_with_a_hand_written_loss():
    fitter = trainer(CRTCallback())
    with pytest.raises(RecordingError, match="hand-written"):
        fitter.fit(torch.compile(with_loss(focal)(), backend="eager"), loader())


def test_labels_choose_a_head():
    crt, module = recorded(with_loss(two_heads, "labels"))
    assert crt.predictions.equal(module.expected())


def test_a_head_keeps_its_own_labels():
    x, y = rows()

    def step(self, batch):
        logits = self.logits(batch[0])
        loss = F.cross_entropy(logits.flip(1), batch[1]) + F.cross_entropy(logits, batch[2])
        return {"loss": loss, "symnoise": {"logits": logits.detach()}}

    crt, _ = recorded(model_with(step), loader(D.TensorDataset(x, (y + 1) % K, y)))
    assert crt.report().labels.equal(y)


@pytest.mark.parametrize("row", [1, 20])
def test_blanks_that_are_masked_before_the_loss(row):
    def masked(logits, y):
        return F.cross_entropy(logits[y >= 0], y[y >= 0])

    x, y = rows()
    y[row] = -1
    data = loader(D.TensorDataset(x, y), shuffle=False)
    for keys in ([], ["logits"]):
        crt, module = recorded(with_loss(masked, *keys), data)
        assert crt.predictions.equal(module.expected())
        assert crt.report().labels.equal(y)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.uint16, torch.int32, torch.float64])
def test_labels_of_any_number_type(dtype):
    x, y = rows()
    model = with_loss(lambda logits, labels: focal(logits, labels.long()), "logits")
    crt, _ = recorded(model, loader(D.TensorDataset(x, y.to(dtype))))
    assert crt.report().labels.equal(y)


def test_labels_of_minus_and_plus_one_are_not_blanked_in_silence():
    x, y = rows(classes=2)
    model = with_loss(lambda z, y: F.soft_margin_loss(z[:, 0], y), "logits", outputs=1)
    for labels, warned in (2.0 * y - 1, True), (y.float(), False):
        crt, _ = recorded(model, loader(D.TensorDataset(x, labels)))
        assert ("signed_labels" in [warning.code for warning in crt.report().warnings]) == warned


def from_second_epoch(self, batch):
    return F.cross_entropy(self.logits(batch[0]), batch[1]) if self.current_epoch else None


class LeavesFirstEpoch(Model):
    def on_train_batch_start(self, batch, batch_idx):
        return None if self.current_epoch else -1


@pytest.mark.filterwarnings("ignore:`training_step` returned `None`")
@pytest.mark.parametrize("model", [model_with(from_second_epoch), LeavesFirstEpoch])
def test_a_first_epoch_without_training(model):
    crt, module = recorded(model)
    assert crt.epochs.tolist() == [1, 2]
    assert crt.predictions.equal(module.expected())


def test_labels_are_not_guessed():
    x, y = rows()
    model = with_loss(HIDDEN_LOSSES["squared error"], "logits")
    message = refusal(model, loader(D.TensorDataset(x, y, y % 2)))
    assert '"logits": logits, "labels": labels' in message
    crt, _ = recorded(model, loader(D.TensorDataset(x, y, torch.arange(N))))
    assert crt.report().labels.equal(y)


def test_soft_labels_in_the_dataset_need_their_classes():
    x, y = rows()
    soft = (3 * F.one_hot(y, K) + x[:, 1 : K + 1].sigmoid()).softmax(1)

    def step(self, batch, give=False):
        loss = F.cross_entropy(self.logits(batch[0]), batch[1])
        return {"loss": loss, "symnoise": {"labels": batch[1].argmax(1)} if give else {}}

    data = loader(D.TensorDataset(x, soft))
    assert '{"labels": labels}' in refusal(model_with(step), data)
    crt, module = recorded(model_with(lambda *given: step(*given, True)), data)
    assert crt.predictions.equal(module.expected()) and crt.report().labels.equal(y)


def test_backward_called_directly():
    def step(self, batch, give=False):
        self.optimizers().zero_grad()
        logits = self.logits(batch[0])
        F.cross_entropy(logits, batch[1]).backward()
        self.optimizers().step()
        return {"symnoise": {"logits": logits}} if give else None

    assert "manual_backward" in refusal(model_with(step, automatic_optimization=False))
    crt, module = recorded(model_with(lambda *a: step(*a, True), automatic_optimization=False))
    assert crt.predictions.equal(module.expected())


def test_heads_with_a_backward_pass_each():
    def step(self, batch):
        self.manual_backward(F.cross_entropy(self.net(batch[0])[:, :2], batch[1] % 2))
        self.manual_backward(F.cross_entropy(self.net(batch[0]), batch[1]))

    crt, _ = recorded(model_with(step, automatic_optimization=False))
    assert crt.report().labels.equal(rows()[1])


def spread(z, y, *shape):
    ones = torch.ones(shape)
    grow = (...,) + (None,) * len(shape)
    return z[grow] * ones, y[grow] * ones.long()


def flattened_tokens(z, y):
    z, y = spread(z, y, 4)
    return F.cross_entropy(z.transpose(1, 2).reshape(-1, K), y.flatten())


@pytest.mark.parametrize(
    ("loss", "name"),
    [
        (lambda z, y: F.binary_cross_entropy_with_logits(z, (z > -9).float()), "multi-label"),
        (lambda z, y: F.cross_entropy(*spread(z, y, 4)), "per-token"),
        (flattened_tokens, '"tokens"'),
        (lambda z, y: F.cross_entropy(*spread(z, y, 4, 4)), "per-pixel"),
        (
            lambda z, y: F.binary_cross_entropy_with_logits(*[spread(z, y, 4, 4)[0]] * 2),
            "per-pixel",
        ),
    ],
)
def test_other_tasks_are_refused_by_name_if_one_class_is_asked_for(loss, name):
    assert name in refusal(with_loss(loss), task="multiclass")


class Stream(D.IterableDataset):
    def __init__(self, data=None):
        self.data = dataset() if data is None else data

    def __iter__(self):
        return (self.data[i] for i in torch.randperm(len(self.data)))


class Backwards(D.DataLoader):
    def __iter__(self):
        return reversed(list(super().__iter__()))


def sorting(samples):
    return D.default_collate(sorted(samples, key=lambda sample: float(sample[0][1])))


UNTRACEABLE = {
    "IterableDataset": lambda: D.DataLoader(Stream(), batch_size=8),
    "not a DataLoader": lambda: iter_of(list(loader())),
    "in_order=False": lambda: loader(num_workers=1, in_order=False),
    "way of its own": lambda: Backwards(dataset(), batch_size=8),
    "reordered": lambda: loader(shuffle=False, collate_fn=sorting),
    "drops rows": lambda: loader(
        shuffle=False, collate_fn=lambda samples: D.default_collate(samples[1:])
    ),
}


def iter_of(batches):
    return type("Batches", (), {"__iter__": lambda _: iter(batches)})()


@pytest.mark.parametrize("cause", UNTRACEABLE)
def test_returning_ids_is_enough(cause):
    message = refusal(Model, UNTRACEABLE[cause]())
    assert cause in message
    assert IDS in message
    crt, module = recorded(with_loss(F.cross_entropy, "ids"), UNTRACEABLE[cause]())
    report = crt.report()
    assert report.ids.tolist() == list(range(N))
    assert crt.predictions.equal(module.expected())
    assert report.labels[report.seen].equal(rows()[1][report.seen])


def test_several_loaders():
    model = model_with(lambda m, b: F.cross_entropy(m.net(b["a"][0]), b["a"][1]))
    assert "several loaders" in refusal(model, {"a": loader(), "b": loader()})


def test_a_step_that_reorders_rows():
    model = model_with(lambda m, b: F.cross_entropy(m.net(b[0].flip(0)), b[1].flip(0)))
    assert "reordered" in refusal(model, loader(shuffle=False))


def test_reordering_within_one_class_shows_in_the_inputs():
    data = D.TensorDataset(rows()[0], torch.arange(N) // 13)
    assert "reordered" in refusal(Model, loader(data, shuffle=False, collate_fn=sorting))


def test_a_step_that_renumbers_labels_is_not_reordering():
    data = D.TensorDataset(rows()[0], torch.arange(N) % 2)
    model = model_with(lambda m, b: F.cross_entropy(m.net(b[0]), 1 - b[1]))
    crt, _ = recorded(model, loader(data, shuffle=False))
    assert crt.report().labels.equal(1 - torch.arange(N) % 2)


@pytest.mark.parametrize("stream", [False, True])
def test_string_ids(stream):
    def step(self, batch):
        names = [f"{row}.png" for row in index_of(batch[0]).tolist()]
        loss = F.cross_entropy(self.logits(batch[0]), batch[1])
        return {"loss": loss, "symnoise": {"ids": names}}

    data = D.DataLoader(Stream(), batch_size=8, drop_last=True) if stream else loader()
    torch.manual_seed(0)
    crt, module = recorded(model_with(step), data)
    names = [f"{row}.png" for row in range(N)]
    assert crt.report().ids == (sorted(names) if stream else names)
    assert crt.predictions.equal(module.expected([name[:-4] for name in crt.report().ids]))


def test_misspelt_key():
    model = model_with(
        lambda m, b: {"loss": F.cross_entropy(m.net(b[0]), b[1]), "symnoise": {"label": b[1]}}
    )
    assert "['label']" in refusal(model)


def test_warn_lets_the_run_train_on():
    crt = CRTCallback(on_unsupported="warn")
    fitter = trainer(crt)
    with pytest.warns(UserWarning, match="hand-written") as warned:
        fitter.fit(with_loss(HIDDEN_LOSSES["checkpointed"])(), loader())
    assert sum("CRTCallback" in str(warning.message) for warning in warned) == 1
    assert fitter.global_step == 15
    with pytest.raises(RecordingError, match="hand-written"):
        crt.report()


@pytest.mark.parametrize(
    ("later", "cause"),
    [
        (made_up_heads, "several heads"),
        (lambda z, y: F.cross_entropy(z, (y + 1) % K), "more than one label"),
        (lambda z, y: F.cross_entropy(z[1:], y[1:]), "drops rows"),
        (lambda z, y: F.cross_entropy(nn.ZeroPad1d((0, 1))(z), y), "went from 3 to 4"),
    ],
)
def test_a_later_fault_never_stops_training(later, cause):
    def step(self, batch):
        return (later if self.current_epoch else F.cross_entropy)(self.net(batch[0]), batch[1])

    crt = CRTCallback()
    fitter = trainer(crt)
    with pytest.warns(UserWarning, match=cause):
        fitter.fit(model_with(step)(), loader())
    assert fitter.global_step == 15
    assert crt.report_dir is None
    with pytest.raises(RecordingError, match=cause):
        crt.report()
