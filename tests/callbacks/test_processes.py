"""Any number of processes gives the report of one, in the user's own process."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from lightning_symnoise import CRTCallback, NoiseReport
from tests.callbacks.test_held_out import Judged, held
from tests.runs import loader, script, trainer

# Lightning's launchers start the script again, so these runs need one of their own.
SCRIPT = """
import sys
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning_symnoise import CRTCallback, RecordingError
from tests.callbacks.test_held_out import Judged, held
from tests.runs import Scripted, loader, script, trainer

class FaultyOnOneRank(Scripted):
    def training_step(self, batch, batch_idx):
        drop = self.global_rank * self.current_epoch
        return super().training_step([part[drop:] for part in batch], batch_idx)

    def validation_step(self, batch, batch_idx):
        if not self.global_rank:
            self(batch[0])

if __name__ == "__main__":
    options = dict(strategy=sys.argv[1], devices=2, max_epochs=6)
    crt = CRTCallback()
    steps = ModelCheckpoint("all", "{step}", save_top_k=-1, every_n_train_steps=3)
    epochs = ModelCheckpoint("all", "{epoch}", save_top_k=-1)
    fitter = trainer(crt, steps, epochs, enable_checkpointing=True, **options)
    fitter.fit(Judged(script()), loader(), held())
    if sys.argv[1] != "ddp_spawn":  # which hands back its state as ddp_fork does, but slowly
        trainer(crt, **options).test(Judged(script()), held())
        crt.report(split="test").save("test")
    if fitter.is_global_zero:
        crt.report().save("plain")
        crt.report(split="val").save("val")
        print(crt.report_dir, file=open("folder", "w"), end="")
    if sys.argv[1] == "ddp_spawn":
        sys.exit()

    crt = CRTCallback(sweep=True)
    for first in (0, 3):
        trainer(crt, **options | {"max_epochs": 3}).fit(Scripted(script(), 3, first), loader())
    crt.report().save("swept")

    crt = CRTCallback()
    trainer(crt, **options).fit(FaultyOnOneRank(script()), loader(), held())
    for split in ("train", "val"):
        try:
            crt.report(split=split)
        except RecordingError as error:
            if fitter.is_global_zero:
                print(error, file=open(f"{split}-fault", "w"))
"""


@pytest.mark.filterwarnings("ignore:Be aware that when using `ckpt_path`")
@pytest.mark.parametrize("strategy", ["ddp", "ddp_spawn", "ddp_fork"])
def test_two_processes(strategy):
    Path("train.py").write_text(SCRIPT)
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}
    subprocess.run([sys.executable, "train.py", strategy], env=environment, check=True, timeout=240)

    alone = CRTCallback()
    trainer(alone, max_epochs=6).fit(Judged(script()), loader(), held())
    trainer(alone).test(Judged(script()), held(), verbose=False)
    assert NoiseReport.load("val") == alone.report(split="val")
    assert NoiseReport.load("plain") == alone.report()
    assert NoiseReport.load(Path("folder").read_text() + "/report.safetensors") == alone.report()

    resumed = CRTCallback()
    again = trainer(resumed, max_epochs=6)
    again.fit(Judged(script()), loader(), held(), ckpt_path="all/epoch=1.ckpt")
    assert resumed.report(split="val") == alone.report(split="val")
    assert resumed.report() == alone.report()
    on_last_batch = NoiseReport.from_checkpoint("all/step=6.ckpt", window=(0, 2))
    assert on_last_batch.mass.equal(alone.report(window=(0, 2)).mass)

    if strategy != "ddp_spawn":
        assert NoiseReport.load("swept") == alone.report()
        assert "drops rows" in Path("train-fault").read_text()
        assert "0 outputs" in Path("val-fault").read_text()
        assert NoiseReport.load("test") == alone.report(split="test")
