"""Several heads, each watched by a callback of its own."""

import lightning as L
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils import data as D

from lightning_symnoise import CRTCallback, NoiseReport, RecordingError
from tests.capture.test_setups import focal
from tests.runs import K, Model, loader, rows, trainer

X, COLOUR = rows()
SHAPE = rows(seed=1)[1]
TUPLES = D.TensorDataset(X, COLOUR, SHAPE)
DICTS = [{"x": x, "hue": one, "form": other} for x, one, other in TUPLES]


class TwoHeads(Model):
    shape_loss, returns = staticmethod(F.cross_entropy), False

    def __init__(self):
        super().__init__()
        self.net = nn.Linear(5, 8)
        self.colour_head, self.shape_head = nn.Linear(8, K), nn.Linear(8, K)

    def forward(self, x):
        return self.colour_head(self.net(x)), self.shape_head(self.net(x))

    def training_step(self, batch, batch_idx):
        x, colour, shape = batch.values() if isinstance(batch, dict) else batch
        first, second = self(x)
        if self.training:
            self.note(x, second)
        given = {"a": {"logits": first}, "b": {"logits": second}} if self.returns else {}
        loss = F.cross_entropy(first, colour) + self.shape_loss(second, shape)
        return {"loss": loss, "symnoise": given}

    validation_step = training_step


@pytest.mark.parametrize(
    ("names", "data", "changes"),
    [
        (("colour", "shape"), TUPLES, {}),
        (("hue", "form"), DICTS, {}),
        (("a", "b"), TUPLES, {"returns": True}),
    ],
)
def test_a_name_picks_its_head(names, data, changes):
    first, second = (CRTCallback(name=name) for name in names)
    run, module = trainer(second, first), type("Custom", (TwoHeads,), changes)()
    run.fit(module, loader(data), loader(data, shuffle=False))
    run.save_checkpoint("last.ckpt")
    assert second.predictions.equal(module.expected())
    for crt, name, labels in zip((first, second), names, (COLOUR, SHAPE), strict=True):
        assert crt.report().labels.equal(labels) and crt.report(split="val").labels.equal(labels)
        assert crt.report_dir.endswith(f"symnoise-{name}")
        assert f"{name}/noise_rate" in run.callback_metrics
        assert NoiseReport.from_checkpoint("last.ckpt", name=name).labels.equal(labels)
    assert not any(key.startswith("crt/") for key in run.callback_metrics)
    assert not {"validation_step", "process_dataloader"} & set(vars(run.strategy))
    with pytest.raises(ValueError, match="name="):
        NoiseReport.from_checkpoint("last.ckpt")


def test_a_hand_written_loss_beside_one_of_torchs():
    module = type("Custom", (TwoHeads,), {"shape_loss": staticmethod(focal)})()
    first, second = CRTCallback(name="colour"), CRTCallback(name="shape")
    trainer(first, second).fit(module, loader(TUPLES), loader(TUPLES, shuffle=False))
    assert first.report().labels.equal(COLOUR) and second.report().labels.equal(SHAPE)
    assert second.predictions.equal(module.expected())
    with pytest.raises(RecordingError, match="several heads"):
        second.report(split="val")


@pytest.mark.parametrize(
    ("data", "names"), [(TUPLES, ("colour_head", "shape_head")), (DICTS, ("hue", "form"))]
)
def test_the_refusal_shows_the_names(data, names):
    with pytest.raises(RecordingError, match="several heads") as refusal:
        trainer(CRTCallback()).fit(TwoHeads(), loader(data))
    assert all(f'CRTCallback(name="{name}")' in str(refusal.value) for name in names)


def test_each_callback_resumes_its_own_state():
    def fit(epochs, **options):
        callbacks = CRTCallback(name="colour"), CRTCallback(name="shape")
        run = trainer(*callbacks, max_epochs=epochs)
        run.fit(TwoHeads(), loader(TUPLES), **options)
        run.save_checkpoint("last.ckpt")
        return [crt.predictions for crt in callbacks]

    before = fit(2)
    for early, late in zip(before, fit(3, ckpt_path="last.ckpt"), strict=True):
        assert len(late) == 3 and late[:2].equal(early)


@pytest.mark.parametrize("name", ["", "a/b", "..", None])
def test_a_name_must_suit_a_folder(name):
    with pytest.raises(ValueError, match="name may hold"):
        CRTCallback(name=name)


def test_two_callbacks_need_two_names():
    with pytest.raises(RuntimeError, match="state_key"):
        L.Trainer(callbacks=[CRTCallback(), CRTCallback()])


def test_two_callbacks_may_watch_one_head():
    steps, swept = CRTCallback(), CRTCallback(name="swept", sweep=True)
    trainer(steps, swept).fit(module := Model(), loader())
    assert steps.predictions.equal(module.expected())
    assert swept.predictions[-1].equal(torch.argmax(module.eval()(X), 1))
