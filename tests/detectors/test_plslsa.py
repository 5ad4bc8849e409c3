from functools import partial

import pytest
import torch
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import ModelCheckpoint
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.mixture import GaussianMixture
from sklearn.preprocessing import StandardScaler, minmax_scale
from torch import nn
from torch.distributions import Beta
from torch.nn import functional as F
from torch.utils.data import DataLoader, RandomSampler, TensorDataset

from lightning_symnoise import CRTCallback, HSTEnsemble
from lightning_symnoise.detectors import PLSLSA
from lightning_symnoise.detectors._plslsa.augmentation import strong_view, weak_view
from lightning_symnoise.detectors._plslsa.inner_layers import early_layer_of, pooled_output
from lightning_symnoise.detectors._plslsa.separation import separation
from lightning_symnoise.functional import symmetric_noise
from lightning_symnoise.models import CNN, MLP
from tests.detectors.made import batch_of, end_epoch, guesses, sweep_of
from tests.ensemble.made import K, blobs, loader, mlp, quick, weights
from tests.runs import trainer

pytestmark = pytest.mark.filterwarnings("ignore:Be aware that when using `ckpt_path`")


def alone(network=mlp, classes=K, **options):
    member = PLSLSA(network, classes, seed=0, optimizer=quick, **options)
    return HSTEnsemble([member], 0.2, save_report=False)


def f1(report, wrong):
    return 2 * (report.flagged & wrong).sum() / (report.flagged.sum() + wrong.sum())


def high_posterior(losses):
    scaled = minmax_scale(losses.double().numpy())[:, None]
    mixture = GaussianMixture(2, max_iter=10, tol=1e-2, reg_covar=5e-4, random_state=0).fit(scaled)
    return torch.tensor(mixture.predict_proba(scaled)[:, mixture.means_.argmax()])


class Choices(Callback):
    """The rows whose labels each epoch guessed, and whether the hyperplane chose them."""

    def __init__(self):
        self.guessed, self.linear = [], [False]

    def on_train_batch_end(self, trainer, pool, outputs, batch, number):
        state = pool.members[0].state
        if number == 0 and state["warm_up"]:
            self.guessed.append(state["guessed"])
            self.linear.append(state["separate"])


def test_the_choice_by_loss_and_the_weights_are_scikit_learns():
    logits, labels = guesses(1000, 10, 0, sharpness=5)
    pair = logits, logits + torch.randn_like(logits)
    losses = torch.stack([F.cross_entropy(one, labels, reduction="none") for one in pair], 1)
    pseudo = torch.rand(1000, 2) + 2 * (torch.rand(1000, 2) < 0.3)
    detector = PLSLSA(mlp, 10)
    detector.start(1000)
    measured = {"losses": losses, "pseudo_losses": pseudo}
    detector.end_epoch(sweep_of(logits, labels, measured=measured, optimizer=detector.optimizer()))

    guessed, found = detector.state["guessed"], detector.state["weights"]
    expected = (high_posterior(losses[:, 0]) > 0.95) & (high_posterior(losses[:, 1]) > 0.95)
    assert expected.sum() > 150
    assert (guessed != expected).sum() <= 2
    low = 1 - (high_posterior(pseudo[guessed, 0]) + high_posterior(pseudo[guessed, 1])) / 2
    torch.testing.assert_close(found[guessed], low.float(), atol=5e-3, rtol=0)
    assert (found[~guessed] == 1).all()


@pytest.mark.parametrize("seed", range(3))
def test_the_hyperplane_is_scikit_learns(seed):
    torch.manual_seed(seed)
    features = torch.randn(500, 8) * torch.arange(8) + 3  # the first never varies
    suspect = features[:, 1] + features[:, 4] / 4 + torch.randn(500) > 5
    scaled = StandardScaler().fit_transform(features.double().numpy())
    model = LogisticRegression(C=1e12, class_weight="balanced", tol=1e-8).fit(scaled, suspect)
    expected = model.decision_function(scaled)
    assert separation(features, suspect).numpy() == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize("suspect", [[], [True, True], [False, False]])
def test_rows_of_one_kind_stay_so(suspect):
    odds = separation(torch.randn(len(suspect), 3), torch.tensor(suspect, dtype=torch.bool))
    assert (odds > 0).tolist() == suspect


def test_the_losses_equal_loops_over_rows():
    x, labels, _ = blobs(20)
    labels[0] = -100
    views = {"weak_view": lambda x: x + 0.1, "strong_view": lambda x: x * 2}
    detector = PLSLSA(mlp, K, seed=0, contrastive_weight=0.7, **views)
    detector.start(20)
    sweep = end_epoch(detector, x, labels)
    for net, peer, found in zip(
        detector.networks, detector.networks[::-1], sweep.measured["pseudo_losses"].T, strict=True
    ):
        guess = (2 * peer(x + 0.1)).softmax(1)
        torch.testing.assert_close(found, F.cross_entropy(net(x), guess, reduction="none"))
    guessed, trust = torch.arange(20) % 4 == 0, torch.rand(20)
    detector.state.update(guessed=guessed, weights=trust)
    torch.manual_seed(0)
    loss = detector.loss(batch_of(detector, x, labels))

    targets, inputs = [], []
    for row in range(20):
        guess = sum(net(x[row] + 0.1).softmax(0) for net in detector.networks) ** 2
        targets.append(guess / guess.sum() if guessed[row] else F.one_hot(labels[row], K))
        inputs.append(x[row] * 2 if guessed[row] else x[row] + 0.1)
    torch.manual_seed(0)
    expected = 0
    for net, head in zip(detector.networks, detector._heads, strict=True):
        share, partners = Beta(1.0, 1.0).sample(), torch.randperm(20)
        others = head(net[:2](x * 2))
        for row, partner in enumerate(partners):
            mixed = (1 - share) * inputs[row] + share * inputs[partner]
            logs = (F.cosine_similarity(head(net[:2](mixed))[None], others) / 0.2).log_softmax(0)
            for source, part in (row, 1 - share), (partner, share):
                entropy = -(targets[source] * net(mixed).log_softmax(0)).sum()
                expected += part * entropy * trust[source] / trust.sum()
                alike = [n for n in range(20) if targets[n].argmax() == targets[source].argmax()]
                expected -= 0.7 * part * logs[alike].mean() / 20
    torch.testing.assert_close(loss, expected)


def test_the_hyperplane_finds_the_outliers_that_the_loss_misses():
    x, labels, _ = blobs(360, noise=0)
    x[:60] = 0.7 * torch.randn(60, 6) + 5 * torch.eye(6)[5]
    choices = Choices()
    trainer(choices, max_epochs=7).fit(alone(), DataLoader(TensorDataset(x, labels), 40))
    assert choices.linear[:4] == [False, False, True, False]
    by_loss, by_plane = (choices.guessed[epoch] for epoch in (1, 2))
    assert by_plane[:60].float().mean() > 0.9 > by_loss[:60].float().mean()
    assert by_plane[60:].float().mean() < 0.05


@pytest.mark.parametrize("co_train", [True, False])
def test_alone_it_finds_planted_flips_and_so_does_a_callback_on_top(co_train):
    pool, crt, choices = alone(co_train=co_train), CRTCallback(), Choices()
    trainer(crt, choices, max_epochs=10).fit(pool, loader())
    wrong = blobs()[1] != blobs()[2]
    assert len(pool.members[0].networks) == 1 + co_train
    assert choices.linear[-5:-1] == [True, False, True, False]
    assert f1(pool.report(), wrong) > 0.9
    assert f1(crt.report(), wrong) > 0.85


def test_a_cnn_finds_flips_among_pictures():
    digits = load_digits(n_class=4)
    pictures = torch.tensor(digits.images[:240, None] / 16, dtype=torch.float32)
    truth = torch.tensor(digits.target[:240])
    labels = symmetric_noise(truth, 0.2, num_classes=4, seed=0)
    pool, choices = alone(partial(CNN, channels=[8, 16]), 4), Choices()
    trainer(choices, max_epochs=7).fit(pool, DataLoader(TensorDataset(pictures, labels), 40))
    assert any(choices.linear[:-1])
    assert f1(pool.report(), labels != truth) > 0.85


@pytest.mark.parametrize(
    ("precision", "pictures"),
    [("32-true", False), ("bf16-mixed", True), ("bf16-true", True), ("64-true", False)],
)
def test_every_weight_gets_a_gradient_from_awkward_batches(precision, pictures):
    class Check(Callback):
        def on_after_backward(self, trainer, pool):
            assert all(weight.grad.isfinite().all() for weight in pool.parameters())

    x, labels, _ = blobs(121)  # the last batch is one row
    labels[:30], labels[50], labels[60::9] = -100, K, -100  # a blank batch, and a class of one
    x = x[:, :, None, None].repeat(1, 1, 2, 3) if pictures else x
    pool = alone(partial(CNN, channels=[4]) if pictures else mlp, K + 2)
    data = DataLoader(TensorDataset(x, labels), 30)
    trainer(Check(), max_epochs=6, precision=precision).fit(pool, data)
    assert pool.members[0].state["guessed"][labels < 0].all()
    assert not pool.report().flagged[labels < 0].any()


def test_many_classes_and_rows_that_are_drawn_late():
    x, labels, truth = blobs()
    data, pool = TensorDataset(x, 500 * labels), alone(classes=1001)
    trainer(max_epochs=8).fit(pool, DataLoader(data, 20, sampler=RandomSampler(data, True, 160)))
    assert (pool(x).argmax(1) == 500 * truth).float().mean() > 0.9
    assert max(v.numel() for v in pool.members[0].state.values() if torch.is_tensor(v)) == len(x)


@pytest.mark.parametrize(
    ("network", "classes"),
    [
        (partial(MLP, hidden=()), 2),  # a lazy last layer
        (lambda _: mlp(1), 2),
        (lambda k: nn.Sequential(nn.Unflatten(1, (6, 1)), nn.Conv1d(6, k, 1), nn.Flatten()), 2),
    ],
)
def test_unusual_last_layers(network, classes):
    x, _, truth = blobs()
    pool, labels = alone(network, classes), (truth == 0).long()
    trainer(max_epochs=6).fit(pool, DataLoader(TensorDataset(x, labels), 30))
    assert (pool(x).argmax(1) == labels).float().mean() > 0.9


def test_a_resumed_run_equals_an_unbroken_one():
    whole, saver = alone(), ModelCheckpoint(".", "{epoch}", save_top_k=-1)
    trainer(saver, max_epochs=6, enable_checkpointing=True).fit(whole, loader())
    for epoch in (2, 3):  # before an epoch that ends with the hyperplane, and after it
        resumed, path = alone(), f"epoch={epoch}.ckpt"
        trainer(max_epochs=6).fit(resumed, loader(), ckpt_path=path, weights_only=True)
        assert weights(resumed).equal(weights(whole))
        saved = torch.load(path)["state_dict"]["members.0._extra_state"]["state"]
        assert saved["separate"] == (epoch == 2)
        assert resumed.report() == whole.report()


def test_as_the_substrate_of_the_papers_pool():
    pool = HSTEnsemble.from_paper(mlp, K, substrate=PLSLSA, optimizer=quick, noise_rate=0.2)
    fitter = trainer(max_epochs=5)
    fitter.fit(pool, loader(batch_size=60))
    assert f1(pool.report(), blobs()[1] != blobs()[2]) > 0.85
    fitter.save_checkpoint("pool.ckpt")
    loaded = HSTEnsemble.load_from_checkpoint("pool.ckpt", network=mlp, substrate=PLSLSA)
    assert weights(loaded).equal(weights(pool))


@pytest.mark.parametrize(("strides", "expected"), [((1, 2, 2, 2), "1"), ((2, 2, 2, 2, 2), "2")])
def test_the_early_layer_is_stage_two_of_both_kinds_of_resnet(strides, expected):
    relu = nn.ReLU(inplace=True)
    stages = [nn.Sequential(nn.Conv2d(3, 3, 3, stride, 1), relu) for stride in strides]
    network, x = nn.Sequential(*stages, nn.Flatten()), torch.randn(5, 3, 64, 64)
    assert early_layer_of(network, x) == expected
    pooled = network[: int(expected) + 1](x).mean((2, 3))
    torch.testing.assert_close(pooled_output(network, expected, x), pooled)
    assert not any(layer._forward_hooks for layer in network.modules())


def test_a_named_layer_gives_the_features_in_place_of_the_inputs():
    x, labels, _ = blobs(10)
    for name in (None, "1"):
        detector = PLSLSA(mlp, K, early_layer=name)
        detector.state["separate"] = True
        found = detector.measure(batch_of(detector, x, labels))["features"][:, -1]
        expected = detector.networks[1][:2](x) if name else x
        torch.testing.assert_close(found, F.normalize(expected).half())


def test_views_keep_the_content_and_leave_the_batch_alone():
    pictures = torch.zeros(200, 1, 16, 24)
    pictures[:, :, 8, 12] = 1
    before = pictures.clone()
    _, _, y, x = weak_view(pictures).nonzero().T
    assert (set(y.tolist()), set(x.tolist())) == (set(range(6, 11)), set(range(9, 16)))
    assert len(strong_view(pictures).unique(dim=0)) == 200
    assert pictures.equal(before)
    vectors = torch.arange(200.0)[:, None] + 1000 * torch.arange(50)
    changed = strong_view(vectors)
    assert (changed != vectors).float().mean() == pytest.approx(0.2, abs=0.02)
    assert (changed // 1000).equal(vectors // 1000)


@pytest.mark.parametrize(
    "option", [{"alpha": 0}, {"contrastive_weight": -1}, {"early_layer": "layer2"}]
)
def test_bad_options_are_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        PLSLSA(mlp, K, **option)


def test_token_ids_and_views_of_another_shape_are_refused():
    x, labels, _ = blobs(40)
    pool = alone(lambda k: nn.EmbeddingBag(10, k))
    with pytest.raises(TypeError, match="floating-point"):
        trainer().fit(pool, DataLoader(TensorDataset(x.long().abs(), labels), 20))
    with pytest.raises(ValueError, match="keep a batch's shape"):
        trainer().fit(alone(weak_view=lambda x: x[:, 1:]), loader())
