"""Ordinary mistakes are named, and none gives a wrong result in silence."""

import pytest
from torch import nn

from lightning_symnoise import HSTEnsemble, NoiseReport
from lightning_symnoise.detectors import AUM, NLS, Detector
from tests.ensemble.made import WIDTH, K, loader, mlp
from tests.runs import trainer


@pytest.mark.parametrize(
    ("member", "message"),
    [
        (lambda: nn.Sequential(mlp(K), nn.Softmax(1)), "softmax or sigmoid"),
        (lambda: nn.Sequential(mlp(1), nn.Sigmoid(), nn.Flatten(0)), "softmax or sigmoid"),
        (lambda: nn.GRU(WIDTH, K), "returned a tuple"),
        (lambda: AUM(lambda _: mlp(K), K), "for 4 outputs"),
    ],
)
def test_outputs_that_are_not_the_logits_asked_for(member, message):
    with pytest.raises((TypeError, ValueError), match=message):
        trainer().fit(HSTEnsemble([member()]), loader())


def test_one_network_is_not_taken_for_a_list_of_its_layers():
    with pytest.raises(TypeError, match="must be a list"):
        HSTEnsemble(mlp(K))


def test_members_that_start_alike_are_named():
    with pytest.warns(UserWarning, match="0_Detector and 2_Detector start from the same"):
        HSTEnsemble([Detector(mlp, K, seed=seed) for seed in (0, 1, 0)])


def test_loading_says_what_differs_from_the_checkpoint():
    pool, fitter = HSTEnsemble.from_seeds(mlp, K, 2, substrate=NLS, noise_rate=0.2), trainer()
    fitter.fit(pool, loader())
    fitter.save_checkpoint("last.ckpt")
    with pytest.raises(ValueError, match="same substrate="):
        HSTEnsemble.load_from_checkpoint("last.ckpt", network=mlp)
    with pytest.warns(UserWarning, match=r"noise_rate=0\.2 and ignores 0\.4"):
        loaded = HSTEnsemble.load_from_checkpoint(
            "last.ckpt", network=mlp, substrate=NLS, noise_rate=0.4
        )
    assert loaded.report() == pool.report()
    with pytest.raises(TypeError, match=r"pass its report\(\)"):
        NoiseReport.pool([pool, loaded])


def test_the_papers_pool_has_twenty_networks():
    assert sum(len(member.networks) for member in HSTEnsemble.from_paper(mlp, K).members) == 20
