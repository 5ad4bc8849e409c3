"""A second or resumed fit goes on with the same data and settings, or says that it does not."""

import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

from lightning_symnoise import HSTEnsemble, RecordingError
from lightning_symnoise.detectors import Detector
from tests.ensemble.made import K, blobs, loader, mlp, quick, weights
from tests.runs import trainer

pytestmark = pytest.mark.filterwarnings("ignore:Be aware that when using `ckpt_path`")
X, Y, TRUTH = blobs()
FINISHED, UNFINISHED = 0.9, 0.0  # noise rates that one epoch reaches, and does not


class Stream(IterableDataset):
    def __iter__(self):
        return zip(X, Y, strict=True)


class Jittered(TensorDataset):
    def __getitem__(self, row):
        x, y = super().__getitem__(row)
        return x + torch.randn_like(x), y


def seeds(noise_rate=UNFINISHED, **options):
    return HSTEnsemble.from_seeds(
        mlp, K, 2, seed=0, optimizer=quick, noise_rate=noise_rate, **options
    )


def fit_again(rate, way, first, second):
    """The pool of the second fit, and a function that runs that fit."""
    pool, fitter = seeds(rate), trainer(max_epochs=1)
    fitter.fit(pool, DataLoader(first, 40))
    fitter.save_checkpoint("one.ckpt")
    again, path = trainer(max_epochs=1 if way == "resumed at its end" else 2), None
    if way != "refitted":
        pool, path = seeds(rate), "one.ckpt"
    return pool, lambda: again.fit(pool, DataLoader(second, 40), ckpt_path=path)


each_way = pytest.mark.parametrize("way", ["refitted", "resumed", "resumed at its end"])
each_rate = pytest.mark.parametrize("rate", [FINISHED, UNFINISHED])


@each_way
@each_rate
@pytest.mark.parametrize(
    ("other", "message"),
    [
        (TensorDataset(X[:120], Y[:120]), "other rows"),
        (Stream(), "other rows"),
        (TensorDataset(X, TRUTH), f"^{int((Y != TRUTH).sum())} labels differ"),
    ],
)
def test_other_data_is_refused_before_any_step(way, rate, other, message):
    pool, again = fit_again(rate, way, TensorDataset(X, Y), other)
    with pytest.raises(ValueError, match=message):
        again()
    once = seeds(rate)
    trainer(max_epochs=1).fit(once, loader())
    assert weights(pool).equal(weights(once))
    assert pool.report() == once.report()


@each_way
@each_rate
def test_other_inputs_are_named_in_the_report(way, rate):
    pool, again = fit_again(rate, way, TensorDataset(X, Y), TensorDataset(X.roll(1, 0), Y))
    with pytest.warns(UserWarning, match="other inputs"):
        again()
    assert pool.report().warnings[0].code == "inputs_changed"


@pytest.mark.parametrize("kind", [TensorDataset, Jittered])
def test_the_same_inputs_are_no_change_even_if_augmented(kind):
    pool, again = fit_again(UNFINISHED, "resumed", kind(X, Y), kind(X.clone(), Y))
    again()
    assert "inputs_changed" not in [warning.code for warning in pool.report().warnings]


@pytest.mark.parametrize(("given", "epochs"), [({}, 45), ({"max_member_epochs": 3}, 3)])
def test_a_checkpoint_keeps_the_stopping_rule_unless_another_is_given(given, epochs):
    fitter = trainer(max_epochs=1)
    fitter.fit(seeds(stopping="paper", max_member_epochs=45), loader(batch_size=240))
    fitter.save_checkpoint("one.ckpt")
    pool = seeds(**given)
    trainer(max_epochs=60).fit(pool, loader(batch_size=240), ckpt_path="one.ckpt")
    ends = [(member.stopped, len(member.errors)) for member in pool._state.members]
    assert ends == [("capped", epochs)] * 2


@pytest.mark.parametrize("epoch", [1, 2])
def test_an_interrupt_while_members_judge_leaves_the_epoch_before(epoch):
    class Interrupted(Detector):
        def end_epoch(self, sweep):
            if len(sweep.errors) == epoch:
                raise KeyboardInterrupt

    def pool(second):
        return HSTEnsemble([Detector(mlp, K, seed=0), second(mlp, K, seed=1)], UNFINISHED)

    broken, short = pool(Interrupted), pool(Detector)
    with pytest.raises((SystemExit, KeyboardInterrupt)):
        trainer(max_epochs=3).fit(broken, loader())
    if epoch == 1:
        with pytest.raises(RecordingError, match="not finished an epoch"):
            broken.report()
    else:
        trainer(max_epochs=1).fit(short, loader())
        assert broken.report().score.equal(short.report().score)
