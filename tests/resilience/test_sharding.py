"""Real FSDP on the CPU: what reads the steps works, and what needs the whole model is refused."""

from pathlib import Path

import pytest
import torch
from lightning.pytorch.strategies import FSDPStrategy, ModelParallelStrategy, SingleDeviceStrategy
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard

from lightning_symnoise import CRTCallback, NoiseReport, PersistenceCallback, RecordingError
from tests.ensemble.made import loader, weights
from tests.resilience.launching import on_two_nodes
from tests.resilience.made import Plain, data, pool
from tests.runs import trainer


class FSDPOnCPU(FSDPStrategy):
    """Lightning asks for a GPU only of the class itself, and torch for a device by name."""

    def _setup_model(self, model):
        return FullyShardedDataParallel(model, device_id=self.root_device, **self.kwargs)


class Sharded(Plain):
    def configure_model(self):
        for layer in (*self.net[::2], self.net):
            fully_shard(layer, mesh=self.device_mesh["data_parallel"])


def fit(kind, *callbacks):
    strategy, module = {
        "ddp": lambda: ("ddp", Plain()),
        "fsdp": lambda: (FSDPOnCPU(auto_wrap_policy={nn.Linear}), Plain()),
        "fsdp2": lambda: (ModelParallelStrategy(2, 1), Sharded()),
        "tensor": lambda: (ModelParallelStrategy(1, 2), Sharded()),
    }[kind]()
    options = {"max_epochs": 2, "num_sanity_val_steps": 0 if kind == "tensor" else 1}
    fitter = trainer(*callbacks, strategy=strategy, num_nodes=2, devices=1, **options)
    fitter.fit(module, loader(60, 10), loader(30, 15))
    return fitter


def scenarios():
    whole = CRTCallback()
    fit("ddp", whole)
    # torch 2.6 cannot run fully_shard on a CPU.
    for kind in ("fsdp", "fsdp2") if hasattr(torch.cpu.Stream, "record_event") else ("fsdp",):
        crt = CRTCallback()
        fitter = fit(kind, crt)
        local = [getattr(w, "_local_tensor", w).numel() for w in fitter.model.parameters()]
        assert sum(local) < len(weights(Plain())), "it is not sharded"
        assert crt.predictions.equal(whole.predictions)
        assert crt.report("all").flagged.equal(whole.report("all").flagged)
        # Each shard's hooks end the head at its last layer, so the training rows' probes differ.
        assert crt.state_dict()["history"]["features"]["counts"].all()
        found, expected = crt.report(split="val"), whole.report(split="val")
        assert found.flagged.equal(expected.flagged)
        torch.testing.assert_close(found.score, expected.score, atol=1e-3, rtol=0)
        if kind == "fsdp2":  # torch crashes on saving the older FSDP's weights from a CPU
            fitter.save_checkpoint(shards := Path("../shards").resolve())
            assert NoiseReport.from_checkpoint(shards) == crt.report()
        for needy in (CRTCallback(sweep=True), PersistenceCallback()):
            with pytest.raises(RecordingError, match=r'whole model.*strategy="ddp"'):
                fit(kind, needy)
    crt = CRTCallback(sweep=True, on_unsupported="warn")
    with pytest.warns(UserWarning, match="Training goes on.*FSDPStrategy"):
        assert fit("fsdp", crt).global_step == 6
    with pytest.raises(RecordingError, match="Tensor parallelism"):
        fit("tensor", CRTCallback())


def test_fsdp_and_model_parallelism():
    on_two_nodes(scenarios)


class DeepSpeedStrategy(SingleDeviceStrategy):
    """Only its name is the real one's, which is all that the refusal goes by."""


def test_deepspeed_is_refused_before_the_first_step():
    for callback in (CRTCallback(), CRTCallback(sweep=True), PersistenceCallback()):
        fitter = trainer(callback, strategy=DeepSpeedStrategy())
        with pytest.raises(RecordingError, match="DeepSpeed"):
            fitter.fit(Plain(), *data())
        assert fitter.global_step == 0
    with pytest.raises(RecordingError, match=r"HSTEnsemble needs the whole model.*DeepSpeed"):
        trainer(strategy=DeepSpeedStrategy()).fit(pool(), *data())
    crt = CRTCallback(on_unsupported="warn")
    fitter = trainer(crt, strategy=DeepSpeedStrategy())
    with pytest.warns(UserWarning, match="Training goes on.*DeepSpeed"):
        fitter.fit(Plain(), *data())
    assert fitter.global_step == 9
    for split in ("train", "val"):
        with pytest.raises(RecordingError, match="DeepSpeed"):
            crt.report(split=split)
