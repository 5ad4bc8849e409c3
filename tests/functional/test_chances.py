import pytest
import torch
from sklearn.mixture import GaussianMixture

from lightning_symnoise.functional._chances import chances, dealt, lower_share, worth_flagging


def normal(seed, rows):
    return torch.randn(rows, generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize("expected", [0.01, 40, 9_000])
def test_chances_add_up_and_never_tie(expected):
    margins = (30 * normal(0, 20_000)).unique()
    scores = chances(margins, expected, explained=1.0)
    assert float(scores.double().sum()) == pytest.approx(expected, rel=1e-3)
    assert (scores.diff() < 0).all()
    assert 0 <= scores.min() < scores.max() <= 1


def test_scores_are_dealt_by_the_first_key_and_tie_only_with_their_keys():
    scores = torch.tensor([1.0, 1.0, 0.4, 0.2, 0.0])
    first, second = torch.tensor([False, True, False, True, False]), torch.tensor([9, 1, 9, 2, 0])
    result = dealt(scores, first, second)
    assert result.tolist() == pytest.approx([0.3, 1, 0.3, 1, 0])
    assert result[3] > result[1]


@pytest.mark.parametrize("seed", range(3))
def test_the_mixture_is_scikit_learns(seed):
    margins = normal(seed, 2000) + torch.where(torch.arange(2000) < 300, -3, 1)
    fitted = GaussianMixture(2, covariance_type="tied", tol=1e-8, random_state=0)
    fitted.fit(margins[:, None].double())
    assert lower_share(margins) == pytest.approx(fitted.weights_[fitted.means_.argmin()], abs=1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_the_flags_have_the_best_expected_f1(seed):
    scores = (3 * normal(seed, 200) - 1).sigmoid()

    def expected_f1(flagged):
        return float(2 * scores[flagged].sum() / (flagged.sum() + scores.sum()))

    best = max(expected_f1(scores >= cut) for cut in scores)
    assert expected_f1(worth_flagging(scores)) == pytest.approx(best)
    assert not worth_flagging(scores / 4).any()
