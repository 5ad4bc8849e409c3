import pytest
import torch
from sklearn.mixture import GaussianMixture
from torch import nn
from torch.distributions import Beta
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

from lightning_symnoise import HSTEnsemble
from lightning_symnoise.detectors import DivideMix
from lightning_symnoise.detectors._mixture import low_posterior
from tests.detectors.made import batch_of, end_epoch, guesses
from tests.ensemble.made import WIDTH, K, blobs, mlp, quick
from tests.runs import trainer


@pytest.mark.parametrize("seed", range(4))
def test_the_mixture_is_scikit_learns(seed):
    losses = F.cross_entropy(*guesses(1000, 10, seed, sharpness=3 + seed), reduction="none")
    scaled = ((losses - losses.min()) / (losses.max() - losses.min()))[:, None].double().numpy()
    mixture = GaussianMixture(2, max_iter=10, tol=1e-2, reg_covar=5e-4, random_state=0).fit(scaled)
    expected = mixture.predict_proba(scaled)[:, mixture.means_.argmin()]
    assert low_posterior(losses).numpy() == pytest.approx(expected, abs=5e-3)


@pytest.mark.parametrize("losses", [[], [0.3], [0.3, 0.3]])
def test_losses_that_cannot_be_split_are_all_low(losses):
    assert low_posterior(torch.tensor(losses)).tolist() == [1] * len(losses)


def test_the_loss_equals_a_loop_over_rows():
    x, labels, _ = blobs(30)
    labels[0] = -100
    detector = DivideMix(mlp, K, seed=0, alpha=4, unlabelled_weight=3)
    detector.start(30)
    end_epoch(detector, x, labels)
    view = x + torch.randn_like(x)
    torch.manual_seed(0)
    loss = detector.loss(batch_of(detector, view, labels))

    torch.manual_seed(0)
    means = [(net(x).softmax(1) + net(view).softmax(1)).detach() / 2 for net in detector.networks]
    expected, prior = 0, detector.state["prior"]
    for net, own, trust in zip(detector.networks, means, detector.state["trust"].T, strict=True):
        targets = []
        for row, w in enumerate(trust):
            target = (means[0][row] + means[1][row]) / 2
            if w > 0.5:
                target = w * F.one_hot(labels[row], K) + (1 - w) * own[row]
            targets.append(target**2 / (target**2).sum())
        share = Beta(4.0, 4.0).sample()
        share, labelled, unlabelled, outputs = max(share, 1 - share), [], [], []
        for row, other in enumerate(torch.randperm(30)):
            outputs.append(p := net(share * view[row] + (1 - share) * view[other]).softmax(0))
            target = share * targets[row] + (1 - share) * targets[other]
            if trust[row] > 0.5:
                labelled.append(-(target * p.log()).sum())
            else:
                unlabelled.append(((p - target) ** 2).sum())
        expected += sum(labelled) / len(labelled) + 3 / 4 * sum(unlabelled) / len(unlabelled)
        expected += (prior * (prior / (sum(outputs) / 30)).log()).sum()
    torch.testing.assert_close(loss, expected)
    parameters = list(detector.parameters())
    torch.testing.assert_close(*(torch.autograd.grad(one, parameters) for one in (loss, expected)))


def test_each_network_is_given_the_division_of_the_other():
    x, labels, _ = blobs(30)
    detector = DivideMix(mlp, K)
    detector.start(30)
    losses = torch.rand(30, 2) / 10
    losses[3, 0] = losses[7, 1] = 5
    measured = {**detector.measure(batch_of(detector, x, labels)), "losses": losses}
    end_epoch(detector, x, labels, measured=measured)
    assert (detector.state["trust"] < 0.5).nonzero().tolist() == [[3, 1], [7, 0]]


def test_the_confidence_penalty_rewards_entropy():
    x, labels, _ = blobs(30)
    detector = DivideMix(mlp, K, confidence_penalty=1)
    detector.start(30)
    batch = batch_of(detector, x, labels)
    expected = sum(
        F.cross_entropy(z, labels) - torch.distributions.Categorical(logits=z).entropy().mean()
        for z in batch.logits
    )
    torch.testing.assert_close(detector.loss(batch), expected)


def test_a_rare_class_survives():
    x, _, truth = blobs(900)
    rows = (truth == 0) | (torch.arange(900) < 45)
    pool = HSTEnsemble([DivideMix(mlp, K, seed=0, optimizer=quick)], 0.0)
    data = DataLoader(TensorDataset(x[rows], truth[rows]), 40, shuffle=True)
    trainer(max_epochs=10).fit(pool, data)
    right = (pool(x).argmax(1) == truth).view(-1, K).float().mean(0)
    assert right.min() > 0.85


def test_token_ids_are_refused_at_the_first_step():
    def network(outputs):
        return nn.Sequential(nn.EmbeddingBag(9, WIDTH), mlp(outputs))

    data = DataLoader(TensorDataset(torch.randint(9, (30, 4)), blobs(30)[1]), 10)
    fitter = trainer()
    with pytest.raises(TypeError, match=r"floating-point tensor, not torch\.int64"):
        fitter.fit(HSTEnsemble([DivideMix(network, K)], 0.2), data)
    assert fitter.global_step == 0
