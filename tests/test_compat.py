"""The private parts of torch and Lightning: each is there, and a moved one stops no training."""

import re
from pathlib import Path

import pytest
import torch
from lightning.pytorch.loops import fetchers
from torch import nn

from lightning_symnoise import (
    CRTCallback,
    HSTEnsemble,
    PersistenceCallback,
    RecordingError,
    _compat,
)
from lightning_symnoise._capture import ranks_save_together
from lightning_symnoise.data import DigitsDataModule
from lightning_symnoise.models import MLP, Classifier
from tests.runs import trainer

# What a later release might do, by the part that the message then names.
MOVES = {
    "the loggers' step": lambda patch: patch.setattr(
        _compat, "logging_step", lambda run: run.fit_loop.epoch_loop._moved
    ),
    "Lightning's loops": lambda patch: patch.delattr(
        "lightning.pytorch.strategies.launchers._MultiProcessingLauncher"
    ),
    "a batch's row indices": lambda patch: patch.delattr(fetchers, "_PrefetchDataFetcher"),
    "the autograd graph's saved tensors": lambda patch: patch.delitem(
        _compat.LOSS_NODES, "NllLossBackward0"
    ),
    "a module's hooks": lambda patch: patch.setattr(_compat, "has_hooks", lambda _: False),
}


def fit(*callbacks, module=None):
    torch.manual_seed(0)
    module, data = module or Classifier(MLP, 10), DigitsDataModule(batch_size=600)
    trainer(*callbacks, max_epochs=2).fit(module, data)
    return torch.cat([weight.flatten() for weight in module.parameters()])


@pytest.mark.parametrize("part", MOVES)
def test_a_moved_part_is_refused_at_set_up(monkeypatch, part):
    MOVES[part](monkeypatch)
    with pytest.raises(RecordingError, match=f"cannot reach {part}"):
        fit(CRTCallback())
    with pytest.raises(RecordingError, match=f"cannot reach {part}"):
        fit(module=HSTEnsemble([nn.Linear(64, 10)]))


@pytest.mark.parametrize("part", MOVES)
def test_or_training_goes_on_untouched(monkeypatch, part):
    expected, crt = fit(), CRTCallback(on_unsupported="warn")
    MOVES[part](monkeypatch)
    with pytest.warns(UserWarning, match=f"cannot reach {part}"):
        assert fit(crt).equal(expected)
    for split in ("train", "val"):
        with pytest.raises(RecordingError, match=f"cannot reach {part}"):
            crt.report(split=split)


def test_persistence_needs_only_the_step(monkeypatch):
    MOVES["a batch's row indices"](monkeypatch)
    assert fit(PersistenceCallback()).equal(fit())
    MOVES["the loggers' step"](monkeypatch)
    with pytest.raises(RecordingError, match="the loggers' step"):
        fit(PersistenceCallback())


def test_a_compiled_module_is_known_by_its_own_name():
    layer = nn.Linear(2, 2)
    compiled = torch.compile(layer, backend="eager")
    assert _compat.is_compiled(compiled) and _compat.uncompiled(compiled) is layer
    names = [name for name, _ in nn.Sequential(compiled).named_parameters()]
    assert list(map(_compat.uncompiled_name, names)) == ["0.weight", "0.bias"]


def test_no_other_module_names_what_this_one_reaches_or_reads_the_call_stack():
    own = Path(_compat.__file__)
    private = set(re.findall(r"(?<!self)\.(_[a-z]\w+)", own.read_text("utf-8"))) - {"_errors"}
    pattern = rf"(?<!self)\.({'|'.join(private)})\b|_orig_mod|_saved_|walk_stack|_getframe"
    assert {"_data_fetcher", "_forward_hooks"} <= private
    for path in set(own.parent.rglob("*.py")) - {own}:
        assert not re.search(pattern, path.read_text("utf-8")), path


def test_a_subclassed_loop_is_recorded():
    run = trainer(crt := CRTCallback(), max_epochs=1)
    run.fit_loop.__class__ = type("Loop", (type(run.fit_loop),), {})
    run.fit(Classifier(MLP, 10), DigitsDataModule(batch_size=600))
    assert crt.report().seen.all()


def test_ranks_save_together_only_at_the_end_of_a_step_or_a_validation():
    crt, together = CRTCallback(), {}

    class Asking(Classifier):
        def ask(self, moment):
            found = ranks_save_together(self.trainer, crt._validated)
            together.setdefault(moment, set()).add(found)

        def validation_step(self, *_):
            self.ask("validation step")

    ends = ["on_train_batch_end", "on_validation_end"]
    for hook in [*ends, "on_train_batch_start", "on_validation_model_eval", "on_before_backward"]:
        setattr(Asking, hook, lambda self, *_, hook=hook: self.ask(hook))
    loader = DigitsDataModule(batch_size=600).train_dataloader()
    trainer(crt, max_epochs=2, val_check_interval=1, num_sanity_val_steps=0).fit(
        Asking(MLP, 10), loader, loader
    )
    assert together == {moment: {moment in ends} for moment in together} and len(together) == 6
