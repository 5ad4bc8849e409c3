"""The noise rate is estimated within a fit."""

import pytest
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, default_collate

from lightning_symnoise import HSTEnsemble
from lightning_symnoise.functional import symmetric_noise
from lightning_symnoise.models import MLP
from tests.ensemble.made import K, blobs, loader, mlp, quick
from tests.runs import trainer


def fitted(network=mlp, data=None, max_epochs=10, **options):
    pool = HSTEnsemble.from_seeds(network, K, 1, seed=0, optimizer=quick, **options)
    trainer(max_epochs=max_epochs).fit(pool, data or loader())
    return pool


def test_on_digits():
    x, truth = map(torch.as_tensor, load_digits(return_X_y=True))
    labels = symmetric_noise(truth, 0.3, seed=0)
    pool = HSTEnsemble.from_seeds(MLP, 10, 1, seed=0)
    trainer(max_epochs=6).fit(pool, DataLoader(TensorDataset(x.float() / 16, labels), 64))
    assert pool.noise_rate == pytest.approx(float((labels != truth).float().mean()), abs=0.025)
    assert pool.transition.argmax(1).tolist() == list(range(10))


def test_it_is_ready_by_the_last_epoch():
    assert fitted(max_epochs=1).noise_rate == pytest.approx(0.2, abs=0.05)


def test_a_given_rate_stands():
    pool = fitted(noise_rate=0.4)
    assert (pool.noise_rate, pool.transition) == (0.4, None)


def test_token_ids_are_judged_by_the_hidden_layer():
    _, labels, truth = blobs()
    tokens = truth[:, None] + K * torch.randint(5, (240, 8), generator=torch.manual_seed(0))
    pool = fitted(
        lambda outputs: nn.Sequential(nn.EmbeddingBag(5 * K, 12), nn.Linear(12, outputs)),
        DataLoader(TensorDataset(tokens, labels), 40),
    )
    assert pool.noise_rate == pytest.approx(0.2, abs=0.05)


def test_batches_may_differ_in_length():
    class Mean(nn.Module):
        def forward(self, inputs):
            return inputs.mean(1)

    def sequences(samples):
        x, labels = default_collate(samples)
        return x[:, None].repeat(1, 1 + len(x) % 3, 1), labels

    pool = fitted(lambda outputs: nn.Sequential(Mean(), mlp(outputs)), loader(collate_fn=sequences))
    assert pool.noise_rate == pytest.approx(0.2, abs=0.05)


def test_the_users_features_are_the_ones_used():
    x = blobs()[0]
    rate = fitted(features=x).noise_rate
    assert rate == pytest.approx(0.2, abs=0.05)
    assert fitted(features=x.double().numpy()).noise_rate == rate
    assert fitted(features=lambda inputs: inputs).noise_rate == rate
    assert fitted(features=torch.randn(240, 4, generator=torch.manual_seed(0))).noise_rate > 0.35


@pytest.mark.parametrize(
    ("features", "error", "cause"),
    [
        ("hidden", TypeError, "but got a str"),
        (torch.ones(240), ValueError, r"shape \[N, d\]"),
        (torch.ones(100, 3), ValueError, "100 rows for 240"),
        (torch.full((240, 3), torch.nan), ValueError, "NaN"),
        (lambda inputs: inputs[:1], ValueError, "1 rows for 160"),
        (lambda inputs: {"pooled": inputs}, TypeError, "but got a dict"),
    ],
)
def test_bad_features_are_refused(features, error, cause):
    with pytest.raises(error, match=cause):
        fitted(features=features, max_epochs=2)
