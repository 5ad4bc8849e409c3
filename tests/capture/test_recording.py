"""Each set-up is recorded exactly, and trains as it would without the callback."""

import copy
import pickle
from types import SimpleNamespace

import lightning as L
import numpy as np
import pytest
import pytorch_lightning as legacy
import torch
from lightning.pytorch.callbacks import BatchSizeFinder
from lightning.pytorch.tuner import Tuner
from torch.nn import functional as F
from torch.utils import data as D
from torch.utils._python_dispatch import TorchDispatchMode

from lightning_symnoise import CRTCallback
from tests.runs import (
    K,
    Model,
    N,
    Witness,
    dataset,
    index_of,
    loader,
    model_with,
    rows,
    seed,
    traces,
    trainer,
)


def check(model=Model, data=loader, *, classes=K, others=(), wrap=lambda m: m, **options):
    def fit(*callbacks):
        seed()
        module = model()
        trainer(*others, *callbacks, **options).fit(wrap(module), data())
        return module

    plain = traces(fit())
    crt = CRTCallback(save_report=False)
    module = fit(crt)
    assert traces(module) == plain
    report = crt.report()
    expected = module.expected(report.ids)
    assert crt.predictions.equal(expected)
    assert report.seen.equal((expected >= 0).any(0))
    assert report.labels.equal(rows(classes=classes)[1][report.ids].masked_fill(~report.seen, -1))
    return crt


class RefilledBatches:
    """Hands out one list again and again, as thrifty samplers do."""

    def __iter__(self):
        batch = []
        for indices in torch.randperm(N).split(6):
            batch[:] = indices.tolist()
            yield batch


class OwnGenerator(D.TensorDataset):
    def __init__(self):
        super().__init__(*rows())
        self.augment = SimpleNamespace(generator=np.random.default_rng(0))

    def __getitem__(self, index):
        x, y = super().__getitem__(index)
        return x + torch.eye(5)[1] * (self.augment.generator.normal() + torch.rand(())), y


def stack(samples):
    return D.default_collate(samples)


def some_none(samples):
    return None if len(samples) < 8 else stack(samples)


def started_workers():
    started = loader(num_workers=1, persistent_workers=True)
    next(iter(started))
    return started


LOADERS = {
    "shuffled": loader,
    "in order": lambda: loader(shuffle=False),
    "workers": lambda: loader(num_workers=2),
    "persistent workers": lambda: loader(num_workers=2, persistent_workers=True),
    "workers started before fit": started_workers,
    "workers and a collate function": lambda: loader(num_workers=1, collate_fn=stack),
    "batch sampler without a length": lambda: loader(batch_sampler=RefilledBatches()),
    "batches of tensors": lambda: loader(batch_sampler=torch.randperm(N).split(5)),
    "no automatic batching": lambda: loader(
        batch_size=None, sampler=D.BatchSampler(D.RandomSampler(range(N)), 8, False)
    ),
    "drop_last": lambda: loader(drop_last=True),
    "last batch of one": lambda: loader(batch_size=9),
    "with replacement": lambda: loader(sampler=D.WeightedRandomSampler([1.0] * N, N)),
    "rows never drawn": lambda: loader(sampler=D.SubsetRandomSampler(np.arange(5, 30))),
    "random_split": lambda: loader(D.random_split(dataset(), [30, 7])[0]),
    "nested subsets": lambda: loader(D.Subset(D.Subset(dataset(), range(36, 3, -1)), [9, 2, -1])),
    "own generator": lambda: loader(OwnGenerator(), collate_fn=stack),
    "None batches": lambda: loader(collate_fn=some_none),
}


@pytest.mark.filterwarnings("ignore:train_dataloader yielded None")
@pytest.mark.parametrize("name", LOADERS)
def test_loaders(name):
    check(data=LOADERS[name])


@pytest.mark.filterwarnings("ignore:You requested to overfit")
@pytest.mark.parametrize(
    "options",
    [
        {"accumulate_grad_batches": 3},
        {"precision": "bf16-mixed"},
        {"precision": "64-true"},
        {"limit_train_batches": 2},
        {"overfit_batches": 2},
        {"fast_dev_run": 2},
        {"max_steps": 7},
        {"reload_dataloaders_every_n_epochs": 1},
    ],
    ids=str,
)
def test_trainer_options(options):
    check(**options)


def test_true_bf16_records_the_ties_that_the_loss_saw():
    def step(self, batch):
        logits = self.net(batch[0])
        self.note(batch[0], logits.log_softmax(1))  # eight bits can round two classes to one value
        return F.cross_entropy(logits, batch[1])

    check(model_with(step), precision="bf16-true")


@pytest.mark.parametrize("persistent", [False, True])
def test_shortened_epochs_with_prefetching_workers(persistent):
    check(data=lambda: loader(num_workers=2, persistent_workers=persistent), limit_train_batches=2)


def test_spawned_workers():
    crt, module = CRTCallback(), Model()
    data = loader(num_workers=1, persistent_workers=True, multiprocessing_context="spawn")
    trainer(crt).fit(module, data)
    assert crt.predictions.equal(module.expected())


def test_data_module_that_reloads():
    class Data(L.LightningDataModule):
        def train_dataloader(self):
            return loader()

    check(data=Data, reload_dataloaders_every_n_epochs=1)


def test_loader_made_early_by_the_optimiser():
    def configure_optimizers(self):
        assert self.trainer.estimated_stepping_batches == 15
        return Model.configure_optimizers(self)

    check(type("Early", (Model,), {"configure_optimizers": configure_optimizers}))


def test_legacy_namespace():
    check(type("Legacy", (Witness, legacy.LightningModule), {}), namespace=legacy)


def manual(self, batch):
    optimizer = self.optimizers()
    optimizer.zero_grad()
    self.manual_backward(F.cross_entropy(self.logits(batch[0]), batch[1]))
    self.manual_backward(F.cross_entropy(self.net(batch[0]), batch[1]))
    optimizer.step()


def penalised(self, batch):
    loss = F.cross_entropy(self.logits(batch[0]), batch[1])
    for _ in range(300):
        loss = loss + 1e-6 * self.net[0].weight.square().sum()
    return loss


def with_metric(self, batch):
    logits = self.logits(batch[0])
    self.log("other", F.cross_entropy(logits.flip(1), batch[1]))
    return {"loss": F.cross_entropy(logits, batch[1]) + F.mse_loss(self.net(batch[0]), logits)}


STEPS = {
    "nll_loss": lambda m, b: F.nll_loss(m.logits(b[0]).log_softmax(1), b[1]),
    "smoothing and weights": lambda m, b: F.cross_entropy(
        m.logits(b[0]), b[1], torch.tensor([1.0, 2, 3]), label_smoothing=0.1
    ),
    "per-sample losses": lambda m, b: (
        F.cross_entropy(m.logits(b[0]), b[1], reduction="none").square().mean()
    ),
    "buried under penalties": penalised,
    "two passes and a metric": with_metric,
    "skipped steps": lambda m, b: (
        None if m.trainer.global_step % 4 == 0 else F.cross_entropy(m.logits(b[0]), b[1])
    ),
}


@pytest.mark.filterwarnings("ignore:`training_step` returned `None`")
@pytest.mark.parametrize("name", STEPS)
def test_steps(name):
    check(model_with(STEPS[name]))


def test_manual_optimisation():
    check(model_with(manual, automatic_optimization=False))


def test_lbfgs_keeps_the_first_pass():
    def configure_optimizers(self):
        return torch.optim.LBFGS(self.parameters(), max_iter=3)

    check(type("Closures", (Model,), {"configure_optimizers": configure_optimizers}))


@pytest.mark.parametrize(
    "loss",
    [
        lambda z, y: F.binary_cross_entropy_with_logits(z[:, 0], y.float()),
        lambda z, y: F.binary_cross_entropy_with_logits(z, y[:, None].float()),
        lambda z, y: F.binary_cross_entropy(z.sigmoid()[:, 0], y.float()),
    ],
)
def test_one_logit(loss):
    model = model_with(lambda m, b: loss(m.logits(b[0]), b[1]), outputs=1)
    crt = check(model, lambda: loader(dataset(classes=2), batch_size=9), classes=2)
    assert crt.zero_loss_fractions.shape == (3, 2)


def test_dict_batches_and_hugging_face_outputs():
    def step(self, batch):
        logits = self.logits(batch["input_ids"])
        loss = F.cross_entropy(logits.view(-1, K), batch["labels"].view(-1))
        return SimpleNamespace(loss=loss, logits=logits).loss

    samples = [{"input_ids": x, "labels": y, "text": "a"} for x, y in dataset()]
    check(model_with(step), lambda: loader(samples))


def test_compiled_network():
    class Inner(Model):
        def __init__(self):
            super().__init__()
            self.net = torch.compile(self.net, backend="aot_eager")

    check(Inner, lambda: loader(drop_last=True))


def test_compiled_module():
    check(data=lambda: loader(drop_last=True), wrap=lambda m: torch.compile(m, backend="aot_eager"))


def test_others_may_iterate_and_copy_the_loader():
    class Peek(L.Callback):
        def on_train_batch_start(self, trainer, *_):
            list(trainer.train_dataloader)
            for clone in (copy.copy, lambda item: pickle.loads(pickle.dumps(item))):
                assert type(clone(trainer.train_dataloader)) is D.DataLoader

    check(others=[Peek()])


def test_loader_reused_for_validation_and_left_as_it_was():
    crt, data = CRTCallback(), loader()
    module = type("Validating", (Model,), {"validation_step": lambda *_: None})()
    fitter = trainer(crt, val_check_interval=2)
    before = set(vars(fitter.strategy))
    fitter.fit(module, data, data)
    assert crt.predictions.equal(module.expected())
    assert type(data) is D.DataLoader
    assert "process_dataloader" not in set(vars(fitter.strategy)) - before


def test_learning_rate_search_is_not_recorded():
    crt, module = CRTCallback(), Model()
    module.lr = 0.1
    fitter = trainer(crt)
    Tuner(fitter).lr_find(module, loader(), num_training=20, early_stop_threshold=None)
    module.said.clear()
    fitter.fit(module, loader())
    assert crt.predictions.equal(module.expected())


@pytest.mark.parametrize("blank", [-100, 255])
def test_ignored_targets_are_blank(blank):
    x, y = rows()
    step = lambda m, b: F.cross_entropy(m.logits(b[0]), b[1], ignore_index=blank)  # noqa: E731
    crt, module = CRTCallback(), model_with(step)()
    trainer(crt).fit(module, loader(D.TensorDataset(x, y.index_fill(0, torch.arange(4), blank))))
    report = crt.report(window="all")
    assert crt.predictions.equal(module.expected())
    assert report.labels.tolist() == [-1] * 4 + y[4:].tolist()
    assert not report.flagged[:4].any()
    assert not report.score[:4].any()


@pytest.mark.parametrize("tolerance", [None, 0.9])
def test_zero_loss_fractions_match_a_loop(tolerance):
    zero = {}

    def step(self, batch):
        logits, y = self.logits(batch[0]), batch[1]
        losses = F.cross_entropy(logits, y, reduction="none")
        hits = logits.argmax(1) == y if tolerance is None else losses <= tolerance
        for label, hit in zip(y.tolist(), hits.tolist(), strict=True):
            zero.setdefault((self.current_epoch, label), []).append(hit)
        return losses.mean()

    crt = CRTCallback(zero_loss_tolerance=tolerance)
    trainer(crt).fit(model_with(step)(), loader())
    expected = [[np.mean(zero[epoch, k]) for k in range(K)] for epoch in range(3)]
    np.testing.assert_allclose(crt.zero_loss_fractions, expected, rtol=1e-6)


def test_no_value_is_read_after_the_first_step(monkeypatch):
    """On a GPU, each of these operations would wait for the device."""
    monkeypatch.setattr("lightning_symnoise._capture.buffer._STEPS_AT_ONCE", 1)
    operations = set()

    class Spy(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            operations.add(func.__name__.split(".")[0])
            return func(*args, **kwargs or {})

    class Watched(CRTCallback):
        def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
            if trainer.global_step == 1 or trainer.is_last_batch:
                return super().on_train_batch_end(trainer, module, outputs, batch, batch_idx)
            with Spy():
                super().on_train_batch_end(trainer, module, outputs, batch, batch_idx)

    def step(self, batch):
        loss = F.cross_entropy(self.net(batch[0]), batch[1])
        return {"loss": loss, "symnoise": {"ids": index_of(batch[0])}}

    trainer(Watched()).fit(model_with(step)(), loader())
    assert "logsumexp" in operations
    waiting = {"_local_scalar_dense", "nonzero", "equal", "bincount", "index", "masked_select"}
    assert not operations & waiting


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["32-true", "16-mixed", "bf16-mixed"])
def test_gpu_steps_do_not_wait(precision, monkeypatch):
    monkeypatch.setattr("lightning_symnoise._capture.buffer._STEPS_AT_ONCE", 1)

    class Watched(CRTCallback):
        def on_train_batch_end(self, trainer, *args):
            checked = trainer.global_step > 1 and not trainer.is_last_batch
            torch.cuda.set_sync_debug_mode("error" if checked else "default")
            super().on_train_batch_end(trainer, *args)
            torch.cuda.set_sync_debug_mode("default")

    crt, module = Watched(), Model()
    trainer(crt, accelerator="cuda", devices=1, precision=precision).fit(module, loader())
    assert crt.predictions.equal(module.expected())


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["32-true", "16-mixed", "bf16-mixed"])
def test_gpu_compiled_module(precision):
    crt, module = CRTCallback(), Model()
    fitter = trainer(crt, accelerator="cuda", devices=1, precision=precision)
    fitter.fit(torch.compile(module), loader(drop_last=True))
    assert crt.predictions.equal(module.expected())


@pytest.mark.parametrize("order", [1, -1])
def test_a_batch_size_finder_with_a_validation_loader(order):
    class Sized(Model):
        batch_size = 2

        def train_dataloader(self):
            return loader(batch_size=self.batch_size)

        def val_dataloader(self):
            return loader(batch_size=self.batch_size, shuffle=False)

        def validation_step(self, batch, batch_idx):
            F.cross_entropy(self(batch[0]), batch[1])

        def on_train_start(self):
            self.said = {}

    crt, module = CRTCallback(), Sized()
    trainer(*[crt, BatchSizeFinder(max_trials=2)][::order]).fit(module)
    assert crt.predictions.equal(module.expected())
    assert crt.report(split="val").labels.equal(rows()[1])
