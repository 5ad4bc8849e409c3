"""`audit` and the embedding work where they are told to."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from lightning_symnoise import NoiseReport, audit
from lightning_symnoise._audit.cross_fitted import CrossFitted
from lightning_symnoise._embedding import embed_images
from lightning_symnoise.cli import main
from tests.data.tiny_models import image_model, text_model
from tests.devices import fake_device as fake
from tests.devices.fake_device import DEVICE
from tests.devices.harness import assert_alike, both_rules
from tests.ensemble.made import blobs

X, LABELS, TRUTH = blobs(90)


@pytest.fixture
def _brief_audit(monkeypatch):
    monkeypatch.setattr("lightning_symnoise._audit.training._MOST_EPOCHS", 4)


@pytest.mark.usefixtures("_brief_audit")
@both_rules
def test_audit(monkeypatch):
    def counted(*args, step=CrossFitted.step):
        fake.waits.clear()
        step(*args)
        waits.append(fake.waits.total())

    expected = audit(X, LABELS, progress=False, device="cpu")
    assert not fake.ops
    before, waits = fake.generator.get_state(), []
    monkeypatch.setattr(CrossFitted, "step", counted)
    assert_alike(audit(X.to(DEVICE), LABELS.to(DEVICE), progress=False), expected)
    assert any(name == "baddbmm" for name, _ in fake.ops)
    assert fake.generator.get_state().equal(before)
    assert len(waits) == 16 and not any(waits)


@pytest.mark.usefixtures("_brief_audit")
def test_sparse_features_are_trained_on_the_device():
    wide = sparse.hstack([X.numpy(), sparse.random(len(X), 300, 0.02, random_state=0)])
    expected = audit(wide, LABELS, progress=False, device="cpu")
    assert_alike(audit(wide, LABELS, progress=False, device=DEVICE), expected)
    assert any(name == "baddbmm" for name, _ in fake.ops)


@pytest.mark.usefixtures("_brief_audit")
def test_the_command_embeds_and_trains_where_it_is_told(monkeypatch):
    texts = ["the cat purrs", "a dog barks", "cat naps here", "a dog runs today"]
    words = [f"{texts[n % 4]} {' '.join(['here'] * (n // 4 + 2))}" for n in range(40)]
    pd.DataFrame({"text": words, "label": [0, 1] * 20}).to_csv("texts.csv", index=False)
    model, reports = text_model(Path("model")), []
    for device in ("cpu", "fake"):
        monkeypatch.setenv("XDG_CACHE_HOME", f"cache-{device}")
        options = ["--label", "label", "--model", model, "--device", device, "--out", device]
        assert main(["audit", "texts.csv", *options]) == 0
        used = {line.partition("/")[0] for name, line in fake.ops if name in ("addmm", "baddbmm")}
        assert used == (set() if device == "cpu" else {"_audit", "_embedding"})
        reports.append(NoiseReport.load(f"{device}/report.safetensors"))
    assert_alike(*reports)


def test_pictures_are_embedded(monkeypatch):
    monkeypatch.setattr("lightning_symnoise._embedding.loading.has_bfloat16", lambda _: False)
    model, found = image_model(Path("model")), []
    picture = np.random.default_rng(0).integers(0, 256, (3, 28, 28), dtype=np.uint8)
    for device in ("cpu", "auto"):
        monkeypatch.setenv("XDG_CACHE_HOME", f"cache-{device}")
        found.append(embed_images([picture], model, device))
        assert bool(fake.ops) == (device == "auto")
    assert np.allclose(*found, atol=1e-5)
