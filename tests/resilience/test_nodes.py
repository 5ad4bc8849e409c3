"""Two nodes with no folder in common give the report of one process."""

from pathlib import Path

import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from torch.utils.data import DataLoader

from lightning_symnoise import CRTCallback, NoiseReport, PersistenceCallback
from tests.ensemble import made
from tests.resilience.launching import on_two_nodes
from tests.resilience.made import Resumable, Stream, Told, everything, pool, saving
from tests.runs import N, Scripted, loader, script, trainer

pytestmark = pytest.mark.filterwarnings("ignore:Checkpoint directory", "ignore:Be aware that")

NODES = {"strategy": "ddp", "num_nodes": 2, "devices": 1}


class Judged(Scripted):
    validation_step = Scripted.training_step


class Lost(CSVLogger):
    """Fails once to name its folder, and in the first rank alone."""

    failures = 0

    @property
    def log_dir(self):
        if self.failures:
            self.failures -= 1
            raise ConnectionError("the server is away")
        return super().log_dir


def lose_the_folder(trainer, module):
    trainer.logger.failures = int(trainer.is_global_zero)


def keep(name, reporter, **which):
    reporter.report(**which).save(name)


def scenarios(nodes):
    """The same calls serve one process and two nodes."""
    options, many = NODES if nodes == 2 else {}, nodes == 2

    def fit(module, *loaders, also=(), sweep=False, ckpt_path=None, **limits):
        crt = CRTCallback(sweep=sweep, save_report=False)
        fitter = trainer(crt, *also, enable_checkpointing=bool(also), **options | limits)
        fitter.fit(module, *loaders, ckpt_path=ckpt_path)
        return crt

    def shared(first, second, **kind):
        both = [first, second] if many else [lambda lap: [*first(lap), *second(lap)]]
        return Stream(*both, **kind)

    crt = CRTCallback()
    losing = LambdaCallback(on_sanity_check_end=lose_the_folder)
    fitter = trainer(crt, losing, max_epochs=6, logger=Lost("logs"), **options)
    fitter.fit(Judged(script()), loader(), loader(shuffle=False))
    keep("plain", crt), keep("val", crt, split="val")
    keep("swept", fit(Scripted(script()), loader(), sweep=True))

    # Both ranks take three steps, on shares that differ in size and grow. The first rank has
    # nothing to validate.
    growing = shared(lambda lap: range(17 + lap), lambda lap: range(N - 17 - lap % 2, N), text=True)
    lopsided = shared(lambda lap: [], everything)
    crt = fit(Told(), DataLoader(growing, 8), DataLoader(lopsided, 8), num_sanity_val_steps=0)
    keep("stream", crt), keep("stream-val", crt, split="val")

    # One share is used up just as max_steps ends the run, and the step's checkpoint has a barrier.
    short = Stream(lambda lap: range(16), lambda lap: range(16, N)) if many else None
    data = DataLoader(short or Stream(lambda lap: range(32)), 16 // nodes)
    keep("short", fit(Told(), data, also=[ModelCheckpoint(every_n_train_steps=2)], max_steps=2))

    def endless():
        halves = shared(lambda lap: range(16), lambda lap: range(16, 32), endless=True)
        return Resumable(halves, 16 // nodes)

    limits = {"max_epochs": -1, "max_steps": 12}
    keep("endless", fit(Told(), endless(), also=[saving(6)], **limits))
    if many:  # as a scheduler would copy it to each node
        first = torch.distributed.get_rank() == 0
        sent = [Path("all/step-006.ckpt").read_bytes() if first else None]
        torch.distributed.broadcast_object_list(sent)
        Path("copy.ckpt").write_bytes(sent[0])
    path = "copy.ckpt" if many else "all/step-006.ckpt"
    keep("resumed", fit(Told(), endless(), ckpt_path=path, **limits))

    members, fitter = (
        pool(),
        trainer(PersistenceCallback(), use_distributed_sampler=False, **options),
    )
    share = range(torch.distributed.get_rank(), 60, 2) if many else range(60)
    fitter.fit(members, made.loader(60, 20 // nodes, sampler=share))
    keep("pool", members)
    torch.save(fitter.callback_metrics["persistence/mean"], "persistence")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nodes")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        on_two_nodes(scenarios, 2)
        with pytest.warns(UserWarning, match="could not name its folder"):
            scenarios(1)
    return folder


@pytest.mark.parametrize("node", ["node0", "node1"])
@pytest.mark.parametrize(
    "name", ["plain", "val", "swept", "stream", "stream-val", "short", "endless", "resumed"]
)
def test_each_node_has_the_report_of_one_process(folder, node, name):
    assert NoiseReport.load(folder / node / name) == NoiseReport.load(folder / name)


def test_a_checkpoint_inside_an_epoch_holds_every_ranks_part(folder):
    paths = (place / "all/step-006.ckpt" for place in (folder, folder / "node0"))
    one, two = map(NoiseReport.from_checkpoint, paths)
    assert one == two
    assert NoiseReport.load(folder / "node0/resumed") == NoiseReport.load(folder / "endless")


def test_the_pool_and_persistence(folder):
    places = folder, folder / "node0", folder / "node1"
    one, first, second = (NoiseReport.load(place / "pool") for place in places)
    assert first == second
    assert one.flagged.any() and first.flagged.equal(one.flagged)
    assert first.corrected.equal(one.corrected)
    # The mean of two gradients is rounded otherwise than the gradient of both halves.
    torch.testing.assert_close(first.score, one.score, atol=1e-3, rtol=0)
    one, *others = (float(torch.load(place / "persistence")) for place in places)
    assert others == pytest.approx([one, one], abs=1e-4)


def test_only_the_first_node_saves_even_if_its_logger_has_lost_its_folder(folder):
    saved = NoiseReport.load(folder / "node0/symnoise/report.safetensors")
    assert saved == NoiseReport.load(folder / "plain")
    assert not list(folder.glob("node1/**/symnoise*/report.*"))


def spawning():
    crt, members = CRTCallback(), pool()
    trainer(crt, **NODES | {"strategy": "ddp_fork"}).fit(members, made.loader(60, 10))
    keep("crt", crt), keep("pool", members)


def test_launchers_that_spawn_hand_the_report_back_on_each_node():
    on_two_nodes(spawning)
    for name in ("crt", "pool"):
        first, second = (NoiseReport.load(f"node{n}/{name}") for n in (0, 1))
        assert first == second and first.seen.all()
