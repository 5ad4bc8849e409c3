import pytest
import torch
from cleanlab.count import compute_confident_joint
from cleanlab.filter import find_label_issues

from lightning_symnoise.detectors import Batch, ConfidentLearning
from lightning_symnoise.detectors._confident_learning import confident_joint
from tests.detectors.made import guesses, sweep_of
from tests.ensemble.made import K, blobs, mlp


def judged(labels, *epochs):
    detector = ConfidentLearning(mlp, epochs[0].shape[1])
    detector.start(len(labels))
    for logits in epochs:
        detector.end_epoch(sweep := sweep_of(logits, labels))
    return detector.detect(sweep)


@pytest.mark.parametrize("classes", [2, 3, 5, 10])
@pytest.mark.parametrize("seed", range(3))
def test_the_joint_and_the_flags_are_cleanlabs(classes, seed):
    logits, labels = guesses(600, classes, seed)
    sweep, given = sweep_of(logits, labels), (labels.numpy(), logits.softmax(1).double().numpy())
    cells, counts = confident_joint(
        labels, (-sweep.losses).exp(), sweep.classes, sweep.probabilities, classes
    )
    ours = torch.zeros(classes**2, dtype=torch.long).index_copy(0, cells, counts).view(classes, -1)
    theirs = torch.as_tensor(compute_confident_joint(*given))

    # Cells with equal counts tie for a remainder, and either may be rounded up.
    raw = torch.as_tensor(compute_confident_joint(*given, calibrate=False))
    remainders = raw * labels.bincount()[:, None] % raw.sum(1, keepdim=True)
    assert (ours - theirs).abs().max() <= 1
    assert ours.sum(1).equal(theirs.sum(1))
    assert (ours * remainders).sum(1).equal((theirs * remainders).sum(1))

    expected = find_label_issues(*given, confident_joint=ours.numpy(), n_jobs=1)
    assert expected.sum() > 30
    assert judged(labels, logits).flagged.tolist() == expected.tolist()


def test_ten_listed_classes_of_forty_flag_nearly_what_all_would():
    logits, labels = guesses(3000, 40, 0, sharpness=5)
    given = labels.numpy(), logits.softmax(1).double().numpy()
    expected = torch.as_tensor(find_label_issues(*given, n_jobs=1))
    flagged = judged(labels, logits).flagged
    assert (flagged & expected).sum() / (flagged | expected).sum() > 0.9


def test_a_row_is_predicted_by_the_one_network_that_never_trains_on_it():
    x, labels, _ = blobs(30)
    detector = ConfidentLearning(mlp, K, folds=5)
    detector.start(30)
    logits = torch.randn(5, 30, K, requires_grad=True)
    batch = Batch(inputs=x, labels=labels, index=torch.randperm(30), logits=logits.unbind())
    detector.loss(batch).backward()
    spared = logits.grad.abs().sum(2) == 0
    assert spared.sum(0).tolist() == [1] * 30
    assert spared.sum(1).tolist() == [6] * 5
    assert detector.predict(batch).equal(logits.transpose(0, 1)[spared.T])


def test_probabilities_stay_those_of_the_best_epoch():
    best, labels = guesses(600, 4, 0, sharpness=2)
    best += torch.nn.functional.one_hot(labels, 4)
    found = judged(labels, torch.zeros_like(best), best, 10 * torch.randn_like(best))
    torch.testing.assert_close(found.probabilities, best.softmax(1).gather(1, found.classes))


def test_it_may_stop_once_two_epochs_have_added_nothing():
    best, labels = guesses(600, 4, 0, sharpness=2)
    best += torch.nn.functional.one_hot(labels, 4)
    detector, verdicts = ConfidentLearning(mlp, 4), []
    detector.start(600)
    for epoch, logits in enumerate([best / 2, best, -best, -best], 1):
        detector.end_epoch(sweep_of(logits, labels, [0.1] * epoch))
        verdicts.append(detector.may_stop())
    assert verdicts == [False, False, False, True]
