import fractions
import tarfile

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from torch.utils.data import DataLoader, Subset, TensorDataset

from lightning_symnoise import data, functional
from tests.data import stand_ins

DIGITS = load_digits()
TRUTH = torch.tensor(DIGITS.target)


def assert_holds(rows, pictures, labels):
    inputs, given = rows[:]
    torch.testing.assert_close(inputs, torch.tensor(pictures / 255, dtype=torch.float32))
    assert given.tolist() == list(labels)


def test_digits_are_scikit_learns():
    digits = data.DigitsDataModule()
    assert_holds(digits.train_set, DIGITS.images[:, None] / 16 * 255, DIGITS.target)
    assert digits.true_labels is None
    with pytest.raises(ValueError, match="no test rows"):
        digits.test_dataloader()


def test_mnist(root):
    mnist = data.MNISTDataModule(root)
    assert_holds(mnist.train_set, stand_ins.pictures(60, 28, 28)[:, None], np.arange(60) % 10)
    assert len(mnist.test_dataloader().dataset) == 20


@pytest.mark.parametrize("unpacked", [False, True])
def test_cifar10(root, unpacked):
    if unpacked:
        with tarfile.open(root / "cifar-10-binary.tar.gz") as archive:
            (root / "cifar-10-batches-bin").mkdir()
            for member in archive:
                (root / member.name).write_bytes(archive.extractfile(member).read())
        (root / "cifar-10-binary.tar.gz").write_bytes(b"not read")
    cifar = data.CIFAR10DataModule(root)
    assert_holds(cifar.train_set, stand_ins.pictures(50, 3, 32, 32), np.arange(50) % 10)
    assert_holds(cifar.test_dataloader().dataset, stand_ins.pictures(10, 3, 32, 32), range(10))
    assert cifar.train_dataloader().dataset.classes == stand_ins.CIFAR10_NAMES


def test_cifar100_takes_the_fine_labels(root):
    cifar = data.CIFAR100DataModule(root)
    assert_holds(cifar.train_set, stand_ins.pictures(100, 3, 32, 32), range(100))
    assert cifar.classes[99] == "kind_99"


@pytest.mark.parametrize(
    ("labels", "wrong"),
    [("aggregate", 1), ("random1", 2), ("random2", 3), ("random3", 4), ("worst", 5)],
)
def test_cifar10n(root, labels, wrong):
    cifar = data.CIFAR10NDataModule(root, labels=labels)
    assert cifar.true_labels.tolist() == [i % 10 for i in range(50)]
    assert (cifar.train_set.labels != cifar.true_labels).sum() == wrong


def test_cifar10n_in_another_order_is_refused(root):
    stand_ins.cifar10n(root, clean=np.arange(50) // 5)
    with pytest.raises(ValueError, match="not in the order"):
        data.CIFAR10NDataModule(root).setup("fit")


def test_cifar10n_unpickles_only_arrays(root):
    labels = np.arange(50) % 10
    sets = {"clean_label": labels, "aggre_label": labels, "other": fractions.Fraction(1, 2)}
    torch.save(sets, root / "CIFAR-10_human.pt")
    with pytest.raises(ValueError, match="not CIFAR-10N's file"):
        data.CIFAR10NDataModule(root).setup("fit")


def test_a_cut_or_a_wrong_archive_is_named(root):
    archive = root / "cifar-10-binary.tar.gz"
    archive.write_bytes(archive.read_bytes()[:50_000])
    with pytest.raises(ValueError, match=r"binary\.tar\.gz is damaged"):
        data.CIFAR10DataModule(root).setup("fit")
    (root / "cifar-100-binary.tar.gz").replace(archive)
    with pytest.raises(ValueError, match=r"lacks data_batch_1\.bin"):
        data.CIFAR10DataModule(root).setup("fit")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, functional.symmetric_noise(TRUTH, 0.3, seed=4)),
        ({"noise": "asymmetric"}, functional.asymmetric_noise(TRUTH, 0.3, "mnist", seed=4)),
        (
            {"noise": "asymmetric", "noise_map": {0: 9}},
            functional.asymmetric_noise(TRUTH, 0.3, {0: 9}, seed=4),
        ),
        (
            {"noise": "instance"},
            functional.instance_noise(TRUTH, 0.3, torch.tensor(DIGITS.data) / 16, seed=4),
        ),
        (
            {"noise": "one_sided"},
            functional.one_sided_noise(TRUTH, 0.3, source=8, target=3, seed=4),
        ),
    ],
)
def test_noise_is_injected_once(options, expected):
    digits = data.DigitsDataModule(noise_rate=0.3, noise_seed=4, **options)
    digits.setup("fit")
    digits.setup("fit")
    assert torch.equal(digits.train_set.labels, expected)
    assert torch.equal(digits.true_labels, TRUTH)


def test_noise_spares_the_test_rows_and_the_known_truth(root):
    cifar = data.CIFAR10NDataModule(root, noise_rate=1.0)
    assert cifar.true_labels.tolist() == [i % 10 for i in range(50)]
    assert cifar.test_dataloader().dataset.labels.tolist() == list(range(10))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"noise_rate": 20}, "from 0 to 1"),
        ({"noise": "uniform"}, "one of"),
        ({"batch_size": 0}, "batch_size"),
        ({"noise_map": "mnist"}, "is for asymmetric"),
        ({"noise": "asymmetric", "noise_rate": 0.1, "noise_map": {1: 10}}, "does not fit"),
        ({"noise": "asymmetric", "noise_rate": 0.1, "noise_map": {10: 1}}, "does not fit"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        data.DigitsDataModule(**options).setup("fit")


def test_batches_equal_those_of_a_plain_loader():
    digits = data.DigitsDataModule(batch_size=500)
    rows, ours = digits.train_set, digits.train_dataloader()

    def batches(loader):
        torch.manual_seed(0)
        return list(loader)

    expected = batches(DataLoader(TensorDataset(*rows[:]), 500, shuffle=True))
    torch.testing.assert_close(batches(ours), expected)
    users = DataLoader(Subset(rows, range(len(rows))), 500, shuffle=True)
    torch.testing.assert_close(batches(users), expected)
    torch.testing.assert_close(ours.collate_fn([rows[0], rows[1]]), list(rows[:2]))
