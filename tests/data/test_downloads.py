import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from lightning_symnoise import data
from lightning_symnoise.data import _downloads


@pytest.fixture
def requests(root, monkeypatch):
    """Serves the stand-ins on a local port in place of every source, and lists what is asked."""
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *args):
            asked.append(self.path)

    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=root)) as server:
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for name in ("MNIST", "CIFAR10", "CIFAR100", "CIFAR10N"):
            file = getattr(_downloads, name).within(root)
            url = f"http://127.0.0.1:{server.server_port}/{file.name}"
            digest = hashlib.sha256(file.read_bytes()).hexdigest()
            monkeypatch.setattr(_downloads, name, _downloads.Download(url, digest))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield asked
        server.shutdown()


@pytest.mark.parametrize(
    ("module", "rows", "files"),
    [
        (data.MNISTDataModule, 60, 1),
        (data.CIFAR10DataModule, 50, 1),
        (data.CIFAR10NDataModule, 50, 2),
        (data.CIFAR100DataModule, 100, 1),
    ],
)
def test_each_file_is_downloaded_once(requests, tmp_path, module, rows, files):
    for _ in range(2):
        assert len(module(tmp_path / "new" / "folder").train_set) == rows
    assert len(requests) == files


@pytest.mark.parametrize(("content", "cause"), [(b"a login page", "hash"), (None, "404")])
def test_a_failed_download_leaves_nothing(requests, root, tmp_path, content, cause):
    (root / "mnist.npz").unlink()
    if content:
        (root / "mnist.npz").write_bytes(content)
    with pytest.raises(OSError, match=f"Could not download .*{cause}.* put it at"):
        data.MNISTDataModule(tmp_path / "data").prepare_data()
    assert list((tmp_path / "data").iterdir()) == []
