"""Members train as they would alone, and the pool is an ordinary LightningModule."""

import copy
import pickle
from pathlib import Path

import lightning as L
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins import MixedPrecision
from torch import nn
from torch.nn import functional as F
from torch.utils import data as D

from lightning_symnoise import CRTCallback, HSTEnsemble, NoiseReport, RecordingError
from lightning_symnoise.detectors import Detector
from lightning_symnoise.ensemble._batched import Runner
from lightning_symnoise.models import MLP
from tests.ensemble.made import WIDTH, K, blobs, loader, mlp, quick, weights
from tests.runs import trainer

pytestmark = pytest.mark.filterwarnings("ignore:Be aware that when using `ckpt_path`")


def fit(pool, *callbacks, data=None, ckpt_path=None, **options):
    fitter = trainer(*callbacks, **options)
    fitter.fit(pool, loader() if data is None else data, ckpt_path=ckpt_path, weights_only=True)
    return fitter


def seeds(network=mlp, n=3, **options):
    options = {"noise_rate": 0.0, "seed": 0, "optimizer": quick} | options
    return HSTEnsemble.from_seeds(network, K, n, **options)


def with_dropout(outputs):
    return nn.Sequential(nn.Dropout(0.3), mlp(outputs))


def with_batch_norm(outputs):
    convolution = nn.Unflatten(1, (1, WIDTH)), nn.Conv1d(1, 2, 3, bias=False), nn.BatchNorm1d(2)
    return nn.Sequential(*convolution, nn.Flatten(), nn.Linear(8, outputs))


def with_a_layer_first(outputs):
    """Its first linear layer has other inputs in each member."""
    return Backwards(nn.Linear(WIDTH, outputs), nn.LayerNorm(WIDTH))


class Backwards(nn.Sequential):
    def forward(self, x):
        return self[0](self[1](x))


@pytest.mark.parametrize("network", [mlp, with_batch_norm, with_a_layer_first])
@pytest.mark.parametrize("clip", [None, 0.1])
def test_batched_members_equal_a_plain_loop(network, clip):
    pool = seeds(network)
    alone = [copy.deepcopy(member.networks[0]) for member in pool.members]
    assert len(Runner(alone, blobs()[0], batched=True).stacks) == 1
    fit(pool, max_epochs=2, gradient_clip_val=clip, accumulate_grad_batches=2)
    for member, net in zip(pool.members, alone, strict=True):
        optimizer = quick(net.parameters())
        for step, (x, y) in enumerate([*loader(), *loader()]):
            (F.cross_entropy(net(x), y) / 2).backward()
            if step % 2:
                nn.utils.clip_grad_norm_(net.parameters(), clip or torch.inf)
                optimizer.step()
                optimizer.zero_grad()
        torch.testing.assert_close(weights(member), weights(net), atol=1e-4, rtol=1e-4)


def test_anomaly_detection_changes_no_member():
    plain, checked = seeds(), seeds()
    fit(plain, max_epochs=1)
    fit(checked, max_epochs=1, detect_anomaly=True)
    torch.testing.assert_close(weights(checked), weights(plain), atol=1e-4, rtol=1e-4)


def test_networks_that_only_look_alike_are_not_stacked():
    class Activated(nn.Linear):
        def __init__(self, activation):
            super().__init__(WIDTH, K)
            self.activation = activation

        def forward(self, x):
            return self.activation(super().forward(x))

    for networks in ([Activated(torch.relu), Activated(torch.tanh)], [with_dropout(K)] * 2):
        assert not Runner(networks, blobs()[0], batched=True).stacks


def test_a_member_does_not_depend_on_the_others():
    def member(seed):
        return Detector(with_dropout, K, seed=seed)

    first = HSTEnsemble([member(1)], 0.0)
    second = HSTEnsemble([member(2), Detector(mlp, K), member(1)], 0.0)
    fit(first), fit(second)
    assert weights(first.members[0]).equal(weights(second.members[2]))
    assert not weights(second.members[0]).equal(weights(second.members[2]))


def test_members_stop_at_their_first_consistent_epoch_and_then_cost_nothing():
    def slow(parameters):
        return torch.optim.AdamW(parameters, lr=0.003, weight_decay=0.1)

    pool = HSTEnsemble(
        [Detector(mlp, K, seed=0, optimizer=quick), Detector(mlp, K, seed=1, optimizer=slow)], 0.25
    )
    x, y, _ = blobs()
    passes, errors, snapshots = [], [], []
    pool.members[0].networks[0].register_forward_hook(lambda *_: passes.append(pool.current_epoch))

    class Watch(L.Callback):
        def on_train_epoch_end(self, trainer, module):
            copies = [copy.deepcopy(member.networks[0]) for member in pool.members]
            errors.append([(net.forward(x).argmax(1) != y).float().mean() for net in copies])
            snapshots.append(weights(pool.members[0]))

    fitter = fit(pool, Watch(), max_epochs=80)
    early, late = (torch.tensor(errors) <= 0.25).int().argmax(0).tolist()
    assert early < late == fitter.current_epoch - 1
    assert max(passes) == early
    assert weights(pool.members[0]).equal(snapshots[early])
    assert "member_capped" not in [warning.code for warning in pool.report().warnings]


def test_a_member_that_never_gets_there_is_capped_and_named():
    frozen = Detector(mlp, K, seed=0, optimizer=lambda weights: torch.optim.SGD(weights, lr=0))
    pool = HSTEnsemble(
        [Detector(mlp, K, seed=1, optimizer=quick), frozen], 0.3, max_member_epochs=4
    )
    assert fit(pool, max_epochs=-1).current_epoch == 4
    (message,) = [w.message for w in pool.report().warnings if w.code == "member_capped"]
    assert "1_Detector" in message
    assert "0_Detector" not in message


def test_min_epochs_may_outlast_every_member():
    pool = seeds(noise_rate=0.9)
    assert fit(pool, min_epochs=3, max_epochs=9).current_epoch == 3
    once = seeds(noise_rate=0.9)
    fit(once, max_epochs=1)
    assert weights(pool).equal(weights(once))


def test_a_diverged_member_leaves_the_others_alone():
    class Diverges(Detector):
        def loss(self, batch):
            return super().loss(batch) * torch.nan

    pool = HSTEnsemble([Detector(mlp, K, seed=1), Diverges(mlp, K)], 0.0)
    alone = HSTEnsemble([Detector(mlp, K, seed=1)], 0.0)
    fit(pool), fit(alone)
    torch.testing.assert_close(pool(blobs()[0]), alone(blobs()[0]))
    assert "member_diverged" in [warning.code for warning in pool.report().warnings]


def test_sharing_is_refused_by_name():
    backbone = nn.Linear(WIDTH, 4)
    with pytest.raises(ValueError, match=r"0\.weight of 1_Detector is also 0\.weight of 0_"):
        seeds(lambda outputs: nn.Sequential(backbone, nn.Linear(4, outputs)))
    first, second = nn.Linear(WIDTH, K), nn.Linear(WIDTH, K)
    second.bias.data = first.bias.data
    with pytest.raises(ValueError, match="bias of 1_Linear"):
        HSTEnsemble([first, second])


class Own(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = mlp(K)

    def training_step(self, batch, batch_idx):
        loss = F.cross_entropy(self.net(batch[0]), batch[1], label_smoothing=0.1 * batch_idx)
        self.log("loss", loss)
        return {"loss": loss}

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), lr=0.1, momentum=0.5)
        schedule = torch.optim.lr_scheduler.StepLR(optimizer, 5, 0.7)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


@pytest.mark.parametrize("others", [0, 1])
def test_users_own_modules_train_in_their_own_way(others):
    own = Own()
    alone, resumed = copy.deepcopy(own), Own()
    fit(alone)

    def pool(member):
        return HSTEnsemble([member, *(mlp(K) for _ in range(others))], 0.0)

    fit(pool(own), max_epochs=1).save_checkpoint("one.ckpt")
    fit(pool(resumed), ckpt_path="one.ckpt")
    assert weights(resumed).equal(weights(alone))


@pytest.mark.parametrize("steps", [None, 6])
def test_a_resumed_run_equals_an_unbroken_one(steps):
    unbroken, resumed = seeds(with_dropout), seeds(with_dropout, seed=5)
    saving = ModelCheckpoint("all", "{step}", save_top_k=-1, every_n_train_steps=steps)
    fit(unbroken, saving, max_epochs=4, enable_checkpointing=True)
    fit(resumed, ckpt_path="all/step=12.ckpt", max_epochs=4)
    assert weights(resumed).equal(weights(unbroken))
    assert resumed.report() == unbroken.report()


def test_load_from_checkpoint():
    pool, x = seeds(MLP, rule="unanimous"), blobs()[0]
    fit(pool).save_checkpoint("last.ckpt")
    for options in ({"network": MLP}, {"members": seeds(MLP).members}):
        loaded = HSTEnsemble.load_from_checkpoint("last.ckpt", weights_only=True, **options)
        assert loaded.report() == pool.report() == NoiseReport.from_checkpoint("last.ckpt")
        assert loaded(x).equal(pool(x))
    with pytest.raises(TypeError, match="network="):
        HSTEnsemble.load_from_checkpoint("last.ckpt")
    assert pickle.loads(pickle.dumps(pool)).report() == pool.report()
    assert NoiseReport.load(Path("symnoise/report.safetensors")) == pool.report()


def test_predict_and_validate_use_the_members_mean():
    pool, (x, y, _) = seeds(), blobs()
    fitter = trainer()
    fitter.fit(pool, loader(), loader())
    mean = torch.stack([member(x).softmax(1) for member in pool.members]).mean(0)
    for data in (loader(), D.DataLoader(x, 50)):
        torch.testing.assert_close(torch.cat(fitter.predict(pool, data)), mean)
    (logged,) = fitter.validate(pool, loader(), verbose=False)
    assert logged["hst/val_accuracy"] == pytest.approx((mean.argmax(1) == y).float().mean())
    assert logged["hst/val_loss"] == pytest.approx(F.nll_loss(mean.log(), y).item(), rel=1e-4)


@pytest.mark.parametrize("precision", ["bf16-mixed", "bf16-true", "64-true"])
def test_precisions(precision):
    pool = seeds(noise_rate=0.25)
    fit(pool, precision=precision, max_epochs=10)
    assert (pool.report().corrected != blobs()[2]).float().mean() < 0.08


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["32-true", "16-mixed"])
def test_on_a_gpu(precision):
    pool = HSTEnsemble.from_paper(mlp, K, seed=0, optimizer=quick)
    fit(pool, accelerator="cuda", devices=1, precision=precision, max_epochs=20)
    assert (pool.report().corrected != blobs()[2]).float().mean() < 0.08


@pytest.mark.parametrize("sweep", [False, True])
def test_crt_on_top(sweep):
    plain, watched, crt = seeds(with_dropout), seeds(with_dropout), CRTCallback(sweep=sweep)
    fit(plain, max_epochs=5), fit(watched, crt, max_epochs=5)
    assert weights(plain).equal(weights(watched))
    assert crt.report().fingerprint == watched.report().fingerprint
    assert (crt.predictions[-1] == blobs()[2]).float().mean() > 0.8


def test_ordinary_data():
    """A subset of dicts, with blanks, rows that are never drawn, and a last batch of one."""
    x, y, _ = blobs()
    y[10:20] = -1
    samples = [
        {"features": row, "label": label, "text": ""} for row, label in zip(x, y, strict=True)
    ]
    data = D.DataLoader(D.Subset(samples, range(5, 240)), 23, sampler=range(4, 235))
    pool = seeds(noise_rate=0.25)
    fit(pool, data=data)
    report = pool.report()
    assert report.ids.tolist() == list(range(5, 240))
    assert report.seen.tolist() == [False] * 4 + [True] * 231
    assert report.labels[4:].equal(y[9:])
    assert not report.score[report.labels < 0].any()
    assert not report.flagged[report.labels < 0].any()


def test_one_logit():
    x, _, truth = blobs()
    pool = HSTEnsemble([nn.Linear(WIDTH, 1) for _ in range(2)], 0.0)
    fit(pool, data=D.DataLoader(D.TensorDataset(x, (truth > 0).float()), 40))
    assert pool.report().num_classes == 2


def test_refusals():
    x, y, _ = blobs()
    stream = type("Stream", (D.IterableDataset,), {"__iter__": lambda _: zip(x, y, strict=True)})
    with pytest.raises(RecordingError, match="IterableDataset"):
        fit(seeds(), data=D.DataLoader(stream(), 8))
    with pytest.raises(RecordingError, match="single-label"):
        fit(seeds(), data=D.DataLoader(D.TensorDataset(x, F.one_hot(y).float()), 8))
    with pytest.raises(ValueError, match="below 3"):
        fit(seeds(), data=D.DataLoader(D.TensorDataset(x, y + 1), 40))
    with pytest.raises(ValueError, match="same classes"):
        fit(HSTEnsemble([mlp(3), mlp(4)]))
    with pytest.raises(RecordingError, match=r"Trainer\.fit"):
        seeds().report()
    with pytest.raises(TypeError, match="function that builds"):
        seeds(mlp(K))
    pool = seeds()
    fit(pool, max_epochs=1)
    with pytest.raises(ValueError, match="other rows"):
        fit(pool, data=loader(120))
    with pytest.raises(ValueError, match="labels differ"):
        fit(pool, data=D.DataLoader(D.TensorDataset(x, y.roll(1)), 8))


def test_state_of_version_1_opens_and_resumes():
    """The sample is ``from_paper(tiny, K, seed=0, optimizer=quick)`` after 6 epochs."""
    sample = Path(__file__).parent / "samples" / "pool-v1.ckpt"
    _, labels, truth = blobs()
    report = NoiseReport.from_checkpoint(sample)
    assert report.labels.equal(labels)
    assert (report.top_classes[:, 0] == truth).float().mean() > 0.9
    pool = HSTEnsemble.load_from_checkpoint(sample, network=tiny, optimizer=quick)
    assert pool.report() == report
    assert fit(pool, ckpt_path=sample, max_epochs=40).current_epoch > 6
    assert (pool.report().corrected != truth).float().mean() < 0.08


def test_state_of_version_2_opens_and_resumes():
    """The sample is two seeds of ``tiny`` after 6 epochs, with the paper's rule and a cap of 9."""
    sample = Path(__file__).parent / "samples" / "pool-v2.ckpt"
    x, labels, truth = blobs()
    pool = HSTEnsemble.load_from_checkpoint(sample, network=tiny, optimizer=quick)
    assert pool.report() == NoiseReport.from_checkpoint(sample)
    assert (pool.report().top_classes[:, 0] == truth).float().mean() > 0.9
    other = D.DataLoader(D.TensorDataset(x + 1, labels), 40)
    with pytest.warns(UserWarning, match="other inputs"):
        assert fit(pool, data=other, ckpt_path=sample, max_epochs=40).current_epoch == 9


def test_state_of_version_3_opens_with_its_features():
    """The sample is two seeds of ``tiny`` after 3 epochs."""
    sample = Path(__file__).parent / "samples" / "pool-v3.ckpt"
    x, labels, truth = blobs()
    pool = HSTEnsemble.load_from_checkpoint(sample, network=tiny, optimizer=quick)
    assert pool.get_extra_state()["pool"]["features"]["values"].equal(x.half())
    assert pool.report() == NoiseReport.from_checkpoint(sample)
    assert (pool.report().flagged == (labels != truth)).float().mean() > 0.95


def tiny(outputs):
    return nn.Linear(WIDTH, outputs)


def test_every_constructor_has_the_documented_max_entropy():
    pools = HSTEnsemble([tiny(K)]), HSTEnsemble.from_seeds(tiny, K), HSTEnsemble.from_paper(tiny, K)
    assert [pool.get_extra_state()["pool"]["max_entropy"] for pool in pools] == [0.95] * 3


@pytest.mark.filterwarnings("error:.*could not")
@pytest.mark.parametrize("batch_size", [8, 20])
def test_one_members_overflow_in_half_precision_spares_the_others(batch_size):
    """With 30 steps an epoch the scale falls to 1 within it, and with 12 it does not."""

    def overflowing(outputs):
        network = mlp(outputs)
        nn.init.constant_(network[0].weight, 6e4)
        return network

    members = [Detector(one, K, seed=1, optimizer=quick) for one in (mlp, overflowing)]
    pool, scaler = HSTEnsemble(members, 0.0), torch.amp.GradScaler("cpu", init_scale=2.0**14)
    half = MixedPrecision("16-mixed", "cpu", scaler)
    fit(pool, data=loader(batch_size=batch_size), plugins=half, max_epochs=4)
    report = pool.report()
    assert [member.stopped for member in pool._state.members] == [None, "diverged"]
    assert "member_diverged" in [warning.code for warning in report.warnings]
    assert report.flagged[blobs()[1] != blobs()[2]].float().mean() > 0.8
    assert scaler.get_scale() >= 2**12


def test_a_batch_on_which_all_members_overflow_stops_none():
    class Unlucky(Detector):
        def loss(self, batch):
            return super().loss(batch) * (torch.inf if batch.number == 1 else 1)

    pool = HSTEnsemble([Unlucky(mlp, K, seed=seed) for seed in (0, 1)], 0.0)
    scaler = torch.amp.GradScaler("cpu", init_scale=1.0)
    fit(pool, plugins=MixedPrecision("16-mixed", "cpu", scaler), max_epochs=1)
    assert pool._state.active() == [0, 1]
