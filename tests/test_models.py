from functools import partial

import lightning as L
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

from lightning_symnoise.data import DigitsDataModule
from lightning_symnoise.models import CNN, MLP, Classifier


def trainer(**options):
    return L.Trainer(logger=False, enable_checkpointing=False, enable_progress_bar=False, **options)


def test_the_default_mlp_is_the_papers():
    shapes = [list(p.shape) for p in MLP(10, in_features=784).parameters() if p.ndim == 2]
    assert shapes == [[128, 784], [64, 128], [10, 64]]


@pytest.mark.parametrize("network", [MLP, CNN, partial(MLP, hidden=())])
@pytest.mark.parametrize("shape", [(1, 1, 8, 8), (2, 3, 31, 20)])
def test_networks_take_any_picture(network, shape):
    assert network(7)(torch.rand(shape)).shape == (shape[0], 7)


@pytest.mark.parametrize("network", [MLP, partial(CNN, channels=(8, 16))])
def test_sizes_come_from_the_data_and_a_checkpoint_loads(network):
    torch.manual_seed(0)
    model, data = Classifier(network), DigitsDataModule(batch_size=32)
    run = trainer(max_epochs=6)
    run.fit(model, data)
    (result,) = run.test(model, data.train_dataloader(), verbose=False)
    run.save_checkpoint("model.ckpt")
    loaded = Classifier.load_from_checkpoint("model.ckpt", network=network, num_classes=10)
    inputs, labels = data.train_set[:]
    accuracy = (loaded.eval()(inputs).argmax(1) == labels).float().mean().item()
    assert accuracy > 0.8
    assert result["test_accuracy"] == pytest.approx(accuracy, abs=1e-3)


def test_training_equals_a_plain_loop_and_ignores_blanks():
    torch.manual_seed(0)
    inputs, labels = torch.randn(6, 4), torch.tensor([0, 1, -100, -100, -100, -100])
    sgd = partial(torch.optim.SGD, lr=0.5)
    halve = partial(torch.optim.lr_scheduler.StepLR, step_size=1, gamma=0.5)
    model = Classifier(partial(MLP, in_features=4), 2, optimizer=sgd, scheduler=halve)
    plain = MLP(2, in_features=4)
    plain.load_state_dict(model.network.state_dict())
    run = trainer(max_epochs=2)
    run.fit(model, DataLoader(TensorDataset(inputs, labels), batch_size=3))
    for rate in (0.5, 0.25):
        plain.zero_grad()
        torch.nn.functional.cross_entropy(plain(inputs[:2]), labels[:2]).backward()
        torch.optim.SGD(plain.parameters(), rate).step()
    torch.testing.assert_close(model.network.state_dict(), plain.state_dict())
    assert run.callback_metrics["train_loss"].isfinite()


def test_mismatches_name_their_cause():
    data = DigitsDataModule()
    with pytest.raises(ValueError, match="num_classes is 3, but the data has 10"):
        trainer().fit(Classifier(num_classes=3), data)
    with pytest.raises(ValueError, match="Give the Classifier num_classes"):
        trainer().fit(Classifier(), data.train_dataloader())
    with pytest.raises(ValueError, match="Use the MLP"):
        CNN(2)(torch.rand(4, 9))


def test_lightning_can_rebuild_the_loader_with_another_sampler():
    # As it does under DDP, which is too slow to start here.
    run = trainer(max_epochs=1, overfit_batches=2)
    with pytest.warns(UserWarning, match="shuffling"):
        run.fit(Classifier(), DigitsDataModule())
    assert isinstance(run.train_dataloader.sampler, torch.utils.data.SequentialSampler)
