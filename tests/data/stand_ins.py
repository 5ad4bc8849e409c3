"""Small files in the layouts in which MNIST, CIFAR and CIFAR-10N are published."""

import io
import tarfile
import zipfile

import numpy as np
import torch

CIFAR10_NAMES = "airplane automobile bird cat deer dog frog horse ship truck".split()  # noqa: SIM905
HUMAN_KEYS = ["aggre_label", "random_label1", "random_label2", "random_label3", "worse_label"]


def pictures(count, *shape):
    return np.random.default_rng(count).integers(256, size=(count, *shape), dtype=np.uint8)


def mnist(root):
    train, test = (np.arange(count, dtype=np.uint8) % 10 for count in (60, 20))
    x_train, x_test = pictures(60, 28, 28), pictures(20, 28, 28)
    np.savez(root / "mnist.npz", x_test=x_test, x_train=x_train, y_train=train, y_test=test)


def cifar10(root):
    train = _records(pictures(50, 3, 32, 32), np.arange(50) % 10).reshape(5, -1)
    files = {f"data_batch_{i + 1}.bin": train[i].tobytes() for i in (2, 0, 4, 1, 3)}
    files["test_batch.bin"] = _records(pictures(10, 3, 32, 32), np.arange(10)).tobytes()
    files["batches.meta.txt"] = "\n".join([*CIFAR10_NAMES, "", ""]).encode()
    _pack(root / "cifar-10-binary.tar.gz", "cifar-10-batches-bin", files)


def cifar100(root):
    files = {
        name: _records(pictures(n, 3, 32, 32), np.arange(n) % 20, np.arange(n)).tobytes()
        for name, n in (("train.bin", 100), ("test.bin", 30))
    }
    files["fine_label_names.txt"] = "".join(f"kind_{k}\n" for k in range(100)).encode()
    _pack(root / "cifar-100-binary.tar.gz", "cifar-100-binary", files)


def cifar10n(root, clean=None):
    """Set k has its first k + 1 labels wrong. The real file was pickled by NumPy 1."""
    clean = np.arange(50) % 10 if clean is None else clean
    sets = {key: (clean + (np.arange(50) <= k)) % 10 for k, key in enumerate(HUMAN_KEYS)}
    saved = io.BytesIO()
    torch.save({"clean_label": clean, **sets}, saved)
    with zipfile.ZipFile(saved) as new, zipfile.ZipFile(root / "CIFAR-10_human.pt", "w") as old:
        for name in new.namelist():
            old.writestr(name, new.read(name).replace(b"numpy._core", b"numpy.core"))


def everything(root):
    root.mkdir(exist_ok=True)
    for write in (mnist, cifar10, cifar100, cifar10n):
        write(root)
    return root


def _records(images, *labels):
    return np.column_stack([*labels, images.reshape(len(images), -1)]).astype(np.uint8)


def _pack(path, folder, files):
    with tarfile.open(path, "w:gz", compresslevel=1) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(f"{folder}/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
