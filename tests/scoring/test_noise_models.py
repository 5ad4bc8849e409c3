"""Each model recovers the noise that it describes, and its posterior is Bayes' rule."""

import pytest
import torch
from sklearn.mixture import GaussianMixture

from lightning_symnoise._scoring import Evidence, Predictions, noise_model, scorer
from lightning_symnoise._scoring.mixture import Mixture
from lightning_symnoise._scoring.terms import score_terms

ROWS = 8_000


def drawn(classes, strength, seed=0):
    """Exact logits of Gaussian classes, the true classes, and a way to draw labels."""
    generator = torch.Generator().manual_seed(seed)
    truth = torch.randint(classes, (ROWS,), generator=generator)
    x = torch.randn(ROWS, classes, generator=generator) + strength * torch.eye(classes)[truth]
    return (
        strength * x,
        truth,
        lambda chances: torch.multinomial(chances, 1, generator=generator)[:, 0],
    )


def fit(logits, labels):
    model = Predictions.of(logits.softmax(1), labels)
    return noise_model.fit_noise([model], labels, logits.shape[1], labels < 0)


@pytest.mark.parametrize(("careless", "resemblance"), [(0.2, 0.0), (0.3, 0.2)])
def test_careless_labels_are_recovered_from_blurred_predictions(careless, resemblance):
    logits, truth, draw = drawn(5, 3.0)
    slips = careless * (resemblance * logits).softmax(1)
    labels = draw((1 - careless) * torch.eye(5)[truth] + slips)
    found = fit(logits / 3, labels)
    assert found.model.weights[0] == pytest.approx(3, rel=0.2)
    assert found.model.careless == pytest.approx(careless, abs=0.03)
    assert found.model.resemblance == pytest.approx(resemblance, abs=0.04)
    own, slip = (x.gather(1, labels[:, None])[:, 0] for x in (logits.softmax(1), slips))
    exact = slip * (1 - own) / (slip + (1 - careless) * own)
    assert (found.by_resemblance.sigmoid() - exact).abs().mean() < 0.01


def test_a_transition_matrix_is_recovered_from_a_model_that_learnt_the_noise_too():
    logits, truth, draw = drawn(4, 3.5)
    matrix = torch.eye(4)
    matrix[0, :2] = torch.tensor([0.7, 0.3])
    labels, true = draw(matrix[truth]), logits.softmax(1)
    joint = true * matrix.T[labels]
    exact = 1 - joint.gather(1, labels[:, None])[:, 0] / joint.sum(1)
    found = fit((true @ matrix).log(), labels)
    assert (found.by_class.sigmoid() - exact).abs().mean() < 0.02
    assert (found.others.classes[labels != truth, 0] == 0).float().mean() > 0.98


def test_classes_beyond_those_listed_and_rows_beyond_the_sample(monkeypatch):
    monkeypatch.setattr(noise_model, "MOST_ROWS", 3_000)
    logits, truth, draw = drawn(60, 4.5)
    labels = draw(0.8 * torch.eye(60)[truth] + 0.2 / 60)
    chance = fit(logits / 2, labels).by_resemblance.sigmoid()
    assert (chance - (labels != truth).float()).abs().mean() < 0.02


def test_a_label_gains_nothing_from_being_listed():
    _, labels, _ = drawn(60, 0.0)
    found = fit(
        drawn(60, 0.0, seed=1)[0]
        + torch.rand(ROWS, 60, generator=torch.Generator().manual_seed(2)),
        labels,
    )
    assert found.model.skill < scorer.LEAST_SKILL
    assert (found.margin < 0).float().mean() > 0.8


def test_the_mixture_is_scikit_learns():
    generator = torch.Generator().manual_seed(0)
    margins = torch.randn(5_000, generator=generator) + torch.tensor([3, 3, 3, -2]).repeat(1_250)
    theirs = GaussianMixture(2, covariance_type="tied", means_init=[[-2], [3]]).fit(
        margins[:, None]
    )
    ours = Mixture.fit(margins)
    chance = (ours.slope * margins + ours.intercept).sigmoid()
    assert chance.numpy() == pytest.approx(theirs.predict_proba(margins[:, None])[:, 0], abs=0.02)
    assert ours.centre == pytest.approx(-2, abs=0.1)


@pytest.mark.parametrize("kinds", list(scorer.coefficients()))
def test_the_shipped_coefficients_are_those_of_todays_terms(kinds):
    logits, truth, _ = drawn(3, 2.0)
    model = Predictions.of(logits.softmax(1), truth)
    evidence = Evidence(truth, 3, [model] * ("held" in kinds), model if "sample" in kinds else None)
    names = [name for name, _ in score_terms(scorer.fit_kinds(evidence), truth)]
    assert names == list(scorer.coefficients()[kinds]["score"])
