"""Validation and test steps are read correctly or refused, and are never disturbed."""

import warnings
from types import SimpleNamespace

import pytest
import pytorch_lightning as legacy
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils import data as D

from lightning_symnoise import CRTCallback, RecordingError
from tests.runs import K, Model, N, Witness, index_of, loader, rows, seed, traces, trainer

pytestmark = pytest.mark.filterwarnings("ignore:.*sampler has shuffling enabled")

X, Y = rows(seed=5)


def held(x=X, y=Y, **options):
    return loader(D.TensorDataset(x, y), **{"shuffle": False} | options)


def validating(step, base=Model, **attributes):
    """A model whose validation and test step is ``step(self, x, y)``."""

    def evaluate(self, batch, batch_idx, dataloader_idx=0):
        return step(self, *(batch.values() if isinstance(batch, dict) else batch))

    steps = {"validation_step": evaluate, "test_step": evaluate}
    return type("Custom", (base,), steps | attributes)()


def with_loss(self, x, y):
    self.log("loss", F.cross_entropy(self(x), y))


def with_accuracy(self, x, y):
    self.log("accuracy", (self.net(x).argmax(1) == y).float().mean())


def fitted(module, data=None, train=None, **options):
    crt = CRTCallback(save_report=False)
    fitter = trainer(crt, **{"max_epochs": 1} | options)
    fitter.fit(module, train or loader(), held() if data is None else data)
    return crt


def record(crt, split="val", number=0):
    return crt._run.held_out[split, number]


def assert_holds(found, logits, labels=Y, scaled=True):
    """One pass leaves the network's own probabilities, at one temperature if no loss saw them."""
    logits = logits.detach().reshape(len(labels), -1)
    if not scaled:
        seen = found.top_k.probabilities.double().log().std(1).sum()
        logits = logits * float(seen / logits.std(1).sum())
    expected = (F.pad(logits, (1, 0)) if logits.shape[1] == 1 else logits).softmax(1)
    assert not isinstance(found, str), found
    assert found.labels.equal(labels)
    listed = expected.gather(1, found.top_k.classes.long())
    torch.testing.assert_close(found.top_k.probabilities, listed)
    torch.testing.assert_close(listed, expected.topk(listed.shape[1]).values)
    own = expected.gather(1, labels.clamp(min=0)[:, None])[:, 0] * (labels >= 0)
    torch.testing.assert_close(found.own, own)


def two_losses(self, x, y):
    logits = self(x)
    return F.cross_entropy(logits, y) + F.cross_entropy(logits, y, label_smoothing=0.1)


def changed_in_place(self, x, y):
    logits = self(x)
    F.cross_entropy(logits, y)
    logits.zero_()


STEPS = {
    "loss": with_loss,
    "accuracy": with_accuracy,
    "forward called directly": lambda self, x, y: self.forward(x).argmax(1),
    "no module is called": lambda self, x, y: F.nll_loss(self.net.forward(x).log_softmax(1), y),
    "two losses": two_losses,
    "changed in place": changed_in_place,
    "handed over": lambda self, x, y: {"symnoise": {"logits": self(x) / 2 + self(x) / 2}},
}


@pytest.mark.parametrize("name", STEPS)
def test_steps(name):
    module = validating(STEPS[name])
    scaled = name not in ("accuracy", "forward called directly", "handed over")
    assert_holds(record(fitted(module)), module.eval()(X), scaled=scaled)


def test_the_loss_knows_better_than_the_batch_and_the_output():
    module = validating(lambda self, x, y: F.cross_entropy(3 * self(x), y - 1))
    assert_holds(record(fitted(module, held(y=Y + 1))), 3 * module.eval()(X))


def test_probabilities_as_output():
    module = validating(lambda self, x, y: self(x), forward=lambda self, x: self.net(x).softmax(1))
    assert_holds(record(fitted(module)), module.eval().net(X), scaled=False)


@pytest.mark.parametrize("loss", [False, True])
def test_dict_batches_and_hugging_face_outputs(loss):
    def forward(self, x, labels):
        logits = self.net(x)
        return SimpleNamespace(logits=logits, loss=loss and F.cross_entropy(logits, labels))

    module = validating(lambda self, x, y: self(x, y) and None, forward=forward)
    data = loader([{"x": x, "labels": y} for x, y in zip(X, Y, strict=True)], shuffle=False)
    assert_holds(record(fitted(module, data)), module.eval().net(X), scaled=loss)


ONE_LOGIT = {
    "logits": lambda self, x, y: F.binary_cross_entropy_with_logits(self.net(x)[:, 0], y),
    "probabilities": lambda self, x, y: F.binary_cross_entropy(self(x), y),
    "logits, no loss": lambda self, x, y: self.net(x),
    "probabilities, no loss": lambda self, x, y: self(x),
}


@pytest.mark.parametrize("name", ONE_LOGIT)
def test_one_logit(name):
    module = validating(ONE_LOGIT[name], outputs=1, forward=lambda s, x: s.net(x)[:, 0].sigmoid())
    with torch.no_grad():
        module.net[-1].bias -= module.eval().net(X).mean()
    crt = CRTCallback()
    trainer(crt).test(module, held(y=(Y > 0).float()), verbose=False)
    assert_holds(record(crt, "test"), module.eval().net(X), (Y > 0).long())


@pytest.mark.parametrize("first_blank", [0, 20])
@pytest.mark.parametrize("masked", [False, True])
def test_blank_labels(masked, first_blank):
    def step(self, x, y):
        kept = y >= 0 if masked else slice(None)
        return F.cross_entropy(self(x)[kept], y[kept], ignore_index=-1)

    labels, module = Y.clone(), validating(step)
    labels[first_blank::5] = -1
    assert_holds(record(fitted(module, held(y=labels))), module.eval()(X), labels)


def test_many_classes_keep_ten_places():
    module, labels = validating(with_loss, outputs=500), torch.arange(N) * 13
    found = record(fitted(module, held(y=labels)))
    assert found.top_k.classes.shape == (N, 10)
    assert_holds(found, module.eval()(X), labels)


@pytest.mark.parametrize("options", [{}, {"num_workers": 1, "persistent_workers": True}])
def test_shuffled_subsets(options):
    ids, module = torch.arange(N - 1, 5, -2), validating(with_loss)
    data = loader(D.Subset(D.TensorDataset(X, Y), ids), **options)
    found = record(fitted(module, data))
    assert found.row_index.ids.equal(ids)
    assert_holds(found, module.eval()(X[ids]), Y[ids])
    assert type(data) is D.DataLoader


def test_several_loaders_and_one_that_cannot_be_read():
    module = validating(lambda self, x, y: self(x))
    crt = fitted(module, [held(), held(y=Y + 0.5), held(X[:9], Y[:9], shuffle=True)])
    assert_holds(record(crt), module.eval()(X), scaled=False)
    assert "whole numbers" in record(crt, number=1)
    assert_holds(record(crt, number=2), module(X[:9]), Y[:9], scaled=False)


def test_the_sanity_check_and_unreached_rows_do_not_count():
    module = validating(with_loss)
    found = record(fitted(module, limit_val_batches=2))
    assert found.seen.equal(torch.arange(N) < 16)
    torch.testing.assert_close(
        found.top_k.of(Y)[:16], module.eval()(X).softmax(1)[range(16), Y[:16]]
    )
    assert not fitted(module, check_val_every_n_epoch=2)._run.held_out


class Stream(D.IterableDataset):
    def __iter__(self):
        return zip(X.flip(0), Y.flip(0), strict=True)


def test_a_stream_with_ids():
    def step(self, x, y):
        with_loss(self, x, y)
        return {"symnoise": {"ids": [f"{row:02}" for row in index_of(x).tolist()]}}

    module = validating(step)
    found = record(fitted(module, D.DataLoader(Stream(), batch_size=8)))
    assert found.row_index.ids == [f"{row:02}" for row in range(N)]
    assert_holds(found, module.eval()(X))


def test_the_legacy_namespace():
    module = validating(with_loss, type("Old", (Witness, legacy.LightningModule), {}))
    assert_holds(record(fitted(module, namespace=legacy)), module.eval()(X))


class Attending(Model):
    def __init__(self):
        super().__init__()
        self.encoder = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.net = nn.Sequential(nn.Linear(5, 32), nn.Unflatten(1, (4, 8)))
        self.head = nn.Linear(8, K)

    def logits(self, x):
        return self.head(self.encoder(self.net(x)).mean(1))


def test_attention_keeps_its_fast_path(monkeypatch):
    fast, calls = torch._transformer_encoder_layer_fwd, []
    monkeypatch.setattr(torch, fast.__name__, lambda *args: calls.append(1) or fast(*args))
    module = validating(lambda self, x, y: F.cross_entropy(self.logits(x), y), Attending)
    found = record(fitted(module, num_sanity_val_steps=0))
    assert len(calls) == 5
    assert_holds(found, module.eval().logits(X), scaled=False)


@pytest.mark.parametrize("part", ["module", "network", "method"])
def test_compiled_steps_are_compiled_no_more_often(part):
    def graphs(*callbacks):
        torch.compiler.reset()
        built, module = [], validating(lambda self, x, y: F.cross_entropy(self(x), y))
        options = {"backend": lambda graph, _: built.append(1) or graph, "fullgraph": True}
        module.note, whole = lambda *_: None, module
        if part == "module":
            whole = torch.compile(module, **options)
        elif part == "network":
            module.net = torch.compile(module.net, **options)
        else:
            module.forward = torch.compile(module.forward, **options)
        trainer(*callbacks, max_epochs=1).fit(whole, loader(drop_last=True), held(X[:32], Y[:32]))
        return len(built), module

    crt = CRTCallback(save_report=False)
    (plain, _), (watched, module) = graphs(), graphs(crt)
    assert watched == plain
    assert_holds(record(crt), module.eval().net(X[:32]), Y[:32], scaled=part != "network")


class Batches:
    def __iter__(self):
        return iter(held())


def reversing(samples):
    return D.default_collate(samples[::-1])


REFUSED = {
    "nothing": (lambda self, x, y: None, held, "0 outputs"),
    "two views": (lambda self, x, y: self(x) + self(-x), held, "2 outputs"),
    "two heads": (
        lambda self, x, y: F.cross_entropy(self(x), y % 2) + F.cross_entropy(self(-x), 2 - y),
        held,
        "several heads",
    ),
    "stream": (with_loss, lambda: D.DataLoader(Stream(), batch_size=8), "IterableDataset"),
    "batches": (with_loss, Batches, "not a DataLoader"),
    "reordered": (with_loss, lambda: held(collate_fn=reversing), "reordered"),
    "dropped rows": (lambda self, x, y: with_loss(self, x[1:], y[1:]), held, "7 predictions"),
    "labels that change": (
        lambda self, x, y: with_loss(self, x, (y + self.current_epoch) % K),
        held,
        "two labels",
    ),
    "a wrong key": (lambda self, x, y: {"symnoise": {"logit": x}}, held, "keys among"),
}


@pytest.mark.parametrize("name", [*REFUSED, None])
def test_training_never_notices(name):
    step, data, cause = REFUSED.get(name, (with_loss, lambda: held(shuffle=True), None))

    def run(*callbacks):
        seed()
        module, fitter = validating(step), trainer(*callbacks, max_epochs=2, val_check_interval=2)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            fitter.fit(module, loader(), data())
        assert not any(part._forward_hooks for part in module.modules())
        assert not {"validation_step", "process_dataloader"} & set(vars(fitter.strategy))
        return traces(module), fitter.callback_metrics.get("loss"), [str(w.message) for w in caught]

    crt = CRTCallback()
    assert run(crt) == run()
    assert len(crt.report()) == N
    if cause is None:
        assert record(crt).seen.all()
    else:
        with pytest.raises(RecordingError, match=cause) as refusal:
            crt.report(split="val")
        assert "training_step" not in str(refusal.value)


def test_labels_that_training_alters_are_not_taken_from_the_batch():
    def training_step(self, batch, batch_idx):
        return F.cross_entropy(self(batch[0]), batch[1].clamp(max=1))

    crt = fitted(validating(with_accuracy, training_step=training_step), train=held())
    assert "changes the batch's labels" in record(crt)


def test_an_embedding_is_not_taken_for_logits():
    crt = CRTCallback()
    trainer(crt).test(validating(lambda self, x, y: self(x), outputs=16), held(), verbose=False)
    assert "16 numbers" in record(crt, "test")


def test_no_value_is_read_after_the_first_step():
    class Watch(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            used.add(func.overloadpacket.__name__)
            return func(*args, **kwargs or {})

    class Watched(CRTCallback):
        def on_validation_batch_end(self, trainer, module, outputs, batch, batch_idx, **kwargs):
            if not batch_idx:
                return super().on_validation_batch_end(trainer, module, outputs, batch, batch_idx)
            with Watch(), pytest.MonkeyPatch.context() as patch:
                for name in ("tolist", "numpy", "cpu"):
                    patch.setattr(torch.Tensor, name, None)
                return super().on_validation_batch_end(trainer, module, outputs, batch, batch_idx)

    used, crt, module = set(), Watched(), validating(lambda self, x, y: F.cross_entropy(self(x), y))
    trainer(crt).validate(module, held(X.repeat(8, 1), Y.repeat(8), batch_size=1), verbose=False)
    assert record(crt).seen.all()
    assert "topk" in used
    assert not used & {"item", "_local_scalar_dense", "is_nonzero", "nonzero", "equal", "allclose"}
