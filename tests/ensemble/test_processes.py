"""Two processes train the pool that one process would, and it comes back to the user."""

import os
import subprocess
import sys
from pathlib import Path

import torch

from lightning_symnoise import HSTEnsemble, NoiseReport
from lightning_symnoise.detectors import Detector
from tests.ensemble.made import K, blobs, loader, mlp, quick, weights
from tests.runs import trainer

SCRIPT = """
import torch
from torch.utils.data import DataLoader, DistributedSampler
from lightning_symnoise import CRTCallback, HSTEnsemble
from tests.ensemble.made import K, loader, mlp, quick, weights
from tests.ensemble.test_processes import uneven
from tests.runs import trainer

class Halves(DistributedSampler):
    def __init__(self):
        pass

    def __len__(self):
        return 120

    def __iter__(self):
        return iter(range(torch.distributed.get_rank(), 240, 2))

options = dict(strategy="ddp_fork", devices=2, max_epochs=12)
pool = uneven()
for epochs in (2, 10):  # the second fit's processes each check a share of the data
    trainer(**options | {"max_epochs": epochs}).fit(pool, loader(batch_size=20, sampler=Halves()))
torch.save(weights(pool), "weights")
pool.report().save("uneven")

pool, crt = HSTEnsemble.from_paper(mlp, K, seed=0, optimizer=quick), CRTCallback()
trainer(crt, **options).fit(pool, loader(239, batch_size=20))
pool.report().save("paper")
crt.report().save("crt")
"""


def uneven():
    """Members that stop at different epochs."""
    members = [Detector(mlp, K, seed=0, optimizer=quick), Detector(mlp, K, seed=1)]
    return HSTEnsemble(members, 0.25)


def test_two_processes():
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}
    subprocess.run([sys.executable, "-c", SCRIPT], env=environment, check=True, timeout=240)

    alone = uneven()
    for epochs in (2, 10):
        trainer(max_epochs=epochs).fit(alone, loader())
    assert len({len(member.errors) for member in alone._state.members}) == 2
    torch.testing.assert_close(torch.load("weights"), weights(alone), atol=1e-4, rtol=1e-4)
    assert NoiseReport.load("uneven").corrected.equal(alone.report().corrected)

    paper = NoiseReport.load("paper")
    assert (paper.corrected != blobs(239)[2]).float().mean() < 0.08
    assert paper.fingerprint == NoiseReport.load("crt").fingerprint
